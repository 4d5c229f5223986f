"""Grouped matmuls and whole SwiGLU layers, in bfloat16. A shape is tokens or rows, width and hidden width."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

import jax_gatherops
from bench.work import Shape, Ways, Work, data, torch
from bench.work.experts import PLAIN_WAYS, chosen_experts, gate_weights

_TOLERANCE = 2e-2
_MAX_DENSE_BYTES = 8 << 30  # lax.ragged_dot stores each row once for each expert


def _matrices(rng: Generator, *shape: int) -> Array:
    return data.random(rng, shape, "bf16") / (3 * math.sqrt(shape[1]))


def _plain_layer(chosen: Array, x: Array, weights: Array, up: Array, down: Array) -> Array:
    way = PLAIN_WAYS["custom_vjp"]
    plan = way.route(chosen, len(up))
    gate, linear = jnp.split(lax.ragged_dot(way.dispatch(x, plan), up, plan.sizes), 2, 1)
    return way.combine(lax.ragged_dot(jax.nn.silu(gate) * linear, down, plan.sizes), plan, weights)


def _our_layer(ops: Any, chosen: Array, x: Array, weights: Array, up: Array, down: Array) -> Array:
    return ops.expert_layer(x, chosen, weights, up, down)


def _torch_layer(chosen: Any, x: Any, weights: Any, up: Any, down: Any) -> Any:
    """On PyTorch's grouped matmul, which is CUTLASS's."""
    ids, visits = chosen.flatten().sort()
    ends = torch.bincount(ids, minlength=len(up)).cumsum(0, dtype=torch.int32)
    gate, linear = torch._grouped_mm(x[visits // chosen.shape[1]], up, ends).chunk(2, 1)
    hidden = torch.nn.functional.silu(gate) * linear * weights.flatten()[visits, None].to(x.dtype)
    return torch._grouped_mm(hidden, down, ends)[visits.argsort().view(chosen.shape)].sum(1)


def _trained(layer: Callable[..., Array], chosen: Array, *floats: Array) -> Any:
    """The layer with its four gradients. The tokens serve as its cotangent too."""
    out, pullback = jax.vjp(functools.partial(layer, chosen), *floats)
    return out, pullback(floats[0])


def _torch_trained(chosen: Any, *floats: Any) -> Any:
    leaves = [x.detach().requires_grad_() for x in floats]
    return torch.autograd.grad(_torch_layer(chosen, *leaves), leaves, floats[0])


def _has_torch_peer(*widths: int) -> bool:
    return jax.default_backend() == "gpu" and all(width % 8 == 0 for width in widths)


def layer_forward(rng: Generator, shape: Shape, k: int, experts: int, load: str = "uneven") -> Work:
    tokens, width, hidden = shape
    chosen, x = chosen_experts(rng, tokens, k, experts, load), data.random(rng, (tokens, width), "bf16") / 3
    matrices = _matrices(rng, experts, width, 2 * hidden), _matrices(rng, experts, hidden, width)
    ways: Ways = {"loop": functools.partial(_our_layer, jax_gatherops.reference)}
    if 2 * tokens * k * experts * max(width, 2 * hidden) <= _MAX_DENSE_BYTES:
        ways["ragged_dot"] = _plain_layer
    return Work(
        (chosen, x, gate_weights(rng, tokens, k), *matrices),
        _our_layer,
        ways,
        {"grouped_mm": _torch_layer} if _has_torch_peer(width, hidden) else {},
        tolerance=_TOLERANCE,
        shows_memory=True,
        flops=6 * tokens * k * width * hidden,
    )


def layer_train(rng: Generator, shape: Shape, k: int, experts: int, load: str = "uneven") -> Work:
    work = layer_forward(rng, shape, k, experts, load)
    work.ours = lambda ops, *args: _trained(functools.partial(_our_layer, ops), *args)
    work.jax = {name: functools.partial(_trained, way) for name, way in work.jax.items()}
    work.torch = dict.fromkeys(work.torch, _torch_trained)
    work.flops *= 3
    return work


def unchanged_layer(rng: Generator, shape: Shape, k: int, experts: int) -> Work:
    """Training a layer in plain JAX, as it stands and under ``accelerate``."""
    work, as_written = layer_train(rng, shape, k, experts), functools.partial(_trained, _plain_layer)
    work.ours = lambda ops, *args: ops.accelerate(as_written)(*args)
    work.jax, work.torch = {"as_written": as_written}, {}
    return work


def _pallas(x: Array, matrices: Array, sizes: Array) -> Array:
    """JAX's own kernel for Hopper. It has no default tiles, and these are not tuned to a row."""
    from jax.experimental.pallas.ops.gpu import ragged_dot_mgpu

    tiles: dict[str, Any] = {
        "block_m": 128,
        "block_n": 128,
        "block_k": 64,
        "max_concurrent_steps": 4,
        "grid_block_n": 8,
    }
    return ragged_dot_mgpu.ragged_dot(x, matrices, group_sizes=sizes, **tiles)


def ragged_dot(rng: Generator, shape: Shape, experts: int, load: str = "uneven") -> Work:
    rows, width, columns = shape
    sizes = jnp.bincount(chosen_experts(rng, rows, 1, experts, load).ravel(), length=experts).astype(np.int32)
    ways: Ways = {"loop": jax_gatherops.reference.ragged_dot}
    if 2 * rows * experts * width <= _MAX_DENSE_BYTES:
        ways["ragged_dot"] = lax.ragged_dot
    is_hopper = getattr(jax.devices()[0], "compute_capability", None) == "9.0"
    pallas = jax.jit(_pallas) if is_hopper and width % 64 == columns % 128 == 0 else None
    args = data.random(rng, (rows, width), "bf16"), _matrices(rng, experts, width, columns), sizes
    return Work(
        args,
        lambda ops, *args: ops.ragged_dot(*args),
        ways,
        {
            "grouped_mm": lambda x, matrices, sizes: torch._grouped_mm(
                x, matrices, sizes.cumsum(0, dtype=torch.int32)
            )
        }
        if _has_torch_peer(width, columns)
        else {},
        specialists=lambda: {"pallas.ragged_dot": functools.partial(pallas, *args)} if pallas else {},
        tolerance=_TOLERANCE,
        shows_memory=True,
        flops=2 * rows * width * columns,
    )
