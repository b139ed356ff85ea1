"""MapReduce in Python for data larger than RAM."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.5.0"

if TYPE_CHECKING:
    from spillmr import builtins as builtins
    from spillmr import columns as columns
    from spillmr import testing as testing
    from spillmr.api.run import run
    from spillmr.commands.command import Command
    from spillmr.errors import (
        BadRecord,
        DamagedError,
        InputError,
        JobError,
        MemoryLimitError,
        OutputBusyError,
        OutputError,
        SpillmrError,
        TimeLimitError,
        UsageError,
        WorkerError,
    )
    from spillmr.inputs.schema import InputInfo, Schema
    from spillmr.job.aggregates import (
        By,
        Count,
        CountDistinct,
        First,
        Fold,
        Last,
        Max,
        Mean,
        Median,
        Min,
        Quantile,
        Sum,
        Top,
    )
    from spillmr.job.base import Input, Job, Pipeline, TaskContext
    from spillmr.job.options import Options
    from spillmr.job.policies import Partitioner, Source, Store
    from spillmr.operators.groups import GroupBatch
    from spillmr.results.read.result import Result, open_result
    from spillmr.shuffle.spill_buffer import SpillBuffer

__all__ = [
    "BadRecord",
    "By",
    "Command",
    "Count",
    "CountDistinct",
    "DamagedError",
    "First",
    "Fold",
    "GroupBatch",
    "Input",
    "InputError",
    "InputInfo",
    "Job",
    "JobError",
    "Last",
    "Max",
    "Mean",
    "Median",
    "MemoryLimitError",
    "Min",
    "Options",
    "OutputBusyError",
    "OutputError",
    "Partitioner",
    "Pipeline",
    "Quantile",
    "Result",
    "Schema",
    "Source",
    "SpillBuffer",
    "SpillmrError",
    "Store",
    "Sum",
    "TaskContext",
    "TimeLimitError",
    "Top",
    "UsageError",
    "WorkerError",
    "open_result",
    "run",
]

# Imported when asked for: `import spillmr` and `spillmr --help` must start fast.
_HOMES = {
    "run": ["api.run"],
    "Result": ["results.read.result"],
    "open_result": ["results.read.result"],
    "Command": ["commands.command"],
    "InputInfo": ["inputs.schema"],
    "Schema": ["inputs.schema"],
    "GroupBatch": ["operators.groups"],
    "SpillBuffer": ["shuffle.spill_buffer"],
}
_LIGHT_HOMES = ["errors", "job.aggregates", "job.base", "job.options", "job.policies"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("builtins", "columns", "testing"):
            return importlib.import_module(f"spillmr.{name}")
        if name in __all__:
            for home in _HOMES.get(name, _LIGHT_HOMES):
                module = importlib.import_module(f"spillmr.{home}")
                if hasattr(module, name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module 'spillmr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
