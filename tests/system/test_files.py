"""The file-system interface is whole: nothing goes around it, and a second form of it works."""

import ast
import errno
import gzip
import os
from pathlib import Path

import pytest

import spillmr
from spillmr.builtins import Aggregate
from spillmr.errors import DamagedError, InputError
from spillmr.results.generation import version_of_result
from spillmr.results.read.verify import problems
from spillmr.system import files
from tests.inputs.support import records
from tests.running import rows_of, run, write, write_table
from tests.support import ROOT
from tests.system.memory_files import MemoryFiles

STORE = "/no-such-disk/store"
READERS = ["inputs/**/*.py", "results/read/*.py", "results/generation.py", "results/manifest.py"]
IN_SCRATCH = {
    "inputs/formats/parquet/unpacking.py": {"tempfile.NamedTemporaryFile", "os.pread", "mmap.mmap"},
}
"""They read back what they wrote themselves, which is neither an input nor a result."""
HANDED_A_PATH = {"inputs/streams.py": {"pa.OSFile"}}
"""Arrow reads the `local_path` that the interface gives."""

DIRECT = ("os.", "glob.", "shutil.", "tempfile.", "fcntl.", "stat.", "pyarrow.fs.", "pa.fs.")
DIRECT += ("spillmr.system.local_files.", "fs.read_range", "fs.checksum", "mmap.mmap")
DIRECT += ("io.open", "io.FileIO", "gzip.open", "bz2.open", "lzma.open", "codecs.open")
DIRECT += ("pa.OSFile", "pa.memory_map", "pa.input_stream", "pq.read_table")
ONLY_NAMES = {
    "os.sep",
    "os.curdir",
    "os.getcwd",
    "os.fspath",
    "os.PathLike",
    "os.path",
    "glob.has_magic",
}
ONLY_NAMES |= {f"os.path.{name}" for name in ("join", "basename", "dirname", "splitext", "abspath")}
ONLY_NAMES |= {"os.path.split", "os.path.commonprefix"}
PATH_METHODS = {"read_bytes", "read_text", "iterdir", "glob", "rglob", "exists", "is_dir", "stat"}


def direct_uses(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute | ast.Name):
            names.add(ast.unparse(node))
    return {
        name
        for name in names - ONLY_NAMES
        if name == "open"
        or name.startswith(DIRECT)
        or ("." in name and name.rpartition(".")[2] in PATH_METHODS)
    }


def test_no_reader_goes_around_the_interface():
    package = ROOT / "spillmr"
    found = {
        str(path.relative_to(package)): uses
        for pattern in READERS
        for path in package.glob(pattern)
        if (uses := direct_uses(path.read_text()))
    }
    assert found == IN_SCRATCH | HANDED_A_PATH


@pytest.mark.parametrize(
    "source", ["open(p)", "os.path.isdir(p)", "from os import scandir", "Path(p).read_text()"]
)
def test_a_way_around_it_is_noticed(source):
    assert direct_uses(source)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setitem(files.MOUNTED, STORE, memory := MemoryFiles())
    return memory


@pytest.mark.parametrize("argument", ["/logs", "/**/*.log*", "/*/"])
def test_folders_and_globs_are_listed_in_order_and_read(store, tiny_buffers, argument):
    lines = [f"line {n}" for n in range(9000)]
    store.put(f"{STORE}/logs/10.log.gz", gzip.compress("\n".join(lines[:500]).encode()))
    store.put(f"{STORE}/logs/9.log", "\n".join(lines).encode())
    store.put(f"{STORE}/logs/_hidden.log", b"no\n")
    store.put(f"{STORE}/logs/old/1.log", b"last\n")
    found = records(STORE + argument, recursive=True, split_size="30K")
    assert found == [*lines, *lines[:500], "last"]


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_table_is_read(store, name):
    write_table(name, ["k", "n"], [(f"k{n % 2}", n) for n in range(200)])
    store.put(f"{STORE}/{name}", Path(name).read_bytes())
    job = Aggregate(by="k", sum="n")
    assert rows_of(job, f"{STORE}/{name}", split_size="1K") == [("k0", 9900), ("k1", 10000)]


