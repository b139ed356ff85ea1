"""An object store as the file system that `files` describes. A folder is what keys begin with."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from spillmr.system.objects import store, urls
from spillmr.system.objects.fetching import Listed, Reader
from spillmr.system.objects.info import ObjectInfo
from spillmr.system.objects.store import buckets, clients

if TYPE_CHECKING:
    from spillmr.system.files import Kind, Status

_HADOOPS_MARKER = "_$folder$"
_in_use: ContextVar["ObjectFiles | None"] = ContextVar("object files", default=None)


class _FolderStatus(NamedTuple):
    identity: str
    kind: "Kind" = "folder"
    size: int = 0
    version: int = 1
    content_version: int = 1

    def change_since(self, version: int) -> None:
        return None


class _Folder(NamedTuple):
    objects: dict[str, ObjectInfo]
    folders: set[str]


def _look_up(url: str) -> ObjectInfo | OSError:
    try:
        return buckets.head(url)
    except OSError as error:
        return error


class ObjectFiles:
    """It asks nothing twice, so it shows the store as that was when it first looked."""

    def __init__(self) -> None:
        self._folders: dict[str, _Folder] = {}
        self._whole_trees: set[str] = set()
        self._named: dict[str, ObjectInfo | OSError] = {}
        self._failures: dict[str, OSError] = {}

    @staticmethod
    def in_use() -> "ObjectFiles":
        return _in_use.get() or ObjectFiles()

    @contextlib.contextmanager
    def used(self) -> Iterator[None]:
        """Meanwhile, this one answers for `file_system_of`."""
        before = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(before)

    def expect(self, arguments: list[str]) -> None:
        """Paths that may be objects, folders or patterns."""
        for bucket in {urls.split(each)[0] for each in arguments}:
            clients.load_before_forking(bucket)
        self._look_up(each for each in arguments if not each.endswith("/"))
        unknown = (self._named.get(each, _missing(each)) for each in arguments)
        folders = [e.filename for e in unknown if isinstance(e, FileNotFoundError)]
        if len(folders) > 1:
            self.will_list(folders, is_deep=False)

    def _look_up(self, paths: Iterable[str]) -> None:
        """Ask for many objects by name, at once."""
        new = [p for p in dict.fromkeys(paths) if p not in self._named and not self._above(p)]
        self._named.update(zip(new, store.each(_look_up, zip(new)), strict=True))

    def will_list(self, paths: Iterable[str], is_deep: bool) -> None:
        with contextlib.suppress(OSError):  # Whoever needs the folder is told.
            self._load(filter(self._may_be_a_folder, paths), is_deep)

    def _may_be_a_folder(self, path: str) -> bool:
        above = self._above(path)
        return above is None or self.resolve(path).rpartition("/")[2] in above.folders

    def _load(self, paths: Iterable[str], is_deep: bool) -> None:
        new = [
            path
            for path in dict.fromkeys(map(self.resolve, paths))
            if not self._is_in_a_tree(path) and (is_deep or path not in self._folders)
        ]
        listings = store.each(buckets.contents, ((path, is_deep) for path in new))
        for path, (objects, folders) in zip(new, listings, strict=True):
            self._note(path, objects, folders)

    def _is_in_a_tree(self, path: str) -> bool:
        while path not in self._whole_trees:
            if path.count("/") <= 2:
                return False
            path = path.rpartition("/")[0]
        return True

    def _note(self, root: str, objects: list[ObjectInfo], folders: list[str] | None) -> None:
        found = {root: _Folder({}, {each[len(root) + 1 :] for each in folders or ()})}

        def folder_at(path: str) -> _Folder:
            if path not in found:
                above, _, name = path.rpartition("/")
                folder_at(above).folders.add(name)
                found[path] = _Folder({}, set())
            return found[path]

        # obstore drops the slash that ends a marker's key, so only a request tells it from a file.
        unsure, is_marked = set(), False
        for each in objects:
            above, _, name = each.url.rpartition("/")
            if each.url == root:
                is_marked = True
            elif each.size or not name.endswith(_HADOOPS_MARKER):
                named = folder_at(above).objects
                if name in named or not each.size:
                    unsure.add(each.url)
                if each.size or name not in named:
                    named[name] = each
        for path in found.keys() - {root}:
            above, _, name = path.rpartition("/")
            if namesake := found[above].objects.get(name):
                if namesake.size:
                    unsure.add(path)
                else:  # Nearly always its marker, and with no records if not.
                    del found[above].objects[name]
                    unsure.remove(path)
        for path, answer in zip(unsure, store.each(_look_up, zip(unsure)), strict=True):
            above, _, name = path.rpartition("/")
            if isinstance(answer, FileNotFoundError):
                del found[above].objects[name]
                folder_at(path)
            elif isinstance(answer, ObjectInfo):
                found[above].objects[name] = answer
        if folders is None:
            self._whole_trees.add(root)
        if is_marked or any(found[root]) or not urls.split(root)[1]:
            self._folders |= found

    def _above(self, path: str) -> _Folder | None:
        """The folder that it would be in, if that has been listed."""
        above = self.resolve(path).rpartition("/")[0]
        is_missing = above not in self._folders and self._is_in_a_tree(above)
        return _Folder({}, set()) if is_missing else self._folders.get(above)

    def _folder(self, path: str) -> _Folder:
        if failure := self._failures.get(path := self.resolve(path)):
            raise failure
        try:
            self._load([path], is_deep=False)
        except OSError as error:
            self._failures[path] = error
            raise
        if path not in self._folders:
            raise _missing(path)
        return self._folders[path]

    def object_at(self, path: str) -> ObjectInfo | None:
        """None for a folder. Where an object has a folder's name, the folder's ends in a slash."""
        may_be_an_object, name = not path.endswith("/"), self.resolve(path).rpartition("/")[2]
        if (above := self._above(path)) is not None:
            if may_be_an_object and name in above.objects:
                return above.objects[name]
            if name not in above.folders:
                raise _missing(path)
            return None
        named = None
        if may_be_an_object:
            self._look_up([path])
            if isinstance(named := self._named[path], ObjectInfo) and named.size:
                return named
            if isinstance(named, OSError) and named.errno not in (errno.ENOENT, errno.EACCES):
                raise named
        try:
            self._folder(path)
        except OSError as error:
            if isinstance(named, ObjectInfo):
                return named
            is_refused = isinstance(named, PermissionError) and error.errno == errno.ENOENT
            raise named if named and is_refused else error from None
        return None

    def was_named(self, path: str) -> bool:
        """Rather than found in a listing."""
        return path in self._named

    def status(self, path: str) -> "Status":
        found = self.object_at(path)
        return Listed(*found[:3]) if found else _FolderStatus(self.resolve(path))

    def entries(self, path: str) -> Iterator[tuple[str, "Kind"]]:
        objects, folders = self._folder(path)
        yield from ((name, "file") for name in objects)
        yield from ((name + "/" * (name in objects), "folder") for name in folders)

    def open(self, path: str) -> Reader:
        if (found := self.object_at(path)) is None:
            raise IsADirectoryError(errno.EISDIR, "it is a folder", path)
        return Reader(Listed(*found[:3]))

    open_pipe = open

    def snapshot(self, path: str) -> "_Below":
        return _Below(self.resolve(path))

    def resolve(self, path: str) -> str:
        return path.rstrip("/")

    def link_target(self, path: str) -> None:
        return None


class _Below(NamedTuple):
    """A store has no snapshots. Nothing replaces a generation, and checksums show any other."""

    folder: str

    def _url(self, path: str) -> str:
        return f"{self.folder}/{'' if path == os.curdir else path}"

    def status(self, path: str) -> "Status":
        return ObjectFiles.in_use().status(self._url(path))

    def entries(self, path: str) -> Iterator[tuple[str, "Kind"]]:
        return ObjectFiles.in_use().entries(self._url(path))

    def open(self, path: str) -> Reader:
        return ObjectFiles.in_use().open(self._url(path))


def _missing(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, "there is no such object or prefix", path)
