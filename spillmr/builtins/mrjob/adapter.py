"""An `MRJob` class as a job: its options, its steps, and what it asks for that we do not have."""

import inspect
import re
from typing import Annotated, Any

from spillmr import Job, UsageError
from spillmr.builtins.mrjob.library.job import HelpWanted, MRJob
from spillmr.builtins.mrjob.library.step import MRStep
from spillmr.builtins.mrjob.recipe import Recipe
from spillmr.builtins.streaming.settings import Settings, assignments, check_class

_OF_A_CLOUD = re.compile(
    r"--(no-)?((core|master|task)-instance|num-(core|task)-instances|instance-|bootstrap|cloud-"
    r"|cluster-|docker|e[bc][s2]-|emr-|gc|hadoop-|iam-|image-|pool-|s3-|spark|ssh-|service-account"
    r"|(application|subnet|libjar)s?$|(region|zone|project-id|release-label|max-mins-idle)$)"
)


class Mrjob(Job):
    args: Annotated[list[str], "A word of the job's own options, for use with --param."] = []

    def __init__(self, job_class: Any) -> None:
        self._class = job_class
        self.__doc__ = inspect.getdoc(job_class) or f"The mrjob job {job_class.__name__}."

    def parse_arguments(self, words: list[str]) -> list[str]:
        marked = [_Word(word) for word in words]
        try:
            job = self._class(marked)
        except HelpWanted as wanted:
            self.__doc__ = f"{self.__doc__}\n\n\b\n{wanted.parser.format_help()}"
            return ["--help"]
        others = {id(word) for word in job._other_words}
        self.args = [str(word) for word in marked if id(word) not in others]
        for word in job._other_words:
            if _OF_A_CLOUD.match(option := word.partition("=")[0]):
                raise UsageError(f"{option} is for mrjob on EMR, Dataproc, Hadoop or Spark")
        ours = {"--output": job.options.output_dir, "--workers": job.options.num_cores}
        given = [f"{option}={value}" for option, value in ours.items() if value]
        return ["--recursive", *given, *map(str, job._other_words)]

    def steps(self) -> list[Job]:
        from spillmr.builtins.mrjob.step import MrjobRawStep, MrjobStep

        job = self._class(list(self.args))
        steps = job.steps()
        _check_can_run(job, steps)
        given = assignments(job.options.jobconf, "--jobconf")
        given |= assignments(job.options.cmdenv, "--cmdenv")
        recipe = Recipe.of(job, self.args)
        jobs: list[Job] = []
        for number, step in enumerate(steps):
            settings = _as_text(job.jobconf()) | given | _as_text(step.jobconf)
            if not step.members_for("reducer"):
                settings["mapreduce.job.reduces"] = "0"
            settings = _keeping_groups_whole(settings)
            if number < len(steps) - 1:  # The next step's protocol expects a tab.
                settings = {n: v for n, v in settings.items() if "textoutputformat" not in n}
            kind = MrjobRawStep if step["mapper_raw"] else MrjobStep
            jobs.append(kind(recipe, number, steps, Settings(settings), job.sort_values()))
        return jobs


class _Word(str):
    """Known by its identity, so that the job's words can be told from equal ones of the engine."""


def _check_can_run(job: MRJob, steps: list[Any]) -> None:
    name = type(job).__name__
    if job._other_words:
        raise UsageError(f"{name} has no option {job._other_words[0]}")
    if job.options.runner not in (None, "inline", "local"):
        raise UsageError(f"spillmr is not mrjob's {job.options.runner} runner; leave out --runner")
    if not steps:
        raise UsageError(f"{name} has no mapper, reducer or steps")
    for number, step in enumerate(steps):
        if not isinstance(step, MRStep):
            raise UsageError(f"{name} has a {type(step).__name__}, and only an MRStep can run here")
        if number and step["mapper_raw"]:
            raise UsageError(f"only the first step of {name} can have a mapper_raw")
    for member in ("hadoop_input_format", "hadoop_output_format", "libjars"):
        if getattr(job, member)():
            raise UsageError(f"{name}.{member.upper()} needs Java")
    if job.archives():
        raise UsageError(f"{name}.ARCHIVES are not unpacked here; unpack them, and use DIRS")
    if partitioner := job.partitioner():
        check_class(partitioner, "KeyFieldBasedPartitioner")


def _keeping_groups_whole(given: dict[str, str]) -> dict[str, str]:
    """A protocol's key is one field, however many Hadoop is told to sort by."""
    settings = Settings(given)
    if settings.key_fields > 1 and not settings.partitioned and settings.reducers != 1:
        return given | {"num.key.fields.for.partition": "1"}
    return given


def _as_text(jobconf: dict[str, Any]) -> dict[str, str]:
    spelt = {n: str(v).lower() if isinstance(v, bool) else v for n, v in jobconf.items()}
    return {name: str(value) for name, value in spelt.items() if value is not None}
