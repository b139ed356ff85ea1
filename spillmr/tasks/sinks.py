"""Where a stage's pairs go.

Tasks write a directory's parts themselves where they can. For any other sink they leave their pairs
in scratch, in order, for the next stage or the main process to read.
"""

import msgspec


class Sink(msgspec.Struct, frozen=True, kw_only=True):
    format: str | None
    """None if the pairs are only ever read as pairs."""
    columns: tuple[str, ...] | None = None


class NextStage(Sink, frozen=True, kw_only=True):
    def __str__(self) -> str:
        return "the next stage"


class Stream(Sink, frozen=True, kw_only=True):
    name: str

    def __str__(self) -> str:
        return f"{self.name}, as {self.format}"


class File(Sink, frozen=True, kw_only=True):
    name: str
    durable: bool

    def __str__(self) -> str:
        return f"the file {self.name}, as {self.format}"


class Directory(Sink, frozen=True, kw_only=True):
    format: str
    name: str
    durable: bool
    is_direct: bool
    """False if something must see all the pairs first, as Parquet's column types must."""

    def __str__(self) -> str:
        return f"the directory {self.name}, as {self.format}"
