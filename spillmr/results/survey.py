"""What a result's columns hold, gathered over all of its rows: their names and their types."""

from collections.abc import Sequence
from itertools import zip_longest

import msgspec
import pyarrow as pa

from spillmr.codec.cell_columns import token_of, type_of
from spillmr.codec.cells import JSON_VALUE, is_container
from spillmr.codec.columns import Values
from spillmr.codec.json_cells import JSON, json_type
from spillmr.codec.user_columns import shuffled_type
from spillmr.errors import DamagedError, JobError
from spillmr.job.names import distinct_names
from spillmr.results.contents import Contents
from spillmr.results.declared import Declared
from spillmr.results.keyless import (
    Keyless,
    cells_by_name,
    check_field_count,
    keyless_table,
    mixed_rows,
)
from spillmr.results.manifest import Manifest
from spillmr.results.table import ABSENT, Field, Side, Table, agreed_names

_JSON_SAMPLED = 1024
_PYTHONS = ""
"""Among tokens, stands for values that came in no Arrow type."""


class ColumnSurvey(msgspec.Struct):
    tokens: set[str] = set()
    """The types that its batches had."""
    contents: Contents = msgspec.field(default_factory=Contents)
    shapes: set[str] = set()
    """In a key's column: the scalar shapes, and "json" for any other."""
    first_json: set[str] = set()
    """Of a JSON column that is left as it is: the types of each task's first values."""

    def add(self, other: "ColumnSurvey") -> None:
        self.tokens |= other.tokens
        self.shapes |= other.shapes
        self.first_json |= other.first_json
        self.contents.add(other.contents)

    def observe(self, field: Field, opens_json: bool) -> None:
        if (column := field.typed) is None:
            self.tokens.add(_PYTHONS)
            for some in field.numbers:
                if pa.types.is_string(some.type):
                    self.contents.observe_numerals(some, "decimal")
                else:
                    self.contents.observe_column(some)
            if not field.numbers:
                self.contents.observe([value for value in field.objects if value is not ABSENT])
        elif not pa.types.is_null(kind := column.type):
            self.tokens.add(token_of(kind))
            if not isinstance(kind, pa.JsonType):
                self.contents.observe_column(column)
            elif opens_json:
                self.contents.observe_json(column)
            else:
                self.contents.families.add(JSON_VALUE)
                if not self.first_json and len(first := column[:_JSON_SAMPLED].drop_null()):
                    self.first_json.add(token_of(json_type(first)))

    def token(self, hint: str) -> str:
        """The batches' own type if they share one. Else one that loses nothing, at worst text."""
        kinds = [type_of(token) if token else None for token in sorted(self.tokens)]
        shared = kinds[0] if kinds and kinds.count(kinds[0]) == len(kinds) else None
        if shared is not None and shared != JSON:
            return token_of(shared)
        if hint and not self.contents.families:
            return hint
        if (kind := self.contents.arrow_type()) is None:
            kind = pa.string() if shared is None else JSON
        return token_of(kind)


class SideSurvey(msgspec.Struct):
    columns: list[ColumnSurvey] = []
    names: list[str] | None = None

    def add(self, other: "SideSurvey") -> None:
        self.widen(len(other.columns), other.names)
        for column, more in zip(self.columns, other.columns, strict=False):
            column.add(more)

    def observe(self, side: Side, opens_json: bool) -> None:
        for column, field in zip(self.columns, side.fields, strict=False):
            column.observe(field, opens_json)

    def widen(self, width: int, names: list[str] | None) -> None:
        self.columns += [ColumnSurvey() for _ in range(width - len(self.columns))]
        self.names = agreed_names(self.names, names)

    def column_names(self, default: str) -> list[str]:
        numbered = [f"{default}_{n + 1}" if n else default for n in range(len(self.columns))]
        given = self.names or []
        return given + numbered[len(given) :]


