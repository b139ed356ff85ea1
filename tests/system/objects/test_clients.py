"""Where credentials come from. Every address is on loopback, the metadata service's too."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spillmr.system.objects import store
from tests.cloud import KEY, SECRET
from tests.inputs.remote.test_web import MARKER, whole_story
from tests.running import write


@pytest.fixture
def keyless(bucket, proxy, monkeypatch):
    """The proxy would also see a request for the instance's credentials."""
    store.put(f"{bucket}/a", b"data")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(name, proxy.url)
    proxy.requests.clear()


def test_with_no_credentials_nobody_is_asked(bucket, proxy, keyless):
    with pytest.raises(PermissionError, match="no AWS credentials were found"):
        store.read(f"{bucket}/a")
    assert not proxy.requests


def test_a_profile_gives_the_keys_and_the_endpoint(bucket, proxy, s3_server, keyless, monkeypatch):
    keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    write(os.environ["AWS_SHARED_CREDENTIALS_FILE"], f"[work]\n{keys}")
    write(os.environ["AWS_CONFIG_FILE"], f"[profile work]\nendpoint_url = {s3_server}\n")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert store.read(f"{bucket}/a") == b"data"
    assert len(proxy.requests) == 1  # The environment's endpoint comes first.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert store.clients.client_of(bucket).config["endpoint"] == s3_server
    monkeypatch.setenv("AWS_PROFILE", "play")
    with pytest.raises(PermissionError, match=r"profile \(play\) could not be found"):
        store.clients.client_of(bucket)


@pytest.mark.parametrize("works", [True, False])
def test_a_credential_process(bucket, keyless, works):
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET}
    write("keys.py", f"print({json.dumps(keys)!r})" if works else f"exit({MARKER!r})")
    write(
        os.environ["AWS_CONFIG_FILE"], f"[default]\ncredential_process = {sys.executable} keys.py"
    )
    if works:
        assert store.read(f"{bucket}/a") == b"data"
        return
    with pytest.raises(PermissionError, match="cannot be loaded") as raised:
        store.read(f"{bucket}/a")
    assert MARKER not in whole_story(raised.value)


@pytest.mark.parametrize(
    ("status", "code"), [(403, "SignatureDoesNotMatch"), (400, "ExpiredToken")]
)
def test_a_refusal_is_not_retried_and_its_reply_not_quoted(bucket, monkeypatch, status, code):
    seen = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(str(self.headers))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(f"<Error><Code>{code}</Code>{self.headers}</Error>".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_SESSION_TOKEN", MARKER)
        for request in (store.read, store.children):
            with pytest.raises(OSError, match=f"{status} {code}") as raised:
                request(f"{bucket}/a")
            assert MARKER in seen[-1] and MARKER not in whole_story(raised.value)
        server.shutdown()
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("name", "value"), [("AWS_ENDPOINT_URL", "127.0.0.1:1"), ("AWS_ACCESS_KEY_ID", f"{MARKER}\r")]
)
def test_a_malformed_setting_is_named(bucket, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(OSError, match=name) as raised:
        store.read(f"{bucket}/a")
    assert MARKER not in whole_story(raised.value)
