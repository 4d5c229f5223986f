"""Code under accelerate sees no difference, and code outside it is untouched."""

import copy
import functools
import inspect
import logging
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accelerated import X, check, is_replaced
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import path_log, same_bits
from test_sharding import mesh_of

import jax_gatherops as go
from jax_gatherops._src.accelerate import hook


def test_values_stay_concrete_and_static_values_pass_through(kernels):
    @go.accelerate
    def distinct(x, how, *, at_least):
        """Its own words."""
        return {"found": jnp.unique(x // 2) if x.max() > at_least else None, "how": how}

    got = distinct(jnp.asarray(X), "low", at_least=3)
    assert got["how"] == "low" and distinct.__doc__ == "Its own words."
    same_bits(got["found"], np.unique(X // 2))


def test_effects_names_and_donation_are_kept(kernels):
    seen = []

    @functools.partial(jax.jit, donate_argnums=0)
    def f(x):
        with jax.named_scope("its_scope"):
            jax.debug.callback(seen.append, x[0, 0])
            return jnp.sort(x)

    x = jnp.array(X)
    same_bits(go.accelerate(f)(x), np.sort(X))
    jax.effects_barrier()
    assert x.is_deleted() and seen == [X[0, 0]]
    assert "its_scope" in jax.jit(go.accelerate(f)).lower(X).as_text(debug_info=True)


def test_a_second_call_compiles_nothing(kernels, caplog):
    def f(x):
        return jnp.median(jax.nn.relu(x)), lax.top_k(x, 9)

    go.accelerate(f)(X)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        go.accelerate(f)(X)
    assert "Compiling" not in caplog.text


def test_an_error_leaves_nothing_behind(kernels):
    with pytest.raises(ZeroDivisionError):
        go.accelerate(lambda: 1 / 0)()
    assert "gatherops" not in jax.jit(jnp.sort).lower(X).as_text()
    with pytest.raises(TypeError, match="accelerate: f is a ndarray; expected a function"):
        go.accelerate(X)


def test_a_block(kernels):
    f = jax.jit(jnp.argsort)
    f(X)
    with go.accelerate():
        assert is_replaced(f.lower(X).as_text())
        with path_log(kernels.name) as taken:
            same_bits(f(X), np.argsort(X).astype(np.int32))
    assert taken
    with path_log(kernels.name) as taken:
        f(X).block_until_ready()
    assert not taken


def test_only_the_accelerated_part_of_a_program_changes(kernels):
    text = jax.jit(lambda x: (jnp.sort(x), go.accelerate(jnp.sort)(-x), jnp.sort(x + 1))).lower(X).as_text()
    assert text.count("@gatherops") == text.count("stablehlo.sort") == 1 and text.count("call @sort") == 3


def test_another_thread_is_untouched(kernels):
    texts = []
    with go.accelerate():
        thread = threading.Thread(target=lambda: texts.append(jax.jit(jnp.sort).lower(X).as_text()))
        thread.start()
        thread.join()
    assert "gatherops" not in texts[0]


def test_a_program_without_index_ops_lowers_to_the_same_text(kernels):
    def f(x):
        with set_xla_metadata(its="own"):
            x = jnp.tanh(x)
        return jax.grad(lambda x: lax.scan(lambda c, row: (jax.nn.relu(c + row), None), x[0], x)[0].sum())(x)

    assert jax.jit(go.accelerate(f)).lower(X).as_text() == jax.jit(f).lower(X).as_text()


def test_meshes_can_be_set_inside():
    @go.accelerate
    def main():
        with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
            assert jax.sharding.get_mesh() == mesh
            return jnp.sort(jax.device_put(X, P("b")))

    same_bits(main(), np.sort(X))


@pytest.mark.parametrize("outside", [False, True])
def test_x64_for_a_part_of_the_program(kernels, outside):
    def f(x):
        with jax.enable_x64(not outside):
            keys = x.astype(float)
            results = jnp.argsort(keys), *lax.top_k(keys, 20), *lax.sort((keys, keys.astype(int)), num_keys=2)
            return [a.astype(np.float32) for a in results]

    with jax.enable_x64(outside):
        check(f, X)


def test_a_callable_that_is_a_pytree_keeps_its_leaves(kernels):
    model = jax.tree_util.Partial(lambda w, x: (w * jnp.sort(x)[0, :2]).sum(), jnp.ones(2))
    fast = go.accelerate(model)
    assert jax.tree.leaves(fast)[0] is model.args[0] and len(jax.tree.leaves(fast)) == 1
    slopes = jax.jit(jax.grad(lambda model, x: model(x)))
    assert is_replaced(slopes.lower(fast, X).as_text())
    same_bits(slopes(fast, X), np.sort(X)[0, :2])
    same_bits(jax.jit(fast)(X), model(X))


class Counter:
    """Its own words."""

    calls = 0

    def __call__(self, x, *, self_check=False):
        self.calls += 1
        return jnp.sort(x)

    def order(self, x):
        return jnp.argsort(x)

    @go.accelerate
    def method(self, x):
        return jnp.sort(x) + self.calls

    @go.accelerate
    @functools.partial(jax.jit, static_argnums=0)
    def jitted_method(self, x):
        return jnp.sort(x)


def test_an_object_keeps_its_attributes_and_methods(kernels):
    counter = Counter()
    fast = go.accelerate(counter)
    fast.calls = 5
    for f in (fast, fast.order, counter.method, counter.jitted_method, pickle.loads(pickle.dumps(fast))):
        assert is_replaced(jax.jit(f).lower(X).as_text())
    assert fast.calls == counter.calls == copy.deepcopy(fast).calls == 6
    assert jax.tree.leaves(fast) == [fast] and fast.__doc__ == "Its own words."
    assert inspect.signature(fast) == inspect.signature(counter)


def test_a_jitted_function_can_still_be_lowered(kernels):
    assert is_replaced(go.accelerate(jax.jit(jnp.sort)).lower(X).as_text())


def test_a_jax_that_it_does_not_understand_keeps_the_program(kernels, monkeypatch):
    monkeypatch.setattr(hook, "rewrite", lambda ctx, jaxpr, candidates: jaxpr.renamed)
    with pytest.warns(RuntimeWarning, match="leaves this program to XLA"):
        check(lambda x: jnp.sort(x), X, replaced=False)
