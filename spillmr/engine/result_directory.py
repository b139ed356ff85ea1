"""From the last stage's output to a result directory: its parts and its manifest."""

import datetime
import os
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec

import spillmr
from spillmr.engine.outcome import Outcome
from spillmr.engine.skipped_listing import SkippedListing
from spillmr.errors import printable
from spillmr.inputs.reading import InputFile
from spillmr.results import manifest
from spillmr.results.manifest import FORMAT_VERSION, REMOTE_FORMAT_VERSION
from spillmr.results.own_files import note_escapes
from spillmr.results.remote import Note
from spillmr.results.survey import Survey
from spillmr.results.write.folders import check_folder_count, folder_columns, in_order, join_trees
from spillmr.results.write.writer import WrittenPart
from spillmr.shuffle.partition import range_boundaries
from spillmr.system import fs, tuning
from spillmr.system.budget import held_by_an_upload
from spillmr.system.machine import memory_limit
from spillmr.system.objects.urls import is_url
from spillmr.system.units import clamp
from spillmr.tasks.sinks import Directory
from spillmr.tasks.task import Report, spills_in
from spillmr.tasks.write import FormatWork

_LISTED_INPUTS = 1000


class ResultDirectory(Outcome):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._in_folders: list[int] = []
        self._written: list[WrittenPart] = []

    def written_parts(self) -> list[Report]:
        """Reports of the tasks that wrote the result, formatting it now if theirs could not."""
        reports, sink = self.reports, self.sink
        assert isinstance(sink, Directory)
        if sink.format == "null":
            return reports
        if sink.partition_by and any(spill.rows for spill in self.spills):
            self._written = [report.part for report in self._format_folders(sink) if report.part]
            return reports
        if not any(report.part for report in reports):
            reports = self._format_parts()
        elif not self.result.reduce:
            reports = [report for report in reports if report.rows_out] or reports[:1]
        self._written = [report.part for report in reports if report.part]
        for written, reduced in zip(self._written, self.reports, strict=False):
            written.parts[0].placed = reduced.placed and written.parts[0].sorted
        return reports

    def _format_folders(self, sink: Directory) -> list[Report]:
        from spillmr.tasks.folders import IntoFolders, WriteFolders

        context, size = self.context, sum(spill.raw_size for spill in self.spills)
        self._in_folders = folder_columns(sink.partition_by, self.columns.names)
        weight = size + tuning.BYTES_TO_SORT_A_ROW * sum(spill.rows for spill in self.spills)
        block = context.budget.block_for(weight)
        storage = replace(context.storage, block_bytes=block, saves_disk=size > memory_limit() // 4)
        if context.spill_limit is not None:  # Memory has no room for a second copy.
            storage = storage.on_disk()
        filled = [report for report in self.reports if report.rows_out]
        is_sorted = all(report.sorted for report in filled) and not sink.keyless
        is_sorted &= len(filled) == 1 or manifest.needs_merging(self.partitioner, filled)
        common: dict[str, Any] = {
            "in_folders": self._in_folders,
            "by_folder": storage,
            "is_sorted": is_sorted,
        }
        count = clamp(size // tuning.LEAST_WRITE_TASK, 1, context.budget.workers)
        stretches = [(size // count + 1, one) for one in self.stretches(count)]
        # A merge may go on beside it.
        table = min(context.budget.table(weight), context.budget.largest_table // 2)
        # An object's last bytes wait in memory until there are enough to send.
        uploading = held_by_an_upload() * is_url(context.parts)
        most_open = min(table, size // count) // (tuning.HELD_FOR_A_FOLDER + uploading)
        partition = partial(
            self.write, IntoFolders, stretches, "partition", table=table, flushes=sink.durable
        )
        reports = partition(most_open=min(most_open, tuning.MOST_OPEN_FOLDERS), **common)
        if any(r.part for r in reports) and any(r.spills for r in reports):
            for report in reports:  # Parts and runs cannot be put in one order.
                if report.part:
                    report.part.remove()
                storage.delete(report.spills)
            reports = partition(most_open=0, **common)
        runs = spills_in(reports)
        folders = len(Survey.of_all([report.survey for report in reports if report.survey]).folders)
        check_folder_count(folders)
        if not (context.options.keeps_work or sink.takes_pairs):
            context.free(self.spills)
        if not runs:
            return reports
        del reports
        count = clamp(count + folders // tuning.FOLDERS_FOR_A_TASK, 1, context.budget.workers)
        edges: list[Any] = [b"", *range_boundaries(storage, runs, count), None]
        shares = [(size // count + 1, (runs, ends)) for ends in pairwise(edges)]
        flushes = sink.durable and folders <= tuning.FLUSHED_ONE_BY_ONE
        reports = self.write(WriteFolders, shares, flushes=flushes, **common)
        storage.delete(runs)
        return reports

    def _format_parts(self) -> list[Report]:
        """A part for each reducer, or else for each worker."""
        context, spills = self.context, self.spills
        if self.result.reduce:
            shares = [(report.spills, report.sorted) for report in self.reports]
        else:
            count = clamp(len(spills), 1, context.budget.workers)
            edges = pairwise(len(spills) * number // count for number in range(count + 1))
            shares = [(spills[start:stop], False) for start, stop in edges]
        sizes = [sum(spill.rows for spill in mine) for mine, _ in shares]
        return self.write(FormatWork, list(zip(sizes, shares, strict=True)))

    def stage_directory(
        self,
        path: str,
        job: str,
        files: list[InputFile],
        skipped: SkippedListing,
        statistics: dict[str, Any],
    ) -> manifest.Manifest:
        assert isinstance(self.sink, Directory)
        is_remote, output_format = is_url(path), self.sink.format
        durable = self.sink.durable and not is_remote
        if self._in_folders:
            self._written = [written for written in self._written if written.parts]
        with fs.writing_in(os.path.dirname(path)):
            parts = (self._listed_parts if is_remote else self._placed_parts)(path, self.sink)
            statistics["result"] |= {"files": len(parts), "bytes": sum(p.bytes for p in parts)}
            options = self.context.options.described()
            described = manifest.Manifest(
                format_version=REMOTE_FORMAT_VERSION if is_remote else FORMAT_VERSION,
                spillmr=spillmr.__version__,
                job=job,
                created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                options={name: printable(value) for name, value in options.items()},
                inputs=[
                    {"path": printable(f.path), "bytes": f.size} for f in files[:_LISTED_INPUTS]
                ],
                input_count=len(files),
                output_format=output_format,  # type: ignore[arg-type]
                compression=self._compression_of_lines(),
                partition_by=[self.columns.names[at] for at in self._in_folders],
                values_only=self.columns.is_keyless,
                partitioner=self.partitioner,
                columns=self.columns.names,
                named_columns=self.columns.named,
                column_types=self.columns.tokens,
                key_types=self._key_types(),
                parts=parts,
                skipped=skipped.write(path, durable),
                statistics=statistics,
            )
            manifest.write_manifest(path, described, durable)
            if durable:
                names = described.file_names() if self._in_folders else [manifest.INDEX]
                fs.sync_all([path, *(f"{path}/{name}" for name in names)])
        return described

    def _key_types(self) -> list[list[str]]:
        seen = [sorted(holds.shapes) for holds in self.survey.key.columns]
        return seen + [[]] * (self.columns.key_width - len(seen))

    def _compression_of_lines(self) -> Any:
        return None if self.sink.format == "parquet" else self.sink.compression

    def _listed_parts(self, generation: str, sink: Directory) -> list[manifest.Part]:
        """The tasks have put them in their places."""
        from spillmr.results.write.moving import adopted

        note = Note("csv" if sink.format == "csv" else "").encoded()
        self._written = adopted(self._written, generation, note)
        for written in self._written:
            for part in written.parts:
                part.index_file = os.path.basename(written.index_name)
        if self._in_folders:
            return in_order(self._written)
        return [
            msgspec.structs.replace(written.parts[0], name=os.path.basename(written.path))
            for written in self._written
        ]

    def _placed_parts(self, directory: str, sink: Directory) -> list[manifest.Part]:
        if any(is_url(written.path) for written in self._written):
            from spillmr.results.write.moving import fetched

            os.mkdir(beside := fs.unique_name(directory))
            self._written = fetched(self._written, beside, sink.durable and not self._in_folders)
        # Kept work must stay where it is, in case this run ends before it publishes.
        place = fs.link_or_move if self.context.options.keeps_work else os.rename
        name_of = partial(
            manifest.part_name, output_format=sink.format, compression=self._compression_of_lines()
        )
        if self._in_folders:
            parts = join_trees(self._written, directory, name_of)
            os.mkdir(os.path.join(directory, manifest.INDEX))
            indexed = [written.parts[0] for written in self._written]
        else:
            os.makedirs(os.path.join(directory, manifest.INDEX))
            indexed = parts = []
            for number, written in enumerate(self._written):
                parts.append(msgspec.structs.replace(written.parts[0], name=name_of(number)))
                place(written.path, os.path.join(directory, parts[-1].name))
        for written, part in zip(self._written, indexed, strict=True):
            place(written.index_path, os.path.join(directory, part.index_name))
        # A job may be given one folder, or some files.
        if sink.format == "csv" or (sink.format == "tsv" and self._in_folders):
            names = self.columns.without(self._in_folders).names
            for part in parts:
                note_escapes(os.path.join(directory, part.name), sink.format, names)
        return parts
