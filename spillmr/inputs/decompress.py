"""Decompression. Every member of a file is read, and any damage raises `OSError` or `EOFError`."""

import io
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from spillmr.system import tuning
from spillmr.system.units import MIB

Read = Callable[[int], bytes]
"""Gives less than it was asked for only at the end."""

LARGEST_WINDOW = 128 * MIB
"""Arrow's zstd takes no larger one."""
_LEGACY_LZ4 = b"\x02\x21\x4c\x18"
_LEGACY_LZ4_BLOCK = 8 * MIB
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_ZSTD_WINDOW_BYTE = 5
_SINGLE_SEGMENT = 0x20


def decompressed(read: Read, compression: str) -> Read:
    if compression == "gzip":
        return _inflated(read)
    if compression in ("xz", "bz2"):
        return joined(_member_pieces(read, compression))
    if compression == "legacy_lz4":
        return joined(_legacy_lz4_pieces(read))
    # Arrow reports every damage that other libraries let pass.
    return pa.CompressedInputStream(_AsFile(read), compression).read


def window_of(start: bytes, compression: str) -> int:
    """How much of its output the decoder may keep, as the first header says; 0 if little."""
    if compression == "xz" and (lzma2 := re.search(rb"(?s)\x21\x01(.)", start[14:64])):
        halves = lzma2[1][0]
        return (2 + halves % 2) << halves // 2 + 11
    if not start.startswith(_ZSTD_FRAME) or len(start) <= _ZSTD_WINDOW_BYTE:
        return 0
    flags, at = start[4], _ZSTD_WINDOW_BYTE
    if flags & _SINGLE_SEGMENT:  # The window is the content, whose size follows a dictionary's id.
        at += (0, 1, 2, 4)[flags & 3]
        return int.from_bytes(start[at : at + (1 << (flags >> 6))], "little")
    return (8 + start[at] % 8) << start[at] // 8 + 7


def with_largest_window(start: bytes) -> bytes:
    """A zstd header that asks for no more. It decodes alike until the output passes the window."""
    is_too_large = window_of(start, "zstd") > LARGEST_WINDOW and not start[4] & _SINGLE_SEGMENT
    if not is_too_large:
        return start
    window = LARGEST_WINDOW.bit_length() - 11 << 3
    return start[:_ZSTD_WINDOW_BYTE] + bytes([window]) + start[_ZSTD_WINDOW_BYTE + 1 :]


def joined(pieces: Iterator[bytes]) -> Read:
    held = memoryview(b"")

    def read(size: int) -> bytes:
        nonlocal held
        taken = []
        while size > len(held) and (piece := next(pieces, None)) is not None:
            taken.append(held)
            size, held = size - len(held), memoryview(piece)
        taken.append(held[:size])
        held = held[size:]
        return b"".join(taken)

    return read


class _AsFile(io.RawIOBase):
    def __init__(self, read: Read) -> None:
        self._read, self._most = read, tuning.SMALL_FILE

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._read(size)

    def readinto(self, buffer: Any) -> int:
        """Little at first, since only the file's header may be wanted."""
        data = self._read(min(len(buffer), self._most))
        self._most = min(2 * self._most, MIB)
        buffer[: len(data)] = data
        return len(data)


def _inflated(read: Read) -> Read:
    from zlib_ng import gzip_ng, zlib_ng

    file = gzip_ng.GzipNGFile(fileobj=_AsFile(read), mode="rb")  # type: ignore[no-untyped-call]

    def read_inflated(size: int) -> bytes:
        try:
            return file.read(size)
        except zlib_ng.error as error:  # type: ignore[misc]
            raise EOFError(str(error)) from None

    return read_inflated


def _member_pieces(read: Read, compression: str) -> Iterator[bytes]:
    """Every xz or bzip2 stream in turn.

    `lzma.open` and `bz2.open` drop a damaged later stream in silence. Arrow has no xz, and fails
    on an empty bzip2 stream between others.
    """
    import bz2
    import lzma

    pending = b""
    while pending or (pending := read(tuning.STREAM_STEP)):
        if not (pending := pending.lstrip(b"\0")):  # Padding between streams.
            continue
        decoder = (
            lzma.LZMADecompressor(lzma.FORMAT_XZ) if compression == "xz" else bz2.BZ2Decompressor()
        )
        while not decoder.eof:
            if decoder.needs_input and not pending and not (pending := read(tuning.STREAM_STEP)):
                raise EOFError("it ends in the middle of a stream")
            try:
                yield decoder.decompress(pending, tuning.STREAM_STEP)
            except lzma.LZMAError as error:
                raise EOFError(str(error)) from None
            pending = b""
        pending = decoder.unused_data


def _legacy_lz4_pieces(read: Read) -> Iterator[bytes]:
    """What `lz4 -l` writes: blocks, each after its size, with no checksum and no mark of an end."""
    import lz4.block

    while word := read(4):
        if word == _LEGACY_LZ4:
            continue
        if (size := int.from_bytes(word, "little")) > 2 * _LEGACY_LZ4_BLOCK:
            raise EOFError("a block is too large")
        if len(word) < 4 or len(block := read(size)) < size:
            raise EOFError("it ends in the middle of a block")
        try:
            yield lz4.block.decompress(block, _LEGACY_LZ4_BLOCK)
        except lz4.block.LZ4BlockError:
            raise EOFError("a block is not valid") from None
