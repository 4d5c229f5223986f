"""ragged_dot and expert_layer. Whole numbers add up exactly, so one misplaced row shows."""

import jax
import jax.numpy as jnp
import numpy as np
from calls import N, Work, X, some_ids, summands
from support import path_log, same_bits

import jax_gatherops as go
from jax_gatherops._src.shared.grouped import has_kernel


def whole_numbers(rng, shape, dtype):
    return rng.integers(-2, 3, shape).astype(dtype)


def numpy_products(x, matrices, sizes, cotangent):
    """The result and both gradients, in float64 and rounded once."""
    a, m, c = (np.asarray(v).astype(np.float64) for v in (x, matrices, cotangent))
    out, d_x, d_matrices = np.zeros_like(c), np.zeros_like(a), np.zeros_like(m)
    ends = np.maximum(np.asarray(sizes, object), 0).cumsum()
    for g, rows in enumerate(map(slice, [0, *ends], ends)):
        out[rows], d_x[rows], d_matrices[g] = a[rows] @ m[g], c[rows] @ m[g].T, a[rows].T @ c[rows]
    return [(v + 0.0).astype(x.dtype) for v in (out, d_x, d_matrices)]


def products(ops, x, matrices, sizes, cotangent):
    out, pullback = jax.vjp(lambda x, m: ops.ragged_dot(x, m, sizes), x, matrices)
    return [jnp.where(v == 0, 0, v) for v in (out, *pullback(cotangent))]  # a sum's zero may have either sign


def arguments(sizes, rows, width, columns, dtype, seed=0):
    """The rows of no group and the matrices of empty groups hold NaNs, which must reach nothing."""
    rng, sizes = np.random.default_rng(seed), np.asarray(sizes, np.int32)
    shapes = (rows, width), (len(sizes), width, columns), (rows, columns)
    x, matrices, cotangent = (whole_numbers(rng, shape, dtype) for shape in shapes)
    total = np.maximum(sizes, 0).sum(dtype=np.int64)
    x[total:] = cotangent[total:] = matrices[sizes <= 0] = np.nan
    return x, matrices, sizes, cotangent


def check_ragged_dot(backend, sizes, rows, width, columns, dtype=jnp.bfloat16):
    args = arguments(sizes, rows, width, columns, dtype)
    backend.check(products, *args, want=numpy_products(*args))


def check_decoding(kernels, tokens, groups, width, hidden, form):
    """Visits repeat an expert beyond its capacity, and go to other devices, whose weights are NaN."""
    rng, dtype = np.random.default_rng(0), np.float16 if form == "pair" else jnp.bfloat16
    experts = np.int32([[4, 4, 2 + groups], [4, 1, 3], [7, 2, 0], [3, 3, 5], [-9, 6, 4]])[:tokens]
    experts = experts if tokens > 1 else np.int32([[4, 4, 4, 0, 2, 7, 99]])
    shapes = (tokens, width), experts.shape, (groups, width, 2 * hidden), (groups, hidden, width)
    x, weights, up, down = ((rng.normal(size=s) / s[1] ** (len(s) / 2 - 1)).astype(dtype) for s in shapes)
    kept = np.asarray(go.route(experts, groups, capacity=2, first_expert=2).slots) >= 0
    want = np.zeros((tokens, width))
    for n, j in np.argwhere(kept):
        gate, linear = np.split(np.float64(x[n]) @ np.float64(up[experts[n, j] - 2]), 2)
        want[n] += (
            float(weights[n, j]) * (gate / (1 + np.exp(-gate)) * linear) @ np.float64(down[experts[n, j] - 2])
        )

    layer = jax.jit(lambda *args, first: go.expert_layer(*args, capacity=2, first_expert=first))
    args = (
        x,
        experts,
        np.where(kept, weights, np.nan).astype(dtype),
        tuple(np.split(up, 2, 2)) if form == "pair" else up,
        down,
    )
    assert ("@gatherops_expert_decode" in layer.lower(*args, first=2).as_text()) == has_kernel(
        kernels.name, dtype
    )
    with path_log(kernels.name) as taken:
        got = jax.block_until_ready(layer(*args, first=2))
    kernels.paths_taken |= taken
    assert got.dtype == dtype and np.linalg.norm(np.float64(got) - want) <= 1e-2 * np.linalg.norm(want)
    same_bits(layer(*args, first=2), got)


