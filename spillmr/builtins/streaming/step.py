"""The step that `streaming` runs."""

import os
from contextlib import nullcontext

from spillmr import Input, InputInfo, Options
from spillmr.builtins.streaming.aggregators import aggregated
from spillmr.builtins.streaming.lines import Chunks, LineStep
from spillmr.builtins.streaming.settings import Settings, as_variables

AGGREGATE = "aggregate"


class Streaming(LineStep):
    inputs = {"": Input("bytes", decode=True, keep_nuls=True)}

    def __init__(self, commands: dict[str, str], settings: Settings, links: dict[str, str]) -> None:
        self._aggregates = commands.get("reducer") == AGGREGATE
        super().__init__(settings, commands, self._aggregates, links)
        self._texts, self.depends_on = commands, list(links.values())
        self._places = {name: os.path.abspath(name) for name in links}

    def bind(self, inputs: dict[str, list[InputInfo]], options: Options) -> None:
        super().bind(inputs, options)
        self._prepare_commands(self._texts, options)

    def run(self, role: str, chunks: Chunks, path: str | None) -> Chunks:
        if role == "reducer" and self._aggregates:
            yield from aggregated(chunks, self._settings.reducer_separator)
            return
        variables = as_variables(self._settings.of_task(self.context, path))
        chunks = map(_with_newlines, chunks) if role == "mapper" else chunks
        are_in_the_working_directory = self._links == self._places  # And are no worker's copies.
        with nullcontext() if are_in_the_working_directory else self._linked_folder() as folder:
            output = self._commands[role].filter(self, chunks, variables, folder)
            is_result = role == "reducer" or self._map_only
            yield from output if is_result else map(_with_newlines, output)


def _with_newlines(data: bytes) -> bytes:
    """For Hadoop, CR and CRLF end a line too."""
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
