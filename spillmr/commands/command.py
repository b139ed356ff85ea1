"""A shell command that a job's tasks run. See docs/batches.md."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spillmr.commands.filter import Filter
from spillmr.commands.uses import uses_of
from spillmr.job.base import Job
from spillmr.job.options import Options
from spillmr.reuse.observer import declare
from spillmr.reuse.uses import Use, versions_now
from spillmr.reuse.walk import Incidental
from spillmr.system.process import users_environment


class Command:
    """Made in `bind` or `prepare`, so that it has the directory and environment of the caller."""

    def __init__(
        self, text: str, options: Options, role: str = "command", files: Iterable[str] = ()
    ) -> None:
        """`files` are those that it uses under other names than their paths."""
        self._text, self._role, self._directory = text, role, os.getcwd()
        # Hadoop finds a bare `map.py` in the task's directory.
        path = os.pathsep.join([*os.get_exec_path(), self._directory])
        environment = users_environment() | {"PATH": path}
        self._setting = Incidental(environment=environment, echo=options.verbose)
        if options.keeps_work:
            uses = uses_of(f"{text}\n{shlex.join(files)}", path)
            declare({Use("command", role): ""} | versions_now(uses))

    def filter(
        self,
        job: Job,
        chunks: Iterable[Any],
        variables: Mapping[str, str] | None = None,
        directory: str | None = None,
    ) -> Iterator[bytes]:
        """Run it once on these bytes. It gives its output in pieces of whole lines."""
        environment, echo = {**self._setting.environment, **(variables or {})}, self._setting.echo
        if directory:
            environment["PATH"] += os.pathsep + directory
        # A cluster's worker may have no such directory.
        directory = directory or next(filter(os.path.isdir, (self._directory, job.context.scratch)))
        return Filter(job, self._role, self._text, directory, environment, echo).run(chunks)
