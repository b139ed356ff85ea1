"""What an output in an object store holds, and how spillmr knows its own objects there.

    OUTPUT/_spillmr/lock/               its lock, whose state names the published generation
    OUTPUT/_spillmr/run-000007-HEX/     a *generation*: the result directory that one run wrote

One file's lock lies beside it, in `_spillmr/NAME/lock/`. Importing this imports no cloud code.
"""

import base64
import contextlib
import os
import re
from typing import Annotated, Any

import msgspec
import xxhash

from spillmr.errors import DamagedError
from spillmr.system.objects.urls import is_url

OWN = "_spillmr"
_GENERATION = r"run-([0-9]{6,18})-[0-9a-f]{8}"
_IN_A_GENERATION = rf"(?s)(\w+://.+)/{OWN}/({_GENERATION})(?:/(.*))?"
_SIGNED = r"(?s)(.*part-[0-9]+-[0-9a-f]{8})([0-9a-f]{8})(\.[a-z.]+)"
_LONGEST_NOTE = 1024

_Name = Annotated[str, msgspec.Meta(pattern=rf"\A{_GENERATION}\Z")]


class Published(msgspec.Struct):
    """The state of an output's lock."""

    current: _Name | None = None
    previous: _Name | None = None
    runs: list[Any] = []
    """Those since the current one's, for the history."""

    @classmethod
    def of(cls, state: dict[str, Any], output: str) -> "Published":
        try:
            return msgspec.convert(state, cls)
        except msgspec.ValidationError as error:
            raise DamagedError(f"{lock_prefix(output)} is damaged: {error}") from None

    @classmethod
    def at(cls, output: str) -> "Published":
        from spillmr.system.objects.lock import state_of

        return cls.of(state_of(lock_prefix(output)), output)


def lock_prefix(output: str, is_file: bool = False) -> str:
    folder, name = os.path.split(output)
    return f"{folder}/{OWN}/{name}/lock" if is_file else f"{output}/{OWN}/lock"


def generation_url(output: str, name: str) -> str:
    return f"{output}/{OWN}/{name}"


def new_generation(output: str, claim: int) -> str:
    return generation_url(output, f"run-{claim:06d}-{os.urandom(4).hex()}")


class Place(msgspec.Struct):
    """Of a generation, or of something in one."""

    output: str
    generation: str
    claim: int
    """The number with which its run took the lock."""
    name: str


def place_of(url: str) -> Place | None:
    found = re.fullmatch(_IN_A_GENERATION, url) if is_url(url) else None
    return Place(found[1], found[2], int(found[3]), found[4] or "") if found else None


def is_generation(path: str) -> bool:
    return (place := place_of(path)) is not None and not place.name


def published_generation(url: str) -> str | None:
    """The URL of the generation that an output's readers get now."""
    current = None if is_generation(url) else Published.at(url).current
    return generation_url(url, current) if current else None


def signed(generation: str, name: str) -> str:
    """A part's or an index's name, with an ending that no other attempt will give it.

    Half of that is a hash of the rest. So a dead run's objects can be told from anyone else's, and
    even from their own renamed copies, though no manifest lists them.
    """
    folder, file = os.path.split(name)
    stem, dot, suffix = file.partition(".")
    start = os.path.join(folder, f"{stem}-{os.urandom(4).hex()}")
    return start + _signature(os.path.basename(generation), start, dot + suffix) + dot + suffix


def is_signed(place: Place) -> bool:
    found = re.fullmatch(_SIGNED, place.name)
    return found is not None and found[2] == _signature(place.generation, found[1], found[3])


def _signature(generation: str, start: str, suffix: str) -> str:
    return xxhash.xxh32_hexdigest(f"{generation}/{start}{suffix}".encode())


class Note(msgspec.Struct, omit_defaults=True):
    """In an object's metadata, what a file's extended attributes would say. An edit removes it."""

    escapes: str = ""
    """The format, if it is CSV or TSV."""
    columns: tuple[str, ...] | None = None
    published_as: str = ""
    """A hash of its URL, if it is a whole result."""
    version: str = ""
    """That of the staged file."""

    def encoded(self) -> str:
        with contextlib.suppress(UnicodeEncodeError):
            if len(text := base64.b64encode(msgspec.json.encode(self)).decode()) <= _LONGEST_NOTE:
                return text
        return msgspec.structs.replace(self, columns=None).encoded()

    @classmethod
    def on(cls, url: str) -> "Note":
        """Empty if there is none, or no such object."""
        from spillmr.system.objects import store

        try:
            return cls.of(store.note(url))
        except FileNotFoundError:
            return cls()

    @classmethod
    def of(cls, text: str) -> "Note":
        try:
            return msgspec.json.decode(base64.b64decode(text), type=cls)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return cls()


def hash_of(url: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(url))
