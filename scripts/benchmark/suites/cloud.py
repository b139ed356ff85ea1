"""Jobs that read and write S3, through a proxy that is slow or fails, against the same on a disk.

The server is Ceph's, which `scripts/ceph` starts unless `SPILLMR_TEST_S3` names one that it has.
It and the proxy share the cores with the job, so only ratios mean much. Each job is run once.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from unittest import mock

from benchmark.data import GB, MB, MILLION, Dataset
from benchmark.harness import MEMORY_MIB, MIB, Bench, Row, Verdict, Workload, python, spillmr
from benchmark.measure import SCRIPTS, Measurement, measure, output_of
from benchmark.outputs import digest, require_equal
from benchmark.proxy import Proxy

DELAY, SLOWDOWN_FLOOR, FAILURE_RATE = 0.05, 1.5, 0.05
_SAMPLING = 0.05
"""The share of a core that watches memory, in runs that are also timed."""
_BY_PAGE = ("aggregate", "--by", "page", "--sum", "bytes")
_ROWS_IN_A_GB = 31 * MILLION


@dataclass(frozen=True)
class Case:
    name: str
    job: tuple[str, ...]
    dataset: Dataset
    has_floor: bool = False
    has_remote_scratch: bool = False


SLOW = [
    Case("sort, 1 GB", ("sort",), Dataset("records", GB), has_floor=True),
    Case("aggregate, 1 GB of CSV", _BY_PAGE, Dataset("visits", _ROWS_IN_A_GB), has_floor=True),
    Case("sort, 1 GB, scratch in S3", ("sort",), Dataset("records", GB), True, True),
    Case("aggregate, 10M rows of Parquet", _BY_PAGE, Dataset("visits", 10 * MILLION, "parquet")),
    Case("aggregate, 1,000 small files", _BY_PAGE, Dataset("visits", MILLION, "files", 1000)),
    Case("sort, 200 MB, scratch in S3", ("sort",), Dataset("records", 200 * MB), False, True),
]
FAILING = [SLOW[-2], SLOW[-1]]


@contextmanager
def _server(bench: Bench) -> Iterator[str]:
    """Its address. Meanwhile the environment has dummy keys, and no others."""
    with ExitStack() as stack:
        if not (address := os.environ.get("SPILLMR_TEST_S3")):
            folder = bench.fresh("ceph")
            exports = shlex.split(output_of([SCRIPTS / "ceph", "start", folder]))
            stack.callback(output_of, [SCRIPTS / "ceph", "stop", folder])
            address = dict(each.partition("=")[::2] for each in exports)["SPILLMR_TEST_S3"]
        kept = {name: value for name, value in os.environ.items() if not _is_of_the_network(name)}
        ours = {
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(bench.work / "none"),
            "XDG_CACHE_HOME": str(bench.empty_directory("cache")),
        }
        stack.enter_context(mock.patch.dict(os.environ, kept | ours, clear=True))
        yield address


def _is_of_the_network(name: str) -> bool:
    return name.startswith("AWS_") or name.lower().endswith("_proxy")


class _Site:
    """A case's input in a bucket, and the result that it has on a disk."""

    def __init__(self, bench: Bench, case: Case) -> None:
        dataset = replace(case.dataset, size=bench.scaled(case.dataset.size))
        self._case, self.bucket = case, f"s3://bench-{os.urandom(4).hex()}"
        source, output = bench.input(dataset), bench.fresh("out")
        self.on_a_disk = self._run(str(source), str(output))
        self._expected = digest(spillmr("cat", output))
        shutil.rmtree(output)
        self._source = f"{self.bucket}/{dataset.name}"
        output_of(python("benchmark.bucket", "upload", source, self._source))

    def _run(self, source: str, output: str, *more: str) -> Measurement:
        options = "-o", output, "--memory", f"{MEMORY_MIB}M", *more
        return measure(spillmr("run", *self._case.job, source, *options), share=_SAMPLING)

    def through(self, proxy: Proxy) -> Measurement:
        output = f"{self.bucket}/out"
        scratch = ("--scratch", f"{self.bucket}/scratch") * self._case.has_remote_scratch
        with proxy, mock.patch.dict(os.environ, AWS_ENDPOINT_URL=proxy.url):
            measured = self._run(self._source, output, *scratch)
        require_equal({"on a disk": self._expected, "in S3": digest(spillmr("cat", output))})
        output_of(python("benchmark.bucket", "empty", output))
        return measured


def _slow(site: _Site, case: Case, address: str) -> Row:
    near, far = site.through(Proxy(address)), site.through(proxy := Proxy(address, DELAY))
    ratio, peak = far.seconds / near.seconds, max(near.peak_pss, far.peak_pss)
    cells = {
        "disk": f"{site.on_a_disk.seconds:.1f} s",
        "S3": f"{near.seconds:.1f} s",
        f"S3, {DELAY * 1000:.0f} ms away": f"{far.seconds:.1f} s ({ratio:.2f}x)",
        "requests": f"{len(proxy.requests):,}",
        "peak": f"{peak / MIB:.0f} MiB",
        "target": f"at most {SLOWDOWN_FLOOR}x" * case.has_floor,
    }
    verdict = Verdict.NONE
    if peak > MEMORY_MIB * MIB:
        verdict = Verdict.FAILED
    elif case.has_floor:
        verdict = Verdict.MET if ratio <= SLOWDOWN_FLOOR else Verdict.BELOW_FLOOR
    seconds = {"disk": site.on_a_disk.seconds, "near": near.seconds, "far": far.seconds}
    return Row(case.name, cells, verdict, seconds | {"peak_pss": peak})


def _failing(site: _Site, case: Case, address: str) -> Row:
    measured = site.through(proxy := Proxy(address, failure_rate=FAILURE_RATE))
    failed = sum(each.fault is not None for each in proxy.requests)
    cells = {
        "failed requests": f"{failed:,} of {len(proxy.requests):,}",
        "time": f"{measured.seconds:.1f} s",
        "target": "the right result",
    }
    verdict = Verdict.MET if measured.peak_pss <= MEMORY_MIB * MIB else Verdict.FAILED
    return Row(case.name, cells, verdict, {"seconds": measured.seconds, "failed": failed})


def through_a_proxy(bench: Bench) -> Iterator[Row]:
    if not (shutil.which("radosgw") or "SPILLMR_TEST_S3" in os.environ):
        yield Row("s3", notes=["skipped: Ceph's radosgw is not installed"])
        return
    failing = []
    with _server(bench) as address:
        for case in SLOW:
            site = _Site(bench, case)
            try:
                yield _slow(site, case, address)
                failing += [_failing(site, case, address)] if case in FAILING else []
            finally:
                output_of(python("benchmark.bucket", "empty", site.bucket))
    yield from failing


WORKLOADS = [Workload("s3", "S3 in and out, 50 ms away and with 5% failing", through_a_proxy)]
