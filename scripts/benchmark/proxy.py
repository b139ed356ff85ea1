"""An HTTP proxy on loopback that stands for a bad network: it delays, fails, drops and counts.

with Proxy("http://127.0.0.1:8000", delay=0.05, failure_rate=0.05) as proxy:
    ...  # Send requests to proxy.url.
    print(len(proxy.requests), proxy.downloaded)
"""

import contextlib
import http.client
import queue
import random
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

FAULTS = ("throttle", "error", "drop request", "drop reply", "drop body")
"""After the last two the server has done what was asked, but the client cannot know."""
_STATUSES = {"throttle": (503, "SlowDown"), "error": (500, "InternalError")}
_PIECE = 1 << 20
_THREADS = 40


@dataclass
class Request:
    method: str
    path: str
    """As it was sent, with its query."""
    range: str | None
    fault: str | None = None
    downloaded: int = 0


class Proxy(ThreadingHTTPServer):
    """Its settings may be changed while it runs.

    `choose_fault` is called with each request before it is passed on, and may block. It returns one
    of `FAULTS`, or None.
    """

    request_queue_size = 256

    def __init__(self, target: str, delay: float = 0, failure_rate: float = 0, seed: int = 0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.delay, self.failure_rate = urlsplit(target).netloc, delay, failure_rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.choose_fault: Callable[[Request], str | None] = self._random_fault
        self._random = random.Random(seed)
        self._connections: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._idle = threading.Semaphore(_THREADS)

    @property
    def downloaded(self) -> int:
        """Bytes of objects, not of listings."""
        return sum(each.downloaded for each in self.requests if "list-type=" not in each.path)

    def _random_fault(self, request: Request) -> str | None:
        return self._random.choice(FAULTS) if self._random.random() < self.failure_rate else None

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._idle.acquire(blocking=False):
            self._connections.put((request, client_address))
        else:
            super().process_request(request, client_address)

    def _serve_connections(self) -> None:
        while connection := self._connections.get():
            self.process_request_thread(*connection)
            self._idle.release()

    def __enter__(self) -> Self:
        # A job in this process would be taken to have started any thread that is younger than it.
        for _ in range(_THREADS):
            threading.Thread(target=self._serve_connections, daemon=True).start()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.shutdown()
        self.server_close()
        for _ in range(_THREADS):
            self._connections.put(None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self._onward = http.client.HTTPConnection(self.server.target, blocksize=_PIECE)
        with contextlib.closing(self._onward), contextlib.suppress(ConnectionError):
            super().handle()

    def _pass_on(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return self._drop()
        request = Request(self.command, self.path, self.headers["Range"])
        self.server.requests.append(request)
        request.fault = fault = self.server.choose_fault(request)
        time.sleep(self.server.delay)
        if fault in _STATUSES:
            return self._refuse(*_STATUSES[fault])
        if fault == "drop request":
            return self._drop()
        self._onward.request(self.command, self.path, body or None, dict(self.headers))
        reply = self._onward.getresponse()
        if fault == "drop reply":
            reply.read()
            return self._drop()
        return self._relay(reply, request)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _pass_on

    def _relay(self, reply: http.client.HTTPResponse, request: Request) -> None:
        whole = reply.read() if reply.length is None or request.fault else None
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if whole is not None and not reply.getheader("Content-Length"):
            self.send_header("Content-Length", str(len(whole)))
        self.end_headers()
        if whole is not None:
            sent = whole[: len(whole) // 2] if request.fault else whole
            request.downloaded += len(sent)
            self.wfile.write(sent)
        while piece := reply.read(_PIECE):
            request.downloaded += len(piece)
            self.wfile.write(piece)
        if request.fault:
            self._drop()

    def _refuse(self, status: int, code: str) -> None:
        body = f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _drop(self) -> None:
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
