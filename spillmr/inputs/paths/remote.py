"""Inputs in object stores and on the web. Whatever is asked of each is asked of many at once."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from xxhash import xxh3_128_intdigest

from spillmr.errors import UsageError
from spillmr.inputs.reading import ObjectFile, Reading
from spillmr.inputs.recognition import recognise
from spillmr.inputs.signatures import SIGNATURE_BYTES
from spillmr.results.remote import OWN, place_of
from spillmr.system.objects import helper, urls
from spillmr.system.objects.fetching import Listed, reading_from
from spillmr.system.objects.glimpses import Glimpses, Kept

if TYPE_CHECKING:
    from spillmr.system.objects.listing import ObjectFiles
    from spillmr.system.objects.web import Facts


class RemoteInputs:
    def __init__(self, kept_at: str | None) -> None:
        self._kept = Kept(kept_at)
        self._glimpses = Glimpses(self._kept)
        self._objects: ObjectFiles | None = None
        self._facts: dict[str, Facts | OSError] = {}
        self._unread: list[tuple[ObjectFile, float]] = []

    @contextlib.contextmanager
    def glimpsed(self) -> Iterator[None]:
        """For as long as headers and footers may be read."""
        is_complete = False
        try:
            with contextlib.closing(self._glimpses), reading_from(self._glimpses):
                yield
            is_complete = True
        finally:
            self._kept.close(is_complete)

    @contextlib.contextmanager
    def listing(self, arguments: list[str]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if on_the_web := [each for each in arguments if each.startswith(urls.WEB)]:
                from spillmr.system.objects import web

                answers = helper.each(web.look_up, zip(on_the_web))
                self._facts = dict(zip(on_the_web, answers, strict=True))
                stack.callback(self._facts.clear)
            if in_stores := [each for each in arguments if each.startswith(urls.STORES)]:
                from spillmr.system.objects.listing import ObjectFiles

                self._objects = objects = ObjectFiles()
                stack.callback(setattr, self, "_objects", None)
                stack.enter_context(objects.used())
                objects.expect(list(map(_checked, in_stores)))
            yield

    def on_the_web(self, whole: str, reading: Reading) -> ObjectFile:
        from spillmr.system.objects import web

        if isinstance(facts := self._facts[whole], OSError):
            raise facts
        address = web.address_of(whole, facts)
        listed = Listed(address.url, address.facts.size or 0, address.tag, address)
        return self._file(listed, reading, 0, was_named=True)

    def in_a_store(self, url: str, reading: Reading) -> ObjectFile:
        assert self._objects
        found = self._objects.object_at(url)
        assert found
        listed = Listed(url, found.size, found.etag)
        return self._file(listed, reading, found.modified, self._objects.was_named(url))

    def _file(
        self, listed: Listed, reading: Reading, modified: float, was_named: bool
    ) -> ObjectFile:
        file = ObjectFile(
            listed.url,
            reading,
            "file",
            listed.size,
            listed.version,
            listed=listed,
            was_named=was_named,
        )
        if reading.format != "paths":
            self._unread.append((file, modified))
        return file

    def recognise(self) -> None:
        """The files that were listed since the last call."""
        unread, self._unread = self._unread, []
        objects = [(file.listed, modified) for file, modified in unread]
        beginnings = self._glimpses.beginnings(objects, SIGNATURE_BYTES)
        for (file, _), (start, note) in zip(unread, beginnings, strict=True):
            recognise(file, start)
            if note:
                file.note = note
                file.version = xxh3_128_intdigest(f"{file.version} {note}".encode()) | 1


def _checked(url: str) -> str:
    urls.check(url)
    bucket, key = urls.split(url)
    if OWN in key.split("/") and not place_of(url):
        output = f"{bucket}/{key}/".partition(f"/{OWN}/")[0]
        raise UsageError(
            f"{url} would mix the parts of several runs; read {output}, or a glob in it"
        )
    return url
