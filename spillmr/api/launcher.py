"""A fresh process that runs a job for `spillmr.run`.

The caller may have threads, so it cannot be forked; and it may be an unguarded script, so it
cannot be imported again. The launcher is neither, and starts workers as the command line does.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from spillmr.api.loading import JobRequest
from spillmr.errors import WorkerError, describe_exit
from spillmr.job.base import Job, jobs_in
from spillmr.job.options import Options

_START = "import sys; sys.path[:] = sys.argv[4:]; from spillmr.api.launched import serve; serve()"


@contextlib.contextmanager
def launcher(paths: list[str]) -> Iterator[Callable[[JobRequest, Any, Options, bool], Any]]:
    """Start the process, and give a function that runs one job on these inputs in it."""
    inherited = [int(match[1]) for path in paths if (match := re.fullmatch(r"/dev/fd/(\d+)", path))]
    (their_reading, writing), (reading, their_writing) = os.pipe(), os.pipe()
    theirs = their_reading, their_writing
    has_job = False

    def run(request: JobRequest, inputs: Any, options: Options, durable: bool) -> Any:
        nonlocal has_job
        from spillmr.schedulers import shipping
        from spillmr.system import fs  # Late, so that the process starts sooner.

        jobs = jobs_in(request.job) if isinstance(request.job, Job) else []
        modules = shipping.modules_defining([*jobs, options.store, options.partitioner])
        packed = shipping.pack((request, inputs, options, durable, sys.argv), modules)
        has_job = True
        try:
            with contextlib.suppress(BrokenPipeError):
                fs.write_all(writing, packed)
            reply = pickle.load(replies)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerError(f"the job's main process {describe_exit(child.wait())}") from None
        except BaseException:
            child.terminate()
            raise
        finally:
            child.wait()
        if isinstance(reply, BaseException):
            raise reply
        return reply

    with open(reading, "rb") as replies, open(writing, "wb", buffering=0):
        try:
            arguments = map(str, [*theirs, os.getpid(), *sys.path])
            command = [sys.executable, "-c", _START, *arguments]
            child = subprocess.Popen(command, pass_fds=[*theirs, *inherited])
        finally:
            os.close(their_reading)
            os.close(their_writing)
        try:
            yield run
        finally:
            if not has_job:  # One that has is left to clean up, even after a second Ctrl-C.
                child.kill()
                child.wait()
