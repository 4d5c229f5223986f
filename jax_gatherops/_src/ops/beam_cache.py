"""What beam_search knows of the model's cache: which leaves move, and from which position on."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, primitives

from jax_gatherops._src.core.arguments import Checks
from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.public import Run, using
from jax_gatherops._src.core.sharding import with_rows_like
from jax_gatherops._src.core.signature import Dim
from jax_gatherops._src.ops.gather import gather_idx
from jax_gatherops._src.ops.reorder import Axes, leaf_axes
from jax_gatherops._src.ops.repeat import repeat_interleave

_check = Checks("beam_search")

#: For gathers among beams. They are small, so they are quickest where XLA fuses them into their neighbours.
pick = functools.partial(using(Op.plain, gather_idx), mode="clip")


class _Leaf(NamedTuple):
    name: str
    axes: Axes | None  # None if it has no rows


class Cache:
    """Where each leaf of the model's cache has its rows and positions. The search carries the leaves."""

    def __init__(self, cache: Any, batch_axes: Any, time_axes: Any, sources: Dim, positions: int | None):
        """``positions`` is how many a time axis needs, if that is known."""
        self.structure: Any
        named, self.structure = jax.tree.flatten_with_path(cache)
        self._positions = positions
        self._leaves: list[_Leaf] = []
        self.prompts: list[Any] = []
        given = zip(self._each("batch_axes", batch_axes, cache), self._each("time_axes", time_axes, cache))
        for (path, x), (axis, time_axis) in zip(named, given):
            name, axes = "cache" + jax.tree_util.keystr(path), None
            if axis is not None:
                x = _check.copyable(name, x)
                axes = leaf_axes(_check, name, x, sources, ("batch_axes", axis), ("time_axes", time_axis))
            self._leaves.append(_Leaf(name, axes))
            self.prompts.append(x)

    @staticmethod
    def _each(name: str, axes: Any, cache: Any) -> list[Any]:
        prefix: Any
        values, prefix = jax.tree.flatten(axes, is_leaf=lambda axis: axis is None)
        try:
            subtrees = prefix.flatten_up_to(cache)
        except (TypeError, ValueError) as error:
            expected = f"an int, None, or a pytree prefix of the cache ({error})"
            raise ValueError(_check.message(name, f"is {axes!r}", expected)) from None
        return [axis for axis, subtree in zip(values, subtrees) for _ in jax.tree.leaves(subtree)]

    def map_rows(self, f: Callable[[Array, int], Array], arrays: list[Any]) -> list[Any]:
        """Calls ``f`` on each leaf that has rows, and on the axis of those."""
        return [x if leaf.axes is None else f(x, leaf.axes[0]) for leaf, x in zip(self._leaves, arrays)]

    def widened(self, run: Run, prompts: list[Any], width: int) -> list[Any]:
        return self.map_rows(lambda x, axis: using(run, repeat_interleave)(x, width, axis), prompts)

    def sharded_alike(self, logits: Array, prompts: list[Any]) -> tuple[Array, list[Any]]:
        """The first of them whose rows are sharded says where the others' rows go."""
        for leaf, x in zip(self._leaves, prompts):
            if leaf.axes and not jax.typeof(logits).sharding.spec.partitions[0]:
                logits = with_rows_like(logits, 0, x, leaf.axes[0])
        return logits, self.placed_like(logits, prompts)

    def placed_like(self, rows: Array, arrays: list[Any]) -> list[Any]:
        """The leaves, with their rows on the devices that hold those of ``rows``."""
        return self.map_rows(lambda x, axis: with_rows_like(x, axis, rows), arrays)

    def returned(self, cache: Any, given: list[Any]) -> list[Any]:
        """The leaves of what ``step`` returned, which must be like those that it was given."""
        arrays, structure = jax.tree.flatten(cache)
        if self.structure != structure:
            raise TypeError(_check.message("step", f"returned a cache of {structure}", str(self.structure)))
        for leaf, new, old in zip(self._leaves, map(jax.typeof, arrays), map(jax.typeof, given)):
            _check.shape(new.shape == old.shape, f"step's {leaf.name}", new, str(old.shape))
            if new.dtype != old.dtype and not old.weak_type:
                raise TypeError(
                    _check.message(f"step's {leaf.name}", f"has dtype {new.dtype}", str(old.dtype))
                )
        return arrays

    def axes_that_move(self, step: Jaxpr) -> list[Axes | None]:
        """What ``step`` only hands back, such as an encoder's keys, stays the same in a source's beams.

        The leaves are the last arguments of ``step``, and its last results.
        """
        origins = _handed_back(step)
        moving = [
            None if origins[i] == i else leaf.axes for i, leaf in enumerate(self._leaves, -len(self._leaves))
        ]
        for leaf, x, axes in zip(self._leaves, self.prompts, moving):
            if axes and (time := axes[1]) is not None and self._positions is not None:
                fits = jax.export.is_symbolic_dim(x.shape[time]) or x.shape[time] >= self._positions
                expected = f"start + max_steps - 1 = {self._positions} positions or more along axis {time}"
                _check.shape(fits, leaf.name, x, expected)
        return moving


