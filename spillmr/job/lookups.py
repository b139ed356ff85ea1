"""Which of a row's cells a mapper can possibly see, so that the others need not be made."""

import dis
import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Paths: TypeAlias = frozenset[tuple[str, ...]]

_REACH_LOCALS = frozenset(
    {"locals", "vars", "eval", "exec", "query", "f_locals", "breakpoint", "set_trace"}
)
"""These find a variable that the code does not name. pandas has an `eval` and a `query` too."""


class _Step(NamedTuple):
    operation: str
    argument: Any


def paths_looked_up(mapper: Callable[..., Any]) -> Paths | None:
    """The names, if all it does with its record is `row["name"]` and `row.get("name", ...)`.

    Each comes with any names that are then looked up in its value, as in `row["item"]["price"]`.
    Anything else gives None, as does bytecode that a later Python spells in another way.
    """
    function = mapper.__func__ if inspect.ismethod(mapper) else mapper
    if not inspect.isfunction(function):
        return None
    return _looked_up(function.__code__, 1 + inspect.ismethod(mapper))


@lru_cache(64)
def _looked_up(code: CodeType, position: int) -> Paths | None:
    if position >= code.co_argcount or not _REACH_LOCALS.isdisjoint(code.co_names):
        return None
    row, steps = code.co_varnames[position], _steps(code)
    if row in code.co_cellvars:
        return None
    uses = [
        at for at, step in enumerate(steps) if type(step.argument) is list and row in step.argument
    ]
    paths = [_path_in(steps[at + 1 :]) if steps[at].operation == "LOAD" else () for at in uses]
    return frozenset(paths) if all(paths) else None


def _steps(code: CodeType) -> list[_Step]:
    """The instructions, with a variable as a list of its name, and a step at each jump's target."""
    steps = []
    for each in dis.get_instructions(code):
        if each.is_jump_target:
            steps.append(_Step("TARGET", None))
        if each.opcode in dis.haslocal:
            # From Python 3.13, one instruction may store or load two variables.
            names = each.argval if isinstance(each.argval, tuple) else [each.argval]
            verbs = [word for word in each.opname.split("_") if word in ("LOAD", "STORE")]
            is_plain = len(verbs) == len(names) and "CLEAR" not in each.opname
            steps += [
                _Step(verbs[at] if is_plain else each.opname, [name])
                for at, name in enumerate(names)
            ]
        elif each.opname == "BINARY_SUBSCR" or (each.opname, each.argrepr) == ("BINARY_OP", "[]"):
            steps.append(_Step("SUBSCRIPT", None))
        elif each.opname in ("LOAD_METHOD", "LOAD_ATTR"):
            steps.append(_Step("ATTRIBUTE", each.argval))
        elif each.opname != "EXTENDED_ARG":
            steps.append(_Step(each.opname, each.argval))
    return steps


def _path_in(steps: Sequence[_Step]) -> tuple[str, ...]:
    """The names that these steps look up in turn, from the value that was loaded before them."""
    match steps:
        case [("LOAD_CONST", str(name)), ("SUBSCRIPT", _), *rest]:
            return name, *_path_in(rest)
        case [("ATTRIBUTE", "get"), ("LOAD_CONST", str(name)), *rest]:
            return (name,) if _ends_the_call(rest) else ()
    return ()


def _ends_the_call(steps: Sequence[_Step]) -> bool:
    """At once, or after a constant default. Otherwise the name may be part of an expression."""
    match steps:
        case [("PRECALL" | "CALL", 1), *_]:
            return True
        case [("LOAD_CONST" | "LOAD_SMALL_INT", _), ("PRECALL" | "CALL", 2), *_]:
            return True
    return False
