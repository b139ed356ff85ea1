"""Publishing to an object store, which can neither rename nor swap.

A run's tasks write a generation, and the run publishes it by naming it in the lock's last entry.
No run writes in another's generation, or publishes it. So one that is older than a run's claim, and
is neither current nor previous, is dead for good: that run may delete it, however late.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from spillmr.errors import OutputBusyError, OutputError, SpillmrError, UsageError
from spillmr.results import remote
from spillmr.results.generation import version_of_result
from spillmr.results.manifest import MANIFEST, SKIPPED, SUCCESS, Manifest, is_litter
from spillmr.results.own_files import escapes_of
from spillmr.results.publishing.destination import NEVER_OVERWRITTEN, Destination
from spillmr.results.publishing.history import Attempt, Run
from spillmr.results.remote import Note, Published
from spillmr.system import fs, process
from spillmr.system.objects import store
from spillmr.system.objects.lock import Lock
from spillmr.system.objects.store import ObjectInfo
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


def _size_of(url: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return store.head(url).size
    return None


def remote_destination(url: str) -> Destination:
    return (_File if Destination.of(url).file_format else _Directory).of(url)


class _Directory(Destination):
    @contextlib.contextmanager
    def held(self, keeps_work: bool) -> Iterator[None]:
        with fs.writing_in(self.name):
            self._check_the_top()  # First, so that no lock is left among someone else's objects.
            self._lock = Lock(remote.lock_prefix(self.path), self.name)
        self.generation = remote.new_generation(self.path, self._lock.number)
        self._keeps_work, self._has_let_go, is_over = keeps_work, False, not keeps_work
        try:
            yield
            is_over = True
        finally:
            # What cannot be done now is the next run's to do.
            with process.signals_deferred(), contextlib.suppress(OSError, SpillmrError):
                if not self._has_let_go:
                    self._lock.release()  # After this, no delayed request can publish anything.
                if is_over:
                    store.delete(self._dead(store.listing(self.path), self._lock.number))

    @property
    def _published(self) -> Published:
        return Published.of(self._lock.state, self.path)

    def _dead(self, objects: Iterable[ObjectInfo], last_claim: int) -> Iterator[str]:
        kept = self._published.current, self._published.previous
        for each in objects:
            place = remote.place_of(each.url)
            is_old = place and place.claim <= last_claim and place.generation not in kept
            if place and is_old and place.output == self.path and _is_ours(each.url):
                yield each.url

    def is_taken(self) -> bool:
        return self._published.current is not None

    def check(self, overwrite: bool) -> None:
        own, current = f"{self.path}/{remote.OWN}/", self._published.current
        with fs.writing_in(self.name):
            for each in store.listing(self.path):
                place = remote.place_of(each.url)
                is_shown = place is not None and place.generation == current
                if not each.url.startswith(own) or (is_shown and not _is_ours(each.url)):
                    self._refuse(each)
        self._check_is_wanted(overwrite)

    def _check_the_top(self) -> None:
        if _size_of(self.path):
            raise UsageError(f"{self.name} is an object, and not a prefix, {NEVER_OVERWRITTEN}")
        objects, folders = store.children(self.path)
        for each in objects:
            self._refuse(each)
        for folder in folders:
            for each in () if folder == f"{self.path}/{remote.OWN}" else store.listing(folder):
                self._refuse(each)

    def _refuse(self, foreign: ObjectInfo) -> None:
        """Unless it is litter, or the empty object by which some tools show a folder."""
        name = foreign.url[len(self.path) + 1 :]
        is_marker = not foreign.size and (not name or name.split("/")[0] == remote.OWN)
        if not (is_marker or is_litter(os.path.basename(name))):
            raise UsageError(
                f"{self.name} holds {name}, which spillmr did not write there, {NEVER_OVERWRITTEN}"
            )

    def attempt(self) -> Attempt:
        return Attempt(self.path if self.is_taken() else None, self._note_runs)

    def _note_runs(self, runs: list[Run]) -> None:
        with contextlib.suppress(OutputBusyError):  # Publishing will say so.
            self._lock.record(self._state(runs=runs))

    def _state(self, **changes: Any) -> dict[str, Any]:
        return msgspec.to_builtins(msgspec.structs.replace(self._published, **changes))

    def begin(self) -> None:
        if not self._keeps_work:  # Or else a dead run's parts may be needed.
            with fs.writing_in(self.name):
                self._delete(list(self._dead(store.listing(self.path), self._lock.number - 1)))

    def _delete(self, doomed: list[str]) -> None:
        if doomed:
            self._lock.confirm()
            store.delete(doomed)

    def take(self, staged: str, manifest: Manifest | None) -> None:
        """Leave in the generation all that the manifest lists, and no other attempt's parts."""
        assert manifest
        with fs.writing_in(self.name):
            sizes = {each.url[len(staged) + 1 :]: each.size for each in store.listing(staged)}
            listed = manifest.file_names() - manifest.folder_names()
            wrong = listed - sizes.keys()
            wrong.update(part.name for part in manifest.parts if sizes.get(part.name) != part.bytes)
            if wrong:
                self._lock.confirm()
                raise OutputError(f"{staged}/{min(wrong)} was removed or changed during the run")
            extra = (f"{staged}/{name}" for name in sizes.keys() - listed)
            self._delete(list(filter(_is_ours, extra)))

    def publish(self, staged: str, home: Workspace, overwrite: bool, durable: bool) -> None:
        self.check(overwrite)  # Again: the job may have run for hours.
        new, old = os.path.basename(staged), self._published.current
        with fs.writing_in(self.name), process.signals_deferred():
            self._lock.release(self._state(current=new, previous=old, runs=[]))
            self._has_let_go = True


class _File(Destination):
    """It is staged on a disk. Its upload shows nothing until the last request."""

    @contextlib.contextmanager
    def held(self, keeps_work: bool) -> Iterator[None]:
        with fs.writing_in(self.name):
            self._lock = Lock(remote.lock_prefix(self.path, is_file=True), self.name)
        self._upload: store.Upload | None = None
        try:
            yield
        finally:
            with process.signals_deferred(), self._lock, contextlib.suppress(OSError):
                if self._upload:
                    self._upload.abandon()

    def is_taken(self) -> bool:
        with fs.writing_in(self.name):
            return _size_of(self.path) is not None

    def check(self, overwrite: bool) -> None:
        with fs.writing_in(self.name):
            if any(store.children(self.path)):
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
            self.check(overwrite)
            self._upload.close()