class Copy(spillmr.Job):
    pass


@pytest.mark.parametrize("output_format", ["tsv", "jsonl", "parquet"])
def test_a_result_is_read_in_every_way_and_across_a_replacement(store, output_format):
    run("wordcount", write("old.txt", "b a c b d"), output="old", output_format=output_format)
    run("wordcount", write("new.txt", "new"), output="new")
    store.upload("old", out := f"{STORE}/out")
    pairs, version = [("a", 1), ("b", 2), ("c", 1), ("d", 1)], version_of_result(out)
    assert list(run(Copy, out)) == pairs
    result = spillmr.open_result(out)
    store.upload("new", out)
    assert list(result) == pairs and result.get("b") == [2] and result.top(1) == [("b", 2)]
    assert b"".join(result.render("tsv")) == b"a\t1\nb\t2\nc\t1\nd\t1\n"
    assert list(problems(result)) == []
    assert list(spillmr.open_result(out)) == [("new", 1)]
    assert version_of_result(out) != version


def test_versions_decide_what_is_reused(store):
    def night():
        result = run("wordcount", STORE + "/logs", output="out", overwrite=True, incremental=True)
        return dict(result), result.stats["map"]["tasks_reused"]

    store.put(f"{STORE}/logs/1", b"one\n")
    store.put(f"{STORE}/logs/2", b"two\n")
    assert night() == ({"one": 1, "two": 1}, 0)
    store.put(f"{STORE}/logs/2", b"six\n")
    assert night() == ({"one": 1, "six": 1}, 1)


def test_a_change_during_the_run_fails_it(store):
    class Meddling(spillmr.Job):
        def mapper(self, path, line):
            store.put(path, b"new\n")
            yield line, 1

    store.put(f"{STORE}/t", b"old\n")
    with pytest.raises(InputError, match=f"{STORE}/t was replaced while"):
        run(Meddling, f"{STORE}/t")


def test_a_store_s_faults_name_the_file(store):
    store.upload(run("wordcount", write("t", "a"), output="out", reducers=1), f"{STORE}/out")
    store.put(f"{STORE}/t", b"a\n")
    for name in ("t", "out/part-00000.tsv"):
        store.stored[f"{STORE}/{name}"].fault = OSError(errno.EIO, "It broke")
    with pytest.raises(InputError, match=f"cannot read {STORE}/t: It broke"):
        records(f"{STORE}/t")
    with pytest.raises(DamagedError, match=f"cannot read {STORE}/out/part-00000.tsv: It broke"):
        list(spillmr.open_result(f"{STORE}/out"))


@pytest.mark.parametrize("seconds", [-1e8, 0, 1e9])
def test_a_local_version_tells_how_a_file_changed(seconds):
    def change():
        return files.LOCAL.status("t").change_since(version)

    os.utime(write("t", "old"), (seconds, seconds))
    version = files.LOCAL.status("t").version
    assert version and change() is None
    while change() is None:  # Until the file system's clock has moved.
        os.chmod("t", 0o600)
    assert change() == "relabelled"
    write("t", "new")
    assert change() == "written"
    os.rename(write("u", "old"), "t")
    assert change() == "replaced"


@pytest.mark.parametrize(("name", "edited"), [("out", "out/_SUCCESS"), ("out.tsv", "out.tsv")])
def test_a_result_s_version_survives_a_move_but_not_an_edit(name, edited):
    run("wordcount", write("t", "a"), output=name)
    version = version_of_result(name)
    os.rename(name, "moved")
    assert version_of_result(name) is None and version_of_result("moved") == version
    os.rename("moved", name)
    write(edited, "edited")
    assert version_of_result(name) != version
