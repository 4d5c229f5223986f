"""The public function, and the wrappers that keep a callable what it was: a function, a model or a pytree."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

import jax

from jax_gatherops._src.accelerate.hook import marking

F = TypeVar("F", bound=Callable[..., Any])


class _Accelerated:
    """Stands for a callable object, such as a jitted function. Its methods are accelerated too."""

    __wrapped__: Any

    def __init__(self, f: Any):
        vars(self).update(__wrapped__=f, __doc__=f.__doc__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with marking():
            return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        bind = getattr(type(self.__wrapped__), "__get__", None)
        return self if bind is None or instance is None else _wrap(bind(self.__wrapped__, instance, owner))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        return (
            _wrap(value)
            if callable(value) and getattr(value, "__self__", None) is self.__wrapped__
            else value
        )

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"accelerate({self.__wrapped__!r})"


class _AcceleratedTree(_Accelerated):
    """Has the callable as its only child, and so the same leaves."""


jax.tree_util.register_pytree_with_keys(
    _AcceleratedTree,
    lambda tree: ([(jax.tree_util.GetAttrKey("__wrapped__"), tree.__wrapped__)], None),
    lambda _, children: _AcceleratedTree(*children),
)


def _wrap(f: Any) -> Any:
    if inspect.isfunction(f):
        return _function(f)
    is_tree = not jax.tree_util.all_leaves([f])
    if (is_tree or dataclasses.is_dataclass(f)) and (twin := _twin(f)) is not None:
        return twin
    return _AcceleratedTree(f) if is_tree else _Accelerated(f)


def _twin(model: Any) -> Any:
    """The model as an instance of a subclass whose call is accelerated, or ``None`` if it can have none.

    Flax and Equinox know their modules by type and their parameters by path. Both stay as they are, and the
    twin shares the model's very attributes.
    """
    if any(vars(cls).get("__slots__") for cls in type(model).__mro__):
        return None
    try:
        twin: Any = object.__new__(_subclass(model.__class__))
        object.__setattr__(twin, "__dict__", vars(model))
    except TypeError:
        return None
    keeps_leaves = jax.tree_util.all_leaves([twin]) == jax.tree_util.all_leaves([model])
    return twin if keeps_leaves else None


@functools.cache
def _subclass(cls: Any) -> type:
    entries = {name: getattr(cls, name, None) for name in ("__call__", "lower")}
    methods = {name: _function(f) for name, f in entries.items() if callable(f)}
    # jax.jit hashes what it is given, and a model's own hash may refuse arrays.
    identity = {"__hash__": object.__hash__, "__eq__": object.__eq__}
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    return type(cls)(cls.__name__, (cls,), methods | identity | names)


def _function(f: Callable[..., Any]) -> Callable[..., Any]:
    """Libraries tell methods by their type, and keep flags among a function's attributes."""

    @functools.wraps(f)
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        with marking():
            return f(*args, **kwargs)

    return accelerated


@contextlib.contextmanager
def _block() -> Any:
    with marking():
        yield


@overload
def accelerate(f: F) -> F: ...
@overload
def accelerate(f: None = None) -> contextlib.AbstractContextManager[None]: ...
def accelerate(f: Any = None) -> Any:
    """``f`` with JAX's index ops on the kernels, wherever they are. Without ``f``, a ``with`` block of that.

    That reaches sorts, quantiles, top-k, searches, scans, scatters and ``lax.ragged_dot``, in other
    libraries, nested ``jit``, loops, branches and custom derivative rules. Results keep their types and
    shardings. They keep their bits too, but for the rounding of a scatter's float sums and of
    ``ragged_dot``. What the kernels do not take, or would run slower, stays with XLA; the ``jax_gatherops``
    logger says which, at level INFO.

    Args:
      f: any callable. Its arguments and results pass through unchanged. A model that is a pytree stays one,
        with the same leaves.

    >>> medians = jax.jit(go.accelerate(lambda x: jnp.median(x, axis=1)))
    >>> print(medians(jnp.arange(2000.0).reshape(2, 1000)))
    [ 499.5 1499.5]
    >>> with go.accelerate():
    ...     print(jnp.argsort(-jnp.arange(1000))[:3])
    [999 998 997]
    """
    if f is None:
        return _block()
    if not callable(f):
        raise TypeError(f"accelerate: f is a {type(f).__name__}; expected a function")
    return _wrap(f)
