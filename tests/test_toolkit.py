"""The choice of nvcc and architectures, on machines that are mocked by scripts on PATH."""

import importlib.util
import sys
from pathlib import Path

import pytest

_spec = importlib.util.spec_from_file_location(
    "toolkit", Path(__file__).parents[1] / "build_support/toolkit.py"
)
toolkit = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(toolkit)

NVIDIA_SMI = """
import sys
print({gpus!r} if sys.argv[1:] else "| NVIDIA-SMI 1.0   Driver Version: 1.0   CUDA Version: {driver} |")
"""

NVCC = """
import re, sys
known = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"] + ["sm_100", "sm_120"] * ({version} >= 12080)
if "--list-gpu-code" in sys.argv:
    sys.exit(print(*known, sep="\\n"))
least, limit = map(int, re.findall(r"\\d{{5,}}", open(sys.argv[-3]).read()))
sys.exit(not (least <= {version} < limit and any(f"-arch={{sm}}" in sys.argv for sm in known)))
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(gpus=None, driver=None, nvcc=None, choice="AUTO"):
        scripts = {"nvidia-smi": driver and NVIDIA_SMI.format(gpus=gpus, driver=driver)}
        scripts["nvcc"] = nvcc and NVCC.format(version=nvcc)
        for name in filter(scripts.get, scripts):
            (tmp_path / name).write_text(f"#!{sys.executable} -IS\n{scripts[name]}")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("JAX_GATHEROPS_CUDA", choice)

    return make


@pytest.mark.parametrize(
    "gpus, driver, nvcc, source, extra",
    [
        (None, None, None, None, ""),
        (None, None, 13000, "path", ""),
        ("9.0", "13.0", None, "wheels", "cuda13"),
        ("9.0", "13.0", 12060, "path", "cuda13"),
        ("9.0", "13.0", 11080, "wheels", "cuda13"),
        ("12.0", "13.0", 12060, "wheels", "cuda13"),
        ("9.0", "13.0", 12040, "wheels", "cuda13"),
        ("7.5", "12.4", 12060, "path", "cuda12"),
        ("7.5", "12.4", 12040, None, "cuda12"),
        ("7.5", "12.4", 13000, None, "cuda12"),
        ("7.0", "13.0", 13000, None, "cuda12"),
    ],
)
def test_which_nvcc_and_which_jax(machine, gpus, driver, nvcc, source, extra):
    machine(gpus, driver, nvcc)
    assert (toolkit.source_of_nvcc(), toolkit.extra()) == (source, extra)


@pytest.mark.parametrize(
    "gpus, nvcc, want",
    [
        ("8.9\n7.0\n7.5\n8.9", 13000, "75-real 89-real"),
        ("", 13000, "75-real 80-real 90-real 100-real 120"),
        ("", 12060, "75-real 80-real 90"),
    ],
)
def test_the_architectures(machine, gpus, nvcc, want):
    machine(gpus, "13.0", nvcc)
    assert toolkit.architectures("nvcc") == want.split()


def test_a_demand_for_cuda_that_cannot_be_met_says_how_to_get_nvcc(machine):
    machine("7.5", "12.4", choice="ON")
    with pytest.raises(SystemExit, match="conda install"):
        toolkit.source_of_nvcc()
