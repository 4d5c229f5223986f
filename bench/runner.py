"""Measures a suite. All its points are prepared first, in parallel, so that nothing disturbs the timing."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

import jax_gatherops
from bench.clocks import Call, Clock
from bench.point import Point, Suite
from bench.results import Row
from bench.work import Work, torch
from jax_gatherops._src.core import native

# What XLA's alignment and a handler's few counters may add to any limit on scratch memory.
_SCRATCH_SLACK = 16 << 10


@dataclasses.dataclass
class _Prepared:
    work: Work
    compiled: dict[str, Future[jax.stages.Compiled]]


def _precision(point: Point) -> Any:
    return jax.enable_x64(point.options.get("dtype") in ("f64", "i64"))


def _prepare(point: Point, suite: Suite, pool: ThreadPoolExecutor) -> _Prepared:
    with _precision(point):
        work = jax.block_until_ready(point.build(np.random.default_rng(0), point.shape, **point.options))
    if point.path:
        work = dataclasses.replace(work, jax={}, torch={}, numpy={}, specialists=dict, moved_bytes=0)

    def compile(f: Callable[..., Any]) -> jax.stages.Compiled:
        with _precision(point):
            jitted = jax.jit(f, donate_argnums=(0,) if work.donates else ())
            return jitted.lower(*work.args).compile(suite.compiler_options or None)

    ways = {"ours": functools.partial(work.ours, jax_gatherops)} | {
        f"jax.{n}": f for n, f in work.jax.items()
    }
    compiled = {}
    for name, f in ways.items():
        compiled[name] = pool.submit(compile, f)
        # XLA picks a sum's kernel by timing, and remembers it. Programs that compile at the same time may get
        # different ones, and so different bits.
        if not (work.tolerance or work.check):
            wait([compiled[name]])
    return _Prepared(work, compiled)


def _torch_runs_here() -> bool:
    return torch is not None and (jax.default_backend() == "cpu" or torch.cuda.is_available())


def _caller(work: Work, compiled: Future[jax.stages.Compiled]) -> Call:
    args = [work.args[0].copy(), *work.args[1:]] if work.donates else list(work.args)

    def call() -> Any:
        result = compiled.result()(*args)
        if work.donates:
            args[0] = result
        return result

    return call


def _calls(prepared: _Prepared) -> dict[str, Call]:
    work = prepared.work
    calls = {name: _caller(work, f) for name, f in prepared.compiled.items()}
    if work.torch and _torch_runs_here():
        tensors = [torch.from_dlpack(x) for x in work.args]
        calls |= {f"torch.{name}": functools.partial(f, *tensors) for name, f in work.torch.items()}
    if work.numpy and jax.default_backend() == "cpu":
        arrays = [np.asarray(x) for x in work.args]
        calls |= {f"numpy.{name}": functools.partial(f, *arrays) for name, f in work.numpy.items()}
    return calls | work.specialists()


def _steered(call: Call, without: frozenset[str], taken: set[str]) -> Call:
    """``call`` with some kernel paths turned off. It adds those that it takes to ``taken``."""
    kernels = native.MODULES["cpu" if jax.default_backend() == "cpu" else "cuda"]

    def steered() -> Any:
        kernels.start_path_log(set(without))
        try:
            return jax.block_until_ready(call())
        finally:
            taken.update(kernels.stop_path_log())

    return steered


def _agree(got: jax.Array, want: jax.Array, tolerance: float) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    # PyTorch compares on the device without compiling.
    on_device = _torch_runs_here()
    convert: Callable[..., Any] = torch.from_dlpack if on_device else np.asarray
    a, b = convert(got), convert(want)
    if not tolerance or got.dtype.kind in "biu":
        return bool((a == b).all())
    a, b = (x.float() if on_device else x.astype(np.float32) for x in (a, b))
    return bool(((a - b) ** 2).sum() <= tolerance**2 * (b**2).sum())


@contextlib.contextmanager
def _noting_errors(row: Row, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.setdefault("errors", {})[name] = repr(error)[:200]


def _measure(prepared: _Prepared, path: str, suite: Suite, clock: Clock, row: Row) -> None:
    work, calls, without = prepared.work, _calls(prepared), suite.without
    taken: set[str] = set()
    instead: set[str] = set()
    first_calls = calls | {"ours": _steered(calls["ours"], without, taken)}
    if path:
        again = _caller(work, prepared.compiled["ours"])  # with a copy of its own to overwrite
        first_calls["without.path"] = _steered(again, without | {path}, instead)
    # Steering waits for every call and takes a lock, so it stays out of the timing unless it is needed there.
    timed_calls = first_calls if path or without else calls
    checked = list(first_calls)[:2]
    working, results = {}, []
    for name, call in first_calls.items():
        with _noting_errors(row, name):
            result = jax.block_until_ready(call())
            working[name] = timed_calls[name]
            results += [jax.tree.leaves(work.compared(result))] if name in checked else []
    row["paths"] = sorted(taken)
    if path:
        row |= {"path": path, "instead": sorted(instead - taken)}
    if len(results) == len(checked):  # before a later call overwrites a donated result
        agreements = (_agree(got, want, work.tolerance) for got, want in zip(*results, strict=True))
        row["right"] = work.check(results[0]) if work.check else all(agreements)
    with contextlib.ExitStack() as stack:
        if work.moved_bytes:
            working["copy"] = stack.enter_context(clock.copy(work.moved_bytes // 2))
        timings = [clock.time(working) for _ in range(suite.timings)]
        row["us"] = {name: round(min(us[name] for us in timings) / work.iterations, 2) for name in working}
    if "ours" in working and (memory := prepared.compiled["ours"].result().memory_analysis()):
        row["scratch"] = memory.temp_size_in_bytes
        if work.max_scratch_bytes is not None:
            row["max_scratch"] = int(work.max_scratch_bytes) + _SCRATCH_SLACK
    if work.flops:
        row["flops"] = work.flops
    if work.shows_memory:
        row["peak"] = {
            name: _peak_bytes(f.result()) for name, f in prepared.compiled.items() if name in working
        }


def _peak_bytes(compiled: jax.stages.Compiled) -> int:
    """Of the arguments, the results and the temporaries together."""
    memory: Any = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


def measure(suite: Suite, points: list[Point]) -> Iterator[tuple[Point, Row]]:
    """A failure is noted in its row, and the run goes on."""
    with ThreadPoolExecutor(os.cpu_count()) as compilers, ThreadPoolExecutor(os.cpu_count()) as builders:
        starting = builders.submit(suite.clock)
        queue = [builders.submit(_prepare, point, suite, compilers) for point in points]
    clock = starting.result()
    with clock.running():
        for point in points:
            row: Row = {"us": {}}
            with _noting_errors(row, "point"), _precision(point):
                _measure(queue.pop(0).result(), point.path, suite, clock, row)
            if torch:
                torch.cuda.empty_cache()  # or XLA would lack what PyTorch keeps for itself
            yield point, row
