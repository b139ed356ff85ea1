"""A second file system, as an object store would be: no inodes, times, links or descriptors."""

import errno
import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

_writes = count(1)


@dataclass
class Stored:
    """A file or a folder, which serves as its own status and as the open file."""

    data: bytes
    identity: str
    version: int
    kind: str = "file"
    local_path = None
    fault: OSError | None = None

    @property
    def size(self):
        return len(self.data)

    @property
    def content_version(self):
        return self.version

    def change_since(self, version):
        return None if version == self.version else "replaced"

    def read_at(self, offset, size):
        if self.fault:
            raise self.fault
        return self.data[offset : offset + size]

    def will_read(self, ranges, room):
        pass

    def status(self):
        return self

    def is_being_written(self, version):
        return False

    def close(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        pass


class MemoryFiles:
    def __init__(self, stored=None, base="/"):
        self.stored, self._base = stored or {}, base

    def put(self, path, data):
        self.stored[path] = Stored(data, path, next(_writes))

    def upload(self, folder, path):
        """Copy a local folder, in place of whatever is at `path`."""
        self.stored = {p: each for p, each in self.stored.items() if not p.startswith(path + "/")}
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            self.put(f"{path}/{file.relative_to(folder)}", file.read_bytes())

    def resolve(self, path):
        return os.path.normpath(os.path.join(self._base, path))

    def _under(self, path):
        prefix = self.resolve(path) + "/"
        if not (found := [p.removeprefix(prefix) for p in self.stored if p.startswith(prefix)]):
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return found

    def status(self, path):
        if stored := self.stored.get(self.resolve(path)):
            return stored
        self._under(path)
        return Stored(b"", self.resolve(path), 1, "folder")

    open = status

    def entries(self, path):
        split = (each.partition("/") for each in self._under(path))
        return iter({(name, "folder" if slash else "file") for name, slash, _ in split})

    def will_list(self, paths, is_deep):
        pass

    def snapshot(self, path):
        return MemoryFiles(dict(self.stored), path)

    def link_target(self, path):
        return None
