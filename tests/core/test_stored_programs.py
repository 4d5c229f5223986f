"""Programs that earlier releases exported still run, with the scratch that they stored.

To store this release's, with the oldest jax: PYTHONPATH=tests python tests/core/test_stored_programs.py
"""

import functools
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from every_call import CALLS
from jax.sharding import AxisType
from programs import WORK
from support import same_bits
from test_export import check, export
from test_sharding import mesh_of

import jax_gatherops as go
from jax_gatherops._src.core import native

STORED = Path(__file__).parents[1] / "exports"


def stored(pattern):
    paths = sorted(STORED.glob(pattern))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=[f"{p.relative_to(STORED).parts[0]}-{p.stem}" for p in paths]
    )


def load(path):
    return jax.export.deserialize(bytearray(path.read_bytes()))


@stored("*/*.bin")
def test_small_programs_with_symbolic_batches(kernels, path):
    name, _, sharded = path.stem.partition("-")
    if sharded and kernels.name == "cuda":
        pytest.skip("needs four devices")
    check(bytearray(path.read_bytes()), name, mesh_of(AxisType.Auto) if sharded else None, b=6, c=4)


@stored("*/large/*.bin")
def test_programs_that_need_scratch(kernels, path):
    work = WORK[path.stem]
    args = work.make(np.random.default_rng(0))
    same_bits(load(path).call(*args), jax.jit(work.f, static_argnums=0)(go, *args))


def _layer(f):
    return lambda ops, x, ids: x.at[1].set(f(ops, x[1], ids))


#: Results that are written over their operands, with the shapes of the data and of the ids.
IN_PLACE = {
    "gather_idx": (_layer(lambda ops, x, ids: ops.gather_idx(x, ids)), (3, 2, 16, 1 << 15), (2, 16)),
    "argsort": (_layer(lambda ops, x, ids: ops.argsort(x)), (3, 1 << 19), ()),
    "short_sorts": (_layer(lambda ops, x, ids: ops.sort(x)), (3, 4000, 64), ()),
    "multiplex": (_layer(lambda ops, x, ids: ops.multiplex([x, ~x], ids)), (3, 4000, 64), (4000,)),
    "repeat": (_layer(lambda ops, x, ids: ops.repeat_interleave(x[:500], 4, 0)), (3, 2000, 512), ()),
}


def in_place_arguments(name):
    rng, (_, shape, ids) = np.random.default_rng(0), IN_PLACE[name]
    return rng.integers(0, 2**30, shape, np.int32), rng.integers(0, 16, ids, np.int32)


@stored("*/in_place/*.bin")
def test_programs_that_write_a_result_over_its_operand(kernels, path):
    args = in_place_arguments(path.stem)
    want = jax.jit(IN_PLACE[path.stem][0], static_argnums=0)(go.reference, *args)
    same_bits(jax.jit(load(path).call)(*args), want)


def test_every_handler_is_in_a_stored_program():
    text = "".join(load(path).mlir_module() for path in STORED.rglob("*.bin"))
    assert [target for target in native.TARGETS if f"@{target}" not in text] == []


def scratch_sizes():
    n, widths = [1, 9, 300, 5000, 40_000, 300_000, 10**7, 2**31 - 1], [1, 2, 4, 8]
    calls = {
        "counts": itertools.product(n, n),
        "partial_sum": itertools.product(n, widths[1:]),
        "sort": (
            (*a, *b)
            for a in itertools.product(n, widths)
            for b in [(True, True), (True, False), (False, True)]
        ),
        "top_k": (a for a in itertools.product(n, n, widths) if a[1] <= a[0]),
        "group_by": itertools.product(n, n),
        "grouping": itertools.product(n, n, [2**31 - 1], [4]),
        "gather_tree": itertools.product(n[:6], n[:4], n[:4]),
        "beam_decode": itertools.product(n[:6], n[:5]),
        "sample": itertools.product(n, [2, 4]),
        "verify": itertools.product([1, 9], n, [2, 4]),
        "score_tokens": itertools.product(n, [1, 4], [2, 4]),
        "top_log_probs": (a for a in itertools.product(n, [1, 4], n, [2, 4]) if a[2] <= a[0]),
        "route": itertools.product(n, n),
        "cumulative": itertools.product(n, widths, [False, True]),
        "scatter_reduce": itertools.product(n, n[:6], [1, 128], [2, 4], [False, True]),
        "gathered_sum": itertools.product(n, n[:4]),
        "is_member": itertools.product(n, widths),
        "select": itertools.product(n, widths),
        "ragged_dot": [()],
        "expert_decode": itertools.product([1, 4], [1, 8], n[:5], n[:5]),
    }
    return {name: [native.scratch_size(name, *a).least for a in args] for name, args in calls.items()}


def test_the_scratch_of_stored_programs_is_still_enough():
    stored = [json.loads(path.read_text()) for path in STORED.glob("*/scratch.json")]
    assert stored
    sizes = scratch_sizes()
    assert set(sizes) == set().union(*stored)
    for name, old in itertools.chain.from_iterable(release.items() for release in stored):
        assert all(now <= then for now, then in zip(sizes[name], old, strict=True)), name


def store_large(folder):
    programs = {f"large/{name}": (w.f, w.make(np.random.default_rng(0))) for name, w in WORK.items()}
    programs |= {f"in_place/{name}": (f, in_place_arguments(name)) for name, (f, *_) in IN_PLACE.items()}
    for name, (f, args) in programs.items():
        exporter = jax.export.export(
            jax.jit(functools.partial(f, go)), platforms=go.backends(), disabled_checks=go.EXPORT_CHECKS
        )
        path = folder / f"{name}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(exporter(*args).serialize())


def store():
    assert "cuda" in go.backends()
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    folder = STORED / go.__version__
    folder.mkdir(parents=True)
    for name in CALLS:
        (folder / f"{name}.bin").write_bytes(export(name))
    for name in ("ragged", "gather_tree"):
        (folder / f"{name}-sharded.bin").write_bytes(export(name, mesh_of(AxisType.Auto)))
    store_large(folder)
    (folder / "scratch.json").write_text(json.dumps(scratch_sizes()) + "\n")


if __name__ == "__main__":
    store()
