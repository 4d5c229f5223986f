"""A short list of calls that reaches every kernel. It is also what runs under compute-sanitizer."""

import cases
import numpy as np
import pytest
from kernel_names import all_names
from support import NEWER_THAN_T4, newest_architecture, path_log


def needing_other_hardware(platform):
    if platform == "cpu":
        return {"cpu.avx2", "cpu.f16c"}
    newest = newest_architecture()
    return {
        *["sort.cluster", "sort.cluster_packed", "sample.cluster"] * (newest < 900),
        *["ragged_dot.hopper"] * (newest != 900),
        *[NEWER_THAN_T4, "sample.shared_summaries", "ragged_dot.portable", "expert_decode.strips"]
        * (newest < 800),
    }


def test_every_kernel_is_reached(kernels, x64):
    for check, *arguments in cases.listed("PATHS"):
        check(kernels, *arguments)
    assert all_names(kernels.name) - kernels.paths_taken - needing_other_hardware(kernels.name) == set()


@pytest.mark.parametrize("op", [op for op, calls in cases.by_op("PATHS").items() if calls])
def test_one_op(cuda, x64, op):
    """The same calls in shares, which compute-sanitizer runs side by side."""
    for check, *arguments in cases.by_op("PATHS")[op]:
        check(cuda, *arguments)


def test_a_new_log_forgets_the_paths_of_one_that_still_runs(kernels):
    with path_log(kernels.name):
        kernels.ops.argsort(np.arange(100.0)).block_until_ready()
        with path_log(kernels.name) as taken:
            pass
    assert taken == set()
