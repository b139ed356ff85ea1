"""The commands that read a result directory. Each imports only what it needs, to start fast."""

import os
import sys
from collections import Counter
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from spillmr.display.terminal import counted, one_line, show, tell, write_data
from spillmr.errors import DamagedError, SpillmrError
from spillmr.system import tuning

if TYPE_CHECKING:
    from spillmr.results.read.result import Result

_directory = click.argument("directory", metavar="DIR", type=click.Path(readable=False))
_format = click.option(
    "--format",
    "output_format",
    type=click.Choice(["tsv", "jsonl", "csv"], case_sensitive=False),
    help="Default: the result's own, or tsv for Parquet.",
)


def _open(directory: str, with_arrow: bool = False) -> "Result":
    from spillmr.results.read.result import Result

    result = Result(directory)
    if with_arrow or result.manifest.output_format == "parquet":
        _load_arrow()
    return result


def _load_arrow() -> None:
    from spillmr.system import process

    process.before_imports()
    process.after_imports()
    process.reuse_freed_memory(256 << 20)


def _print(chunks: Any) -> None:
    for chunk in chunks:
        write_data(chunk)


@click.command(epilog="Example: spillmr cat counts/ --format csv > counts.csv")
@_directory
@click.option("--part", type=int, metavar="N", help="Only this reducer's part.")
@_format
def cat(directory: str, part: int | None, output_format: str | None) -> None:
    """Print all results, merged in key order."""
    result = _open(directory)
    if not result.is_copied(output_format, part):
        _load_arrow()
    _print(result.render(output_format, part))


@click.command(epilog="Example: spillmr top sales/ -n 5 --by sum_amount")
@_directory
@click.option("-n", "count", type=click.IntRange(0), default=10, metavar="N", help="Default: 10.")
@click.option("--by", metavar="COLUMN", help="Rank by this column. Default: the first value.")
@_format
def top(directory: str, count: int, by: str | None, output_format: str | None) -> None:
    """Print the rows with the largest values; ties go by key."""
    result = _open(directory, with_arrow=True)
    rest = result.ranked(result.readers(for_tables=True), count, by)
    first = list(islice(rest, 1))
    best = chain(first, rest)
    if count and len(result) and not first and by is None:
        tell(f"no row has a value to rank; try --by {result.columns[0]}")
    if output_format or not sys.stdout.isatty():
        _print(result.render_batches(best, output_format))
        return
    from spillmr.display.tables import result_table

    show(result_table(result.columns, b"".join(result.render_batches(best, "tsv"))))


@click.command(
    epilog="Example: spillmr get counts/ whale",
    # A key may begin with a dash, and click would find -h in "-the".
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)
@_directory
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@_format
def get(directory: str, keys: tuple[str, ...], output_format: str | None) -> None:
    """Print a key's rows, found by the index; exit 1 if none.

    Write keys as `cat` shows them. For a key of several columns, give one argument for each.
    """
    from spillmr.results.read import lookup

    result = _open(directory, with_arrow=output_format is not None)
    manifest, readers = result.manifest, result.readers(for_tables=True, for_lookups=True)
    wanted = lookup.keys_named(manifest, readers, list(map(os.fsencode, keys)))
    blocks = (found for key in wanted for found in lookup.find(manifest, readers, key))
    if (first := next(blocks, None)) is None:
        if sys.stderr.isatty():
            names = " ".join(result.columns[: len(manifest.key_types)]).upper()
            tell(f"no row has that key; look one up with: spillmr get DIR {names}")
        raise click.exceptions.Exit(1)
    _print(result.render_found(chain([first], blocks), output_format))


@click.command(epilog="Example: spillmr stats counts/ --json")
@_directory
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--history", is_flag=True, help="Compare the last 30 runs of this output.")
def stats(directory: str, as_json: bool, history: bool) -> None:
    """Show the run's statistics, its timeline and the balance between reducers."""
    import json

    from spillmr.display.history import history_table
    from spillmr.display.statistics import report
    from spillmr.results.generation import generation_at
    from spillmr.results.manifest import read_manifest, statistics_at
    from spillmr.results.publishing.history import history_of

    figures: Any
    if history:
        figures = history_of(directory)
    else:
        figures = statistics_at(generation := generation_at(directory), read_manifest(generation))
    if as_json:
        from msgspec.structs import asdict

        click.echo(json.dumps(figures, indent=2, default=asdict))
        return
    try:
        text = (history_table if history else report)(figures, sys.stdout)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise DamagedError(f"the statistics in {directory} are damaged: {error!r}") from None
    show(text)


@click.command(epilog="Example: spillmr verify counts/")
@_directory
def verify(directory: str) -> None:
    """Check files, checksums, counts and order; exit 1 on any fault."""
    result = _open(directory, with_arrow=True)
    from spillmr.results.read.verify import problems

    found = list(problems(result))
    for problem in found:
        tell(problem)
    if found:
        raise click.exceptions.Exit(1)
    size = f"{counted(len(result), 'record')} in {counted(len(result.parts), 'part')}"
    show(f"{one_line(directory)}: ok, {size}")


@click.command(epilog="Example: spillmr diff yesterday/ today/ | grep ^added")
@click.argument("old", type=click.Path(readable=False))
@click.argument("new", type=click.Path(readable=False))
@click.option("--summary", is_flag=True, help="Print only how many keys differ.")
def diff(old: str, new: str, summary: bool) -> None:
    """Print the rows of keys that were added, removed or changed.

    As with diff(1), the exit code is 1 if the results differ, and 2 if they cannot be compared.
    """
    keys: Counter[str] = Counter()
    try:
        before, after = _open(old, with_arrow=True), _open(new)
        from spillmr.results.read.difference import differences

        if before.columns != after.columns:
            tell(
                f"the columns were {', '.join(before.columns)}, and are {', '.join(after.columns)}"
            )
        held = bytearray()
        for lines in differences(before, after, keys):
            held += b"" if summary else lines
            if len(held) >= tuning.PRINTED_AT_ONCE:
                _print([bytes(held)])
                held.clear()
        _print([bytes(held)])
    except SpillmrError as error:
        error.exit_code = 2
        raise
    counts = ", ".join(f"{keys[kind]:,} {kind}" for kind in ("added", "removed", "changed"))
    if summary:
        show(f"keys: {counts}")
    elif keys.total() and sys.stderr.isatty():
        tell(f"keys: {counts}")
    if keys.total():
        raise click.exceptions.Exit(1)


COMMANDS = (cat, top, get, stats, diff, verify)
