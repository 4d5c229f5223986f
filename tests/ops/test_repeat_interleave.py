import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
from cases.repeat import check_ragged, check_repeat, numpy_repeat_grad
from jax.experimental import checkify
from support import pullback, same_bits

import jax_gatherops as go


@pytest.mark.parametrize("dtype", samples.COPYABLE, ids=str)
def test_dtypes(backend, x64, dtype):
    check_repeat(backend, (3, 11, 3), 1, 3, dtype)
    check_ragged(backend, (3, 11, 3), 1, dtype=dtype)


@pytest.mark.parametrize("id_dtype", samples.INTEGERS, ids=str)
def test_hostile_counts(backend, x64, id_dtype):
    for seed in range(2):
        check_ragged(backend, (300, 2), 0, "hostile", id_dtype=id_dtype, seed=seed)


def test_every_slice_width(kernels):
    for width in range(1, 65):
        check_repeat(kernels, (150, width), 0, 3, np.uint8)
        check_ragged(kernels, (150, width), 0, dtype=np.uint8)


@pytest.mark.parametrize("times", [2, 5, 32])
def test_many_narrow_slices(kernels, times):
    for width in 1, 3, 4, 9, 16:
        check_repeat(kernels, (30_001, width), 0, times, np.uint8)


@pytest.mark.parametrize(
    "shape, axis, times",
    [((70_000,), 0, 2), ((3, 5), 1, 40_001), ((1, 3), 0, 100_000), ((3, 50_001), 0, 5), ((50, 1024), 0, 300)],
)
def test_even_sizes(kernels, shape, axis, times):
    check_repeat(kernels, shape, axis, times, jnp.bfloat16)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
def test_few_repeats_of_narrow_slices(kernels, x64, dtype):
    for times in range(1, 10):
        check_repeat(kernels, (1500, 1), 0, times, dtype)
        check_repeat(kernels, (400, 3), 0, times, dtype)


@pytest.mark.parametrize("pattern", ["even", "skewed", "sparse"])
@pytest.mark.parametrize(
    "shape, axis, mean",
    [((200_000,), 0, 4), ((40,), 0, 3000), ((3000, 128), 0, 4), ((9, 9001), 0, 20), ((70, 300, 3), 1, 3)],
)
def test_ragged_sizes(kernels, shape, axis, mean, pattern):
    check_ragged(kernels, shape, axis, pattern, mean, share=0.7)
    check_ragged(kernels, shape, axis, pattern, mean, dtype=jnp.bfloat16, seed=1)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 9, 40, 256])
