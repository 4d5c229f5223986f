"""The one factory of primitives: abstract eval, batching and lowering, all from an op's signature.

Each level of vmap puts a dimension in front of every operand, of size 1 where the operand is not mapped.
The parameter ``vmap_rank`` counts them.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from jax_gatherops._src.core import custom_call, in_place, marks, moves, platforms, sharding
from jax_gatherops._src.core.signature import Signature


def lower_fun(f: Callable[..., Sequence[Array]]) -> Callable[..., Any]:
    """``mlir.lower_fun``, also for 64-bit values from an ``enable_x64`` block that has ended by now."""

    def lower(ctx: Any, *values: Any, **params: Any) -> Any:
        dtypes = [a.dtype for a in (*ctx.avals_in, *ctx.avals_out)]
        would_narrow = any(jax.dtypes.canonicalize_dtype(d, allow_extended_dtype=True) != d for d in dtypes)
        with jax.enable_x64(True) if would_narrow else contextlib.nullcontext():
            return mlir.lower_fun(f)(ctx, *values, **params)

    return lower


class Op:
    """A primitive with a handler on CPU and CUDA.

    Args:
      target: the handler's name.
      name: the public function to name in errors.
      signature: describes a call, given the operands' shapes and dtypes without vmap, and the parameters.
      oracle: computes the list of results in pure ``jnp``, given the same.
      optional: the names of operands that may be ``None``. All three get them by keyword. The primitive has
        those that are there after the others, and a parameter of each name that says whether it is.
    """

    def __init__(
        self,
        target: str,
        name: str,
        signature: Callable[..., Signature],
        oracle: Callable[..., Sequence[Array]],
        optional: Sequence[str] = (),
    ):
        self._target, self._name, self._describe, self._oracle = target, name, signature, oracle
        self._optional = optional
        #: Whether, with a fill of zero, it is linear in the operands at some positions, among so many.
        self.is_linear_in: Callable[[list[int], int], bool] = lambda positions, count: False
        self.primitive = p = Primitive(target.rsplit("_", 1)[0])
        p.multiple_results = True
        p.def_impl(functools.partial(xla.apply_primitive, p))
        p.def_abstract_eval(self._abstract_eval)
        batching.fancy_primitive_batchers[p] = self._batch
        mlir.register_lowering(p, lower_fun(self._vmapped_oracle))
        for platform in ("cpu", "cuda"):
            mlir.register_lowering(p, functools.partial(self._lower, platform), platform=platform)

    def bind(self, *operands: Array, vmap_rank: int = 0, **params: Any) -> list[Array]:
        """Runs the op on its kernel."""
        return self._run(self.primitive.bind, operands, vmap_rank, params)

    def plain(self, *operands: Array, vmap_rank: int = 0, **params: Any) -> list[Array]:
        """Runs the op in pure ``jnp``."""
        return self._run(self._vmapped_oracle, operands, vmap_rank, params)

    def unsplit(self) -> "Op":
        """The same op without its ``Signature.split``, which is what runs on the parts."""

        def describe(*operands: Any, **params: Any) -> Signature:
            return dataclasses.replace(self._describe(*operands, **params), split=None)

        return Op(self._target, self._name, describe, self._oracle, self._optional)

    def _run(
        self, f: Callable[..., list[Array]], operands: Sequence[Array], vmap_rank: int, params: dict[str, Any]
    ) -> list[Array]:
        """Gives ``f`` the primitive's operands and parameters. A rule may pass those on as they are."""
        named = {name: params[name] for name in self._optional if not isinstance(params[name], bool)}
        operands = [*operands, *(x for x in named.values() if x is not None)]
        params = params | {name: x is not None for name, x in named.items()}
        describe = functools.partial(self._signature, vmap_rank=vmap_rank, params=params)

        def local(*operands: Array) -> list[Array]:
            signature = describe([jax.typeof(x) for x in operands])
            return f(*sharding.align(self._name, signature, operands), vmap_rank=vmap_rank, **params)

        def is_linear(positions: list[int]) -> bool:
            return not any(params.get("fill", b"")) and self.is_linear_in(positions, len(operands))

        return marks.carry(self._name, local, is_linear, describe, operands)

    def _by_name(self, f: Callable[..., Any], operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """Calls ``f`` with the optional operands as keywords."""
        required = list(operands)
        named = {name: required.pop() if params[name] else None for name in reversed(self._optional)}
        return f(*required, **params | named)

    def _signature(self, avals: Sequence[ShapedArray], vmap_rank: int, params: dict[str, Any]) -> Signature:
        cores = [jax.ShapeDtypeStruct(a.shape[vmap_rank:], a.dtype, weak_type=a.weak_type) for a in avals]
        signature = self._by_name(self._describe, cores, params)
        attributes = signature.attributes | {name: params[name] for name in self._optional}
        return dataclasses.replace(signature, attributes=attributes).under_vmap(self._name, avals, vmap_rank)

    def _abstract_eval(self, *avals: ShapedArray, vmap_rank: int, **params: Any) -> list[ShapedArray]:
        return sharding.Placement(self._signature(avals, vmap_rank, params), avals).results()

    def _batch(
        self,
        axis_data: Any,
        operands: Sequence[Array],
        dims: Sequence[int | None],
        *,
        vmap_rank: int,
        **params: Any,
    ) -> tuple[list[Array], list[int | None]]:
        if all(d is None for d in dims):
            results = self.primitive.bind(*operands, vmap_rank=vmap_rank, **params)
            return results, [None] * len(results)
        fronted = [
            lax.expand_dims(x, [0]) if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(operands, dims)
        ]
        results = self.bind(*fronted, vmap_rank=vmap_rank + 1, **params)
        return results, [0] * len(results)

    def _vmapped_oracle(self, *operands: Array, vmap_rank: int, **params: Any) -> list[Array]:
        def run(rank: int, *arrays: Array) -> list[Array]:
            if rank == 0:
                return list(self._by_name(self._oracle, arrays, params))
            shared = [x.shape[0] == 1 for x in arrays]
            mapped = jax.vmap(
                functools.partial(run, rank - 1),
                tuple(None if s else 0 for s in shared),
                axis_size=1 if all(shared) else None,
            )
            return mapped(*(x[0] if s else x for x, s in zip(arrays, shared)))

        results = self._abstract_eval(*map(jax.typeof, operands), vmap_rank=vmap_rank, **params)
        strong = [moves.with_weak_type(x, False) for x in operands]
        values = sharding.with_result_shardings(functools.partial(run, vmap_rank), results)(*strong)
        return [moves.with_weak_type(x, aval.weak_type) for x, aval in zip(values, results)]

    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        # With an empty operand or result, what is left is a constant.
        if not platforms.has_kernels(platform) or any(0 in a.shape for a in (*ctx.avals_in, *ctx.avals_out)):
            return lower_fun(self._vmapped_oracle)(ctx, *values, vmap_rank=vmap_rank, **params)

        signature = self._signature(ctx.avals_in, vmap_rank, params)
        devices = custom_call.partitioned_devices(ctx.module_context)
        parts = sharding.Placement(signature, ctx.avals_in).parts(devices)
        if parts > 1 and signature.split and signature.split.in_parts:
            in_parts = functools.partial(signature.split.in_parts, parts)
            return lower_fun(sharding.with_result_shardings(in_parts, ctx.avals_out))(ctx, *values)
        if platform == "cuda":
            signature = custom_call.with_scratch(self._name, signature)

        # XLA's partitioner forgets that a call is in place. Explicit mesh axes can do without a partitioner,
        # and automatic ones get ours.
        mesh, is_in_place_on_mesh = ctx.avals_out[0].sharding.mesh, signature.in_place and devices > 1
        if is_in_place_on_mesh and not mesh.explicit_axes and in_place.is_possible(ctx):
            return in_place.lower(ctx, self._target, signature, values)

        def call(*operands: Array) -> list[Array]:
            if is_in_place_on_mesh and mesh.explicit_axes:
                return jax.shard_map(
                    functools.partial(self.primitive.bind, vmap_rank=vmap_rank, **params),
                    mesh=mesh,
                    in_specs=tuple(a.sharding.spec for a in ctx.avals_in),
                    out_specs=[a.sharding.spec for a in ctx.avals_out],
                    axis_names=set(mesh.explicit_axes),
                    check_vma=False,
                )(*operands)
            return custom_call.call(self._target, signature, operands, devices, len(ctx.avals_out))

        return lower_fun(call)(ctx, *values)


class Composite(Op):
    """An op without a handler. It exists to give its oracle, which may bind other ops, derivative rules."""

    def _lower(self, platform: str, ctx: Any, *values: Any, vmap_rank: int, **params: Any) -> Any:
        return lower_fun(self._vmapped_oracle)(ctx, *values, vmap_rank=vmap_rank, **params)
