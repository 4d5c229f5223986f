"""What each optional kernel path gains, on the inputs that it exists for.

A row's speed-up is over our own call with that path turned off. A path that misses the target on all of its
rows should go, unless it is the only way for some input.
"""

import dataclasses

from bench.point import Point, Suite, at
from bench.work.beams import beam_search_decode, gather_tree
from bench.work.copies import gather_idx, multiplex, ragged, repeat
from bench.work.derived import gradient
from bench.work.edits import edit_logits
from bench.work.experts import combine, dispatch, experts_train
from bench.work.layers import ragged_dot
from bench.work.lookups import isin, quantiles, searchsorted
from bench.work.sampling import sample, sample_shared_rows
from bench.work.scatters import bincount, cumulative, segments
from bench.work.scoring import score_shared_rows, score_tokens, score_tokens_grad, top_log_probs
from bench.work.search import reorder
from bench.work.sorts import argsort, group_by, sort, sort_with_indices, top_k

_V = 151936
_LEAST_GAIN = 1.15

Inputs = dict[str, list[Point]]

gather_grad, multiplex_grad = gradient(gather_idx), gradient(multiplex)
repeat_grad, ragged_grad = gradient(repeat), gradient(ragged)


def _sample(shape: tuple[int, int], dtype: str, filters: str) -> Point:
    return at(sample, shape, dtype, filters=filters, data="model")


_COPY_ENGINE: Inputs = {
    "copy.vectors": [at(multiplex, (4096, 4096), "bf16", inputs=2), at(gather_idx, (2**19, 4, 8), "f32")],
    "copy.shifted": [at(gather_idx, (256, 2, 50257), "bf16"), at(repeat, (2048, 4097), "u8", times=3)],
    "copy.staged": [
        at(gather_idx, (2**21, 8, 1), "f32"),
        at(gather_idx, (2**20, 4, 3), "f32"),
        at(gather_idx, (2**20, 4, 3), "u8"),
    ],
    "copy.direct": [
        at(multiplex, (4096, 4096), "bf16", inputs=2),
        at(gather_idx, (2**19, 4, 8), "f32"),
        at(repeat, (4, 1024), "bf16", times=4),
    ],
    "copy.one_vector": [
        at(gather_idx, (2**20, 16, 8), "f32"),
        at(multiplex, (400, 4096), "bf16", inputs=2),
        at(repeat, (4, 1024), "bf16", times=4),
    ],
    "copy.interleaved": [at(repeat, (4, 2**23), "f32", times=4), at(repeat, (8, 2**21), "f32", times=5)],
}

_GATHERS: Inputs = {
    "gather.on_chip": [
        at(gather_idx, (1024, 4096, 1), "f32", picks=4096),
        at(gather_idx, (256, 32000, 1), "f32", picks=32000),
    ],
    "scatter.engine": [at(gather_grad, (64, 8, 50257), "bf16"), at(gather_grad, (4096, 4, 1024), "f32")],
    "scatter.tiles": [
        at(gather_grad, (2**20, 4, 1), "f32"),
        at(gradient(sort), (1024, 4096), "f32"),
        at(gradient(top_k), (16384, 256), "f32", k=8),
    ],
    "scatter_sum.atomics": [
        at(gather_grad, (64, 50257, 1), "f32", picks=2048),
        at(gather_grad, (256, 4096, 1), "f32", picks=4096),
        at(gather_grad, (32, 1024, 3), "f32", picks=2048),
    ],
    "scatter_sum.ranges": [
        at(gather_grad, (1, 256, 128), "f32", picks=16384),
        at(gather_grad, (16, 256, 128), "f32", picks=2048),
        at(gather_grad, (1, 8192, 768), "f32", picks=8192, spread="skewed"),
    ],
    "scatter_sum.sort": [
        at(gather_grad, (1, 100000, 64), "f32", picks=10**6),
        at(gather_grad, (1, 32000, 1024), "f32", picks=16384, spread="skewed"),
        at(gather_grad, (1, 50000, 1), "f32", picks=10**6),
    ],
    "scatter_sum.groups": [
        at(gather_grad, (1, 256, 128), "f32", picks=65536),
        at(gather_grad, (1, 10**6, 16), "f32", picks=65536),
    ],
    "scatter_sum.sparse": [
        at(gather_grad, (64, 50257, 1), "f32", picks=50),
        at(gather_grad, (4096, 1000, 1), "f32", picks=5),
        at(gather_grad, (256, 4096, 4), "f32", picks=128),
    ],
}

