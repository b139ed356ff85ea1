"""A file's bytes, decompressed and as UTF-8, up to the size it had when the job began."""

import codecs
import io
from collections.abc import Iterator
from contextlib import closing
from typing import Self

import pyarrow as pa

from spillmr.errors import InputError, RecordTooLargeError
from spillmr.inputs.changes import changed, guard_of
from spillmr.inputs.decompress import (
    LARGEST_WINDOW,
    Read,
    decompressed,
    joined,
    window_of,
    with_largest_window,
)
from spillmr.inputs.reading import InputFile, compression_by_extension
from spillmr.inputs.signatures import SIGNATURE_BYTES, signature_of
from spillmr.system import tuning
from spillmr.system.files import OpenFile, RangeFile, file_system_of
from spillmr.system.units import MIB, format_size

_MOST_LAYERS = 3
_HOLE = bytes(4)  # No text starts with so many, even in UTF-32.
_HOLE_IN_A_PIPE = 4 * MIB
"""The most that is looked past, since it has to be held."""


def _open(file: InputFile) -> OpenFile:
    location = "-" if file.path == "-" else file.location
    try:
        return file_system_of(location).open_pipe(location) if file.kind == "pipe" else file.open()
    except OSError as error:
        raise InputError(f"cannot read {file.path}: {error.strerror}") from None


class _StoredBytes(io.RawIOBase):
    """A file's bytes as they are stored."""

    def __init__(self, file: InputFile, opened: OpenFile) -> None:
        self._file, self._opened = file, opened
        self._guard = guard_of(file, opened)
        self._has_ended = False
        self.position = 0
        self.local_path, self.will_read = opened.local_path, opened.will_read

    def check(self) -> None:
        """Raise unless the file still holds the bytes that it was listed with."""
        if self._guard:
            self._guard.check()

    def next_byte(self, inside_a_line: bool) -> bytes:
        """What follows those bytes, if the file has grown."""
        return self._guard.next_byte(inside_a_line) if self._guard else b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self._file.kind == "pipe":
            pieces = []
            while size > 0 and not self._has_ended:  # A terminal would wait for a second end.
                piece = self._opened.read_at(self.position, min(size, tuning.STREAM_STEP))
                pieces.append(piece)
                size, self._has_ended = size - len(piece), not piece
            data = b"".join(pieces)
        else:
            data = self.read_at(self.position, size)
        self.position += len(data)
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        if (size := min(size, self._file.size - offset)) <= 0:
            return b""
        data = self._opened.read_at(offset, size)
        self.check()
        if len(data) < size:
            raise changed(self._file, "cut short")
        return data

    def for_arrow(self) -> pa.NativeFile:
        if self._opened.local_path:
            return pa.OSFile(self._opened.local_path)
        return pa.PythonFile(RangeFile(self.read_at, self._file.size), "r")

    def close(self) -> None:
        if not self.closed:
            self._opened.close()
        super().close()


class _Peekable:
    """Readable bytes that can be put back. `read` returns less than asked only at the end."""

    def __init__(self, read: Read) -> None:
        self._read, self._returned = read, b""

    def read(self, size: int) -> bytes:
        data, self._returned = self._returned[:size], self._returned[size:]
        return data if len(data) == size else data + self._read(size - len(data))

    def unread(self, data: bytes) -> None:
        self._returned = data + self._returned

    def peek(self, size: int) -> bytes:
        if len(self._returned) < size:
            self.unread(self.read(size))
        return self._returned[:size]


