"""Recognises a computation by its structure, whatever broadcasts, transposes and jits lie between its ops.

``vmap`` adds those, and moves dimensions around. So a ``Term`` follows a value back to the op that computes
it, and keeps track of the dimensions on the way: each has a *label*, which says along which dimension of the
first value it runs.
"""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jax_gatherops._src.accelerate.program import Atom, Equation, Program

Labels = tuple[Hashable, ...]  # a dimension of size 1 has the label None

#: These change no element's value or place.
_IDENTITIES = {"copy", "copy_p", "pvary", "reshard", "stop_gradient"}


@dataclasses.dataclass(frozen=True)
class Scope:
    """A jaxpr, with the values that its arguments stand for."""

    program: Program
    outer: "Scope | None" = None
    arguments: tuple[
        Atom | None, ...
    ] = ()  # in the outer scope; None for one that changes, as a loop's carry

    def enter(self, jaxpr: Any, arguments: Sequence[Atom | None]) -> "Scope":
        return Scope(Program(getattr(jaxpr, "jaxpr", jaxpr)), self, tuple(arguments))

    @property
    def calls(self) -> list[list[int]]:
        """The arguments of each call that leads here, which tell apart the uses of one cached jaxpr."""
        return [*self.outer.calls, list(map(id, self.arguments))] if self.outer else []


class Term:
    """A value in a jaxpr, with a label for each of its dimensions. By default they are 0, 1, 2 and so on."""

    def __init__(self, scope: Scope | Program, atom: Atom, labels: Sequence[Hashable] | None = None):
        self.scope = scope if isinstance(scope, Scope) else Scope(scope)
        self.atom, self.aval = atom, atom.aval
        labels = range(self.aval.ndim) if labels is None else labels
        self.labels: Labels = tuple(
            None if n == 1 else a for a, n in zip(labels, self.aval.shape, strict=True)
        )

    @property
    def eqn(self) -> Equation | None:
        """The equation that computes this very value."""
        return None if isinstance(self.atom, Literal) else self.scope.program.producer(self.atom)

    def _before(self) -> "Term | None":
        """The value from which this one was only moved, broadcast or passed."""
        scope, eqn = self.scope, self.eqn
        if eqn is None:
            passed = dict(zip(map(id, scope.program.jaxpr.invars), scope.arguments)).get(id(self.atom))
            return Term(scope.outer, passed, self.labels) if scope.outer and passed is not None else None
        name, params = eqn.primitive.name, eqn.params
        if name == "jit":
            inner = scope.enter(params["jaxpr"], eqn.invars)
            return Term(inner, inner.program.jaxpr.outvars[eqn.outvars.index(self.atom)], self.labels)
        if len(eqn.invars) != 1:
            return None
        (x,) = eqn.invars
        if name in _IDENTITIES or (name == "convert_element_type" and x.aval.dtype == self.aval.dtype):
            return Term(scope, x, self.labels)
        if name == "broadcast_in_dim":
            return Term(scope, x, [self.labels[d] for d in params["broadcast_dimensions"]])
        if name == "transpose":
            return Term(scope, x, [self.labels[d] for d in np.argsort(params["permutation"])])
        keeps_order = name == "squeeze" or (name == "reshape" and params["dimensions"] is None)
        if keeps_order and [n for n in x.aval.shape if n != 1] == [n for n in self.aval.shape if n != 1]:
            labels = (label for label, n in zip(self.labels, self.aval.shape) if n != 1)
            return Term(scope, x, [None if n == 1 else next(labels) for n in x.aval.shape])
        return None

    @functools.cached_property
    def _trail(self) -> list["Term"]:
        before = self._before()
        return [self, *(before._trail if before else ())]

    @property
    def source(self) -> "Term":
        """The value before all moves."""
        return self._trail[-1]

    @property
    def outermost(self) -> "Term | None":
        """The earliest form of the value that the outermost jaxpr has, and that can be a kernel's operand."""
        forms = (term for term in reversed(self._trail) if term.scope.outer is None)
        return next((term for term in forms if term.scope.program.is_on_mesh(term.atom)), None)

    @property
    def op(self) -> str | None:
        """The name of the primitive that computes the source."""
        eqn = self.source.eqn
        return eqn and eqn.primitive.name

    def operands(self) -> list["Term"]:
        """Those of an elementwise op."""
        source = self.source
        assert source.eqn
        return [Term(source.scope, x, source.labels if x.aval.ndim else ()) for x in source.eqn.invars]

    def constant(self) -> np.ndarray | None:
        """The value of all its elements, if the program states one."""
        atom = self.source.atom
        if isinstance(atom, Literal) and self.source.aval.shape == ():
            return np.asarray(atom.val).astype(self.aval.dtype)
        if self.op == "convert_element_type" and (value := self.operands()[0].constant()) is not None:
            with np.errstate(all="ignore"):
                converted = _cast(value, self.aval.dtype)  # NumPy and XLA may differ where that is not exact
                return converted if _equal(_cast(converted, value.dtype), value) else None
        return None

    @property
    def is_index(self) -> bool:
        """Whether its dtype holds every position along an axis that the kernels take."""
        return self.aval.dtype in (np.int32, np.uint32, np.int64, np.uint64)

    def iota_label(self) -> Hashable:
        """The label along which it counts 0, 1, 2 and so on, or ``None``."""
        source = self.source
        counts = self.op == "iota" and self.is_index
        return source.labels[source.eqn.params["dimension"]] if source.eqn and counts else None

    def is_same(self, other: "Term") -> bool:
        a, b = self.source, other.source
        return a.atom is b.atom and a.labels == b.labels and a.scope.calls == b.scope.calls

    def fits(self, pattern: Any, found: dict[str, "Term"]) -> bool:
        """Whether it is computed as the pattern says.

        A pattern is a number, a name, or a tuple of an elementwise primitive's name and patterns for its
        operands. A name stands for any value, the same one everywhere, and is added to ``found``.
        """
        if isinstance(pattern, str):
            return self.is_same(found.setdefault(pattern, self))
        if not isinstance(pattern, tuple):
            return (value := self.constant()) is not None and _equal(value, pattern)
        if self.op != pattern[0] or len(operands := self.operands()) != len(pattern) - 1:
            return False
        return all(operand.fits(part, found) for operand, part in zip(operands, pattern[1:]))


def _cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Without NumPy's warning about a lost imaginary part."""
    return (x if dtype.kind == "c" else x.real).astype(dtype)


def _equal(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))
