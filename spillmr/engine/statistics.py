"""A run's statistics, as the manifest keeps them. docs/results.md names each figure."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from spillmr.engine.phase import PhaseResult, TaskTime
from spillmr.engine.stage_run import StageResult, spills_of
from spillmr.errors import printable
from spillmr.tasks.reduce import HEAVIEST_KEYS
from spillmr.tasks.task import Report

_MOST_SPANS = 32
"""For a worker in a phase. More tasks share spans, so that the manifest stays small."""


def statistics_of(steps: list[StageResult], parts: list[Report], began: float) -> dict[str, Any]:
    """`parts` are the reports of the tasks that wrote the result, in order."""
    phases = [phase for step in steps for phase in (step.map, step.reduce) if phase]
    counters: Counter[str] = Counter()
    profile: Counter[str] = Counter()
    for phase in phases:
        counters.update(phase.counters)
        for report in phase.reports:
            counters.update(report.counters)
            profile.update({} if report.reused else report.profile)
    statistics = {
        **_figures(steps, inputs_only=True),
        "result": {
            "files": sum(report.part is not None for report in parts),
            "records": sum(report.rows_out for report in parts),
            "bytes": sum(report.part.bytes for report in parts if report.part),
        },
        **_skew(steps[-1], parts),
        "timeline": _timeline(steps, began),
        "counters": {str(name): counters[name] for name in sorted(counters, key=str)},
    }
    if len(steps) > 1:
        statistics["steps"] = [
            {
                "job": step.name,
                **_figures([step], inputs_only=False),
                **_skew(step, parts if step is steps[-1] else step.last_phase.reports),
            }
            for step in steps
        ]
    if profile:
        statistics["profile"] = {name: round(seconds, 4) for name, seconds in profile.most_common()}
    return statistics


def _timeline(steps: list[StageResult], began: float) -> list[dict[str, Any]]:
    """Workers are started for each phase, so each phase numbers its own from 0."""
    phases = ((name, getattr(step, name)) for step in steps for name in ("map", "reduce"))
    return [span for name, phase in phases if phase for span in _spans(name, phase.times, began)]


def _spans(phase: str, times: list[TaskTime], began: float) -> Iterator[dict[str, Any]]:
    lanes: dict[str, list[TaskTime]] = {}
    for task in times:
        lanes.setdefault(task.worker, []).append(task)
    for worker, tasks in enumerate(lanes.values()):
        size = -(-len(tasks) // _MOST_SPANS)
        for some in (tasks[at : at + size] for at in range(0, len(tasks), size)):
            start, end = some[0].ended - some[0].seconds - began, some[-1].ended - began
            edges = {"start": round(start, 3), "end": round(end, 3)}
            yield {"phase": phase, "worker": worker, **edges, "tasks": len(some)}


def _skew(step: StageResult, parts: list[Report]) -> dict[str, Any]:
    reducers = step.reduce.reports if step.reduce else []
    heaviest = [(*key, number) for number, report in enumerate(reducers) for key in report.heaviest]
    return {
        "reducers": [
            {
                "keys": reducer.keys,
                "records_in": reducer.rows_in,
                "records": reducer.rows_out,
                "bytes": written.part.bytes if written.part else 0,
                "seconds": round(reducer.seconds, 4),
            }
            for reducer, written in zip(reducers, parts, strict=bool(reducers))
        ],
        "heaviest_keys": [
            {"key": key, "records_in": size, "reducer": number}
            for size, key, number in sorted(heaviest, key=lambda each: -each[0])[:HEAVIEST_KEYS]
        ],
    }


def _figures(steps: list[StageResult], inputs_only: bool) -> dict[str, Any]:
    """With `inputs_only`, what one step hands to the next is not counted as read."""
    mappers = [report for step in steps for report in step.map.reports]
    readers = [report for report in mappers if report.is_of_an_input or not inputs_only]
    reducing = [step.reduce for step in steps if step.reduce]
    reducers = [report for phase in reducing for report in phase.reports]
    spills = [spill for step in steps for spill in spills_of(step.map)]
    return {
        "map": _phase_figures([step.map for step in steps], readers)
        | {
            "bytes": sum(report.size for report in readers),
            "bytes_reused": sum(report.size for report in readers if report.reused),
        },
        "reduce": _phase_figures(reducing, reducers),
        "shuffle": {
            "records_before_combining": sum(report.rows_in for report in mappers),
            "records_after_combining": sum(report.rows_out for report in mappers),
            "spills": len(spills),
            "runs": sum(spill.runs for spill in spills),
            "merge_passes": max((report.merge_passes for report in reducers), default=0),
            "bytes_uncompressed": sum(spill.raw_size for spill in spills),
            "bytes_spilled": sum(spill.size for spill in spills),
        },
    }


def _phase_figures(phases: list[PhaseResult], counted: list[Report]) -> dict[str, Any]:
    reports = [report for phase in phases for report in phase.reports]
    seconds = [report.seconds for report in reports if not report.reused]
    times = [task for phase in phases for task in phase.times]
    slowest = max(times, key=attrgetter("seconds"), default=None)
    failed = sum(report.skipped.count for report in reports)
    total = sum(report.keys + report.skipped.count for report in counted)
    return {
        "seconds": round(sum(phase.seconds for phase in phases), 4),
        "keys_total": total,
        "keys_processed": sum(report.keys for report in counted),
        "keys_failed": failed,
        "tasks": len(reports),
        "tasks_run": len(seconds),
        "tasks_reused": len(reports) - len(seconds),
        "tasks_retried": sum(phase.retries for phase in phases),
        "parallel": max((phase.parallel for phase in phases), default=0),
        "fastest_task": round(min(seconds, default=0), 4),
        "slowest_task": round(max(seconds, default=0), 4),
        "slowest_task_name": slowest and printable(slowest.name),
        "average_task": round(sum(seconds) / max(len(seconds), 1), 4),
    }
