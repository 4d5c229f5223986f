"""Ways to time calls, in microseconds. Each call has run once before."""

import contextlib
import ctypes
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.cupti import Cupti, Library

Call = Callable[[], Any]


class WallClock:
    """The best of several rounds. Contenders take turns, so that they meet the same disturbances."""

    method = "best wall time"
    _ROUNDS = 9
    _BUDGET = 2e6  # a contender whose times add up to this sits out the other rounds

    def running(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def copy(self, nbytes: int) -> Iterator[Call]:
        source, out = np.ones((2, nbytes), np.uint8)
        yield lambda: np.copyto(out, source)

    def _once(self, call: Call) -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return 1e6 * (time.perf_counter() - start)

    def time(self, calls: dict[str, Call]) -> dict[str, float]:
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(self._ROUNDS):
            for name, call in calls.items():
                if sum(times[name]) < self._BUDGET:
                    times[name].append(self._once(call))
        return {name: min(us) for name, us in times.items()}


class StepClock(WallClock):
    """For the steps of a program, which are dispatched one after another without waiting."""

    method = "best wall time per call of 10 calls in a row"
    _STEPS = 10
    _BUDGET = 3e4

    def _once(self, call: Call) -> float:
        def steps() -> Any:
            for _ in range(self._STEPS - 1):
                call()
            return call()

        return super()._once(steps) / self._STEPS


class KernelClock:
    """Leaves out the gaps between launches, which favours contenders that launch many kernels."""

    method = "median of up to 5 sums of CUPTI kernel, copy and memset durations, with L2 flushed"
    _CALLS = 5
    _BUDGET = 2e5  # a contender whose times add up to this gets no more calls
    _FLUSH_BYTES = 256 << 20

    def __init__(self) -> None:
        # Reading, unlike writing, leaves no dirty lines for the timed call to evict.
        self._flush = functools.partial(jax.jit(jnp.max), jnp.zeros(self._FLUSH_BYTES // 4, jnp.int32))
        self._flush()
        self._cupti, self._cuda = Cupti(), Library("libcuda.so.1")

    def running(self) -> AbstractContextManager[None]:
        context = ctypes.c_void_p()
        self._cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._cuda("cuCtxSetCurrent", context)
        return self._cupti.recording()

    @contextlib.contextmanager
    def copy(self, nbytes: int) -> Iterator[Call]:
        source, out, size = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_size_t(nbytes)
        with contextlib.ExitStack() as stack:
            for address in source, out:
                self._cuda("cuMemAlloc_v2", ctypes.byref(address), size)
                stack.callback(self._cuda, "cuMemFree_v2", address)
            yield lambda: self._cuda("cuMemcpyDtoD_v2", out, source, size)

    def _spans(self, call: Call) -> list[tuple[int, int]]:
        result = jax.block_until_ready(call())
        self._cuda("cuCtxSynchronize")
        del result
        return self._cupti.take()

    def _once(self, call: Call) -> float:
        self._spans(self._flush)
        spans = self._spans(call)
        if not spans or not all(0 < start <= end for start, end in spans):
            raise RuntimeError("CUPTI lost records")
        return sum(end - start for start, end in spans) / 1e3

    def _median(self, call: Call) -> float:
        times: list[float] = []
        while len(times) < self._CALLS and sum(times) < self._BUDGET:
            times.append(self._once(call))
        return statistics.median(times)

    def time(self, calls: dict[str, Call]) -> dict[str, float]:
        return {name: self._median(call) for name, call in calls.items()}


Clock = WallClock | KernelClock


@functools.cache
def device_clock() -> Clock:
    return KernelClock() if jax.default_backend() == "gpu" else WallClock()
