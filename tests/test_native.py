"""What Python cannot reach: the GPU's index arithmetic on the host, and the CPU kernels' allocations.

Each program in tests/native must end without a fault. A line ``// Links:`` names the sources that it needs.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
SOURCES = TESTS.parent / "ffi_src"
FLAGS = ["-std=c++20", "-O1", "-pthread", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]


@pytest.mark.parametrize("source", sorted(TESTS.glob("native/*.cc")), ids=lambda path: path.stem)
def test_program(source, tmp_path):
    patterns = " ".join(re.findall("// Links: (.*)", source.read_text())).split()
    linked = [path for pattern in patterns for path in SOURCES.glob(pattern)]
    compiler, program = os.environ.get("CXX", "c++"), tmp_path / source.stem
    subprocess.run([compiler, *FLAGS, "-I", SOURCES, source, *linked, "-o", program], check=True)
    result = subprocess.run([program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
