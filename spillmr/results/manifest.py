"""The names and records of a result directory. docs/format.md describes them for readers."""

import contextlib
import os
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from xxhash import xxh3_64_hexdigest as checksum

from spillmr.errors import DamagedError, InputError
from spillmr.results import remote
from spillmr.results.generation import Generation, RemoteGeneration, generation_at
from spillmr.system import fs
from spillmr.system.compression import SUFFIXES
from spillmr.system.files import kind_at
from spillmr.system.objects import urls

FORMAT_VERSION = 2
REMOTE_FORMAT_VERSION = 3
"""Of a result that was written to an object store, whose files have longer names."""
MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
INDEX = "_index"
SKIPPED = "_skipped.jsonl"
INDEXED_KEY_BYTES = 128
EXTENSIONS = {
    "tsv": ".tsv",
    "csv": ".csv",
    "jsonl": ".jsonl",
    "text": ".txt",
    "parquet": ".parquet",
}
_PART_NAME = r"\A([^/=\0]+=[^/\0]*/)*part-\d{5,}(-[0-9a-f]{16})?\.[a-z]+(\.gz|\.zst)?\Z"
_INDEX_NAME = r"\Apart-\d{5,}-[0-9a-f]{16}\.idx\Z"
_LITTER = re.compile(
    r"\.DS_Store|\._.+|\.localized|Icon\r|(?i:thumbs\.db|ehthumbs\.db|desktop\.ini)|\.directory"
    r"|\.nfs[0-9A-Fa-f.]+|\.fuse_hidden[0-9a-f]+|\..+\.crc"
)

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
T = TypeVar("T")


class Span(msgspec.Struct, array_like=True, frozen=True):
    """A range of a file's bytes, and their checksum."""

    offset: Count
    size: Count
    checksum: str

    @classmethod
    def of(cls, data: Any, offset: int = 0) -> "Span":
        return cls(offset, len(data), checksum(data))

    def read(self, directory: Generation, name: str) -> bytes:
        data = directory.read(name, self.offset, self.size)
        if checksum(data) != self.checksum:
            path = directory.path_of(name)
            raise DamagedError(
                f"checksum mismatch in {path}, bytes {self.offset} to {self.offset + self.size}: "
                "it was changed after it was written"
            )
        return data


class RowTypes(msgspec.Struct, omit_defaults=True):
    """The (key, value) types of a block's rows, and which each row has if there are several.

    A type is a cell's shape, or `["cells", shape, ...]` for a tuple spread over columns.
    """

    types: list[tuple[Any, Any]]
    rows: list[Count] | None = None
    empty: dict[Count, list[Count] | None] = {}
    """By a CSV file's column, the rows whose blank cell is empty text and not None; or all."""


class PartBlock(msgspec.Struct, array_like=True, omit_defaults=True):
    data: Span
    records: Count
    first_key: str
    """In hex, the start of the first row's key bytes; empty in a part that is not sorted."""
    types: Span
    unpacked: Count = 0
    """Its size before compression, if it is compressed lines."""

    @property
    def size(self) -> int:
        return self.unpacked or self.data.size


class Index(msgspec.Struct, omit_defaults=True):
    """A part's last line in its index file. The lines before it are `RowTypes`."""

    blocks: list[PartBlock]
    header: Span | None = None
    footer: Span | None = None
    last_key: str = ""
    """Like a block's `first_key`, for the part's last row."""


class Part(msgspec.Struct, omit_defaults=True):
    name: Annotated[str, msgspec.Meta(pattern=_PART_NAME)]
    records: Count
    bytes: Count
    sorted: bool
    placed: bool
    """Whether each key is in the part that the named partitioner gives it."""
    index: Span
    unpacked: Count = 0
    """Its blocks' size before compression, if they are compressed lines."""
    partition: list[str | None] = []
    """The cells that its folders stand for."""
    index_file: Count | Annotated[str, msgspec.Meta(pattern=_INDEX_NAME)] | None = None
    """The number of the index file that it shares, if it lies in a folder; in format 3, a name."""
    bounds: tuple[str, str] | None = None
    """In format 3, its first and last keys, which spare a lookup the request for its index."""

    @property
    def size(self) -> int:
        return self.unpacked or self.bytes

    @property
    def index_name(self) -> str:
        if isinstance(self.index_file, str):
            return os.path.join(INDEX, self.index_file)
        own = (
            self.name.partition(".")[0]
            if self.index_file is None
            else f"part-{self.index_file:05d}"
        )
        return os.path.join(INDEX, own + ".idx")


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    spillmr: str
    job: str
    created: str
    options: dict[str, Any]
    inputs: list[dict[str, Any]]
    input_count: Count
    output_format: Literal["tsv", "csv", "jsonl", "parquet", "text", "null"]
    compression: Literal["gzip", "zstd"] | None = None
    """Of lines. Parquet says its own."""
    partition_by: list[str] = []
    values_only: bool = False
    partitioner: str
    columns: list[str]
    named_columns: bool
    column_types: list[str] = []
    """A token for each column; none in format 1."""
    key_types: list[list[str]]
    """For each of the key's columns, the shapes that occur in it."""
    parts: list[Part]
    skipped: Span | None
    statistics: dict[str, Any]

    @property
    def has_dicts(self) -> bool:
        """Whether each row was a dict, and its fields are the columns."""
        return self.values_only and self.named_columns

    def file_names(self) -> set[str]:
        """Every path in the directory, relative to it."""
        names = {MANIFEST, SUCCESS, *([SKIPPED] if self.skipped else []), *self.folder_names()}
        return names.union(*((part.name, part.index_name) for part in self.parts))

    def folder_names(self) -> set[str]:
        return {INDEX}.union(*(folders_above(part.name) for part in self.parts))


