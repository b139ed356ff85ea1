"""A run's statistics, as the manifest keeps them. docs/results.md names each figure."""

from collections import Counter
from typing import Any

from spillmr.engine.phase import PhaseResult
from spillmr.engine.step import StepResult, spills_of
from spillmr.tasks.reduce import HEAVIEST_KEYS
from spillmr.tasks.task import Report


def statistics_of(steps: list[StepResult], parts: list[Report]) -> dict[str, Any]:
    """`parts` are the reports of the tasks that wrote the result, in order."""
    phases = [phase for step in steps for phase in (step.map, step.reduce)]
    counters: Counter[str] = Counter()
    profile: Counter[str] = Counter()
    for phase in phases:
        counters.update(phase.counters)
        for report in phase.reports:
            counters.update(report.counters)
            profile.update({} if report.reused else report.profile)
    reducers = steps[-1].reduce.reports
    heaviest = [(*key, number) for number, report in enumerate(reducers) for key in report.heaviest]
    statistics = {
        **_step_figures(steps),
        "result": {
            "files": sum(report.part is not None for report in parts),
            "records": sum(report.rows_out for report in parts),
            "bytes": sum(report.part.bytes for report in parts if report.part),
        },
        "reducers": [
            {
                "keys": reducer.keys,
                "records_in": reducer.rows_in,
                "records": reducer.rows_out,
                "bytes": written.part.bytes if written.part else 0,
                "seconds": round(reducer.seconds, 4),
            }
            for reducer, written in zip(reducers, parts, strict=True)
        ],
        "heaviest_keys": [
            {"key": key, "records_in": size, "reducer": number}
            for size, key, number in sorted(heaviest, key=lambda each: -each[0])[:HEAVIEST_KEYS]
        ],
        "counters": {str(name): counters[name] for name in sorted(counters, key=str)},
    }
    if len(steps) > 1:
        statistics["steps"] = [{"job": step.job, **_step_figures([step])} for step in steps]
    if profile:
        statistics["profile"] = {name: round(seconds, 4) for name, seconds in profile.most_common()}
    return statistics


def _step_figures(steps: list[StepResult]) -> dict[str, Any]:
    mappers = [report for step in steps for report in step.map.reports]
    spills = [spill for step in steps for spill in spills_of(step.map)]
    passes = [report.merge_passes for step in steps for report in step.reduce.reports]
    return {
        "map": _phase_figures([step.map for step in steps])
        | {
            "bytes": sum(report.size for report in mappers),
            "bytes_reused": sum(report.size for report in mappers if report.reused),
        },
        "reduce": _phase_figures([step.reduce for step in steps]),
        "shuffle": {
            "records_before_combining": sum(report.rows_in for report in mappers),
            "records_after_combining": sum(report.rows_out for report in mappers),
            "runs": sum(spill.runs for spill in spills),
            "merge_passes": max(passes, default=0),
            "bytes_uncompressed": sum(spill.raw_size for spill in spills),
            "bytes_spilled": sum(spill.size for spill in spills),
        },
    }


def _phase_figures(phases: list[PhaseResult]) -> dict[str, Any]:
    reports = [report for phase in phases for report in phase.reports]
    seconds = [report.seconds for report in reports if not report.reused]
    processed, failed = sum(r.keys for r in reports), sum(r.skipped.count for r in reports)
    return {
        "seconds": round(sum(phase.seconds for phase in phases), 4),
        "keys_total": processed + failed,
        "keys_processed": processed,
        "keys_failed": failed,
        "tasks": len(reports),
        "tasks_run": len(seconds),
        "tasks_reused": len(reports) - len(seconds),
        "tasks_retried": sum(phase.retries for phase in phases),
        "parallel": max(phase.parallel for phase in phases),
        "fastest_task": round(min(seconds, default=0), 4),
        "slowest_task": round(max(seconds, default=0), 4),
        "average_task": round(sum(seconds) / max(len(seconds), 1), 4),
    }
