"""The sizes that are timed, and the limits that they must meet."""

from bench.suites import (
    accelerate,
    experts,
    headline,
    layers,
    paths,
    sampling,
    scoring,
    search,
    serving,
    short_rows,
    sweep_copy,
    sweep_sort,
)

SUITES = {
    "programs": headline.PROGRAMS,
    "search": search.SEARCH,
    "ops": headline.OPS,
    "reorder": search.REORDER,
    "fusion": headline.FUSION,
    "sampling": sampling.SUITE,
    "sweep_sampling": sampling.SWEEP,
    "serving": serving.SUITE,
    "short_rows": short_rows.SUITE,
    "experts": experts.SUITE,
    "layers": layers.SUITE,
    "sweep_sort": sweep_sort.SUITE,
    "sweep_copy": sweep_copy.SUITE,
    "accelerate": accelerate.GPU,
    "sweep_accelerate": accelerate.SWEEP,
    "scoring": scoring.SUITE,
    "sweep_scoring": scoring.SWEEP,
    "paths": paths.GPU,
    "cpu": headline.CPU,
    "cpu_accelerate": accelerate.CPU,
    "cpu_paths": paths.CPU,
}

GPU_SUITES = [name for name in SUITES if not name.startswith("cpu")]
