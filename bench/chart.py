"""Draws the README's chart from the stored results: for each job, a dot for each row's speed-up."""

import math
from pathlib import Path
from typing import Any

from bench import results, summary

CHART = Path(__file__).parents[1] / "docs/speedups.svg"

_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 760, 230, 650, 64, 28
_SUITES = ["accelerate", "sampling", "scoring", "serving", "short_rows", "search", "experts", "layers", "ops"]


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def draw(run: dict[str, Any]) -> str:
    by_op = summary.speedups_by_job(run["rows"])
    low = math.floor(math.log2(min(1, *map(min, by_op.values()))))
    high = math.ceil(math.log2(max(2, *map(max, by_op.values()))))
    bottom = _TOP + _LINE * len(by_op)

    def x(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 36}" width="{_WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        _text(
            _WIDTH / 2, 24, "middle", "Speed-up over the fastest peer in the same run; a dot for each size"
        ),
        _text(_WIDTH / 2, 44, "middle", f"{run['device']}, against {summary.peers(run['rows'])}"),
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        colour = "#57606a" if tick == 1 else "#d8dee4"
        parts.append(f'<path d="M{x(tick)} {_TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x(tick), bottom + 18, "middle", f"{tick:g}&#215;"))
    for i, (op, ratios) in enumerate(by_op.items()):
        y = _TOP + _LINE * (i + 0.5)
        span = dict.fromkeys(f"{ratio:.1f}" for ratio in (min(ratios), max(ratios)))
        parts.append(_text(_LEFT - 16, y + 4, "end", op))
        parts.append(f'<path d="M{x(1)} {y}H{x(max(ratios))}" stroke="#b6d7f7" stroke-width="3"/>')
        parts += [f'<circle cx="{x(r)}" cy="{y}" r="5" fill="#0969da" fill-opacity=".7"/>' for r in ratios]
        parts.append(_text(_RIGHT + 16, y + 4, "start", " to ".join(span) + "&#215;"))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    runs = [results.load(results.FOLDER / f"{suite}.json") for suite in _SUITES]
    devices = " and ".join(sorted({run["device"] for run in runs}))
    CHART.write_text(
        draw({"device": devices, "rows": {n: row for run in runs for n, row in run["rows"].items()}})
    )
