"""Outside jit, beam_search compiles once, yet sees what its functions read now, and keeps no array alive."""

import contextlib
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gatherops as go


def chain(shift):
    """A model in which each token is followed by the one `shift` further on."""
    return 9 * np.roll(np.eye(5, dtype=np.float32), shift, 1)


def best(step, ops=go, **options):
    found = ops.beam_search(
        step, chain(1)[:1], {"count": 0}, width=2, max_steps=3, end_ids=(), batch_axes=None, **options
    )
    return found.ids[0, 0]


def stepper(table, wrap=lambda f: f):
    """A new function each time. JAX gives each trace of relu a new derivative rule."""
    return wrap(lambda cache, tokens, position: (jax.nn.relu(jnp.asarray(table)[tokens]), cache))


@contextlib.contextmanager
def no_compiling(caplog):
    with jax.log_compiles():
        caplog.clear()
        yield
    assert [message[:200] for message in caplog.messages if message.startswith("Compiling")] == []


@pytest.mark.parametrize("ops", [go, go.reference], ids=["kernels", "reference"])
def test_new_functions_with_new_arrays_reuse_the_program(ops, caplog):
    def search(shift, **options):
        mask = np.float32([0, 0, 0, 0, -np.inf if shift == 3 else 0]) + np.float32([0, 0, 0.5, 0, 0])
        return best(stepper(chain(shift)), ops, process=lambda x, *_: x + mask, **options).tolist()

    assert search(1) == [1, 2, 3]
    with no_compiling(caplog):
        assert search(2, start=4, length_penalty=0.5) == [1, 3, 0]
        assert search(3) == [1, 2, 0]


def test_the_same_function_is_read_again():
    state = {"table": chain(1), "scale": 1.0, "combine": jnp.add}

    def step(cache, tokens, position):
        return state["combine"](
            jnp.asarray(chain(0))[tokens] / 2, state["scale"] * jnp.asarray(state["table"])[tokens]
        ), cache

    assert best(step).tolist() == [1, 2, 3]
    state["table"][:] = chain(2)
    assert best(step).tolist() == [1, 3, 0]
    state["scale"] = -1.0
    assert best(step).tolist() == [1, 1, 1]
    state["combine"] = jnp.subtract
    assert best(step).tolist() == [1, 3, 0]


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_jitted_functions_that_differ_only_in_their_weights(convert, caplog):
    first, second = (stepper(convert(chain(shift)), jax.jit) for shift in (1, 2))
    assert (best(first).tolist(), best(second).tolist()) == ([1, 2, 3], [1, 3, 0])
    with no_compiling(caplog):
        assert best(lambda *args: first(*args)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_the_weights_are_freed_with_the_function(wrap):
    table = jnp.asarray(chain(4))
    alive = weakref.ref(table)
    assert best(stepper(table, wrap)).tolist() == [1, 0, 4]
    del table
    for _ in range(3):  # the function goes first, then its trace, and then the program
        gc.collect()
    assert alive() is None


def test_under_vmap_and_grad(caplog):
    def search(table):
        return best(stepper(table))

    assert jax.vmap(search)(np.stack([chain(1), chain(2)])).tolist() == [[1, 2, 3], [1, 3, 0]]
    with no_compiling(caplog):
        assert jax.vmap(search)(np.stack([chain(4), chain(1)])).tolist() == [[1, 0, 4], [1, 2, 3]]
    assert jax.grad(lambda table: table[0, 0] * search(table).sum())(chain(1))[0, 0] == 6
