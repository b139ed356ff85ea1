"""A journal's bytes in an object store, where nothing can be appended to.

Each rewriting begins an *edition*, named by a number and a random token, whose segment 0 is the
whole journal. What is appended gathers in memory, and goes as the next segment now and then. Only
the last edition counts, so a run that has lost its lock adds nothing to its successor's.
"""

import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from typing import BinaryIO

from spillmr.system import fs, tuning
from spillmr.system.objects import helper, store

_SEGMENT = re.compile(r"edition-([0-9a-f]{8})[0-9a-f]{8}-[0-9]+")


class Segments:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._held = prefix, bytearray()
        self._began = self._sent = time.monotonic()
        self._sending: helper.Pending[None] | None = None
        found = {url for url in fs.files_in(prefix) if _SEGMENT.fullmatch(url[len(prefix) + 1 :])}
        editions = (url.removesuffix("-0") for url in found if url.endswith("-0"))
        self._edition = max(editions, default=f"{prefix}/edition-{0:016x}")
        self._count = len(list(takewhile(found.__contains__, map(self._segment, count()))))
        self._stored = found

    def _segment(self, number: int) -> str:
        return f"{self._edition}-{number}"

    def files(self) -> Iterator[BinaryIO]:
        if self._count:
            yield fs.reader(self._segment(0))
        rest = store.each(store.read, ((self._segment(n),) for n in range(1, self._count)))
        with fs.reading(self._prefix):
            yield from map(io.BytesIO, rest)

    def append(self, data: bytes) -> None:
        self._held += data
        self.send_if_due()

    def send_if_due(self) -> None:
        """A kill loses little, and a long run has few segments to read back."""
        now = time.monotonic()
        interval = max(tuning.JOURNAL_SECONDS, (now - self._began) * tuning.JOURNAL_LAG)
        if now - self._sent >= interval or len(self._held) >= tuning.JOURNAL_SEGMENT:
            self._send()

    def _send(self) -> None:
        if self._held and self._count:
            self._wait()
            self._stored.add(url := self._segment(self._count))
            self._sending = helper.start(store.put, url, bytes(self._held))
            self._held, self._count, self._sent = bytearray(), self._count + 1, time.monotonic()

    def _wait(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            with fs.writing_in(self._prefix):
                sending.result()

    def flush(self) -> None:
        self._send()
        self._wait()

    def replace(self, chunks: Iterable[bytes]) -> None:
        self._wait()
        number = int(self._edition[-16:-8], 16) + 1
        edition = f"{self._prefix}/edition-{number:08x}{os.urandom(4).hex()}"
        fs.write_file(first := f"{edition}-0", chunks)
        fs.remove_all(self._stored)
        self._edition, self._count, self._stored, self._held = edition, 1, {first}, bytearray()
