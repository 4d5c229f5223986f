"""How accelerate gets between JAX and XLA. Whatever relies on JAX's unpromised internals for that is here.

Accelerated code is traced as usual, under one entry of XLA metadata: the *mark*. JAX stores the metadata in
each equation, keeps it through every transformation and includes it in the keys of its caches, so libraries
see nothing new. Later, JAX lowers each jaxpr of a program with one function, ``jaxpr_subcomp``. The hook
wraps that function. It rewrites marked equations and takes their mark off, and leaves other jaxprs untouched.
"""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters import mlir

from jax_gatherops._src.accelerate import report
from jax_gatherops._src.accelerate.rewrite import rewrite

_MARK = "gatherops_accelerate"

#: These pass the mark on to their jaxprs, which may have been traced before the accelerated code began.
_CONTAINERS = {
    "checkpoint",
    "closed_call",
    "cond",
    "custom_jvp_call",
    "custom_vjp_call",
    "eval_jaxpr",
    "jit",
    "remat2",
    "scan",
    "shard_map",
    "while",
}


def marking() -> contextlib.AbstractContextManager[None]:
    """Marks the equations that this thread traces meanwhile."""
    _install()
    return set_xla_metadata(**{_MARK: "on"})


def _unmarking() -> contextlib.AbstractContextManager[None]:
    return set_xla_metadata(**{_MARK: None})


@functools.cache
def _install() -> None:
    try:
        original = mlir.jaxpr_subcomp
        home = inspect.getmodule(original)
        if list(inspect.signature(original).parameters)[:2] != ["ctx", "jaxpr"]:
            raise TypeError("jaxpr_subcomp has other parameters")
        setattr(home, original.__name__, functools.partial(_lower, original))
    except (AttributeError, TypeError) as error:
        _give_up(error)


def _give_up(error: Exception) -> None:
    warnings.warn(
        f"accelerate leaves this program to XLA, because it does not understand jax {jax.__version__}: "
        f"{error!r}. A newer jax_gatherops may.",
        RuntimeWarning,
        stacklevel=1,
    )


def _lower(
    original: Callable[..., Any], ctx: mlir.ModuleContext, jaxpr: Jaxpr, *args: Any, **kwargs: Any
) -> Any:
    with contextlib.ExitStack() as stack:
        try:
            # A jaxpr that is lowered in accelerated code is accelerated as a whole, as in a call outside jit.
            is_inside = bool(jaxpr.eqns) and _is_marked(type(jaxpr.eqns[0].ctx)())
            marked = [is_inside or _is_marked(eqn.ctx) for eqn in jaxpr.eqns]
            if any(marked):
                eqns = [_unmarked(eqn) if is_marked else eqn for eqn, is_marked in zip(jaxpr.eqns, marked)]
                stack.enter_context(_unmarking())  # the code that takes an op's place is not rewritten again
                stack.enter_context(report.inside(jaxpr))
                candidates = [eqn for eqn, is_marked in zip(eqns, marked) if is_marked]
                jaxpr = rewrite(ctx, jaxpr.replace(eqns=eqns), candidates)
        except Exception as error:
            _give_up(error)
        return original(ctx, jaxpr, *args, **kwargs)


def _is_marked(context: Any) -> bool:
    return _MARK in (context.xla_metadata or ())


@functools.lru_cache
def _context_like(context: Any, marked: bool) -> Any:
    """A new context of an equation takes its values from JAX's current settings."""
    current = type(context)().xla_metadata or {}
    without_current = set_xla_metadata(**dict.fromkeys(current))
    with without_current, context.manager, marking() if marked else _unmarking():
        return type(context)()


def _unmarked(eqn: JaxprEqn) -> JaxprEqn:
    """XLA gets no mark, so a program in which nothing is replaced compiles to the same code as before."""
    params = eqn.params
    if eqn.primitive.name in _CONTAINERS:
        params = {name: _marked(value) for name, value in params.items()}
    return eqn.replace(ctx=_context_like(eqn.ctx, False), params=params)


def _marked(value: Any) -> Any:
    """A parameter of an equation, with all the equations of its jaxprs marked."""
    if type(value) is tuple:
        return tuple(map(_marked, value))
    if all(_is_marked(eqn.ctx) for eqn in getattr(value, "eqns", ())):
        return value
    if not isinstance(value, Jaxpr):  # before jax 0.11, ClosedJaxpr is a class of its own
        return value.replace(jaxpr=_marked(value.jaxpr))
    return value.replace(eqns=[eqn.replace(ctx=_context_like(eqn.ctx, True)) for eqn in value.eqns])
