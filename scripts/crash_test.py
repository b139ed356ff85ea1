"""Kill spillmr at random moments, resume it, and check that nothing is ever wrong or left behind.

    python scripts/crash_test.py [--kills 200] [--seed 0] [--s3]

Each round changes the input under an existing result, kills up to four runs with SIGKILL (the main
process or a worker), and lets a last one finish. All the while a thread reads the output, which
must be the old result or the new one. The expected results are computed here, in plain Python.
The seed fixes the inputs and the choice of moments; the system's scheduling adds its own chance.
Linux only: workers are found in /proc.

With --s3 the output lies in a new bucket on the server that `scripts/ceph` started, and a proxy
kills the main process at one of its requests, most often one between the first part and the end.
"""

import argparse
import contextlib
import gzip
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

FILES = 4
LINES_IN_A_FILE = 1500
ORPHAN_SECONDS = 10
HANG_SECONDS = 300

PIPELINE = """
import spillmr

class Words(spillmr.Job):
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        for word in line.split():
            yield word, 1

class WordsByCount(spillmr.Job):
    def mapper(self, word, count):
        yield count, word

    def reducer(self, count, words):
        yield count, len(list(words))

job = spillmr.Pipeline(Words(), WordsByCount())
"""


class Failure(Exception):
    """A promise was broken."""


def as_rows(counts: Counter) -> list[str]:
    return sorted(f"{key}\t{count}" for key, count in counts.items())


def word_counts(lines: list[str]) -> list[str]:
    return as_rows(Counter(" ".join(lines).split()))


def words_by_count(lines: list[str]) -> list[str]:
    return as_rows(Counter(Counter(" ".join(lines).split()).values()))


@dataclass(frozen=True)
class Scenario:
    name: str
    arguments: str
    expected: Callable[[list[str]], list[str]]
    output: str = "out"
    compressed: bool = False
    ordered: bool = False
    """Whether the parts, one after the other, must be in the expected order."""
    resumes: bool = True


SCENARIOS = [
    Scenario("wordcount", "wordcount --overwrite", word_counts),
    Scenario("pipeline", "pipeline.py --overwrite", words_by_count),
    Scenario("incremental", "wordcount --incremental", word_counts),
    Scenario("sort", "sort --overwrite --scratch scratch", sorted, ordered=True),
    Scenario("one file", "sort --overwrite", sorted, "out.txt", ordered=True),
    Scenario("gzip", "wordcount --overwrite", word_counts, compressed=True),
]
S3_SCENARIOS = [
    Scenario("resumed", "wordcount --overwrite", word_counts),
    Scenario(
        "parquet", "wordcount --overwrite --output-format parquet", word_counts, resumes=False
    ),
    Scenario("incremental", "wordcount --incremental", word_counts),
    Scenario("sort", "sort --overwrite", sorted, ordered=True),
    Scenario("folders", "wordcount --overwrite --partition-by count", word_counts, resumes=False),
    Scenario("one file", "sort --overwrite", sorted, "out.txt.gz", ordered=True),
]


def children_of(parent: int) -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
            state, its_parent = rest.split()[:2]
            is_guard = name.endswith("(sh")
            if int(its_parent) == parent and state != "Z" and not is_guard:
                children.append(int(pid))
    return sorted(children)


def follow_log(run: subprocess.Popen[str], lines: int) -> str:
    """Read that many lines, or until the last phase ends. Returns what the run is doing then."""
    assert run.stderr
    phase = "start-up"
    for line in islice(run.stderr, lines):
        if started := re.search(r"(\w+): started$", line):
            phase = started[1]
        elif re.search(r"(\d|WordsByCount) reduce: \d+ tasks run", line):
            return "publishing"
    return phase


def snapshot(output: Path) -> list[str] | None:
    """The result's lines at one instant; None if it was replaced while they were read."""
    if output.suffix:
        return output.read_text().splitlines()
    held = os.open(output, os.O_RDONLY)  # So that no other directory can take its inode.
    try:
        try:
            (output / "_SUCCESS").stat()
            (output / "_manifest.json").stat()
            lines = "".join(part.read_text() for part in sorted(output.glob("part-*"))).splitlines()
        except FileNotFoundError as error:
            lines = [f"missing: {error.filename}"]
        return lines if os.path.samestat(os.fstat(held), output.stat()) else None
    finally:
        os.close(held)


