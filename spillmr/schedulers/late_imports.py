"""The user's modules that a job imports only as it runs, for workers that lack their files."""

import contextlib
import dis
import importlib.util
import linecache
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from spillmr.reuse.code import is_local_file
from spillmr.reuse.uses import Use, Uses

_IMPORTING_BY_NAME = {"import_module", "__import__"}
_changing_finders = threading.Lock()


class _Module(NamedTuple):
    path: str | None
    """None for a package that is only a folder."""
    source: bytes
    folders: list[str] | None
    """A package's."""


class LateImports:
    """Gathers the modules in the starting process, and is an import hook in a worker."""

    def __init__(self) -> None:
        self._modules: dict[str, _Module] = {}
        self._looked_for: set[str] = set()

    def follow(self, code: CodeType, package: str | None) -> None:
        """Take the local modules that the code may import, and theirs, without running any."""
        for name in _imported_by(code):
            with contextlib.suppress(ImportError):  # A relative one outside any package.
                self._take(importlib.util.resolve_name(name, package))

    def _take(self, name: str) -> None:
        if name in self._looked_for:
            return
        self._looked_for.add(name)
        package = name.rpartition(".")[0]
        if package:
            self._take(package)
        if not (spec := self._local_spec(name, package)):
            return
        folders = spec.submodule_search_locations
        try:
            source = spec.loader.get_data(spec.origin) if spec.origin else b""  # type: ignore[union-attr]
        except (OSError, AttributeError):
            return
        self._modules[name] = _Module(spec.origin, source, folders and list(folders))
        with contextlib.suppress(SyntaxError, ValueError):  # Importing it will say so.
            code = compile(source, name, "exec", dont_inherit=True)
            self.follow(code, package if folders is None else name)

    def _local_spec(self, name: str, package: str) -> ModuleSpec | None:
        if not package:
            with contextlib.suppress(ValueError):  # It was not imported from anywhere.
                return _if_local(importlib.util.find_spec(name))
        elif (parent := self._modules.get(package)) and parent.folders:
            return _if_local(PathFinder.find_spec(name.rpartition(".")[2], parent.folders))
        return None

    def uses(self) -> Uses:
        """For kept work, since a worker cannot tell when these files change."""
        return {
            Use("source", path, in_main=True): xxh3_128_hexdigest(source)
            for path, source, _ in self._modules.values()
            if path
        }

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """The list is replaced and not changed, as another thread may be going through it."""
        with _changing_finders:
            sys.meta_path = [self, *sys.meta_path]
        try:
            yield
        finally:
            with _changing_finders:
                finders = list(sys.meta_path)
                finders.remove(self)
                sys.meta_path = finders

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if not (module := self._modules.get(name)):
            return None
        spec = ModuleSpec(name, self, origin=module.path)  # type: ignore[arg-type]
        spec.submodule_search_locations, spec.has_location = module.folders, bool(module.path)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path, source, _ = self._modules[module.__name__]
        module.__file__ = path or "<shipped>"  # So that the next run forgets it.
        if path:
            code = compile(source, path, "exec", dont_inherit=True)
            lines = importlib.util.decode_source(source).splitlines(keepends=True)
            linecache.cache[path] = (0, None, lines, path)
            exec(code, vars(module))


def _if_local(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is None:
        return None
    if spec.origin:
        return spec if spec.origin.endswith(".py") and is_local_file(spec.origin) else None
    folders = list(spec.submodule_search_locations or ())
    return spec if folders and all(is_local_file(f"{each}/") for each in folders) else None


def _imported_by(code: CodeType) -> Iterator[str]:
    """Relative names keep their dots. Some may be no module's, as in `from a import b`."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            level, members = (loaded.argval for loaded in instructions[at - 2 : at])
            yield (name := "." * level + each.argval)
            yield from (name + "." * bool(each.argval) + member for member in members or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported_by(constant)
        elif isinstance(constant, str) and _IMPORTING_BY_NAME.intersection(code.co_names):
            yield from [constant] if all(map(str.isidentifier, constant.split("."))) else ()
