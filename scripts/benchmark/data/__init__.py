"""Seeded inputs, made on first use and kept."""

from dataclasses import dataclass

KB, MB, GB = 10**3, 10**6, 10**9

# Raise this when a generator changes, so that kept inputs are made again.
REVISION = 1

TABLES = {
    "visits": ".csv",
    "users": ".csv",
    "lineitem": ".csv",
    "totals": ".csv",
    "visit-lines": ".txt",
    "clicks": ".txt",
    "numbers": ".txt",
    "events": ".jsonl",
}
PACKED_SUFFIXES = {"gzip": ".txt.gz", "parquet": ".parquet", "files": ""}


@dataclass(frozen=True)
class Dataset:
    """An input: ``size`` is rows for the kinds in ``TABLES`` and bytes for all others.

    ``packing`` stores the same records another way: ``gzip``, ``parquet``, ``quoted`` (CSV),
    ``one-line``, or ``files`` (a directory of ``files`` files).
    """

    kind: str
    size: int
    packing: str = "plain"
    files: int = 1

    @property
    def name(self) -> str:
        packing = f"{self.files}-files" if self.packing == "files" else self.packing
        suffix = PACKED_SUFFIXES.get(self.packing, TABLES.get(self.kind, ".txt"))
        return f"{self.kind}-{self.size}-{packing}-r{REVISION}{suffix}"
