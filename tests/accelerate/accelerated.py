"""Comparing a function under accelerate with the same function in plain JAX."""

import jax
import numpy as np
from support import same_bits

import jax_gatherops as go

SHAPE = (8, 9000)
X = np.random.default_rng(0).permutation(np.prod(SHAPE)).reshape(SHAPE).astype(np.float32)

SORTS = ("stablehlo.sort", "chlo.top_k")


def is_replaced(text, gone=SORTS):
    return "@gatherops" in text and not any(op in text for op in gone)


def check(f, *args, accelerated=None, replaced=True, gone=SORTS):
    """``gone`` are texts that stand in the lowered program only if XLA keeps the op."""
    lowered, plain = jax.jit(accelerated or go.accelerate(f)).lower(*args), jax.jit(f).lower(*args)
    assert is_replaced(lowered.as_text(), gone) if replaced else "@gatherops" not in lowered.as_text()
    got, want = lowered.compile()(*args), plain.compile()(*args)
    same_bits(got, want)
    assert jax.tree.map(jax.typeof, got) == jax.tree.map(jax.typeof, want)
    return got, want
