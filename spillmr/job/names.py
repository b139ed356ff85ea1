"""Column names as people type them."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from spillmr.errors import InputError, brief


def fold_name(name: str) -> str:
    return name.strip().casefold()


class Names:
    """A table's column names, among which any number can be looked up in linear time."""

    def __init__(self, names: Sequence[str], where: str) -> None:
        self._names, self._where = names, where
        self._exact = dict(zip(reversed(names), reversed(range(len(names))), strict=True))

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self._names):
            positions.setdefault(fold_name(name), []).append(at)
        return positions

    def find(self, wanted: str) -> int | None:
        """The position of `wanted`: as it is, or else regardless of case and outer spaces."""
        if wanted in self._exact:
            return self._exact[wanted]
        matches = self._folded.get(fold_name(wanted), ())
        if len(matches) > 1:
            variants = " or ".join(repr(self._names[at]) for at in matches)
            raise InputError(
                f"{self._where}: column {wanted!r} could be {variants}; give its exact name"
            )
        return matches[0] if matches else None

    def match(self, wanted: str, hint: str = "") -> int:
        position = self.find(wanted)
        if position is None:
            raise no_such_column(wanted, self._names, self._where, hint)
        return position


def match_column(wanted: str, names: Sequence[str], where: str) -> int:
    return names.index(wanted) if wanted in names else Names(names, where).match(wanted)


def no_such_column(wanted: str, names: Sequence[str], where: str, hint: str = "") -> InputError:
    found = ", ".join(brief(name, 60) for name in names[:100])
    return InputError(f"{where} has no column {wanted!r}; its columns are: {found}{hint}")


def distinct_names(names: Iterable[str], suffix: str) -> list[str]:
    """The names, with `suffix` added to any that an earlier one has taken."""
    chosen: dict[str, None] = {}
    for name in names:
        while name in chosen:
            name += suffix
        chosen[name] = None
    return list(chosen)
