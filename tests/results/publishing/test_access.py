"""Who can read a result is the same before and after `--overwrite`."""

import os
import struct
from pathlib import Path

import pytest

from spillmr.errors import OutputError
from spillmr.system import fs
from tests.running import run, write
from tests.unprivileged import cli_without

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
USER, GROUP, STRANGER = 12001, 12002, 12003
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def set_acl(path, name, user, may):
    """As `setfacl -m u:USER:MAY` on a file that only its owner could read."""
    entries = [(1, may | 6, -1), (2, may, user), (4, 0, -1), (16, may, -1), (32, 0, -1)]
    try:
        os.setxattr(path, name, b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))
    except OSError as error:
        pytest.skip(f"no ACLs here: {error}")


def access_of(path):
    status = os.stat(path)
    acls = {name: os.getxattr(path, name) for name in os.listxattr(path) if "acl" in name}
    return status.st_uid, status.st_gid, oct(status.st_mode), acls


def members(output):
    return [Path(output), *Path(output).rglob("*")]


def accesses(output):
    return {str(path.relative_to(output)): access_of(path) for path in members(output)}


def publish(output="out", text="a b c", **options):
    run("wordcount", write("in.txt", text), output=output, overwrite=True, **options)


def close_to_others(path):
    path.chmod(0o750 if path.is_dir() else 0o440)


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give files away")
    os.chown(path, USER, GROUP)
    path.chmod(0o2750 if path.is_dir() else 0o640)


def share_by_acl(path):
    set_acl(path, ACCESS, USER, 5 if path.is_dir() else 4)
    if path.is_dir():
        set_acl(path, DEFAULT, STRANGER, 5)


def change_the_surroundings(path):
    set_acl(".", DEFAULT, STRANGER, 5)


@pytest.mark.parametrize("options", [{}, {"incremental": True}], ids=str)
@pytest.mark.parametrize("output", ["out", "out.csv"])
@pytest.mark.parametrize(
    "change", [close_to_others, give_away, share_by_acl, change_the_surroundings]
)
def test_every_file_keeps_its_owner_group_mode_and_acls(change, output, options):
    publish(output, **options)
    for path in members(output):
        change(path)
    before, inode = accesses(output), os.stat(output).st_ino
    umask = os.umask(0o077)
    try:
        publish(output, "d e f g", **options)
    finally:
        os.umask(umask)
    assert accesses(output) == before and os.stat(output).st_ino != inode


def test_added_files_follow_the_most_private_part():
    publish()
    os.chmod("out/part-00001.tsv", 0o600)
    os.chmod("out/_index/part-00000.idx", 0o640)
    before = accesses("out")
    publish(text=b"a\n\xff\n", reducers=3, max_errors=1)
    assert accesses("out") == before | {
        "part-00002.tsv": before["part-00001.tsv"],
        "_skipped.jsonl": before["part-00001.tsv"],
        "_index/part-00002.idx": before["_index/part-00000.idx"],
    }


def test_the_new_result_is_out_of_reach_until_it_has_the_old_access(monkeypatch):
    publish()
    for path in members("out"):
        close_to_others(path)
    before, seen = accesses("out"), []

    def exchange(staged, output, real=fs.exchange):
        seen.append((accesses(staged), Path(staged).parent.stat().st_mode & 0o777))
        return real(staged, output)

    monkeypatch.setattr(fs, "exchange", exchange)
    publish()
    assert seen == [(before, 0o700)]


def test_an_empty_directory_gives_what_it_would_to_files_made_in_it():
    os.mkdir("out")
    if os.geteuid() == 0:
        give_away(Path("out"))
    set_acl("out", DEFAULT, STRANGER, 5)
    file, folder = Path(write("out/file", "")), Path("out/folder")
    folder.mkdir()
    expected = {False: access_of(file), True: access_of(folder)}
    file.unlink(), folder.rmdir()
    publish()
    assert all(access_of(path) == expected[path.is_dir()] for path in members("out")[1:])


def can_read(output, user, group):
    """Asks the kernel, from a process with those ids."""
    files = [str(path) for path in members(output) if path.is_file()]
    os.chmod(".", 0o755)
    if not (child := os.fork()):
        try:
            os.setgroups([]), os.setgid(group), os.setuid(user)
            os._exit(sum(os.access(path, os.R_OK) for path in files))
        finally:
            os._exit(99)
    readable = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: False, len(files): True}[readable]


@needs_root
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("output", ["out", "out.csv"])
def test_without_the_right_to_chown_the_same_people_can_read(output):
    set_acl(write("probe", ""), ACCESS, USER, 4)
    publish(output)
    for path in members(output):
        give_away(path)
    people = [(USER, STRANGER), (STRANGER, GROUP), (STRANGER, os.getgid()), (STRANGER, STRANGER)]
    for _ in range(3):
        assert [can_read(output, *ids) for ids in people] == [True, True, False, False]
        cli_without("chown")("run", "wordcount", "in.txt", "-o", output, "--overwrite")
        assert os.stat(output).st_uid == 0


@needs_root
def test_a_group_that_cannot_be_kept_in_any_way_is_an_error(monkeypatch):
    def refuse(*_):
        raise PermissionError

    publish("out.csv")
    give_away(Path("out.csv"))
    before = Path("out.csv").read_text()
    monkeypatch.setattr(os, "chown", refuse)
    monkeypatch.setattr(os, "setxattr", refuse)
    with pytest.raises(OutputError, match=f"is for group {GROUP}"):
        publish("out.csv", "new")
    assert Path("out.csv").read_text() == before
