"""The records that `--max-errors` skipped, as the user is told of them."""

import os
from typing import Any

from spillmr.engine.finish import printable
from spillmr.engine.step import StepResult
from spillmr.inputs.places import numbers_in_file
from spillmr.results.manifest import SKIPPED

_SHOWN = 20


def skipped_records(results: list[StepResult]) -> list[dict[str, Any]]:
    """The file, line and cause of each, in input order."""
    skipped = [each for step in results for report in step.map.reports for each in report.skipped]
    numbers = numbers_in_file([place for place, _ in skipped])
    records: list[dict[str, Any]] = [
        {"file": printable(place.file.path), "line": number, "cause": printable(cause)}
        for (place, cause), number in zip(skipped, numbers, strict=True)
    ]
    ranks = {path: rank for rank, path in enumerate(dict.fromkeys(r["file"] for r in records))}
    return sorted(records, key=lambda record: (ranks[record["file"]], record["line"]))


def skipped_message(skipped: list[dict[str, Any]], result_directory: str | None) -> str:
    message = f"skipped {len(skipped):,} bad record{'s' * (len(skipped) > 1)}"
    if result_directory:
        return f"{message}; see {os.path.join(result_directory, SKIPPED)}"
    lines = [f"{each['file']}, line {each['line']}: {each['cause']}" for each in skipped[:_SHOWN]]
    if len(skipped) > _SHOWN:
        lines.append("... (a result directory lists them all)")
    return "\n  ".join([f"{message}:", *lines])