CALLS = {}

PATHS = [
    (check_ragged_dot, [300, 0, 1, 129, -4, 70], 540, 328, 264),
    (check_ragged_dot, [70, 0, 999], 200, 33, 135, np.float16),
    (check_decoding, 5, 64, 72, 40, "joined"),
    (check_decoding, 2, 24, 67, 129, "pair"),
]


def _halves(f):
    return lambda ops, *args: f(ops, *(x.astype(jnp.bfloat16) if x.dtype == np.float32 else x for x in args))


def _pulled_back(ops, x, matrices, sizes, cotangent):
    gradients = jax.vjp(lambda *floats: ops.ragged_dot(*floats, sizes), x, matrices)[1](cotangent)
    return [gradient.astype(np.float32) for gradient in gradients]


WORK = {
    "ragged_dot": Work(
        _halves(lambda ops, *args: ops.ragged_dot(*args).astype(np.float32) + 1),
        summands(700, 64),
        summands(5, 64, 72),
        some_ids(200, 5),
    ),
    "ragged_dot_gradients": Work(
        _halves(_pulled_back), summands(700, 64), summands(5, 64, 72), some_ids(200, 5), summands(700, 72)
    ),
    "expert_layer": Work(
        _halves(lambda ops, *args: ops.expert_layer(*args).astype(np.float32)),
        summands(300, 32),
        some_ids(4, 300, 2),
        summands(300, 2),
        summands(4, 32, 48),
        summands(4, 24, 32),
        exact=False,
    ),
    "expert_layer_of_one_token": Work(
        _halves(lambda ops, *args: ops.expert_layer(*args).astype(np.float32)),
        summands(1, 136),
        some_ids(4, 1, 3),
        summands(1, 3),
        summands(4, 136, 48),
        summands(4, 24, 136),
        exact=False,
    ),
}

_IDS, _UP = N[0, :, :2], np.zeros((2, 4, 6), np.float32)
_LAYER = X[0], _IDS, X[0, :, :2], _UP, X


def _layer(position, value):
    return (*_LAYER[:position], value, *_LAYER[position + 1 :])


ERRORS = [
    ("ragged_dot", (N[0], _UP, [1, 2]), {}, TypeError, "x has dtype int32"),
    ("ragged_dot", (X, _UP, [1, 2]), {}, ValueError, r"x has shape \(2, 3, 4\)"),
    ("ragged_dot", (X[0], X, [1, 2]), {}, ValueError, r"matrices has shape \(2, 3, 4\)"),
    ("ragged_dot", (X[0], _UP, [1, 2, 0]), {}, ValueError, r"sizes has shape \(3,\)"),
    ("ragged_dot", (X[0], _UP, [1.0, 2.0]), {}, TypeError, "sizes has dtype float"),
    ("expert_layer", _layer(0, X), {}, ValueError, r"x has shape \(2, 3, 4\)"),
    ("expert_layer", _layer(1, _IDS[:2]), {}, ValueError, r"experts has shape \(2, 2\)"),
    ("expert_layer", _layer(1, X[0]), {}, TypeError, "experts has dtype float32"),
    ("expert_layer", _layer(2, X[0]), {}, ValueError, r"weights has shape \(3, 4\)"),
    ("expert_layer", _layer(3, _UP[..., :3]), {}, ValueError, r"up has shape \(2, 4, 3\)"),
    ("expert_layer", _layer(3, (_UP[..., :3], _UP)), {}, ValueError, r"up\[1\] has shape \(2, 4, 6\)"),
    ("expert_layer", _layer(4, _UP), {}, ValueError, r"down has shape \(2, 4, 6\)"),
    ("expert_layer", _LAYER, {"activation": "gelu"}, TypeError, "activation is 'gelu'"),
    ("expert_layer", _LAYER, {"activation": jnp.tanh}, ValueError, r"activation's result has shape \(6, 6\)"),
    ("expert_layer", _LAYER, {"capacity": -1}, ValueError, "capacity is -1"),
]