_MULTIPLEXES: Inputs = {
    "demultiplex.words": [
        at(multiplex_grad, (2**19, 3), "bf16", inputs=3),
        at(multiplex_grad, (16384, 128), "f32", inputs=3),
        at(multiplex_grad, (512, 1024), "bf16", inputs=32),
    ],
}

_REPEATS: Inputs = {
    "repeat.patterns": [at(repeat, (2**22,), "bf16", times=3), at(repeat, (2**21, 3), "u8", times=2)],
    "repeat_sum.direct": [
        at(repeat_grad, (4096,), "f32", times=1000),
        at(repeat_grad, (2**19, 3), "bf16", times=3),
        at(repeat_grad, (16384, 128), "f32", times=3),
    ],
    "repeat_sum.tiles": [
        at(repeat_grad, (2**22,), "f32", times=4),
        at(repeat_grad, (65536, 128), "bf16", times=4),
    ],
    "ragged.scan_in_block": [at(ragged, (256,), "i32", mean=512), at(ragged, (16, 256, 64), "f32", mean=4)],
    "ragged.words": [at(ragged, (2**20,), "f32", mean=8), at(ragged, (256,), "i32", mean=512)],
    "scan.reduce_then_scan": [at(ragged, (2**20,), "f32", mean=4)],
    "scan.warps": [at(ragged, (16384, 16, 1), "f32", mean=4), at(ragged, (2048, 200, 1), "f32", mean=4)],
    "segment_sum.tiles": [
        at(ragged_grad, (16384, 128), "f32", mean=8, counts="skewed"),
        at(ragged_grad, (4096, 1024), "bf16", mean=4),
    ],
    "segment_sum.scan_in_block": [
        at(ragged_grad, (1024, 64), "f32", mean=8),
        at(ragged_grad, (32, 200, 256), "f32", mean=4),
    ],
}

_BACKTRACES: Inputs = {
    "gather_tree.on_chip": [at(gather_tree, (128, 64, 4)), at(gather_tree, (2048, 256, 8))],
    "beam_decode.on_chip": [at(beam_search_decode, (256, 32, 4)), at(beam_search_decode, (1024, 128, 8))],
    "reorder.teams": [at(reorder, (100_000, 4, 1, 4), "f32"), at(reorder, (4096, 4, 64, 1), "i32")],
    "beam.chunks": [at(gather_tree, (100000, 1, 4)), at(gather_tree, (256, 4, 2048))],
}

_EXPERTS: Inputs = {
    "route.grouping": [
        at(dispatch, (16384, 64), "bf16", k=8, experts=128),
        at(dispatch, (65536, 64), "bf16", k=8, experts=32),
    ],
    "ragged_dot.hopper": [at(ragged_dot, (16384, 2048, 1536), experts=32)],
    "combine.vectors": [
        at(combine, (128, 7168), "bf16", k=8, experts=256),
        at(combine, (16384, 1024), "bf16", k=2, experts=8),
    ],
    "combine.gradients.vectors": [at(experts_train, (1024, 2048), "bf16", k=4, experts=64)],
}

