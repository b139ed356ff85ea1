"""The `join` built-in."""

from collections.abc import Iterator
from typing import Annotated, Any

from spillmr.errors import UsageError
from spillmr.job.base import Input, Job
from spillmr.job.options import Options


class Join(Job):
    """Join LEFT and RIGHT. A row is the key columns, the left columns and the right columns.

    Example: spillmr run join orders.csv users.csv --on user --how left -o joined/
    """

    on: Annotated[list[str], "The key columns, separated by commas."]
    how: Annotated[str, "inner, left or outer."] = "inner"

    inputs = {
        "left": Input("table", map_batch="_map_left", as_text=True),
        "right": Input("table", map_batch="_map_right", as_text=True),
    }
    partitioner = "range"

    def prepare(self, files: list[Any], options: Options) -> None:
        from spillmr.builtins.join.plan import JoinPlan

        if self.how.lower() not in ("inner", "left", "outer"):
            raise UsageError(f"--how is inner, left or outer, not {self.how!r}")
        if options.input_format in ("lines", "files") or options.reducers == 0 or not files:
            raise UsageError("join reads two tables, and needs at least one reducer")
        self._plan = JoinPlan(self.on, self.how.lower(), files, options)
        self.columns = self._plan.columns

    def _map_left(self, path: str, batch: Any) -> Iterator[Any]:
        yield from self._plan.rows("left", path, batch)

    def _map_right(self, path: str, batch: Any) -> Iterator[Any]:
        yield from self._plan.rows("right", path, batch)

    def reduce_stream(self, batches: Iterator[Any]) -> Iterator[Any]:
        return self._plan.joiner(self.context).join(batches)
