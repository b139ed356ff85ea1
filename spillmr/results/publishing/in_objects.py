"""Publishing to an object store, which can neither rename nor swap.

A run's tasks write a generation, and the run publishes it by naming it in the lock's last entry.
No run writes in another's generation, or publishes it. So one that is older than a run's claim, and
is neither current nor previous, is dead for good: that run may delete it, however late.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec

from spillmr.errors import OutputError, SpillmrError, UsageError
from spillmr.results import remote
from spillmr.results.generation import version_of_result
from spillmr.results.manifest import MANIFEST, SKIPPED, SUCCESS, Manifest, is_litter
from spillmr.results.own_files import escapes_of
from spillmr.results.publishing.destination import NEVER_OVERWRITTEN, Destination
from spillmr.results.publishing.history import KEPT_RUNS, Attempt, Run, runs_in
from spillmr.results.remote import Note, Published
from spillmr.system import fs, process
from spillmr.system.objects import helper, store
from spillmr.system.objects.lock import Lock, State
from spillmr.system.units import MIB
from spillmr.system.workspace import Workspace

_UNSIGNED = re.compile(
    "|".join([*map(re.escape, (MANIFEST, SUCCESS, SKIPPED)), r"(probe-\w{16})/\1"])
)
"""With a probe, a cluster's workers show that they can reach the store."""


def _is_ours(url: str) -> bool:
    """Of an object in a generation."""
    place = remote.place_of(url)
    return bool(place and (_UNSIGNED.fullmatch(place.name) or remote.is_signed(place)))


def remote_destination(url: str) -> Destination:
    return (_File if Destination.of(url).file_format else _Directory).of(url)


class _Directory(Destination):
    """Each request is a wait, so the prefix is listed once at the start and once at the end."""

    @contextlib.contextmanager
    def held(self, keeps_work: bool) -> Iterator[None]:
        with fs.writing_in(self.name):
            # First, so that no lock is left among someone else's objects.
            itself = helper.start(store.head, self.path)
            self._list()
            with contextlib.suppress(FileNotFoundError):
                if itself.result().size:
                    raise UsageError(f"{self.name} is an object, {NEVER_OVERWRITTEN}")
            self._lock = Lock(remote.lock_prefix(self.path), self.name, self._claimed)
        self.generation = remote.new_generation(self.path, self._lock.number)
        self._keeps_work, has_failed = keeps_work, True
        try:
            yield
            has_failed = False
        finally:
            # What cannot be done now is the next run's to do.
            with process.signals_deferred(), contextlib.suppress(OSError, SpillmrError):
                self._let_go(has_failed)

    def _claimed(self, state: State) -> State:
        """The claim shows this run as unfinished, which is how a kill leaves it."""
        self._published = found = Published.of(state, self.path)
        runs = [*found.runs[1 - KEPT_RUNS :], Run.now("unfinished")] if found.current else []
        return msgspec.to_builtins(msgspec.structs.replace(found, runs=runs))

    def _let_go(self, has_failed: bool) -> None:
        if not self._has_published():
            # After this, no delayed request of this run's can publish anything.
            self._lock.release(msgspec.to_builtins(self._published))
        if not has_failed:
            store.delete(self._dead(self._ours))
        elif not self._keeps_work:
            store.delete(self._dead(filter(_is_ours, (e.url for e in store.listing(self.path)))))

    def _has_published(self) -> bool:
        return self._published.current == os.path.basename(self.generation or "")

    def _list(self) -> dict[str, int]:
        """Note whose each object is. Returns the sizes of those in this run's generation."""
        self._ours, self._foreign, sizes = list[str](), dict[str | None, UsageError](), {}
        for url, size, *_ in store.listing(self.path):
            name, place = url[len(self.path) + 1 :], remote.place_of(url)
            is_inside = name.partition("/")[0] == remote.OWN
            if place and url.startswith(f"{self.generation}/"):
                sizes[place.name] = size
            # Some tools show a folder by an empty object.
            is_marker = not size and (is_inside or not name)
            if is_inside and _is_ours(url):
                self._ours.append(url)
            elif not (is_marker or is_litter(os.path.basename(name))):
                cause = f"{self.name} holds {name}, which spillmr did not write there"
                if not is_inside:
                    raise UsageError(f"{cause}, {NEVER_OVERWRITTEN}")
                if place:
                    self._foreign[place.generation] = UsageError(f"{cause}, {NEVER_OVERWRITTEN}")
        return sizes

    def _dead(self, ours: Iterable[str]) -> Iterator[str]:
        kept = self._published.current, self._published.previous
        for url in ours:
            place = remote.place_of(url)
            is_old = place and place.claim <= self._lock.number and place.generation not in kept
            if place and is_old and place.output == self.path:
                yield url

    def is_taken(self) -> bool:
        return self._published.current is not None

    def check(self, overwrite: bool) -> None:
        if refusal := self._foreign.get(self._published.current):
            raise refusal
        self._check_is_wanted(overwrite)

    def attempt(self) -> Attempt:
        if not (current := self._published.current):
            return Attempt(None)
        later = runs_in(self._published)
        note = partial(setattr, self._published, "runs")  # For the entry that lets go.
        return Attempt(remote.generation_url(self.path, current), later, note)

    def begin(self) -> None:
        if not self._keeps_work:  # Or else a dead run's parts may be needed.
            self._delete(list(self._dead(self._ours)))

    def _delete(self, doomed: list[str]) -> None:
        if doomed:
            with fs.writing_in(self.name):
                self._lock.confirm()
                store.delete(doomed)

    def take(self, staged: str, manifest: Manifest | None) -> None:
        """Leave in the generation all that the manifest lists, and no other attempt's parts."""
        assert manifest
        listed = manifest.file_names() - manifest.folder_names()
        with fs.writing_in(self.name):
            sizes = self._list()
            wrong = listed - sizes.keys()
            wrong.update(part.name for part in manifest.parts if sizes.get(part.name) != part.bytes)
            if wrong:
                self._lock.confirm()
                raise OutputError(f"{staged}/{min(wrong)} was removed or changed during the run")
        extra = (f"{staged}/{name}" for name in sizes.keys() - listed)
        self._delete(list(filter(_is_ours, extra)))

    def publish(self, staged: str, home: Workspace, overwrite: bool, durable: bool) -> None:
        self.check(overwrite)  # Again: the job may have run for hours.
        published = Published(os.path.basename(staged), self._published.current)
        with fs.writing_in(self.name), process.signals_deferred():
            self._lock.release(msgspec.to_builtins(published))
            self._published = published


