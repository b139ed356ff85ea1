#!/usr/bin/env python3
"""Measure spillmr against its peers and its own targets, and print the findings as Markdown.

Needs Linux; the peers are the `peers` dependency group. Inputs are generated on first use and
kept. Exits 1 if spillmr fails, results disagree or a limit is broken, but not for a missed speed
target.
"""

import argparse
import compileall
import json
import re
import sys
import tempfile
from dataclasses import asdict
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from benchmark import chart, report
from benchmark.data import GB, KB, MB
from benchmark.harness import INTERFACES, Bench, Row, Verdict, Workload, log
from benchmark.measure import RunError
from benchmark.peers import roster
from benchmark.suites import (
    ceiling,
    cloud,
    cores,
    cron,
    headline,
    inspection,
    memory,
    scaling,
    shapes,
    types,
    verbs,
)

import spillmr

SUITES = {
    "headline": headline.WORKLOADS,
    "verbs": verbs.WORKLOADS,
    "large": headline.LARGE,
    "memory": memory.WORKLOADS + ceiling.WORKLOADS,
    "cores": cores.WORKLOADS,
    "cloud": cloud.WORKLOADS,
    "cron": cron.WORKLOADS,
    "inspect": inspection.WORKLOADS,
    "types": types.WORKLOADS,
    "shapes": shapes.WORKLOADS + scaling.WORKLOADS,
}


def size(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9]\d*)([KMG])B?", text.upper())):
        raise ValueError(text)
    return int(match[1]) * {"K": KB, "M": MB, "G": GB}[match[2]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a suite, a workload or a glob (headline)")
    add("--data", type=Path, default=Path("bench-data"), metavar="DIR", help="(bench-data)")
    add("--repeat", type=int, default=3, metavar="N", help="runs of each program (3)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply input sizes (1)")
    add("--size", type=size, default="10M", help="input of the shapes suite: 1K, 1G... (10M)")
    add("--interface", choices=INTERFACES, help="run the shapes through this one only (both)")
    add("--peers", default=",".join(roster.TITLES), metavar="A,B", help="(%(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    add("--chart", type=Path, metavar="FILE", help="draw the headline results: .svg or .png")
    add("--list", action="store_true", help="list the suites and workloads")
    arguments = parser.parse_args()

    arguments.names = arguments.names or ["headline"]
    arguments.peers = set(filter(None, arguments.peers.split(",")))
    if unknown := [name for name in arguments.names if not select([name])]:
        parser.error(f"no suite or workload is called {', '.join(unknown)}; see --list")
    if strangers := arguments.peers - set(roster.TITLES):
        parser.error(f"no peer is called {', '.join(sorted(strangers))}")
    if arguments.repeat < 1 or arguments.scale <= 0:
        parser.error("--repeat and --scale must be positive")
    if arguments.chart and arguments.chart.suffix not in (".svg", ".png"):
        parser.error("--chart needs a name that ends in .svg or .png")
    if arguments.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib")
    return arguments


def select(names: list[str]) -> dict[str, list[Workload]]:
    chosen = {
        suite: [w for w in workloads if any(n == suite or fnmatchcase(w.name, n) for n in names)]
        for suite, workloads in SUITES.items()
    }
    return {suite: workloads for suite, workloads in chosen.items() if workloads}


def run(workload: Workload, bench: Bench) -> list[Row]:
    log(f"{workload.name}: {workload.about}")
    rows = []
    try:
        for row in workload.run(bench):
            rows.append(row)
    except RunError as error:
        log(error.details)
        rows.append(Row(workload.name, verdict=Verdict.FAILED, notes=[str(error)]))
    return rows


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for suite, workloads in SUITES.items():
            print(suite, *(f"  {w.name:24}{w.about}" for w in workloads), sep="\n")
        return 0

    # As pip does on installing. A checkout might be compiled again in every run.
    compileall.compile_dir(Path(spillmr.__file__).parent, quiet=1)
    data = arguments.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    peers = frozenset(filter(roster.version, arguments.peers))
    findings: dict[str, list[Row]] = {}
    with tempfile.TemporaryDirectory(prefix="work-", dir=data) as work:
        sizes = arguments.repeat, arguments.scale, arguments.size
        interfaces = (arguments.interface,) if arguments.interface else INTERFACES
        bench = Bench(data, Path(work), *sizes, peers, interfaces)
        setting = report.setting(bench)
        print(report.preamble(setting), flush=True)
        for suite, workloads in select(arguments.names).items():
            findings[suite] = [row for workload in workloads for row in run(workload, bench)]
            print("\n" + report.section(suite, findings[suite]), flush=True)

    rows = [row for found in findings.values() for row in found]
    if arguments.json:
        suites = {suite: list(map(asdict, found)) for suite, found in findings.items()}
        arguments.json.write_text(json.dumps(setting | {"suites": suites}, indent=1) + "\n")
    if arguments.chart:
        titles = {w.name: w.about for w in headline.WORKLOADS + headline.LARGE}
        if drawn := [row for row in rows if row.name in titles and row.figures.get("programs")]:
            scale = "" if bench.scale == 1 else f"; inputs at {bench.scale:g} of the stated size"
            chart.draw(drawn, titles, setting["hardware"] + scale, arguments.chart)
        else:
            log("no headline workload ran, so there is no chart")
    return int(any(row.verdict is Verdict.FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
