"""From one PRNG key, or one for each row, to the random bits that the kernels draw with."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_gatherops._src.core.arguments import Data, is_key
from jax_gatherops._src.core.sharding import with_result_shardings
from jax_gatherops._src.shared.logits import LogitChecks

# Philox's multipliers, and the steps of its key.
_M0, _M1, _W0, _W1 = np.array([0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85], np.uint32)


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


def _high_product(x: Array, factor: np.uint32) -> Array:
    """The high word, from halves. jax 0.10.2 cannot compile ``lax.mulhi`` of a sharded array."""
    x_high, x_low, high, low = x >> 16, x & 0xFFFF, factor >> 16, factor & 0xFFFF
    middle = x_high * low + (x_low * low >> 16)
    return x_high * high + (middle >> 16) + (x_low * high + (middle & 0xFFFF) >> 16)


def _philox_bits(key: Array, shape: tuple[int, ...]) -> Array:
    """What ``jax.random.bits`` gives for an rbg key on CPU and CUDA, where XLA's generator is Philox 4x32-10.

    The first two words of the key are Philox's key. The last two and then the first two are its counter,
    which goes up by one for every four results.
    """
    k0, k1, k2, k3 = jax.random.key_data(key)
    index = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    counter, carry = [], index >> 2
    for word in k2, k3, k0, k1:
        counter.append(word + carry)
        carry = (counter[-1] < word).astype(np.uint32)
    a, b, c, d = counter
    for _ in range(10):
        a, b, c, d = _high_product(c, _M1) ^ b ^ k0, c * _M1, _high_product(a, _M0) ^ d ^ k1, a * _M0
        k0, k1 = k0 + _W0, k1 + _W1
    is_odd = (index & 1) != 0
    return jnp.where((index & 2) != 0, jnp.where(is_odd, d, c), jnp.where(is_odd, b, a))


@functools.cache
def _uses_generator_of_xla(dtype: Any) -> bool:
    """For keys of an implementation that the user has defined."""
    program = jax.jit(lambda key: jax.random.bits(key)).trace(jax.ShapeDtypeStruct((), dtype))
    return "rng_bit_generator" in program.lower(lowering_platforms=("cpu",)).as_text()


def random_bits(keys: Array, shape: tuple[int, ...]) -> Array:
    """Each key gives ``jax.random.bits`` along the axes of ``shape`` that the keys lack, under vmap too."""
    own_shape, impl = shape[keys.ndim :], jax.random.key_impl(keys)

    def bits(key: Array) -> Array:
        return jax.random.bits(key, own_shape, jnp.uint32)

    # Under vmap, XLA's generator draws everything from the first key. A loop over the keys is right but slow.
    def one_by_one(keys: Array) -> Array:
        def loop(keys: Array) -> list[Array]:
            return [for_each_key(jax.custom_batching.sequential_vmap(bits), keys)]

        return with_result_shardings(loop, [jax.typeof(keys)])(keys)[0]

    def at_once(keys: Array) -> Array:
        return for_each_key(lambda key: _philox_bits(key, own_shape), keys)

    if str(impl) in ("rbg", "unsafe_rbg"):
        return lax.platform_dependent(keys, cpu=at_once, cuda=at_once, default=one_by_one)
    if not isinstance(impl, str) and _uses_generator_of_xla(keys.dtype):
        return one_by_one(keys)
    return for_each_key(bits, keys)


def uniform(bits: Array) -> Array:
    """In float32, where it may round up to 1."""
    return (bits.astype(jnp.float32) + 0.5) * 2.0**-32
