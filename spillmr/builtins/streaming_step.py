"""The step that `streaming` runs: Hadoop Streaming's text protocol.

A line is split into its key and its *rest*, which starts with the tab, so the two join to give the
line back verbatim.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.builtins.command import Command
from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import NEWLINE
from spillmr.engine.groups import GroupBatch
from spillmr.engine.options import Options
from spillmr.errors import UsageError
from spillmr.inputs.reading import InputFile
from spillmr.job import Input, Job
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.sort import sort_rows


class Streaming(Job):
    inputs = {"": Input("bytes")}
    output_format = "text"

    def __init__(self, commands: dict[str, str], key_fields: int) -> None:
        self._commands, self._key_fields = commands, key_fields
        self._directory, self._map_only, self._echo = os.getcwd(), False, False

    def prepare(self, files: list[InputFile], options: Options) -> None:
        if options.input_format not in (None, "lines") or not files:
            raise UsageError("streaming reads lines from files")
        self.depends_on = [
            path
            for text in self._commands.values()
            for word in _words(text)
            for path in (word, shutil.which(word))
            if path and os.path.isfile(path)
        ]
        self._map_only, self._echo = options.reducers == 0, options.verbose

    def _run(self, role: str, chunks: Iterator[Any], path: str | None = None) -> Iterator[bytes]:
        environment = {
            "mapreduce_task_partition": str(self.context.number),
            "mapreduce_task_ismap": "true" if path else "false",
            # Hadoop finds a bare `map.py` in the task's directory.
            "PATH": os.pathsep.join([*os.get_exec_path(), self._directory]),
        } | ({"mapreduce_map_input_file": path} if path else {})
        command = Command(
            role, self._commands[role], self._directory, environment, self.count, self._echo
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


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # The shell's grammar is wider: a comment may hold an apostrophe.
        return command.split()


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
