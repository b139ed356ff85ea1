"""Files on a web server, whatever that can do; and the secrets in their URLs."""

import base64
import gzip
import os
import re
import socket
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path

import pytest

from scripts.benchmark.proxy import Proxy
from spillmr.errors import InputError, UsageError
from spillmr.system import tuning
from spillmr.system.objects import store
from spillmr.system.objects.urls import shown
from tests.cloud import KEY, SECRET
from tests.inputs.support import Records, records
from tests.running import rows_of, run, write, write_table
from tests.support import cli

MARKER = "S3CR3TMARK"
ROWS = [(n % 7, n) for n in range(500)]
SERVERS = ["ranges", "ranges and dates", "no ranges", "no length", "no version"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (name, _, query) = self.server, self.path[1:].partition("?")
        password = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        if name == "moved":
            return self._reply(302, {"Location": f"/{query}"})
        if name.startswith("private") and f"{MARKER}-good" not in query + password:
            return self._reply(403, body=self.path.encode())
        if not (
            path := Path("served", name + query.removeprefix("id") * query.startswith("id"))
        ).exists():
            return self._reply(404)
        data, kind, headers = path.read_bytes(), server.kind, {}
        if kind in ("ranges", "no ranges"):
            headers["ETag"] = f'"{path.stat().st_mtime_ns}"'
        elif kind == "ranges and dates":
            headers["Last-Modified"] = self.date_time_string(path.stat().st_mtime)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted or kind in ("no ranges", "no length"):
            return self._reply(200, headers, data)
        if not (part := data[(start := int(wanted[1])) : int(wanted[2]) + 1]):
            return self._reply(416)
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return self._reply(206, headers, part)

    def _reply(self, status, headers=(), body=b""):
        self.send_response_only(status)
        for name in headers:
            self.send_header(name, headers[name])
        if self.server.kind != "no length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    """It serves the folder `served`."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    os.mkdir("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.kind, running.url = "ranges", f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("kind", SERVERS)
def test_every_kind_of_server(server, kind):
    server.kind = kind
    write(
        "served/t.csv.gz", gzip.compress(Path(write_table("served/t.csv", "kv", ROWS)).read_bytes())
    )
    write_table("served/t.parquet", "kv", ROWS)
    options = {"params": {"by": "k", "sum": "v"}, "split_size": 1024}
    for name in ("t.csv", "t.csv.gz", "t.parquet"):
        expected = rows_of("aggregate", f"served/{name}", **options)
        assert rows_of("aggregate", f"{server.url}/{name}?signature=a", **options) == expected
    write("served/empty", "")
    assert records(f"{server.url}/empty", f"{server.url}/moved?t.csv") == records("served/t.csv")


@pytest.mark.parametrize("kind", ["ranges", "no ranges"])
def test_failing_requests_change_nothing(server, kind, monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_BACKOFF_SECONDS", 0.001)
    server.kind, names = kind, [write(f"served/{n}", f"{n} words\n" * 300)[7:] for n in range(12)]
    with Proxy(server.url, failure_rate=0.3, seed=1) as proxy:
        assert records([f"{proxy.url}/{name}" for name in names]) == records("served")
    assert sum(each.fault is not None for each in proxy.requests) > 3


@pytest.mark.parametrize("kind", ["ranges", "ranges and dates"])
def test_a_file_that_changes_fails_the_job(server, kind):
    server.kind = kind
    write("served/a", "one\n")

    class Meddling(Records):
        def prepare(self, files, options):
            os.utime(write("served/a", "two\n"), (1, 1))

    with pytest.raises(InputError, match="/a was replaced while the job was running"):
        run(Meddling, f"{server.url}/a")


@pytest.mark.parametrize("kind", ["ranges", "no ranges"])
def test_incremental_tells_urls_by_their_queries(server, kind):
    server.kind = kind
    for name, text in (("a=1", "one\n"), ("a=2", "two\n")):
        os.utime(write(f"served/{name}", text), (1, 1))
    options = {"output": "out", "incremental": True, "overwrite": True}
    with Proxy(server.url) as proxy:
        urls = [f"{proxy.url}/a?id={number}" for number in (1, 2)]
        assert list(run("wordcount", urls[0], **options)) == [("one", 1)]
        assert list(run("wordcount", urls[1], **options)) == [("two", 1)]
        proxy.requests.clear()
        assert list(run("wordcount", urls[1], **options)) == [("two", 1)]
        assert {each.range for each in proxy.requests} == {"bytes=0-0"}
        assert list(run("wordcount", urls, **options)) == [("one", 1), ("two", 1)]


def test_workers_that_are_not_forked_are_given_the_whole_url(server):
    write("served/private", "word\n")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = run("wordcount", f"{server.url}/private?key={MARKER}-good", scheduler=pool)
    assert list(result) == [("word", 1)]


JOB = """
import spillmr

class Job(spillmr.Job):
    def mapper(self, path, line):
        if line == "bad":
            raise spillmr.BadRecord("no good")
        yield path, 1 / len(line)
"""


def test_no_secret_is_in_anything_that_a_run_leaves_or_prints(server, bucket, tmp_path_factory):
    write("job.py", JOB)
    write("served/private.txt", "fine\n" * 400 + "bad\n")
    write("served/private2.txt", "\n")
    signed = f"{server.url}/private.txt?signature={MARKER}-good"
    with_password = server.url.replace("//", f"//user:{MARKER}-good@") + "/private.txt"
    inputs = ("run", "job.py", signed, with_password, "--split-size", "1K")
    kept = ("--incremental", "--max-errors", 2, "--verbose")
    runs = [
        cli(*inputs, "--explain"),
        cli(*inputs, *kept, "-o", "out"),
        cli(*inputs, *kept, "-o", f"{bucket}/out", "--scratch", f"{bucket}/scratch"),
        cli("run", "job.py", signed.replace(".txt", "2.txt"), "-o", "failed", "--resume", code=1),
        cli("stats", "out", signed, code=2),
    ]
    assert f"{server.url}/private.txt" in Path("out/_skipped.jsonl").read_text()
    assert "ZeroDivisionError" in runs[3].stderr
    found = [(each.stdout + each.stderr).encode() for each in runs]
    found += (store.read(each.url) for each in store.listing(bucket))
    files = [*Path().rglob("*"), *Path(os.environ["XDG_CACHE_HOME"]).rglob("*")]
    found += (each.read_bytes() for each in files if each.is_file())
    assert sum(b"private.txt" in each for each in found) > 8
    for secret in (MARKER, KEY, SECRET):
        assert not any(secret.encode() in each for each in found)


def whole_story(error):
    """With every error behind it, even those that a traceback would hide."""
    text = ""
    while error:
        text += "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))
        error = error.__context__
    return text


def test_no_secret_is_in_a_failure(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{unused.getsockname()[1]}"
        failures = {
            f"{server.url}/private?key={MARKER}": "/private: the server answered 403 Forbidden",
            f"{server.url}/no such\nfile?key={MARKER}": "404 Not Found",
            f"{nobody}/a?key={MARKER}": "Connection refused",
            f"{server.url.replace('http', 'https')}/a?key={MARKER}": "cannot read https://127",
            f"http://user:{MARKER}/{MARKER}@127.0.0.1/a": "127.0.0.1/a: it is not a valid URL",
            f"ftp://user:{MARKER}@127.0.0.1/a?{MARKER}": "ftp://127.0.0.1/a is a URL",
            Path(f"{server.url}/a?key={MARKER}"): "is a URL",
        }
        for url, problem in failures.items():
            with pytest.raises((InputError, UsageError), match=problem) as raised:
                records(url)
            assert MARKER not in whole_story(raised.value)
    with pytest.raises(UsageError, match=f"no job named '{server.url}/a'"):
        run(f"{server.url}/a?key={MARKER}")


def test_keys_in_a_stores_url_are_refused(bucket):
    url = bucket.replace("//", f"//key:{MARKER}/x@") + "/a"
    with pytest.raises(UsageError, match=f"^{bucket}/a: credentials go in the environment"):
        records(url)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://u:p@w@host:8/a@b?q=@#f", "https://host:8/a@b"),
        ("https://[::1]:8/a:b@c", "https://[::1]:8/a:b@c"),
        ("https://u:p?#/@host/a", "https://host/a"),
        ("https://me@mail.com:p/w@host/a", "https://host/a"),
        ("https://u:p/w@x@host/a", "https://host/a"),
        ("s3://bucket/a:b@c?d#e", "s3://bucket/a:b@c?d#e"),
        ("local/a?b", "local/a?b"),
    ],
)
def test_what_is_shown_of_a_url(url, expected):
    assert shown(url) == expected


def test_the_web_needs_no_extra_and_a_store_says_which(server, bucket):
    write("served/a", "word\n")
    write("hidden/obstore.py", "raise ModuleNotFoundError(name='obstore')")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([os.path.abspath("hidden"), *sys.path])}
    assert cli("run", "wordcount", f"{server.url}/a", env=variables).stdout == "word\t1\n"
    failed = cli("run", "wordcount", bucket, env=variables, code=2)
    assert "pip install 'spillmr[cloud]'" in failed.stderr