def test_every_count_up_to_300(kernels, width):
    rng = np.random.default_rng(0)
    counts = rng.permutation(np.arange(602, dtype=np.int32) // 2)
    x, ct = (samples.summands(rng, (n, width), np.float32) for n in (counts.size, counts.sum()))

    def call(ops, x, counts):
        return ops.repeat_interleave(x, counts, 0, output_size=len(ct))

    kernels.check(call, x, counts, want=x.repeat(counts, 0))
    kernels.check(pullback(call, x.shape, x.dtype), ct, counts, want=numpy_repeat_grad(ct, counts, 0))


@pytest.mark.parametrize("shape", [(70_000, 3), (5, 30_000), (40, 100, 33)])
def test_counts_for_each_example(kernels, shape):
    rng, size = np.random.default_rng(0), 2 * shape[1]
    x, counts = samples.summands(rng, shape, np.float32), samples.counts(rng, shape[:2], "even", mean=2)
    ct = samples.summands(rng, (shape[0], size, *shape[2:]), np.float32)

    def call(ops, x, counts):
        return jax.vmap(lambda x, r: ops.repeat_interleave(x, r, 0, output_size=size))(x, counts)

    # One long repeat, in which a further segment pads each example.
    ends = np.minimum(counts.cumsum(1), size)
    flat_counts = np.diff(ends, prepend=0, append=size).ravel()
    padded = np.concatenate([x, np.zeros_like(x[:, :1])], 1)
    kernels.check(
        call, x, counts, want=padded.reshape(-1, *shape[2:]).repeat(flat_counts, 0).reshape(ct.shape)
    )
    sums = numpy_repeat_grad(ct.reshape(-1, *shape[2:]), flat_counts, 0).reshape(padded.shape)
    kernels.check(pullback(call, shape, np.float32), ct, counts, want=sums[:, :-1])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty(backend, shape):
    check_repeat(backend, shape, 0, 2)
    check_ragged(backend, shape, 0)
    check_repeat(backend, (2, 3), 0, 0)
    check_ragged(backend, (2, 3), 0, share=0)


def test_an_empty_array_with_long_axes(ops):
    """Not on a GPU, where XLA would take an hour to compile even ``jnp.zeros`` of this shape."""
    assert ops.repeat_interleave(np.zeros((20_000, 2, 0)), 400_000, 1).shape == (20_000, 800_000, 0)


def test_forms_of_repeats(ops):
    x = np.int32([[1, 2], [3, 4]])
    for repeats in (2, np.int8(2), [2], jnp.array(2), np.full(4, 2)):
        same_bits(jax.jit(lambda x, r=repeats: ops.repeat_interleave(x, r))(x), np.repeat(x, 2))
    same_bits(ops.repeat_interleave(7, 2), np.int32([7, 7]))
    same_bits(ops.repeat_interleave(x, 2**40, output_size=3), np.int32([1, 1, 1]))
    traced = jax.jit(lambda r: ops.repeat_interleave(x, r, -1, output_size=5, fill_value=-1))
    same_bits(traced(2), np.int32([[1, 1, 2, 2, -1], [3, 3, 4, 4, -1]]))


def test_totals_do_not_wrap(backend):
    counts = np.int32([1, 2**31 - 1, 2**31 - 1, 3])
    x = np.int32([1, 2, 3, 4])
    backend.check(
        lambda ops, r: ops.repeat_interleave(x, r, output_size=4), counts, want=np.int32([1, 2, 2, 2])
    )
    with pytest.raises(ValueError, match="total"):
        backend.ops.repeat_interleave(x, np.full(4, 2**62))


@pytest.mark.parametrize(
    "counts, fine", [([1, 2, 0], True), ([1, 1, 0], False), ([3, 0, 1], False), ([3, -1, 0], False)]
)
def test_raise_mode(ops, counts, fine):
    def call(counts):
        return ops.repeat_interleave([1, 2, 3], counts, output_size=3, mode="raise")

    assert (jax.jit(checkify.checkify(call))(np.int32(counts))[0].get() is None) == fine
    if fine:
        same_bits(call(counts), np.int32([1, 2, 2]))
    else:
        with pytest.raises(ValueError, match="repeat_interleave: repeats"):
            call(counts)


@pytest.mark.parametrize("width", [1, 40])
def test_sums_are_repeatable_and_accurate(kernels, width):
    ct = np.random.default_rng(0).standard_normal((300_000, width), np.float32)
    counts = np.int32([250_000, 7, 49_993])
    gradient = pullback(
        lambda ops, x, r: ops.repeat_interleave(x, r, 0, output_size=len(ct)), (3, width), ct.dtype
    )
    first, *others = [list(kernels.routes(gradient, ct, counts)) for _ in range(3)]
    for result, _ in first:
        np.testing.assert_allclose(result, numpy_repeat_grad(ct, counts, 0), atol=0.05)
    for other in others:
        same_bits([result for result, _ in other], [result for result, _ in first])


@pytest.mark.parametrize("counts", [[2, 1, 1], [2, 1, 0], [0, 0, 0], [4, 4, 4], [1, 2, 3], 1, 0])
def test_edge_pads_as_jnp_repeat(backend, counts):
    x, counts = np.float32([[1, 2, 3], [4, 5, 6]]), np.int8(counts)

    def with_gradient(repeat):
        return lambda counts: (repeat(x, counts), jax.grad(lambda x: (repeat(x, counts) ** 2).sum())(x))

    ours = with_gradient(lambda x, c: backend.ops.repeat_interleave(x, c, 1, output_size=6, mode="edge"))
    want = jax.jit(with_gradient(lambda x, c: jnp.repeat(x, c, 1, total_repeat_length=6)))(counts)
    same_bits(ours(counts), want)
    same_bits(jax.jit(ours)(counts), want)


def test_edge_with_narrow_counts_keys_and_nothing(ops):
    def edge(x, counts, size, axis=0):
        return jax.jit(lambda c: ops.repeat_interleave(x, c, axis, output_size=size, mode="edge"))(
            np.int8(counts)
        )

    assert edge([7, 8, 9], [-1, 1, -1], 300).tolist() == [8] + [9] * 299
    keys = jax.random.split(jax.random.key(0))
    same_bits(jax.random.key_data(edge(keys, [1, 0], 3)), jax.random.key_data(keys)[np.array([0, 1, 1])])
    assert edge(np.ones((0, 2)), [], 0).shape == (0, 2)
    assert edge(np.ones((0, 2)), [1, 1], 5, axis=1).shape == (0, 5)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_a_scalar_counts_as_one_slice(ops, axis):
    assert ops.repeat_interleave(7, [3], axis).tolist() == [7, 7, 7]
    assert ops.repeat_interleave(np.int8(7), 1, axis, output_size=2).tolist() == [7, 0]
    assert jax.grad(lambda x: ops.repeat_interleave(x, 3, axis).sum())(1.0) == 3


def exported_for_any_batch(f, **options):
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), np.float32)
    return jax.export.export(jax.jit(f), disabled_checks=go.EXPORT_CHECKS, **options)(like)


