"""Fixtures for object stores. Every client is given dummy keys and a server on loopback.

The server is moto's, unless `SPILLMR_TEST_S3` names the one that `scripts/ceph` started.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.benchmark.proxy import Proxy

KEY, SECRET, REGION = "dummy-key", "dummy-secret", "us-east-1"
_CLOSED_PORT = "http://127.0.0.1:1"
# moto's own server would first import every one of AWS's services.
_MOTO = """
import logging, sys
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
logging.getLogger("werkzeug").setLevel(logging.ERROR)
make_server("127.0.0.1", 0, create_backend_app("s3"), True, fd=int(sys.argv[1])).serve_forever()
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "s3_server" in item.fixturenames:
            item.add_marker("store")


@pytest.fixture(scope="session")
def s3_server():
    if named := os.environ.get("SPILLMR_TEST_S3"):
        yield named
        return
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        command = [sys.executable, "-c", _MOTO, str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def s3(s3_server):
    """Another tool's client, which goes straight to the server."""
    import botocore.session

    return botocore.session.Session().create_client(
        "s3", REGION, endpoint_url=s3_server, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """So that even a test that names a bucket by mistake meets no real store, and no real key."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    google = {"gcs_base_url": _CLOSED_PORT, "disable_oauth": True}
    google |= dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": _CLOSED_PORT,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": _CLOSED_PORT,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": _CLOSED_PORT,
        "AWS_CONFIG_FILE": f"{tmp_path}-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": f"{tmp_path}-aws-credentials",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(google),
        "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
        "AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXk=",
        "AZURE_STORAGE_ENDPOINT": _CLOSED_PORT,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(s3, s3_server, only_loopback, monkeypatch):
    """`s3://NAME`, which is empty, with the environment set to reach it."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    name = f"test-{os.urandom(6).hex()}"
    s3.create_bucket(Bucket=name)
    yield f"s3://{name}"
    for page in s3.get_paginator("list_objects").paginate(Bucket=name):
        if doomed := [{"Key": each["Key"]} for each in page.get("Contents", ())]:
            s3.delete_objects(Bucket=name, Delete={"Objects": doomed})


@pytest.fixture
def proxy(bucket, s3_server, monkeypatch):
    """From now on the bucket is reached through this, which does no harm until it is told to."""
    with Proxy(s3_server) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


def upload(folder, url):
    """Copy a local folder's files to below a URL."""
    from spillmr.system.objects import store

    for path in filter(Path.is_file, Path(folder).rglob("*")):
        store.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())
