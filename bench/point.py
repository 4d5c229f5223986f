"""What a suite is made of."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

from bench.clocks import Clock, device_clock
from bench.work import Build, Shape


@dataclasses.dataclass(frozen=True)
class Point:
    """One kind of work at one size, and what is asked of it."""

    build: Build
    shape: Shape
    options: dict[str, Any]
    #: The least speed-up over the fastest peer.
    target: float | None = None
    #: Ours may take at most `max_growth` times as long as it does on `base`.
    base: "Point | None" = None
    max_growth: float = 1
    #: The name of a kernel path. The only peer is then our own call with that path turned off.
    path: str = ""

    @property
    def name(self) -> str:
        options = (value if key == "dtype" else f"{key}={value}" for key, value in self.options.items())
        work = " ".join([self.build.__name__, "x".join(map(str, self.shape)), *options])
        return f"{self.path}: {work}" if self.path else work

    def vary(self, max_growth: float, shape: Shape | None = None, **options: Any) -> "Point":
        return Point(self.build, shape or self.shape, self.options | options, self.target, self, max_growth)

    def one_more(self, what: int | str) -> "Point":
        """The neighbour along an axis, or in an option."""
        if isinstance(what, str):
            return self.vary(2, **{what: self.options[what] + 1})
        return self.vary(2, tuple(n + (axis == what) for axis, n in enumerate(self.shape)))

    def tenfold(self, axis: int = 0, max_growth: float = 11) -> "Point":
        return self.vary(max_growth, tuple(10 * n if i == axis else n for i, n in enumerate(self.shape)))

    def with_each(self, option: str, *kinds: str) -> "list[Point]":
        """The same size with other data."""
        return [self.vary(1.5, None, **{option: kind}) for kind in kinds]


def at(build: Build, shape: Shape, dtype: str = "", *, target: float | None = None, **options: Any) -> Point:
    return Point(build, shape, ({"dtype": dtype} if dtype else {}) | options, target)


@dataclasses.dataclass(frozen=True)
class Suite:
    points: Sequence[Point]
    #: For the points that have no target of their own.
    target: float | None = None
    #: A speed-up within this share of its target meets it.
    noise: float = 0
    clock: Callable[[], Clock] = device_clock
    compiler_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: Each time is the least of this many by the clock.
    timings: int = 1
    #: The kernel paths that are turned off for all points.
    without: frozenset[str] = frozenset()

    def select(self, pattern: str = "") -> list[Point]:
        """The points whose names match, once each, and after the points that they are compared with."""
        chosen: dict[str, Point] = {}

        def add(point: Point) -> None:
            if point.base:
                add(point.base)
            if point.base or point.name not in chosen:
                chosen[point.name] = point

        for point in self.points:
            if re.search(pattern, point.name):
                add(point)
        return list(chosen.values())
