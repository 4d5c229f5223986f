"""Includes point down the layers, no op sees another's kernels, and backends stay apart."""

import re
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["base", "engines", "ops", "xla", "module.cc"]
BACKENDS = {"cpu", "cuda"}
#: These are compiled once for each backend, and choose what they include by #ifdef.
CHOOSERS = {"module.cc", "xla/binding.cc"}


def is_allowed(source, header, is_direct=True):
    """Whether the source may include the header, or else reach it through other headers."""
    own, other = PurePosixPath(source).parts, PurePosixPath(header).parts
    if LAYERS.index(other[0]) > LAYERS.index(own[0]):
        return False
    if source not in CHOOSERS and not BACKENDS & set(other) <= set(own):
        return False
    if other[0] != "ops" or own[:2] == other[:2]:
        return True
    return own[0] == "ops" and len(other) == 3 and (other[2] in ("problem.h", "plan.h") or not is_direct)


def reached(source, includes):
    found, pending = set(), [source]
    while pending:
        new = set(includes.get(pending.pop(), [])) - found
        found |= new
        pending += new
    return found


def violations(includes):
    pairs = ((source, header) for source in includes for header in reached(source, includes))
    return sorted((s, h) for s, h in pairs if not is_allowed(s, h, is_direct=h in includes[s]))


@pytest.mark.parametrize(
    "source, header",
    [
        ("base/keys.h", "engines/scan/counts.h"),
        ("engines/sum/cuda/sums.cuh", "ops/repeat/problem.h"),
        ("ops/sort/handler.cc", "xla/ffi/api/ffi.h"),
        ("ops/top_k/cpu/top_k.cc", "ops/sort/cpu/sort.h"),
        ("ops/sort/cpu/sort.cc", "base/cuda/launch.cuh"),
        ("ops/sort/plan.h", "base/cuda/launch.cuh"),
        ("ops/sort/problem.h", "ops/sort/cuda/tiles.h"),
        ("ops/top_k/plan.h", "ops/sort/scratch.h"),
        ("xla/binding.cc", "ops/sort/problem.h"),
    ],
)
def test_what_is_refused(source, header):
    assert not is_allowed(source, header)


def test_includes_are_followed():
    includes = {
        "ops/a/cuda/a.cu": ["ops/b/problem.h"],
        "ops/b/problem.h": ["ops/b/sizes.h", "ops/b/cuda/b.h"],
    }
    assert violations(includes) == [(source, "ops/b/cuda/b.h") for source in includes]


def test_every_include_is_allowed():
    sources = ROOT / "ffi_src"
    includes = {
        path.relative_to(sources).as_posix(): re.findall(r'#include "(.*)"', path.read_text())
        for path in sources.rglob("*.*")
    }
    assert any(includes.values())
    assert violations(includes) == []
