"""Writes all stored results to bench/results/README.md, and refreshes the tables in docs/performance.md.

On that page, a table stands between `<!-- KIND ARGUMENTS -->` and `<!-- /KIND -->`:

    rows SUITE,SUITE REGEX      the rows of these suites whose names match
    ranges SUITE,SUITE          each job's least, median and greatest speed-up
    losses SUITE,SUITE RATIO    each kind of row that is below this speed-up, at its worst
"""

import argparse
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import results, summary
from bench.results import Row, Rows

PAGE = Path(__file__).parents[1] / "docs/performance.md"

Line = dict[str, str]  # of a table: the cell under each title
_TEXT_COLUMNS = ("Work", "Job", "Fastest peer", "Instead", "Misses")
_CONTENDERS = {
    "copy": "Copy",
    "jax.reference": "`reference`",
    "jax.ragged_dot": "`lax.ragged_dot`",
    **summary.LIBRARIES,
    "without": "Without it",
}
_INTRODUCTION = """# All benchmark results

`python -m bench.report` writes this page from the files beside it. [Performance](../../docs/performance.md)
has the summary and the method. Each heading names a suite, which `python -m bench SUITE` runs. Its sizes are
in `bench/suites/`, and `bench/work/` says what they mean for each kind of row.

| Column | Holds |
| --- | --- |
| Copy | The time of a device copy of the bytes that must move. |
| JAX | That of the fastest of several idiomatic ways. For expert layers, they include `reference`. |
| `lax.ragged_dot` | That of plain JAX on it, where its dense product takes at most 8 GB. |
| Without it | Our own time with the row's kernel path turned off. *Instead* names the paths that then ran. |
| Speed-up | The fastest peer's time over ours. |
| Target | The speed-up that we aim for. A row may fall short by the noise: 3% on the GPU, 10% on the CPU. |
| Growth | Our time over that on a similar input. It finds cliffs, such as where one more row costs much. |
| Misses | The limits on speed-up, growth or scratch memory that the row does not meet. |
"""


def _figure(value: float | None) -> str:
    return "" if not value else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _factor(ratio: float | None) -> str:
    return f"{_figure(ratio)}&times;" if ratio else ""


def _times(row: Row) -> dict[str, float]:
    times = {title: row["us"].get(name) or results.fastest(row, name) for name, title in _CONTENDERS.items()}
    if times["`reference`"]:
        del times["JAX"]
    return {title: us for title, us in times.items() if us}


def _peaks(row: Row) -> str:
    """The least of the peers, and ours."""
    peers = dict(row.get("peak", {}))
    ours = peers.pop("ours", None)
    return f"{_figure(min(peers.values()) / 1e6)} / {_figure(ours / 1e6)}" if ours and peers else ""


def _table(lines: list[Line]) -> str:
    """Columns that would be empty are left out."""
    if not lines:
        return "None."
    titles = [title for title in lines[0] if any(line[title] for line in lines)]
    rule = ["---" if title in _TEXT_COLUMNS else "--:" for title in titles]
    cells = [titles, rule, *([line[title] for title in titles] for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _full_line(name: str, run: dict[str, Any]) -> Line:
    row = run["rows"][name]
    return {
        "Work": name,
        **{title: _figure(_times(row).get(title)) for title in _CONTENDERS.values()},
        "Ours": _figure(row["us"].get("ours")),
        "Speed-up": _factor(results.speedup(row)),
        "Our TFLOP/s": _figure(row.get("flops", 0) / row["us"].get("ours", 1) / 1e6),
        "Target": f"{row['target']:g}&times;" if "target" in row else "",
        "Growth": _figure(results.growth(row, run["rows"])),
        "Peak MB, JAX / ours": _peaks(row),
        "Instead": ", ".join(row.get("instead", [])),
        "Misses": "; ".join(results.misses(row, run["rows"], run["noise"])),
    }


def _short_line(name: str, row: Row) -> Line:
    us, peer = min((us, title) for title, us in _times(row).items() if title != "Copy")
    return {
        "Work": name.removeprefix("unchanged "),
        "Fastest peer": peer,
        "Its µs": _figure(us),
        "Our µs": _figure(row["us"]["ours"]),
        "Speed-up": _factor(results.speedup(row)),
    }


def _matching(rows: Rows, pattern: str) -> list[Line]:
    return [_short_line(name, row) for name, row in rows.items() if re.search(pattern, name)]


def _ranges(rows: Rows, _: str) -> list[Line]:
    measures: dict[str, Callable[[list[float]], float]] = {
        "Least": min,
        "Median": statistics.median,
        "Most": max,
    }
    return [
        {"Job": job, "Sizes": str(len(ratios))} | {title: _factor(f(ratios)) for title, f in measures.items()}
        for job, ratios in summary.speedups_by_job(rows).items()
    ]


def _losses(rows: Rows, limit: str) -> list[Line]:
    worst: dict[str, Line] = {}
    for ratio, name in sorted((results.speedup(row) or 0, name) for name, row in rows.items()):
        if ratio < float(limit):
            worst.setdefault(name.split()[0], _short_line(name, rows[name]))
    return list(worst.values())


def _versions(run: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in run["versions"].items())


def all_tables(folder: Path) -> str:
    parts = [_INTRODUCTION]
    for path in sorted(folder.glob("*.json")):
        run = results.load(path)
        about = f"Microseconds: {run['method']}. {run['device']}, {_versions(run)}, {run['date']}."
        parts.append(f"## {path.stem}\n\n{about}\n\n{_table([_full_line(n, run) for n in run['rows']])}\n")
    return "\n".join(parts)


def _merged(runs: list[dict[str, Any]]) -> Rows:
    """The rows that have a speed-up. Where two suites time the same work, the lower one counts."""
    rows: Rows = {}
    for run in runs:
        for name, row in run["rows"].items():
            if results.speedup(row):
                rows[name] = min(row, rows.get(name, row), key=lambda r: results.speedup(r) or 0)
    return rows


def rewrite(page: str, folder: Path) -> str:
    def refill(match: re.Match[str]) -> str:
        runs = [results.load(folder / f"{suite}.json") for suite in match["suites"].split(",")]
        rows = _merged(runs)
        lines = {"rows": _matching, "ranges": _ranges, "losses": _losses}[match["kind"]](rows, match["rest"])
        about = "; ".join(dict.fromkeys(f"{run['device']}, jax {run['versions']['jax']}" for run in runs))
        return f"{match['opening']}\n\n{_table(lines)}\n\n*{about}.*\n\n<!-- /{match['kind']} -->"

    opening = r"(?P<opening><!-- (?P<kind>\w+) (?P<suites>\S+) (?P<rest>[^\n]*?) ?-->)"
    return re.sub(opening + r".*?<!-- /(?P=kind) -->", refill, page, flags=re.DOTALL)


if __name__ == "__main__":
    formatter = argparse.RawDescriptionHelpFormatter
    argparse.ArgumentParser(
        "python -m bench.report", description=__doc__, formatter_class=formatter
    ).parse_args()
    (results.FOLDER / "README.md").write_text(all_tables(results.FOLDER))
    PAGE.write_text(rewrite(PAGE.read_text(), results.FOLDER))
