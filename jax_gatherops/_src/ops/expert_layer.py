"""expert_layer: route, dispatch, two grouped matmuls around an activation, and combine."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_gatherops._src.core.arguments import Checks, Data
from jax_gatherops._src.core.moves import widened
from jax_gatherops._src.core.primitive import Composite, Op
from jax_gatherops._src.core.public import Run, public, using
from jax_gatherops._src.core.signature import Labels, Scratch, Signature
from jax_gatherops._src.ops.experts import combine, dispatch
from jax_gatherops._src.ops.ragged_dot import multiply
from jax_gatherops._src.ops.route import as_int32, checked_routing, plan
from jax_gatherops._src.shared.grouped import has_kernel


@functools.partial(jax.checkpoint, prevent_cse=False)
def _weighted_swiglu(products: list[Array], weights: Array) -> Array:
    """The backward pass computes it again, and so keeps nothing in float32."""
    gate, linear = products if len(products) == 2 else jnp.split(products[0], 2, 1)
    return _weighted(jax.nn.silu(widened(gate)) * widened(linear), weights).astype(linear.dtype)


def _weighted(rows: Array, weights: Array) -> Array:
    wide = widened(rows)
    return (wide * weights.astype(wide.dtype)[:, None]).astype(rows.dtype)


def _without_empty_rows(rows: Array, visits: Array) -> Array:
    """Fills them with 1, 2, 1, 2. A norm of zeros would give an activation's weights a NaN gradient."""
    filler = 1 + jnp.arange(rows.shape[1], dtype=jnp.int32)[None] % 2
    return jnp.where(visits[:, None] >= 0, rows, filler.astype(rows.dtype))


def _in_steps(
    run: Run,
    activation: Any,
    x: Array,
    experts: Array,
    weights: Array,
    up: Array,
    down: Array,
    *,
    linear: Array | None,
    first_expert: Array | None,
    capacity: int,
) -> Array:
    """``up`` is the gate alone if there is a ``linear``.

    The weights scale the hidden rows, so that their gradient needs none of the experts' outputs. float16 has
    too small a range for that, and leaves them to ``combine``.
    """
    routes = plan(
        run, experts, first_expert=first_expert, num_experts=down.shape[0], capacity=capacity, align=1
    )
    rows = using(run, dispatch)(x, routes)
    products = [multiply(run, rows, up, routes.sizes) for up in (up, linear) if up is not None]
    weighs_last = products[0].dtype == jnp.float16
    row_weights = using(run, dispatch)(
        jnp.ones_like(weights.ravel()) if weighs_last else weights.ravel(),
        routes._replace(slots=routes.slots.reshape(-1, 1)),
    )
    if activation is None:
        hidden = _weighted_swiglu(products, row_weights)
    else:
        check, shape = Checks("expert_layer"), (rows.shape[0], down.shape[1])
        hidden = check.floats(
            "activation's result", activation(_without_empty_rows(products[0], routes.visits))
        )
        check.shape(
            hidden.shape == shape,
            "activation's result",
            hidden,
            f"{shape}, a row of H as in down for each row",
        )
        hidden = _weighted(hidden, row_weights)
    return using(run, combine)(
        multiply(run, hidden, down, routes.sizes), routes, weights if weighs_last else None
    )


def _decode(
    x: Array,
    experts: Array,
    weights: Array,
    up: Array,
    down: Array,
    *,
    linear: Array | None,
    first_expert: Array | None,
    capacity: int,
) -> Signature:
    tokens, visits, of_up = ("token", "width"), ("token", "choice"), ("group", "width", "up")
    operands: list[Labels] = [tokens, visits, visits, of_up, ("group", "hidden", "width")]
    operands += [labels for labels, own in ((of_up, linear), ((), first_expert)) if own is not None]
    scratch = Scratch("expert_decode", (*experts.shape, x.shape[1], down.shape[1]))
    return Signature(operands, [(tokens, x.dtype)], {"capacity": capacity}, scratch=[scratch], weak=())


class _Decode(Op):
    """Two kernels for the whole layer. Its oracle, the layer in steps, serves other platforms and vmap."""

    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        way = Op if vmap_rank == 0 and has_kernel(platform, ctx.avals_out[0].dtype) else Composite
        return way._lower(self, platform, ctx, *values, vmap_rank=vmap_rank, **params)


DECODE = _Decode(
    "gatherops_expert_decode_v1",
    "expert_layer",
    _decode,
    lambda *operands, **params: [_in_steps(Op.bind, None, *operands, **params)],
    optional=["linear", "first_expert"],
)


def _decoding_pays(x: Array, experts: Array, matrices: list[Array]) -> bool:
    """Those kernels read a matrix once for each visit, so few visits may share an expert."""
    if any(map(jax.export.is_symbolic_dim, (*experts.shape, *matrices[0].shape))):
        return False
    is_few = experts.size <= 32 and (len(x) == 1 or 4 * experts.size <= len(matrices[0]))
    return is_few and x.dtype.itemsize == 2 and all(m.dtype == x.dtype for m in matrices)


