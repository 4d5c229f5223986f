"""sample and filter_logits at the sizes of language models, and a sweep of them and of verify for cliffs."""

from bench.point import Point, Suite, at
from bench.work.sampling import filter_logits, sample, sample_shared_rows, sample_with_keys
from bench.work.verify import verify

_V = 151936

SUITE = Suite(
    [
        at(build, shape, dtype, filters=filters, data=data, target=target)
        for build, shape, dtype, filters, data, target in [
            (sample, (64, _V), "f32", "none", "model", 2),
            (sample, (1, _V), "f32", "p0.9", "model", 1.8),
            (sample, (64, _V), "f32", "p0.9", "model", 2.2),
            (sample, (64, _V), "f32", "p0.9", "peaked", 2.8),
            (sample, (64, _V), "f32", "p0.9", "flat", 2),
            (sample, (512, 128256), "bf16", "p0.95", "model", 4),
            (sample, (8, 262144), "f32", "k64,p0.95", "model", 2.5),
            (sample, (256, _V), "bf16", "k20,p0.95", "model", 3),
            (sample, (64, 32000), "f32", "m0.05", "model", 1.8),
            (sample, (128, _V), "f32", "mixed", "model", 2.2),
            (filter_logits, (64, _V), "f32", "k50,p0.9", "model", 4.5),
            (filter_logits, (256, 128256), "bf16", "p0.9", "model", 5),
        ]
    ],
    noise=0.03,
)


def _alone(shape: tuple[int, int], dtype: str, filters: str, data: str = "random") -> Point:
    return at(sample, shape, dtype, filters=filters, data=data, peers=False)


_DATA = ("sorted", "reversed", "constant", "256values", "masked", "narrow", "peaked", "flat")

# Neighbours straddle the sizes at which an H100 changes its clusters, or a row its way.
SWEEP = Suite(
    [
        *(_alone((10**6, n), "f32", "none").one_more(1) for n in (1, 4, 16, 32)),
        *(_alone((10**6, n), "f32", "p0.9").one_more(1) for n in (1, 16, 32)),
        *(
            _alone((2**24 // n, n), "bf16", f).one_more(1)
            for n in (128, 1024, 4096)
            for f in ("none", "p0.9")
        ),
        *(_alone((2**24 // n, n), "f32", "p0.9").one_more(1) for n in (512, 2048)),
        *(_alone((rows, 18), "f32", "mixed").tenfold() for rows in (1, 100_000)),
        *(_alone((65536, 256), "f32", "p0.9").vary(2, data=data) for data in ("constant", "masked")),
        *(at(filter_logits, (10**6, n), "f32", filters="k2", data="random").one_more(1) for n in (1, 8)),
        *(at(sample_shared_rows, (1, n), "f32", filters="p0.9", draws=4096) for n in (1000, _V)),
        *(_alone((rows, 100_003), "f32", "p0.9").one_more(0) for rows in (16, 66, 132)),
        _alone((64, 4096), "f32", "p0.9").one_more(1),
        _alone((64, 65536), "bf16", "k4096").vary(2, filters="k4097"),
        _alone((1, 300_000), "bf16", "p0.9").tenfold(),
        _alone((410, 50257), "f16", "mixed").tenfold(),
        _alone((4096, 1000), "f16", "p0.9"),
        *(
            at(sample_with_keys, (1024, 32000), "bf16", impl="threefry2x32").vary(1.5, impl=impl)
            for impl in ("rbg", "unsafe_rbg")
        ),
        at(verify, (10, 3, 50257), "f16", filters="k50,p0.9", drafter="model").tenfold(),
        *(
            _alone((64, _V), dtype, filters).vary(2, data=data)
            for dtype, filters in (("f32", "p0.9"), ("bf16", "k50"))
            for data in _DATA
        ),
    ],
    target=1,
)
