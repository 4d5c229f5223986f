"""top_log_probs."""

import jax
import jax.numpy as jnp
import numpy as np
from calls import TRACED, Call, N, Work, X, floats, logits

from cases.score import check_routes, numpy_gradient, numpy_log_softmax, some_logits, some_temperatures
from cases.top_k import numpy_top_k


def numpy_top_log_probs(x, k, temperature=1.0):
    indices = numpy_top_k(x, k)[1]
    return np.take_along_axis(numpy_log_softmax(x, temperature)[0], indices, -1).astype(np.float32), indices


def check_top_log_probs(backend, shape, k, dtype=np.float32, pattern="normal", seed=0):
    rng = np.random.default_rng(seed)
    x, temperature = some_logits(rng, shape, dtype, pattern), some_temperatures(rng, shape[:-1])
    cotangent = (rng.uniform(-1, 1, (*shape[:-1], k)) / max(k, 1) ** 0.5).astype(np.float32)

    def f(ops, x, temperature):
        values, pull, indices = jax.vjp(
            lambda x: tuple(ops.top_log_probs(x, k, temperature=temperature)), x, has_aux=True
        )
        return values, indices, *pull(cotangent)

    wants = numpy_top_log_probs(x, k, temperature)
    gradient = numpy_gradient(x, temperature, wants[1], cotangent, np.zeros(shape[:-1]))
    check_routes(backend, f, (x, temperature), wants, gradient)


CALLS = {
    "top_log_probs": Call(
        lambda m, x: m.top_log_probs(x, 3, temperature=2.0),
        lambda x: numpy_top_log_probs(x, 3, 2.0),
        (floats("b", "c", 12),),
        copies=False,
        shares_sums=True,
    ),
}


PATHS = [
    (check_top_log_probs, (11, 1003), 5, jnp.bfloat16, "odd"),
    (check_top_log_probs, (3, 20_001), 40, np.float32, "tied"),
    (check_top_log_probs, (2, 3000), 600, np.float16, "masked"),
    (check_top_log_probs, (150, 10), 3, np.float32, "odd"),
    (check_top_log_probs, (20, 200), 30, np.float16, "tied"),
]


WORK = {"top_log_probs": Work(lambda ops, x: ops.top_log_probs(x, 20), logits(4, 50_001), exact=False)}


ERRORS = [
    ("top_log_probs", (N, 1), {}, TypeError, "logits has dtype int32"),
    ("top_log_probs", (X, 5), {}, ValueError, "k is 5"),
    ("top_log_probs", (X, TRACED), {}, TypeError, "k is"),
    ("top_log_probs", (X, 1), {"temperature": -0.5}, ValueError, "temperature is -0.5"),
]
