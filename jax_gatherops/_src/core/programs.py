"""Runs a function that calls the user's functions, outside ``jit``, without compiling it for every call.

``jit`` knows a function by its identity. It would compile again for each new lambda, and would not notice
that an old one now reads other weights. So the function is traced on every call, and the *trace* is looked up
among those that were compiled. The arrays that it closed over are arguments of the compiled program.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

T = TypeVar("T")

_MOST_PROGRAMS = 16
_MOST_ELEMENTS_BY_VALUE = 1024

#: The parameters of custom_jvp and custom_vjp that are new objects in each trace, and only serve derivatives.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class _Program(NamedTuple):
    run: Callable[..., list[Array]]
    watchers: list[weakref.ref[ClosedJaxpr]]  # each forgets the program when its target dies


_programs: dict[Hashable, _Program] = {}  # the one that ran last is last


def _is_small(constant: Any) -> bool:
    return not isinstance(constant, Array) and np.size(constant) <= _MOST_ELEMENTS_BY_VALUE


def _describe_constant(constant: Any) -> Hashable:
    """An id stays unique, because the program that is stored under it holds the constant."""
    return np.asarray(constant).tobytes() if _is_small(constant) else id(constant)


def _describe_jaxpr(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def atoms(*variables: Any) -> Hashable:
        return tuple(
            (
                v.aval,
                _describe_constant(v.val) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers)),
            )
            for v in variables
        )

    def parameters(params: dict[str, Any]) -> Hashable:
        is_custom = "call_jaxpr" in params
        return _describe(
            [item for item in params.items() if not (is_custom and item[0] in _DERIVATIVE_RULES)]
        )

    inputs = atoms(*jaxpr.constvars, *jaxpr.invars)
    body = [
        (e.primitive, e.ctx, parameters(e.params), atoms(*e.invars), atoms(*e.outvars)) for e in jaxpr.eqns
    ]
    return inputs, *body, atoms(*jaxpr.outvars)


def _describe(value: Any) -> Any:
    """Two values have equal descriptions only if they compute the same. What is unknown must be identical."""
    if isinstance(value, ClosedJaxpr):
        return _describe_jaxpr(value.jaxpr), *map(_describe_constant, value.consts)
    if isinstance(value, Jaxpr):
        return _describe_jaxpr(value)
    if isinstance(value, tuple | list):
        return type(value), *map(_describe, value)
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if type(value).__name__ == "ClosedRule":  # custom_vmap wraps its rule anew in each trace
        return getattr(value, "rule", value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value


def _detached(value: Any, owners: list[ClosedJaxpr]) -> Any:
    """``value``, with a copy in the place of each inner jaxpr that holds large constants.

    A jitted function's trace holds the weights that the function closes over. The originals, which are added
    to ``owners``, then die with that function, and so tell when a stored program must let go of the weights.
    """
    known = len(owners)
    if isinstance(value, ClosedJaxpr | Jaxpr):
        is_closed = isinstance(value, ClosedJaxpr)
        jaxpr = value.jaxpr if is_closed else value
        params = [{name: _detached(p, owners) for name, p in e.params.items()} for e in jaxpr.eqns]
        if is_closed and not all(map(_is_small, value.consts)):
            owners.append(value)
        if len(owners) > known:
            jaxpr = jaxpr.replace(eqns=[e.replace(params=p) for e, p in zip(jaxpr.eqns, params)])
            return ClosedJaxpr(jaxpr, value.consts) if is_closed else jaxpr
    elif type(value) is tuple:
        return tuple(_detached(item, owners) for item in value)
    return value


def _compiled(jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    key = _describe(jaxpr)
    if (program := _programs.pop(key, None)) is None:
        owners: list[ClosedJaxpr] = []
        run = jax.jit(jaxpr_as_fun(_detached(jaxpr, owners)))
        program = _Program(run, [weakref.ref(owner, lambda _: _programs.pop(key, None)) for owner in owners])
    _programs[key] = program
    for old in list(_programs)[:-_MOST_PROGRAMS]:
        _programs.pop(old, None)
    return program.run


def call_compiled(f: Callable[..., T], *args: Any) -> T:
    """``f(*args)``. Unless that is part of a larger program, it runs as one that is compiled only once."""
    is_staged = isinstance(lax.iota(np.int32, 1), jax.core.Tracer)
    if is_staged or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return f(*args)
    traced, results = jax.make_jaxpr(f, return_shape=True)(*args)
    inputs = [*traced.jaxpr.constvars, *traced.jaxpr.invars]
    jaxpr = ClosedJaxpr(traced.jaxpr.replace(constvars=[], invars=inputs), [])
    operands = [*traced.consts, *jax.tree.leaves(args)]
    run = _compiled(jaxpr)
    if any(isinstance(x, jax.core.Tracer) for x in operands):
        # The stored program may have other derivative rules than this trace.
        run = jax.custom_jvp(run)
        run.defjvp(lambda primals, tangents: jax.jvp(jaxpr_as_fun(jaxpr), primals, tangents))
    return jax.tree.unflatten(jax.tree.structure(results), run(*operands))
