import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.multiplex import check_multiplex
from support import same_bits

import jax_gatherops as go

both_forms = pytest.mark.parametrize("stacked", [False, True], ids=["sequence", "stacked"])


@pytest.mark.parametrize("dtype", samples.COPYABLE, ids=str)
def test_dtypes(backend, x64, dtype):
    check_multiplex(backend, (3, 9, 5), dtype=dtype, fill=1)


@both_forms
@pytest.mark.parametrize("id_dtype", [np.uint8, np.int16, np.int64, np.uint64])
def test_hostile_ids_and_fewer_ids_than_rows(backend, x64, stacked, id_dtype):
    check_multiplex(backend, (4, 90, 3), 70, stacked, id_dtype=id_dtype)
    check_multiplex(backend, (4, 90, 3), 70, stacked, id_dtype=id_dtype, fill=0)


def test_every_slice_width(kernels):
    for width in range(1, 65):
        check_multiplex(kernels, (3, 70, width), dtype=np.uint8, fill=1)


@pytest.mark.parametrize("shape", [(2, 4099), (4, 1001, 2), (3, 1000, 3), (5, 999), (8, 70_001)])
@pytest.mark.parametrize("dtype", [np.float16, jnp.float8_e4m3fn, np.float32])
def test_rows_of_a_few_bytes(kernels, shape, dtype):
    check_multiplex(kernels, shape, dtype=dtype, fill=1)
    check_multiplex(kernels, shape, shape[1] - 3, dtype=dtype)
    check_multiplex(kernels, shape, shape[1] - 3, stacked=True, dtype=dtype)


@both_forms
@pytest.mark.parametrize("shape", [(1, 5, 3), (2, 70_000), (3, 4, 50_001), (33, 40, 8), (1000, 20, 2)])
def test_sizes(kernels, stacked, shape):
    check_multiplex(kernels, shape, stacked=stacked, dtype=jnp.bfloat16)


@pytest.mark.parametrize("inputs", [256, 257, 1100])
def test_more_inputs_than_a_launch_holds(kernels, inputs):
    check_multiplex(kernels, (inputs, 600), dtype=np.int32, fill=1)


@both_forms
@pytest.mark.parametrize("shape, count", [((2, 0, 3), 0), ((2, 3, 0), 3), ((2, 3, 2), 0)])
def test_empty(backend, stacked, shape, count):
    check_multiplex(backend, shape, count, stacked)


def test_minus_one_is_out_of_range(ops):
    with pytest.raises(IndexError, match=r"multiplex: ids\[1, 0\] is -1"):
        ops.multiplex([[1, 2], [3, 4]], [[0], [-1]])


def test_only_inputs_that_need_a_gradient_get_one():
    x, ids = np.ones((4, 3), np.float32), np.int32([0, 9, 2, 5])
    gradient = jax.jit(jax.grad(lambda a, ids: go.multiplex([x, x, a], ids).sum()))
    same_bits(gradient(x, ids), x * np.float32([0, 1, 1, 1])[:, None])
    (line,) = [
        line for line in gradient.lower(x, ids).as_text().splitlines() if "@gatherops_demultiplex" in line
    ]
    assert line.split("->")[-1].count("xf32>") == 1


def test_prng_keys(backend):
    keys = jax.random.split(jax.random.key(0), (2, 3))
    want = np.asarray(jax.random.key_data(keys))[[1, 0, 1], np.arange(3)]
    for inputs in (keys, list(keys)):
        same_bits(jax.random.key_data(backend.ops.multiplex(inputs, [1, 0, 1])), want)
