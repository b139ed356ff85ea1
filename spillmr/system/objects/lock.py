"""A lock on a prefix, made of create-only writes, that carries a *state* from holder to holder.

The prefix holds a log: `lock-0000000001`, `lock-0000000002`... Only the last entry counts. To take
the lock, to change the state and to let go are all one step: create the next number. So a holder
that was thought dead and replaced finds its next number taken, however long it paused and wherever.

A holder also rewrites `alive-TOKEN` now and then. Its age is judged by the server's clock alone.
"""

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import msgspec

from spillmr.errors import DamagedError, OutputBusyError, OutputError
from spillmr.system import tuning
from spillmr.system.objects import helper, store
from spillmr.system.objects.store import ObjectInfo
from spillmr.system.units import format_duration

State: TypeAlias = dict[str, Any]

_ENTRY, _HEARTBEAT = re.compile(r"lock-[0-9]{10}"), re.compile(r"alive-[0-9a-f]{16}")
_KEPT_ENTRIES = 8
"""An entry is deleted only once so many follow it. A number with fewer after it was never free
twice, so whoever has created one knows that it was the first to."""


class _Holder(msgspec.Struct):
    token: str
    pid: int
    host: str
    machine: str
    """Processes that agree on it see one another's ids."""
    since: float
    expiry: float
    """Seconds without a sign of life."""


class _Entry(msgspec.Struct):
    holder: _Holder | None = None
    state: State = {}


class _Log:
    """The prefix at one moment."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._objects = {each.url[len(prefix) + 1 :]: each for each in store.listing(prefix)}
        self.entries = [self._objects[n] for n in sorted(filter(_ENTRY.fullmatch, self._objects))]
        self.heartbeats = [self._objects[n] for n in filter(_HEARTBEAT.fullmatch, self._objects)]
        self.number = _number_of(self.entries[-1]) if self.entries else 0

    def heartbeat(self, token: str) -> ObjectInfo | None:
        return self._objects.get(f"alive-{token}")

    def is_alive(self, holder: _Holder, now: float) -> bool:
        signs = filter(None, [self.entries[-1], self.heartbeat(holder.token)])
        is_silent = now - max(sign.modified for sign in signs) > holder.expiry
        return not (is_silent or _has_ended_here(holder))


def _number_of(entry: ObjectInfo) -> int:
    return int(entry.url.rpartition("-")[2])


def _newest(prefix: str) -> tuple[_Log, _Entry]:
    for _ in range(tuning.REQUEST_RETRIES):
        if not (log := _Log(prefix)).entries:
            return log, _Entry()
        with contextlib.suppress(FileNotFoundError):  # Many have followed it since the listing.
            try:
                return log, msgspec.json.decode(store.read(log.entries[-1].url), type=_Entry)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise DamagedError(f"{log.entries[-1].url} is damaged: {error}") from None
    raise DamagedError(f"{log.entries[-1].url} is listed, but cannot be found")


def state_of(prefix: str) -> State:
    """Without taking the lock, or writing anything."""
    return _newest(prefix)[1].state


def holder_of(prefix: str) -> str | None:
    """Who holds it, if anyone still does. To learn the server's time, it may write an object."""
    if _newest(prefix)[1].holder is None:
        return None
    store.put(probe := f"{prefix}/alive-{os.urandom(8).hex()}", b"")
    now = store.head(probe).modified
    store.delete([probe])
    log, entry = _newest(prefix)
    holder = entry.holder
    return _described(holder, now) if holder and log.is_alive(holder, now) else None


def _described(holder: _Holder, now: float) -> str:
    age = format_duration(max(round(now - holder.since), 0))
    return f"process {holder.pid} on {holder.host}, started {age} ago"


