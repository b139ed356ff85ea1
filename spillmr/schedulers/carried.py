"""The files that a job names, carried through scratch to workers that cannot see them.

In the job that a worker unpacks, the path of its own copy stands in place of each.
"""

import os
import tarfile
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from spillmr.errors import InputError
from spillmr.job.base import Job, parameters
from spillmr.system import fs
from spillmr.system.units import MIB


class Parcel(NamedTuple):
    url: str
    """Of an archive, which keeps modes and may hold a whole folder."""
    name: str
    kind: type


def make_paths_absolute(job: Job) -> list[Any]:
    """Workers have their own current directories. Returns each absolute path that it declares."""
    named = [job.depends_on] if isinstance(job.depends_on, str | Path) else list(job.depends_on)
    for field in parameters(job):
        if field.type is Path and (value := getattr(job, field.name)):
            paths = [Path(each).absolute() for each in (value if field.is_list else [value])]
            vars(job)[field.name] = paths if field.is_list else paths[0]
            named += paths
    return [path for path in named if os.path.isabs(path) and os.path.exists(path)]


def unreadable(paths: list[str]) -> list[str]:
    return [path for path in paths if not os.access(path, os.R_OK)]


class Sender:
    def __init__(self, unseen_among: Callable[[list[str]], set[str]]) -> None:
        self._unseen_among = unseen_among
        self._urls: dict[str, str] = {}

    def parcels(self, paths: list[Any], prefix: str) -> dict[int, Parcel]:
        """By the id of the object that names the file, since equal text may be the job's data."""
        unseen = self._unseen_among(list(map(str, paths))) if paths else set()
        for path in unseen:
            # Scratch is cleared once kept work has been checked, which may take a phase.
            if not (path in self._urls and fs.checksum(self._urls[path])):
                self._urls[path] = _sent(path, prefix)
        return {
            id(path): Parcel(self._urls[str(path)], Path(path).name, type(path))
            for path in paths
            if str(path) in unseen
        }


def _sent(path: str, prefix: str) -> str:
    url = f"{prefix}/{fs.unique_name('files')}"
    try:
        with (
            fs.NewFile(url) as file,
            tarfile.open(None, "w|", file, MIB, dereference=True) as archive,  # type: ignore[call-overload]
        ):
            archive.add(path, Path(path).name)
    except OSError as error:
        raise InputError(f"cannot send {path} to the workers: {error}") from None
    return url


class Receiver:
    """Its copies last as long as it does."""

    def __init__(self, disk: str | None) -> None:
        self._disk = disk
        self._folders: dict[str, str] = {}

    def path_of(self, parcel: Parcel) -> Any:
        if parcel.url not in self._folders:
            self._folders[parcel.url] = folder = tempfile.mkdtemp(prefix="spillmr-", dir=self._disk)
            weakref.finalize(self, fs.remove_tree, folder)
            with fs.reader(parcel.url) as file, tarfile.open(None, "r|", file) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From 3.11.4.
                archive.extractall(folder)
        return parcel.kind(os.path.join(self._folders[parcel.url], parcel.name))
