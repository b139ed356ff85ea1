"""Making `import mrjob` give `library`."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Importer:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "mrjob":
            return None
        spec, installed = ModuleSpec(name, self), PathFinder.find_spec(name)  # type: ignore[arg-type]
        # The modules that have no stand-in, such as its examples, are still the real package's.
        spec.submodule_search_locations = (installed and installed.submodule_search_locations) or []
        return spec

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, package: ModuleType) -> None:
        vars(package)["__version__"] = "0.7.4"
        for name in ("compat", "protocol", "step", "job", "py2", "util"):
            module = import_module(f"spillmr.builtins.mrjob.library.{name}")
            vars(package)[name] = sys.modules[f"mrjob.{name}"] = module


_IMPORTER = _Importer()


def stand_in() -> None:
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)


@contextlib.contextmanager
def real_package_hidden() -> Iterator[None]:
    """For a process that is not ours, and may use mrjob itself before or afterwards."""

    def take_modules() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == "mrjob"]
        return {name: sys.modules.pop(name) for name in names}

    theirs, importers = take_modules(), list(sys.meta_path)
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(theirs)
        sys.meta_path[:] = importers
