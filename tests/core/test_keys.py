"""Keys of every implementation give the bits of jax.random.bits, however they are batched."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import define_prng_impl, rbg_prng_impl
from jax.sharding import AxisType
from support import same_bits

from jax_gatherops._src.shared.keys import random_bits

WORDS = np.random.default_rng(0).integers(0, 2**32, (4, 4), np.uint32)
WORDS[1, 2:] = WORDS[2, [0, 2, 3]] = 2**32 - 1  # the counter carries into its higher words
PARTS = {
    name: getattr(rbg_prng_impl, name) for name in ("key_shape", "seed", "split", "random_bits", "fold_in")
}
OWN_RBG = define_prng_impl(**PARTS, name="own_rbg", tag="own")


def one_by_one(keys, shape):
    return np.stack([jax.random.bits(key, shape, jnp.uint32) for key in keys])


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg", OWN_RBG], ids=["rbg", "unsafe_rbg", "own"])
def test_keys_on_the_generator_of_xla(kernels, impl):
    keys = jax.random.wrap_key_data(WORDS, impl=impl)
    same_bits(jax.jit(lambda keys: random_bits(keys, (4,)))(keys), one_by_one(keys, ()))
    same_bits(jax.jit(jax.vmap(lambda key: random_bits(key, (3, 5))))(keys), one_by_one(keys, (3, 5)))


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_such_keys_take_no_loop(kernels, impl):
    keys, x = jax.random.wrap_key_data(WORDS, impl=impl), np.zeros((4, 9), np.float32)
    for f in kernels.ops.sample, jax.vmap(kernels.ops.sample):
        assert " while(" not in jax.jit(f).lower(keys, x).compile().as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
@pytest.mark.parametrize("impl", ["rbg", OWN_RBG], ids=["rbg", "own"])
def test_sharded_keys(impl, axis_type):
    cpus = jax.devices("cpu")
    with jax.default_device(cpus[0]):
        keys = jax.random.wrap_key_data(WORDS, impl=impl)
        want = one_by_one(keys, (3,))
    with jax.set_mesh(jax.make_mesh((2,), ("b",), (axis_type,), devices=cpus)):
        same_bits(jax.jit(lambda keys: random_bits(keys, (4, 3)))(jax.device_put(keys, jax.P("b"))), want)