class _File(Destination):
    """It is staged on a disk. Its upload shows nothing until the last request."""

    @contextlib.contextmanager
    def held(self, keeps_work: bool) -> Iterator[None]:
        with fs.writing_in(self.name):
            self._lock = Lock(remote.lock_prefix(self.path, is_file=True), self.name)
        self._upload: store.Upload | None = None
        try:
            self._look()
            yield
        finally:
            with process.signals_deferred(), self._lock, contextlib.suppress(OSError):
                if self._upload:
                    self._upload.abandon()

    def _look(self) -> None:
        """Each request is a wait, so once at the start and once at the end."""
        with fs.writing_in(self.name):
            below, self._exists = helper.start(store.children, self.path), False
            with contextlib.suppress(FileNotFoundError):
                self._exists = bool(store.head(self.path))
            self._is_a_folder = any(below.result())

    def is_taken(self) -> bool:
        return self._exists

    def check(self, overwrite: bool) -> None:
        if self._is_a_folder:
            raise UsageError(f"{self.name} exists and is not a regular file")
        self._check_is_wanted(overwrite)

    def attempt(self) -> Attempt:
        return Attempt(None)

    def take(self, staged: str, manifest: Manifest | None) -> None:
        note = Note(published_as=remote.hash_of(self.path), version=version_of_result(staged) or "")
        if own := escapes_of(staged):
            note.escapes, note.columns = own.format, own.columns
        with fs.writing_in(self.name), open(staged, "rb", buffering=0) as file:
            self._upload = store.Upload(self.path, note.encoded(), os.path.getsize(staged))
            while data := file.read(MIB):
                self._upload.write(data)

    def publish(self, staged: str, home: Workspace, overwrite: bool, durable: bool) -> None:
        assert self._upload
        with fs.writing_in(self.name), process.signals_deferred():
            # No request can tie an upload to the lock, but after this it cannot expire for a while.
            self._lock.record({})
            self._look()
            self.check(overwrite)
            self._upload.close()