_SORTS: Inputs = {
    "sort.enumeration": [at(sort_with_indices, (2**20, 2), "f32"), at(sort_with_indices, (2**20, 3), "f32")],
    "sort.network": [at(sort_with_indices, (65536, 64), "f32"), at(sort_with_indices, (4096, 1000), "f32")],
    "sort.block_radix": [
        at(sort_with_indices, (1024, 4096), "f32"),
        at(sort_with_indices, (256, 32000), "f32"),
    ],
    "sort.cluster": [
        at(sort_with_indices, (16, 50257), "i32"),
        at(sort_with_indices, (16, _V), "i32"),
        at(sort_with_indices, (4, 16384), "f32"),
    ],
    "sort.cluster_packed": [
        at(sort_with_indices, (64, _V), "bf16"),
        at(sort_with_indices, (8, 50257), "bf16"),
    ],
    "sort.sample": [
        at(sort_with_indices, (2**20,), "f32"),
        at(sort_with_indices, (16, 10**6), "f32"),
        at(sort_with_indices, (2**22,), "f64"),
    ],
    "sort.sample_parts": [at(sort_with_indices, (2**25,), "f32"), at(argsort, (2**24,), "f64")],
    "sort.sample_ranked": [at(sort_with_indices, (200000,), "f32"), at(sort_with_indices, (2**20,), "f32")],
    "sort.onesweep_rotating": [at(argsort, (2**24,), "i32"), at(argsort, (2**25,), "i32")],
    "top_k.warp": [at(top_k, (16384, 256), "f32", k=8), at(top_k, (8192, 512), "f32", k=64)],
    "top_k.sort": [at(top_k, (64, 20000), "f32", k=15000), at(top_k, (4096, 256), "f32", k=200)],
    "top_k.pyramid": [at(top_k, (64, _V), "f32", k=50), at(top_k, (1, 2**22), "f32", k=100)],
    "top_k.rank": [at(top_k, (16, _V), "f32", k=100), at(top_k, (64, 32000), "bf16", k=256)],
    "top_k.block": [at(top_k, (64, 32000), "f32", k=3000), at(top_k, (1024, 4096), "f32", k=512)],
    "top_k.sort_selected": [
        at(top_k, (64, 32000), "f32", k=3000),
        at(top_k, (64, 131072), "f32", k=2048),
        at(top_k, (64, 16384), "f64", k=1025),
    ],
    "top_k.stream": [at(top_k, (128, _V), "f32", k=20000), at(top_k, (256, 50257), "bf16", k=8000)],
    "group_by.shared_tile": [at(group_by, (4096, 256), groups=8), at(group_by, (65536, 16), groups=8)],
    "group_by.one_tile": [at(group_by, (2048,), groups=128), at(group_by, (512, 4096), groups=64)],
    "group_by.windows": [at(group_by, (2**23,), groups=100000), at(group_by, (2**24,), groups=100000)],
}

_LOGITS: Inputs = {
    "sample.short_rows": [_sample((10**6, 18), "f32", "none"), _sample((16384, 1000), "bf16", "p0.9")],
    "sample.shared_rows": [
        at(sample_shared_rows, (1, n), "f32", filters="p0.9", draws=50_000) for n in (1000, _V)
    ],
    "score.short_rows": [at(score_tokens, (10**6, 18), "f32"), at(score_tokens, (16384, 1000), "bf16")],
    "softmax_gradient.short_rows": [
        at(score_tokens_grad, (10**6, 18), "f32"),
        at(score_tokens_grad, (65536, 256), "bf16"),
    ],
    "top_log_probs.short_rows": [
        at(top_log_probs, (500_000, 32), "f32", k=16),
        at(top_log_probs, (65536, 256), "bf16", k=20),
    ],
    "sample.cluster": [_sample((1, _V), "f32", "p0.9"), _sample((8, 262144), "f32", "k64,p0.95")],
    "sample.shared_summaries": [_sample((64, _V), "f32", "p0.9")],
    "edit_logits.pairs": [at(edit_logits, (100_000, 18), "f32", history=8)],
    "edit_logits.fused": [at(edit_logits, (256, _V), "bf16", history=8192, mask="random")],
    "score.rows": [at(score_tokens, (4096, 4096), "bf16"), at(score_tokens, (4096, 4096), "f32")],
    "softmax_gradient.few_picks": [
        at(score_tokens_grad, (512, 32000), "bf16"),
        at(score_tokens_grad, (256, 1000), "f32"),
    ],
    "top_log_probs.fused": [
        at(top_log_probs, (256, 50257), "f32", k=8),
        at(top_log_probs, (64, _V), "bf16", k=20),
    ],
}

_LOOKUPS: Inputs = {
    "search.tree": [at(searchsorted, (1000, 2**24), "f32"), at(searchsorted, (2**20, 2**20), "f32")],
    "search.staged_tables": [at(searchsorted, (4096, 128, 128), "f32")],
    "is_member.shared_set": [at(isin, (4096, 2**20)), at(isin, (500, 2**24))],
    "select.network": [at(quantiles, (64, 2**18), "f32", axis=0), at(quantiles, (65536, 256), "f32")],
    "select.spans": [at(quantiles, (2**24,), "f32"), at(quantiles, (16, 2**20), "f32")],
}

