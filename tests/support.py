"""Running a call on every kernel that can take it, and comparing bits."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import textwrap
from types import ModuleType
from unittest import mock

import jax
import numpy as np
import pytest

import jax_gatherops as go
from jax_gatherops._src.core import native

#: A CUDA graph would replay the kernels of its first run.
NO_GRAPHS = {"xla_gpu_graph_min_graph_size": 1 << 20}
#: Turning this off gives any GPU the 64 KB of shared memory of a T4, and takes its clusters away.
NEWER_THAN_T4 = "luck.newer_than_t4"
#: These paths add up weights in an order of their own. The length of the rows chooses them, never the batch.
OWN_ROUNDING = {
    "sample.short_rows",
    "score.short_rows",
    "top_log_probs.short_rows",
    "cpu.sample.short_rows",
    "cpu.sample.bisection",
}
#: The names that stay off for the whole session.
always_off = set()


def gpu_or_skip():
    if "cuda" not in go.backends():
        pytest.skip("built without CUDA")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")
    return jax.devices()[0]


def newest_architecture():
    """That both the GPU and the build have: 750 for sm_75."""
    if NEWER_THAN_T4 in always_off:
        return 750
    return min(
        round(100 * float(jax.devices()[0].compute_capability)), max(native.MODULES["cuda"].build()[2])
    )


def same_bits(got, want, note=""):
    for g, w in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        g, w = np.asarray(g), np.asarray(w)
        assert (g.shape, g.dtype) == (w.shape, w.dtype), note
        g, w = g.reshape(-1), w.reshape(-1)
        wrong = np.ascontiguousarray(g).view(np.uint8) != np.ascontiguousarray(w).view(np.uint8)
        if wrong.any():
            at = np.unique(np.flatnonzero(wrong) // g.itemsize)
            raise AssertionError(
                f"{at.size} of {g.size} differ: at {at[:5]} got {g[at[:5]]}, not {w[at[:5]]} {note}"
            )


def one_of_each_rounding(routes):
    """Yields the first of the routes that round alike, and checks that the others have its bits."""
    firsts = {}
    for result, taken in routes:
        rounding = frozenset(taken & OWN_ROUNDING)
        if rounding in firsts:
            same_bits(result, firsts[rounding], f"on {sorted(taken)}")
        else:
            firsts[rounding] = result
            yield result, taken


def same_up_to_rounding(got, want):
    for g, w in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        if not jax.numpy.issubdtype(g.dtype, np.floating):
            same_bits(g, w)
        else:
            np.testing.assert_allclose(g, w, rtol=2e-5, atol=2e-6, strict=True)


@contextlib.contextmanager
def least_scratch():
    """Programs that are lowered meanwhile get the least scratch. Yields a list of the sizes that shrank."""
    shrunk, size_of = [], native.scratch_size

    def least(formula, *sizes):
        size = size_of(formula, *sizes)
        shrunk.extend([formula] * (size.least < size.preferred))
        return size._replace(preferred=size.least)

    with mock.patch.object(native, "scratch_size", least):
        yield shrunk


@contextlib.contextmanager
def path_log(platform, disabled=()):
    """Turns kernels off by name. Yields a set that gets the names of those that ran."""
    taken = set()
    native.MODULES[platform].start_path_log(always_off | set(disabled))
    try:
        yield taken
    finally:
        taken |= native.MODULES[platform].stop_path_log()
        if always_off:
            native.MODULES[platform].start_path_log(always_off)


@dataclasses.dataclass
class Backend:
    name: str
    ops: ModuleType
    paths_taken: set = dataclasses.field(default_factory=set)

    def routes(self, call, *args):
        """Yields ``call(ops, *args)`` under jit, then again without each kernel that ran, and so on.

        On CUDA it also runs with the least scratch that a stored program may have.
        """
        jitted, args = (
            jax.jit(lambda *a: call(self.ops, *a), compiler_options=NO_GRAPHS),
            jax.device_put(args),
        )
        if self.name == "reference":
            yield jitted(*args), set()
            return
        seen, pending = set(), [set()]
        while pending:
            disabled = pending.pop()
            with path_log(self.name, disabled) as taken:
                result = jax.block_until_ready(jitted(*args))
            yield result, taken
            pending += [disabled | {name} for name in sorted(taken - seen)]
            seen |= taken
        if self.name == "cuda" and newest_architecture() >= 800:  # on sm_75, group_by may need more
            with least_scratch() as shrunk:
                frugal = jax.jit(lambda *a: call(self.ops, *a)).lower(*args)
            if shrunk:
                with path_log(self.name) as taken:
                    result = jax.block_until_ready(frugal.compile()(*args))
                yield result, taken | {"least scratch"}
                seen |= taken
        self.paths_taken |= seen

    def check(self, call, *args, want):
        for result, taken in self.routes(call, *args):
            same_bits(result, want, f"on {sorted(taken)}")


def pullback(f, shape, dtype):
    """``(ops, cotangent, *rest)`` to the gradient of ``f(ops, x, *rest)``, which is linear in ``x``."""
    return lambda ops, ct, *rest: jax.vjp(lambda x: f(ops, x, *rest), jax.numpy.zeros(shape, dtype))[1](ct)[0]


def start_python(code, *args, **env):
    """A fresh interpreter that can import the package and the tests."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **env}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output_of(process):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, out + err
    return out