@functools.partial(jax.jit, static_argnums=0, static_argnames="capacity", inline=True)
def _swiglu_layer(
    run: Run, *operands: Array, linear: Array | None, first_expert: Array | None, capacity: int
) -> Array:
    def in_steps(operands: Any, optional: Any) -> Array:
        return _in_steps(run, None, *operands, **optional, capacity=capacity)

    @jax.custom_jvp
    def decode(operands: Any, optional: Any) -> Array:
        x, experts, weights, up, down = operands
        experts, first = as_int32(experts, optional["first_expert"], len(down))
        operands = x, experts, weights.astype(jnp.float32), up, down
        return DECODE.bind(*operands, linear=optional["linear"], first_expert=first, capacity=capacity)[0]

    decode.defjvp(functools.partial(jax.jvp, in_steps))
    x, experts, _, *matrices = (a for a in (*operands, linear) if a is not None)
    way = decode if run is Op.bind and _decoding_pays(x, experts, matrices) else in_steps
    return way(operands, {"linear": linear, "first_expert": first_expert})


def _checked_ups(check: Checks, up: Any, down: Array, is_swiglu: bool) -> tuple[Array, Array | None]:
    groups, hidden, width = down.shape
    if is_swiglu and isinstance(up, tuple | list) and len(up) == 2 and check.floats("up[0]", up[0]).ndim == 3:
        ups = [check.floats(f"up[{i}]", part) for i, part in enumerate(up)]
        for i, part in enumerate(ups):
            check.shape(
                part.shape == (groups, width, hidden),
                f"up[{i}]",
                part,
                f"[E, D, H] = {groups, width, hidden}",
            )
        return ups[0], ups[1]
    up = check.floats("up", up)
    if is_swiglu:
        check.shape(
            up.shape == (groups, width, 2 * hidden), "up", up, f"[E, D, 2 H] = {groups, width, 2 * hidden}"
        )
    else:
        check.shape(
            up.ndim == 3 and up.shape[:2] == (groups, width),
            "up",
            up,
            f"[E, D, ...], E, D = {groups}, {width}",
        )
    return up, None


@public
def expert_layer(
    run: Run,
    x: Data,
    experts: Data,
    weights: Data,
    up: Data | tuple[Data, Data],
    down: Data,
    *,
    activation: Callable[[Array], Array] | None = None,
    capacity: int | None = None,
    first_expert: Data = 0,
) -> Array:
    """A mixture of experts: the weighted sum of ``activation(x @ up[e]) @ down[e]`` over a token's experts.

    Up to rounding it is :func:`route`, :func:`dispatch`, :func:`ragged_dot`, the activation, another
    :func:`ragged_dot` and :func:`combine`, with their rules. It is differentiable in all its floats, and
    reads no matrix of an expert that nobody chose.

    Args:
      x: floats ``[N, D]``.
      experts: integers ``[N, k]``, each token's chosen experts.
      weights: real numbers ``[N, k]``.
      up: for SwiGLU, ``[E, D, 2 H]`` with the gate first, or a pair ``(gate, linear)`` of ``[E, D, H]``.
        Otherwise ``[E, D, ...]``, as wide as the activation's argument.
      down: ``[E, H, D]``.
      activation: gets the rows' products with ``up``, and acts on each row alone. ``None`` is SwiGLU,
        ``silu(gate) * linear``.
      capacity: how many visits an expert keeps. ``None`` keeps all.
      first_expert: the id of the expert ``up[0]``, which may be traced. Visits to other experts add nothing.

    Returns:
      ``[N, D]``.

    >>> up, down = jnp.array([[[1.0]], [[2.0]]]), jnp.array([[[1.0]], [[10.0]]])
    >>> print(go.expert_layer([[3.0]], [[0, 1]], [[1.0, 0.5]], up, down, activation=jax.nn.relu))
    [[33.]]
    """
    check = Checks("expert_layer")
    x, weights, down = check.floats("x", x), check.real("weights", weights), check.floats("down", down)
    check.shape(x.ndim == 2, "x", x, "[N, D]")
    check.shape(
        down.ndim == 3 and down.shape[2] == x.shape[1], "down", down, f"[E, H, D], D = {x.shape[1]} as in x"
    )
    if activation is not None and not callable(activation):
        raise TypeError(check.message("activation", f"is {activation!r}", "a function, or None for SwiGLU"))
    up, linear = _checked_ups(check, up, down, activation is None)
    ids, routing = checked_routing(check, experts, down.shape[0], capacity, 1, first_expert)
    check.shape(ids.shape[0] == x.shape[0], "experts", ids, f"[N, k], N = {x.shape[0]} as in x")
    check.shape(weights.shape == ids.shape, "weights", weights, f"{ids.shape}, that of experts")
    operands = x, jnp.asarray(ids), weights, up, down
    options = {"linear": linear, "first_expert": routing["first_expert"], "capacity": routing["capacity"]}
    if activation is None:
        return _swiglu_layer(run, *operands, **options)
    # A function may be a new one in each call, or close over tracers, so it is no static argument of a jit.
    return _in_steps(run, activation, *operands, **options)
