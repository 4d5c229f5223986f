"""Small training steps of Flax NNX, Flax Linen, Equinox and Haiku give the same results under accelerate.

A library is skipped where it is missing, or does not import with this jax. CI has all of them.
"""

import importlib
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import is_replaced
from support import same_up_to_rounding

import jax_gatherops as go

X = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
WIDTH = 64


def library(name):
    if "REQUIRE_LIBRARIES" in os.environ:
        return importlib.import_module(name)
    return pytest.importorskip(name, exc_type=ImportError)


def trimmed_mean(y):
    return jnp.sort(y)[:, 8:-8].mean()


@pytest.mark.parametrize("where", ["inside_jit", "outside_jit", "without_jit", "model"])
def test_nnx(kernels, where):
    nnx = library("flax.nnx")

    def train(model, x):
        slopes = nnx.grad(lambda model: trimmed_mean(model(x) ** 2))(model)
        nnx.update(model, jax.tree.map(jnp.subtract, nnx.state(model, nnx.Param), slopes))

    def trained(step, wrap=lambda model: model):
        rngs = nnx.Rngs(0)
        layers = nnx.Linear(8, WIDTH, rngs=rngs), nnx.BatchNorm(WIDTH, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        model = nnx.Sequential(*layers)
        for x in (X, -X):
            step(wrap(model), x)
        return nnx.state(model, (nnx.Param, nnx.BatchStat, nnx.RngCount))

    got = trained(
        *{
            "inside_jit": [nnx.jit(go.accelerate(train))],
            "outside_jit": [go.accelerate(nnx.jit(train))],
            "without_jit": [go.accelerate(train)],
            "model": [nnx.jit(train), go.accelerate],
        }[where]
    )
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(trained(nnx.jit(train))), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.mark.parametrize("where", ["above_compact", "below_compact", "module", "in_setup"])
def test_linen(kernels, where):
    nn = library("flax.linen")

    def model_of(decorate):
        class Model(nn.Module):
            @decorate
            def __call__(self, x):
                return trimmed_mean(nn.BatchNorm(use_running_average=False)(nn.Dense(WIDTH)(x)) ** 2)

        return Model()

    def outer_of(decorate):
        class Outer(nn.Module):
            def setup(self):
                self.inner = decorate(model_of(nn.compact))

            def __call__(self, x):
                return self.inner(x)

        return Outer()

    def step_of(model):
        def loss(params):
            return model.apply(variables | {"params": params}, X, mutable="batch_stats")

        variables = model.init(jax.random.key(0), X)
        return jax.jit(jax.grad(loss, has_aux=True)).lower(variables["params"]), variables["params"]

    model = {
        "above_compact": lambda: model_of(lambda f: go.accelerate(nn.compact(f))),
        "below_compact": lambda: model_of(lambda f: nn.compact(go.accelerate(f))),
        "module": lambda: go.accelerate(model_of(nn.compact)),
        "in_setup": lambda: outer_of(go.accelerate),
    }[where]()
    as_written = outer_of(lambda model: model) if where == "in_setup" else model_of(nn.compact)
    (fast, params), (plain, _) = step_of(model), step_of(as_written)
    assert is_replaced(fast.as_text())
    same_up_to_rounding(fast.compile()(params), plain.compile()(params))


@pytest.mark.parametrize("where", ["model", "method", "step"])
def test_equinox(kernels, where):
    eqx = library("equinox")

    class Model(eqx.Module):
        layers: eqx.nn.MLP

        def __call__(self, x):
            return trimmed_mean(jax.vmap(self.layers)(x) ** 2)

    class Decorated(Model):
        __call__ = go.accelerate(Model.__call__)

    @eqx.filter_jit
    def step(model, x):
        slopes = eqx.filter_grad(lambda model: model(x))(model)
        return eqx.apply_updates(model, jax.tree.map(jnp.negative, slopes))

    model = Model(eqx.nn.MLP(8, WIDTH, 16, 1, key=jax.random.key(0)))
    fast_step, fast = {
        "model": (step, go.accelerate(model)),
        "method": (step, Decorated(model.layers)),
        "step": (go.accelerate(step), model),
    }[where]
    assert is_replaced(fast_step.lower(fast, X).as_text())
    got, want = fast_step(fast_step(fast, X), X), step(step(model, X), X)
    assert not np.array_equal(got.layers.layers[0].weight, model.layers.layers[0].weight)
    same_up_to_rounding(*(eqx.filter(m, eqx.is_array) for m in (got, want)))


def test_equinox_callables_work_as_they_did(kernels):
    eqx = library("equinox")
    model = eqx.nn.Sequential([eqx.nn.Linear(8, 4000, key=jax.random.key(0)), eqx.nn.Lambda(jnp.sort)])
    fast = go.accelerate(model)
    paths = [[path for path, _ in jax.tree.leaves_with_path(m)] for m in (fast, model)]
    assert isinstance(fast, eqx.nn.Sequential) and paths[0] == paths[1]
    assert jax.tree.structure(fast) == jax.tree.structure(go.accelerate(model))
    for f in (fast, go.accelerate(model.__call__), go.accelerate(eqx.filter_jit(model))):
        assert is_replaced(jax.jit(f).lower(X[0]).as_text())


def test_haiku(kernels):
    hk = library("haiku")

    def step_of(decorate):
        class Model(hk.Module):
            @decorate
            def __call__(self, x):
                return trimmed_mean(hk.dropout(hk.next_rng_key(), 0.1, hk.Linear(WIDTH)(x)) ** 2)

        model, key = hk.transform(decorate(lambda x: Model()(x))), jax.random.key(0)
        return jax.jit(lambda: jax.grad(model.apply)(model.init(key, X), key, X))

    assert is_replaced(step_of(go.accelerate).lower().as_text())
    same_up_to_rounding(step_of(go.accelerate)(), step_of(lambda f: f)())
