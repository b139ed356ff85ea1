"""The step that `streaming` runs: Hadoop Streaming's text protocol.

A line is split into its key and its *rest*, which starts with the tab, so the two join to give the
line back verbatim.
"""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.builtins.streaming.command import Command
from spillmr.builtins.streaming.uses import uses_of
from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import NEWLINE
from spillmr.errors import UsageError
from spillmr.inputs.reading import InputFile
from spillmr.job.base import Input, Job
from spillmr.job.options import Options
from spillmr.operators.groups import GroupBatch
from spillmr.reuse.observer import declare
from spillmr.reuse.uses import Use, versions_now
from spillmr.reuse.walk import Incidental
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.sort import sort_rows
from spillmr.system.process import users_environment


class Streaming(Job):
    inputs = {"": Input("bytes")}
    output_format = "text"

    def __init__(self, commands: dict[str, str], key_fields: int) -> None:
        self._commands, self._key_fields = commands, key_fields
        self._directory, self._map_only = os.getcwd(), False

    def prepare(self, files: list[InputFile], options: Options) -> None:
        if options.input_format not in (None, "lines") or not files:
            raise UsageError("streaming reads lines from files")
        self._map_only = options.reducers == 0
        # Hadoop finds a bare `map.py` in the task's directory.
        path = os.pathsep.join([*os.get_exec_path(), self._directory])
        # This process's environment, since a cluster's workers have their own.
        environment = users_environment() | {"PATH": path}
        self._setting = Incidental(environment=environment, echo=options.verbose)
        for role, text in self._commands.items() if options.keeps_work else ():
            declare({Use("command", role): ""} | versions_now(uses_of(text, path)))

    def _run(self, role: str, chunks: Iterator[Any], path: str | None = None) -> Iterator[bytes]:
        context, setting = self.context, self._setting
        environment = setting.environment | {
            "mapreduce_task_partition": str(context.number),
            "mapreduce_task_ismap": "true" if path else "false",
            **({"mapreduce_map_input_file": path} if path else {}),
        }
        command = Command(
            role=role,
            text=self._commands[role],
            directory=self._directory,
            environment=environment,
            count=self.count,
            echo=setting.echo,
            scratch=context.scratch,
            longest_line=context.largest_record,
        )
        return command.filter(chunks)

    def map_stream(self, path: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        chunks = (buffers.bytes_of(buffers.append(batch.column(0), b"\n")) for batch in batches)
        output = self._run("mapper", chunks, path)
        if self._map_only:
            return map(_result_pairs, output)
        pairs = (split_keys(data, self._key_fields) for data in output)
        if "combiner" in self._commands and self.context.combine:
            return self._combined(pairs, path)
        return pairs

    def _combined(self, pairs: Iterator[tuple[Column, Column]], path: str) -> Iterator[Any]:
        while True:
            held, weight = [], 0
            while weight < self.context.memory and (more := next(pairs, None)):
                held.append(Rows.of(*more))
                weight += held[-1].weight
            if not held:
                return
            rows = sort_rows(Rows.concat(held)).gathered()
            del held
            for data in self._run("combiner", iter([_lines(rows.keys, rows.values)]), path):
                yield split_keys(data, self._key_fields)

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        chunks = (_lines(batch.key_of_each_value(), batch.values) for batch in batches)
        if "reducer" in self._commands:
            return map(_result_pairs, self._run("reducer", chunks))
        return (_result_pairs(chunk.tobytes()) for chunk in chunks)


def _lines(keys: Column, rests: Column) -> Any:
    return buffers.bytes_of(buffers.join([keys, rests, b"\n"]))


def split_keys(data: bytes, fields: int) -> tuple[Column, Column]:
    """Each line's key and rest. A line with too few tabs is all key."""
    raw = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero(raw - ord("\t") < 2)  # Tab and newline are neighbours.
    last_marks = np.flatnonzero(raw.take(marks) == NEWLINE)
    first_marks = np.append(0, last_marks[:-1] + 1)
    ends = marks.take(last_marks)
    cuts = marks.take(np.minimum(first_marks + fields - 1, last_marks))
    return buffers.spans(data, np.append(0, ends[:-1] + 1), cuts), buffers.spans(data, cuts, ends)


def _result_pairs(data: bytes) -> tuple[Column, Column | None]:
    """Pairs that the text format writes as these very lines."""
    keys, rests = split_keys(data, 1)
    has_tab = buffers.lengths_of(rests) > 0
    if not has_tab.any():
        return keys, None
    return keys, pc.if_else(has_tab, buffers.drop_first_byte(rests), None)
