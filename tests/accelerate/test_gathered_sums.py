"""A scatter of gathered rows reads them from their table, and never stores them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.gathered_sum import check_gathered_sum
from cases.reductions import ID_PATTERNS
from jax.ops import segment_sum
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import same_bits

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules.gathered_sum import GatheredSum

rng = np.random.default_rng(0)
SOURCES, TARGETS = rng.integers(-14, 14, (2, 300), np.int32)
TABLE, FACTORS = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(12, 3, 8), (300, 3)])


@pytest.fixture
def lowered(monkeypatch):
    """Replaces sums of any size, on the CPU too. It lists those that it replaced."""
    found, reason, lower = [], GatheredSum.reason_to_leave, GatheredSum.lower
    monkeypatch.setattr(GatheredSum, "reason_to_leave", lambda rule, platform: reason(rule, "cuda"))
    monkeypatch.setattr(GatheredSum, "_pays", lambda rule: True)
    monkeypatch.setattr(GatheredSum, "lower", lambda *args: found.append(args[0]) or lower(*args))
    return found


def _messages(x, w, s, t):
    return segment_sum(w[:, :1, None] * x[s], t, 10)


def _with_gradient(x, w, s, t):
    out, pullback = jax.vjp(lambda x: _messages(x, w, abs(s) % 12, t), x)
    return out, pullback(x[:10] + 1)


#: How many sums are of gathered rows, and the function.
FORMS = {
    "plain": (1, lambda x, w, s, t: segment_sum(x[s], t, 10)),
    "weighted": (1, _messages),
    "heads": (1, lambda x, w, s, t: segment_sum(x[s] * w[..., None], t, 10)),
    "one_factor": (1, lambda x, w, s, t: segment_sum(x[s] * w[0, 0], t, 10)),
    "a_factor_for_each_head": (1, lambda x, w, s, t: segment_sum(x[s] * w[0][:, None], t, 10)),
    "take": (1, lambda x, w, s, t: segment_sum(jnp.take(x, s, 0, fill_value=5), t, 10)),
    "nans": (1, lambda x, w, s, t: segment_sum(jnp.take(x, s, 0), t, 10)),
    "wrapped_and_clipped": (1, lambda x, w, s, t: jnp.zeros_like(x).at[t].add(x[s], mode="clip")),
    "a_transposed_table": (1, lambda x, w, s, t: segment_sum(x[:8, 0].T[s], t, 10)),
    "float16": (1, lambda x, w, s, t: segment_sum(x.astype(np.float16)[s], t, 10)),
    "gradient": (2, _with_gradient),
    "a_factor_for_each_column": (0, lambda x, w, s, t: segment_sum(x[s] * x[0, 0], t, 10)),
    "transposed_rows": (0, lambda x, w, s, t: segment_sum(x[..., :3][s].swapaxes(1, 2), t, 10)),
    "part_of_a_row": (0, lambda x, w, s, t: segment_sum(x[s, :2], t, 10)),
    "a_start_value": (0, lambda x, w, s, t: x.at[t].add(x[s])),
    "vmap": (0, lambda x, w, s, t: jax.vmap(lambda x: segment_sum(x[s], t, 10))(jnp.stack([x, -x]))),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(kernels, lowered, form):
    (sums, f), args = FORMS[form], (TABLE, FACTORS, SOURCES, TARGETS)
    for got, want in zip(*(jax.tree.leaves(jax.jit(g)(*args)) for g in (go.accelerate(f), f)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert len(lowered) == sums


@pytest.mark.parametrize("pattern", ID_PATTERNS)
@pytest.mark.parametrize("count", [1, 128, 129, 70_001])
def test_the_kernel(cuda, count, pattern):
    check_gathered_sum(cuda, count, 8, 2, pattern=pattern, fill=2.0)


@pytest.mark.parametrize("width, dtype", [(1, np.float32), (33, np.float16), (1032, jnp.bfloat16)])
def test_widths_and_dtypes(backend, width, dtype):
    check_gathered_sum(backend, 3000, width, dtype=dtype)


def test_a_large_sum_repeats_and_stores_no_rows(cuda):
    x, w = (rng.normal(size=shape).astype(np.float32) for shape in [(5000, 128), (2**20, 1)])
    s, t = rng.integers(0, 5000, (2, 2**20), np.int32)
    f = jax.jit(go.accelerate(lambda x, w, s, t: segment_sum(w * x[s], t, 5000))).lower(x, w, s, t).compile()
    assert "gatherops_gathered_sum" in f.as_text() and f.memory_analysis().temp_size_in_bytes < 2**26
    same_bits(f(x, w, s, t), f(x, w, s, t))
    np.testing.assert_allclose(f(x, w, s, t), segment_sum(w * x[s], t, 5000), atol=1e-3)


def test_two_calls_of_nested_jits_are_two_values(kernels, lowered):
    inner = jax.jit(lambda ids: ids - 1)
    outer = jax.jit(lambda ids: inner(ids))

    @jax.jit
    def pick(x, a, b):
        return x.at[jnp.where(a < 0, b + 12, b)].get(mode="clip", wrap_negative_indices=False)

    def f(x, s, t):
        return segment_sum(pick(x, outer(s), outer(t)), t, 10)

    same_bits(*(jax.jit(g)(TABLE, SOURCES, TARGETS) for g in (go.accelerate(f), f)))


def test_a_table_that_is_sharded_over_one_device(kernels, lowered):
    def f(x):
        return segment_sum(x.at[SOURCES].get(out_sharding=P()), TARGETS, 10)

    with jax.set_mesh(jax.make_mesh((1,), ("b",), (AxisType.Explicit,), devices=[jnp.zeros(1).device])):
        same_bits(*(jax.jit(g)(jax.device_put(TABLE, P("b"))) for g in (go.accelerate(f), f)))
    assert len(lowered) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.skipif("cuda" not in go.backends(), reason="built without CUDA")
def test_a_table_that_is_broadcast_to_a_symbolic_length():
    def f(like, row, ids):
        table = jnp.broadcast_to(row, like.shape)
        return segment_sum(table.at[ids].get(wrap_negative_indices=False), ids, 10)

    shapes = (jax.export.symbolic_shape("rows, 128"), np.float32), ((128,), np.float32), ((2**20,), np.int32)
    traced = jax.jit(go.accelerate(f)).trace(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
    assert "gatherops_gathered_sum" in traced.lower(lowering_platforms=("cuda",)).as_text()
