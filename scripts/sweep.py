#!/usr/bin/env python3
"""Measure the constants of spillmr/system/tuning.py, and print a line for each finding.

Most are swept: a small workload runs with the constant as it is, at a quarter and at four times.
A first, traced trial checks that the workload reads the constant and gives the same result, and
tells whether the new value changes what is done at all. Times are CPU times. Needs Linux. Exits 1
if a trial fails, a result changes or a workload does not read its constant.
"""

import argparse
import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from spillmr.system import process, tuning
from spillmr.system.units import MIB

process.before_imports()

from benchmark.measure import RunError  # noqa: E402
from benchmark.sweep import weights, workloads  # noqa: E402
from benchmark.sweep.plan import PLAN, Sweep  # noqa: E402
from benchmark.sweep.trials import Trial, cpu_seconds, read_on_import, trial  # noqa: E402

SHOWS = 0.04
"""The least difference of note. A gain of so much earns more trials."""
VARIANTS_FOR_A_BASELINE = 6


@dataclass
class Variant:
    changes: dict[str, Any]
    trace: Trial
    trials: list[Trial] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The lower quartile: of few trials the least, yet it does not fall with their number."""
        return sorted(each.seconds for each in self.trials)[len(self.trials) // 4]

    @property
    def peak(self) -> float:
        return median(each.peak for each in self.trials)


def sweep(name: str, wanted: list[tuple[str, Any]], data: Path, repeat: int) -> Iterator[str]:
    workload = workloads.named(name)
    # If one trial has to import spillmr again, all do.
    same = {each: getattr(tuning, each) for each, _ in wanted}
    base, *variants = (
        Variant(same | changes, trial(workload, data, same | changes, traced=True))
        for changes in [{}, *({constant: value} for constant, value in wanted)]
    )

    def time(some: list[Variant], rounds: int) -> None:
        for _ in range(rounds):
            for at in range(0, len(some), VARIANTS_FOR_A_BASELINE):
                for each in [base, *some[at : at + VARIANTS_FOR_A_BASELINE]]:
                    each.trials.append(trial(workload, data, each.changes))

    timed = [
        each
        for (constant, _), each in zip(wanted, variants, strict=True)
        if not each.trace.did_the_same_as(base.trace)
        or (constant in PLAN and PLAN[constant].is_opaque)
    ]
    time(timed, repeat)
    if repeat:
        time([each for each in timed if each.seconds < (1 - SHOWS) * base.seconds], 2)
    if base.trials:
        times = [each.seconds for each in base.trials]
        noise = f", noise {median(times) / min(times) - 1:.0%}" * (len(times) > 1)
        yield f"{name}: {base.seconds:.3f} s, {base.peak / MIB:.0f} MiB{noise}"
    for (constant, value), each in zip(wanted, variants, strict=True):
        yield f"  {constant} {same[constant]} -> {value} on {name}: {finding(constant, each, base)}"


def finding(constant: str, variant: Variant, base: Variant) -> str:
    new, old = variant.trace, base.trace
    if new.digest != old.digest:
        return "FAILED: the result changed"
    if constant not in old.read:
        return "FAILED: not read"
    if not variant.trials:
        return "does the same" if new.did_the_same_as(old) else "does something else"
    time, memory = variant.seconds / base.seconds - 1, (variant.peak - base.peak) / MIB
    text = f"{time:+.0%} CPU, {memory:+.0f} MiB"
    if abs(written := new.written / old.written - 1) > SHOWS:
        text += f", {written:+.0%} written"
    if abs(new.skew - old.skew) > 0.01:
        text += f", largest part {old.skew:.2f} -> {new.skew:.2f} of the mean"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", default=["*"], help="a constant or a glob (all)")
    add("--on", action="append", metavar="WORKLOAD[@MEMORY]", help="in place of the plan's")
    add("--value", action="append", type=ast.literal_eval, help="in place of the plan's")
    add("--repeat", type=int, default=2, metavar="N", help="timed trials; 0 only traces (2)")
    add("--data", type=Path, default=Path("bench-data"), metavar="DIR", help="(bench-data)")
    given = parser.parse_args()
    every = [name for name in vars(tuning) if name.isupper() and name not in ("KIB", "MIB")]
    if unknown := [glob for glob in given.names if not any(fnmatchcase(n, glob) for n in every)]:
        parser.error(f"no constant is named {unknown[0]}")
    if unknown := [n for n in given.on or () if n.partition("@")[0] not in workloads.WORKLOADS]:
        parser.error(f"no workload {unknown[0]}; there are: {', '.join(workloads.WORKLOADS)}")
    (data := given.data.resolve() / "sweep").mkdir(parents=True, exist_ok=True)
    read_on_import()

    by_workload, steps = defaultdict(list), []
    for name in (n for n in every if any(fnmatchcase(n, glob) for glob in given.names)):
        if name in PLAN or given.on:
            plan = PLAN.get(name, Sweep(""))
            for workload in given.on or plan.workloads.split():
                by_workload[workload] += [(name, v) for v in given.value or plan.values_of(name)]
        elif name in weights.SCALES:
            steps.append((name, partial(weights.weigh, name, data)))
        else:
            print(f"{name}: is not in the plan")
    steps += [(n, partial(sweep, n, each, data, given.repeat)) for n, each in by_workload.items()]
    failed = False
    for name, step in steps:
        try:
            lines = list(step())
        except RunError as error:
            lines = [f"{name}: FAILED: {error.details}"]
        print(*lines, sep="\n", flush=True)
        failed |= any("FAILED" in line for line in lines)
    print(f"{cpu_seconds():.0f} CPU-seconds in all")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
