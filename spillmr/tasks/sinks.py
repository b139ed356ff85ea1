"""Where a stage's pairs go.

Tasks write a directory's parts themselves where they can. For any other sink they leave their pairs
in scratch, in order, for the next stage or the main process to read.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Sink:
    format: str | None
    """None if the pairs are only ever read as pairs."""
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class NextStage(Sink):
    def __str__(self) -> str:
        return "the next stage"


@dataclass(frozen=True, kw_only=True)
class Stream(Sink):
    name: str = "standard output"

    def __str__(self) -> str:
        return f"{self.name}, as {self.format}"


@dataclass(frozen=True, kw_only=True)
class File(Sink):
    name: str
    durable: bool

    def __str__(self) -> str:
        return f"the file {self.name}, as {self.format}"


@dataclass(frozen=True, kw_only=True)
class Directory(Sink):
    format: str
    name: str
    durable: bool
    is_direct: bool
    """False if something must see all the pairs first, as Parquet's column types must."""

    def __str__(self) -> str:
        return f"the directory {self.name}, as {self.format}"