def _this_machine() -> str:
    """Containers may share a host's name, but then not its process ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return os.uname().nodename


def _has_ended_here(holder: _Holder) -> bool:
    """So that a run that was killed can be started again at once."""
    if holder.machine == _this_machine():
        try:
            os.kill(holder.pid, 0)
        except (OSError, OverflowError) as error:
            return not isinstance(error, PermissionError)
    return False


class Lock:
    """Taken as it is made, with any `change` of its state. Messages call what it guards `name`."""

    def __init__(self, prefix: str, name: str, change: Callable[[State], State] = dict) -> None:
        self._prefix, self._name, self._token = prefix, name, os.urandom(8).hex()
        self._heartbeat = f"{prefix}/alive-{self._token}"
        self._mine: ObjectInfo | None = None
        self.state: State = {}
        try:
            store.create(self._heartbeat, b"")  # Its time is the server's.
            self._claim(change)
        except BaseException:
            with contextlib.suppress(OSError):
                store.delete([self._heartbeat])
            raise
        self._beating = contextlib.ExitStack()
        beat = self._holder.expiry / tuning.HEARTBEATS_IN_A_LOCKS_LIFE
        self._beating.enter_context(store.repeating_put(self._heartbeat, b"", beat))

    def _look(self) -> tuple[_Log, _Entry]:
        """Meanwhile, make sure that the store refuses to create what exists."""
        again = helper.start(store.create, self._heartbeat, b"")
        found = _newest(self._prefix)
        with contextlib.suppress(FileExistsError):
            again.result()
            raise OutputError(
                f"the store of {self._name} ignores create-only writes (If-None-Match), "
                "so two runs could overwrite each other there; write to another, or to a disk"
            )
        return found

    def _claim(self, change: Callable[[State], State]) -> None:
        while True:
            log, last = self._look()
            now = (log.heartbeat(self._token) or store.head(self._heartbeat)).modified
            if last.holder and log.is_alive(last.holder, now):
                holder = _described(last.holder, now)
                raise OutputBusyError(f"another run is writing {self._name}: {holder}")
            me = os.getpid(), os.uname().nodename, _this_machine()
            self._holder = _Holder(self._token, *me, now, tuning.LOCK_EXPIRY_SECONDS)
            self.number = log.number + 1
            """Of the claim. Every later holder's is higher."""
            if self._append(self.number, _Entry(self._holder, change(last.state))):
                break
        replaced = last.holder and log.heartbeat(last.holder.token)
        self._litter = [
            each.url
            for each in log.heartbeats
            if each is replaced or now - each.modified > tuning.LOCK_EXPIRY_SECONDS
        ]

    def _append(self, number: int, entry: _Entry) -> bool:
        url = f"{self._prefix}/lock-{number:010d}"
        try:
            store.create(url, msgspec.json.encode(entry))
        except FileExistsError:
            return False
        self._log = _Log(self._prefix)
        self._mine = next((e for e in self._log.entries[-_KEPT_ENTRIES:] if e.url == url), None)
        self.state = entry.state
        return self._mine is not None

    def confirm(self) -> None:
        """Raise unless it is still held. Only `record` and `release` leave no gap after that."""
        if not (self._mine and _Log(self._prefix).entries[-1:] == [self._mine]):
            raise self._lost()

    def record(self, state: State) -> None:
        """Replace the state, or raise if the lock is lost."""
        self._follow(_Entry(self._holder, state))

    def release(self, state: State | None = None, erase: bool = False) -> None:
        """Let go, with a last change of state in the same step; or raise if the lock is lost.

        `erase` leaves nothing, so the numbers begin again: it is not for a state that matters.
        """
        with contextlib.suppress(OSError):  # Then it has stopped already.
            self._beating.close()
        if erase:
            self.confirm()
        else:
            self._follow(_Entry(None, self.state if state is None else state))
        self._mine, old = None, self._log.entries if erase else self._log.entries[:-_KEPT_ENTRIES]
        with contextlib.suppress(OSError):  # The next holder will.
            store.delete([*self._litter, self._heartbeat, *(entry.url for entry in old)])

    def _follow(self, entry: _Entry) -> None:
        self.confirm()  # Someone may have emptied the prefix, and so freed the next number.
        assert self._mine
        if not self._append(_number_of(self._mine) + 1, entry):
            raise self._lost()

    def _lost(self) -> OutputBusyError:
        self._mine = None
        return OutputBusyError(
            f"this run has lost its lock on {self._name}, as one does that is silent for "
            f"{format_duration(self._holder.expiry)}; it leaves that to the run that took over"
        )

    @property
    def is_held(self) -> bool:
        """As far as is known."""
        return self._mine is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """If the store cannot be told, the lock will expire."""
        with contextlib.suppress(OSError, OutputBusyError):
            self.release()
