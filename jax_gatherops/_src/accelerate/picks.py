"""Recognises an op that takes single elements along one axis, and lines up arrays by their labels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_gatherops._src.accelerate.program import Equation
from jax_gatherops._src.accelerate.terms import Labels, Term

#: The label of the axis along which the elements are taken.
ALONG = "along"

_CLAMPING = (lax.GatherScatterMode.CLIP, lax.GatherScatterMode.PROMISE_IN_BOUNDS)


class Pick(NamedTuple):
    """Each element of a gather is the one of ``array`` at ``place``, clamped, along the axis ``ALONG``."""

    array: Term
    place: Term


def as_pick(term: Term) -> Pick | None:
    source = term.source
    if source.eqn and term.op == "dynamic_slice":
        return _slice_as_pick(source, source.eqn)
    if source.eqn and term.op == "gather" and source.eqn.params["mode"] in _CLAMPING:
        return _gather_as_pick(source, source.eqn)
    return None


def _slice_as_pick(source: Term, eqn: Equation) -> Pick | None:
    array, *starts = eqn.invars
    cut = [d for d, n in enumerate(source.aval.shape) if n != array.aval.shape[d]]
    if len(cut) != 1 or source.aval.shape[cut[0]] != 1:
        return None
    labels = [ALONG if d in cut else label for d, label in enumerate(source.labels)]
    return Pick(Term(source.scope, array, labels), Term(source.scope, starts[cut[0]]))


def _gather_as_pick(source: Term, eqn: Equation) -> Pick | None:
    (array, indices), numbers = eqn.invars, eqn.params["dimension_numbers"]
    shape, slice_sizes = array.aval.shape, eqn.params["slice_sizes"]
    batch = [label for d, label in enumerate(source.labels) if d not in numbers.offset_dims]
    parts = _parts(Term(source.scope, indices, [*batch, None]))
    if parts is None:
        return None

    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sliced = [d for d in range(len(shape)) if d not in dropped]
    labels = {d: source.labels[offset] for d, offset in zip(sliced, numbers.offset_dims)}
    labels |= {
        d: batch[i] for d, i in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    }
    lengths = dict(zip(source.labels, source.aval.shape))
    indexes = []
    for d, part in zip(numbers.start_index_map, parts):
        if slice_sizes[d] == shape[d]:
            continue  # every index is clamped to zero
        if slice_sizes[d] != 1:
            return None
        label = _counting_label(part)
        if label is None or lengths[label] != shape[d]:
            label = ALONG
            indexes.append(part)
        labels[d] = label
    is_whole = all(slice_sizes[d] == shape[d] for d in sliced if d not in numbers.start_index_map)
    if any(n != 1 and d not in labels for d, n in enumerate(shape)):
        return None  # it reads only the first slice along a dimension that is collapsed and not indexed
    picked = Term(source.scope, array, [labels.get(d) for d in range(len(shape))])
    named = [label for label in picked.labels if label is not None]
    return (
        Pick(picked, indexes[0]) if is_whole and len(indexes) == 1 and len(set(named)) == len(named) else None
    )


def _parts(indices: Term) -> list[Term] | None:
    """One for each axis that the gather's indices name."""
    count, eqn = indices.aval.shape[-1], indices.eqn
    if count == 1:
        return [indices]
    if (
        eqn is None
        or eqn.primitive.name != "concatenate"
        or [x.aval.shape[-1] for x in eqn.invars] != [1] * count
    ):
        return None
    return [Term(indices.scope, x, indices.labels) for x in eqn.invars]


def unconverted(index: Term) -> Term:
    """The index before any conversion that keeps all the values from 0 to 2^31 - 1."""
    if index.op == "convert_element_type" and index.is_index and index.operands()[0].is_index:
        return unconverted(index.operands()[0])
    return index


def _counting_label(index: Term) -> Hashable:
    """The label along which the index is 0, 1, 2 and so on, also if JAX has wrapped its negative values."""
    found: dict[str, Term] = {}
    index = unconverted(index)
    if index.fits(("select_n", ("lt", "index", 0), "index", "wrapped"), found):
        index = found["index"]
    return index.iota_label()


def lined_up(x: Array, labels: Labels, wanted: Sequence[Hashable]) -> Array:
    """``x`` with the wanted dimensions in that order. Those that it lacks have size 1."""
    x = lax.squeeze(x, [d for d, label in enumerate(labels) if label is None])
    own = [label for label in labels if label is not None]
    x = jnp.transpose(x, [own.index(label) for label in wanted if label in own])
    return lax.expand_dims(x, [d for d, label in enumerate(wanted) if label not in own])