@pytest.mark.parametrize("mode", ["fill", "edge", "raise"])
@pytest.mark.parametrize("less", [0, 1])
def test_a_symbolic_count(backend, mode, less):
    def f(x):
        result, transpose = jax.vjp(
            lambda x: backend.ops.repeat_interleave(x, x.shape[0] - less, 1, mode=mode), x
        )
        return result, *transpose(result)

    program = exported_for_any_batch(f)
    for b in 1, 300:
        x = np.arange(2 * b, dtype=np.float32).reshape(b, 2)
        same_bits(program.call(x), (np.repeat(x, b - less, 1), x * (b - less)))


@pytest.mark.parametrize("mode, padding", [("fill", 0), ("edge", 2)])
@pytest.mark.parametrize("size", [lambda b: 5, lambda b: b + 3], ids=["static", "symbolic"])
def test_a_symbolic_count_with_an_output_size(ops, mode, padding, size):
    def f(x):
        return ops.repeat_interleave(x, x.shape[0], 1, output_size=size(x.shape[0]), mode=mode)

    program = exported_for_any_batch(f)
    for b in 1, 4:
        row = ([1] * b + [2] * b + [padding] * 9)[: size(b)]
        assert program.call(np.float32([[1, 2]] * b)).tolist() == [row] * b


def test_a_symbolic_total_is_checked_when_the_program_runs(ops):
    checked = checkify.checkify(
        lambda x: ops.repeat_interleave(x, x.shape[0], 1, output_size=4, mode="raise")
    )
    program = exported_for_any_batch(checked)
    assert program.call(np.ones((2, 2), np.float32))[0].get() is None
    assert "another total" in program.call(np.ones((3, 2), np.float32))[0].get()


@pytest.mark.parametrize(
    "shape, axis", [((1, 1000), 1), ((1000, 1), 1), ((1000, 1), 0), ((64, 1, 32), 0), ((64, 1, 32), 2)]
)
def test_an_axis_of_length_1_costs_no_copy(kernels, shape, axis):
    if jax.__version_info__ < (0, 11, 2) and axis != 1:
        pytest.skip("this XLA copies a result with an inner axis of length 1")
    f = jax.jit(lambda x: kernels.ops.repeat_interleave(x, 3, axis))
    assert f.lower(np.zeros(shape, np.uint8)).compile().memory_analysis().temp_size_in_bytes == 0
