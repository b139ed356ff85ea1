"""Reading a result's objects in *pages*, so that no block waits for a request of its own."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice, pairwise

from spillmr.system import tuning
from spillmr.system.objects import store
from spillmr.system.objects.helper import Pending
from spillmr.system.units import clamp

_Key = tuple[str, int]
"""An object's name, and a page's number in it."""


class _Page:
    def __init__(self, pending: Pending[bytes], weight: int) -> None:
        self.weight, self.is_used = weight, False
        self._pending, self._lock = pending, threading.Lock()
        self._outcome: bytes | OSError | None = None

    def data(self) -> bytes:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._pending.result()
                except OSError as error:
                    self._outcome = error
        if isinstance(self._outcome, OSError):
            raise self._outcome
        return self._outcome


class Pages:
    """The pages last used, and those that come next in a *scan*. Threads may share it.

    A scan has a range of bytes for each of some objects, in the order that they will be read.
    `together` is how many objects may be read by turns, as in a merge.
    """

    def __init__(
        self, prefix: str, scans: list[dict[str, range]], together: int, room: int
    ) -> None:
        self._prefix, self._together, self._lock = prefix, together, threading.Lock()
        self._size = clamp(room // (3 * together), *tuning.RESULT_PAGE)
        self._room = max(room, 3 * together * self._size)
        self._begun: set[str] = set()
        """The objects that are part read, which share the room."""
        self._ranges = {name: its for scan in scans for name, its in scan.items() if its}
        self._next: dict[str, str] = {}
        for scan in scans:
            names = [name for name in scan if name in self._ranges]
            self._next.update(pairwise(names))
        self._pages: OrderedDict[_Key, _Page] = OrderedDict()
        self._weight = 0

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Fewer bytes only at the object's end."""
        if not size or size > self._room // 2:
            return store.read(f"{self._prefix}/{name}", offset, size)
        first, last = offset // self._size, (offset + size - 1) // self._size
        with self._lock:
            pages = [self._page((name, number)) for number in range(first, last + 1)]
            if self._is_scanned(name, first, last):
                self._start_those_after(name, last)
            for page in pages:
                page.is_used = True
        start = offset - first * self._size
        views = (memoryview(page.data()) for page in pages)
        return b"".join(
            view[max(start - at, 0) : start + size - at]
            for view, at in zip(views, range(0, start + size, self._size), strict=True)
        )

    def _is_scanned(self, name: str, first: int, last: int) -> bool:
        """A look at a footer is no sign that what follows it is wanted."""
        if name not in self._ranges:
            return False
        before = self._pages.get((name, last - 1))
        is_start = first == self._ranges[name].start // self._size
        return is_start or first < last or (before is not None and before.is_used)

    def _start_those_after(self, name: str, number: int) -> None:
        is_at_end = (number + 1) * self._size >= self._ranges[name].stop
        (self._begun.discard if is_at_end else self._begun.add)(name)
        left = self._room // (3 * clamp(len(self._begun), 1, self._together))
        for key in islice(self._following(name, number), tuning.REQUESTS_IN_FLIGHT):
            if (left := left - self._weight_of(key)) < 0:
                break
            self._page(key)
        # Whoever begins to read one object of a merge is about to begin the next ones.
        for _ in range(min(self._together - 1, tuning.REQUESTS_IN_FLIGHT) if number == 0 else 0):
            if name := self._next.get(name, ""):
                self._page((name, 0))

    def _following(self, name: str | None, number: int) -> Iterator[_Key]:
        while name is not None:
            its = self._ranges[name]
            start = max(number + 1, its.start // self._size)
            yield from ((name, n) for n in range(start, (its.stop - 1) // self._size + 1))
            name, number = self._next.get(name), -1

    def _weight_of(self, key: _Key) -> int:
        """An object may go on past its range only if that is a task's, which is of one object."""
        its = self._ranges.get(key[0])
        left = its.stop - key[1] * self._size if its else self._size
        return clamp(left, self._size // 32, self._size)

    def _page(self, key: _Key) -> _Page:
        if page := self._pages.get(key):
            self._pages.move_to_end(key)
            return page
        pending = store.start_read(f"{self._prefix}/{key[0]}", key[1] * self._size, self._size)
        page = self._pages[key] = _Page(pending, self._weight_of(key))
        self._weight += page.weight
        while self._weight > self._room:
            self._weight -= self._pages.popitem(last=False)[1].weight
        return page
