"""Which nvcc builds the CUDA kernels. As a script, prints its path, or nothing for a CPU-only build."""

import importlib.metadata
import os
import shutil
import sys

NVCC_WHEELS = [
    f"nvidia-{name}==13.0.*" for name in ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime", "cuda-cccl")
]


def wants_cuda() -> bool:
    choice = os.environ.get("JAX_GATHEROPS_CUDA", "AUTO").upper()
    if choice not in ("AUTO", "ON", "OFF"):
        sys.exit(f"JAX_GATHEROPS_CUDA is {choice!r}; expected AUTO, ON or OFF")
    if choice == "AUTO":
        return bool(shutil.which("nvcc") or shutil.which("nvidia-smi"))
    return choice == "ON"


def needs_nvcc_wheels() -> bool:
    return wants_cuda() and not shutil.which("nvcc")


def nvcc() -> str:
    if on_path := shutil.which("nvcc"):
        return on_path
    try:
        return str(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc"))
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"No nvcc: put one on PATH, install {' '.join(NVCC_WHEELS)}, or set JAX_GATHEROPS_CUDA=OFF")


if __name__ == "__main__" and wants_cuda():
    print(nvcc())
