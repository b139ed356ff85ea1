"""Files that a task finds in its working directory, as Hadoop's `-files PATH#NAME` puts them."""

import os
from collections.abc import Iterable

from spillmr import InputError, UsageError


def located(given: str) -> str:
    path = given.partition("#")[0].removeprefix("file://")
    if not os.path.exists(path):
        raise InputError(f"the job needs {path}, which does not exist")
    return os.path.abspath(path)


def links_to(paths: Iterable[str]) -> dict[str, str]:
    """Absolute paths, by the names that they are to have."""
    return {p.partition("#")[2] or os.path.basename(located(p)): located(p) for p in paths}


def distinct_links_to(paths: Iterable[str]) -> dict[str, str]:
    """The same, unless one file would hide another."""
    links: dict[str, str] = {}
    for name, path in (link for each in paths for link in links_to([each]).items()):
        if links.setdefault(name, path) != path:
            raise UsageError(f"{links[name]} and {path} cannot both be {name}; use PATH#NAME")
    return links
