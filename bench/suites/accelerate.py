"""``accelerate`` on JAX's own functions, on four libraries, and from tiny sizes to large ones."""

import importlib.util

from bench.point import Point, Suite, at
from bench.work import Shape
from bench.work.libraries import library
from bench.work.lookups import against_jax, isin, quantiles, searchsorted
from bench.work.unchanged import unchanged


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
        _at("unique", (4_000_000,), 1),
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
    *(point for base in _MEDIANS for point in base.with_each("kind", "sorted", "constant", "256values")),
]

SWEEP = Suite(
    _LOOKUPS
    + [_at(f, shape) for f in ("sort", "argsort", "sort_pairs", "lexsort", "top_8") for shape in _SHAPES],
    target=0.95,
)