def _handed_back(jaxpr: Jaxpr) -> list[int | None]:
    """For each result, which argument it is, if it is one. That may be so through nested calls of ``jit``.

    Arguments count from the end, because ``jit`` puts what a function closes over in front of them.
    """
    origins = {id(var): i for i, var in enumerate(jaxpr.invars, -len(jaxpr.invars))}
    for equation in jaxpr.eqns:
        if equation.primitive is primitives.jit_p:
            for result, i in zip(equation.outvars, _handed_back(equation.params["jaxpr"].jaxpr)):
                if i is not None and id(equation.invars[i]) in origins:
                    origins[id(result)] = origins[id(equation.invars[i])]
    return [origins.get(id(var)) for var in jaxpr.outvars]


class _Pairs(NamedTuple):
    """The caches of beams i and j of source b agree in the first ``common[b, i, j]`` new positions."""

    common: Array

    def branch(self, parents: Array, written: Array) -> tuple[Array, "Lineage"]:
        same_beam = np.eye(parents.shape[1], dtype=bool)[None]
        with_parent = pick(
            jnp.where(same_beam, written, self.common), parents
        )  # of i's parent with the old j
        agreed = jnp.where(same_beam, with_parent, 0).sum(2, dtype=np.int32)
        return agreed, _Pairs(pick(jnp.swapaxes(with_parent, 1, 2), parents))


class _Writers(NamedTuple):
    """What beam k of source b holds at the new position t was written by the beam ``beams[b, k, t]``."""

    beams: Array

    def branch(self, parents: Array, written: Array) -> tuple[Array, "Lineage"]:
        beam, position = (lax.broadcasted_iota(np.int32, (1, *self.beams.shape[1:]), d) for d in (1, 2))
        inherited = pick(self.beams, parents)
        agreed = jnp.where(inherited != self.beams, position, written).min(2)
        return agreed, _Writers(jnp.where(position == written, beam, inherited))


#: How the beams' caches are related. After ``written`` new positions, ``branch(parents, written)`` gives in
#: how many of them each beam agrees with its parent. It also gives the lineage once the others are copied
#: and one more is written.
Lineage = _Pairs | _Writers


def first_lineage(parents: Array, max_steps: int) -> Lineage:
    """In the smaller of its two forms. A search updates all of it in each step."""
    zeros, width = jnp.zeros_like(parents)[..., None], parents.shape[1]
    is_wide = not any(map(jax.export.is_symbolic_dim, (width, max_steps))) and width > max_steps
    return _Writers(zeros.repeat(max_steps, 2)) if is_wide else _Pairs(zeros.repeat(width, 2))
