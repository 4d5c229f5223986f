"""Trains a mixture-of-experts layer whose experts, like its tokens, are spread over the devices.

To see it sharded without GPUs, set JAX_NUM_CPU_DEVICES=4.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

import jax_gatherops as go

Params = dict[str, Any]

K = 2  # experts for each token
SPECS = {"router": P(), "up": P("devices"), "down": P("devices"), "adapters": P()}


def choose(params: Params, x: Array) -> tuple[Array, Array]:
    """The gates and the experts of each token, both ``[tokens, K]``."""
    best, chosen = go.top_k(x @ params["router"], K)
    return jax.nn.softmax(best), chosen


def mixture(
    params: Params, x: Array, gates: Array, chosen: Array, capacity: int, first_expert: Array | int = 0
) -> Array:
    """What the experts in ``params`` add to each token. Visits to other experts are dropped."""
    up, down = params["up"], params["down"]
    return go.expert_layer(x, chosen, gates, up, down, capacity=capacity, first_expert=first_expert)


def adapt(params: Params, x: Array, adapter_ids: Array) -> Array:
    """Each token's own low-rank adapter. The candidates are never stacked."""
    return go.multiplex([x @ narrow @ widen for narrow, widen in params["adapters"]], adapter_ids)


def random_params(rng: np.random.Generator, width: int, hidden: int, experts: int, adapters: int) -> Params:
    def weights(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) / shape[-2] ** 0.5

    return {
        "router": weights(width, experts),
        "up": weights(experts, width, 2 * hidden),  # SwiGLU's gate, then its linear part
        "down": weights(experts, hidden, width),
        "adapters": [(weights(width, 4), weights(4, width)) for _ in range(adapters)],
    }


def layer(params: Params, x: Array, adapter_ids: Array, capacity: int) -> Array:
    """On one device."""
    return mixture(params, x, *choose(params, x), capacity) + adapt(params, x, adapter_ids)


def sharded_layer(params: Params, x: Array, adapter_ids: Array, capacity: int) -> Array:
    """Each device runs its experts on everybody's tokens, and gets back the sums for its own tokens."""

    @jax.shard_map(in_specs=(SPECS, P("devices"), P("devices")), out_specs=P("devices"))
    def on_each_device(params: Params, x: Array, adapter_ids: Array) -> Array:
        all_x, gates, chosen = lax.all_gather((x, *choose(params, x)), "devices", tiled=True)
        first_expert = lax.axis_index("devices") * len(params["up"])
        share = mixture(params, all_x, gates, chosen, capacity, first_expert)
        return lax.psum_scatter(share, "devices", tiled=True) + adapt(params, x, adapter_ids)

    return on_each_device(params, x, adapter_ids)


def loss(params: Params, x: Array, adapter_ids: Array, wanted: Array, layer: Callable[..., Array]) -> Array:
    capacity = 5 * len(x) * K // (4 * len(params["up"]))  # a quarter more than an even share
    return jnp.mean((layer(params, x, adapter_ids, capacity) - wanted) ** 2)


@jax.jit
def train_step(params: Params, *batch: Array) -> tuple[Params, Array]:
    value, gradients = jax.value_and_grad(loss)(params, *batch, sharded_layer)
    return jax.tree.map(lambda p, g: p - 2 * g, params, gradients), value


def main() -> None:
    rng, devices = np.random.default_rng(0), jax.device_count()
    params = random_params(rng, width=32, hidden=64, experts=max(4, 8 // devices) * devices, adapters=3)
    x = rng.standard_normal((128 * devices, 32), np.float32)
    batch = x, rng.integers(0, 3, len(x), np.int32), np.tanh(x[:, ::-1])
    print(f"on one device, step  0: loss {jax.jit(loss, static_argnums=4)(params, *batch, layer):.4f}")
    with jax.set_mesh(jax.make_mesh((devices,), ("devices",))):
        params, batch = jax.device_put(params, SPECS), jax.device_put(batch, P("devices"))
        for step in range(21):
            params, value = train_step(params, *batch)
            if step % 5 == 0:
                print(f"on the mesh,   step {step:2}: loss {value:.4f}")


if __name__ == "__main__":
    main()
