"""A small call of every op and form, for the tests that all ops inherit. Float data comes first."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpy_ops


@dataclasses.dataclass
class Call:
    f: Callable
    numpy: Callable
    #: For each argument: its shape, of which the batch sizes are "b" and "c", and the limit of integers.
    arguments: tuple
    differentiable: bool = True

    def on(self, ops):
        return lambda *args: tuple(jax.tree.leaves(self.f(ops, *args)))

    def make(self, rng=None, b=4, c=2):
        rng = rng or np.random.default_rng(0)
        arrays = []
        for shape, limit in self.arguments:
            shape = [{"b": b, "c": c}.get(size, size) for size in shape]
            values = rng.integers(-1, limit + 1, shape) if limit else rng.permutation(np.prod(shape)) / 8 + 1
            arrays.append(np.asarray(values, np.int32 if limit else np.float32).reshape(shape))
        return arrays

    def loss(self, ops):
        """A function of all arguments whose derivatives in the first depend on where each element goes."""

        def weighted(result):
            weights = sum(
                (d + 1) * jax.lax.broadcasted_iota(np.float32, result.shape, d) for d in range(result.ndim)
            )
            return jnp.sum((result / 16) ** 3 * jnp.cos(weights))

        return lambda *args: sum(weighted(r) for r in self.on(ops)(*args) if r.dtype == np.float32)


def floats(*shape):
    return shape, None


def ints(limit, *shape):
    """From -1 to ``limit``, so out of range on both sides."""
    return shape, limit


CALLS = {
    "gather_idx": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_ops.gather_idx,
        (floats("b", 5, "c"), ints(5, "b")),
    ),
    "gather_idx_many": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="fill", fill_value=3),
        lambda x, i: numpy_ops.gather_idx(x, i, 3),
        (floats("b", 5, "c"), ints(5, "b", 7)),
    ),
    "gather_idx_grouped": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_ops.gather_idx,
        (floats("b", 3, "c"), ints(3, "b", 2100)),
    ),
    "gather_idx_beyond_a_block": Call(
        lambda m, x, i: m.gather_idx(x, i, mode="clip"),
        numpy_ops.gather_idx,
        (floats("b", 3, "c"), ints(3, "b", 16_500)),
    ),
    "multiplex": Call(
        lambda m, x, y, i: m.multiplex([x, y, x], i, mode="fill", fill_value=3),
        lambda x, y, i: numpy_ops.multiplex([x, y, x], i, 3),
        (floats("b", "c"), floats("b", "c"), ints(3, "b")),
    ),
    "multiplex_stacked": Call(
        lambda m, x, i: m.multiplex(x, i, mode="clip"),
        lambda x, i: numpy_ops.multiplex(x, i[:, 0]),
        (floats(3, "b", "c"), ints(3, "b", 1)),
    ),
    "repeat": Call(
        lambda m, x: m.repeat_interleave(x, 3, 0), lambda x: np.repeat(x, 3, 0), (floats("b", 5, "c"),)
    ),
    "ragged": Call(
        lambda m, x, r: m.repeat_interleave(x, jnp.maximum(r, 0), 1, output_size=8, fill_value=3),
        lambda x, r: numpy_ops.repeat(x, r, 1, 8, 3),
        (floats("b", 5, "c"), ints(3, 5)),
    ),
    "sort": Call(lambda m, x: m.sort(x, 0), lambda x: numpy_ops.sort(x, 0)[0], (floats(6, "b", "c"),)),
    "argsort": Call(
        lambda m, x: m.argsort(x), numpy_ops.argsort, (floats("b", "c", 6),), differentiable=False
    ),
    "sort_with_indices": Call(
        lambda m, x: m.sort_with_indices(x, 1, descending=True),
        lambda x: numpy_ops.sort(x, 1, True),
        (floats("b", 6, "c"),),
    ),
    "top_k": Call(
        lambda m, x: m.top_k(x, 3, axis=1), lambda x: numpy_ops.top_k(x, 3, 1), (floats("b", 7, "c"),)
    ),
    "group_by": Call(
        lambda m, i: m.group_by(i, 5), lambda i: numpy_ops.group_by(i, 5), (ints(5, "b", "c", 20),), False
    ),
    "gather_tree": Call(
        lambda m, i, p, n, s: m.gather_tree(i, p, lengths=n, slots=s, pad_id=-5),
        lambda i, p, n, s: numpy_ops.gather_tree(i, p, n, s, -5),
        (ints(99, 4, "b", 9), ints(9, 4, "b", 9), ints(5, "b"), ints(9, "b", 5)),
        differentiable=False,
    ),
    "beam_search_decode": Call(
        lambda m, s, i, p, n: m.beam_search_decode(i, p, s, end_id=0, num_steps=n + 3),
        lambda s, i, p, n: numpy_ops.beam_search_decode(i, p, s, 0, n + 3),
        (floats(3, "b", 6), ints(3, 3, "b", 6), ints(6, 3, "b", 6), ints(1)),
    ),
}
DIFFERENTIABLE = [name for name, call in CALLS.items() if call.differentiable]
