"""The benchmarks, at tiny sizes. No time is asserted."""

import dataclasses
from xml.etree import ElementTree

import jax
import numpy as np
import pytest

from bench import chart, report, results
from bench.__main__ import run
from bench.point import Suite, at
from bench.suites import SUITES
from bench.work import Work, data, programs
from bench.work.search import reorder
from bench.work.sorts import argsort
from bench.work.unchanged import unchanged


def tiny(point):
    options = {
        key: min(value, 2) if isinstance(value, int) else value for key, value in point.options.items()
    }
    longest = 2048 if point.build is unchanged else 3  # accelerate leaves small calls to XLA
    shape = tuple(min(n, longest) for n in point.shape)
    return dataclasses.replace(point, shape=shape, options=options, base=None, path="")


def one_of_each_kind():
    points = (tiny(point) for suite in SUITES.values() for point in suite.select())
    return {(p.build.__name__, *sorted(p.options)): p for p in points}.values()


@pytest.mark.parametrize("point", one_of_each_kind(), ids=lambda point: point.name)
def test_every_contender_runs_and_ours_is_right(point, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "MODEL_SIZES", {"gpt2": (64, 1)})
    assert run(Suite([point]), "", tmp_path / "suite.json")
    (row,) = results.load(tmp_path / "suite.json")["rows"].values()
    assert "errors" not in row
    if point.build is unchanged:
        assert row["paths"], "both contenders ran on XLA"


def network_and_suite():
    """The path that sorts short rows, and a suite that takes it."""
    name = "cpu.sort.network" if jax.default_backend() == "cpu" else "sort.network"
    return name, dataclasses.replace(SUITES["paths"], points=[at(argsort, (64, 16), "f32")])


def only_row(suite, folder):
    assert run(suite, "", folder / "suite.json")
    (row,) = results.load(folder / "suite.json")["rows"].values()
    return row


def test_a_row_lists_its_paths_and_can_do_without_one(tmp_path):
    network, suite = network_and_suite()
    assert network in only_row(suite, tmp_path)["paths"]
    others = only_row(dataclasses.replace(suite, without=frozenset([network])), tmp_path)["paths"]
    assert others and network not in others


def test_a_path_is_timed_against_the_kernels_behind_it(tmp_path):
    network, suite = network_and_suite()
    point = dataclasses.replace(suite.points[0], path=network)
    row = only_row(dataclasses.replace(suite, points=[point]), tmp_path)
    assert set(row["us"]) == {"ours", "without.path"}
    assert network in row["paths"] and row["instead"] and network not in row["instead"]
    assert results.misses(row | {"path": "another.path"}, {}, 0) == ["does not take the path"]


def test_both_sides_of_a_path_start_from_the_same_data_where_a_call_overwrites_it(tmp_path):
    point = dataclasses.replace(at(reorder, (50, 4, 1, 4), "f32"), path="reorder.teams")
    assert "errors" not in only_row(dataclasses.replace(SUITES["paths"], points=[point]), tmp_path)


@pytest.mark.parametrize("kind", ["even", "skewed", "one_half", "mostly_zero"])
def test_counts_have_the_asked_mean(kind):
    assert data.counts(np.random.default_rng(0), (2, 50), 3, kind).sum(1).tolist() == [150, 150]


def test_failures_are_recorded_and_the_run_goes_on(tmp_path):
    def wrong(rng, shape):
        return Work((data.random(rng, shape, "f32"),), lambda ops, x: -x, {"same": lambda x: x})

    def broken(rng, shape):
        raise MemoryError

    path = tmp_path / "suite.json"
    assert not run(Suite([at(wrong, (4,)), at(broken, (4,)), at(argsort, (4,), "f32")]), "", path)
    rows = results.load(path)["rows"]
    assert [results.misses(row, rows, 0) for row in rows.values()] == [["wrong result"], ["failed"], []]


def test_a_pattern_brings_the_base_along_and_keeps_other_rows(tmp_path):
    suite = Suite([at(argsort, (2,), "f32"), at(argsort, (4,), "f32").one_more(0)])
    for pattern in " 2 ", " 5 ":
        run(suite, pattern, tmp_path / "suite.json")
    assert list(results.load(tmp_path / "suite.json")["rows"]) == [f"argsort {n} f32" for n in (2, 4, 5)]


def row(ours, **limits):
    return {"us": {"ours": ours, "jax.a": 30, "torch.b": 20, "copy": 1}, "right": True, **limits}


RUN = {
    "device": "a device",
    "versions": {"jax": "1"},
    "date": "today",
    "method": "a method",
    "noise": 0.03,
    "rows": {
        "sort fine": row(10.2, target=2, scratch=5, max_scratch=5),
        "sort slow": row(40, target=1),
        "top_k cliff": row(25.5, base="sort fine", max_growth=2),
        "top_k hungry": row(1, scratch=6, max_scratch=5),
    },
}


def test_verdicts():
    assert [results.misses(row, RUN["rows"], RUN["noise"]) for row in RUN["rows"].values()] == [
        [],
        ["under 1x"],
        ["2.50 times sort fine, over 2"],
        ["6 bytes of scratch, over 5"],
    ]


def test_the_full_tables_have_every_row(tmp_path):
    results.save(tmp_path / "ops.json", RUN)
    tables = report.all_tables(tmp_path)
    assert "| sort slow | 1.00 | 30.0 | 20.0 | 40.0 | 0.500&times; | 1&times; |  | under 1x |" in tables
    assert all(f"| {name} |" in tables for name in RUN["rows"])


@pytest.mark.parametrize(
    "marker, lines",
    [
        ("rows ops fine|none", ["| sort fine | PyTorch | 20.0 | 10.2 | 1.96&times; |"]),
        ("losses ops 0.6", ["| sort slow | PyTorch | 20.0 | 40.0 | 0.500&times; |"]),
        (
            "ranges ops",
            [
                "| top_k | 2 | 0.784&times; | 10.4&times; | 20.0&times; |",
                "| sort, argsort | 2 | 0.500&times; | 1.23&times; | 1.96&times; |",
            ],
        ),
    ],
)
def test_report_rewrites_only_between_markers(marker, lines, tmp_path):
    results.save(tmp_path / "ops.json", RUN)
    page = report.rewrite(f"before <!-- {marker} -->stale<!-- /{marker.split()[0]} --> after", tmp_path)
    assert page.startswith("before ") and page.endswith(" after") and "stale" not in page
    assert [line for line in page.splitlines() if line.startswith("|")][2:] == lines
    assert report.rewrite(page, tmp_path) == page


def test_chart_names_only_the_peers_that_ran():
    assert "a device, against JAX and PyTorch<" in chart.draw(RUN)


def test_chart_has_a_dot_for_each_row():
    assert len(ElementTree.fromstring(chart.draw(RUN)).findall("{*}circle")) == len(RUN["rows"])
