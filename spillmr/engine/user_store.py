"""A user's store, held to the same promises as ours: plain errors, and nothing left behind."""

import contextlib
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from spillmr.codec.frozen import dumps
from spillmr.errors import JobError, UsageError
from spillmr.job.calls import running
from spillmr.job.policies import Store
from spillmr.system import fs


class _Handle(NamedTuple):
    theirs: Any
    receipt: str
    """A file that holds `theirs` until it is deleted, in case its task never reports it."""


@dataclass(frozen=True)
class _Watched:
    store: Store
    receipts: str

    def put(self, chunks: Iterable[memoryview], scratch: str) -> _Handle:
        with running("the store's put() failed"):
            theirs = self.store.put(chunks, scratch)
        receipt = os.path.join(self.receipts, fs.unique_name("handle"))
        fs.write_file(receipt, [dumps(theirs)])
        return _Handle(theirs, receipt)

    def get(self, handle: _Handle, offset: int, size: int) -> bytes:
        with running("the store's get() failed"):
            return self.store.get(handle.theirs, offset, size)

    def delete(self, handle: _Handle) -> None:
        fs.remove(handle.receipt)
        with running("the store's delete() failed"):
            self.store.delete(handle.theirs)


@contextlib.contextmanager
def watched(store: object, receipts: str) -> Iterator[Store]:
    """The store for one run; what is still in it afterwards is deleted.

    `receipts` is an empty directory in scratch.
    """
    if not isinstance(store, Store):
        raise UsageError("a store needs the methods put, get and delete; see spillmr.Store")
    ours = _Watched(store, receipts)
    try:
        yield ours
    finally:
        for path in fs.files_in(receipts):
            # A store that is failing must not hide the error that ended the run.
            with contextlib.suppress(JobError, EOFError), fs.reader(path) as file:
                ours.delete(_Handle(pickle.load(file), path))
