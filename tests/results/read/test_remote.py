import json
import random
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

import spillmr
from spillmr.cli import inspection
from spillmr.errors import DamagedError
from spillmr.results.pages import Pages
from spillmr.results.read.verify import problems
from spillmr.system import tuning
from spillmr.system.objects import store
from tests.cloud import upload
from tests.running import run, write
from tests.support import cli

ROWS = 3000


class Numbered(spillmr.Job):
    columns = ("key", "number")
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        yield f"key {line}", int(line)


@pytest.fixture
def numbers(monkeypatch):
    monkeypatch.setattr(tuning, "PART_BLOCK", 200)
    return write("in.txt", "".join(f"{number}\n" for number in range(ROWS)))


@pytest.mark.parametrize(
    "options", [{}, {"partitioner": "range"}, {"output_format": "parquet"}], ids=str
)
def test_a_lookup_takes_a_few_requests_and_a_scan_none_for_a_block(bucket, proxy, numbers, options):
    run(Numbered, numbers, output=bucket, reducers=6, **options)
    proxy.requests.clear()
    result = spillmr.open_result(bucket)
    assert result.get("key 2345") == [2345]
    assert len(proxy.requests) == 7  # Two each for the log, the manifest and the part; its index.
    for read in (list, lambda r: r.top(), lambda r: list(problems(r)), lambda r: list(r.render())):
        proxy.requests.clear()
        read(result)
        assert len(proxy.requests) <= 2 * 6 + 1


def test_the_next_parts_are_asked_for_before_the_first_arrives(bucket, proxy, numbers):
    result = run(Numbered, numbers, output=bucket, reducers=4)
    together = threading.Barrier(4, timeout=30)

    def wait_for_the_others(request):
        if "/part-" in request.path:
            together.wait()

    proxy.choose_fault = wait_for_the_others
    assert len(list(result)) == ROWS and not together.broken


def test_pages_give_any_range_within_their_room(bucket, monkeypatch):
    monkeypatch.setattr(tuning, "RESULT_PAGE", (64, 64))
    rng = random.Random(0)
    objects = {name: rng.randbytes(size) for name, size in zip("abc", (640, 5, 1000), strict=True)}
    for name, data in objects.items():
        store.put(f"{bucket}/{name}", data)
    pages = Pages(bucket, [{name: range(len(data)) for name, data in objects.items()}], 2, 512)
    for name in rng.choices("abc", k=40):
        offset, size = rng.randrange(len(objects[name]) + 9), rng.choice([0, 1, 64, 150, 300])
        assert pages.read(name, offset, size) == objects[name][offset : offset + size]
        assert sum(len(page.data()) for page in pages._pages.values()) <= 512


def test_the_commands_read_a_remote_result_and_a_copied_one(bucket, numbers):
    run(Numbered, numbers, output="local")
    path = run(Numbered, numbers, output=f"{bucket}/out", reducers=3).path
    upload("local", f"{bucket}/copy")
    assert list(spillmr.open_result(f"{bucket}/copy/")) == list(spillmr.open_result("local"))
    assert list(problems(spillmr.open_result(f"{bucket}/copy"))) == []
    assert cli("diff", f"{bucket}/copy", f"{bucket}/out").stdout == ""
    assert cli("get", f"{bucket}/out", "key 7").stdout == "key 7\t7\n"
    figures = CliRunner().invoke(inspection.stats, [f"{bucket}/out", "--json"]).stdout
    assert json.loads(figures)["path"] == f"{path}/"
    assert f"{path}/\n" in cli("stats", f"{bucket}/out").stdout


def test_damage_is_found(bucket, numbers):
    result = run(Numbered, numbers, output=bucket, reducers=3)
    first, second, third = result.parts
    store.put(first, store.read(first).replace(b"key", b"kex", 1))
    store.put(second, store.read(second)[:-1])
    store.delete([third])
    store.put(f"{result.path}/extra", b"x")
    found = "\n".join(problems(result))
    expected = f"mismatch in {first}", f"{second} is truncated", f"{third} is missing", "is extra"
    assert all(each in found for each in expected)
    with pytest.raises(DamagedError):
        list(result)


LOOKS_UP = """
import spillmr

class LooksUp(spillmr.Job):
    table: str = ""

    def reducer(self, key, _):
        yield key, spillmr.open_result(self.table).get("key 1")[0]

    def mapper(self, path, line):
        yield line, None
"""


def test_kept_work_follows_a_remote_result_that_the_job_reads(bucket):
    write("job.py", LOOKS_UP), write("one.txt", "a")
    command = f"run job.py one.txt --table {bucket} -o out.tsv --incremental --verbose --workers 1"
    run(Numbered, write("in.txt", "1\n"), output=bucket)
    cli(*command.split())
    assert "nothing has changed" in cli(*command.split()).stderr
    run(Numbered, write("in.txt", "1\n1\n"), output=bucket, overwrite=True)
    assert f"not reused: {bucket} changed" in cli(*command.split()).stderr
    assert Path("out.tsv").read_text() == "a\t2\n"
