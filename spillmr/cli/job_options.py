"""A job's typed fields as command-line options."""

import datetime
from pathlib import Path
from typing import Any

import click

from spillmr.engine.options import flag_of
from spillmr.errors import UsageError
from spillmr.job import Job, Parameter, Pipeline, parameters

PREFIX = "field_"


class _Date(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "date"

    def convert(self, value: Any, param: Any, ctx: Any) -> datetime.date:
        try:
            return datetime.date.fromisoformat(value)
        except ValueError:
            self.fail(f"{value!r} is not a date written as YYYY-MM-DD", param, ctx)


_TYPES: dict[type, Any] = {
    int: click.INT,
    float: click.FLOAT,
    str: click.STRING,
    bool: click.BOOL,
    datetime.date: _Date(),
    Path: click.Path(path_type=Path, readable=False),
}


def options_for(job: Job, taken: set[str]) -> list[click.Option]:
    """An option for each field whose name the engine does not use; `--param` reaches the rest."""
    options = []
    for field in parameters(job):
        flag, default = flag_of(field.name), getattr(job, field.name, None)
        if flag in taken:
            continue
        is_flag = field.type is bool and not field.is_list
        if is_flag and (default or field.required) and f"--no-{flag[2:]}" not in taken:
            flag += f"/--no-{flag[2:]}"
        note = (
            "Required."
            if field.required
            else ""
            if is_flag or default in (None, [])
            else f"Default: {default}."
        )
        settings = (
            {"is_flag": True}
            if is_flag
            else {"type": _TYPES[field.type], "multiple": field.is_list}
        )
        options.append(
            click.Option(
                [flag, PREFIX + field.name], help=f"{field.help} {note}".strip(), **settings
            )
        )
    return options


def set_fields(job: Job, values: dict[str, Any], order: list[str], params: tuple[str, ...]) -> None:
    """`order` has the options that were given, in turn; `params` are `NAME=VALUE`."""
    given = [name.removeprefix(PREFIX) for name in order if name.startswith(PREFIX)]
    for name in given:
        value = values[PREFIX + name]
        setattr(job, name, list(value) if isinstance(value, tuple) else value)
    lists: dict[str, list[Any]] = {}
    for param in params:
        name, equals, text = param.partition("=")
        if not equals:
            raise UsageError(f"--param takes NAME=VALUE, not {param!r}")
        for owner, field in _fields_named(job, name.replace("-", "_")):
            try:
                value = _TYPES[field.type].convert(text, None, None)
            except click.BadParameter as error:
                raise UsageError(f"--param {name}: {error.message}") from None
            if field.is_list:
                value = lists[f"{id(owner)} {name}"] = [
                    *lists.get(f"{id(owner)} {name}", []),
                    value,
                ]
            setattr(owner, field.name, value)
        given.append(name.replace("-", "_"))
    job._given = given


def addressable_fields(job: Job) -> list[tuple[str, Job, Parameter]]:
    owners = [job, *job.steps()] if isinstance(job, Pipeline) else [job]
    return [
        (f"{type(o).__name__}.{field.name}", o, field) for o in owners for field in parameters(o)
    ]


def _fields_named(job: Job, name: str) -> list[tuple[Job, Parameter]]:
    """`Step.field`, or `field` in every step that has one."""
    fields = addressable_fields(job)
    found = [(owner, field) for full, owner, field in fields if name in (full, field.name)]
    if not found:
        known = ", ".join(full if isinstance(job, Pipeline) else f.name for full, _, f in fields)
        raise UsageError(f"the job has no field {name!r}; its fields are: {known or 'none'}")
    return found
