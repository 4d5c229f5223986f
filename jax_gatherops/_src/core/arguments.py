"""The argument checks that several ops share. Each message names the op, the argument, and both sides."""

import dataclasses
import inspect
import itertools
import operator
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from jax_gatherops._src.core import marks
from jax_gatherops._src.core.conversion import Conversion
from jax_gatherops._src.core.conversion import Data as Data
from jax_gatherops._src.core.conversion import Integers as Integers
from jax_gatherops._src.core.conversion import on_host as on_host
from jax_gatherops._src.core.integers import INT32_MAX, in_range
from jax_gatherops._src.core.signature import Dim

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_SORTABLE = {"bool", *_FLOATS, *_INTEGERS}


def is_sortable(x: Any) -> bool:
    return str(x.dtype) in _SORTABLE


def is_key(x: Array) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def is_zero_number(value: Any) -> bool:
    is_number = isinstance(value, int | float | complex | np.generic | np.ndarray | Array)
    return is_number and not isinstance(value, jax.core.Tracer) and np.ndim(value) == 0 and bool(value == 0)


def through_keys(copy: Callable[..., Array], *data: Array) -> Array:
    """Applies a copy op to the words of typed PRNG keys, which are trailing dimensions."""
    if not is_key(data[0]):
        return copy(*data)
    return jax.random.wrap_key_data(copy(*map(jax.random.key_data, data)), impl=jax.random.key_impl(data[0]))


