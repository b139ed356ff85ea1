"""The few of mrjob's utilities that jobs call."""

import ast
import logging
import os
import shlex
from collections.abc import Iterable
from typing import Any

safeeval, shlex_split = ast.literal_eval, shlex.split


def cmd_line(arguments: Iterable[Any]) -> str:
    return shlex.join(map(str, arguments))


def expand_path(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def log_to_null(name: str | None = None) -> None:
    logging.getLogger(name).addHandler(logging.NullHandler())


def log_to_stream(
    name: str | None = None,
    stream: Any = None,
    format: str | None = None,
    level: int | None = None,
    debug: bool = False,
) -> None:
    handler, logger = logging.StreamHandler(stream), logging.getLogger(name)
    handler.setFormatter(logging.Formatter(format))
    logger.addHandler(handler)
    logger.setLevel(level or (logging.DEBUG if debug else logging.INFO))


def file_ext(filename: str) -> str:
    """All of them, as in `.tar.gz`."""
    return "".join(filename.lstrip(".").partition(".")[1:])
