"""A file's compression and format, from its name and its first bytes."""

import re

from spillmr.errors import InputError
from spillmr.inputs.reading import (
    FrameFile,
    InputFile,
    Reading,
    compression_by_extension,
    format_by_extension,
)
from spillmr.inputs.signatures import is_an_archive, signature_of
from spillmr.inputs.streams import first_bytes_of
from spillmr.system.units import KIB

_ARCHIVE_NAME = re.compile(r"\.(?:zip|7z|tgz|tar(?:\.(?:gz|bz2|xz|zst|lz4))?|xlsx|ods)\Z", re.I)
_JSON_OBJECT = re.compile(r'[\0\ufeff]*\s*\{\s*(?:"(?:[^"\\]|\\.)*"\s*:|\}\s*$)', re.M)
_LOOKED_AT = 4 * KIB


def recognise(file: InputFile, start: bytes) -> None:
    """Note what a stored file's signature says. It counts for more than the name does."""
    if _ARCHIVE_NAME.search(file.path[-10:]):
        raise is_an_archive(file.path)
    found = signature_of(start, file.path)
    if found == "parquet":
        file.format = found
    else:
        # A file that is not what its name says is damaged, and must not pass for text.
        file.compression = found or compression_by_extension(file.path)


def format_of(file: InputFile) -> str | None:
    """The table format that the file's signature, name or first line shows. It opens a pipe."""
    if file.format is None:
        file.format = format_by_extension(file.path) or _format_of_content(file) or ""
    return file.format or None


def _format_of_content(file: InputFile) -> str | None:
    if file.kind not in ("file", "pipe"):
        return None
    if signature_of(start := first_bytes_of(file, _LOOKED_AT), file.name):
        return "parquet"
    return "jsonl" if _JSON_OBJECT.match(_as_text(start, file.reading)) else None


def first_text(file: InputFile, size: int) -> str:
    """A glance at what follows the lines to skip. A pipe can still be read in any format."""
    return _as_text(first_bytes_of(file, size), file.reading)


def _as_text(start: bytes, reading: Reading) -> str:
    try:
        return start.decode(reading.encoding, "ignore").split("\n", reading.skip_lines)[-1]
    except UnicodeError:  # Whoever reads it says so.
        return ""


def format_to_read(file: InputFile, asked: str) -> str:
    """The format that was asked for, or for "table" the file's own, unless it cannot be read so."""
    if isinstance(file, FrameFile):  # Most mappers leave their format at "lines", the default.
        return asked if asked in ("text", "bytes") else "parquet"
    form = (format_of(file) or "csv") if asked == "table" else asked
    if form == "parquet" and file.kind == "pipe":
        raise InputError(f"{file.name}: Parquet cannot be read from a pipe; save it to a file")
    if form == "parquet" and file.compression:
        raise InputError(
            f"{file.name}: Parquet cannot be read inside {file.compression}; unpack it"
        )
    return form
