"""From one PRNG key, or one for each row, to the random bits that the kernels draw with."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jax_gatherops._src.core.arguments import Data, is_key
from jax_gatherops._src.shared.logits import LogitChecks


def checked_keys(check: LogitChecks, key: Data, logits: Array) -> Array:
    keys = check.copyable("key", key)
    if not is_key(keys):
        try:
            keys = jax.random.wrap_key_data(keys)
        except TypeError:
            got = f"has dtype {keys.dtype} and shape {keys.shape}"
            raise TypeError(check.message("key", got, "keys of jax.random.key or PRNGKey")) from None
    rows = logits.shape[:-1]
    check.shape(keys.shape in ((), rows), "key", keys, f"one key, or one for each of the {rows} {check.rows}")
    return keys


def for_each_key(f: Callable[[Array], Array], keys: Array) -> Array:
    for _ in keys.shape:
        f = jax.vmap(f)
    return f(keys)


def random_bits(keys: Array, shape: tuple[int, ...]) -> Array:
    """Bits of this shape, of which each key gives those along the axes that the keys lack."""

    def bits(key: Array) -> Array:
        return jax.random.bits(key, shape[keys.ndim :], jnp.uint32)

    if "rbg" in str(jax.random.key_impl(keys)):  # under vmap, these would draw everything from the first key
        bits = jax.custom_batching.sequential_vmap(bits)
    return for_each_key(bits, keys)


def uniform(bits: Array) -> Array:
    """In float32, where it may round up to 1."""
    return (bits.astype(jnp.float32) + 0.5) * 2.0**-32
