"""A short list of calls that reaches every kernel. It is also what runs under compute-sanitizer."""

import re
from pathlib import Path

import checks
import jax.numpy as jnp
import numpy as np
from test_sort import test_the_gradient_goes_back_through_the_indices as check_sort_gradient

SOURCES = Path(__file__).parents[1] / "ffi_src"

NEEDS_HARDWARE = {"cpu.avx2", "cpu.f16c"}

CASES = [
    (checks.gather_idx, (5, 3, 64)),
    (checks.gather_idx, (5, 3, 1001), (), jnp.bfloat16),
    (checks.gather_idx, (90, 3, 3), (5,), np.float16, np.uint8, 1),
    (checks.gather_idx, (2, 3, 5001), (4,)),
    (checks.gather_idx, (700, 2)),
    (checks.gather_idx, (1, 2, 2**20), (2,), np.int64),
    (checks.gather_idx, (2, 300, 40), (2100,), jnp.bfloat16),
    (checks.gather_idx, (1, 5, 67), (2500,), np.float32, np.int64, 1),
    (checks.gather_idx, (3, 9001, 3), (40,), np.float16),
    (checks.gather_idx, (2, 9001), (1100,)),
    (checks.multiplex, (3, 50, 64)),
    (checks.multiplex, (3, 37)),
    (checks.multiplex, (3, 50), 40, True, np.float16),
    (checks.multiplex, (70, 9, 301), None, False, np.float16),
    (checks.repeat, (900,), 0, 3, np.float16),
    (checks.repeat, (9, 333), 0, 5),
    (checks.repeat, (2, 3), 0, 20_000),
    (checks.repeat, (40, 5), 0, 20),
    (checks.ragged, (50,), 0),
    (checks.ragged, (2100, 3), 1),
    (checks.ragged, (40_000,), 0, "skewed"),
    (checks.ragged, (30, 20, 3), 1, "sparse", 3, 1.1, np.float16),
    (checks.ragged, (300, 256), 0, "skewed", 4, 0.8, jnp.bfloat16, np.int64),
    (checks.sort, (9, 1)),
    (checks.sort, (70, 3, 9), 1),
    (checks.sort, (70, 7)),
    (checks.sort, (9, 200), -1, np.float64),
    (checks.sort, (2, 100, 35), 1, jnp.bfloat16),
    (checks.sort, (3, 3000), -1, np.float32, "normal"),
    (checks.sort, (1, 1500, 9), 1, np.float32, "bits"),
    (checks.sort, (2, 9000), -1, np.int8, "bits"),
    (checks.sort, (2, 40_001), -1, np.float32, "normal"),
    (checks.sort, (1, 300_001), -1, np.float32, "bits", True, "argsort"),
    (checks.top_k, (70, 100), 4),
    (checks.top_k, (3, 3000), 100, -1, jnp.bfloat16, "normal"),
    (checks.top_k, (2, 70_001), 50, -1, np.float32, "normal"),
    (checks.top_k, (2, 70_001), 3000, -1, np.float32, "masked"),
    (checks.top_k, (140, 9000), 40, -1, np.float16, "ties"),
    (checks.top_k, (1, 70_001), 2100, -1, np.float32, "ties"),
    (checks.top_k, (2, 17_000), 1100, -1, np.float64, "ties"),
    (checks.top_k, (2, 40_000), 400, -1, np.uint8, "bits"),
    (checks.top_k, (2, 3000), 2900),
    (checks.group_by, (600, 50), 8),
    (checks.group_by, (2, 3000), 100),
    (checks.group_by, (50_000,), 200, np.uint8),
    (checks.group_by, (2, 9000), 100_000),
    (checks.gather_tree, (70, 5, 4), 3, 2),
    (checks.gather_tree, (9000, 1, 3)),
    (checks.gather_tree, (3, 2, 700)),
    (checks.gather_tree, (20, 2, 1100)),
    (checks.beam_search_decode, (70, 5, 4), True),
    (checks.beam_search_decode, (9000, 1, 3)),
    (checks.beam_search_decode, (3, 2, 700)),
    (check_sort_gradient, 50, 50),
    (check_sort_gradient, 40_000, 9),
    # These must not fit the L2 cache of an H100.
    (checks.sort, (1, 3_400_000), -1, np.int32, "narrow", False, "argsort"),
    (checks.group_by, (6_700_000,), 5000, np.int16),
]


def path_names(platform):
    suffixes = (".cu", ".cuh") if platform == "cuda" else (".cc", ".h")
    code = "".join(re.sub("//.*", "", p.read_text()) for p in SOURCES.rglob("*") if p.suffix in suffixes)
    return {
        name
        for call in re.findall(r"take_path\([^;]*", code)
        for name in re.findall(r'"(\w+\.[\w.]+)"', call)
    }


def test_every_kernel_is_reached(kernels, x64):
    for check, *arguments in CASES:
        check(kernels, *arguments)
    assert path_names(kernels.name) - kernels.paths_taken - NEEDS_HARDWARE == set()
