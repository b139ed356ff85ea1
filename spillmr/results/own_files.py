"""Knowing a CSV or TSV file that spillmr wrote, so that a later job can undo its escapes."""

import contextlib
import os
import sys
from collections.abc import Sequence

import msgspec

from spillmr.results.escapes import unescape
from spillmr.results.remote import Note
from spillmr.system.objects import urls

__all__ = ["OwnFile", "escapes_of", "note_escapes", "unescape"]

_ATTRIBUTE = "user.spillmr.escapes"


class OwnFile(msgspec.Struct, frozen=True):
    format: str
    columns: tuple[str, ...] | None
    """Of a TSV file, which has no header; None if the attribute had no room for them."""
    size: int
    modified: int


def note_escapes(path: str, output_format: str, columns: Sequence[str]) -> None:
    """Mark a finished file, where the file system allows."""
    if sys.platform == "linux" and output_format in ("csv", "tsv"):
        status = os.stat(path)
        for names in (tuple(columns) if output_format == "tsv" and columns else None, None):
            note = OwnFile(output_format, names, status.st_size, status.st_mtime_ns)
            with contextlib.suppress(OSError, UnicodeEncodeError):
                os.setxattr(path, _ATTRIBUTE, msgspec.json.encode(note))
                return


def escapes_of(path: str, note: str | None = None) -> OwnFile | None:
    """How the file was written, if by spillmr, and if nothing has written to it since.

    An object's `note`, if it is at hand, spares a request.
    """
    if path.startswith(urls.STORES):
        found = Note.on(path) if note is None else Note.of(note)
        return OwnFile(found.escapes, found.columns, 0, 0) if found.escapes else None
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            own = msgspec.json.decode(os.getxattr(path, _ATTRIBUTE), type=OwnFile)
            status = os.stat(path)
            if (own.size, own.modified) == (status.st_size, status.st_mtime_ns):
                return own
    return None
