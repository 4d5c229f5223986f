"""Rows of results: their verdicts, and the files that hold them."""

import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"

#: ``us`` has each contender's microseconds. ``right`` says whether ours gave the expected result.
#: ``scratch``, ``max_scratch`` and each contender's ``peak`` are bytes. ``target``, ``base`` and
#: ``max_growth`` are the point's. ``paths`` lists the kernel paths that ours took. A row that times one
#: ``path`` also lists those that ran ``instead`` when it was turned off.
Row = dict[str, Any]
Rows = dict[str, Row]


def fastest(row: Row, library: str = "") -> float | None:
    """The time of the fastest peer, or of the fastest way in one library."""
    return min(
        (us for name, us in row["us"].items() if "." in name and name.startswith(library)), default=None
    )


def speedup(row: Row) -> float | None:
    peer = fastest(row)
    return peer / row["us"]["ours"] if peer and row.get("right") else None


def growth(row: Row, rows: Rows) -> float | None:
    base = rows.get(row.get("base", ""), {"us": {}})["us"]
    return row["us"]["ours"] / base["ours"] if "ours" in base and "ours" in row["us"] else None


def misses(row: Row, rows: Rows, noise: float) -> list[str]:
    """The limits that a row does not meet, in words."""
    if (ratio := speedup(row)) is None:
        return ["wrong result" if row.get("right") is False else "failed"]
    if "path" in row and row["path"] not in row["paths"]:
        return ["does not take the path"]
    found = []
    if ratio < (1 - noise) * row.get("target", 0):
        found.append(f"under {row['target']:g}x")
    if (factor := growth(row, rows)) and factor > row["max_growth"]:
        found.append(f"{factor:.2f} times {row['base']}, over {row['max_growth']:g}")
    if row.get("scratch", 0) > row.get("max_scratch", float("inf")):
        found.append(f"{row['scratch']} bytes of scratch, over {row['max_scratch']}")
    return found


def save(path: Path, run: dict[str, Any]) -> None:
    """One line for each row."""
    about = json.dumps({key: value for key, value in run.items() if key != "rows"})
    rows = (
        f"{json.dumps(name)}:{json.dumps(row, separators=(',', ':'))}" for name, row in run["rows"].items()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(about[:-1] + ', "rows": {\n' + ",\n".join(rows) + "\n}}\n")


def load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())
