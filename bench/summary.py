"""What the manual and the chart both say about many rows: the speed-ups of each job, and over whom."""

import statistics
from collections import defaultdict

from bench import results
from bench.results import Rows

#: The title of each library whose name starts that of a contender, as in "jax.sort".
LIBRARIES = {
    "jax": "JAX",
    "pallas": "Pallas",
    "torch": "PyTorch",
    "numpy": "NumPy",
    "flashinfer": "FlashInfer",
    "vllm": "vLLM",
}
#: The kinds of row that count as one job. Any other kind is a job of its own.
_KINDS = {
    "accelerate, searches, selections": ["searchsorted", "histogram", "isin", "quantiles", "best"],
    "accelerate, scatters, scans": ["bincount", "segments", "cumulative", "nonzero", "jnp_repeat"],
    "accelerate, whole programs": ["unchanged", "library", "unchanged_layer"],
    "score_tokens, its gradient": ["score_tokens", "score_tokens_grad"],
    "beam_search, with layers": ["beam_search"],
    "route, dispatch, combine": ["dispatch", "combine", "experts_train"],
    "expert_layer, its gradients": ["layer_forward", "layer_train"],
    "sort, argsort": ["sort_with_indices", "sort", "argsort"],
    "repeats, their gradients": ["repeat", "ragged", "ragged_grad"],
    "gathers, their gradients": ["gather_idx", "gather_idx_grad", "multiplex"],
    "backtraces": ["gather_tree", "beam_search_decode"],
}
_JOBS = {kind: job for job, kinds in _KINDS.items() for kind in kinds}


def speedups_by_job(rows: Rows) -> dict[str, list[float]]:
    """The job with the highest geometric mean comes first."""
    jobs = defaultdict(list)
    for name, row in rows.items():
        if ratio := results.speedup(row):
            kind = name.split()[0]
            jobs[_JOBS.get(kind, kind)].append(ratio)
    return dict(sorted(jobs.items(), key=lambda job: -statistics.geometric_mean(job[1])))


def peers(rows: Rows) -> str:
    """Names the libraries that were timed in at least one row."""
    timed = [
        title for name, title in LIBRARIES.items() if any(results.fastest(r, name) for r in rows.values())
    ]
    return " and ".join(filter(None, [", ".join(timed[:-1]), *timed[-1:]]))
