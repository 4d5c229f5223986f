"""Every op behaves like a built-in one under JAX's transformations."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from every_call import CALLS, DIFFERENTIABLE
from jax import lax
from support import same_bits, same_up_to_rounding

import jax_gatherops as go

every_op = pytest.mark.parametrize("name", CALLS)
copying_ops = pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if CALLS[name].copies])
every_float_argument = pytest.mark.parametrize(
    "name, i", [(name, i) for name in DIFFERENTIABLE for i in CALLS[name].float_arguments]
)


def on_cpu(f, *args):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(f)(*args)


def assert_close(got, want):
    assert np.any(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@every_op
def test_eager_and_jit_agree_with_the_reference_and_numpy(kernels, name):
    call = CALLS[name]
    args = call.make()
    want = on_cpu(call.on(go.reference), *args)
    call.agree(want, call.numpy(*args))
    call.agree(call.on(go)(*args), want)
    call.agree(jax.jit(call.on(go))(*args), want)


@every_op
def test_x64_for_a_part_of_a_program(name):
    """The program is lowered after that part has ended."""
    call = CALLS[name]

    def f(*args):
        with jax.enable_x64(True):
            results = call.on(go)(*(a.astype(float if a.dtype == np.float32 else int) for a in args))
            return [r.astype(np.float32) for r in results]

    args = call.make()
    same_up_to_rounding(
        jax.jit(f)(*args), [np.asarray(r, np.float32) for r in jax.tree.leaves(call.numpy(*args))]
    )


@copying_ops
@pytest.mark.parametrize("c", [1, 3, 19])
def test_bfloat16_keeps_its_subnormals_and_payloads(backend, name, c):
    call = CALLS[name]
    x, *rest = call.make(b=5, c=c)
    x = np.resize(np.uint16([3, 0x8001, 0x7F81, 0xFFC5, 9]), x.shape).view(jnp.bfloat16)
    args = [x, *(x if a.dtype == np.float32 else a for a in rest)]
    # Unoptimised, the transposes of jax 0.10.2 lose the payloads of NaNs.
    jitted = jax.jit(call.on(backend.ops), compiler_options={"xla_backend_optimization_level": 3})
    same_bits(jitted(*args), call.numpy(*args))


@every_op
def test_vmap_is_one_call_that_broadcasts_nothing(kernels, name):
    call = CALLS[name]
    args = call.make()
    for i in range(len(args)):
        in_axes = [0 if j == i else None for j in range(len(args))]
        batched = [np.stack([a] * 11) if j == i else a for j, a in enumerate(args)]
        text = jax.jit(jax.vmap(call.on(go), in_axes)).lower(*batched).as_text()
        (line,) = [line for line in text.splitlines() if "custom_call @gatherops" in line]
        operands = line[line.rindex(" : (") : line.rindex("->")]
        # Each example changes the operand that an op overwrites, so that one cannot stay shared.
        widened = i > 0 and "output_operand_aliases" in line
        assert operands.count("<11x") == (2 if (name, i) == ("multiplex", 0) else 1) + widened


@every_op
def test_vmap_over_nothing(backend, name):
    call = CALLS[name]
    args = call.make()
    results = jax.vmap(call.on(backend.ops))(*(np.zeros((0, *a.shape), a.dtype) for a in args))
    assert [r.shape for r in results] == [(0, *w.shape) for w in jax.tree.leaves(call.numpy(*args))]


@every_float_argument
def test_derivatives_up_to_third_order(kernels, name, i):
    args = CALLS[name].make(b=7)  # enough ids to pick every input

    def derivatives(ops):
        def all_of_them(*args):
            x = args[i]

            def loss(x):
                return CALLS[name].loss(ops)(*args[:i], x, *args[i + 1 :])

            second = jax.grad(lambda x: jnp.vdot(jax.grad(loss)(x), jnp.sin(x)))
            return (
                jax.jacfwd(loss)(x),
                jax.grad(jax.checkpoint(loss))(x),
                *jax.jvp(second, (x,), (jnp.cos(x),)),
            )

        return all_of_them

    for got, want in zip(jax.jit(derivatives(go))(*args), on_cpu(derivatives(go.reference), *args)):
        assert_close(got, want)


@pytest.mark.parametrize("name", ["gather_idx", "multiplex_stacked", "repeat"])
def test_linear_transpose(ops, name):
    x, *rest = CALLS[name].make()
    result, gradient = jax.vjp(f := lambda x: CALLS[name].on(ops)(x, *rest), x)
    same_bits(jax.linear_transpose(f, x)(result), gradient(result))


@every_float_argument
def test_gradient_of_an_operand_that_vmap_shares(kernels, name, i):
    call = CALLS[name]
    args = [np.stack(examples) for examples in zip(*(call.make(np.random.default_rng(s)) for s in range(3)))]
    args[i] = args[i][0]

    def gradient(ops):
        losses = jax.vmap(call.loss(ops), [None if j == i else 0 for j in range(len(args))], axis_size=3)
        return jax.grad(lambda *args: losses(*args).sum(), i)

    assert_close(jax.jit(gradient(go))(*args), on_cpu(gradient(go.reference), *args))


@copying_ops
def test_a_nan_that_is_not_picked_goes_nowhere(backend, name):
    call = CALLS[name]
    x, *rest = call.make()

    def first_floats(x):
        return next(r for r in call.on(backend.ops)(x, *rest) if r.dtype == np.float32)

    result, transpose = jax.vjp(first_floats, x)
    uses = np.asarray(transpose(jnp.ones_like(result))[0])
    sources = np.asarray(jax.jvp(first_floats, (x,), (np.where(uses > 0, 1, np.nan).astype(np.float32),))[1])
    assert set(np.unique(sources)) <= {0, 1}
    same_bits(transpose(np.where(sources > 0, 1, np.nan).astype(np.float32))[0], uses)


@every_op
def test_control_flow_and_donation(kernels, name):
    call = CALLS[name]
    args = call.make()
    f, want = call.on(go), tuple(jax.tree.leaves(call.numpy(*args)))
    zeros = jax.tree.map(np.zeros_like, want)

    def program(flag, *args):
        looped = lax.while_loop(lambda c: c[0] < 2 * flag, lambda c: (c[0] + 1, f(*args)), (0, zeros))[1]
        scanned = lax.scan(lambda c, a: (c, f(*a)), None, [jnp.stack([a, a]) for a in args])[1]
        return looped, lax.cond(flag > 0, f, lambda *_: zeros, *args), [r[1] for r in scanned]

    call.agree(jax.jit(program)(1, *args), [want] * 3)
    if name.startswith("sort"):
        same_bits(jax.jit(f, donate_argnums=0)(jnp.array(args[0])), want)


@every_op
@pytest.mark.parametrize("x64", [False, True])
def test_strict_promotion(ops, name, x64):
    call = CALLS[name]
    args = call.make()
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        call.agree(jax.jit(call.on(ops))(*args), call.numpy(*args))
        if call.differentiable:
            assert jax.eval_shape(jax.grad(call.loss(ops)), *args).shape == args[0].shape


@every_op
def test_calls_from_several_threads(kernels, name):
    call = CALLS[name]
    f = jax.jit(call.on(go))
    samples = [call.make(np.random.default_rng(seed)) for seed in range(24)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(
            pool.map(lambda args: jax.device_get(f(*args)), jax.device_put(samples, jnp.zeros(()).device))
        )
    call.agree(results, [call.numpy(*args) for args in samples])


@every_op
def test_platforms_without_kernels_get_the_reference(name):
    call = CALLS[name]
    args = call.make()
    f = jax.value_and_grad(call.loss(go)) if call.differentiable else call.on(go)
    in_axes = [0] + [None] * (len(args) - 1)
    traced = jax.jit(jax.vmap(f, in_axes)).trace(args[0][None].repeat(2, 0), *args[1:])
    assert "custom_call @gatherops" not in traced.lower(lowering_platforms=("tpu",)).as_text()


@every_op
def test_the_fallback_lowering_is_right(name, monkeypatch):
    call = CALLS[name]
    x, *rest = call.make()
    f = jax.grad(call.loss(go)) if call.differentiable else lambda *args: call.on(go)(*args)[0]
    args, in_axes = (np.stack([x, x[::-1]]), *rest), [0] + [None] * len(rest)
    want = on_cpu(jax.vmap(f, in_axes), *args)
    monkeypatch.setattr("jax_gatherops._src.core.platforms.has_kernels", lambda platform: False)
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(jax.vmap(f, in_axes)).lower(*args)
    assert "custom_call @gatherops" not in lowered.as_text()
    assert_close(lowered.compile()(*args), want)
