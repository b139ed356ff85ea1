"""One `MRStep` as a job: each role is a command, or the job's methods between two protocols."""

import contextlib
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import Any

import pyarrow as pa

from spillmr import GroupBatch, Input, InputInfo, Options
from spillmr.builtins.mrjob.library import compat
from spillmr.builtins.mrjob.library.job import MRJob, scripts_of
from spillmr.builtins.mrjob.library.protocol import Pair
from spillmr.builtins.mrjob.library.step import ROLES, MRStep
from spillmr.builtins.mrjob.pairs import Reader, is_stock, tables_of, written
from spillmr.builtins.mrjob.recipe import Recipe
from spillmr.builtins.streaming.lines import Chunks, LineStep
from spillmr.builtins.streaming.settings import Settings, as_variables

_ONE_TASK = threading.Lock()
"""A task takes over its process's environment and working directory."""


class MrjobStep(LineStep):
    inputs = {"": Input("bytes")}

    def __init__(
        self, recipe: Recipe, number: int, steps: list[MRStep], settings: Settings, sorts: Any
    ) -> None:
        step, job = steps[number], recipe.make()
        super().__init__(settings, filter(step.members_for, ROLES), bool(sorts), recipe.links)
        self._recipe, self._number, self.depends_on = recipe, number, recipe.paths()
        if self.reducers != 0 and not self._makes_keys:
            self.partitioner = "range"  # A later step's values then come in one order on any cores.
        self._texts = {r: step[f"{r}_cmd"] or step[f"{r}_pre_filter"] for r in ROLES}
        self._scripts = {role for role in self._roles if not step[f"{role}_cmd"]}
        self._scripts |= {role for at, role in scripts_of(steps) if at == number}
        self._reads_json = {r for r in self._scripts if _gets_our_json(job, steps, number, r)}
        self._combines_pairs = "combiner" in self._reads_json and is_stock(
            job.pick_protocols(number, "combiner")[0]
        )
        if self._combines_pairs:  # They go from the mapper to the combiner without being spelt.
            self._roles.remove("combiner")

    def ends_keys(self) -> bool:
        return False

    def may_combine(self) -> bool:
        return self._map_only or not self._no_combiner

    def bind(self, inputs: dict[str, list[InputInfo]], options: Options) -> None:
        super().bind(inputs, options)
        self._prepare_commands(self._texts, options)
        self._has_ranges = (options.partitioner or self.partitioner) == "range"
        if self._has_no_lines(inputs[""]):  # mrjob still runs a mapper on each file.
            self.inputs = {"": Input("paths")}

    def _has_no_lines(self, inputs: list[InputInfo]) -> bool:
        return all(each.kind == "file" and not each.size for each in inputs)

    def map_stream(self, path: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        with self._as_task(f"file://{path}"):
            has_lines = self.inputs[""].format == "bytes"
            yield from super().map_stream(path, batches if has_lines else iter(()))

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        # mrjob starts a reducer that has no key only if there are no keys at all. The last range
        # starts at or before a key, so it is empty only then.
        first = list(islice(batches, 1))
        is_last = self.context.number == self.context.reducers - 1
        if first or (is_last and (self._has_ranges or self.context.reducers == 1)):
            batches = chain(iter(first), batches)
            del first
            with self._as_task(None):
                yield from super().reduce_stream(batches)

    @contextlib.contextmanager
    def _as_task(self, uri: str | None) -> Iterator[None]:
        settings = self._settings.of_task(self.context, uri)
        self._variables = as_variables(settings)
        with _ONE_TASK, contextlib.ExitStack() as stack:
            stack.enter_context(_added_to(compat.running_task, settings))
            stack.enter_context(_added_to(os.environ, self._variables))
            self._folder = folder = stack.enter_context(self._linked_folder())
            if folder:
                stack.enter_context(contextlib.chdir(folder))
                sys.path.append(folder)
                stack.callback(sys.path.remove, folder)
            yield

    def run(self, role: str, chunks: Chunks, path: str | None) -> Chunks:
        if role in self._commands:
            chunks = self._commands[role].filter(self, chunks, self._variables, self._folder)
        return self._script(role, chunks) if role in self._scripts else chunks

    def _script(self, role: str, chunks: Chunks) -> Chunks:
        job = self._new_job(role)
        read, write = job.pick_protocols(self._number, role)
        reader = Reader(chunks, read, role in self._reads_json)
        pairs = self._call(job, role, self._records(role, reader))
        if role == "mapper" and self._combines_pairs and self.may_combine():
            write = job.pick_protocols(self._number, "combiner")[1]
            tables = tables_of(pairs, self.context.memory, self._sorts_values)
            combined = (self._call(self._new_job("combiner"), "combiner", each) for each in tables)
            pairs = chain.from_iterable(combined)
        try:
            yield from written(pairs, write)
        except Exception as error:
            if (line := reader.last_line()) is not None:
                error.add_note(f"The last line that the {role} read: {line[:200]!r}")
            raise

    def _records(self, role: str, reader: Reader) -> Iterator[Any]:
        return reader.pairs() if role == "mapper" else reader.groups()

    def _new_job(self, role: str) -> MRJob:
        return self._recipe.make(self.count, step_num=self._number, **{f"run_{role}": True})

    def _call(self, job: MRJob, role: str, records: Iterator[Any]) -> Iterator[Pair]:
        step = job.steps()[self._number]
        own = step[role] or (role == "mapper" and step["mapper_raw"])
        method = own or getattr(MRJob, role).__get__(job)
        return chain.from_iterable(
            _results(step[f"{role}_init"], method, step[f"{role}_final"], records)
        )


def _results(first: Any, method: Any, last: Any, records: Iterator[Any]) -> Iterator[Any]:
    """A generator, so that a method's StopIteration is an error and not the end of the records."""
    if first:
        yield first() or ()
    if inspect.isgeneratorfunction(method):  # Calling one runs none of its code.
        yield chain.from_iterable(starmap(method, records))
    else:
        for key, value in records:
            yield method(key, value) or ()
    if last:
        yield last() or ()


class MrjobRawStep(MrjobStep):
    """Its mapper is given each file's path and URI."""

    inputs = {"": Input("paths")}

    def map_stream(self, path: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        self._file = os.path.join(self._directory, path), f"file://{path}"
        return super().map_stream(path, batches)

    def bind(self, inputs: dict[str, list[InputInfo]], options: Options) -> None:
        super().bind(inputs, options)
        self._directory = os.getcwd()

    def _records(self, role: str, reader: Reader) -> Iterator[Any]:
        return iter([self._file]) if role == "mapper" else super()._records(role, reader)


def _gets_our_json(job: MRJob, steps: list[MRStep], number: int, role: str) -> bool:
    """Whether nothing but the stock JSON protocol can have written this role's input."""
    if steps[number][f"{role}_pre_filter"]:
        return False
    everyone = [(at, each) for at in range(len(steps)) for each in ROLES]
    for at, each in reversed(everyone[: everyone.index((number, role))]):
        if steps[at].members_for(each) or (at, each) in scripts_of(steps):
            if steps[at][f"{each}_cmd"] or not is_stock(job.pick_protocols(at, each)[1]):
                return False
            if each != "combiner":  # One may be left out.
                return True
    return False


@contextlib.contextmanager
def _added_to(mapping: Any, added: dict[str, str]) -> Iterator[None]:
    before = {name: mapping[name] for name in added if name in mapping}
    mapping.update(added)
    try:
        yield
    finally:
        for name in added:
            mapping.pop(name, None)
        mapping.update(before)
