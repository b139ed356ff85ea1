"""Runs an octo.py file as it is: a module with `source`, `mapfn`, `reducefn` and maybe `final`."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from spillmr.job import Job


def is_octo(module: ModuleType) -> bool:
    return all(hasattr(module, name) for name in ("source", "mapfn", "reducefn"))


def octo_job(module: ModuleType) -> Job:
    return (OctoWithFinal if hasattr(module, "final") else Octo)(module)


class Octo(Job):
    """An octo.py job."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.mapper, self._reducefn = module.mapfn, module.reducefn

    def source(self) -> Any:
        return self._module.source

    def reducer(self, key: Any, values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        yield key, self._reducefn(key, list(values))

    def __copy__(self) -> "Octo":
        return type(self)(self._module)

    def __getstate__(self) -> dict[str, Any]:
        """Workers need neither the source nor whatever `final` writes to."""
        return {name: value for name, value in vars(self).items() if name != "_module"}


class OctoWithFinal(Octo):
    """An octo.py job."""

    def deliver(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for key, value in pairs:
            self._module.final(key, value)
