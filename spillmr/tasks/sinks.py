"""Where a stage's pairs go.

Where a sink is *direct*, the stage's tasks format their pairs themselves: as a directory's parts,
or as pieces of the one file or stream, which then need only be joined. Otherwise they leave the
pairs in scratch, in order, for the next stage or for a write phase.
"""

import msgspec

from spillmr.results.declared import Declared
from spillmr.results.keyless import Keyless


class Sink(msgspec.Struct, frozen=True, kw_only=True):
    format: str | None
    """None if the pairs are only ever read as pairs."""
    columns: tuple[str, ...] | None = None
    declared: Declared | None = None
    compression: str | None = None
    """Of lines, or Parquet's codec, for which "none" differs from None."""
    keyless: Keyless | None = None
    """If only the values are written."""
    is_direct: bool = False
    """False if something must see all the pairs first, as Parquet's types and a merge must."""
    takes_pairs: bool = False
    """Whether `deliver`, or a sample's viewer, is given the pairs."""

    def _described(self) -> str:
        codec = "" if self.compression in (None, "none") else f", in {self.compression}"
        return f"as {self.format}{codec}" + (", values only" if self.keyless else "")


class NextStage(Sink, frozen=True, kw_only=True):
    def __str__(self) -> str:
        return "the next stage"


class Stream(Sink, frozen=True, kw_only=True):
    name: str

    def __str__(self) -> str:
        return f"{self.name}, {self._described()}"


class File(Sink, frozen=True, kw_only=True):
    name: str
    durable: bool
    escaped_as: tuple[str, tuple[str, ...]] | None = None
    """The format and columns of the results whose lines it has verbatim, escapes and all."""

    def __str__(self) -> str:
        return f"the file {self.name}, {self._described()}"


class Directory(Sink, frozen=True, kw_only=True):
    format: str
    name: str
    durable: bool
    partition_by: tuple[str, ...] = ()

    def __str__(self) -> str:
        folders = f", in folders by {', '.join(self.partition_by)}" * bool(self.partition_by)
        return f"the directory {self.name}, {self._described()}{folders}"
