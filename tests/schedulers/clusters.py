"""A real Dask scheduler and worker processes, on the loopback interface."""

import contextlib
import os
import subprocess
import sys

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def running_cluster(home, launchers=((), ()), worker_options=("--nthreads", "2")):
    """A client of a worker for each launcher, which is a command to start it with."""
    import distributed

    with contextlib.ExitStack() as stack:

        def start(launcher, module, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.{module}", *LOOPBACK, *arguments]
            environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(home), "PLACE": "worker"}
            process = subprocess.Popen([*launcher, *command], cwd=home, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)

        listing = str(home / "scheduler.json")
        start((), "dask_scheduler", "--port", "0", "--scheduler-file", listing)
        client = distributed.Client(scheduler_file=listing, timeout=60, set_as_default=False)
        stack.enter_context(client)
        for launcher in launchers:
            start(launcher, "dask_worker", client.scheduler.address, "--no-nanny", *worker_options)
        client.wait_for_workers(len(launchers), timeout=60)
        yield client
