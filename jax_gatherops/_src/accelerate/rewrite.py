"""Puts the stand-ins into the jaxprs that a primitive holds. No equation is traced again."""

import os
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, DropVar, Jaxpr, JaxprEqn, Primitive

from jax_gatherops._src.accelerate.report import Site, report
from jax_gatherops._src.accelerate.stand_ins import STAND_INS, Hints

#: The primitives whose jaxprs XLA compiles as ordinary code. A Pallas kernel, for one, is no such code.
_CONTAINERS = {
    "checkpoint",
    "closed_call",
    "cond",
    "custom_jvp_call",
    "custom_lin",
    "custom_linear_solve",
    "custom_vjp_call",
    "custom_vmap_call",
    "eval_jaxpr",
    "jit",
    "remat2",
    "remat_opt",
    "scan",
    "shard_map",
    "while",
}
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep


def _hints(eqn: JaxprEqn, iotas: dict[Any, int]) -> Hints:
    def holds_positions(operand: Any) -> bool:
        axis, dtype = eqn.params.get("dimension"), operand.aval.dtype
        is_iota = axis is not None and iotas.get(id(operand)) == axis
        return is_iota and jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize >= 4

    return Hints(
        tuple(i for i, operand in enumerate(eqn.invars) if holds_positions(operand)),
        tuple(i for i, result in enumerate(eqn.outvars) if isinstance(result, DropVar)),
    )


class Rewriter:
    """``accelerate`` is given, so that derivative rules, which JAX traces later, can run under it."""

    def __init__(self, accelerate: Callable[[Callable[..., Any]], Callable[..., Any]]):
        # JAX caches what it compiles by a jaxpr's identity, so one jaxpr must always give the same one.
        self._known: weakref.WeakKeyDictionary[Any, tuple[Any, list[Site]]] = weakref.WeakKeyDictionary()

        @linear_util.transformation2
        def rule(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            sites: list[Site] = []
            results = accelerate(f)(*args, **kwargs)
            if isinstance(results, tuple) and results and isinstance(results[0], Jaxpr | ClosedJaxpr):
                results = self._value(results[0], sites), *results[1:]  # a rule inside a jaxpr makes a jaxpr
            report(sites)
            return results

        self.rule = rule

    def params(self, primitive: Primitive, params: dict[str, Any], sites: list[Site]) -> dict[str, Any]:
        """Returns ``params`` itself if nothing changes, and adds the sorts that it finds to ``sites``."""
        if primitive.name not in _CONTAINERS:
            return params
        rewritten = {name: self._value(value, sites) for name, value in params.items()}
        return params if all(rewritten[name] is params[name] for name in params) else rewritten

    def _value(self, value: Any, sites: list[Site]) -> Any:
        if isinstance(value, linear_util.WrappedFun):
            return self.rule(value)
        if isinstance(value, tuple) and any(isinstance(v, Jaxpr | ClosedJaxpr) for v in value):
            items = [self._value(v, sites) for v in value]
            is_same = all(new is old for new, old in zip(items, value))
            return value if is_same else getattr(type(value), "_make", tuple)(items)
        if not isinstance(value, Jaxpr | ClosedJaxpr):
            return value
        if value not in self._known:
            found: list[Site] = []
            rewritten = self._jaxpr(value, found)
            self._known[value] = (
                None if rewritten is value else rewritten,
                found,
            )  # a key must not hold itself
        rewritten, found = self._known[value]
        sites += found
        return rewritten or value

    def _jaxpr(self, jaxpr: Any, sites: list[Site]) -> Any:
        if not isinstance(jaxpr, Jaxpr):  # before jax 0.11, ClosedJaxpr is a class of its own
            inner = self._value(jaxpr.jaxpr, sites)
            return jaxpr if inner is jaxpr.jaxpr else jaxpr.replace(jaxpr=inner)
        # JAX traces its own functions once for all callers, so their lines are those of the first caller.
        is_shared = (jaxpr.debug_info.func_filename or "").startswith(_JAX_FOLDER)
        eqns, iotas = [], {}
        for eqn in jaxpr.eqns:
            found: list[Site] = []
            if eqn.primitive is lax.iota_p:
                iotas[id(eqn.outvars[0])] = eqn.params["dimension"]
            elif eqn.primitive in STAND_INS:
                params = {**eqn.params, "hints": _hints(eqn, iotas)}
                found.append(Site(eqn.primitive.name, [v.aval for v in eqn.invars], params, None))
                eqn = eqn.replace(primitive=STAND_INS[eqn.primitive], params=params)
            elif (params := self.params(eqn.primitive, eqn.params, found)) is not eqn.params:
                eqn = eqn.replace(params=params)
            sites += (s if s.source or is_shared else s._replace(source=eqn.source_info) for s in found)
            eqns.append(eqn)
        return jaxpr if all(new is old for new, old in zip(eqns, jaxpr.eqns)) else jaxpr.replace(eqns=eqns)