class Survey(msgspec.Struct):
    key: SideSurvey = msgspec.field(default_factory=SideSurvey)
    value: SideSurvey = msgspec.field(default_factory=SideSurvey)
    key_widths: set[int] = set()
    fields: dict[str, ColumnSurvey] | None = None
    """In place of the two sides, if the rows are dicts."""
    folders: set[bytes] = set()

    @classmethod
    def of_all(cls, surveys: Sequence["Survey"]) -> "Survey":
        total = cls()
        for survey in surveys:
            total.key.add(survey.key)
            total.value.add(survey.value)
            total.key_widths |= survey.key_widths
            total.folders |= survey.folders
            if survey.fields is not None:
                total._add_fields(survey.fields)
        return total

    def _add_fields(self, more: dict[str, ColumnSurvey]) -> None:
        self.fields = fields = self.fields or {}
        for name, column in more.items():
            fields.setdefault(name, ColumnSurvey()).add(column)
        widest = max((column.contents.position + 1 for column in fields.values()), default=0)
        check_field_count(len(fields), widest)

    def observe_dicts(self, dicts: Values, form: str, with_types: bool) -> None:
        found = {}
        for name, (position, cells) in cells_by_name(dicts).items():
            found[name] = column = ColumnSurvey(contents=Contents(position=position))
            if with_types:
                column.observe(Field(cells, form), opens_json=form == "parquet")
        self._add_fields(found)

    def keyless_columns(self, keyless: Keyless) -> "Columns":
        """Those of a result that has values only."""
        if self.fields is not None and self.value.columns:
            raise mixed_rows()
        fields, given = self.fields or {}, keyless.columns or ()
        if self.fields is None and not given:
            if not self.value.columns:
                return Columns(["value"], 0, named=False, tokens=["string"], is_keyless=True)
            return msgspec.structs.replace(self.columns(None), is_keyless=True)
        names = sorted(fields, key=lambda name: (fields[name].contents.position, name))
        if given and not keyless.names_keys:
            if unknown := [name for name in names if name not in given]:
                raise JobError(f"a value has the field {unknown[0]!r}, but `columns` does not")
            names = list(given)
        names = names or list(given[1:] or given or ["value"])
        known = keyless.declared
        types = dict(zip(given, zip(known.binding, known.hints))) if known else {}  # noqa: B905
        tokens = [
            bound or fields.get(name, ColumnSurvey()).token(hint)
            for name in names
            for bound, hint in [types.get(name, ("", ""))]
        ]
        return Columns(names, 0, named=True, tokens=tokens, is_keyless=True)

    def observe_layout(self, table: Table) -> None:
        """Enough for lines that will never be read back."""
        for survey, side in ((self.key, table.key), (self.value, table.value)):
            survey.widen(len(side.fields), side.names)
        widths = table.key.widths
        self.key_widths.update(map(abs, widths if isinstance(widths, list) else [widths]))

    def observe(self, table: Table, opens_json: bool = False) -> None:
        """With `opens_json`, a JSON column gets the type of its values, as in Parquet."""
        self.observe_layout(table)
        self.key.observe(table.key, opens_json)
        self.value.observe(table.value, opens_json)
        for column, field in zip(self.key.columns, table.key.fields, strict=False):
            shapes = field.distinct_shapes() - {"none"}
            column.shapes |= {"json" if is_container(shape) else str(shape) for shape in shapes}

    def first_json_types(self) -> list[list[pa.DataType]]:
        """For each column, what its first values are if it is JSON."""
        columns = self.key.columns + self.value.columns
        return [list(map(type_of, column.first_json)) for column in columns]

    def layout(self, given: Sequence[str] | None) -> "Columns":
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

    def columns(self, given: Sequence[str] | None, declared: Declared | None = None) -> "Columns":
        """Their types too."""
        columns = self.layout(given)
        if declared and len(self.key_widths) > 1:
            raise JobError(
                "the job's `columns` is a schema, so every key must have as many cells; "
                f"some have {min(self.key_widths)} and others {max(self.key_widths)}"
            )
        surveyed = self.key.columns + self.value.columns
        surveyed += [ColumnSurvey()] * (len(columns.names) - len(surveyed))
        binding, hints = (declared.binding, declared.hints) if declared else ((), ())
        columns.tokens = [
            bound or column.token(hint)
            for column, bound, hint in zip_longest(surveyed, binding, hints)
        ]
        return columns


class Columns(msgspec.Struct):
    names: list[str]
    key_width: int
    named: bool
    """Whether the job gave the names, which spreads every tuple over columns."""
    tokens: list[str] = []
    """Of their types, if those are known."""
    is_keyless: bool = False
    """Whether the pairs that are written have keys that are no part of their rows."""

    @property
    def has_dicts(self) -> bool:
        return self.is_keyless and self.named

    def table(self, keys: Values, values: Values, form: str) -> Table:
        if self.is_keyless:
            return keyless_table(values, self.names if self.named else None, form)
        return Table.of(keys, values, self.named, form)

    def without(self, positions: Sequence[int]) -> "Columns":
        if not positions:
            return self
        kept = [at for at in range(len(self.names)) if at not in positions]
        return msgspec.structs.replace(
            self,
            names=[self.names[at] for at in kept],
            key_width=sum(at < self.key_width for at in kept),
            tokens=[self.tokens[at] for at in kept],
        )

    @classmethod
    def of(cls, manifest: Manifest) -> "Columns":
        key_width = len(manifest.key_types)
        return cls(manifest.columns, key_width, manifest.named_columns, manifest.column_types)

    def types(self) -> list[pa.DataType]:
        """In the layouts that the engine carries."""
        try:
            if self.tokens and len(self.tokens) != len(self.names):
                raise ValueError("they are not one for each column")
            plain = {token: shuffled_type(type_of(token)) for token in set(self.tokens)}
        except (ValueError, LookupError) as error:
            raise DamagedError(f"the result's column types are damaged: {error}") from None
        return [plain[token] for token in self.tokens]

    def arrange(self, table: Table) -> list[Field | None]:
        """The table's field for each column, or None where all its rows are narrower."""
        keys, values = table.key.fields, table.value.fields
        fields = [*keys, *[None] * (self.key_width - len(keys)), *values]
        if len(keys) > self.key_width or len(fields) > len(self.names):
            raise DamagedError("the result has a row with more cells than its manifest names")
        return fields + [None] * (len(self.names) - len(fields))