class _Version(msgspec.Struct):
    format_version: int


def indexed_key(key_bytes: Any) -> str:
    """What the index keeps of a key. Hex sorts as the bytes do."""
    return bytes(key_bytes[:INDEXED_KEY_BYTES]).hex()


def part_name(number: int, output_format: str, compression: str | None = None) -> str:
    return f"part-{number:05d}{EXTENSIONS[output_format]}{SUFFIXES.get(compression or '', '')}"


def folders_above(name: str) -> list[str]:
    """From the outermost."""
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def needs_merging(partitioner: str, parts: list[Any]) -> bool:
    """Whether parts must be merged to be in order. Range parts follow one another already."""
    filled = [part for part in parts if part.records]
    return partitioner != "range" and len(filled) > 1 and all(part.sorted for part in filled)


def is_result(path: str) -> bool:
    if path.startswith(urls.STORES) and remote.published_generation(path.rstrip("/")):
        return True
    return not path.startswith(urls.WEB) and kind_at(os.path.join(path, MANIFEST)) == "file"


def decode(data: bytes, kind: type[T], path: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged: {error}") from None


def _success_line(manifest: bytes) -> bytes:
    return f"{checksum(manifest)}\n".encode()


def write_manifest(directory: str, manifest: Manifest, durable: bool) -> None:
    """Write the manifest and `_SUCCESS`, which holds its checksum."""
    data = msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
    files = [(f"{directory}/{MANIFEST}", data), (f"{directory}/{SUCCESS}", _success_line(data))]
    if urls.is_url(directory):  # Nobody looks there yet, so they need no order.
        from spillmr.system.objects import store

        list(store.each(store.put, files))
        return
    for path, contents in files:
        fs.write_file(path, [contents], durable)


def read_manifest(result: str | Generation) -> Manifest:
    directory = generation_at(result) if isinstance(result, str) else result
    name, path = directory.name, directory.path_of(MANIFEST)
    if (data := directory.find(MANIFEST)) is None:
        if urls.is_url(name):
            cause = "it is one object" if kind_at(name) == "file" else "none is published there"
            raise InputError(f"{name} is not a spillmr result: {cause}")
        fs.refuse_url(name, "download or mount it")
        causes = {"file": "it is a file", "folder": f"it has no {MANIFEST}"}
        cause = causes.get(kind_at(name) or "", "no such directory")
        raise InputError(f"{name} is not a spillmr result: {cause}")
    if (version := decode(data, _Version, path).format_version) > REMOTE_FORMAT_VERSION:
        raise InputError(f"{name} has result format {version}; upgrade spillmr to read it")
    directory.success = directory.read_whole(SUCCESS)
    if directory.success != _success_line(data):
        raise DamagedError(f"checksum mismatch: {path} or {SUCCESS} was changed")
    return decode(data, Manifest, path)


def statistics_at(directory: Generation, manifest: Manifest) -> dict[str, Any]:
    """In an object store they have the path that another tool should read."""
    is_remote = isinstance(directory, RemoteGeneration)
    return manifest.statistics | ({"path": f"{directory.location}/"} if is_remote else {})


def parts_by_name(directory: Generation) -> tuple[Manifest, dict[str, Part]]:
    """For one who asks once for each of thousands of parts. The last few manifests are kept."""
    # A local directory that could not be held may have been replaced.
    is_known = isinstance(directory, RemoteGeneration) and directory.success
    success = directory.success if is_known else directory.read_whole(SUCCESS)
    if (known := _RECENT.get(success)) is None:
        manifest = read_manifest(directory)
        if len(_RECENT) >= _MOST_RECENT:
            _RECENT.clear()
        known = _RECENT[success] = manifest, {part.name: part for part in manifest.parts}
    return known


_MOST_RECENT = 2
_RECENT: dict[bytes, tuple[Manifest, dict[str, Part]]] = {}
"""By their checksums."""


def is_litter(name: str) -> bool:
    """Whether file managers, network file systems or Hadoop leave files of this name, unasked."""
    return bool(_LITTER.fullmatch(name))


def names_on_disk(directory: Generation) -> set[str]:
    """What `Manifest.file_names` should equal."""
    if isinstance(directory, RemoteGeneration):
        found = (name for name in directory.sizes if not is_litter(os.path.basename(name)))
        return {INDEX}.union(*((name, *folders_above(name)) for name in found if name))
    names, unread = set(), [""]
    for folder in unread:
        with contextlib.suppress(*(FileNotFoundError, NotADirectoryError) if folder else ()):
            for name, kind in directory.folder.entries(folder or os.curdir):
                if not (kind == "file" and is_litter(name)):
                    names.add(path := os.path.join(folder, name))
                    unread += [path] if path == INDEX or (kind == "folder" and "=" in name) else []
    return names
