"""How an op describes a call, by labelling each dimension of its operands and results as in einsum.

An int labels a batch dimension: the op works on each of its entries apart, so it can stay sharded. A string
labels a dimension that the op needs whole. Shapes, shardings and memory layouts all follow from the labels.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.typing import DTypeLike

Dim = Any  # an int, or a symbolic size under jax.export
Label = int | str | None  # None is a dimension of size 1 that vmap does not map
Labels = tuple[Label, ...]


class Scratch(NamedTuple):
    """CUDA scratch memory for each entry of the batch, by a ``ScratchFormula`` that a handler declares."""

    formula: str
    arguments: tuple[Dim, ...]
    operand: int | None = None  # count only the entries that this operand has
    copies: int = 1


class Split(NamedTuple):
    """How an op works on a dimension that it would need whole, when that may be sharded."""

    label: str
    #: ``in_parts(parts, *operands)`` gives the op's results from that many equal parts of the dimension. It
    #: gets the operands with the dimensions of vmap, on a mesh whose axes are all automatic. An op without
    #: a handler needs none, since XLA partitions its oracle.
    in_parts: Callable[..., Sequence[Array]] | None
    shortest: Dim = 1  # rather than cut shorter parts, XLA gathers the dimension
    shortest_if_unsure: Dim = 1  # the same where only automatic mesh axes could shard it


@dataclasses.dataclass
class Signature:
    operands: Sequence[Labels]
    results: Sequence[tuple[Labels, DTypeLike]]
    attributes: dict[str, int | float] = dataclasses.field(default_factory=dict)
    sizes: dict[Any, Dim] = dataclasses.field(default_factory=dict)  # of labels that no operand has
    scratch: Sequence[Scratch] = ()
    split: Split | None = None
    #: Each result is the memory of the operand of its number, which XLA copies first if it is still needed.
    in_place: bool = False
    # The positions of the weakly typed results. By default, float results are if all float operands are.
    weak: Sequence[int] | None = None
    #: A label that the op split off the dimension before it, in the in-place operands. On one device the
    #: handler gets the two as one again, because XLA on CPU would copy an operand to reshape it.
    split_off: Label = None
    #: On one device the results pass their barrier flat. XLA on CPU would otherwise copy them, to reshape
    #: them with an inner axis of length 1. It is no default, because jax 0.10.2 copies a flat result too.
    flat: bool = False

    def under_vmap(self, name: str, avals: Sequence[ShapedArray], vmap_rank: int) -> "Signature":
        """With labels for the dimensions that vmap put in front, and the size of every label."""
        mapped = tuple(range(-vmap_rank, 0))
        sizes = dict(self.sizes)
        for d, label in enumerate(mapped):
            sizes[label] = next((a.shape[d] for a in avals if a.shape[d] != 1), 1)
        operands = []
        for i, (aval, labels) in enumerate(zip(avals, self.operands, strict=True)):
            front = (None if size == 1 != sizes[label] else label for label, size in zip(mapped, aval.shape))
            operands.append((*front, *labels))
            for axis, (own, size) in enumerate(zip(operands[-1], aval.shape, strict=True)):
                if own is not None and sizes.setdefault(own, size) != size:
                    raise ValueError(
                        f"{name}: operand {i} has shape {aval.shape}; expected {sizes[own]} along axis {axis}"
                    )
        return dataclasses.replace(
            self,
            operands=operands,
            results=[((*mapped, *labels), dtype) for labels, dtype in self.results],
            attributes={**self.attributes, "vmap_rank": vmap_rank},
            sizes=sizes,
            weak=self._weak_floats(avals) if self.weak is None else self.weak,
        )

    def _weak_floats(self, avals: Sequence[ShapedArray]) -> list[int]:
        floats = [a for a in avals if jnp.issubdtype(a.dtype, jnp.inexact)]
        if not floats or not all(a.weak_type for a in floats):
            return []
        return [i for i, (_, dtype) in enumerate(self.results) if jnp.issubdtype(dtype, jnp.inexact)]

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(sorted(label for label in self.sizes if isinstance(label, int)))

    def may_shard(self, label: Label) -> bool:
        return isinstance(label, int) or (self.split is not None and label == self.split.label)

    def shape(self, labels: Labels) -> tuple[Dim, ...]:
        return tuple(1 if label is None else self.sizes[label] for label in labels)


def around(axis: int, rank: int, *core: str) -> Labels:
    """``core`` at ``axis``, among ``rank`` batch dimensions."""
    return (*range(axis), *core, *range(axis, rank))


def weak_like(*sources: Any) -> list[int]:
    """``Signature.weak`` where the first results are copies from these operands."""
    return [i for i, x in enumerate(sources) if x.weak_type]


def fill_attributes(fill: bytes) -> dict[str, Any]:
    """One element, repeated to 16 bytes. No bytes stand for zero."""
    pattern = ((fill or b"\0") * 16)[:16]
    return {"fill_low": word(pattern[:8]), "fill_high": word(pattern[8:])}


def word(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)
