"""Chooses the nvcc and the architectures of the CUDA kernels.

As a script it prints them as a CMake list, or nothing for a CPU-only build. With the argument ``extra`` it
prints the extra that brings JAX for this machine's GPU, and with ``every`` the architectures of a wheel.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The headers of 13.0 clash with glibc 2.42. What 13.2 compiles runs on every driver for CUDA 13.
NVCC_WHEELS = [
    f"nvidia-{name}==13.2.*" for name in ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime", "cuda-cccl")
]
# For sm_90, ptxas 12.4 puts the result of a warp reduction into the wrong half of a register pair.
OLDEST_NVCC = "12.6"

#: For a build that sees no GPU. Code for sm_80 also runs on sm_86 and sm_89.
EVERY_GPU = [75, 80, 90, 100, 120]

_PROBE = """
#include <cmath>
#include <cuda_bf16.h>
static_assert(CUDART_VERSION >= {least} && CUDART_VERSION < {limit});
"""


def _output(*command: str) -> str | None:
    """``None`` if the command is missing or fails."""
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else None


def _visible_gpus() -> list[int]:
    text = _output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader") or ""
    return sorted(
        {int(major + minor) for major, minor in re.findall(r"^(\d+)\.(\d)\s*$", text, re.MULTILINE)}
    )


def _supported_gpus() -> list[int]:
    return [gpu for gpu in _visible_gpus() if gpu >= EVERY_GPU[0]]


def _driver() -> int:
    """The newest major version of CUDA that the driver runs. Without a driver, any will do."""
    found = re.search(r"CUDA (?:UMD )?Version\s*: (\d+)", _output("nvidia-smi") or "")
    return int(found[1]) if found else 99


def _suits(nvcc: str) -> bool:
    """Whether it knows the GPUs, suits the driver, and gets along with the host's compiler and C library."""
    major, minor = map(int, OLDEST_NVCC.split("."))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cu")
        source.write_text(_PROBE.format(least=1000 * major + 10 * minor, limit=1000 * (_driver() + 1)))
        options = ["-std=c++20", f"-arch=sm_{max(_supported_gpus(), default=EVERY_GPU[0])}"]
        options += [f"-ccbin={host}"] if (host := os.environ.get("CUDAHOSTCXX")) else []
        return _output(nvcc, *options, "-c", str(source), "-o", f"{source}.o") is not None


def source_of_nvcc() -> str | None:
    """``"path"``, ``"wheels"``, or ``None`` for a CPU-only build."""
    choice = os.environ.get("JAX_GATHEROPS_CUDA", "AUTO").upper()
    if choice not in ("AUTO", "ON", "OFF"):
        sys.exit(f"JAX_GATHEROPS_CUDA is {choice!r}; expected AUTO, ON or OFF")
    has_tools = shutil.which("nvcc") or shutil.which("nvidia-smi")
    has_only_old_gpus = _visible_gpus() and not _supported_gpus()
    if choice == "OFF" or (choice == "AUTO" and (not has_tools or has_only_old_gpus)):
        return None
    if _suits("nvcc"):
        return "path"
    if _driver() >= 13:
        return "wheels"
    if choice == "ON":  # PyPI has no nvcc 12
        sys.exit(
            f"The driver is for CUDA {_driver()}, and PATH has no working nvcc from {OLDEST_NVCC} to 12.9. "
            "Run `conda install -c conda-forge cuda-nvcc=12.9` first, or make a wheel: scripts/build-wheel"
        )
    return None


def _nvcc_of_wheels() -> str:
    try:
        return str(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc"))
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"No working nvcc. Install {' '.join(NVCC_WHEELS)}, or set JAX_GATHEROPS_CUDA=OFF.")


def every_architecture(nvcc: str) -> list[str]:
    """All that this nvcc knows, with PTX of the last for later GPUs."""
    known = (_output(nvcc, "--list-gpu-code") or "").split()
    *older, newest = (gpu for gpu in EVERY_GPU if f"sm_{gpu}" in known)
    return [*(f"{gpu}-real" for gpu in older), str(newest)]


def architectures(nvcc: str) -> list[str]:
    return [f"{gpu}-real" for gpu in _supported_gpus()] or every_architecture(nvcc)


def extra() -> str:
    """JAX's plugin for CUDA 13 has dropped the GPUs before sm_75."""
    return "" if not _visible_gpus() else "cuda13" if _driver() >= 13 and _supported_gpus() else "cuda12"


if __name__ == "__main__":
    if sys.argv[1:] == ["extra"]:
        print(extra())
    elif sys.argv[1:] == ["every"]:
        print(*every_architecture("nvcc"), sep=";")
    elif source := source_of_nvcc():
        nvcc = str(shutil.which("nvcc")) if source == "path" else _nvcc_of_wheels()
        print(nvcc, *architectures(nvcc), sep=";")
