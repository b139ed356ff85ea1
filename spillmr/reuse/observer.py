"""Noting what a job's code uses while it runs: files, variables, programs and the network.

An audit hook tells of most. Python has no event for reading the environment or a file's status, so
those functions are wrapped for as long as any observer is at work.
"""

import contextlib
import functools
import importlib.util
import linecache
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from spillmr.results.generation import OPENED_REMOTELY
from spillmr.reuse import bytecode
from spillmr.reuse.code import is_jobs_file, loaded_code
from spillmr.reuse.uses import Use, Uses, merged, portable, versions_now
from spillmr.system import fs

MOST_FILES = 10_000

_ENGINE = re.compile(
    r"spillmr\.(api|engine|schedulers|tasks|operators|inputs|job|commands)\.|spillmr\.shuffle\.read_ahead"
)
"""What lies beneath these is the engine's doing. `open_result` is the job's."""
_ENGINES_LIBRARIES = {"spillmr", "cloudpickle", "lz4", "msgspec", "numpy", "pyarrow", "xxhash"}
_CHORES = {"logging", "warnings", "traceback", "linecache", "tempfile", "loguru", "structlog"}
_CHORE_FUNCTIONS = {"_find_and_load", "makedirs", "mkdir", "rmtree"}
_ASKING_FOR_PRESENCE = {"genericpath", "posixpath", "glob", "pathlib", "shutil"}
_ASKING_FOR_STATUS = {"getsize", "getmtime", "getctime", "getatime", "stat", "lstat"}
_NO_DATA = ("/proc/", "/sys/", "/dev/null")
_WRITING = ("written", "replaced")
_PATH_KINDS = {"file", "presence", "status", "listing", "sqlite", "tree", "link"}


class Observer:
    """The uses of one job in one process. Copies of a job share it, since they share caches."""

    def __init__(
        self,
        ignored: Collection[str] = (),
        known: Uses | None = None,
        named: Collection[str] | None = None,
        is_portable: bool = False,
    ) -> None:
        """Paths in `ignored` or under them are not noted, nor are modules that are `known`.

        Writing a file is noted too, since it explains a change; with `named`, only for those.
        If it `is_portable`, libraries have versions that another machine can check.
        """
        self._ignored, self._known = tuple(map(os.path.abspath, ignored)), known or {}
        self._named = None if named is None else set(map(os.path.abspath, named))
        self._is_portable = is_portable
        self._uses: Uses = {}
        self._met: set[Use] = set()
        self._written: set[str] = set()
        self._modules: frozenset[str] = frozenset()
        self._directory, self._began = "", time.time_ns()
        self.older_threads: set[int | None] | None = None
        self.has_met_an_input = False
        """Whether the job has looked at an input by itself, and may remember what it saw."""

    def __reduce__(self) -> Any:
        return Observer, (self._ignored, self._known, self._named, self._is_portable)

    def __deepcopy__(self, _: object) -> Self:
        return self

    @contextlib.contextmanager
    def observing(self, inputs: Iterable[str] = ()) -> Iterator[None]:
        """`inputs` are files that the work at hand is tied to already."""
        if self.older_threads is None:
            self.older_threads = {thread.ident for thread in threading.enumerate()}
            self._directory = os.getcwd()
        absolute = functools.cache(lambda: frozenset(map(os.path.abspath, inputs)))
        with _hooked(_AtWork(self, absolute, set())):
            yield

    def ignore(self, directory: str) -> None:
        self._ignored = (*{*self._ignored, os.path.abspath(directory)},)

    def uses(self) -> Uses:
        return dict(self._uses)

    def uses_with_code(self) -> Uses:
        # Looking through every module costs more than a small file's task, so only on a change.
        if (modules := frozenset(sys.modules)) != self._modules:
            code = loaded_code(self._began)
            loaded = (portable(code) if self._is_portable else code).items()
            self.add({use: version for use, version in loaded if self._known.get(use) != version})
            self._modules = modules
        return self.uses()

    def add(self, uses: Uses) -> None:
        for use, version in uses.items():
            self._uses[use] = merged(use, self._uses.get(use, version), version)

    def meet(self, use: Use, inputs: Callable[[], Collection[str]]) -> None:
        if use.kind in _WRITING:
            self._meet_writing(use.kind, os.path.abspath(use.name))
        elif use.kind in _PATH_KINDS:
            self._meet_path(use, inputs())
        elif use.kind == "variable set":  # From now on, reading it gives the job's own value.
            self._met.add(Use("variable", use.name))
        elif use not in self._met:
            self._note(use, use.kind)

    def _meet_writing(self, kind: str, path: str) -> None:
        if self._is_the_jobs_own(path):
            return
        if self._named is None or path in self._named:
            self._uses[Use("written", path)] = ""
        if kind == "replaced" and len(self._written) < MOST_FILES:
            self._written.add(path)

    def _meet_path(self, use: Use, inputs: Collection[str]) -> None:
        kind, path = use.kind, os.path.abspath(use.name)
        if os.getcwd() != self._directory:
            use = Use(kind, path)
        self.has_met_an_input |= path in inputs
        # An input that the code spells out may be remembered for the records of every other.
        is_at_hand = path in inputs and path not in (self._named or ())
        if use in self._met or is_at_hand or self._is_the_jobs_own(path):
            return
        if len(self._met) >= MOST_FILES:
            self._uses[Use("files", f"{MOST_FILES:,}")] = ""
            return
        if kind == "file" and os.path.exists(path) and not _holds_data(path):
            kind = "devices"
        self._note(use, kind)

    def _note(self, use: Use, kind: str) -> None:
        noted = Use(kind, use.name)
        # One example of what cannot be checked is enough, and there may be no end of them.
        if noted.can_be_checked or not any(each.kind == kind for each in list(self._uses)):
            self._met.add(use)
            self.add(versions_now([noted]))

    def _is_the_jobs_own(self, path: str) -> bool:
        if path.startswith(_NO_DATA) or any(fs.is_inside(path, each) for each in self._ignored):
            return True
        while path not in self._written and (parent := os.path.dirname(path)) != path:
            path = parent
        return path in self._written


