"""Times ours beside its peers, checks its results, and writes SUITE.json.

Exits with 1 if a row is wrong or failed. Other misses are listed only.
"""

import argparse
import dataclasses
import datetime
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax

import jax_gatherops
from bench import results, runner
from bench.point import Suite
from bench.results import Row
from bench.suites import GPU_SUITES, SUITES
from bench.work import torch


def _about(suite: Suite) -> dict[str, Any]:
    on_cpu = jax.default_backend() == "cpu"
    versions = {"jax_gatherops": jax_gatherops.__version__, "jax": jax.__version__}
    return {
        "device": f"{os.cpu_count()} {platform.machine()} cores" if on_cpu else jax.devices()[0].device_kind,
        "backends": jax_gatherops.backends(),
        "versions": versions | ({"torch": torch.__version__} if torch else {}),
        "date": datetime.date.today().isoformat(),
        "method": suite.clock().method + (f", the least of {suite.timings}" if suite.timings > 1 else ""),
        "noise": suite.noise,
    } | ({"without": sorted(suite.without)} if suite.without else {})


def _line(name: str, row: Row, misses: list[str]) -> str:
    times = {n: row["us"].get(n) for n in ("ours", "copy")}
    libraries = [name.split(".")[0] for name in row["us"] if "." in name]
    times |= {library: results.fastest(row, library) for library in libraries}
    figures = ", ".join(f"{n} {us:.1f}" for n, us in times.items() if us)
    errors = "".join(f" [{n}: {error}]" for n, error in row.get("errors", {}).items())
    return f"{name}: {figures} us, {results.speedup(row) or 0:.2f}x {'; '.join(misses) or 'ok'}{errors}"


def run(suite: Suite, pattern: str, path: Path) -> bool:
    """Whether all results were right. With a pattern, the file's other rows stay if from the same device."""
    start, points = time.perf_counter(), suite.select(pattern)
    record: dict[str, Any] = {"rows": {}}
    short = 0
    for point, row in runner.measure(suite, points):
        if "device" not in record:
            record |= _about(suite)
            if pattern and path.exists() and (earlier := results.load(path))["device"] == record["device"]:
                record["rows"] = earlier["rows"]
        if target := point.target or suite.target:
            row["target"] = target
        if point.base:
            row |= {"base": point.base.name, "max_growth": point.max_growth}
        record["rows"][point.name] = row
        results.save(path, record)
        misses = results.misses(row, record["rows"], suite.noise)
        short += bool(misses)
        print(_line(point.name, row, misses), flush=True)
    print(
        f"{path}: {short} of {len(points)} rows miss a limit; {time.perf_counter() - start:.0f} s", flush=True
    )
    return all(record["rows"][point.name].get("right") for point in points)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("suite", choices=[*SUITES, "gpu"], help="gpu: all but the cpu suites")
    parser.add_argument("regex", nargs="?", default="", help="only the rows whose names match")
    parser.add_argument("--out", type=Path, default=results.FOLDER, help="the folder to write to")
    parser.add_argument(
        "--without",
        metavar="PATH",
        action="append",
        default=[],
        help="turn off a kernel path, as the rows list them, and write SUITE-without-PATH.json",
    )
    args = parser.parse_args(argv)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves memory for PyTorch
    if args.suite.startswith("cpu"):
        jax.config.update("jax_platforms", "cpu")
    if args.suite == "gpu":
        # A process for each suite, since XLA never returns its memory, and launches stay slower after CUPTI.
        options = [args.regex, f"--out={args.out}", *(f"--without={path}" for path in args.without)]
        failed = [subprocess.call([sys.executable, "-m", "bench", name, *options]) for name in GPU_SUITES]
        return int(any(failed))
    suite = dataclasses.replace(SUITES[args.suite], without=frozenset(args.without))
    stem = "-without-".join([args.suite, *sorted(suite.without)])
    return int(not run(suite, args.regex, args.out / f"{stem}.json"))


if __name__ == "__main__":
    sys.exit(main())
