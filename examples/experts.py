"""Trains a mixture-of-experts layer with a choice of adapter for each token, sharded over the batch.

To see it sharded without GPUs, set JAX_NUM_CPU_DEVICES=4.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

import jax_gatherops as go

Params = dict[str, Any]


class Routes(NamedTuple):
    """Each token makes k visits. Visit ``j`` belongs to token ``j // k``."""

    gates: Array  # [tokens, k], the weight of each visit
    order: Array  # the visits, sorted by expert
    inverse: Array  # the place of each visit in that order
    sizes: Array  # [experts], how many visits each gets


def route(logits: Array, k: int) -> Routes:
    best, experts = go.top_k(logits, k)
    return Routes(jax.nn.softmax(best), *go.group_by(experts.ravel(), logits.shape[1]))


def mixture(params: Params, x: Array, k: int, route: Callable[[Array, int], Routes] = route) -> Array:
    """Sends each token of ``x`` ``[tokens, width]`` through its best ``k`` experts."""
    gates, order, inverse, sizes = route(jnp.dot(x, params["router"], preferred_element_type=jnp.float32), k)
    hidden = jax.nn.gelu(lax.ragged_dot(x[order // k], params["up"], sizes))
    # Plain indexing, which XLA fuses with the weighted sum.
    visits = lax.ragged_dot(hidden, params["down"], sizes)[inverse].reshape(len(x), k, -1)
    return (gates[..., None].astype(x.dtype) * visits).sum(1)


def adapt(params: Params, x: Array, adapter_ids: Array) -> Array:
    """Each token's own low-rank adapter. The candidates are never stacked."""
    return go.multiplex([x @ narrow @ widen for narrow, widen in params["adapters"]], adapter_ids)


def random_params(rng: np.random.Generator, width: int, hidden: int, experts: int, adapters: int) -> Params:
    def weights(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) / shape[-2] ** 0.5

    return {
        "router": weights(width, experts),
        "up": weights(experts, width, hidden),
        "down": weights(experts, hidden, width),
        "adapters": [(weights(width, 4), weights(4, width)) for _ in range(adapters)],
    }


def loss(params: Params, x: Array, adapter_ids: Array, wanted: Array, k: int = 2) -> Array:
    """Each device of the mesh routes its own tokens, through its own copy of the experts."""

    @jax.shard_map(in_specs=(P(), P("batch"), P("batch")), out_specs=P("batch"))
    def layer(params: Params, x: Array, adapter_ids: Array) -> Array:
        params = lax.pcast(params, "batch", to="varying")
        return mixture(params, x, k) + adapt(params, x, adapter_ids)

    return jnp.mean((layer(params, x, adapter_ids) - wanted) ** 2)


@jax.jit
def train_step(params: Params, *batch: Array) -> tuple[Params, Array]:
    value, gradients = jax.value_and_grad(loss)(params, *batch)
    return jax.tree.map(lambda p, g: p - 2 * g, params, gradients), value


def main() -> None:
    rng = np.random.default_rng(0)
    params = random_params(rng, width=32, hidden=64, experts=8, adapters=3)
    x = rng.standard_normal((128 * jax.device_count(), 32), np.float32)
    batch = x, rng.integers(0, 3, len(x), np.int32), np.tanh(x[:, ::-1])
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",))):
        params, batch = jax.device_put(params, P()), jax.device_put(batch, P("batch"))
        for step in range(21):
            params, value = train_step(params, *batch)
            if step % 5 == 0:
                print(f"step {step:2}: loss {value:.4f}")


if __name__ == "__main__":
    main()
