"""A short list of calls that reaches every kernel. It is also what runs under compute-sanitizer."""

import re
from pathlib import Path

import cases
import pytest
from support import newest_architecture

SOURCES = Path(__file__).parents[1] / "ffi_src"


def needing_other_hardware(platform):
    if platform == "cpu":
        return {"cpu.avx2", "cpu.f16c"}
    newest = newest_architecture()
    return {
        *["sort.cluster", "sample.cluster"] * (newest < 900),
        *["sample.shared_summaries", "sample.crowded"] * (newest < 800),
    }


def path_names(platform):
    suffixes = (".cu", ".cuh") if platform == "cuda" else (".cc", ".h")
    files = [p for layer in ("base", "engines", "ops") for p in (SOURCES / layer).rglob("*")]
    code = "".join(re.sub("//.*", "", p.read_text()) for p in files if p.suffix in suffixes)
    return {
        name
        for call in re.findall(r"take_path\([^;]*", code)
        for name in re.findall(r'"(\w+\.[\w.]+)"', call)
    }


def test_every_kernel_is_reached(kernels, x64):
    for check, *arguments in cases.listed("PATHS"):
        check(kernels, *arguments)
    assert path_names(kernels.name) - kernels.paths_taken - needing_other_hardware(kernels.name) == set()


@pytest.mark.parametrize("op", [op for op, calls in cases.by_op("PATHS").items() if calls])
def test_one_op(cuda, x64, op):
    """The same calls in shares, which compute-sanitizer runs side by side."""
    for check, *arguments in cases.by_op("PATHS")[op]:
        check(cuda, *arguments)
