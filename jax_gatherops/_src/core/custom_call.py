"""Turns a signature into a call of an FFI handler that XLA can partition.

XLA keeps a custom call sharded only along leading dimensions that all its buffers have. So on several devices
the batch dimensions are moved to the front, under layouts that leave the memory as it was, and a buffer that
lacks one gets a copy of itself for each shard. The `axes` attribute tells the handler the original shapes.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jax_gatherops._src.core import native
from jax_gatherops._src.core.sharding import Placement, if_explicit
from jax_gatherops._src.core.signature import Dim, Labels, Signature

_UNIT = "unit"

_call_p = Primitive("gatherops_call")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda *operands, results, **params: results)


def as_attribute(value: Any) -> Any:
    return np.array(value, np.float64 if isinstance(value, float | np.floating) else np.int64)[()]


def _lower_call(
    ctx: mlir.LoweringRuleContext,
    *operands: ir.Value,
    target: str,
    results: Any,
    attributes: tuple[tuple[str, Any], ...],
    in_place: bool,
    layouts: tuple[tuple[int, ...], ...] | None = None,
    num_batch_dims: int = 0,
    rule: str = "",
) -> Any:
    frontend = ir.DictAttr.get({"num_batch_dims": ir.StringAttr.get(str(num_batch_dims))})
    extra: dict[str, ir.Attribute] = {"mhlo.frontend_attributes": frontend}
    if rule:
        extra["sdy.sharding_rule"] = ir.Attribute.parse(rule)
    return jax.ffi.ffi_lowering(
        target,
        operand_layouts=layouts and layouts[: len(operands)],
        result_layouts=layouts and layouts[len(operands) :],
        operand_output_aliases={i: i for i in range(len(results))} if in_place else None,
        extra_attributes=extra,
    )(ctx, *operands, **{name: as_attribute(value) for name, value in attributes})


mlir.register_lowering(_call_p, _lower_call)


def with_scratch(name: str, signature: Signature) -> Signature:
    """Scratch memory is extra results, because a handler that CUDA graphs can capture may not allocate."""
    needs = []
    for formula, arguments, _, copies in signature.scratch:
        if any(jax.export.is_symbolic_dim(a) for a in arguments):
            raise ValueError(f"{name}: on CUDA only batch sizes may be symbolic; got the sizes {arguments}")
        needs.append(copies * native.scratch_size(formula, *arguments).preferred)
    if not any(needs):
        return signature
    results, sizes = list(signature.results), dict(signature.sizes)
    for i, (need, scratch) in enumerate(zip(needs, signature.scratch)):
        owner = signature.batch if scratch.operand is None else signature.operands[scratch.operand]
        results.append(((*(n for n in owner if isinstance(n, int)), f"scratch{i}"), np.uint8))
        sizes[f"scratch{i}"] = max(need, 1)
    return dataclasses.replace(signature, results=results, sizes=sizes)


class _BatchFirst(NamedTuple):
    """A buffer whose batch dimensions are moved to the front."""

    original: Labels
    labels: Labels
    shape: tuple[Dim, ...]

    @classmethod
    def of(cls, original: Labels, signature: Signature, copies: dict[Any, int]) -> "_BatchFirst":
        # The partitioner replicates a buffer that has only batch dimensions, so that gets one of size 1.
        labels: Labels = (*signature.batch, *([n for n in original if isinstance(n, str)] or [_UNIT]))
        return cls(
            original, labels, tuple(signature.sizes[n] if n in original else copies.get(n, 1) for n in labels)
        )

    @property
    def positions(self) -> list[int]:
        return [self.labels.index(label) for label in self.original if label is not None]

    def layout(self) -> tuple[int, ...]:
        """Minor to major. The copies are the most major, so that the handler can just read the first."""
        added = [d for d, label in enumerate(self.labels) if label not in self.original]
        copies, unit = (added[:-1], added[-1:]) if self.labels[-1] == _UNIT else (added, [])
        return tuple(reversed(copies + self.positions + unit))

    def axes(self) -> list[int]:
        return [len(self.original), *(-1 if n is None else self.labels.index(n) for n in self.original)]

    def move(self, x: Array, placement: Placement) -> Array:
        x = lax.squeeze(x, [d for d, label in enumerate(self.original) if label is None])
        x = lax.transpose(x, np.argsort(self.positions).tolist())
        sharding = if_explicit(placement.sharding(self.labels))
        return lax.broadcast_in_dim(x, self.shape, sorted(self.positions), out_sharding=sharding)

    def move_back(self, x: Array) -> Array:
        x = lax.squeeze(x, [x.ndim - 1] if self.labels[-1] == _UNIT else [])
        return lax.transpose(x, np.argsort(np.argsort(self.positions)).tolist())


def _static(size: Dim, stand_in: int) -> int:
    return stand_in if jax.export.is_symbolic_dim(size) else size


def sharding_rule(operands: Sequence[Labels], results: Sequence[Labels], sizes: dict[Any, Dim]) -> str:
    """Tells Shardy that the batch dimensions may be split, and no others."""
    labels = dict.fromkeys(label for buffer in (*operands, *results) for label in buffer)
    if any(jax.export.is_symbolic_dim(size) for size in sizes.values()):
        return ""  # Shardy has no rules for dynamic shapes.
    factors = {n: chr(ord("i") + i) if i < 18 else f"z_{i - 17}" for i, n in enumerate(labels)}

    def arrays(buffers: Sequence[Labels]) -> str:
        return ", ".join(f"[{', '.join(factors[n] for n in buffer)}]" for buffer in buffers)

    lengths = ", ".join(f"{factor}={sizes[n]}" for n, factor in factors.items())
    whole = ", ".join(factor for n, factor in factors.items() if isinstance(n, str))
    return (
        f"#sdy.op_sharding_rule<({arrays(operands)})->({arrays(results)}) "
        f"{{{lengths}}} need_replication={{{whole}}}, custom>"
    )


def partitioned_devices(ctx: mlir.ModuleContext) -> int:
    """Over how many devices XLA may still split an op."""
    context = ctx.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        return int(np.prod([n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes]))
    return context.num_devices


def _apart_from_operands(results: Sequence[Array]) -> list[Array]:
    """Keeps XLA from handing the handler one buffer for a result and an operand.

    Its dynamic-slice fusion does that for ``x.at[i].set(op(x[i]))``, but cannot see through a barrier. An
    in-place result needs one too, since the fusion may put it over a part of its operand.
    """
    return [lax.optimization_barrier(x) for x in results]


def call(
    target: str, signature: Signature, operands: Sequence[Array], devices: int, kept: int
) -> list[Array]:
    """Returns the first ``kept`` results; the others are scratch."""
    placement = Placement(signature, [jax.typeof(x) for x in operands])
    attributes = tuple(signature.attributes.items())
    if devices == 1 or not signature.batch:
        avals = buffers = placement.results()
        if signature.split_off is not None:
            d = signature.operands[0].index(signature.split_off)
            operands = [lax.collapse(x, d - 1, d + 1) if i < kept else x for i, x in enumerate(operands)]
            buffers = [jax.typeof(x) for x in operands[:kept]]
        results = _call_p.bind(
            *operands,
            target=target,
            results=tuple(buffers),
            attributes=attributes,
            in_place=signature.in_place,
        )
        results = [x.ravel() if signature.flat else x for x in results[:kept]]
        return [x.reshape(aval.shape) for x, aval in zip(_apart_from_operands(results), avals)]

    signature = dataclasses.replace(signature, sizes={**signature.sizes, _UNIT: 1})
    copies = {
        label: min(_static(signature.sizes[label], devices), placement.most_shards(label, devices))
        for label in signature.batch
    }
    inputs = [_BatchFirst.of(labels, signature, copies) for labels in signature.operands]
    outputs = [_BatchFirst.of(labels, signature, copies) for labels, _ in signature.results]
    results = _call_p.bind(
        *(buffer.move(x, placement) for buffer, x in zip(inputs, operands)),
        target=target,
        results=tuple(
            placement.aval(b.labels, dtype, b.shape) for b, (_, dtype) in zip(outputs, signature.results)
        ),
        attributes=(*attributes, ("axes", tuple(a for b in inputs + outputs for a in b.axes()))),
        in_place=signature.in_place,
        layouts=tuple(buffer.layout() for buffer in inputs + outputs),
        num_batch_dims=len(signature.batch),
        rule=sharding_rule([b.labels for b in inputs], [b.labels for b in outputs], signature.sizes),
    )
    return [buffer.move_back(x) for buffer, x in zip(outputs, _apart_from_operands(results[:kept]))]
