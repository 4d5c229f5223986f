"""beam_search against a search in plain Python, on generated models and under JAX's transformations."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.beam_search import Model, search
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import same_bits, same_up_to_rounding

import jax_gatherops as go

MODEL = Model.random(np.random.default_rng(1), sources=8, vocabulary=7)
OPTIONS = {"width": 3, "max_steps": 9, "end_ids": [2]}
WANT = MODEL.searched(**OPTIONS)


def searcher(ops=go, **options):
    return functools.partial(search, ops, **OPTIONS | options)


@pytest.mark.parametrize("seed", range(6))
def test_generated_models(kernels, seed):
    rng = np.random.default_rng(seed)
    vocabulary = [3, 12, 40][seed // 2]
    options = {
        "width": int(rng.choice([1, 2, 4, 9])),
        "max_steps": int(rng.integers(1, 16)),
        "end_ids": rng.choice(vocabulary, rng.integers(0, 4), replace=False).tolist(),
        "early_stopping": [False, True, "never"][seed % 3],
        "pad_id": [None, -1][seed % 2],
    }
    f = jax.jit(lambda *args, penalty: search(go, *args, length_penalty=penalty, **options))
    for masked, penalty in [(0, 1.0), (0.3, 0.0), (0.7, 2.0), (0.1, -0.5)]:
        model = Model.random(np.random.default_rng(seed), 6, vocabulary, masked)
        got = f(model.table, model.prompts, model.prompts.shape[1], penalty=penalty)
        same_up_to_rounding(got, model.searched(length_penalty=penalty, **options))


@pytest.mark.parametrize("ops, early_stopping", [(go, False), (go, "never"), (go.reference, "never")])
def test_length_penalties_whose_power_leaves_float32(ops, early_stopping):
    f = jax.jit(
        lambda p: searcher(ops, early_stopping=early_stopping, length_penalty=p)(MODEL.table, MODEL.prompts)
    )
    want = functools.partial(MODEL.searched, **OPTIONS, early_stopping=early_stopping)
    for penalty in [12.0, 13.0, 40.5, 1000.0, -12.0, -13.0, -40.5, -1000.0]:
        (ids, scores, lengths), (want_ids, want_scores, want_lengths) = (
            f(penalty),
            want(length_penalty=penalty),
        )
        same_bits((ids, lengths), (want_ids, want_lengths))
        np.testing.assert_allclose(scores, want_scores, rtol=1e-4, atol=np.finfo(np.float32).tiny)
    for sign in 1, -1:  # the length alone decides already at 1000
        same_bits(f(sign * 3e38), f(sign * 1000.0))


def test_a_length_penalty_may_be_any_finite_scalar():
    def ids(penalty):
        return searcher(length_penalty=penalty)(MODEL.table, MODEL.prompts).ids

    for penalty in jnp.bfloat16(2), jnp.bfloat16.dtype.type(2), np.float16(2), np.array(2), 2:
        same_bits(ids(penalty), MODEL.searched(**OPTIONS, length_penalty=2)[0])
    for penalty in 1e300, 10**400:
        same_bits(ids(penalty), MODEL.searched(**OPTIONS, length_penalty=1000)[0])


@pytest.mark.parametrize("penalty", [200.0, -200.0])
def test_a_certain_sequence_scores_zero_at_any_penalty(penalty):
    only = jnp.where(jnp.arange(3) == 1, 0.0, -jnp.inf)[None]
    options = {"width": 2, "max_steps": 5, "end_ids": 0, "length_penalty": penalty}
    found = go.beam_search(lambda c, *_: (only.repeat(2, 0), c), only, (), **options)
    assert (found.scores.tolist(), found.lengths.tolist()) == ([[0, -np.inf]], [[5, 0]])


def process(log_probs, history, length):
    """Penalises repeats, bans the end at first, and favours token 5 so much that scores become positive."""
    tokens = np.arange(7, dtype=np.int32)[None]
    seen = (history[..., None] == tokens[None]).any(1)
    is_padded = (history == -1).sum(1, keepdims=True, dtype=np.int32) == history.shape[1] - length
    edited = jnp.where(seen, 1.5 * log_probs, log_probs + np.float32(4) * (tokens == 5).astype(np.float32))
    return jnp.where(is_padded & ((tokens != 2) | (length >= 2)), edited, jnp.nan)


def edit(log_probs, tokens):
    edited = [1.5 * p if token in tokens else p + 4 * (token == 5) for token, p in enumerate(log_probs)]
    return [-np.inf if token == 2 and len(tokens) < 2 else p for token, p in enumerate(edited)]


PROCESSED = MODEL.searched(edit, **OPTIONS)


@pytest.mark.parametrize("ops", [go, go.reference], ids=["kernels", "reference"])
def test_what_process_returns_is_not_normalised_again(ops, x64):
    assert PROCESSED[1].max() > 0 and PROCESSED[2].min() == 3
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        same_up_to_rounding(searcher(ops, process=process)(MODEL.table, MODEL.prompts), PROCESSED)


def test_eagerly(kernels):
    assert len(set(WANT[2].ravel())) > 3, "the hypotheses should end at different steps"
    same_up_to_rounding(searcher()(MODEL.table, MODEL.prompts), WANT)


def test_the_reference_under_strict_promotion(x64):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        lowered = jax.jit(searcher(go.reference)).lower(MODEL.table, MODEL.prompts)
        assert "@gatherops" not in lowered.as_text()
        same_up_to_rounding(lowered.compile()(MODEL.table, MODEL.prompts), WANT)


@pytest.mark.parametrize("sources, max_steps", [(0, 3), (2, 0)])
def test_empty_results(sources, max_steps):
    model = Model(MODEL.table, MODEL.prompts[:sources])
    got = jax.jit(searcher(max_steps=max_steps))(model.table, model.prompts)
    same_bits(got, model.searched(**OPTIONS | {"max_steps": max_steps}))


@pytest.mark.parametrize("width", [4, 31], ids=["narrow", "wider_than_long"])
def test_only_what_differs_is_copied_and_the_loop_leaves_early(kernels, width):
    """The step stamps all of one leaf with its row numbers, so the next step sees what was copied."""
    seen, rows = [], np.arange(3 * width, dtype=np.int32)[:, None].repeat(40, 1)

    def step(cache, tokens, position):
        paths = cache["paths"].at[:, position].set(tokens)
        writers = cache["writers"].at[:, position].set(rows[:, 0])
        jax.debug.callback(lambda *now: seen.append(jax.device_get(now)), cache, writers, ordered=True)
        logits = jnp.asarray(MODEL.table)[paths.sum(1)].at[:, 0].set(jnp.where(position < 14, -jnp.inf, 99))
        return logits, {"paths": paths, "writers": writers, "stamps": rows}

    cache = dict.fromkeys(["paths", "writers", "stamps"], np.full((3, 40), 5, np.int32))
    options = {
        "width": width,
        "max_steps": 30,
        "end_ids": 0,
        "time_axes": {"paths": None, "writers": None, "stamps": 1},
        "start": 2,
    }
    found = jax.jit(lambda logits: go.beam_search(step, logits, cache, **options))(MODEL.table[:3])
    assert found.lengths.max() == 14
    jax.effects_barrier()
    assert len(seen) == 13
    for position, ((_, old), (given, _)) in enumerate(itertools.pairwise(seen), start=3):
        differs = (old != given["writers"]).cumsum(1) > 0
        same_bits(given["stamps"] != rows, differs & (np.arange(40) < position))
    assert any((given["stamps"] != rows).sum(1).max() > 2 for given, _ in seen[1:])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_a_leaf_that_the_step_only_reads_is_not_reordered(wrap):
    def run(logits):
        def step(cache, tokens, position):
            return cache["encoder"][:, 0] * logits[0], cache | {
                "own": cache["own"].at[:, position].set(tokens)
            }

        cache = {"encoder": np.zeros((2, 3, 7), np.float32), "own": np.zeros((2, 8), np.int32)}
        return go.beam_search(wrap(step), logits, cache, time_axes=1, start=0, **OPTIONS)

    assert re.findall(r"\w+:(\S+) = gatherops_reorder", str(jax.make_jaxpr(run)(MODEL.table[:2]))) == [
        "i32[2,3,8]"
    ]


@pytest.mark.parametrize("examples", [(), (2,)])
def test_the_loop_holds_one_cache(kernels, examples):
    def run(logits, cache):
        def step(cache, tokens, position):
            cache = jax.lax.dynamic_update_index_in_dim(
                cache, cache[:, position - 1] + tokens[:, None], position, 1
            )
            return cache[:, position, :7], cache

        return go.beam_search(step, logits, cache, time_axes=1, start=1, **OPTIONS)

    logits, cache = (jax.ShapeDtypeStruct(examples + shape, np.float32) for shape in [(2, 7), (2, 512, 256)])
    compiled = jax.jit(jax.vmap(run) if examples else run).lower(logits, cache).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1.5 * OPTIONS["width"] * 4 * cache.size


def test_memory_does_not_grow_with_the_square_of_the_width(kernels):
    def run(logits, cache):
        def step(cache, tokens, position):
            return logits[0] * cache.sum(1, keepdims=True), cache.at[:, position].set(tokens)

        return go.beam_search(step, logits, cache, width=5120, max_steps=8, end_ids=0, time_axes=1, start=0)

    compiled = jax.jit(run).lower(MODEL.table[:2], np.zeros((2, 8), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 5120**2 // 2


def test_vmap(kernels):
    """The examples end at different steps, and the inner level shares the cache."""
    penalties, prompts = np.float32([0, 1]), MODEL.prompts.reshape(4, 2, -1)

    def run(prompts, penalty):
        return searcher(length_penalty=penalty)(MODEL.table, prompts)

    got = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None), 1))(prompts, penalties)
    for i, penalty in enumerate(penalties):
        want = MODEL.searched(**OPTIONS, length_penalty=penalty)
        same_up_to_rounding([x[i].reshape(8, *x.shape[3:]) for x in got], want)


@pytest.mark.parametrize("kind", ["auto", "explicit", "shard_map"])
@pytest.mark.parametrize("process, want", [(None, WANT), (process, PROCESSED)], ids=["plain", "processed"])
def test_a_sharded_batch_exchanges_only_whether_to_go_on(kind, process, want):
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    mesh, specs, f = (
        jax.make_mesh((4,), ("b",), (axis_type,), devices=jax.devices("cpu")),
        (P(), P("b")),
        searcher(process=process),
    )
    if kind == "shard_map":
        f = jax.shard_map(f, in_specs=specs, out_specs=P("b"))
    with jax.set_mesh(mesh):
        args = [
            jax.device_put(x, NamedSharding(mesh, s)) for x, s in zip((MODEL.table, MODEL.prompts), specs)
        ]
        compiled = jax.jit(f).lower(*args).compile()
        same_up_to_rounding(compiled(*args), want)
    exchanged = re.findall(r"= (\S+) (?:all-|collective-|reduce-scatter)", compiled.as_text())
    assert set(exchanged) <= {"pred[]"}


def _search_of_four_inputs(logits, cache, in_step, in_process):
    def step(cache, tokens, position):
        cache = cache + tokens[:, None] + in_step
        return jnp.sin(cache * np.arange(5)), cache

    def process(log_probs, *_):
        return log_probs + in_process

    return go.beam_search(step, logits, cache, width=2, max_steps=3, end_ids=0, process=process)


@pytest.mark.parametrize("kind", ["explicit", "shard_map"])
@pytest.mark.parametrize("which", range(4), ids=["logits", "cache", "in_step", "in_process"])
def test_only_one_input_is_sharded(kind, which):
    rng = np.random.default_rng(0)
    shares = [np.float32(rng.normal(size=(rows, 5))) for rows in (1, 1, 2, 2)]
    whole = [np.tile(x, (4, 1)) for x in shares]
    whole[which] = np.float32(rng.normal(size=whole[which].shape))
    want, f = jax.device_get(jax.jit(_search_of_four_inputs)(*whole)), _search_of_four_inputs
    specs = tuple(P("b") if i == which else P() for i in range(4))
    if kind == "shard_map":
        f = jax.shard_map(f, in_specs=specs, out_specs=P("b"))
        whole = [whole[i] if i == which else share for i, share in enumerate(shares)]
    with jax.set_mesh(jax.make_mesh((4,), ("b",), (AxisType.Explicit,), devices=jax.devices("cpu"))):
        same_up_to_rounding(jax.jit(f)(*map(jax.device_put, whole, specs)), want)


def test_devices_that_share_the_heads_all_find_the_same():
    def run(logits, cache, total):
        def step(cache, tokens, position):
            cache = cache + tokens[:, None]
            return jnp.sin(total(cache.sum(1, keepdims=True)) * np.arange(5)), cache

        return go.beam_search(step, logits, cache, width=2, max_steps=3, end_ids=0)

    args = np.float32(np.random.default_rng(0).normal(size=(2, 5))), np.arange(8.0).reshape(2, 4)
    want = jax.device_get(run(*args, lambda x: x))
    f = functools.partial(run, total=lambda x: jax.lax.psum(x, "h"))
    mesh = jax.make_mesh((4,), ("h",), (AxisType.Auto,), devices=jax.devices("cpu"))
    f = jax.shard_map(f, mesh=mesh, in_specs=(P(), P(None, "h")), out_specs=P())
    same_up_to_rounding(jax.jit(f)(*args), want)


@pytest.mark.parametrize("process, want", [(None, WANT), (process, PROCESSED)], ids=["plain", "processed"])
def test_export_with_a_symbolic_batch(kernels, process, want):
    f = jax.jit(searcher(process=process))
    prompts = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b"), MODEL.prompts.shape[1]), np.int32)
    export = jax.export.export(f, platforms=go.backends(), disabled_checks=go.EXPORT_CHECKS)
    got = jax.export.deserialize(export(MODEL.table, prompts).serialize()).call(MODEL.table, MODEL.prompts)
    same_up_to_rounding((got.ids, got.scores, got.lengths), want)


def test_the_ids_can_be_used_in_a_gradient_but_not_the_scores():
    def loss(table, field):
        return table[0, 0] * getattr(searcher()(table, MODEL.prompts), field).sum()

    assert jax.jit(jax.grad(loss), static_argnums=1)(MODEL.table, "ids")[0, 0] == WANT[0].sum()
    with pytest.raises(TypeError, match="beam_search: scores are being differentiated"):
        jax.eval_shape(jax.grad(functools.partial(loss, field="scores")), MODEL.table)
