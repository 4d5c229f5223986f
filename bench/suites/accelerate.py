"""``accelerate`` on JAX's own functions, on public libraries, and from tiny sizes to large ones."""

import importlib.util

from bench.point import Point, Suite, at
from bench.work import Shape
from bench.work.libraries import library
from bench.work.lookups import best, isin, quantiles, searchsorted
from bench.work.scatters import bincount, cumulative, histogram, jnp_repeat, nonzero, segments
from bench.work.unchanged import against_jax, unchanged


def _at(f: str, shape: Shape, target: float | None = None) -> Point:
    return at(unchanged, shape, "f32", f=f, target=target)


def _libraries(shrink: int) -> list[Point]:
    """Those that are installed: pip install ott-jax blackjax jraph optax"""
    shapes = {
        "ott.sliced_wasserstein": (32768 // shrink, 64),
        "ott.quantile_solver": (131072 // shrink, 16),
        "ott.k_means": (2**20 // shrink, 16),
        "blackjax.particle_filter": (2**22 // shrink, 4),
        "jraph.graph_convolution": (200_000 // shrink, 3_200_000 // shrink, 64),
        "blackjax.rhat": (4, 4000, 512 // shrink),
        "blackjax.ess_bulk": (4, 4000, 512 // shrink),
        "optax.projection_simplex": (512 // shrink, 10_000),
    }
    return [
        at(library, shape, f=f) for f, shape in shapes.items() if importlib.util.find_spec(f.split(".")[0])
    ]


GPU = Suite(
    [
        _at("median", (4096, 4096), 10),
        _at("quantile", (64, 100_000), 10),
        _at("argsort_descending", (16, 1_000_000), 13),
        _at("top_100", (64, 151_936), 50),
        _at("partition", (256, 20_000), 2.2),
        _at("rankdata", (1024, 2000), 1.3),
        _at("lexsort", (4_000_000,), 7.3),
        _at("unique", (4_000_000,), 3),
        _at("permutation", (256, 16_384), 3.3),
        _at("wasserstein_grad", (512, 8192), 3.3),
        at(searchsorted, (2**20, 2**20), "f32", target=1),
        at(searchsorted, (1000, 2**24), "f32", target=1),
        at(searchsorted, (4096, 128, 128), "f32", target=1),
        at(isin, (4096, 2**20), target=1),
        at(quantiles, (2**24,), "f32", target=1),
        at(quantiles, (4096, 4096), "f32", target=1),
        at(quantiles, (64, 2**20), "f32", axis=0, target=1),
        at(quantiles, (64, 100_000), "f32", count=3, target=1),
        at(best, (4096, 16384), "f32", f="top_k", k=16, target=1),
        at(best, (64, 2**20), "f32", f="approx_max_k", k=100, target=1),
        at(bincount, (2**24,), bins=256, target=1),
        at(histogram, (2**24,), bins=100, target=1),
        at(segments, (2**20, 128), "f32", f="sum", into=50_000, data="skewed", target=1),
        at(segments, (2**20, 128), "bf16", f="sum", into=50_000, target=1),
        at(segments, (2**24,), "f32", f="sum", into=64, target=1),
        at(segments, (2**20, 128), "f32", f="max", into=50_000, target=1),
        at(cumulative, (2**24,), "i32", f="cumsum", target=1),
        at(cumulative, (4096, 4096), "f32", f="cummax", target=1),
        at(nonzero, (4096, 4096), percent=1, target=1),
        at(jnp_repeat, (2**22,), mean=8, target=1),
        *_libraries(1),
    ],
    noise=0.03,
)

CPU = Suite(
    [
        _at("median", (8, 100_000), 10),
        _at("lexsort", (500_000,), 10),
        _at("permutation", (500_000,), 6),
        at(isin, (4096, 100_000), target=1),
        at(best, (8, 100_000), "f32", f="approx_max_k", k=100, target=1),
        at(cumulative, (2**22,), "i32", f="cumsum", target=1),
        *_libraries(16),
    ],
    noise=0.1,
)

_SHAPES = [(2,), (100,), (3000,), (100_000,), (10**7,), (64, 16), (64, 1000), (500_000, 2), (20_000, 100)]

_SIZES = [2, 100, 3000, 100_000, 10**7]
_MEDIANS = [at(against_jax(quantiles), shape, "f32") for shape in [(2**24,), (4096, 4096)]]
_LOOKUPS = [
    *(at(against_jax(searchsorted), (n, m), "f32") for n in (2, 3000, 10**7) for m in _SIZES),
    *(at(against_jax(searchsorted), shape, "f32") for shape in [(10**6, 8, 1), (1000, 3000, 3000)]),
    *(at(against_jax(isin), (n, m)) for n in (2, 16, 3000, 100_000) for m in _SIZES if n * m < 10**11),
    *(at(against_jax(quantiles), shape, "f32", count=count) for count in (1, 9) for shape in _SHAPES),
    *(at(against_jax(quantiles), (n, 10**7 // n), "f32", axis=0) for n in (3, 9, 100, 3000)),
    *(
        at(against_jax(best), shape, "f32", f=f, k=k)
        for f, k in [("top_k", 2), ("approx_max_k", 8)]
        for shape in _SHAPES
    ),
    *(point for base in _MEDIANS for point in base.with_each("kind", "sorted", "constant", "256values")),
]

_TABLES = [(n, into) for n in _SIZES for into in (2, 300, 20_000, 10**6) if into <= 100 * n]
_SLICES = [
    ((n, width), into)
    for n, width in [(3000, 3), (2**21, 3), (3000, 128), (2**18, 128)]
    for into in (16, 2500)
]
_FLOAT_SUMS = 1 / 1.3  # on even ids, which is the price of being fast on skewed ones
_SCATTERS = [
    *(at(against_jax(bincount), (n,), bins=into) for n, into in _TABLES),
    *(
        at(against_jax(segments), shape, dtype, f=f, into=into, target=target)
        for shape, into in [*(((n,), into) for n, into in _TABLES), *_SLICES]
        for dtype, f, target in [("f32", "sum", _FLOAT_SUMS), ("f32", "max", None), ("i32", "min", None)]
    ),
    *(at(against_jax(cumulative), shape, "i32", f="cumsum") for shape in _SHAPES),
    *(at(against_jax(cumulative), (n, 10**7 // n), "f32", f="cummax", axis=0) for n in (100, 3000, 10**6)),
    *(at(against_jax(histogram), (n,), bins=100) for n in _SIZES),
    *(at(against_jax(nonzero), (n,), percent=percent) for n in _SIZES for percent in (1, 50)),
    *(at(against_jax(jnp_repeat), (n,), mean=2) for n in _SIZES),
]

SWEEP = Suite(
    _LOOKUPS
    + _SCATTERS
    + [_at(f, shape) for f in ("sort", "argsort", "sort_pairs", "lexsort", "top_8") for shape in _SHAPES],
    target=0.95,
    timings=3,
)
