"""Loads the compiled modules and registers their handlers with XLA. No backend is started."""

import importlib
import importlib.util
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import jax
import jaxlib.version


def _runtime_ffi_version() -> tuple[int, ...]:
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    return tuple(int(n) for n in re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header))


def _check_version(module: ModuleType) -> None:
    """Registering a handler that is newer than the runtime would break all of JAX."""
    built, runtime = module.FFI_VERSION, _runtime_ffi_version()
    if built > runtime:
        raise ImportError(
            f"jax_gatherops was built against jaxlib {module.JAXLIB_VERSION} (FFI {built[0]}.{built[1]}), "
            f"but jaxlib {jaxlib.version.__version__} (FFI {runtime[0]}.{runtime[1]}) is installed. "
            "Upgrade jax, or reinstall jax_gatherops."
        )


def _load() -> dict[str, ModuleType]:
    modules = {
        platform: importlib.import_module(name)
        for platform in ("cpu", "cuda")
        if importlib.util.find_spec(name := f"jax_gatherops._{platform}")
    }
    if "cpu" not in modules:
        raise ImportError(
            f"jax_gatherops was imported from {Path(__file__).parents[1]}, but its kernels are not built. "
            "Run `pip install -e .` in the checkout."
        )
    _check_version(modules["cpu"])
    for platform, module in modules.items():
        for target, handler in module.targets().items():
            jax.ffi.register_ffi_target(target, handler, platform={"cpu": "cpu", "cuda": "CUDA"}[platform])
    return modules


MODULES = _load()

#: The names of all handlers. The grouped matmuls have one on CUDA alone.
TARGETS = tuple(dict.fromkeys(target for module in MODULES.values() for target in module.targets()))
for _target in TARGETS:
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)

#: What to pass as ``disabled_checks`` to ``jax.export.export``.
EXPORT_CHECKS = tuple(jax.export.DisabledSafetyCheck.custom_call(name) for name in TARGETS)


class ScratchSize(NamedTuple):
    """Bytes for one row: the least that a CUDA handler runs with, and what makes it fastest."""

    least: int
    preferred: int


def scratch_size(formula: str, *sizes: int) -> ScratchSize:
    """The formulas ask no GPU, so every build has them."""
    return ScratchSize(*MODULES["cpu"].scratch_size(formula, sizes))


def backends() -> tuple[str, ...]:
    """The platforms whose kernels are loaded: ``("cpu",)`` or ``("cpu", "cuda")``.

    >>> "cpu" in go.backends()
    True
    """
    return tuple(MODULES)
