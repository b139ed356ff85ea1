"""What a result's columns hold, gathered over all of its rows: their names and their types."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.cells import is_container
from spillmr.errors import DamagedError, JobError
from spillmr.job.names import distinct_names
from spillmr.results.table import Field, Side, Table, agreed_names


class ColumnContents(msgspec.Struct):
    """What one column holds."""

    shapes: set[str] = set()
    """Scalar shapes, and "json" for any container."""
    digits: int = 0
    """The most digits before the point in an int or a Decimal."""
    scale: int = 0
    """The most digits after it."""
    unusual: bool = False
    """Whether there is an aware datetime or a Decimal that is not finite."""
    beyond_int64: bool = False

    def add(self, other: "ColumnContents") -> None:
        self.shapes |= other.shapes
        self.digits, self.scale = max(self.digits, other.digits), max(self.scale, other.scale)
        self.unusual |= other.unusual
        self.beyond_int64 |= other.beyond_int64

    def observe(self, field: Field, measure: bool) -> None:
        shapes = field.distinct_shapes() - {"none"}
        self.shapes |= {"json" if is_container(shape) else str(shape) for shape in shapes}
        if not measure:
            return
        samples = field.objects
        if field.typed is not None and shapes & {"int", "decimal"}:
            samples = list(pc.min_max(field.typed).as_py().values())
        for value in samples:
            self._measure(value)

    def _measure(self, value: Any) -> None:
        if isinstance(value, datetime):
            self.unusual |= value.tzinfo is not None
        elif isinstance(value, int | Decimal):
            number = Decimal(value)
            exponent = number.as_tuple().exponent
            if isinstance(exponent, str):
                self.unusual = True
                return
            self.digits = max(self.digits, number.adjusted() + 1)
            self.scale = max(self.scale, -exponent)
            self.beyond_int64 |= not -(1 << 63) <= value < 1 << 63

    def parquet_type(self) -> pa.DataType:
        """One Parquet type that loses nothing; for the worst mixtures, each cell's text."""
        shapes = self.shapes
        if self.unusual:
            return pa.string()
        if shapes == {"int"} and not self.beyond_int64:
            return pa.int64()
        if shapes and shapes <= {"int", "float"} and self.digits <= 15:
            return pa.float64()
        if shapes and shapes <= {"int", "decimal"} and self.digits + self.scale <= 38:
            return pa.decimal128(38, self.scale)
        if shapes and shapes <= {"bytes", "base64"}:
            return pa.binary()
        native = {"bool": pa.bool_(), "date": pa.date32(), "datetime": pa.timestamp("us")}
        return native.get("+".join(shapes), pa.string())


class SideSurvey(msgspec.Struct):
    columns: list[ColumnContents] = []
    names: list[str] | None = None

    def add(self, other: "SideSurvey") -> None:
        self._widen(len(other.columns), other.names)
        for contents, more in zip(self.columns, other.columns, strict=False):
            contents.add(more)

    def observe(self, side: Side, measure: bool) -> None:
        self._widen(len(side.fields), side.names)
        for contents, field in zip(self.columns, side.fields, strict=False):
            contents.observe(field, measure)

    def _widen(self, width: int, names: list[str] | None) -> None:
        self.columns += [ColumnContents() for _ in range(width - len(self.columns))]
        self.names = agreed_names(self.names, names)

    def column_names(self, default: str) -> list[str]:
        numbered = [f"{default}_{n + 1}" if n else default for n in range(len(self.columns))]
        given = self.names or []
        return given + numbered[len(given) :]


class Survey(msgspec.Struct):
    key: SideSurvey = msgspec.field(default_factory=SideSurvey)
    value: SideSurvey = msgspec.field(default_factory=SideSurvey)

    @classmethod
    def of_all(cls, surveys: Sequence["Survey"]) -> "Survey":
        total = cls()
        for survey in surveys:
            total.key.add(survey.key)
            total.value.add(survey.value)
        return total

    def observe(self, table: Table, measure: bool = False) -> None:
        """Note a table's columns; with `measure`, also what `parquet_type` needs."""
        self.key.observe(table.key, measure)
        self.value.observe(table.value, measure)

    def columns(self, given: Sequence[str] | None) -> "Columns":
        """The columns' names: the job's `columns` if it has them."""
        key_width, width = len(self.key.columns), len(self.key.columns + self.value.columns)
        if given:
            if len(set(given)) < len(given):
                raise JobError(f"the job's `columns` repeats a name: {', '.join(given)}")
            if width > len(given):
                raise JobError(
                    f"the job's `columns` names {len(given)}, but a result row has {width} cells; "
                    "name them all, or yield a list, which is one cell"
                )
            return Columns(list(given), key_width if width else 1, named=True)
        if not width:
            return Columns(["key", "value"], 1, named=False)
        names = distinct_names(self.key.column_names("key") + self.value.column_names("value"), "_")
        return Columns(names, key_width, named=False)


class Columns(msgspec.Struct):
    names: list[str]
    key_width: int
    named: bool
    """Whether the job gave the names, which spreads every tuple over columns."""

    def arrange(self, table: Table) -> list[Field | None]:
        """The table's field for each column, or None where all its rows are narrower."""
        keys, values = table.key.fields, table.value.fields
        fields = [*keys, *[None] * (self.key_width - len(keys)), *values]
        if len(keys) > self.key_width or len(fields) > len(self.names):
            raise DamagedError("the result has a row with more cells than its manifest names")
        return fields + [None] * (len(self.names) - len(fields))
