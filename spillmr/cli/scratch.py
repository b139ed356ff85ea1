"""`spillmr scratch`: the work that runs have kept, and removing it."""

import os
import time
from typing import TYPE_CHECKING

import click

from spillmr.display.terminal import counted, show
from spillmr.errors import UsageError
from spillmr.system.objects.urls import STORES, shown

if TYPE_CHECKING:
    from spillmr.system.workspace import WorkspaceInfo


@click.command(epilog="Example: spillmr scratch reports/ --clean")
@click.argument("directory", metavar="[DIR]", required=False)
@click.option("--clean", is_flag=True, help="Remove all of it that no run holds.")
def scratch(directory: str | None, clean: bool) -> None:
    """List the work that --resume and --incremental have kept.

    DIR is a folder that holds outputs, a --scratch folder or URL, or one output. Default: the
    working directory and the user's cache directory.
    """
    from spillmr.display.tables import table
    from spillmr.system.units import format_duration, format_size

    if directory and directory.startswith(STORES):
        from spillmr.system.remote_workspace import remove_workspace, workspaces_under

        workspaces = workspaces_under(directory)
    else:
        from spillmr.system.workspace import remove_workspace

        workspaces = _on_the_disk(directory)
    rows, size = [], 0
    for found in workspaces:
        state = "in use" if found.is_held else "kept" if found.is_kept else "abandoned"
        if clean:
            state = "removed" if remove_workspace(found.path) else "in use"
        size += found.size * (not clean or state == "removed")
        age = format_duration(_coarse(time.time() - found.used))
        rows.append((found.job or "?", found.output or "-", format_size(found.size), age, state))
    if not rows:
        show("No work is kept.")
        return
    lines = table([("job", "output", "size", "age", "state"), *rows], right=(2, 3), widest=4096)
    total = "freed" if clean else f"in all, for {counted(len(rows), 'run')}"
    show("\n".join([*lines, f"{format_size(size)} {total}"]))


def _on_the_disk(directory: str | None) -> list["WorkspaceInfo"]:
    from spillmr.results.manifest import is_result
    from spillmr.system.workspace import ROOT_NAME, cache_root, workspaces_under

    output = None
    if directory is None:
        roots = [ROOT_NAME, cache_root()]
    elif not os.path.exists(directory):
        raise UsageError(f"{shown(directory)} does not exist")
    elif os.path.isfile(directory) or is_result(directory):
        output = os.path.realpath(directory)
        roots = [os.path.join(os.path.dirname(output), ROOT_NAME)]
    else:
        roots = [directory, os.path.join(directory, ROOT_NAME)]
    found = (each for root in filter(os.path.isdir, roots) for each in workspaces_under(root))
    return [each for each in found if output in (None, each.output)]


def _coarse(seconds: float) -> int:
    """To its two largest units."""
    unit = 3600 if seconds >= 86_400 else 60 if seconds >= 3600 else 1
    return max(int(seconds), 0) // unit * unit
