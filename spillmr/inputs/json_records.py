"""JSON Lines records: one object on each line."""

import json
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.delimited import NEWLINE
from spillmr.inputs.batch import (
    Batch,
    Wanted,
    record_batch,
    scalar_column,
    text_column,
    typed_scalars,
)
from spillmr.inputs.line_records import terminated, with_plain_endings
from spillmr.inputs.places import Place
from spillmr.inputs.splits import Text
from spillmr.names import fold_name, match_column

_MOST_FIELDS_NOTED = 1000


class _Numeral(float):
    """A JSON number that remembers how it was written."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


_DECODERS = {
    False: msgspec.json.Decoder(dict),
    True: msgspec.json.Decoder(dict, float_hook=_Numeral),
}


def json_batch(text: Text, wanted: Wanted) -> Batch:
    file = text.first.file
    reading = file.reading
    records, place = _decode_all(text.data, _DECODERS[reading.as_text]), text.place_of_line
    if records is None or reading.keep_record:
        lines = text.data.splitlines(keepends=reading.keep_record)
    if records is None:
        numbered = dict(_one_by_one(lines, text, wanted))
        records, numbers = list(numbered.values()), list(numbered)
        lines = [lines[number] for number in numbers]

        def place(line: int) -> Place:
            return text.place_of_line(numbers[line])

    if not wanted.columnar:
        return Batch(file.path, len(records), records, place)
    found = field_names(records)
    seen = wanted.fields_seen.setdefault(reading.input_name, set())
    seen.update(found[: max(_MOST_FIELDS_NOTED - len(seen), 0)])
    names = found if reading.columns is None else reading.columns
    columns = []
    for name in names:
        spellings = [name] if reading.columns is None else _spellings(name, found)
        seen.update(set(spellings).intersection(found) if reading.columns else ())
        if len(spellings) == 1:
            values = list(map(dict.get, records, repeat(spellings[0])))
        else:
            values = [_value(record, name, spellings, file.name) for record in records]
        columns.append(_as_text(values) if reading.as_text else scalar_column(values))
    if reading.keep_record:
        verbatim = pa.array(list(map(bytes.removesuffix, lines, repeat(b"\n"))), pa.binary())
        columns, names = [*columns, verbatim], [*names, ""]
    return Batch(file.path, len(records), record_batch(columns, names, len(records)), place)


def _decode_all(data: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Any] | None:
    """An object for each line, or None if some line holds anything else."""
    data = terminated(with_plain_endings(data))
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw == NEWLINE)
    try:
        # `decode_lines` would let an object span lines, which it cannot between these braces.
        if (raw.take(ends - 1) != ord("}")).any() or (raw.take(ends[:-1] + 1) != ord("{")).any():
            return list(map(decoder.decode, data.splitlines()))
        records = decoder.decode_lines(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return records if len(records) == len(ends) else None


def field_names(records: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _spellings(name: str, found: list[str]) -> list[str]:
    """The fields that `name` may mean, since records may spell it differently."""
    return [field for field in found if fold_name(field) == fold_name(name)] or [name]


def _value(record: dict[str, Any], name: str, spellings: list[str], where: str) -> Any:
    if name in record:
        return record[name]
    present = [spelling for spelling in spellings if spelling in record]
    return record[present[match_column(name, present, where)]] if present else None


def _as_text(values: list[Any]) -> Column:
    if _Numeral in map(type, values):
        values = [value.text if type(value) is _Numeral else value for value in values]
    column = typed_scalars(values)
    return text_column(values) if column is None else column.cast(pa.string())


def _one_by_one(lines: list[bytes], text: Text, wanted: Wanted) -> Iterable[tuple[int, Any]]:
    decode = _DECODERS[text.first.file.reading.as_text].decode
    for number, line in enumerate(lines):
        if not line.strip():
            continue
        try:
            yield number, decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            try:
                yield number, lenient_object(line, text.first.file.reading.as_text)
            except ValueError as error:
                wanted.reject(text.place_of_line(number), str(error))


def lenient_object(line: bytes, as_text: bool = False) -> dict[str, Any]:
    """What Python's own `json` accepts too: NaN, Infinity and lone surrogates."""
    try:
        record = json.loads(
            line.decode("utf-8", "surrogatepass"), parse_float=_Numeral if as_text else None
        )
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg} at column {error.colno}"
        raise ValueError(f"{cause}; JSON Lines has one whole object on each line") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(record, dict):
        found = "an array" if isinstance(record, list) else "a single value"
        raise ValueError(f"found {found}, but JSON Lines has one object on each line")
    return record
