"""The gradient of an operand that vmap shares is added into one table, not into one for each example."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support import same_bits
from test_sharding import axis_types, mesh_of, run_sharded

import jax_gatherops as go

#: A function of a table [rows, 8, width] and of 8 integers from -1 to 3.
USES = {
    "gather_idx": lambda m, x, i: m.gather_idx(x.reshape(2, -1, x.shape[2]), i.reshape(2, 4), mode="fill"),
    "one_id": lambda m, x, i: m.gather_idx(x.reshape(8, -1, x.shape[2]), i),
    "multiplex": lambda m, x, i: m.multiplex(x, i),
    "multiplex_list": lambda m, x, i: m.multiplex(
        jnp.split(x.reshape(-1, x.shape[2]), 3), i[:6], mode="fill"
    ),
    "repeat": lambda m, x, i: m.repeat_interleave(x, jnp.resize(i, len(x)), 0, output_size=5),
    "repeat_inner": lambda m, x, i: m.repeat_interleave(
        x.reshape(2, -1, x.shape[2]), jnp.resize(i, 4 * len(x)), 1, output_size=9, mode="edge"
    ),
    "dispatch": lambda m, x, i: m.dispatch(
        x.reshape(-1, x.shape[2]), m.route(jnp.resize(i, (8 * len(x), 2)), 3, capacity=5)
    ),
    "gather_tree": lambda m, x, i: m.gather_tree(
        x.reshape(2, 1, -1), jnp.zeros((2, 1, x.size // 2), int), slots=i[None]
    ),
}
every_use = pytest.mark.parametrize("name", USES)


def gradient(f, *in_axes):
    """Under one vmap for each of ``in_axes``, outermost first. All sums are of small integers, so exact."""
    for axes in reversed(in_axes):
        f = jax.vmap(f, axes)
    return jax.grad(lambda x, ids: (f(x, ids) ** 2).sum())


def sample(tables, examples):
    rng = np.random.default_rng(0)
    return np.float32(rng.integers(1, 9, (*tables, 3, 8, 2))), np.int32(rng.integers(-1, 4, (*examples, 8)))


@every_use
@pytest.mark.parametrize("outer, inner", [(None, None), (0, None), (None, 0)])
def test_under_nested_vmap(kernels, name, outer, inner):
    args = sample([4] * (outer == 0) + [5] * (inner == 0), (4, 5))
    got, want = (
        jax.jit(gradient(lambda x, i, ops=ops: USES[name](ops, x, i), (outer, 0), (inner, 0)))(*args)
        for ops in (go, go.reference)
    )
    same_bits(got, want)


@every_use
def test_memory_is_that_of_about_one_table(kernels, name):
    table, ids = jax.ShapeDtypeStruct((3000, 8, 64), np.float32), jax.ShapeDtypeStruct((4, 8, 8), np.int32)
    program = jax.jit(gradient(lambda x, i: USES[name](go, x, i), (None, 0), (None, 0))).lower(table, ids)
    # Tracing paths takes scratch, and slot numbers as large as the table.
    assert (
        program.compile().memory_analysis().temp_size_in_bytes < (4 if "tree" in name else 2) * 4 * table.size
    )


@axis_types
@pytest.mark.parametrize("name", ["gather_idx", "multiplex", "repeat_inner", "dispatch"])
def test_sharded_examples_need_only_the_sum_of_the_tables(name, axis_type):
    args = sample((), (8, 3))
    f = gradient(lambda x, i: USES[name](go, x, i), (None, 0), (None, 0))
    got, collectives = run_sharded(f, mesh_of(axis_type), args, [P(), P(("b", "c"))])
    same_bits(got, jax.jit(f)(*args))
    assert set(collectives) == {"all-reduce"}


def test_inputs_of_which_vmap_shares_only_some(kernels):
    x, ids = sample([4], [4])
    for ids_axis in 0, None:
        args = (x[0, 0], x[:, 1], x[0, 2]), ids if ids_axis == 0 else ids[0]
        got, want = (
            jax.jit(gradient(m.multiplex, ((None, 0, None), ids_axis)))(*args) for m in (go, go.reference)
        )
        same_bits(got, want)


@pytest.mark.parametrize("f", [go.sort, lambda x: go.top_k(x, 3).values], ids=["sort", "top_k"])
def test_sorts_whose_examples_share_a_tangent(kernels, f):
    x = np.float32(list(itertools.permutations(range(4))))

    def moved(tangent):
        return jax.vmap(lambda row: jax.jvp(f, (row,), (tangent,))[1])(x)

    uses, zeros = moved(np.zeros(4, np.float32)).size / 4, np.zeros(4, np.float32)
    same_bits(jax.grad(lambda t: moved(t).sum())(zeros), zeros + np.float32(uses))


def test_examples_add_up_in_float32(kernels):
    cotangent = jnp.bfloat16([[256, 1], [-256, 1]])[:, None]
    pick = jax.vmap(go.gather_idx, (None, 0))
    transpose = jax.vjp(lambda x: pick(x, np.zeros((2, 1, 2), np.int32)), jnp.zeros((1, 1), jnp.bfloat16))[1]
    same_bits(transpose(cotangent), jnp.bfloat16([[2]]))


@every_use
def test_no_examples(name):
    x, ids = sample((), (0, 2))
    same_bits(gradient(lambda x, i: USES[name](go, x, i), (None, 0), (None, 0))(x, ids), 0 * x)


def _scores(ops, x, i):
    """Like `_draws`, a function of logits [3, V] and of 8 integers."""
    return sum(ops.score_tokens(x, i[: len(x)], temperature=2.0)[:2])


def _draws(ops, x, i):
    return ops.sample(jax.random.key(i[0]), x, top_k=5).log_probs


@pytest.mark.parametrize("use", [_scores, _draws])
@pytest.mark.parametrize("outer, inner", [(None, None), (0, None), (None, 0)])
def test_logits_under_nested_vmap(kernels, use, outer, inner):
    x, ids = sample([4] * (outer == 0) + [5] * (inner == 0), (4, 5))
    got, want = (
        jax.jit(gradient(lambda x, i, ops=ops: use(ops, x, i), (outer, 0), (inner, 0)))(x[..., 0], ids)
        for ops in (go, go.reference)
    )
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("ops, use", [(go, _scores), (go, _draws), (go.reference, _scores)])
def test_memory_is_that_of_a_few_rows_of_logits(kernels, ops, use):
    x, ids = jax.ShapeDtypeStruct((3, 20_000), np.float32), jax.ShapeDtypeStruct((4, 64, 8), np.int32)
    program = jax.jit(gradient(lambda x, i: use(ops, x, i), (None, 0), (None, 0))).lower(x, ids)
    assert program.compile().memory_analysis().temp_size_in_bytes < 20 * 4 * x.size


def test_the_gradient_of_shared_logits_is_rounded_once(kernels):
    """Each token is scored as often as its probability says, so the two terms of its gradient cancel."""
    x, tokens = jnp.zeros(4, jnp.bfloat16), np.arange(4 * 257 + 1) % 4
    got = jax.grad(lambda x: jax.vmap(lambda t: go.score_tokens(x, t).log_probs)(tokens).sum())(x)
    np.testing.assert_allclose(np.float32(got), [0.75, -0.25, -0.25, -0.25], atol=1e-4)


@axis_types
def test_sharded_examples_of_shared_logits(axis_type):
    x, ids = sample((), (8, 3))
    f = gradient(lambda x, i: _scores(go, x, i), (None, 0), (None, 0))
    got, collectives = run_sharded(f, mesh_of(axis_type), (x[..., 0], ids), [P(), P(("b", "c"))])
    np.testing.assert_allclose(got, jax.jit(f)(x[..., 0], ids), rtol=1e-5, atol=1e-4)
    assert set(collectives) == {"all-reduce"}
