import os
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from scripts.benchmark.proxy import FAULTS
from spillmr.system import objects, tuning
from spillmr.system.objects import buckets, helper, store


@pytest.fixture(params=["here", "in the helper"])
def anywhere(request, monkeypatch):
    if request.param == "in the helper":
        monkeypatch.setattr(objects, "forking_process", os.getpid())
        monkeypatch.setattr(helper, "_state", helper._State(must_delegate=False))


def fail_once(proxy, fault, is_chosen=lambda request: True):
    faults = [fault]
    proxy.choose_fault = lambda request: faults.pop() if faults and is_chosen(request) else None
    return faults


def test_objects_are_written_read_listed_and_deleted(bucket, anywhere):
    names = ["logs/a b+c%2F=é?#*.txt", "logs/deep/er", "logs/empty", "logs2/c"]
    for name in names:
        store.put(f"{bucket}/{name}", b"" if "empty" in name else b"0123456789", note=name[-1])
    url = f"{bucket}/{names[0]}"
    info = store.head(url)
    assert (info.url, info.size, store.note(url)) == (url, 10, "t")
    assert abs(info.modified - time.time()) < 60
    assert store.read(url) == b"0123456789"
    ranges = [(2, 3), (8, 5), (10, 1), (3, 0), (7, None)]
    assert [store.read(url, *each, info.etag) for each in ranges] == [
        b"234",
        b"89",
        b"",
        b"",
        b"789",
    ]
    assert store.read(f"{bucket}/logs/empty", 0, 5) == b""

    listed = sorted(store.listing(f"{bucket}/logs"))
    assert [each.url for each in listed] == [f"{bucket}/{name}" for name in names[:3]]
    assert listed[0].etag == info.etag
    assert store.children(f"{bucket}/logs/") == ([listed[0], listed[2]], [f"{bucket}/logs/deep"])
    assert [each.size for each in store.each(store.head, [(each.url,) for each in listed])] == [
        10,
        10,
        0,
    ]

    store.put(url, b"other")
    with pytest.raises(store.ObjectChangedError):
        store.read(url, 0, 1, info.etag)
    store.delete([*(each.url for each in listed), f"{bucket}/missing"])
    assert [each.url for each in store.listing(bucket)] == [f"{bucket}/logs2/c"]
    with pytest.raises(FileNotFoundError) as raised:
        store.head(url)
    assert raised.value.filename == url


def test_an_upload_appears_whole_or_not_at_all(bucket, s3, anywhere):
    data = random.Random(0).randbytes(tuning.UPLOAD_PART + 1000)
    with store.Upload(f"{bucket}/whole", note="kept") as upload:
        upload.write(data[:10])
        upload.write(memoryview(data)[10:])
        assert not list(store.listing(bucket))
    with pytest.raises(KeyError), store.Upload(f"{bucket}/half") as upload:
        upload.write(data)
        raise KeyError
    assert [each.url for each in store.listing(bucket)] == [f"{bucket}/whole"]
    assert store.read(f"{bucket}/whole") == data
    assert store.note(f"{bucket}/whole") == "kept"
    assert not s3.list_multipart_uploads(Bucket=bucket.removeprefix("s3://")).get("Uploads")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_request_is_retried(bucket, proxy, fault):
    url, data = f"{bucket}/folder/object", bytes(range(256)) * 10
    steps = [
        (lambda: store.create(url, data), None),
        (lambda: store.read(url), data),
        (lambda: store.read(url, 5, 1000, store.head(url).etag), data[5:1005]),
        (lambda: len(list(store.listing(bucket))), 1),
        (lambda: store.children(bucket), ([], [f"{bucket}/folder"])),
        (lambda: store.put(url, b"new"), None),
        (lambda: store.delete([url]), None),
    ]
    for step, expected in steps:
        unused = fail_once(proxy, fault, lambda request: request.method != "HEAD")
        assert step() == expected
        assert not unused
    assert not list(store.listing(bucket))


@pytest.mark.parametrize("fault", ["drop reply", "drop body"])
@pytest.mark.parametrize("step", ["?uploads", "?uploadId"])
def test_an_upload_survives_a_lost_reply(bucket, proxy, fault, step):
    unused = fail_once(proxy, fault, lambda each: each.method == "POST" and step in each.path)
    with store.Upload(f"{bucket}/object") as upload:
        upload.write(bytes(tuning.UPLOAD_PART + 1))
    assert not unused
    assert store.head(f"{bucket}/object").size == tuning.UPLOAD_PART + 1


def test_a_retried_create_does_not_take_a_rivals_object_for_its_own(bucket, proxy):
    store.create(f"{bucket}/lock", b"same")
    fail_once(proxy, "drop reply")
    with pytest.raises(FileExistsError):
        store.create(f"{bucket}/lock", b"same")


def test_a_put_is_repeated_until_it_is_stopped(bucket, anywhere):
    with store.repeating_put(f"{bucket}/beat", b"", 0.01):
        while not list(store.listing(bucket)):
            time.sleep(0.01)
    store.delete([f"{bucket}/beat"])
    time.sleep(0.05)
    assert not list(store.listing(bucket))


def test_a_child_that_is_forked_after_a_request_can_make_its_own(bucket):
    program = f"""
import os
from spillmr.system.objects import store
store.put("{bucket}/a", b"parent")
if not os.fork():
    os._exit(len(store.read("{bucket}/a")))
print(os.waitstatus_to_exitcode(os.wait()[1]), store.start_read("{bucket}/a").result())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100)
    assert (done.returncode, done.stdout) == (0, b"6 b'parent'\n"), done.stderr


def test_a_listing_goes_on_from_the_page_that_broke_off(bucket, proxy):
    urls = [f"{bucket}/{number:04}" for number in range(1003)]
    list(store.each(store.put, ((url, b"") for url in urls)))
    unused = fail_once(proxy, "drop body", lambda request: "continuation-token" in request.path)
    assert [each.url for each in store.listing(bucket)] == urls
    assert not unused and "start-after=0999" in proxy.requests[-1].path


def test_a_change_is_seen_though_the_server_ignores_if_match(bucket, monkeypatch):
    store.put(url := f"{bucket}/a", b"old")
    etag, client = store.head(url).etag, buckets.client_of(bucket)
    store.put(url, b"new")
    heedless = SimpleNamespace(get=lambda key, options: client.get(key))
    monkeypatch.setattr(buckets, "client_of", lambda bucket: heedless)
    assert store.read(url) == b"new"
    with pytest.raises(store.ObjectChangedError):
        store.read(url, etag=etag)


READ_ACROSS_A_FORK = """
import os, signal, sys
from spillmr.system import objects
from spillmr.system.objects import store

objects.forking_process = os.getpid() if sys.argv[2] == "main" else None
pending = store.start_read(sys.argv[1])
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(20)
assert pending.result() == b"a"
"""


@pytest.mark.parametrize("process", ["main", "any other"])
def test_a_read_that_is_under_way_at_a_fork_serves_both(bucket, proxy, process):
    store.put(f"{bucket}/a", b"a")
    proxy.delay = 0.1
    subprocess.run([sys.executable, "-c", READ_ACROSS_A_FORK, f"{bucket}/a", process], check=True)
