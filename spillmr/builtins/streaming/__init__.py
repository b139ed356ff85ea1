"""The `streaming` built-in."""

from typing import Annotated

from spillmr import Job, UsageError
from spillmr.builtins.streaming.links import distinct_links_to
from spillmr.builtins.streaming.settings import Settings, assignments, check_class

_HADOOPS_OPTIONS = {
    "-D": "--define",
    "-jobconf": "--define",
    "-cmdenv": "--define",
    "-mapper": "--mapper",
    "-combiner": "--combiner",
    "-reducer": "--reducer",
    "-numReduceTasks": "--reducers",
    "-output": "--output",
    "-file": "--files",
    "-files": "--files",
}


class Streaming(Job):
    """Run executables under Hadoop Streaming's text protocol. Each is a shell command.

    Example: spillmr run streaming logs/ --mapper ./map.py --reducer ./reduce.py -o out/
    """

    mapper: Annotated[str, "Reads input lines and prints key<TAB>value lines."]
    combiner: Annotated[str | None, "Reads some of the mapper's lines, sorted by key."] = None
    reducer: Annotated[
        str | None, "Reads the lines of its keys, sorted by key. Or Hadoop's NONE or aggregate."
    ] = None
    key_fields: Annotated[int, "The key is the text before this many tabs."] = 1
    define: Annotated[list[str], "One of Hadoop's settings, as NAME=VALUE. Short: -D."] = []
    files: Annotated[list[str], "PATH[#NAME],... to put in the commands' working directory."] = []
    assume_unchanged: Annotated[list[str], "A file, $VARIABLE or date to ignore in reuse."] = []

    def parse_arguments(self, words: list[str]) -> list[str]:
        """Hadoop's spellings of the options work too."""
        ours, left = [], iter(words)
        for word in left:
            if word in _HADOOPS_OPTIONS:
                ours.append(_HADOOPS_OPTIONS[word])
            elif word.startswith("-D") and "=" in word:
                ours.append(f"--define={word[2:]}")
            elif word in ("-partitioner", "--partitioner"):
                if (name := next(left, "")) in ("hash", "range", "first-letter"):
                    ours += "--partitioner", name
                else:
                    check_class(name, "KeyFieldBasedPartitioner")
            elif word != "-input":
                ours.append(word)
        return ours

    def steps(self) -> list[Job]:
        from spillmr.builtins.streaming import step as streaming_step

        if self.key_fields < 1:
            raise UsageError("--key-fields must be at least 1")
        given = {"stream.num.map.output.key.fields": str(self.key_fields)}
        given |= assignments(_listed(self.define), "-D")
        links = distinct_links_to(path for each in _listed(self.files) for path in each.split(","))
        commands = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        if self.reducer == "NONE":
            given["mapreduce.job.reduces"], commands["reducer"] = "0", None
        texts = {role: text for role, text in commands.items() if text is not None}
        return [streaming_step.Streaming(texts, Settings(given), links)]


def _listed(given: str | list[str]) -> list[str]:
    return [given] if isinstance(given, str) else given