class _Unpacked(_Peekable):
    """A file's bytes, out of every layer of compression that a signature shows."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.raw = file, _StoredBytes(file, _open(file))
        self._content: Read = self.raw.read
        self._compression: str | None = None
        self._window = self._given = 0
        self.room = LARGEST_WINDOW
        """The memory that a decoder may keep."""
        super().__init__(self._checked_read)
        if file.compression or file.kind == "pipe":
            try:
                self._unpack(file.compression or compression_by_extension(file.path))
            except BaseException:
                self.raw.close()
                raise

    def close(self) -> None:
        """This object is in a cycle, so a decoder's buffers would wait for the collector."""
        self._content, self._returned = self.raw.read, b""
        self.raw.close()

    def _unpack(self, named: str | None) -> None:
        for _ in range(_MOST_LAYERS + 1):
            start = self.read(SIGNATURE_BYTES)
            found = signature_of(start, self.file.name)
            if found == "parquet" or not (compression := found or named):
                return self.unread(start)
            if not start:
                raise InputError(f"{self.file.name} is empty, so it is not a whole {named} file")
            packed = _Peekable(self._content)
            packed.unread(with_largest_window(start))
            self._content, self._compression = decompressed(packed.read, compression), compression
            self._window, named = max(self._window, window_of(start, compression)), None
        raise InputError(f"{self.file.name} was compressed more than {_MOST_LAYERS} times over")

    def _checked_read(self, size: int) -> bytes:
        try:
            data = self._content(size)
        except (OSError, EOFError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        self._given += len(data)
        if min(self._window, self._given) > self.room:
            raise self._window_too_large()
        return data

    def _unreadable(self, error: Exception) -> Exception:
        cause = getattr(error, "strerror", None) or str(error).rstrip(". ")
        if "requires too much memory" in cause:
            self._window = max(self._window, LARGEST_WINDOW + 1)
            return self._window_too_large()
        if self._compression:
            name = self._compression.removeprefix("legacy_")
            cause = f"it is cut short, damaged or not {name} ({cause})"
        return InputError(f"cannot read {self.file.name}: {cause}")

    def _window_too_large(self) -> Exception:
        problem = f"{self.file.name} was compressed with a window"
        advice = f"pipe it in through {'xz' if self._compression == 'xz' else 'zstd --long=31'} -dc"
        if self._window > LARGEST_WINDOW:
            return InputError(
                f"{problem} over the limit of {format_size(LARGEST_WINDOW)}; {advice}"
            )
        return RecordTooLargeError(
            f"{problem} of {format_size(self._window)}, more than this --memory allows; "
            f"raise it, or {advice}"
        )


_peeked_pipes: dict[int, _Unpacked] = {}
"""By their file's identity. They cannot be opened again."""


def _unpacked(file: InputFile) -> _Unpacked:
    return _peeked_pipes.pop(id(file), None) or _Unpacked(file)


def first_bytes_of(file: InputFile, size: int) -> bytes:
    """Decompressed but not decoded, and still there for a `Stream` to read.

    They are those after the NULs that a truncated log starts with.
    """
    unpacked = _unpacked(file)
    if file.kind == "pipe":
        _peeked_pipes[id(file)] = unpacked
        if (start := unpacked.peek(size)).startswith(_HOLE):
            return unpacked.peek(_HOLE_IN_A_PIPE + size).lstrip(b"\0")[:size]
        return start
    with closing(unpacked):
        if not (start := unpacked.read(size)).startswith(_HOLE):
            return start
        while start and start == bytes(len(start)):
            start = unpacked.read(tuning.STREAM_STEP)
        return (start.lstrip(b"\0") + unpacked.read(size))[:size]


class Stream(_Peekable):
    def __init__(self, file: InputFile) -> None:
        self._file, self._unpacked = file, _unpacked(file)
        self.raw, read = self._unpacked.raw, self._unpacked.read
        transcodes = file.reading.transcodes
        super().__init__(joined(_utf8_pieces(read, file, self.raw)) if transcodes else read)

    def keep_within(self, memory: int) -> None:
        """Fail before a decompressor's window takes more."""
        self._unpacked.room = min(memory, LARGEST_WINDOW)

    def seek(self, offset: int) -> None:
        """Only for a file that can be cut."""
        self._returned, self.raw.position = b"", offset

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        """Parquet is read by Arrow, unchecked until now. And a change explains any failure."""
        is_unchecked = failure is None and self._file.reading.format == "parquet"
        try:
            if is_unchecked or isinstance(failure, Exception):
                self.raw.check()
        finally:
            self._unpacked.close()


def _utf8_pieces(read: Read, file: InputFile, raw: _StoredBytes) -> Iterator[bytes]:
    encoding = file.reading.encoding
    decoder = codecs.getincrementaldecoder(encoding)(file.reading.errors)
    line = 1
    while True:
        data = read(tuning.STREAM_STEP)
        try:
            # A file that is growing may have been caught in the middle of a character.
            text = decoder.decode(data, final=not (data or raw.next_byte(False)))
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
            cause = getattr(error, "reason", error)
            raise InputError(
                f"{file.name}, line {line}: not valid {encoding} ({cause}); "
                "name the file's encoding with --encoding"
            ) from None
        line += text.count("\n")
        yield text.encode("utf-8", "surrogatepass")
        if not data:
            return