def _holds_data(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_the_jobs_doing(frame: FrameType | None) -> bool:
    in_a_library = False
    while frame is not None:
        code, module = frame.f_code, _module_of(frame)
        package = module.partition(".")[0]
        if module.startswith("spillmr.system.objects."):  # Also on its own threads.
            return False
        if package in _CHORES or _ENGINE.match(module):
            return in_a_library and package == "spillmr"
        if is_jobs_file(code.co_filename):
            return True
        if code.co_name in _CHORE_FUNCTIONS:
            return False
        in_a_library |= package not in sys.stdlib_module_names and package not in _ENGINES_LIBRARIES
        frame = frame.f_back
    return True  # A thread that the job started.


def _opens_an_input(frame: FrameType | None) -> bool:
    """The commonest event, told apart at a tenth of the cost of `_is_the_jobs_doing`."""
    if frame is None or frame.f_back is None or _module_of(frame) != "spillmr.system.local_files":
        return False
    return _module_of(frame.f_back).startswith("spillmr.inputs.")


def _text(path: Any) -> str | None:
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else None


def _opened(path: Any, _mode: Any, flags: int) -> Iterator[Use]:
    if name := _text(path):
        if flags & (os.O_TRUNC | os.O_EXCL):
            yield Use("replaced", name)
        else:
            yield Use("written" if flags & os.O_ACCMODE == os.O_WRONLY else "file", name)


def _caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return frame


def _calling_code() -> CodeType | None:
    """None unless it is the job's own."""
    frame = _caller()
    return frame.f_code if frame and is_jobs_file(frame.f_code.co_filename) else None


def _imported(name: str, *_: Any) -> Iterator[Use]:
    """A module that the job can do without, as long as it is missing."""
    if _calling_code() and name.isidentifier() and importlib.util.find_spec(name) is None:
        yield Use("module", name)


def _listed(path: Any) -> Iterator[Use]:
    if name := _text("." if path is None else path):
        # The entries of `scandir` tell their sizes and times in C.
        code = _calling_code()
        reads_entries = code and {"scandir", "stat"} <= bytecode.names_in(code)
        yield Use("tree" if reads_entries else "listing", name)


def _on_a_path(kind: str) -> Callable[..., list[Use]]:
    return lambda path, *_, **__: [Use(kind, name)] if (name := _text(path)) else []


def sqlite_uses(database: Any) -> Iterator[Use]:
    name = _text(database) or ""
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    if name not in ("", ":memory:"):
        yield Use("sqlite", name)


def _executed(code: Any) -> Iterator[Use]:
    """A module of the user's that is imported only now was not there to be read before."""
    if isinstance(code, CodeType) and code.co_name == "<module>" and is_jobs_file(code.co_filename):
        has_source = os.path.isfile(code.co_filename) or code.co_filename in linecache.cache
        yield from bytecode.uses_in(code, {}) if has_source else ()


def _program(command: Any, *_: Any) -> list[Use]:
    return [Use("programs", "".join((_text(command) or "").split()[:1]))]


def _address(_socket: Any, address: Any, *_: Any) -> list[Use]:
    parts = address[:2] if isinstance(address, tuple) else [address]
    return [Use("network", ":".join(map(str, parts)))]


_TEMPORARY = ("tempfile.mkstemp", "tempfile.mkdtemp")
_EVENTS: dict[str, Callable[..., Any]] = {
    "open": _opened,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "import": _imported,
    **dict.fromkeys(_TEMPORARY, _on_a_path("replaced")),
    "os.putenv": lambda name, _: [Use("variable set", os.fsdecode(name))],
    "sqlite3.connect": sqlite_uses,
    OPENED_REMOTELY: _on_a_path("remote result"),
    "exec": _executed,
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"), _program),
    **dict.fromkeys(("os.fork", "os.forkpty"), lambda: [Use("programs", "by forking")]),
    **dict.fromkeys(("socket.connect", "socket.sendto"), _address),
    **dict.fromkeys(
        ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"),
        lambda host, *_: [Use("network", str(host))],
    ),
    "http.client.send": lambda connection, _: [Use("network", str(connection.host))],
}
_WHOEVER_DID_IT = {"exec", *_TEMPORARY}


def _path_function(frame: FrameType | None) -> CodeType | None:
    """The outermost of the standard library's, such as the `Path.exists` around a `Path.stat`."""
    code = None
    while frame and _module_of(frame).partition(".")[0] in _ASKING_FOR_PRESENCE:
        code, frame = frame.f_code, frame.f_back
    return code


def _status_read(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> Iterator[Use]:
    if (name := _text(path)) and dir_fd is None:
        function = _path_function(_caller())
        is_status = function is None or function.co_name in _ASKING_FOR_STATUS
        yield Use("status" if is_status else "presence", name)


def _variable_read(_environment: Any, name: Any) -> list[Use]:
    return [Use("variable", text)] if (text := _text(name)) else []


_WRAPPED: list[tuple[Any, str, Callable[..., Any]]] = [
    (os, "stat", _status_read),
    (os, "lstat", _status_read),
    (os, "readlink", _on_a_path("link")),
    (os, "access", _on_a_path("presence")),
    (type(os.environ), "__getitem__", _variable_read),
    (type(os.environ), "__iter__", lambda _: [Use("environment")]),
]


class _AtWork(NamedTuple):
    observer: Observer
    inputs: Callable[[], frozenset[str]]
    """Few jobs touch a file, and there may be a million."""
    answered: set[tuple[Any, ...]]


_at_work: dict[int, _AtWork] = {}
"""By thread."""
_busy: set[int] = set()
_hooking = threading.Lock()
_unwrapping = contextlib.ExitStack()


@contextlib.contextmanager
def _hooked(work: _AtWork) -> Iterator[None]:
    thread = threading.get_ident()
    with _hooking:
        if not _at_work:
            _add_audit_hook()
            for owner, name, uses_of in _WRAPPED:
                original = getattr(owner, name)
                _unwrapping.callback(setattr, owner, name, original)
                setattr(owner, name, _wrapped(original, uses_of))
        outer = _at_work.get(thread)
        _at_work[thread] = work
    try:
        yield
    finally:
        with _hooking:
            if outer:
                _at_work[thread] = outer
            else:
                del _at_work[thread]
            if not _at_work:
                _unwrapping.close()


@functools.cache  # Once only, since Python cannot remove a hook.
def _add_audit_hook() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _at_work:
            if event == "open" and _opens_an_input(sys._getframe().f_back):
                return
            _tell(_EVENTS[event], arguments, {}, event in _WHOEVER_DID_IT)
        elif event == "os.chdir":  # The same names will mean other files.
            for each in list(_at_work.values()):
                each.answered.clear()

    sys.addaudithook(audit)


@functools.cache
def _wrapped(original: Any, uses_of: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        _tell(uses_of, arguments, keywords, False)
        return original(*arguments, **keywords)

    abilities = os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks
    for able in (*abilities, os.supports_effective_ids):
        if original in able:
            able.add(wrapper)
    return wrapper


def _tell(uses_of: Any, arguments: Any, keywords: Any, is_certain: bool) -> None:
    if (thread := threading.get_ident()) in _busy:
        return
    at_work = [_at_work[thread]] if thread in _at_work else _may_own(thread)
    # A mapper may ask the same for every record.
    caller = sys._getframe(1).f_back
    asker = _path_function(caller) if uses_of is _status_read else caller and caller.f_code
    question = uses_of, asker, *map(_hashable, (*arguments, *keywords.values()))
    if all(question in each.answered for each in at_work):
        return
    _busy.add(thread)  # Finding a version opens files too.
    try:
        uses = list(uses_of(*arguments, **keywords))
        is_jobs = bool(uses) and (is_certain or _is_the_jobs_doing(sys._getframe(1)))
        for observer, inputs, answered in at_work:
            for use in uses:
                # A log is the job's to write, though `logging` does it.
                if is_jobs or use.kind in _WRITING:
                    observer.meet(use, inputs)
            if is_jobs and None not in question[2:] and len(answered) < MOST_FILES:
                answered.add(question)
    finally:
        _busy.remove(thread)


def _may_own(thread: int) -> list[_AtWork]:
    every = list(_at_work.values())
    return [each for each in every if thread not in (each.observer.older_threads or ())]


def _hashable(argument: Any) -> Any:
    """None for what must not be held or compared, such as a socket."""
    if isinstance(argument, str | bytes | int | PurePath):
        return argument
    return () if argument is None or argument is os.environ else None


def declare(uses: Uses) -> None:
    """Uses that no hook can see, such as the files of a shell command."""
    if at_work := _at_work.get(threading.get_ident()):
        at_work.observer.add(uses)
