"""What every rule has: it matches an op, declines with a reason, and lowers."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Var

from jax_gatherops._src.accelerate.program import Atom, Equation, Program
from jax_gatherops._src.core.arguments import is_sortable
from jax_gatherops._src.core.integers import INT32_MAX

TOO_SMALL = "XLA is as fast at this size"


class Step(NamedTuple):
    """``results = lower(platform, *operands)`` takes the place of some equations, where the last of them was.

    Equations whose results only they read are dropped with them.
    """

    replaces: Sequence[JaxprEqn]
    operands: Sequence[Atom]
    results: Sequence[Var]
    lower: Callable[..., Sequence[Array]]


class Rule(abc.ABC):
    """One kind of JAX op. An instance stands for one equation, with the shapes that ``vmap`` gave it."""

    #: The names of the primitives at which it looks.
    primitives: ClassVar[tuple[str, ...]]
    #: Whether a later rule gets the op that this one declines, and so has the last word in the report.
    is_shortcut: ClassVar[bool] = False

    def __init__(self, eqn: Equation, program: Program):
        self.eqn, self.program, self.params = eqn, program, eqn.params
        #: What the report calls the op.
        self.name = eqn.primitive.name
        #: The arguments of ``lower``. ``matches`` may choose others.
        self.operands: Sequence[Atom] = eqn.invars

    @property
    def avals(self) -> list[ShapedArray]:
        return [x.aval for x in self.operands]

    def matches(self) -> bool:
        """Whether the equation is this op for certain. One that is not gets no line in the report."""
        return True

    @abc.abstractmethod
    def reason_to_leave(self, platform: str) -> str | None:
        """Why XLA keeps the op on "cpu" or "cuda", in words that follow "because". ``None`` replaces it."""

    @abc.abstractmethod
    def lower(self, platform: str, *operands: Array) -> Sequence[Array]:
        """The equation's results, in JAX code that binds the kernels' ops. It is never transformed."""

    def steps(self) -> list[Step]:
        """A rule whose op spans several equations overrides this."""
        return [Step([self.eqn], self.operands, self.eqn.outvars, self.lower)]


def is_symbolic(*sizes: Any) -> bool:
    return any(map(jax.export.is_symbolic_dim, sizes))


def least_size(shape: Sequence[int]) -> int:
    """The number of elements, where each symbolic size is 1."""
    return math.prod(1 if is_symbolic(n) else n for n in shape)


def reason_against_keys(x: ShapedArray, axis: int) -> str | None:
    """Why the kernels cannot order the elements along this axis."""
    if not is_sortable(x):
        return f"the kernels take no {x.dtype} keys"
    if x.sharding.spec.partitions[axis]:
        return "its axis is sharded"
    if is_symbolic(x.shape[axis]):
        return "its length is symbolic"
    return "its axis is too long" if x.shape[axis] > INT32_MAX else None
