"""verify."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from calls import Call, N, Work, X, floats, ints, logits, some_ids
from support import same_bits

from cases.sample import KEY, SLACK, keys_from, make_requests, numpy_kept, numpy_probabilities

TINY = 1e-30  # a probability that float32 may take for 0


def uniforms(keys, steps):
    """For each request, the number that draws its last token and then those that judge its drafts."""
    bits = jax.vmap(
        lambda key: jax.random.bits(jax.random.fold_in(key, np.uint32(0xD1A7F75B)), (steps,), "uint32")
    )
    return (np.asarray(bits(keys)) + 0.5) / 2**32


def distributions(x, options, slacks=(0, -SLACK, SLACK)):
    """In float64, for each slack of the cut. That of a void row is all zeros."""
    with np.errstate(invalid="ignore"):
        row = x.astype(np.float64)
    if not row.max() > -np.inf:
        return [np.zeros_like(row)]
    kept = numpy_kept(row, **options, slacks=slacks)
    return [numpy_probabilities(row, one, options["temperature"]) for one in kept]


def could_draw(weights, u, token):
    before, through, goal = weights[:token].sum(), weights[: token + 1].sum(), u * weights.sum()
    return before - 5 * SLACK <= goal <= through + 5 * SLACK


def could_stop(p, q, draft, u, last_u, token):
    if token < 0 or not p[token] > 0:
        return token == -1 and not p.any()
    if (q is None or q[draft] < TINY) and could_draw(p, last_u, token):
        return True
    if q is None or q[draft] == 0 or (u + SLACK) * q[draft] < p[draft]:
        return False
    rest = np.maximum(p - q, 0)
    if rest.sum() < SLACK and could_draw(p, last_u, token):
        return True
    return token != draft and p[token] > q[token] * (1 - 10 * SLACK) and could_draw(rest, last_u, token)


def check_request(x, drafts, draft_logits, options, u, tokens, count):
    """Each step must be right for some cuts and random numbers within the slack."""
    assert np.array_equal(tokens >= 0, np.arange(len(x)) < count) and (tokens >= -1).all()
    for step, (token, draft) in enumerate(zip(tokens, [*drafts, -1])):
        if not 0 <= draft < x.shape[1]:
            drafters = [None]
        elif draft_logits is None:
            drafters = [np.float64(np.arange(x.shape[1]) == draft)]
        else:
            drafters = distributions(draft_logits[step], options)
        pairs = list(itertools.product(distributions(x[step], options), drafters))
        own_u = u[(step + 1) % len(u)]
        if step + 1 >= count and any(could_stop(p, q, draft, own_u, u[0], token) for p, q in pairs):
            return
        assert token == draft, f"at step {step}"
        assert any(
            q is not None and q[draft] > 0 and p[draft] > max(own_u - SLACK, 0) * q[draft] for p, q in pairs
        ), f"at step {step}"


def make_speculation(rng, requests, length, n, dtype, draft_dtype):
    """Drafters from perfect to unrelated, and drafts of which a few are no token or have q = 0."""
    x, options = make_requests(rng, requests * (length + 1), n, dtype)
    x = x.reshape(requests, length + 1, n)
    options = {name: values[:requests] for name, values in options.items()}
    options["min_p"] = options["min_p"].clip(max=0.9)  # at 1, the slack allows any cut among near ties
    noise = rng.choice(np.float32([0, 0, 0.1, 1]), (requests, length, 1))
    with np.errstate(all="ignore"):
        drafter = x[:, :-1].astype(np.float32) + noise * rng.standard_normal(
            (requests, length, n), np.float32
        )
        drafter = np.where(rng.random(noise.shape) < 0.1, x[:, 1:], drafter).astype(draft_dtype or dtype)
    drafts = rng.integers(0, n, (requests, length), np.int32)
    for i, step in np.ndindex(drafts.shape):
        q = distributions(drafter[i, step], {name: values[i] for name, values in options.items()}, [0])[0]
        if (luck := rng.random()) < 0.05:
            drafts[i, step] = rng.choice([-1, -100, n])
        elif luck > 0.1 and q.any():
            drafts[i, step] = rng.choice(n, p=q)
    return x, drafts, drafter if draft_dtype else None, options


def verify(ops, keys, x, drafts, draft_logits, options):
    return ops.verify(keys, x, drafts, draft_logits, **options)


def check_verify(backend, requests, length, n, dtype=np.float32, draft_dtype=np.float32, seed=0):
    """Against float64, and that every kernel gives the same bits. A `draft_dtype` of None means lookup."""
    args = make_speculation(np.random.default_rng([seed, n]), requests, length, n, dtype, draft_dtype)
    keys = jax.random.split(jax.random.key(seed), requests)
    (first, _), *others = backend.routes(verify, keys, *args)
    rest = uniforms(keys, length + 1), *jax.device_get(first)
    for i in range(requests):
        own = jax.tree.map(lambda a: a[i], (*args, *rest))  # noqa: B023
        try:
            check_request(*own)
        except AssertionError as error:
            raise AssertionError(f"request {i} gave {own[-2]} for {own[1]}, with {own[3]}") from error
    for result, taken in others:
        same_bits(result, first, f"on {sorted(taken)}")


def numpy_verify(x, draft_logits, drafts, seeds, **options):
    tokens = np.full(x.shape[:-1], -1, np.int32)
    for i, u in zip(np.ndindex(seeds.shape), uniforms(keys_from(seeds.ravel()), x.shape[-2])):
        for step, draft in enumerate([*drafts[i], -1]):
            (p,), q = distributions(x[i][step], options, [0]), np.float64(np.arange(x.shape[-1]) == draft)
            if q.any() and draft_logits is not None:
                (q,) = distributions(draft_logits[i][step], options, [0])
            is_judged = q.any() and q[draft] > 0
            if is_judged and u[step + 1] * q[draft] < p[draft]:
                tokens[i][step] = draft
                continue
            sums = np.maximum(p - q * is_judged, 0).cumsum()
            tokens[i][step] = np.argmax(sums > u[0] * sums[-1])
            break
    return tokens, (tokens >= 0).sum(-1, np.int32)


CALLS = {
    "verify": Call(
        lambda m, x, q, drafts, seeds: m.verify(keys_from(seeds), x, drafts, q, temperature=9.0, top_k=6),
        lambda *args: numpy_verify(*args, temperature=9.0, top_k=6),
        (floats("b", "c", 3, 7), floats("b", "c", 2, 7), ints(7, "b", "c", 2), ints(1000, "b", "c")),
        differentiable=False,
    ),
}

PATHS = [
    (check_verify, 40, 3, 777, np.float16, np.float16),
    (check_verify, 12, 2, 9001, jnp.bfloat16, None),
    (check_verify, 3, 1, 160_000, np.float32, jnp.bfloat16),
]

WORK = {
    "verify": Work(
        lambda ops, x, drafts, seeds: ops.verify(keys_from(seeds), x, drafts, x[:, 1:], temperature=2.0),
        logits(3, 3, 100_000),
        some_ids(100_000, 3, 2),
        some_ids(1000, 3),
        exact=False,
    ),
}

DRAFTS = N[:, :2, 0]

ERRORS = [
    ("verify", (KEY, X[0, 0], []), {}, ValueError, r"logits has shape \(4,\)"),
    ("verify", (KEY, X, N[..., 0]), {}, ValueError, r"drafts has shape \(2, 3\)"),
    ("verify", (KEY, X, X[:, :2, 0]), {}, TypeError, "drafts has dtype float32"),
    ("verify", (KEY, X, DRAFTS, X), {}, ValueError, r"draft_logits has shape \(2, 3, 4\)"),
    ("verify", (KEY, X, DRAFTS, N[:, :2]), {}, TypeError, "draft_logits has dtype int32"),
    ("verify", (np.zeros((2, 3, 2), np.uint32), X, DRAFTS), {}, ValueError, r"key has shape \(2, 3\)"),
    ("verify", (KEY, X, DRAFTS), {"top_p": X[:, :1, 0]}, ValueError, r"top_p has shape \(2, 1\).*requests"),
]
