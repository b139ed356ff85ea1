"""The `sort` built-in."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from spillmr.errors import UsageError
from spillmr.job.aggregates import First
from spillmr.job.base import Input, Job
from spillmr.job.options import Options


class Sort(Job):
    """Sort lines, verbatim and stably. With no key, the bytes of `LC_ALL=C sort`.

    Example: spillmr run sort sales.csv --header --key amount:num:desc -o sorted/
    """

    key: Annotated[list[str], "COL[:num][:desc]: a name, or a number from 1. May be repeated."] = []
    header: Annotated[bool, "The first line is a header, written once. A named key implies it."] = (
        False
    )
    unique: Annotated[bool, "Keep only each key's first line."] = False
    reverse: Annotated[bool, "Reverse the order of the keys."] = False

    inputs = {"": Input("bytes", as_text=True, share_batches=True)}
    partitioner = "range"
    output_format = "text"
    columns = ("line",)

    def prepare(self, files: list[Any], options: Options) -> None:
        from spillmr.builtins.sort.plan import SortPlan

        if options.partitioner not in (None, "range") and (self.key or self.reverse or self.header):
            raise UsageError("sort keeps this order only with the range partitioner")
        if options.reducers == 0 or not files:
            raise UsageError("sort reads files, and needs at least one reducer")
        self._plan = plan = SortPlan(self.key, self.header, self.reverse, files, options)
        if plan.json_fields:  # So that they must exist.
            self.inputs = {"": replace(self.inputs[""], columns=plan.json_fields)}
        if self.unique:
            self.combiner = First()
        elif plan.keys_are_the_result:
            self.reduce_stream = None  # type: ignore[assignment,method-assign]

    def map_batch(self, path: str, batch: Any) -> Iterator[Any]:
        yield self._plan.pairs(batch)

    def reduce_stream(self, batches: Iterator[Any]) -> Iterator[Any]:
        if self._plan.header_line and self.context.number == 0:
            yield self._plan.header_line.split(b"\n"), ()
        for batch in batches:
            yield self._plan.lines(batch, self.unique), ()
