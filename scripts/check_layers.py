"""Check that each of spillmr's packages imports only from the layers below it.

Usage: python scripts/check_layers.py [PACKAGE_DIRECTORY]
"""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = "spillmr"
BASE = "the top-level modules"
LAYERS = (
    ("__init__", "__main__"),
    ("cli", "testing"),
    ("api",),
    ("display",),
    ("builtins",),
    ("engine",),
    ("inputs", "reuse"),
    ("results",),
    ("shuffle",),
    ("codec",),
    (BASE,),
)
"""Highest first. Members of one layer may not import each other."""

_DEPTH = {member: depth for depth, layer in enumerate(LAYERS) for member in layer}


def problems(root: Path) -> Iterator[str]:
    base_modules = {path.stem for path in root.glob("*.py")} - _DEPTH.keys()

    def member_of(name: str) -> str:
        return BASE if name in base_modules else name

    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        importer = member_of(parts[0])
        if importer not in _DEPTH:
            yield f"{path}: {importer} is in no layer"
            continue
        for line, name in _imports(path, ".".join([PACKAGE, *parts[:-1]])):
            imported = member_of(name)
            # A name in no layer is a public one, such as `spillmr.run`, which may lead anywhere.
            if imported != importer and _DEPTH.get(imported, 0) <= _DEPTH[importer]:
                yield f"{path}:{line}: {importer} may not import {PACKAGE}.{name}"


def _imports(path: Path, package: str) -> Iterator[tuple[int, str]]:
    """What a file imports from directly under the package, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        paths = [name.split(".") for name in names if name.startswith(f"{PACKAGE}.")]
        for name in sorted({parts[1] for parts in paths} - {"__version__"}):
            yield node.lineno, name


def main(arguments: list[str]) -> int:
    root = Path(arguments[0]) if arguments else Path(__file__).parent.parent / PACKAGE
    found = list(problems(root)) if root.is_dir() else [f"{root} is not a directory"]
    print("\n".join(found) or "imports go only downwards")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