@dataclasses.dataclass(frozen=True)
class Checks(Conversion):
    def warn(self, text: str) -> None:
        """At the line that called into this package."""
        modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(inspect.currentframe()))
        ours = list(itertools.takewhile(lambda module: module.startswith("jax_gatherops."), modules))
        warnings.warn(f"{self.op}: {text}", stacklevel=len(ours) + 1)

    def shape(self, fits: bool, name: str, array: Integers, expected: str) -> None:
        if not fits:
            raise ValueError(self.message(name, f"has shape {array.shape}", expected))

    def copyable(self, name: str, value: Data) -> Array:
        def supported(x: Array) -> bool:
            kind = str(x.dtype)
            return kind in _SORTABLE or kind in ("complex64", "complex128") or "float8" in kind or is_key(x)

        expected = "bool, an integer or float of 8 to 64 bits, complex64, complex128 or PRNG keys"
        return self._data(name, value, supported, expected)

    def sortable(self, name: str, value: Data) -> Array:
        expected = "bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64"
        return self._data(name, value, is_sortable, expected)

    def summable(self, name: str, value: Data) -> Array:
        def supported(x: Array) -> bool:
            return jnp.issubdtype(x.dtype, jnp.inexact) and jax.dtypes.itemsize_bits(x.dtype) >= 8

        return self._data(name, value, supported, "a float of 8 to 64 bits, complex64 or complex128")

    def floats(self, name: str, value: Data) -> Array:
        return self._data(
            name, value, lambda x: str(x.dtype) in _FLOATS, "float16, bfloat16, float32 or float64"
        )

    def real(self, name: str, value: Data) -> Array:
        kinds = jnp.floating, jnp.integer, jnp.bool_
        return self._data(
            name, value, lambda x: any(jnp.issubdtype(x.dtype, k) for k in kinds), "real numbers"
        )

    def integers(self, name: str, value: Data) -> Integers:
        array = self._indices(name, value)
        if isinstance(value, list | tuple) and array.size == 0:
            return array.astype(np.int32)
        if not jnp.issubdtype(array.dtype, jnp.integer):
            raise TypeError(self.message(name, f"has dtype {array.dtype}", "integers"))
        if isinstance(array, Array) and marks.is_unreduced(array):
            raise ValueError(self.message(name, *marks.unreduced_message(array)))
        return array if str(array.dtype) in _INTEGERS else array.astype(np.int8)

    def tokens(self, name: str, value: Data, or_floats: bool = False) -> Array:
        """Integers that are copied, so that each must keep its value."""
        array = self._array(name, value)
        is_empty_list = isinstance(value, list | tuple) and array.size == 0
        if or_floats and not is_empty_list and not jnp.issubdtype(array.dtype, jnp.integer):
            expected = "integers or floats of 8 to 64 bits"
            return self._data(
                name, array, lambda x: str(x.dtype) in _FLOATS or "float8" in str(x.dtype), expected
            )
        return self._on_device(name, self.integers(name, array.astype(np.int32) if is_empty_list else array))

    def saturated(self, name: str, values: Integers, limit: Dim = 0) -> Integers:
        """In a dtype that JAX keeps, with the same place for each value below, in or above ``[0, limit]``."""
        if values.dtype == jax.dtypes.canonicalize_dtype(values.dtype):
            return values
        narrow = np.iinfo(
            np.uint32 if values.min(initial=0) >= 0 and values.max(initial=0) > INT32_MAX else np.int32
        )
        if isinstance(limit, int) and limit > narrow.max < values.max(initial=0):
            raise ValueError(self.message(name, f"holds {values.max()}", "32 bits, or jax_enable_x64"))
        return np.clip(values, max(narrow.min, np.iinfo(values.dtype).min), narrow.max).astype(narrow.dtype)

    def counts(self, name: str, values: np.ndarray) -> None:
        if values.min(initial=0) < 0:
            position = int(np.argmax(values < 0))
            raise ValueError(
                self.message(f"{name}[{position}]", f"is {values.flat[position]}", "no negative count")
            )

    def static_int(self, name: str, value: Any, low: int | None = None, high: Dim | None = None) -> Dim:
        if jax.export.is_symbolic_dim(value):
            return value
        if isinstance(value, jax.core.Tracer):
            raise TypeError(self.message(name, "is traced", "an integer that is not traced"))
        try:
            if isinstance(value, bool) or np.ma.is_masked(value):
                raise TypeError
            number = operator.index(value)
        except TypeError:
            raise TypeError(self.message(name, f"is {value!r}", "an integer")) from None
        if (low is not None and number < low) or (high is not None and number > high):
            bounds = f"at least {low}" if high is None else f"a value from {low} to {high}"
            raise ValueError(self.message(name, f"is {number}", bounds))
        return number

    def axis(self, axis: Any, x: Array) -> int:
        self.shape(x.ndim > 0, "x", x, "at least one axis")
        return self.static_int("axis", axis, -x.ndim, x.ndim - 1) % x.ndim

    def indexable(self, name: str, size: Dim) -> None:
        if isinstance(size, int) and size > INT32_MAX:
            raise ValueError(self.message(name, f"has an axis of {size} elements", "at most 2^31 - 1"))

    def option(self, name: str, value: Any, options: Sequence[Any]) -> None:
        if not isinstance(value, str | bool | np.bool_ | int | None) or value not in options:
            raise ValueError(self.message(name, f"is {value!r}", "one of " + ", ".join(map(repr, options))))

    def element(self, name: str, value: Any, x: Array) -> bytes:
        """The bytes of a scalar as an element of ``x``; for PRNG keys, as each of their words."""
        dtype = np.dtype(np.uint32 if is_key(x) else x.dtype)
        scalar = self._number(name, value, dtype)
        with np.errstate(all="ignore"):
            element = (scalar if dtype.kind == "c" else scalar.real).astype(dtype)
        if jnp.issubdtype(dtype, jnp.inexact) and (dtype.kind == "c" or scalar.dtype.kind != "c"):
            is_held = not np.isnan(element) or np.isnan(scalar)
        else:
            is_held = element.item() == scalar.item()
        if not is_held:
            raise ValueError(self.message(name, f"is {value!r}", f"a value that {dtype} can hold"))
        return element.tobytes()

    def _number(self, name: str, value: Any, dtype: np.dtype) -> np.ndarray:
        if isinstance(value, int) and not -(2**63) <= value < 2**64:  # NumPy would make an object of it
            if not jnp.issubdtype(dtype, jnp.inexact) or abs(value) > sys.float_info.max:
                raise ValueError(self.message(name, f"is {value}", f"a value that {dtype} can hold"))
            return np.asarray(float(value))
        if isinstance(value, jax.core.Tracer):
            raise TypeError(self.message(name, "is traced", "a number that is not traced"))
        is_scalar = isinstance(value, int | float | complex) or getattr(value, "shape", None) == ()
        scalar = self.host_array(name, value) if is_scalar else None
        if scalar is None or not (scalar.dtype == bool or jnp.issubdtype(scalar.dtype, jnp.number)):
            raise TypeError(self.message(name, f"is {value!r}", "one number"))
        return scalar

    def fill(self, value: Any, x: Array, mode: str | None) -> bytes:
        """The ``element`` for ``fill_value``, which only ``mode="fill"`` uses."""
        if mode == "fill":
            return self.element("fill_value", value, x)
        if not is_zero_number(value):
            self.warn(f'fill_value={value!r} is ignored with mode={mode!r}; pass mode="fill" to use it')
        return b""

    def picks(self, ids: Integers, limit: Dim, mode: str | None, lowest: int = 0) -> Integers:
        """Applies ``mode`` to ids, of which those from ``lowest`` to ``limit - 1`` are valid."""
        self.option("mode", mode, (None, "clip", "fill", "raise"))
        expected = f"ids from {lowest} to {limit - 1}"
        checked = mode in (None, "raise")
        host = on_host(ids) if checked and not jax.export.is_symbolic_dim(limit) else None
        if host is not None and (bad := np.argwhere((host < lowest) | (host >= limit))).size:
            raise IndexError(self.message(f"ids{bad[0].tolist()}", f"is {host[tuple(bad[0])]}", expected))
        if limit == 0 and ids.size != 0 and mode != "fill":
            raise ValueError(self.message("ids", "pick from an empty axis", 'no ids, or mode="fill"'))
        ids = self.saturated("ids", ids, limit)
        if host is None and mode == "raise" and ids.size != 0:
            flat = jnp.ravel(ids)
            valid = in_range(jnp.where(flat == lowest, 0, flat) if flat.dtype.kind == "i" else flat, limit)
            first = jnp.argmin(valid)
            message = self.message("ids.flat[{}]", "is {}", expected)
            checkify.check(valid.all(), message, first, flat[first])
        return ids
