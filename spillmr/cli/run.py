"""`spillmr run`: the engine's options, joined by the job's own once it is loaded."""

import contextlib
import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from spillmr.builtins import SUMMARIES
from spillmr.display.terminal import write_data
from spillmr.errors import UsageError
from spillmr.job.options import Options, flag_of

if TYPE_CHECKING:
    from spillmr.job.base import Job

_HELP = """Run JOB on INPUT.

JOB is a built-in, file.py, file.py:name or package.module:name. INPUT is a file, a directory, a
quoted glob, a result directory, a pipe, or - for standard input.

\b
Built-in jobs (`spillmr run JOB --help` shows a job's own options):
""" + "\n".join(f"  {name:<11}{text}" for name, text in SUMMARIES.items())

_AMOUNTS = ("N", "SIZE", "DURATION")
"""Of these the last one given counts, so that a wrapper script's setting can be overridden."""


def _engine_option(field: dataclasses.Field[Any]) -> click.Option:
    rules = field.metadata
    flags = ["-o"] * (field.name == "output") + [flag_of(field.name), field.name]
    if not rules["metavar"]:
        return click.Option(flags, is_flag=True, help=rules["help"])
    if "choices" in rules:
        choices = click.Choice(rules["choices"], case_sensitive=False)
        return click.Option(flags, type=choices, help=rules["help"])
    kinds = {"N": click.INT, "PATH": click.Path(readable=False), "DIR": click.Path(readable=False)}
    kind = kinds.get(rules["metavar"], click.STRING)
    repeated = rules.get("repeated", False)
    return click.Option(
        flags, type=kind, metavar=rules["metavar"], multiple=repeated, help=rules["help"]
    )


def _complete_job(context: click.Context, param: click.Parameter, typed: str) -> list[Any]:
    names = [CompletionItem(n, help=text) for n, text in SUMMARIES.items() if n.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


@contextlib.contextmanager
def _prints_to_stderr() -> Iterator[int]:
    """Point descriptor 1 at standard error, for children too. Gives the real standard output."""
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield real
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


class _RunCommand(click.Command):
    def __init__(self) -> None:
        self._engine_params: list[click.Parameter] = [
            click.Argument(["job"], shell_complete=_complete_job),
            click.Argument(
                ["inputs"], metavar="INPUT...", nargs=-1, type=click.Path(readable=False)
            ),
            *map(_engine_option, dataclasses.fields(Options)),
            click.Option(
                ["--input", "named"],
                multiple=True,
                metavar="NAME=PATH",
                help="One of the job's named inputs.",
            ),
            click.Option(
                ["--param", "params"],
                multiple=True,
                metavar="NAME=VALUE",
                help="Set a field of the job; in a pipeline, STEP.NAME.",
            ),
        ]
        super().__init__(
            "run",
            params=self._engine_params,
            help=_HELP,
            short_help="Run a job.",
            epilog="Example: spillmr run wordcount books/ -o counts/ --memory 512M",
        )
        self._job: Job | None = None
        self._job_params: list[click.Option] = []
        self._order: list[str] = []

    def _job_named_in(self, args: list[str]) -> str | None:
        """The first argument that is neither an engine option nor one's value."""
        with_value = {
            f for p in self._engine_params if not getattr(p, "is_flag", True) for f in p.opts
        }
        remaining = iter(args)
        for argument in remaining:
            if argument in with_value:
                next(remaining, None)
            elif not argument.startswith("-"):
                return argument
        return None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spec = self._job_named_in(args)
        # Completing a command line must not run anyone's code.
        if spec is not None and (spec in SUMMARIES or not ctx.resilient_parsing):
            job = self._load(spec, args)
            args = self._take_options_of(job, args, args.index(spec) + 1)
        if not ctx.resilient_parsing:
            given = self.make_parser(ctx).parse_args(list(args))[2]
            self._refuse_repeats(given)
            self._order = [param.name or "" for param in given]
        return super().parse_args(ctx, args)

    def _refuse_repeats(self, given: list[click.Parameter]) -> None:
        """Whoever repeats `-o` or `--on` expects both to count, and click would keep the last."""
        for param, times in Counter(given).items():
            if times == 1 or not isinstance(param, click.Option) or param.multiple or param.is_flag:
                continue
            if param in self._job_params or param.metavar not in _AMOUNTS:
                raise UsageError(
                    f"{'/'.join(param.opts)} is given {times} times; it takes one value"
                )

    def _load(self, spec: str, args: list[str]) -> "Job":
        from spillmr.system import process

        keeps_work = "--resume" in args or "--incremental" in args
        process.become_main()
        # The engine first, so that a job's neighbour named like one of its modules cannot hide it.
        with process.importing_the_engine():
            from spillmr.api.loading import load_job
            from spillmr.api.session import load_observed

        with _prints_to_stderr():
            self._job, self._loaded = load_observed(lambda: load_job(spec), keeps_work)
        return self._job

    def _take_options_of(self, job: "Job", args: list[str], start: int) -> list[str]:
        """The words that are left once the job has parsed those after its name."""
        from spillmr.cli.job_options import description, options_for
        from spillmr.job.calls import running

        with _prints_to_stderr(), running("reading the job's options failed"):
            args = [*args[:start], *job.parse_arguments(args[start:])]
        self._job_params = options_for(job)
        self.params = [*self._engine_params, *self._job_params]
        self.help, self.epilog = description(job), None
        return args

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        engine = [param for param in self.get_params(ctx) if param not in self._job_params]
        sections: dict[str, list[Any]] = {"The job's options": self._job_params, "Options": engine}
        for title, params in sections.items():
            rows = [
                row
                for param in params
                if isinstance(param, click.Option) and (row := param.get_help_record(ctx))
            ]
            if params is self._job_params and self._job:
                from spillmr.cli.job_options import help_for_params

                rows += help_for_params(self._job)
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> None:
        from spillmr.api.session import run_here
        from spillmr.cli.job_options import set_fields
        from spillmr.results.publishing.destination import check_urls
        from spillmr.system import process

        job, given = self._job, ctx.params
        if job is None:
            raise UsageError("name the job before its own options")
        options = Options.of(
            **{field.name: given[field.name] for field in dataclasses.fields(Options)}
        )
        check_urls(options.output, options.scratch)
        is_printed = options.output is None and not options.publishes_nothing
        if is_printed and options.compress not in (None, "none") and os.isatty(1):
            raise UsageError("compressed output cannot go to a terminal; redirect it, or pass -o")
        set_fields(job, given, self._order, given["params"])
        named = list(map(_named_input, given["named"]))
        if not (paths := given["inputs"]) and not named:
            from spillmr.builtins.mrjob import default_inputs

            paths = default_inputs(job)
        inputs = [*((None, path) for path in paths), *named]
        with contextlib.ExitStack() as stack:
            prints_results = options.output is None or options.explain
            stdout = stack.enter_context(_prints_to_stderr()) if prints_results else 1
            run_here(
                job,
                inputs,
                options,
                own_process=True,
                write=lambda data: write_data(data, stdout),
                loaded=self._loaded,
                on_delivering=None if options.sample else stack.close,
            )
        if given["job"] in SUMMARIES:  # A job file may have left a file open for Python to flush.
            process.exit_now(0)


def _named_input(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    if not equals:
        raise UsageError(f"--input takes NAME=PATH, not {text!r}")
    return name, path


run = _RunCommand()
