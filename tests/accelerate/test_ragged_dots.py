"""lax.ragged_dot and its gradients under accelerate. Whole numbers make every order of a sum exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import check
from cases.ragged_dot import whole_numbers
from jax import lax

import jax_gatherops as go
from jax_gatherops._src.accelerate.rules.ragged_dot import RaggedDot
from jax_gatherops._src.shared import grouped

SIZES = np.int32([200, 0, 1, 130, 70, 9, 64, 30])


def arrays(dtype, *batch, rows=512, width=256, columns=264):
    rng = np.random.default_rng(0)
    shapes = (rows, width), (len(SIZES), width, columns), (rows, columns)
    return [whole_numbers(rng, (*batch, *shape), dtype) for shape in shapes]


def with_gradients(x, matrices, cotangent, sizes, **options):
    out, pullback = jax.vjp(lambda x, m: lax.ragged_dot(x, m, sizes, **options), x, matrices)
    return out, *pullback(cotangent.astype(out.dtype))


def agree(f, *args, calls=3):
    """Where there is no kernel, the loop stands in the place of each product."""
    lowered = jax.jit(go.accelerate(f)).lower(*args)
    text = lowered.as_text()
    assert (
        text.count("@gatherops_ragged") + text.count("stablehlo.while") == calls
        and "chlo.ragged_dot" not in text
    )
    for got, want in zip(lowered.compile()(*args), jax.jit(f)(*args), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(np.float32(got), np.float32(want))


@pytest.fixture
def at_any_size(monkeypatch):
    declines = RaggedDot.reason_to_leave
    monkeypatch.setattr(
        RaggedDot,
        "reason_to_leave",
        lambda *a: None if "size" in (reason := declines(*a) or "size") else reason,
    )


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_a_product_and_its_gradients(kernels, dtype):
    agree(with_gradients, *arrays(dtype), SIZES)


def test_the_matrices_are_not_copied_for_the_gradient(cuda):
    compiled = jax.jit(go.accelerate(with_gradients)).lower(*arrays(jnp.bfloat16), SIZES).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096


def test_float32_takes_no_memory_for_each_group(kernels):
    shapes = (8192, 96), (200, 96, 128)
    args = *(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes), np.full(200, 40, np.int32)
    assert (
        jax.jit(go.accelerate(lax.ragged_dot)).lower(*args).compile().memory_analysis().temp_size_in_bytes
        < 2**26
    )


def test_wider_floats(kernels, at_any_size, monkeypatch):
    monkeypatch.setattr(grouped, "suits_a_batch", lambda *sizes: False)
    agree(with_gradients, *arrays(np.float32, width=8, columns=6), SIZES)
    wide = {"preferred_element_type": np.float32}
    agree(lambda *a: with_gradients(*a, **wide), *arrays(np.float16, width=8, columns=6), SIZES)


def test_under_vmap(kernels, at_any_size):
    x, matrices, _ = arrays(np.float16, 3, width=8, columns=16)
    agree(
        jax.vmap(lambda *a: [lax.ragged_dot(*a)]),
        x,
        matrices,
        np.stack([SIZES, SIZES[::-1], SIZES // 2]),
        calls=1,
    )


def test_what_stays(kernels):
    check(lax.ragged_dot, *arrays(np.float32, rows=16, width=4, columns=4)[:2], SIZES // 32, replaced=False)
    text = jax.jit(go.accelerate(lax.ragged_dot)).lower(*arrays(np.int32)[:2], SIZES).as_text()
    assert "gatherops" not in text and "stablehlo.while" not in text
