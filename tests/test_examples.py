"""The examples, against plain loops in NumPy and JAX."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.beam_search import python_search
from cases.edit_logits import numpy_edits
from jax.sharding import PartitionSpec as P

from examples import decode, experts, gpt2, length_regulator, serve

VOCABULARY, END_ID, STEPS = 12, 3, 6
PROMPTS = [[1, 5, 7, 2], [4], [9, 9]]


@pytest.fixture(autouse=True)
def _full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def model():
    return gpt2.random_params(np.random.default_rng(3), VOCABULARY, width=64, depth=2)


@jax.jit
def _log_probs(params, tokens):
    cache = gpt2.empty_cache(params, jnp.zeros(1, int), tokens.size)
    return jax.nn.log_softmax(gpt2.forward(params, cache, tokens[None], 0)[0][0])


def next_log_probs(params, tokens):
    """Reads the whole sequence again: no batch, no padding and nothing remembered."""
    return np.asarray(_log_probs(params, np.array(tokens)))


def test_beam_search(model):
    options = {"width": 3, "max_steps": STEPS, "end_ids": [END_ID]}
    want = python_search(lambda tokens: next_log_probs(model, tokens), PROMPTS, **options)
    assert want[2].min() < STEPS == want[2].max(), "the case should have finished and unfinished beams"
    found = decode.beam_search(model, *decode.left_pad(PROMPTS), width=3, steps=STEPS, end_id=END_ID)
    assert_close(tuple(found), want)


def test_the_narrowest_sampling_is_greedy(model):
    options = decode.batched([{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 0}])
    inputs = model, *decode.left_pad(PROMPTS), jax.random.key(0), options
    for prompt, row in zip(PROMPTS, decode.sample(*inputs, steps=STEPS, end_id=END_ID).tolist()):
        tokens = []
        while len(tokens) < STEPS and END_ID not in tokens:
            tokens.append(next_log_probs(model, prompt + tokens).argmax())
        assert row == tokens + [END_ID] * (STEPS - len(tokens))


def test_each_prompt_is_sampled_with_its_own_options(model):
    requests = [{}, {"top_k": 2}, {"temperature": 0.5}]
    inputs = model, *decode.left_pad(PROMPTS[:1] * 6000), jax.random.key(0), decode.batched(requests * 2000)
    tokens = np.asarray(decode.sample(*inputs, steps=1, end_id=END_ID)).reshape(2000, 3)
    p = np.exp(next_log_probs(model, PROMPTS[0]))
    for drawn, want in zip(tokens.T, [p, np.where(p >= np.sort(p)[-2], p, 0), p**2]):
        shares = np.bincount(drawn, minlength=VOCABULARY) / drawn.size
        np.testing.assert_allclose(shares, want / want.sum(), atol=0.035)


_all_logits = jax.jit(gpt2.forward_at)


def edited_log_probs(params, prompt, tokens, request):
    """Reads the whole sequence again, in a buffer of one size, and edits in NumPy."""
    options = {name: value for name, value in request.items() if name not in ("temperature", "bias")}
    bias = np.int32([*request.get("bias", {})]), np.float32([*request.get("bias", {}).values()])
    history = np.int32(prompt + tokens)
    cache = gpt2.empty_cache(params, jnp.zeros(1, int), 12)
    logits = np.asarray(_all_logits(params, cache, np.resize(history, (1, 12)), np.arange(12)[None])[0])
    edited, _ = numpy_edits(
        logits[0, len(history) - 1], bias=bias, history=history, prompt_length=len(prompt), **options
    )
    return edited - np.logaddexp.reduce(edited)


@pytest.fixture(scope="module")
def drafter(model):
    """The model without its last layer, so that they often agree."""
    return {name: x for name, x in model.items() if not name.startswith("h.1.")}


def test_drafts_leave_the_greedy_output_as_it_is(model, drafter):
    requests = [{}, {"repetition_penalty": 2.0}, {"no_repeat_ngram": 2, "bias": {END_ID: -np.inf, 5: 1.0}}]
    requests = [{"temperature": 0.0, **r} for r in [*requests, {"frequency_penalty": 3.0}] for _ in PROMPTS]
    outputs, passes = serve.serve(model, drafter, PROMPTS * 4, requests, steps=8, drafts=3, end_id=END_ID)
    for prompt, request, output in zip(PROMPTS * 4, requests, outputs):
        tokens = []
        while len(tokens) < 8 and END_ID not in tokens:
            tokens.append(edited_log_probs(model, prompt, tokens, request).argmax())
        assert output == tokens
    lengths = np.array([len(output) for output in outputs])
    assert lengths.min() < 8 and (passes < lengths).any() and (passes > (lengths + 3) // 4).any()


def test_drafts_leave_the_distribution_as_it_is(model, drafter):
    request, prompt, count = {"presence_penalty": 2.0, "repetition_penalty": 1.5}, PROMPTS[0], 2000
    requests = [request | {"seed": seed} for seed in range(count)]
    outputs, _ = serve.serve(model, drafter, [prompt] * count, requests, steps=2, drafts=2, end_id=-2)
    first = edited_log_probs(model, prompt, [], request)
    want = [np.exp(first[t] + edited_log_probs(model, prompt, [t], request)) for t in range(VOCABULARY)]
    shares = np.bincount(np.array(outputs) @ [VOCABULARY, 1], minlength=VOCABULARY**2) / count
    np.testing.assert_allclose(shares, np.ravel(want), atol=0.03)


REAL_PROMPTS = [
    *decode.PROMPTS,
    "Hello",
    "The weather today is",
    "In 1969, astronauts landed on",
    "def fibonacci(n):",
    "Thank you for reading.",
    "She opened the door and",
    "Scientists have discovered a new",
    "Follow us on Twitter",
]


@pytest.mark.skipif(
    not os.environ.get("JAX_GATHEROPS_TEST_DISTILGPT2"),
    reason="downloads distilgpt2 and needs transformers and torch; set JAX_GATHEROPS_TEST_DISTILGPT2=1",
)
def test_beam_search_agrees_with_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # transformers needs an older version of tokenizers than the example does.
    params, tokenizer = gpt2.pretrained_params(), AutoTokenizer.from_pretrained(gpt2.NAME)
    end_id = tokenizer.eos_token_id
    prompts = [tokenizer.encode(prompt) for prompt in REAL_PROMPTS]
    ids, _, lengths = decode.beam_search(params, *decode.left_pad(prompts), width=4, steps=20, end_id=end_id)
    theirs = AutoModelForCausalLM.from_pretrained(gpt2.NAME)
    options = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 20}
    for prompt, ours, length in zip(prompts, ids, lengths.max(1)):
        assert (
            ours[:, :length].tolist()
            == theirs.generate(torch.tensor([prompt]), **options)[:, len(prompt) :].tolist()
        )


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5), got, want)


def test_sharded_experts_match_one_device_and_a_dense_layer():
    def dense_loss(params, x, adapter_ids, wanted):
        logits = x @ params["router"]
        gates = jax.nn.softmax(logits, where=logits >= jnp.sort(logits)[:, -2:-1])
        gates = jnp.where((gates > 0).cumsum(0) <= 10, gates, 0)  # the capacity for 64 visits to 8 experts
        gate, linear = jnp.split(jnp.einsum("tw,ewh->teh", x, params["up"]), 2, 2)
        hidden = jax.nn.silu(gate) * linear
        y = jnp.einsum("te,teh,ehw->tw", gates, hidden, params["down"])
        y += sum((adapter_ids == i)[:, None] * (x @ a @ b) for i, (a, b) in enumerate(params["adapters"]))
        return jnp.mean((y - wanted) ** 2)

    rng = np.random.default_rng(0)
    params = experts.random_params(rng, width=8, hidden=16, experts=8, adapters=3)
    x, wanted = rng.standard_normal((2, 32, 8), np.float32)
    batch = x, rng.integers(0, 3, 32, np.int32), wanted
    want = jax.jit(jax.value_and_grad(dense_loss, (0, 1)))(params, *batch)
    step, devices = jax.jit(jax.value_and_grad(experts.loss, (0, 1)), static_argnums=4), jax.devices("cpu")
    alone = jax.device_get(step(params, *batch, experts.layer))
    with jax.set_mesh(jax.make_mesh((len(devices),), ("devices",), devices=devices)):
        sharded = jax.device_put(params, experts.SPECS), *jax.device_put(batch, P("devices"))
        assert_close(step(*sharded, experts.sharded_layer), alone)
    assert_close(alone, want)


def test_length_regulator_matches_an_alignment_matrix():
    def by_matrix(hidden, durations, frames):
        ends, frame = durations.cumsum(1)[:, None], jnp.arange(frames)[:, None]
        return ((ends - durations[:, None] <= frame) & (frame < ends)) @ hidden

    rng = np.random.default_rng(0)
    inputs = length_regulator.random_params(rng, 8), length_regulator.random_batch(rng, 3, 10, 40)
    assert_close(length_regulator.train_step(*inputs), length_regulator.train_step(*inputs, by_matrix))


@pytest.mark.parametrize("example", [experts, length_regulator])
def test_training_lowers_the_loss(example, capsys):
    example.main()
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.8 * losses[0]


def test_decoding_runs_without_a_download(capsys):
    decode.main(["--random-weights", "--steps=3", "a", "prompt"])
    assert len(capsys.readouterr().out.splitlines()) == 6


def test_serving_runs_without_a_download(capsys):
    serve.main(["--random-weights", "--steps=3"])
    assert capsys.readouterr().out.count("gives alone") == 2
