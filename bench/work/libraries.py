"""Whole workloads of public libraries, unedited, as they stand and under ``accelerate``."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from bench.work import Shape, Work
from bench.work.data import random

# Rows are prepared in threads, and two that enter a package's circular imports at once can deadlock.
_IMPORTING = threading.Lock()

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def _of_one_array(f: Callable[[Array], Any]) -> Callable[[Generator, Shape], Program]:
    return lambda rng, shape: (f, (random(rng, shape, "f32"),))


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


def _particle_filter(particles: Array) -> Any:
    """Four steps of sequential Monte Carlo: systematic resampling, a random walk and new weights."""
    from blackjax.smc import base, resampling

    def walk(keys: Array, x: Array, _: Any) -> tuple[Array, None]:
        return x + 0.1 * jax.random.normal(keys[0], x.shape), None

    def step(state: Any, key: Array) -> tuple[Any, Array]:
        state, info = base.step(key, state, walk, lambda x: -0.05 * (x**2).sum(-1), resampling.systematic)
        return state, info.log_likelihood_increment

    return jax.lax.scan(step, base.init(particles, {}), jax.random.split(jax.random.key(0), 4))[1]


def _graph_training(rng: Generator, shape: Shape) -> Program:
    """The gradient of two graph convolutions on ``[nodes, edges, width]``. A few nodes get most edges."""
    import jraph

    nodes, edges, width = shape

    def loss(weights: Array, features: Array, senders: Array, receivers: Array) -> Array:
        sizes = {"n_node": jnp.array([nodes]), "n_edge": jnp.array([edges])}
        graph = jraph.GraphsTuple(features, None, receivers, senders, None, **sizes)
        for w in weights:
            convolve = jraph.GraphConvolution(lambda x, w=w: jnp.tanh(x @ w), symmetric_normalization=False)
            graph = convolve(graph)
        return jnp.mean(jnp.square(graph.nodes))

    floats = (rng.normal(size=s) / np.sqrt(width) for s in ((2, width, width), (nodes, width)))
    ends = rng.integers(0, nodes, edges), (nodes * rng.random(edges) ** 3).astype(int)
    return jax.grad(loss), (
        *(jnp.asarray(x, np.float32) for x in floats),
        *(jnp.asarray(x, np.int32) for x in ends),
    )


def _k_means(x: Array) -> Any:
    from ott.tools import k_means

    found = k_means.k_means(x, 64, init="random", n_init=1, min_iterations=10, max_iterations=10)
    return found.error


def _onto_simplex(x: Array) -> Any:
    from optax import projections

    return jax.vmap(projections.projection_simplex)(x)


#: Each with the relative error that is allowed, where XLA adds floats in no fixed order.
_PROGRAMS: dict[str, tuple[Callable[[Generator, Shape], Program], float]] = {
    "ott.sliced_wasserstein": (_of_one_array(_sliced_wasserstein), 0),
    "ott.quantile_solver": (_of_one_array(_wasserstein_1d), 0),
    "ott.k_means": (_of_one_array(_k_means), 1e-3),
    "blackjax.rhat": (_of_one_array(_diagnostic("rhat")), 0),
    "blackjax.ess_bulk": (_of_one_array(_diagnostic("ess_bulk")), 0),
    "blackjax.particle_filter": (_of_one_array(_particle_filter), 0),
    "jraph.graph_convolution": (_graph_training, 1e-2),
    "optax.projection_simplex": (_of_one_array(_onto_simplex), 0),
}


def library(rng: Generator, shape: Shape, f: str) -> Work:
    """``f`` names a library and one of its workloads."""
    build, tolerance = _PROGRAMS[f]
    with _IMPORTING:
        importlib.import_module(f.partition(".")[0])
    program, args = build(rng, shape)
    return Work(
        args, lambda ops, *args: ops.accelerate(program)(*args), {"as_written": program}, tolerance=tolerance
    )