_REDUCTIONS: Inputs = {
    "cumulative.chunks": [at(cumulative, (2**17, 128), "i32", f="cumsum", axis=0)],
    "scatter_reduce.own_bins": [
        at(bincount, (2**24,), bins=20_000),
        at(segments, (2**24,), "f32", f="sum", into=64),
    ],
    "scatter_reduce.slices": [at(segments, (2**18, 128), "f32", f="max", into=20_000)],
}

_ON_CPU: Inputs = {
    "cpu.avx2": [
        at(top_k, (8, _V), "f32", k=50),
        at(argsort, (16384, 64), "f32"),
        at(repeat, (2**20,), "u8", times=3),
    ],
    "cpu.f16c": [at(ragged_grad, (2048, 512), "f16", mean=4)],
    "cpu.picks.plain": [at(gather_idx, (2**17, 4, 16), "f32"), at(gather_grad, (2**19, 4, 1), "f32")],
    "cpu.gather.narrow": [
        at(gather_idx, (2**20, 4, 1), "u8"),
        at(gather_idx, (256, 4096, 1), "f32", picks=4096),
    ],
    "cpu.scatter_sum.narrow": [at(gather_grad, (64, 4096, 1), "f32", picks=4096)],
    "cpu.multiplex.narrow": [
        at(multiplex, (2**20, 3), "u8", inputs=3),
        at(multiplex, (2**20, 1), "f32", inputs=2),
    ],
    "cpu.multiplex.blend": [
        at(multiplex, (2**20, 1), "u8", inputs=3),
        at(multiplex, (2**20, 1), "f32", inputs=2),
    ],
    "cpu.repeat.padded": [at(repeat, (2**17, 5), "f32", times=3), at(repeat, (2**18, 17), "u8", times=2)],
    "cpu.reorder.tiny": [at(reorder, (100_000, 4, 1, 4), "f32")],
    "cpu.reorder.narrow": [at(reorder, (100_000, 4, 1, 16), "f32"), at(reorder, (4096, 4, 64, 1), "i32")],
    "cpu.sort.network": [at(argsort, (16384, 64), "f32"), at(argsort, (2**17, 8), "f32")],
    "cpu.sort.counting": [at(argsort, (64, 4096), "u8"), at(argsort, (1024, 512), "u8")],
    "cpu.top_k.threshold": [at(top_k, (8, _V), "f32", k=50), at(top_k, (4096, 256), "f32", k=8)],
    "cpu.sample.short_rows": [_sample((100_000, 4), "f32", "none"), _sample((20_000, 18), "f32", "p0.9")],
    "cpu.sample.bisection": [
        at(sample, (2**19 // n, n), "f32", filters="p0.9", data="random") for n in (256, 4096)
    ],
    "cpu.sample.stepping": [
        at(sample, (2**19 // n, n), "f32", filters=f"k{k}", data="random") for n, k in ((100, 2), (256, 10))
    ],
    "cpu.sample.shared_rows": [at(sample_shared_rows, (1, 50257), "f32", filters="p0.9", draws=256)],
    "cpu.score.short_rows": [at(score_tokens, (100_000, 4), "f32"), at(score_tokens, (10_000, 64), "f32")],
    "cpu.softmax_gradient.short_rows": [at(score_tokens_grad, (100_000, 4), "f32")],
    "cpu.top_log_probs.short_rows": [at(top_log_probs, (50_000, 10), "f32", k=3)],
    "cpu.rank_tokens.comparing": [at(score_shared_rows, (8, 50257), "f32", tokens=16, ranks=True)],
    "cpu.group_by.counting": [at(group_by, (131072,), groups=256)],
}


def _suite(inputs: Inputs) -> Suite:
    return Suite(
        [dataclasses.replace(point, path=path) for path, points in inputs.items() for point in points],
        target=_LEAST_GAIN,
        timings=5,
        # A CUDA graph would replay the kernels of its first run.
        compiler_options={"xla_gpu_graph_min_graph_size": 1 << 20},
    )


GPU = _suite(
    _COPY_ENGINE
    | _GATHERS
    | _MULTIPLEXES
    | _REPEATS
    | _BACKTRACES
    | _EXPERTS
    | _SORTS
    | _LOGITS
    | _LOOKUPS
    | _REDUCTIONS
)
CPU = _suite(_ON_CPU)
