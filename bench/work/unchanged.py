"""Code that was written without this package, as it stands and under ``accelerate``."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.random import Generator

from bench.work import Shape, Work
from bench.work.data import random

# Rows are prepared in threads, and two that enter a package's circular imports at once can deadlock.
_IMPORTING = threading.Lock()


def _distance_to_uniform(x: Array) -> Array:
    return jnp.square(jnp.sort(x) - jnp.linspace(-1, 1, x.shape[-1])).sum()


def _sliced_wasserstein(x: Array) -> Any:
    from ott.tools import sliced

    return sliced.sliced_wasserstein(x, 1 + x[::-1] ** 2, n_proj=256)[0]


def _wasserstein_1d(x: Array) -> Any:
    from ott.geometry import pointcloud
    from ott.problems.linear import linear_problem
    from ott.solvers.linear import univariate

    problem = linear_problem.LinearProblem(pointcloud.PointCloud(x, 1 + x[::-1] ** 2))
    return univariate.quantile_solver(problem).ot_costs


def _diagnostic(name: str) -> Callable[[Array], Any]:
    def run(draws: Array) -> Any:
        from blackjax import diagnostics

        return getattr(diagnostics, name)(draws)

    return run


def _onto_simplex(x: Array) -> Any:
    from optax import projections

    return jax.vmap(projections.projection_simplex)(x)


_PROGRAMS: dict[str, Callable[[Array], Any]] = {
    "sort": jnp.sort,
    "argsort": jnp.argsort,
    "argsort_descending": lambda x: jnp.argsort(x, descending=True),
    "sort_pairs": lambda x: lax.sort((x, x[..., ::-1]), num_keys=1),
    "lexsort": lambda x: jnp.lexsort((x, x.astype(jnp.int32))),
    "top_8": lambda x: lax.top_k(x, min(8, x.shape[-1])),
    "top_100": lambda x: lax.top_k(x, min(100, x.shape[-1])),
    "median": lambda x: jnp.median(x, -1),
    "quantile": lambda x: jnp.quantile(x, jnp.array([0.05, 0.95]), -1),
    "partition": lambda x: jnp.partition(x, min(100, x.shape[-1] - 1)),
    "rankdata": lambda x: jax.scipy.stats.rankdata(x, axis=-1),
    "unique": lambda x: jnp.unique((1000 * x).astype(jnp.int32), size=40_000, return_counts=True),
    "permutation": lambda x: jax.random.permutation(jax.random.key(0), x, -1, independent=True),
    "wasserstein_grad": jax.grad(_distance_to_uniform),
    "ott.sliced_wasserstein": _sliced_wasserstein,
    "ott.quantile_solver": _wasserstein_1d,
    "blackjax.rhat": _diagnostic("rhat"),
    "blackjax.ess_bulk": _diagnostic("ess_bulk"),
    "optax.projection_simplex": _onto_simplex,
}


def unchanged(rng: Generator, shape: Shape, dtype: str, f: str) -> Work:
    program = _PROGRAMS[f]
    library, dot, _ = f.partition(".")
    if dot:
        with _IMPORTING:
            importlib.import_module(library)
    return Work(
        (random(rng, shape, dtype),), lambda ops, x: ops.accelerate(program)(x), {"as_written": program}
    )
