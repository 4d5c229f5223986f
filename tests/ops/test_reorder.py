"""What is particular to reorder: pytrees, and that it runs in place."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.reorder import check_reorder, numpy_reorder, numpy_reorder_grad
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import path_log, same_bits

import jax_gatherops as go

PARENTS = np.int32([[1, 2, 0], [0, 0, 1]])


def test_a_pytree_with_keys_and_lists(ops):
    keys, x = jax.random.split(jax.random.key(0), (6, 4)), np.arange(48, dtype=np.float32).reshape(6, 2, 4)
    tree = {"keys": keys, "layers": [x, x + 1], "list": x[:, 0].tolist(), "none": None}
    got = ops.reorder(tree, PARENTS.tolist(), time_axis=-1, start=[1, 2], stop=3)

    def want(x, time_axis=-1):
        return numpy_reorder(x, PARENTS, time_axis=time_axis, start=[1, 2], stop=3)

    same_bits(jax.random.key_data(got.pop("keys")), want(np.array(jax.random.key_data(keys)), 1))
    same_bits(got, {"layers": [want(x), want(x + 1)], "list": want(x[:, 0])})


def test_like_leaves_share_one_call(kernels):
    """There are more of them than one launch takes."""
    leaves = list(np.random.default_rng(0).random((70, 2, 6, 5, 4), np.float32))
    options = {"axis": 1, "time_axis": 2, "start": [1, 3]}
    lowered = jax.jit(lambda leaves: go.reorder(leaves, PARENTS, **options)).lower(leaves)
    assert lowered.as_text().count("custom_call @gatherops") == 1
    same_bits(lowered.compile()(leaves), [numpy_reorder(x, PARENTS, **options) for x in leaves])


def test_only_some_of_the_leaves_are_mapped_or_differentiated():
    x = np.arange(36, dtype=np.float32).reshape(3, 6, 2)

    def loss(a, b):
        a, b, c = go.reorder([a, x[0], b], PARENTS)
        return (a * b).sum() + 2 * c.sum()

    got = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (0, None)))(x, x[1])
    want = [numpy_reorder_grad(ct, PARENTS) for ct in (numpy_reorder(x[0], PARENTS), np.full_like(x[0], 2))]
    same_bits(got, [np.stack([w] * 3) for w in want])


def test_host_integers_are_not_narrowed(ops):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    got = ops.reorder(x, np.int64([[1, 2**32]]), time_axis=1, start=np.int64(2 - 2**32), stop=2**32 + 1)
    same_bits(got, x[[1, 1]])


@pytest.mark.parametrize("shape, beams", [((0, 3), 2), ((2, 3), 0), ((2, 0), 2), ((2, 3, 0), 2)])
def test_empty_axes(backend, shape, beams):
    check_reorder(backend, shape, beams, 0, 1)


@pytest.mark.parametrize("time_axis", [None, 1])
def test_more_beams_than_a_block_holds(kernels, time_axis):
    check_reorder(kernels, (2, 5, 3), 1025, 0, time_axis)


@pytest.mark.parametrize("width", [1, 2, 3, 6, 12, 16, 20, 40])
def test_many_sources_with_narrow_rows(kernels, width):
    rng = np.random.default_rng(width)
    x, parents = (
        rng.integers(0, 256, (100_000, 3, width), np.uint8),
        rng.integers(0, 3, (100_000, 3), np.int32),
    )
    want = np.take_along_axis(x, parents[..., None], 1).reshape(-1, width)
    kernels.check(lambda ops, x, parents: ops.reorder(x, parents), x.reshape(want.shape), parents, want=want)


def test_an_argument_that_is_still_used_stays_intact(kernels):
    x = np.arange(6 * 500, dtype=np.float32).reshape(6, 500)
    on_device, want = jnp.asarray(x), numpy_reorder(x, PARENTS)
    same_bits((go.reorder(on_device, PARENTS), on_device), (want, x))
    both = jax.jit(lambda x: (go.reorder([x, x], PARENTS), x + 1), donate_argnums=0)
    same_bits(both(on_device), ([want, want], x + 1))


@pytest.mark.parametrize("axis, time_axis", [(0, 1), (1, 3), (2, 0)])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_loop_needs_no_second_buffer(kernels, axis, time_axis, mapped):
    def loop(x, parents):
        def advance(t, x):
            x = go.reorder(x, parents, axis=axis, time_axis=time_axis, stop=t)
            return lax.dynamic_update_index_in_dim(x, jnp.ones_like(x.take(0, time_axis)), t, time_axis)

        return lax.fori_loop(0, 5, advance, x)

    x, parents = (jax.ShapeDtypeStruct((2,) * mapped + shape, np.int32) for shape in [(32,) * 4, (8, 4)])
    compiled = jax.jit(jax.vmap(loop) if mapped else loop, donate_argnums=0).lower(x, parents).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.size


@pytest.mark.parametrize("to", [0, 1], ids=["over_itself", "over_the_next"])
def test_a_layer_of_a_stacked_cache(kernels, to):
    """XLA may hand the handler pointers into the whole cache. The layer that is only read must not change."""
    cache = np.random.default_rng(0).random((4, 6, 9, 1 << 12), np.float32)

    def update(reorder, i, x):
        return reorder(x[i], PARENTS, time_axis=1, start=2)

    want = cache.copy()
    for i in range(3):
        want[i + to] = update(numpy_reorder, i, want)
    looped = jax.jit(
        lambda x: lax.fori_loop(0, 3, lambda i, x: x.at[i + to].set(update(go.reorder, i, x)), x)
    )
    same_bits(looped(cache), want)
    apart = jax.jit(lambda x, i: (update(go.reorder, i, x), x), donate_argnums=0)
    same_bits(apart(jnp.array(cache), 1), (update(numpy_reorder, 1, cache), cache))


def test_a_caller_of_the_handler_that_declares_no_alias(kernels):
    x = np.arange(12, dtype=np.float32).reshape(6, 2)
    attributes = {"vmap_rank": 0, "rank": 3, "axis": 0, "time_axis": -1, "start": 0, "stop": 0}
    call, on_device = jax.ffi.ffi_call("gatherops_reorder_v1", jax.typeof(x)), jnp.array(x)
    with path_log(kernels.name) as taken:
        got = call(on_device, PARENTS, **{name: np.int64(value) for name, value in attributes.items()})
        same_bits((got, on_device), (numpy_reorder(x, PARENTS), x))
    assert "binding.copy_to_result" in taken


@pytest.mark.parametrize(
    "types",
    ["explicit explicit", "explicit manual", "manual manual", "explicit auto", "auto auto", "auto manual"],
)
def test_a_sharded_loop_is_in_place(types):
    axes = dict(zip("bh", types.split()))
    kinds = tuple(AxisType.Auto if kind == "auto" else AxisType.Explicit for kind in axes.values())
    mesh, specs = jax.make_mesh((2, 2), tuple(axes), kinds, devices=jax.devices("cpu")), (P("b", "h"), P("b"))

    def loop(x, parents):
        return lax.fori_loop(1, 3, lambda t, x: go.reorder(x, parents, time_axis=2, stop=t), x)

    def compile_sharded(f):
        if manual := {name for name, kind in axes.items() if kind == "manual"}:
            own = tuple(P(*(name if name in manual else None for name in spec)) for spec in specs)
            f = jax.shard_map(f, in_specs=own, out_specs=own[0], axis_names=manual)
        return jax.jit(f, donate_argnums=0).lower(*args).compile()

    want = x = np.random.default_rng(0).random((6, 4, 8, 256), np.float32)
    for t in 1, 2:
        want = numpy_reorder(want, PARENTS, time_axis=2, stop=t)
    with jax.set_mesh(mesh):
        args = [jax.device_put(a, spec) for a, spec in zip((x, PARENTS), specs)]
        compiled, without_us = compile_sharded(loop), compile_sharded(lambda x, parents: x + 1)
        same_bits(compiled(*args), want)
    # jax 0.10 gathers an array along its explicit axes at the border of a shard_map over the other axes,
    # whatever is inside. That buffer could hide a copy of ours, so the loop's body is read as well.
    ours, border = (c.memory_analysis().temp_size_in_bytes for c in (compiled, without_us))
    assert ours - border < x.nbytes // 8
    (body,) = [part for part in compiled.as_text().split("\n\n") if '"gatherops_reorder' in part]
    makers = re.findall(r"= f32\[[\d,]*256\]\S* ([\w-]+)\(", body)
    assert set(makers) - {"get-tuple-element", "bitcast"} == {"custom-call"}
    assert "output_to_operand_aliasing" in body


def on_a_plain_mesh(*arrays):
    """Without ``set_mesh``. Each array comes with its spec."""
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)).T, ("b", "h"))
    return [jax.device_put(x, jax.NamedSharding(mesh, spec)) for x, spec in arrays]


@pytest.mark.parametrize("spec", [P("h", "b"), P(None, "b", None, "h"), P(None, None, "h"), P()], ids=str)
def test_leaves_and_bounds_on_an_automatic_mesh(spec):
    def advance(leaves, parents, stop):
        return go.reorder(leaves, parents, axis=1, time_axis=2, start=np.int32([1, 2]), stop=stop)

    x = np.random.default_rng(0).random((2, 6, 8, 512), np.float32)
    a, b, *rest = on_a_plain_mesh((x, spec), (x + 1, spec), (PARENTS, P()), (np.int32(5), P()))
    lowered = jax.jit(advance, donate_argnums=0).lower([a, b], *rest)
    compiled = lowered.compile()
    want = [numpy_reorder(y, PARENTS, axis=1, time_axis=2, start=[1, 2], stop=5) for y in (x, x + 1)]
    # The persistent compilation cache finds a program by its text.
    jax.clear_caches()
    assert lowered.as_text() == jax.jit(advance, donate_argnums=0).lower([a, b], *rest).as_text()
    same_bits(compiled([a, b], *rest), want)
    if spec != P(None, None, "h"):  # a sharded time axis is gathered
        assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes // 16


def test_an_explicitly_sharded_time_axis_is_refused_with_a_sharding_that_fits():
    with jax.set_mesh(
        jax.make_mesh((2, 2), ("b", "t"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu"))
    ):
        x = jax.device_put(np.ones((6, 8), np.float32), P("b", "t"))
        with pytest.raises(ValueError, match=r"float32\[6@b,8@t\], whose time axis.*\('b', None\)\) first"):
            go.reorder(x, PARENTS, time_axis=1, start=1)
