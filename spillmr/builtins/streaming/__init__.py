"""The `streaming` built-in."""

from typing import Annotated

from spillmr import Job, UsageError


class Streaming(Job):
    """Run executables under Hadoop Streaming's text protocol. Each is a shell command.

    Example: spillmr run streaming logs/ --mapper ./map.py --reducer ./reduce.py -o out/
    """

    mapper: Annotated[str, "Reads input lines and prints key<TAB>value lines."]
    combiner: Annotated[str | None, "Reads some of the mapper's lines, sorted by key."] = None
    reducer: Annotated[str | None, "Reads the lines of its keys, sorted by key."] = None
    key_fields: Annotated[int, "The key is the text before this many tabs."] = 1
    assume_unchanged: Annotated[list[str], "A file, $VARIABLE or date to ignore in reuse."] = []

    def steps(self) -> list[Job]:
        from spillmr.builtins.streaming import step as streaming_step

        if self.key_fields < 1:
            raise UsageError("--key-fields must be at least 1")
        commands = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        given = {role: text for role, text in commands.items() if text is not None}
        return [streaming_step.Streaming(given, self.key_fields)]
