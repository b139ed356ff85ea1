"""Writing to standard output and standard error, where data must not act on a terminal."""

import os
import re
import sys
from typing import Any, TextIO

from spillmr.system import fs

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Text with control characters spelt out. Tabs and newlines stay."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: object) -> str:
    return harmless(str(text)).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def tell(message: str) -> None:
    print(f"spillmr: {harmless(message)}", file=sys.stderr, flush=True)


class DataOutput:
    """Results on a file descriptor: their exact bytes, unless it is a terminal."""

    def __init__(self, descriptor: int = 1) -> None:
        self._descriptor = descriptor
        self.is_terminal = os.isatty(descriptor)

    def write(self, data: Any) -> None:
        if self.is_terminal:
            data = harmless(bytes(data).decode(errors="backslashreplace")).encode()
        with fs.writing_in("standard output"):
            fs.write_all(self._descriptor, data)
