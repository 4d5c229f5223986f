"""accelerate finds an op wherever it is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import X, check
from jax import lax
from jax.extend.core import jaxpr_as_fun
from support import path_log, same_bits

import jax_gatherops as go


@jax.custom_jvp
def sorts_in_jvp(x):
    return 2 * x


sorts_in_jvp.defjvp(lambda p, t: (sorts_in_jvp(*p), jnp.sort(p[0]) * t[0]))


@jax.custom_vjp
def sorts_in_vjp(x):
    return 2 * x


sorts_in_vjp.defvjp(lambda x: (2 * x, jnp.sort(x)), lambda saved, g: (jnp.sort(g * saved)[..., ::-1],))


def _scan(f):
    return lambda x: lax.scan(lambda x, _: (f(x), None), x, length=2)[0]


def _while(f):
    return lambda x: lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


def _grad(f):
    return lambda x: jax.vjp(f, x)[1](x[..., ::-1])[0]


def _jvp(f):
    return lambda x: jax.jvp(f, (x,), (x[..., ::-1],))[1]


#: Each turns a function of an array into another with the same type.
LAYERS = {
    "jit": jax.jit,
    "scan": _scan,
    "while": _while,
    "cond": lambda f: lambda x: lax.cond(x.max() > 0, f, jnp.negative, x),
    "remat": jax.checkpoint,
    "vmap": lambda f: lambda x: jax.vmap(f)(x[None])[0],
    "grad": _grad,
    "jvp": _jvp,
}
CORES = {
    "sort": lambda x: jnp.sort(x),
    "bare_sort": lambda x: lax.sort((-x, x), num_keys=1)[1],
    "top_k": lambda x: x.at[..., :90].set(lax.top_k(x, 90)[0]),
    "custom_jvp": lambda x: jnp.sort(sorts_in_jvp(x)),
    "custom_vjp": lambda x: jnp.sort(sorts_in_vjp(x)),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range((metafunc.config.getoption("programs") or 250) // 10))


def test_generated_nests(kernels, seed):
    """accelerate goes anywhere in a nest of control flow and transformations."""
    rng, core = np.random.default_rng(seed), sorted(CORES)[seed % len(CORES)]
    while True:
        names = list(rng.choice(sorted(LAYERS), rng.integers(2, 5)))
        if not any(  # JAX has no derivative of these
            (name == "grad" and "while" in names[:i]) or (name == "jvp" and core == "custom_vjp")
            for i, name in enumerate(names)
        ):
            break
    layers = [LAYERS[name] for name in names]
    at = rng.integers(len(layers) + 1)

    def nest(*layers):
        return functools.reduce(lambda f, layer: layer(f), layers, CORES[core])

    lowered = jax.jit(nest(*layers[:at], go.accelerate, *layers[at:])).lower(X)
    assert "stablehlo.sort" not in (text := lowered.as_text()) and "chlo.top_k" not in text, (names, at)
    same_bits(lowered.compile()(X), jax.jit(nest(*layers))(X), f"{core} in {names}, accelerated at {at}")


@pytest.mark.parametrize("f", [sorts_in_jvp, sorts_in_vjp])
@pytest.mark.parametrize("around", [lambda f: f, jax.jit, _scan])
def test_rules_that_are_traced_later(kernels, f, around):
    check(_grad(around(f)), X, accelerated=_grad(go.accelerate(around(f))))


def _in_a_batching_rule(x):
    f = jax.custom_batching.custom_vmap(lambda x: x)
    f.def_vmap(lambda size, batched, x: (jnp.sort(x), True))
    return jax.vmap(f)(x)


SOLVERS = {
    "custom_root": lambda x: lax.custom_root(
        lambda y: y - x, x, lambda *_: jnp.sort(x), lambda g, y: jnp.sort(y)
    ),
    "custom_linear_solve": lambda x: lax.custom_linear_solve(lambda y: y, x, lambda _, b: jnp.sort(b)),
    "custom_vmap": _in_a_batching_rule,
    "closure_convert": lambda x: jax.closure_convert(lambda y: jnp.sort(y), x)[0](x),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_and_rules(kernels, name):
    check(SOLVERS[name], X)


def test_the_derivative_rule_of_a_solver(kernels):
    f = SOLVERS["custom_root"]
    check(_jvp(f), X, accelerated=_jvp(go.accelerate(f)))


@pytest.mark.parametrize("flag", ["jax_remat3", "jax_custom_vjp3"])
def test_implementations_that_jax_is_moving_to(kernels, flag):
    if not hasattr(jax.config, flag):
        pytest.skip(f"this jax has no {flag}")
    before = getattr(jax.config, flag)
    jax.config.update(flag, True)
    try:
        g = jax.custom_vjp(lambda x: 2 * x)
        g.defvjp(lambda x: (2 * x, x), lambda x, ct: (jnp.sort(ct * x),))
        f = jax.checkpoint(lambda x: jnp.sort(g(x)) ** 2)
        check(_grad(f), X, accelerated=_grad(go.accelerate(f)))
    finally:
        jax.config.update(flag, before)


def test_a_jaxpr_that_was_traced_before(kernels):
    traced = jax.make_jaxpr(_scan(jax.jit(jnp.sort)))(X)
    check(jaxpr_as_fun(traced), X)


@pytest.mark.parametrize(
    "f", [sorts_in_jvp, sorts_in_vjp, jax.jit(sorts_in_vjp), jax.checkpoint(sorts_in_vjp)]
)
def test_a_backward_pass_outside_jit(kernels, f):
    def accelerated(x):
        with path_log(kernels.name):
            result, pullback = jax.vjp(go.accelerate(f), x)
            jax.block_until_ready(result)
        with path_log(kernels.name) as taken:
            slopes = jax.block_until_ready(pullback(x[..., ::-1])[0])
        assert taken or f is sorts_in_jvp  # its sort belongs to the forward pass
        return slopes

    same_bits(accelerated(jnp.asarray(X)), _grad(f)(X))
