"""A JAX trace that hands every primitive on to the trace below it, with stand-ins for the sorts.

It has no tracers, so the function sees the very values that it would see without it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend import linear_util
from jax.extend.core import Primitive, set_current_trace, take_current_trace
from jax.interpreters import ad, batching

from jax_gatherops._src.accelerate.report import Site, report
from jax_gatherops._src.accelerate.rewrite import Rewriter
from jax_gatherops._src.accelerate.stand_ins import STAND_INS, Hints

P = ParamSpec("P")
T = TypeVar("T")

_NO_HINTS = Hints()


class _Intercepting(jax.core.Trace):
    def __init__(self, below: Any, hints: Hints):
        super().__init__()
        self._below, self._hints = below, hints
        self.requires_low = False  # the trace below decides

    def __getattr__(self, name: str) -> Any:
        return getattr(self._below, name)

    def stage_value(self, value: Any) -> Any:
        return self._below.stage_value(value)

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], /) -> Any:
        avals = [jax.typeof(x) for x in args]
        sites: list[Site] = []
        if primitive in STAND_INS:
            params = {**params, "hints": self._hints}
            sites.append(Site(primitive.name, avals, params, None))
            primitive = STAND_INS[primitive]
        else:
            params = _rewriter.params(primitive, params, sites)
        report(sites)
        if primitive.is_high(*avals, **params) and self._below.requires_low:
            with set_current_trace(self):  # it expands into other primitives, which may be sorts
                return primitive.to_lojax(*args, **params)
        return primitive.bind_with_trace(self._below, args, avals, params)


def _passing_functions(method: str) -> Callable[..., Any]:
    """For the primitives that come with Python functions, which the trace below calls now or later."""

    def wrap(arg: Any) -> Any:
        if isinstance(arg, linear_util.WrappedFun):
            return _rewriter.rule(arg)
        return _intercepted(arg) if callable(arg) else arg

    def process(self: _Intercepting, primitive: Primitive, *args: Any, **params: Any) -> Any:
        return getattr(self._below, method)(primitive, *map(wrap, args), **params)

    return process


for _method in ("process_call", "process_custom_jvp_call", "process_custom_vjp_call", "process_shard_map"):
    setattr(_Intercepting, _method, _passing_functions(_method))


def _intercepted(f: Callable[P, T], hints: Hints = _NO_HINTS) -> Callable[P, T]:
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with take_current_trace() as below:
            trace = (
                below
                if isinstance(below, _Intercepting) and hints == below._hints
                else _Intercepting(below, hints)
            )
            with set_current_trace(trace):
                return f(*args, **kwargs)

    return run


_rewriter = Rewriter(_intercepted)


def _with_stand_ins(rule: Callable[..., Any], *args: Any, hints: Hints, **params: Any) -> Any:
    return _intercepted(rule, hints)(*args, **params)


# JAX's own rules give JAX's bits. Both keep the numbers of the operands, so the hints still hold.
for _original, _stand_in in STAND_INS.items():
    for _rules in (ad.primitive_jvps, batching.fancy_primitive_batchers):
        _rules[_stand_in] = functools.partial(_with_stand_ins, _rules[_original])


def accelerate(f: Callable[P, T]) -> Callable[P, T]:
    """``f`` with every ``lax.sort`` and ``lax.top_k`` in it on the kernels, wherever they are.

    That reaches ``jnp.sort``, ``argsort``, ``median``, ``quantile``, ``unique``, ``random.permutation`` and
    more, in other libraries, nested ``jit``, loops, branches and custom derivative rules. Results keep their
    bits, types and shardings. What the kernels do not take, or would run slower, stays with XLA; the
    ``jax_gatherops`` logger says which, at level INFO.

    Args:
      f: any function. Its arguments and results pass through unchanged.

    >>> medians = jax.jit(go.accelerate(lambda x: jnp.median(x, axis=1)))
    >>> print(medians(jnp.arange(2000.0).reshape(2, 1000)))
    [ 499.5 1499.5]
    """
    if not callable(f):
        raise TypeError(f"accelerate: f is a {type(f).__name__}; expected a function")
    return functools.wraps(f, updated=())(_intercepted(f))
