"""For each kind of work, a function ``(rng, shape, **options) -> Work``."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import jax

torch: Any = importlib.import_module("torch") if importlib.util.find_spec("torch") else None

Shape = tuple[int, ...]
Ways = dict[str, Callable[..., Any]]


@dataclasses.dataclass
class Work:
    """Inputs, and every way to compute the same result from them."""

    args: tuple[Any, ...]
    #: Takes the module of ops (``jax_gatherops`` or its ``reference``) before the arguments.
    ours: Callable[..., Any]
    #: The first gives the expected result.
    jax: Ways
    torch: Ways = dataclasses.field(default_factory=dict)
    numpy: Ways = dataclasses.field(default_factory=dict)
    #: Imports optional libraries, and gives their ways as calls without arguments, named "library.way".
    specialists: Callable[[], Ways] = dict
    #: Judges the leaves of our result, where no peer must give the same.
    check: Callable[[list[Any]], bool] | None = None
    #: These take the result's cotangent before the arguments.
    torch_gradient: Ways = dataclasses.field(default_factory=dict)
    #: Each needed input byte read once, and each result byte written once. Zero: time no copy.
    moved_bytes: int = 0
    max_scratch_bytes: float | None = None
    #: The operations of its matrix products, if it is bound by those.
    flops: int = 0
    #: Whether to record the peak memory of each JAX contender.
    shows_memory: bool = False
    #: The relative error allowed in float results.
    tolerance: float = 0
    #: Of a loop, so that times are for one.
    iterations: int = 1
    #: Whether each way gets a copy of the first argument to overwrite, and its result in the next call.
    donates: bool = False
    #: The part of a result that must agree.
    compared: Callable[[Any], Any] = lambda result: result


Build = Callable[..., Work]


def nbytes(arrays: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))
