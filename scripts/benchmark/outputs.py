"""Reduce a result to a digest, so that large results can be compared."""

import hashlib
import subprocess
from pathlib import Path

from benchmark.measure import Command, RunError, checked, shell

NOTHING = hashlib.sha256().hexdigest()


def digest(command: Command) -> str:
    """A hash of what the command prints. Two empty results prove nothing, so that is an error."""
    with checked(command, subprocess.PIPE) as process:
        assert process.stdout
        found = hashlib.file_digest(process.stdout, "sha256").hexdigest()
    if found == NOTHING:
        raise RunError("the result is empty")
    return found


def digest_ignoring_ties(command: Command, delimiter: str, field: int, scratch: Path) -> str:
    """Equal for results with the same lines and the same sequence of keys.

    SQL leaves the order of rows with equal keys open, and making a peer keep it would slow it.
    """
    keys = shell('"${@:3}" | cut -d "$1" -f "$2"', delimiter, str(field), *command)
    lines = shell('"${@:2}" | sort -S 1G -T "$1"', scratch, *command)
    return digest(keys) + digest(lines)


def merged(output: Path) -> Command:
    """Print a file, or merge a directory's sorted parts. An unsorted part stays out of order."""
    if output.is_dir():
        return shell('sort -m "$1"/part*', output)
    return ["cat", output]


def require_equal(digests: dict[str, str]) -> None:
    groups: dict[str, list[str]] = {}
    for name, value in digests.items():
        groups.setdefault(value, []).append(name)
    if len(groups) > 1:
        raise RunError("results differ: " + " against ".join(map(", ".join, groups.values())))
