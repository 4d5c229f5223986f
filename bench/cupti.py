"""The durations of a GPU's kernels, copies and memsets, from CUPTI's activity records."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

_KINDS = (1, 2, 10)  # CUPTI_ACTIVITY_KIND_MEMCPY, _MEMSET and _CONCURRENT_KERNEL
_BUFFER_WORDS = 1 << 15
_FORCE_FLUSH = 1


class _Record(ctypes.Structure):
    """How the records of those kinds begin."""

    _fields_ = (("kind", c_uint32), ("unused", c_uint64), ("start", c_uint64), ("end", c_uint64))


class Library:
    """The first of these shared libraries that loads. Its functions raise unless they return zero."""

    def __init__(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                self.unchecked = ctypes.CDLL(name)
                return
        raise OSError(f"cannot load any of {names}")

    def __call__(self, function: str, *args: Any) -> None:
        if status := getattr(self.unchecked, function)(*args):
            raise RuntimeError(f"{function} failed with status {status}")


class Cupti:
    """There can be one in a process. JAX must have started its CUDA backend, which loads the library."""

    def __init__(self) -> None:
        self._cupti = Library("libcupti.so.13", "libcupti.so.12")
        self._buffers: dict[int, Any] = {}
        self._spans: list[tuple[int, int]] = []
        self._callbacks = (
            ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._lend),
            ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._read),
        )

    def _lend(self, address: Any, size: Any, max_records: Any) -> None:
        buffer = (c_uint64 * _BUFFER_WORDS)()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], max_records[0] = ctypes.addressof(buffer), ctypes.sizeof(buffer), 0

    def _read(self, context: int, stream: int, address: int, size: int, used: int) -> None:
        buffer, record = self._buffers.pop(address), POINTER(_Record)()
        while self._cupti.unchecked.cuptiActivityGetNextRecord(buffer, c_size_t(used), byref(record)) == 0:
            if record[0].kind in _KINDS:
                self._spans.append((record[0].start, record[0].end))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._cupti("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in _KINDS:
            self._cupti("cuptiActivityEnable", kind)
        try:
            yield
        finally:
            for kind in _KINDS:
                self._cupti("cuptiActivityDisable", kind)
            self.take()

    def take(self) -> list[tuple[int, int]]:
        """Start and end, in nanoseconds, of all that ran since the last call. The GPU must be idle."""
        self._cupti("cuptiActivityFlushAll", _FORCE_FLUSH)
        spans, self._spans = self._spans, []
        return spans
