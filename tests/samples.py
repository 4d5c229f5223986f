"""Seeded test data, with the values that kernels get wrong."""

import jax.numpy as jnp
import numpy as np

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(t) for t in (np.float16, jnp.bfloat16, np.float32, np.float64)]
SORTABLE = [np.dtype(bool), *INTEGERS, *FLOATS]
SUMMABLE = [*FLOATS, np.dtype(np.complex64), np.dtype(np.complex128), np.dtype(jnp.float8_e4m3fn)]
COPYABLE = [np.dtype(bool), *INTEGERS, *SUMMABLE, np.dtype(jnp.float8_e5m2)]
KEY_PATTERNS = [
    "bits",
    "normal",
    "specials",
    "ties",
    "quantised",
    "narrow",
    "crowded",
    "widened",
    "sorted",
    "reversed",
    "constant",
    "masked",
]
COUNT_PATTERNS = ["even", "skewed", "sparse", "hostile"]


def bits(rng, shape, dtype):
    """Any bit pattern: NaNs with payloads and subnormals too."""
    if dtype == np.dtype(bool):
        return rng.integers(0, 2, shape).astype(bool)
    return (
        np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape).copy()
    )


def specials(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, 0, 1, info.max - 1, info.max], dtype)
    word = np.dtype(f"u{dtype.itemsize}")
    sign, infinity = 1 << (8 * dtype.itemsize - 1), int(np.array(np.inf, dtype).view(word))
    magnitudes = [0, 1, 2, infinity // 2, infinity - 1, infinity, infinity + 1, sign - 1]
    return np.array(magnitudes + [m | sign for m in magnitudes], word).view(dtype)


def keys(rng, shape, dtype, pattern):
    dtype = np.dtype(dtype)
    if pattern == "bits" or dtype.kind == "b":
        return bits(rng, shape, dtype)
    if pattern == "widened":  # the low bits are zero, as in float32 that was bfloat16
        dropped = int(rng.choice([3, 4])) * dtype.itemsize
        return (keys(rng, shape, dtype, "normal").view(f"u{dtype.itemsize}") >> dropped << dropped).view(
            dtype
        )
    if pattern in ("specials", "constant"):
        return rng.choice(rng.choice(specials(dtype), 1) if pattern == "constant" else specials(dtype), shape)
    if pattern == "ties":
        return rng.choice(bits(rng, 40, dtype), shape)
    if pattern == "quantised":  # a few copies of each step of a grid that ends in NaNs, and a few strays
        word = np.dtype(f"u{dtype.itemsize}")
        steps = rng.integers(-3, shape[-1] // 5 + 1, shape) * 1001 + (rng.random(shape) < 1e-4)
        return (specials(dtype)[5].view(word) - steps.astype(word)).view(dtype)
    if pattern == "narrow":  # neighbours that share all their upper bits
        word = np.dtype(f"u{dtype.itemsize}")
        return (np.array(77, dtype).view(word) + rng.integers(0, 120, shape).astype(word)).view(dtype)
    if pattern == "crowded":  # nearly all in a tiny part of the range, with the others on both sides
        return np.where(rng.random(shape) < 0.9, keys(rng, shape, dtype, "narrow"), bits(rng, shape, dtype))
    x = 20 * rng.standard_normal(shape)
    if pattern in ("sorted", "reversed"):
        x = np.sort(x) if pattern == "sorted" else -np.sort(x)
    x = x.astype(np.int64).astype(dtype) if dtype.kind in "iu" else x.astype(dtype)
    if pattern == "masked":
        x[rng.random(shape) < 0.999] = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
    return x


def ids(rng, shape, limit, dtype=np.int32, hostile=0.0):
    """Ids below ``limit``. The share ``hostile`` is just outside, extreme, or valid only once narrowed."""
    info = np.iinfo(dtype)
    valid = rng.integers(0, min(max(limit, 1), info.max), shape).astype(dtype)
    odd = [
        info.min,
        -(2**32),
        -2,
        -1,
        limit,
        limit + 1,
        2**8,
        2**16,
        2**31,
        2**32,
        2**32 + 1,
        2**63,
        info.max,
    ]
    odd = np.array([v for v in odd if info.min <= v <= info.max], dtype)
    return np.where(rng.random(shape) < hostile, rng.choice(odd, shape), valid)


def counts(rng, shape, pattern, dtype=np.int32, mean=4):
    n = shape[-1]
    values = ids(rng, shape, 2 * mean + 1, dtype, hostile=2 / max(n, 4) if pattern == "hostile" else 0)
    if pattern == "sparse":
        values[rng.random(shape) < 0.98] = 0
    if pattern in ("skewed", "sparse") and n:
        values[..., rng.integers(n)] = min(mean * n, np.iinfo(dtype).max)
    return values


def summands(rng, shape, dtype):
    """Small integers, whose sums are exact in float32 in any order. None is -0.0."""
    x = rng.integers(-2, 3, shape)
    return (
        x + 1j * rng.integers(-2, 3, shape) if np.dtype(dtype).kind == "c" else x.astype(np.float32)
    ).astype(dtype)


def trellis(rng, shape, id_dtype=np.int32, parent_dtype=np.int32, hostile=0.0, permuting=False):
    """Ids, of which 0 is the end, and parents. Random paths soon merge; those of permutations never do."""
    tokens = np.where(rng.random(shape) < 0.3, np.zeros((), id_dtype), bits(rng, shape, id_dtype))
    parents = ids(rng, shape, shape[-1], parent_dtype, hostile)
    if permuting:
        valid = (parents >= 0) & (parents < shape[-1])
        parents = np.where(valid, np.argsort(rng.random(shape)).astype(parent_dtype), parents)
    return tokens, parents
