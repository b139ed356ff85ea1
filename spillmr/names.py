"""Column names as people type them."""

from collections.abc import Iterable, Sequence

from spillmr.errors import InputError, brief


def fold_name(name: str) -> str:
    return name.strip().casefold()


def find_column(wanted: str, names: Sequence[str], where: str) -> int | None:
    """The position of `wanted`: as it is, or else regardless of letter case and outer spaces."""
    if wanted in names:
        return names.index(wanted)
    matches = [at for at, name in enumerate(names) if fold_name(name) == fold_name(wanted)]
    if len(matches) > 1:
        spellings = " or ".join(repr(names[at]) for at in matches)
        raise InputError(f"{where}: column {wanted!r} could be {spellings}; give its exact name")
    return matches[0] if matches else None


def match_column(wanted: str, names: Sequence[str], where: str, hint: str = "") -> int:
    position = find_column(wanted, names, where)
    if position is None:
        raise no_such_column(wanted, names, where, hint)
    return position


def no_such_column(wanted: str, names: Sequence[str], where: str, hint: str = "") -> InputError:
    found = ", ".join(brief(name, 60) for name in names[:100])
    return InputError(f"{where} has no column {wanted!r}; its columns are: {found}{hint}")


def distinct_names(names: Iterable[str], suffix: str) -> list[str]:
    """The names, with `suffix` added to any that an earlier one has taken."""
    chosen: list[str] = []
    for name in names:
        while name in chosen:
            name += suffix
        chosen.append(name)
    return chosen
