"""The things outside its input that a job's result can depend on, and their versions."""

import datetime
import importlib.util
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import xxhash

from spillmr.results.generation import version_of_result
from spillmr.system import fs
from spillmr.system.local_files import LocalStatus
from spillmr.system.units import MIB
from spillmr.system.workspace import ROOT_NAME

MAP, LATER = "map", "later"
"""The two scopes of a use: the first step's map tasks, and all that follows them."""
ABSENT = "absent"
UNKNOWN = "unknown"
"""The version of something that changed while it was in use. It equals no other."""

_LARGEST_HASHED = 256 * MIB
_CLOCK_TICK_NANOSECONDS = 50_000_000


class Use(NamedTuple):
    kind: str
    name: str = ""
    in_main: bool = False
    """Whether its version is the main process's to tell, and not a worker's."""

    @property
    def can_be_checked(self) -> bool:
        return self.kind not in _BEYOND_CHECKING

    @property
    def handle(self) -> str:
        """What a job calls it in `assume_unchanged`."""
        if self.kind == "variable":
            return f"${self.name}"
        return self.kind if self.kind in _BEYOND_CHECKING or not self.name else self.name

    def __str__(self) -> str:
        wording = _BEYOND_CHECKING.get(self.kind) or _WORDING.get(self.kind, "{}")
        return wording.format(self.name)


Uses = dict[Use, str]
"""With the version of each."""

_BEYOND_CHECKING = {
    "clock": "asks for the time ({})",
    "network": "uses the network ({})",
    "programs": "starts another process ({})",
    "databases": "uses a database ({})",
    "devices": "reads {}, which is not a regular file",
    "objects": "holds {}, which cannot be looked into",
    "files": "opens more than {} files outside its depends_on",
}
_WORDING = {
    "variable": "the variable {}",
    "environment": "the set of environment variables",
    "listing": "the list of files in {}",
    "value": "the value of {}",
    "module": "whether {} can be imported",
    "date": "today's date",
    "zone": "the time zone",
    "state": "{}, as setup() leaves it,",
    "sample": "what the mapper gives for a sample of its records",
}


def state_table(step: int) -> str:
    """The journal's table of what a step's `setup` left."""
    return f"state {step}"


def digest(*parts: object) -> str:
    """Of values whose `repr` tells all."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def stamp(path: str) -> str:
    """The file system's version. What a job's own code opens is always local."""
    return ABSENT if (status := _status(path)) is None else str(LocalStatus(status).version)


def changed_since(path: str, nanoseconds: int) -> bool:
    return (status := _status(path)) is not None and status.st_ctime_ns >= nanoseconds


_checksums: dict[str, tuple[str, str]] = {}


def content(path: str) -> str:
    """A file by its bytes, so that a fresh copy matches; a large one, by its stamp."""
    status, now = _status(path), stamp(path)
    if status is None or not stat.S_ISREG(status.st_mode):
        return _presence(path)
    if status.st_size > _LARGEST_HASHED:
        return now
    if _checksums.get(path, ("",))[0] != now:
        # A second write within one tick of the file system's clock would keep the stamp.
        is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NANOSECONDS
        _checksums[path] = now if is_settled else "", fs.checksum(path) or "unreadable"
    return _checksums[path][1]


def _tree(path: str) -> str:
    return digest(*_stamps_under(path, set())) if os.path.isdir(path) else content(path)


def _stamps_under(path: str, above: set[str]) -> Iterator[tuple[str, str]]:
    """Through symbolic links too."""
    if not os.path.isdir(path):
        yield path, stamp(path)
    elif (resolved := os.path.realpath(path)) not in above:
        for name in names_in(path):
            yield from _stamps_under(os.path.join(path, name), above | {resolved})


def names_in(directory: str) -> list[str]:
    try:
        return sorted(set(os.listdir(directory)) - {ROOT_NAME})
    except (OSError, ValueError):
        return []


def _presence(path: str) -> str:
    return ABSENT if (status := _status(path)) is None else f"type {stat.S_IFMT(status.st_mode)}"


def _size_and_time(path: str) -> str:
    status = _status(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        return _presence(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _database(path: str) -> str:
    """SQLite keeps recent commits in a second file, which a mere reader leaves empty."""
    log = os.path.realpath(path) + "-wal"
    return digest(content(path), content(log) if (s := _status(log)) and s.st_size else None)


def _zone(_: str) -> str:
    return digest(time.tzname, time.timezone, time.altzone, os.environ.get("TZ"))


_VERSIONS: dict[str, Callable[[str], str]] = {
    "file": content,
    "named": _tree,
    "source": content,
    "library": stamp,
    "package": content,
    "tree": _tree,
    "presence": _presence,
    "status": _size_and_time,
    "listing": lambda path: digest(_presence(path), names_in(path)),
    "link": os.path.realpath,
    "module": lambda name: "present" if importlib.util.find_spec(name) else ABSENT,
    "sqlite": _database,
    "remote result": lambda url: version_of_result(url) or ABSENT,
    "variable": lambda name: digest(os.environ.get(name)),
    "environment": lambda _: digest(sorted(os.environ)),
    "date": lambda _: datetime.date.today().isoformat(),
    "zone": _zone,
}


def versions_now(uses: Iterable[Use]) -> Uses:
    """Empty for a kind that has no version by itself."""
    return {use: _VERSIONS[use.kind](use.name) if use.kind in _VERSIONS else "" for use in uses}


def portable(code: Uses) -> Uses:
    """With libraries known by their bytes, which costs a reading but holds on any machine."""
    known = {use: version for use, version in code.items() if use.kind != "library"}
    for use in code.keys() - known.keys():
        is_as_imported = stamp(use.name) == code[use]
        known[use._replace(kind="package")] = content(use.name) if is_as_imported else UNKNOWN
    return known


def merged(use: Use, known: str, seen: str) -> str:
    """The version to record for something that is on record, and has been seen again."""
    if use.kind == "state" or agrees(known, seen):
        return known
    if use.kind in ("library", "package") and UNKNOWN not in (known, seen):
        return f"{known}|{seen}"  # Each machine of a cluster has its own copy.
    return UNKNOWN


def agrees(known: str, now: str) -> bool:
    return known != UNKNOWN and now in known.split("|")
