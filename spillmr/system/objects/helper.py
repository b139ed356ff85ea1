"""Where a request is made: in this process, or in a helper process that ends with it.

obstore's first request starts threads, which a forked child lacks and would wait for for ever. It
would also share their epoll descriptor, and so hand the parent events that point into its own
memory. So a job's main process, which forks its workers, leaves requests to a helper; and so does
the child of a process that has made any. Each call has a socket to itself, and a thread in the
helper. The caller needs no thread, even to have many requests under way.
"""

import contextlib
import errno
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

from spillmr.system import objects, tuning

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_STANDARD_LIBRARY = [
    os.path.join(os.path.dirname(os.__file__), each) for each in ("", "lib-dynload")
]
"""It comes first, since the job's folder may have a `random.py`."""
_TICK = 0.1


class Pending(Protocol[T_co]):
    def result(self) -> T_co: ...

    def cancel(self) -> object: ...


class _Helper:
    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        self._idle: list[Connection] = []
        self._patience = tuning.SECONDS_TO_TIDY_A_STORE
        with theirs:
            # In a group of its own, since the clean-up after Ctrl-C needs it.
            command = [sys.executable, "-c", _START, *_STANDARD_LIBRARY, *sys.path]
            # Otherwise each of its threads would keep what it had freed.
            variables = os.environ | {"MALLOC_ARENA_MAX": "1", "TOKIO_WORKER_THREADS": "2"}
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=variables,
                process_group=0,
            )

    def connect(self) -> Connection:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        ours, theirs = socket.socketpair()
        with theirs, _alive():
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return Connection(ours.detach())

    def release(self, connection: Connection) -> None:
        self._idle.append(connection)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_for(self, connection: Connection) -> None:
        """Signals cannot cut a clean-up short, so a silent store must not hold one up."""
        waited = 0.0
        while not connection.poll(_TICK):
            if _is_stopping() and (waited := waited + _TICK) >= self._patience:
                self._patience = 0
                raise TimeoutError(errno.ETIMEDOUT, "the store did not answer in time")


def _is_stopping() -> bool:
    """Whether a signal or a time limit is unwinding this thread, or is waiting to."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return bool(error or signal.sigpending())


@contextlib.contextmanager
def _alive() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise OSError("the process that makes the requests has died") from None


class _Call:
    """A function that is running in the helper."""

    def __init__(self, helper: _Helper, function: Callable[..., Any], arguments: Any) -> None:
        self._helper, self._connection = helper, helper.connect()
        self.send(function, arguments)

    def send(self, function: Callable[..., Any] | None, arguments: Any) -> None:
        with _alive():
            self._connection.send((function, arguments))

    def receive(self) -> Any:
        with _alive():
            self._helper.wait_for(self._connection)
            has_failed, reply = self._connection.recv()
        if has_failed:
            raise reply
        return reply

    def result(self) -> Any:
        reply = self.receive()
        self._helper.release(self._connection)
        return reply

    def cancel(self) -> None:
        self._connection.close()


class _State:
    """This process's own. A forked child begins again."""

    def __init__(self, must_delegate: bool) -> None:
        self.must_delegate, self.has_requested = must_delegate, False
        self._lock = threading.Lock()
        self._helper: _Helper | None = None
        self.threads = ThreadPoolExecutor(tuning.REQUESTS_IN_FLIGHT, objects.REQUEST_THREADS)

    def helper(self) -> _Helper | None:
        if not (self.must_delegate or objects.forking_process == os.getpid()):
            self.has_requested = True
            return None
        with self._lock:
            if not (self._helper and self._helper.is_running()):
                self._helper = _Helper()
            return self._helper


_state = _State(must_delegate=False)


def _after_fork() -> None:
    global _state
    _state = _State(_state.must_delegate or _state.has_requested)


os.register_at_fork(after_in_child=_after_fork)


def start(function: Callable[..., T], *arguments: Any) -> Pending[T]:
    """Begin a call of any importable function. Take its result once, or else cancel it."""
    if helper := _state.helper():
        return _Call(helper, function, arguments)
    return _state.threads.submit(function, *arguments)


def call(function: Callable[..., T], *arguments: Any) -> T:
    if helper := _state.helper():
        return _Call(helper, function, arguments).result()
    if threading.current_thread() is threading.main_thread():  # obstore would not heed Ctrl-C.
        return _state.threads.submit(function, *arguments).result()
    return function(*arguments)


def in_turn(started: Iterable[Pending[T]], at_once: int) -> Iterator[T]:
    """The results in order, with so many under way. `started` must be lazy."""
    waiting: deque[Pending[T]] = deque()
    try:
        for pending in started:
            waiting.append(pending)
            if len(waiting) >= at_once:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for pending in waiting:
            pending.cancel()


def each(function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """Call an importable function with each tuple of arguments, many at once."""
    started = (start(function, *arguments) for arguments in calls)
    return in_turn(started, tuning.REQUESTS_IN_FLIGHT)


def converse(
    function: Callable[..., Generator[T, Any, None]], *arguments: Any
) -> Generator[T, Any, None]:
    """As `call`, for a generator, which is sent what this one is and closed with it."""
    if not (helper := _state.helper()):
        yield from _conversed_here(function(*arguments))
        return
    talk = _Call(helper, function, arguments)
    try:
        talk.receive()
        sent = None
        while True:
            talk.send(None, sent)
            try:
                reply = talk.receive()
            except StopIteration:
                return
            sent = yield reply
    except GeneratorExit:
        talk.send(_nothing, ())  # Its answer shows that the generator has been closed.
        talk.receive()
        raise
    finally:
        talk.cancel()


def _conversed_here(generator: Generator[T, Any, None]) -> Generator[T, Any, None]:
    sent = None
    with contextlib.suppress(StopIteration):
        while True:
            reply = call(generator.send, sent)
            try:
                sent = yield reply
            except GeneratorExit:
                generator.close()
                raise


def _nothing() -> None:
    pass


def serve() -> None:
    """The helper's side. Its input brings a socket for each thread, and ends with the caller."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=(Connection(descriptors[0]),), daemon=True).start()
    os._exit(0)


def _answer(connection: Connection) -> None:
    generator: Any = None
    with connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            try:
                if function is None:
                    reply = generator.send(arguments)
                else:
                    generator = None  # Which closes it.
                    reply = function(*arguments)
                if isinstance(reply, Generator):
                    generator, reply = reply, None
                message = pickle.dumps((False, reply))
            except Exception as error:
                message = pickle.dumps((True, error))
            arguments = reply = None
            connection.send_bytes(message)
            del message
