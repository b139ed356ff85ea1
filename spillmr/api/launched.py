"""The launcher's own side: it takes a job from one pipe, runs it, and replies on another."""

import contextlib
import pickle
import sys
from typing import Any

from spillmr.builtins import SUMMARIES
from spillmr.errors import Interrupted, SpillmrError
from spillmr.job.calls import running
from spillmr.schedulers import shipping
from spillmr.system import fs, process


def serve() -> None:
    reading, writing, parent = map(int, sys.argv[1:4])
    process.die_with(parent)
    process.become_main()
    from_a_file = False
    try:
        with process.importing_the_engine():
            from spillmr.api.session import load_observed, run_here

        with open(reading, "rb") as pipe, running("the job could not be loaded in its process"):
            request, inputs, options, durable, sys.argv = shipping.unpack_in_launcher(pipe)
        from_a_file = isinstance(request.job, str) and request.job not in SUMMARIES
        job, used = load_observed(request.load, options.keeps_work)
        reply: Any = run_here(job, inputs, options, own_process=True, durable=durable, loaded=used)
    except SpillmrError as error:
        reply = error
    except Interrupted:
        reply = KeyboardInterrupt()
    with contextlib.suppress(BrokenPipeError):
        fs.write_all(writing, pickle.dumps(reply))
    if not from_a_file:  # A job file may have left a file open for Python to flush.
        process.exit_now(0)
