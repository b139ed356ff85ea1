"""The `spillmr` command. Errors become messages and exit codes here, and nowhere else."""

import io
import os
import signal
import sys
import threading
from typing import NoReturn

import click

import spillmr
from spillmr.cli import inspection
from spillmr.cli.run import run
from spillmr.cli.scratch import scratch
from spillmr.display.terminal import harmless, tell
from spillmr.errors import Interrupted, SpillmrError
from spillmr.system.objects import REQUEST_THREADS
from spillmr.system.objects.urls import shown

EXAMPLES = """\b
Example:
  spillmr run wordcount books/ -o counts/
  spillmr top counts/
"""


@click.group(
    commands=[run, *inspection.COMMANDS, scratch],
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(spillmr.__version__, message="spillmr %(version)s")
def commands() -> None:
    """MapReduce for data larger than RAM."""


@commands.command(epilog='Example: eval "$(spillmr completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes spillmr's commands in SHELL."""
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(commands, {}, "spillmr", "_SPILLMR_COMPLETE").source())


def main() -> NoReturn:
    _replace_closed_streams()
    code = _exit_code()
    if code > 128 and any(each.name.startswith(REQUEST_THREADS) for each in threading.enumerate()):
        os._exit(code)  # Python would wait for replies that nobody wants, and that may never come.
    sys.exit(code)


def _replace_closed_streams() -> None:
    """After `>&-` or `2>&-`, the next file that we opened would be taken for that stream."""
    # Standard output is opened for reading, so that results written to it still fail.
    for name, descriptor, access in (("stdout", 1, os.O_RDONLY), ("stderr", 2, os.O_WRONLY)):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, access), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="backslashreplace"))


def _exit_code() -> int:
    try:
        return _invoke()
    except click.ClickException as error:
        # Click quotes some arguments as they came, and a shell's glob can bring any file name.
        text = io.StringIO()
        error.show(text)
        message = text.getvalue()
        for argument in sys.argv[1:]:
            message = message.replace(argument, shown(argument))
        print(harmless(message), end="", file=sys.stderr)
        return error.exit_code
    except SpillmrError as error:
        tell(str(error))
        return error.exit_code
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python might fail again as it flushes.
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        tell(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt as stop:
        return stop.exit_code if isinstance(stop, Interrupted) else 128 + signal.SIGINT


def _invoke() -> int:
    """Not click's own `main`, which turns signals and broken pipes into exit status 1."""
    if "_SPILLMR_COMPLETE" in os.environ:
        commands.main(prog_name="spillmr")
    try:
        with commands.make_context("spillmr", sys.argv[1:]) as context:
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    return 0
