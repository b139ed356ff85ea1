"""Which input argument goes to which input of which step."""

from collections.abc import Sequence

from spillmr.errors import UsageError
from spillmr.job.calls import inputs_of
from spillmr.job.outline import Step

Arguments = Sequence[tuple[str | None, str]]
"""Input arguments in order, each with the input's name if it was given one."""
Paths = dict[str, list[str]]
"""A step's arguments by input, as declared. A later step's input with none is the step before."""


def paths_for(steps: list[Step], arguments: Arguments) -> list[Paths]:
    if sum(path == "-" for _, path in arguments) > 1:
        raise UsageError("standard input can be read only once")
    by_step: list[list[tuple[str | None, str]]] = [[] for _ in steps]
    for address, path in arguments:
        number, name = _addressed(steps, address)
        by_step[number].append((name, path))
    later = map(_of_a_later_step, range(2, len(steps) + 1), steps[1:], by_step[1:])
    return [_of_the_first_step(steps[0], by_step[0]), *later]


def _addressed(steps: list[Step], address: str | None) -> tuple[int, str | None]:
    """`NAME` is the earliest step's of that name; `STEP.NAME` gives its class or its number."""
    for number, step in enumerate(steps):
        for name in inputs_of(step.job):
            if name and address in (name, f"{step.name}.{name}", f"{number + 1}.{name}"):
                return number, name
    return 0, address


def _of_the_first_step(step: Step, arguments: Arguments) -> Paths:
    if callable(step.job.source):
        if arguments:
            raise UsageError(f"{step.name} has its own source, so it takes no input files")
        return {}
    if not arguments:
        raise UsageError(
            "no input given; name files, directories or globs, or - for standard input"
        )
    paths: Paths = {name: [] for name in inputs_of(step.job)}
    names, how = list(paths), " ".join(f"--input {name}=PATH" for name in paths)
    if all(name is None for name, _ in arguments) and len(arguments) == len(names):
        return {name: [path] for name, (_, path) in zip(names, arguments, strict=True)}
    for name, path in arguments:
        name = names[0] if name is None and len(names) == 1 else name
        if name not in paths:
            takes = f"takes {how}" if names[0] else "has no named inputs"
            raise UsageError(f"{step.name} {takes}")
        paths[name].append(path)
    if missing := [name for name in names if not paths[name]]:
        raise UsageError(f"input {missing[0]!r} is missing; {step.name} takes {how}")
    return paths


def _of_a_later_step(number: int, step: Step, arguments: Arguments) -> Paths:
    names = inputs_of(step.job)
    paths = {name: [path for given, path in arguments if given == name] for name in names}
    if sum(not each for each in paths.values()) != 1:
        raise UsageError(
            f"step {number}, {step.name}, reads the step before it as one of its inputs "
            f"({', '.join(names)}); give each of the others as --input {number}.NAME=PATH"
        )
    return paths
