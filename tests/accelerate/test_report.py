"""What accelerate tells the logger is true."""

import logging

import jax
import jax.numpy as jnp
from accelerated import X
from support import same_bits

import jax_gatherops as go
from examples import accelerate as example


def test_it_says_what_it_did(kernels, caplog):
    jnp.median(X, 1)  # JAX traces its own functions once, which must not fix their lines

    def first(x):
        return jnp.median(x, 1)

    @jax.jit
    def second(x):
        return jnp.median(x, 0), jnp.sort(x[0, :1]), jnp.sort(x + 0j)

    with caplog.at_level(logging.INFO, "jax_gatherops"):
        jax.jit(go.accelerate(lambda x: (first(x), second(x)))).lower(X)
    lines = [first.__code__.co_firstlineno + 1] + [first.__code__.co_firstlineno + 5] * 3
    verdicts = ["8,9000]", "replaced"], ["replaced"], ["[1]", "left to XLA", "size"], ["no complex64 keys"]
    for message, line, words in zip(caplog.messages, lines, verdicts, strict=True):
        assert all(word in message for word in [f"test_report.py:{line}", *words]), message


def test_the_example(kernels, caplog):
    with caplog.at_level(logging.INFO, "jax_gatherops"):
        same_bits(*example.main(["--sensors", "4", "--readings", "9000"]))
    assert len(caplog.messages) == 4 and all("replaced" in message for message in caplog.messages)


def test_an_op_that_nothing_reads_is_not_reported(kernels, caplog):
    with caplog.at_level(logging.INFO, "jax_gatherops"):
        jax.jit(go.accelerate(lambda x: (jnp.sort(x), x + 1)[1])).lower(X)
    assert caplog.messages == []


def test_it_speaks_of_the_platform_that_the_program_is_for(caplog):
    with caplog.at_level(logging.INFO, "jax_gatherops"):
        jax.export.export(jax.jit(go.accelerate(jnp.sort)), platforms=["tpu"])(X)
    assert len(caplog.messages) == 1 and "left to XLA on tpu" in caplog.messages[0]
