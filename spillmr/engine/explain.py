"""A plan in words, for `--explain`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from spillmr.engine.compile import Plan
from spillmr.engine.splitting import InputPiece
from spillmr.job.aggregates import is_declared
from spillmr.job.base import overrides
from spillmr.job.calls import pass_through
from spillmr.system.budget import Budget
from spillmr.system.units import format_size
from spillmr.tasks.stage import Stage


def explain(plan: Plan, pieces: list[list[InputPiece]], budget: Budget, memory: int) -> str:
    lines = []
    for stage, own in zip(plan.stages, pieces, strict=True):
        lines.append(f"stage {stage.number + 1}: {stage.name}")
        lines += (f"  {title:<11}{text}" for title, text in _rows(stage, own))
    if any(overrides(stage.job, "prepare") for stage in plan.stages):
        lines.append("prepare() has not been called, and may change this")
    lines.append(
        f"workers: {budget.workers}, with {format_size(budget.share)} each for data, "
        f"of {format_size(memory)} in all"
    )
    return "".join(f"{line}\n" for line in lines)


def _rows(stage: Stage, pieces: list[InputPiece]) -> Iterator[tuple[str, str]]:
    for name, group in groupby(stage.files, lambda file: file.reading.input_name):
        files = list(group)
        formats = ", ".join(dict.fromkeys(file.reading.format for file in files))
        what = files[0].name if len(files) == 1 else f"{len(files):,} files"
        size = sum(file.size for file in files)
        stored = f", {format_size(size)} of {formats}" if size else ""
        yield "read", f"{name}: " * bool(name) + what + stored
        form, function = stage.mappers[name]
        yield "map", "pairs pass through" if function is pass_through else form
    if not any(piece.chunked for piece in pieces):
        yield "map tasks", f"{len(pieces):,}"
    if stage.partitioning is None:
        yield "shuffle", "none: map-only"
    else:
        yield "combine", "no" if stage.combiner is None else _named(stage.combiner, "combiner")
        partitioning, reducer = stage.partitioning, stage.reducer
        in_order = ", values sorted" if stage.order else ""
        yield "partition", f"{partitioning.name}, into {partitioning.count:,}{in_order}"
        yield "reduce", _named(reducer.function, reducer.form or "pairs pass through, sorted")
    columns = f" ({', '.join(stage.sink.columns)})" if stage.sink.columns else ""
    yield "write", f"{stage.sink}{columns}"


def _named(member: Any, otherwise: str) -> str:
    if not is_declared(member):
        return otherwise
    return ", ".join(
        type(each).__name__ for each in (member if type(member) is tuple else [member])
    )
