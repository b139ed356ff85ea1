"""From a job's name, a built-in's or a user's, to the job."""

import copy
from typing import Any, NamedTuple

from spillmr import builtins
from spillmr.job.base import Job, as_job, fields_named, set_field


class JobRequest(NamedTuple):
    """A job or its name, and values for its fields. A name is loaded where the job will run."""

    job: Job | str
    params: dict[str, Any]

    def load(self) -> Job:
        job = load_job(self.job) if isinstance(self.job, str) else copy.copy(self.job)
        for name, value in self.params.items():
            for owner, field in fields_named(job, name):
                set_field(owner, field.name, value)
        return job


def load_job(spec: str) -> Job:
    if spec in builtins.SUMMARIES:
        return as_job(builtins.job_class(spec))
    from spillmr.api.job_files import users_job

    return users_job(spec)