class Site:
    """One scenario's directory, with its input and its result."""

    PAUSE = 0.05
    """Between two readings."""

    def __init__(self, scenario: Scenario, path: Path, rng: random.Random, tally: Counter) -> None:
        self._scenario, self._path, self._rng, self._tally = scenario, path, rng, tally
        self._output = self._place_of(scenario.output)
        self._files: dict[int, list[str]] = {}
        self._words = ["".join(rng.choices("abcdefgh", k=4)) for _ in range(2000)]
        (path / "in").mkdir(parents=True)
        (path / "pipeline.py").write_text(PIPELINE)
        for number in range(FILES):
            self._write_input(number)
        self._log_lines = self._run_to_the_end()
        self._check(self._expected())

    def _place_of(self, output: str) -> Any:
        return self._path / output

    def _snapshot(self) -> list[str] | None:
        return snapshot(self._output)

    def _environment(self) -> dict[str, str]:
        return dict(os.environ)

    def _write_input(self, number: int) -> None:
        lines = [" ".join(self._rng.choices(self._words, k=6)) for _ in range(LINES_IN_A_FILE)]
        self._files[number] = lines
        data = "".join(line + "\n" for line in lines).encode()
        if self._scenario.compressed:
            (self._path / f"in/{number}.gz").write_bytes(gzip.compress(data))
        else:
            (self._path / f"in/{number}").write_bytes(data)

    def _expected(self) -> list[str]:
        return self._scenario.expected([line for lines in self._files.values() for line in lines])

    def round(self, kills: int) -> None:
        old = self._expected()
        for number in self._rng.sample(range(FILES), FILES - 1):
            self._write_input(number)
        new = self._expected()
        with self._watching(old, new):
            finished = False
            while kills and not finished:
                finished = self._run_and_kill()
                self._check(old, new)
                kills -= 1
            if not finished:
                self._run_to_the_end()
        self._check(new)
        self._check_nothing_is_left()

    @contextlib.contextmanager
    def _started(self) -> Iterator[subprocess.Popen[str]]:
        job, *options = self._scenario.arguments.split()
        command = [sys.executable, "-m", "spillmr", "run", job, "in", "-o", self._output]
        shared = "--verbose --workers 2 --reducers 3 --split-size 24K --memory 512M"
        command += [*options, *shared.split(), *["--resume"] * self._scenario.resumes]
        with subprocess.Popen(
            command, cwd=self._path, env=self._environment(), stderr=subprocess.PIPE, text=True
        ) as run:
            watchdog = threading.Timer(HANG_SECONDS, run.terminate)
            watchdog.start()
            try:
                yield run
            finally:
                watchdog.cancel()
                run.kill()

    def _run_to_the_end(self) -> int:
        """Returns the number of lines that the run logged."""
        with self._started() as run:
            log = run.communicate()[1]
        if run.returncode:
            raise Failure(f"a run that nothing killed exited {run.returncode}:\n{log}")
        return len(log.splitlines())

    def _run_and_kill(self) -> bool:
        """Kill a moment after a random line of the log. Returns whether the run still finished."""
        rng = self._rng
        lines, delay = rng.randrange(self._log_lines), rng.expovariate(300)
        if rng.random() < 0.15:  # Publishing is brief and matters most, so it gets extra kills.
            lines = sys.maxsize
        at_a_worker, choice = rng.random() < 0.4, rng.random()
        with self._started() as run:
            phase = follow_log(run, lines)
            time.sleep(delay if lines else choice / 2)
            workers = children_of(run.pid) if at_a_worker else []
            victim = workers[int(choice * len(workers))] if workers else run.pid
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)
                self._tally[f"kills of a worker during {phase}"] += bool(workers)
            log = self._wait_for_all(run)
        if run.returncode == -signal.SIGKILL and not workers:
            self._tally[f"kills of the main process during {phase}"] += 1
        elif run.returncode:
            raise Failure(f"the run exited {run.returncode}:\n{log}")
        return run.returncode == 0

    def _wait_for_all(self, run: subprocess.Popen[str]) -> str:
        """Workers share the main process's standard error, so it closes when the last one ends."""
        run.wait()
        try:
            return run.communicate(timeout=ORPHAN_SECONDS)[1]
        except subprocess.TimeoutExpired:
            raise Failure("a worker outlived the main process") from None

    def _check(self, *allowed: list[str]) -> None:
        try:
            lines = self._snapshot()
        except FileNotFoundError:
            raise Failure("there was no result") from None
        if lines is not None:
            self._tally["readings of the output"] += 1
            if (lines if self._scenario.ordered else sorted(lines)) not in allowed:
                raise Failure(f"a wrong or partial result of {len(lines)} lines: {lines[:3]}")

    @contextlib.contextmanager
    def _watching(self, *allowed: list[str]) -> Iterator[None]:
        done, failures = threading.Event(), []

        def watch() -> None:
            try:
                while not done.wait(self.PAUSE):
                    self._check(*allowed)
            except Exception as failure:
                failures.append(failure)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        if failures:
            raise failures[0]

    def _check_nothing_is_left(self) -> None:
        left = [*self._path.glob(".spillmr/**/*"), *self._path.glob("scratch/**/*")]
        if "--incremental" in self._scenario.arguments:
            # A workspace, its four files and two directories; each task's spill and any sample.
            tasks = sum(-(-file.stat().st_size // (24 << 10)) for file in self._path.glob("in/*"))
            if len(left) in (7 + tasks, 7 + 2 * tasks):
                return
        if left:
            raise Failure(f"scratch was left: {[str(path) for path in left]}")


class S3Site(Site):
    """The runs go through the proxy, and the readings straight to the server."""

    PAUSE = 0.3

    def __init__(self, bucket: str, proxy: Any, *others: Any) -> None:
        self._bucket, self._proxy = bucket, proxy
        super().__init__(*others)

    def _place_of(self, output: str) -> str:
        return f"{self._bucket}/{self._path.name}/{output}"

    def _environment(self) -> dict[str, str]:
        cache = str(self._path / "cache")
        return os.environ | {"AWS_ENDPOINT_URL": self._proxy.url, "XDG_CACHE_HOME": cache}

    def _snapshot(self) -> list[str]:
        import spillmr
        from spillmr.system.objects import store

        if self._output.endswith(".gz"):
            return gzip.decompress(store.read(self._output)).decode().splitlines()
        result = spillmr.open_result(self._output)
        found = {each.url for each in store.listing(result.path) if "/_index/" not in each.url}
        if found != {*result.parts, f"{result.path}/_manifest.json", f"{result.path}/_SUCCESS"}:
            raise Failure(f"another tool would find these: {sorted(found)}")
        return b"".join(result.render()).decode().splitlines()

    def _run_to_the_end(self) -> int:
        self._proxy.requests.clear()
        lines = super()._run_to_the_end()
        steps = list(map(step_of, self._proxy.requests))
        if "a part" in steps or "the file" in steps:
            self._requests = len(steps)
            self._window = len(steps) - steps.index("a part") if "a part" in steps else 0
        return lines

    def _run_and_kill(self) -> bool:
        """Kill as a request is on its way, which then arrives or does not."""
        rng, killed_at, counting = self._rng, [], threading.Lock()
        is_open = rng.random() < 0.15 or not self._window
        left = rng.randrange(self._requests if is_open else self._window)
        fault = rng.choice([None, "drop request"])

        def count_down(request: Any) -> str | None:
            nonlocal is_open, left
            with counting:
                is_open |= step_of(request) == "a part"
                left -= is_open
                if left >= 0 or not is_open or killed_at:
                    return None
                killed_at.append(step_of(request))
            run.kill()
            return fault

        with self._started() as run:
            self._proxy.choose_fault = count_down
            log = self._wait_for_all(run)
        self._proxy.choose_fault = lambda request: None
        if run.returncode == -signal.SIGKILL and killed_at:
            self._tally[f"kills at the request for {killed_at[0]}"] += 1
        elif run.returncode:
            raise Failure(f"the run exited {run.returncode}:\n{log}")
        return run.returncode == 0

    def _check_nothing_is_left(self) -> None:
        from spillmr.system.objects import store

        found = (re.search(r"/run-[^/]+", each.url) for each in store.listing(self._output))
        if len(generations := {each[0] for each in found if each}) > 2:
            raise Failure(f"more than two generations were left: {sorted(generations)}")


def step_of(request: Any) -> str:
    if request.method != "PUT":
        return "a deletion" if request.method in ("POST", "DELETE") else "a listing or a read"
    steps = {
        "/lock-": "the lock's next entry",
        "/alive-": "a heartbeat",
        "/part-": "a part",
        "/run-": "the manifest",
    }
    return next((step for sign, step in steps.items() if sign in request.path), "the file")


@contextlib.contextmanager
def s3_sites() -> Iterator[Callable[..., Site]]:
    import botocore.session
    from benchmark.proxy import Proxy

    from spillmr.system.objects import store

    if not (server := os.environ.get("SPILLMR_TEST_S3")):
        sys.exit('--s3 needs a server: eval "$(scripts/ceph start FOLDER)"')
    client = botocore.session.Session().create_client("s3", endpoint_url=server)
    client.create_bucket(Bucket=(name := f"crash-{os.urandom(6).hex()}"))
    try:
        with Proxy(server) as proxy:
            yield partial(S3Site, f"s3://{name}", proxy)
    finally:
        store.delete(each.url for each in store.listing(f"s3://{name}"))


def kills_in(tally: Counter) -> int:
    return sum(count for what, count in tally.items() if what.startswith("kills"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--s3", action="store_true")
    arguments = parser.parse_args()
    scenarios = S3_SCENARIOS if arguments.s3 else SCENARIOS
    making = s3_sites() if arguments.s3 else contextlib.nullcontext(Site)
    tally: Counter[str] = Counter()
    sites: dict[Scenario, Site] = {}
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as directory, making as new_site:
        while (left := arguments.kills - kills_in(tally)) > 0:
            scenario = scenarios[(arguments.seed + tally["rounds"]) % len(scenarios)]
            rng = random.Random(f"{arguments.seed} {tally['rounds']}")
            tally["rounds"] += 1
            try:
                if scenario not in sites:
                    sites[scenario] = new_site(scenario, Path(directory, scenario.name), rng, tally)
                sites[scenario].round(min(rng.randint(1, 4), left))
            except Failure as failure:
                print(f"FAILED in round {tally['rounds']} ({scenario.name}): {failure}")
                return 1
            print(f"{kills_in(tally)} kills so far ({scenario.name})", file=sys.stderr)
    for what, count in sorted((+tally).items()):
        print(f"{count:7,}  {what}")
    seconds = time.monotonic() - began
    print(f"{kills_in(tally)} kills in {seconds:.0f} s: no wrong result, orphan or leaked scratch")
    return 0


if __name__ == "__main__":
    sys.exit(main())
