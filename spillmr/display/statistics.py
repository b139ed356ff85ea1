"""Statistics for people: the full report, the profile, and the summary after a run."""

import shlex
from typing import Any, TextIO

from spillmr.display.tables import bar, table
from spillmr.display.terminal import counted, one_line, wants_colour
from spillmr.display.timeline import timeline
from spillmr.system.units import format_size

Statistics = dict[str, Any]

_BAR_WIDTH = 18
_MOST_BARS = 40
_PROFILED_FUNCTIONS = 10
_PHASES = ("map", "reduce")
_PHASE_ROWS = (
    ("seconds", "seconds"),
    ("keys in total", "keys_total"),
    ("keys processed", "keys_processed"),
    ("keys failed", "keys_failed"),
    ("tasks run", "tasks_run"),
    ("tasks reused", "tasks_reused"),
    ("tasks retried", "tasks_retried"),
    ("tasks in parallel", "parallel"),
    ("fastest task, s", "fastest_task"),
    ("slowest task, s", "slowest_task"),
    ("average task, s", "average_task"),
)


def _number(value: Any) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"


def report(statistics: Statistics, stream: TextIO) -> str:
    steps = [
        (step["job"], *(f"{phase} {step[phase]['seconds']:.2f} s" for phase in _PHASES))
        for step in statistics.get("steps", ())
    ]
    skew: dict[str, list[str]] = {}
    for number, step in enumerate(statistics.get("steps", [])[:-1], 1):
        skew |= _skew(step, f" of step {number}, {step['job']}", stream)
    counters = [(name, _number(count)) for name, count in statistics["counters"].items()]
    sections = {
        "Job": _job_lines(statistics),
        "Phases": _phase_lines(statistics),
        "Timeline": _timeline_lines(statistics, stream),
        "Steps": table(steps),
        "Shuffle": _shuffle_lines(statistics["shuffle"]),
        **skew,
        **_skew(statistics, " of the last step" if steps else "", stream),
        "Counters": table(counters, right=(1,)),
        "Profile": _profile_lines(statistics),
    }
    return _joined(sections, stream)


def _skew(step: Statistics, whose: str, stream: TextIO) -> dict[str, list[str]]:
    heaviest = [
        (key["key"], counted(key["records_in"], "record"), f"part {key['reducer']}")
        for key in step.get("heaviest_keys", ())
    ]
    return {
        f"Reducers{whose}": _bars(step["reducers"], stream) if step.get("reducers") else [],
        f"Heaviest keys{whose}": table(heaviest, right=(1,)),
    }


def _job_lines(statistics: Statistics) -> list[str]:
    result, workers = statistics["result"], counted(statistics["workers"], "worker")
    written = counted(result["records"], "record")
    if result["files"]:
        written += f" in {counted(result['files'], 'file')}, {format_size(result['bytes'])}"
    peak, allowed = format_size(statistics["peak_memory"]), format_size(statistics["memory"])
    rows = [
        ("runtime", f"{statistics['seconds']:.2f} s with {workers}"),
        ("input", format_size(statistics["map"]["bytes"])),
        ("result", written),
        *([("path", one_line(statistics["path"]))] if "path" in statistics else []),
        ("peak memory", f"{peak} of {allowed}"),
        ("peak scratch", format_size(statistics["peak_scratch"])),
    ]
    return table(rows)


def _phase_lines(statistics: Statistics) -> list[str]:
    rows = [
        (label, *(_number(statistics[phase][name]) for phase in _PHASES))
        for label, name in _PHASE_ROWS
    ]
    return table([("", *_PHASES), *rows], right=(1, 2))


def _timeline_lines(statistics: Statistics, stream: TextIO) -> list[str]:
    slowest = [
        f"slowest: {one_line(name)}, {statistics[phase]['slowest_task']:.2f} s"
        for phase in _PHASES
        if (name := statistics[phase].get("slowest_task_name"))
    ]
    return timeline(statistics.get("timeline", []), statistics["seconds"], stream) + slowest


def _shuffle_lines(shuffle: Statistics) -> list[str]:
    rows = [
        ("records before combining", _number(shuffle["records_before_combining"])),
        ("records after combining", _number(shuffle["records_after_combining"])),
        ("runs", _number(shuffle["runs"])),
        ("merge passes", shuffle["merge_passes"]),
        ("spilled, before compression", format_size(shuffle["bytes_uncompressed"])),
        ("spilled, after compression", format_size(shuffle["bytes_spilled"])),
    ]
    return table(rows, right=(1,))


def profile(statistics: Statistics, stream: TextIO) -> str:
    return _joined({"Profile": _profile_lines(statistics) or ["too short to sample"]}, stream)


def _joined(sections: dict[str, list[str]], stream: TextIO) -> str:
    heading = "\x1b[1m{}\x1b[0m" if wants_colour(stream) else "{}"
    return "\n\n".join(
        "\n  ".join([heading.format(title), *lines]) for title, lines in sections.items() if lines
    )


def _bars(reducers: list[Statistics], stream: TextIO) -> list[str]:
    loads = [reducer["records_in"] for reducer in reducers]
    shown = sorted(sorted(range(len(loads)), key=lambda number: -loads[number])[:_MOST_BARS])
    rows: list[tuple[object, ...]] = [
        ("part", "", "records in", "keys", "written", "size", "seconds")
    ]
    for number in shown:
        reducer = reducers[number]
        load = bar(loads[number], max(loads), _BAR_WIDTH, stream)
        figures = (_number(reducer[name]) for name in ("records_in", "keys", "records"))
        rows.append(
            (number, load, *figures, format_size(reducer["bytes"]), f"{reducer['seconds']:.2f}")
        )
    lines = table(rows, right=(0, 2, 3, 4, 5, 6))
    if len(shown) < len(loads):
        lines.append(f"the {len(shown)} busiest of {len(loads):,}; --json has them all")
    if sum(loads) and len(loads) > 1:
        lines.append(f"the busiest has {max(loads) * len(loads) / sum(loads):.2f}x the average")
    return lines


def _profile_lines(statistics: Statistics) -> list[str]:
    seconds: dict[str, float] = statistics.get("profile", {})
    total = sum(seconds.values())
    rows = []
    for title, in_engine in (("the job's code", False), ("the engine", True)) if total else ():
        mine = {n: s for n, s in seconds.items() if n.startswith("engine: ") == in_engine}
        names = list(mine)[:_PROFILED_FUNCTIONS]
        largest = [(f"  {name.removeprefix('engine: ')}", mine[name]) for name in names]
        rows += [
            (name, f"{s:.2f} s", f"{s / total:.0%}")
            for name, s in [(title, sum(mine.values())), *largest]
        ]
    return table(rows, right=(1, 2))


def summary(statistics: Statistics, output: str | None) -> str:
    reused = statistics["map"]["tasks_reused"]
    text = (
        f"Read {counted(statistics['map']['keys_processed'], 'record')} and wrote "
        f"{statistics['result']['records']:,} in {statistics['seconds']:.1f} s; "
        f"spilled {format_size(statistics['shuffle']['bytes_spilled'])}"
        + (f", reused {counted(reused, 'map task')}." if reused else ".")
    )
    if output is None:
        return text
    name = one_line(shlex.quote(output))
    if not statistics["result"]["files"]:
        return f"{text}\nThe result is {name}"
    if "path" in statistics:
        text += f"\nOther tools should read {one_line(statistics['path'])}"
    return f"{text}\nNext: spillmr cat {name} | head    or    spillmr stats {name}"
