"""What is particular to edit_logits: the order of its edits, long histories, and that it runs in place."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.edit_logits import check_edit_logits, check_result, edit, make_requests
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support import same_bits

import jax_gatherops as go

INF = np.inf


@pytest.mark.parametrize(
    "case",
    [
        (200, 1, 3, 2, True),
        (400, 4, 20, 0, False, jnp.bfloat16, np.uint8),
        (100, 33, 0, 5, True, np.float16),
        (9, 4099, 0, 0, True, jnp.bfloat16),
        (40, 300, 33, 200, False, np.float64, np.uint64),
        (16, 151_936, 2048),
        (200, 6, 21, 0, True, np.float16),
        (140, 100_001, 3000, 0, True, jnp.bfloat16),
        (6, 151_936, 40_000, 300, True, jnp.bfloat16),
    ],
    ids=str,
)
def test_mixed_requests(backend, x64, case):
    check_edit_logits(backend, *case)


@pytest.mark.parametrize("size", [1000, 3_000_000])
def test_a_history_of_a_million_tokens(kernels, size):
    rng = np.random.default_rng(0)
    x, history = rng.standard_normal((2, size), np.float32), rng.integers(0, size, (2, 10**6), np.int32)
    history[:, -2:], history[1, :900_000] = history[:, 950_000:950_002], 7
    options = {"history": history, "prompt_length": 1000, "repetition_penalty": 1.1}
    options |= {"frequency_penalty": 1e-3, "no_repeat_ngram": 3}
    for got, _ in kernels.routes(edit, x, options):
        check_result(got, x, options)


def test_a_long_ngram_in_a_history_that_loops(kernels):
    history = np.resize(np.int32([0, 1, 0, 2]), (2, 200_000))
    history[1, 100_000] = 3
    options = {"history": history, "no_repeat_ngram": 120_000}
    kernels.check(edit, np.zeros((2, 4), np.float32), options, want=np.float32([[-INF, 0, 0, 0], [0] * 4]))


@pytest.mark.parametrize("biases", [12, 3000])
def test_a_bias_is_added_in_order_and_rounded_once(backend, biases):
    rng = np.random.default_rng(0)
    x, ids = rng.standard_normal(6000).astype(jnp.bfloat16), rng.integers(0, 3, biases, np.int32) * 1999
    # Each large value swallows some of the sum before it, and is taken away again by the token's next one.
    values = rng.standard_normal(biases, np.float32)
    for token in np.unique(ids):
        places = np.flatnonzero(ids == token)
        values[places[:-1:3]], values[places[1::3]] = 2.0**22, -(2.0**22)
    want = x.astype(np.float32)
    np.add.at(want, ids, values)
    backend.check(edit, x, {"bias": (ids, values)}, want=want.astype(x.dtype))


def test_a_ban_holds_whatever_the_logit_was(backend):
    x = np.tile(np.float32([np.nan, INF, 1, -INF]), 3)
    ids, values = np.int32([0, 1, 2, 3, 2, 3, 7, 11]), np.float32([-INF] * 4 + [INF] * 4)
    options = {
        "bias": (ids, values),
        "history": np.arange(4, 8),
        "no_repeat_ngram": 1,
        "allowed": np.int32([255]),
    }
    backend.check(edit, x, options, want=np.full(12, -INF, np.float32))


def test_the_backends_give_the_same_bits(cuda):
    x, options = make_requests(np.random.default_rng(0), 50, 3000, 900, 40, True, np.float32, np.int32)
    x = np.where(np.isnan(x), 0, x)
    with jax.default_device(jax.devices("cpu")[0]):
        want = jax.jit(edit, static_argnums=0)(go, x, options)
    cuda.check(edit, x, options, want=want)


def test_arguments_that_rows_share(backend):
    x, own = make_requests(np.random.default_rng(1), 6, 70, 40, 5, True, np.float32, np.int32)
    x, own = jax.tree.map(lambda a: a.reshape(2, 3, *a.shape[1:]), (x, own))
    shared = {"history": own["history"][:, :1], "allowed": own["allowed"][0], "repetition_penalty": 1.5}
    shared |= {"bias": (own["bias"][0][0, 0], own["bias"][1]), "prompt_length": own["prompt_length"][:1]}
    for got, _ in backend.routes(edit, x, own | shared):
        check_result(got, x, own | shared)


def test_empty_lists_and_host_integers(ops):
    x = np.float32([1, 2, 3])
    same_bits(ops.edit_logits(x, history=[], bias=([], []), presence_penalty=1), x)
    same_bits(ops.edit_logits(x, allowed=[]), np.full_like(x, -INF))
    same_bits(ops.edit_logits(x, allowed=[2**32 - 2]), np.float32([-INF, 2, 3]))
    same_bits(ops.edit_logits(x, history=np.int64([2**32, 1]), presence_penalty=1), np.float32([1, 1, 3]))
    assert ops.edit_logits(np.zeros((0, 3), np.float32), history=[1], presence_penalty=1).shape == (0, 3)


def test_derivatives(backend):
    def edited(x, values, penalty=2.0):
        options = {
            "history": [0, 1, 2],
            "repetition_penalty": penalty,
            "presence_penalty": 9,
            "allowed": [15],
        }
        return backend.ops.edit_logits(x, bias=([2, 2, -1, 4], values), **options)

    args = np.float32([1, -1, 1, 1, 1]), np.float32([-1, -1, 5, 5])
    gradients = jax.jit(lambda *args: jax.vjp(edited, *args)[1](jnp.float32([1, 1, 1, 1, np.nan])))(*args)
    same_bits(gradients, (np.float32([0.5, 2, 2, 1, 0]), np.float32([2, 2, 0, 0])))
    with pytest.raises(TypeError, match="edit_logits: repetition_penalty is being differentiated"):
        jax.jacfwd(edited, 2)(*args, 2.0)


def test_it_runs_in_place_unless_the_logits_are_still_needed(kernels):
    def penalised(x):
        return go.edit_logits(x, history=[[0, 0]], frequency_penalty=1.0)

    x = jnp.zeros((4, 100_000))
    looped = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: penalised(x), x), donate_argnums=0)
    assert looped.lower(x).compile().memory_analysis().temp_size_in_bytes < x.size
    assert penalised(x).sum() == -8 and not x.any()
    assert looped(x).sum() == -24


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_vocabulary(axis_type):
    x, options = make_requests(np.random.default_rng(0), 4, 64, 9, 3, True, np.float32, np.int32)
    with jax.set_mesh(jax.make_mesh((2, 2), ("b", "v"), (axis_type,) * 2, devices=jax.devices("cpu"))):
        got = jax.jit(edit, static_argnums=0)(go, jax.device_put(x, P("b", "v")), options)
    check_result(got, x, options)
    assert axis_type == AxisType.Auto or got.sharding.spec == P("b", "v")


def test_as_the_process_of_a_beam_search(kernels):
    """The model always prefers the same tokens, so only the ban keeps a hypothesis from repeating itself."""
    logits = -jnp.arange(4.0)[None]
    ids, _, lengths = go.beam_search(
        lambda cache, tokens, position: (logits.repeat(3, 0), cache),
        logits,
        (),
        width=3,
        max_steps=8,
        end_ids=(),
        process=lambda log_probs, history, length: go.edit_logits(
            log_probs, history=history, no_repeat_ngram=2
        ),
    )
    assert lengths.min() == 8
    assert [len({*itertools.pairwise(row)}) for row in ids[0].tolist()] == [7] * 3
