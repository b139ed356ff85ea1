"""The inputs of `spillmr.run`, as the paths that the engine takes."""

import contextlib
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from spillmr.errors import UsageError
from spillmr.job.options import Options
from spillmr.system.objects.urls import is_url


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


OneInput: TypeAlias = str | os.PathLike[str] | ArrowStream
Inputs: TypeAlias = OneInput | Iterable[OneInput]
Named: TypeAlias = list[tuple[str | None, Any]]
"""Each path or frame, with its input's name if it has one. It keeps temporary results alive."""


def flattened(given: Any, name: str | None = None) -> Named:
    if isinstance(given, str | os.PathLike) or hasattr(given, "__arrow_c_stream__"):
        return [(name, given)]
    if isinstance(given, Mapping):
        return [each for key, inputs in given.items() for each in flattened(inputs, key)]
    if isinstance(given, Iterable) and not isinstance(given, bytes | io.IOBase):
        return [each for inputs in given for each in flattened(inputs, name)]
    advice = (
        "call its collect()" if hasattr(given, "collect") else "for other data, define source()"
    )
    raise UsageError(
        f"an input is a path or an Arrow stream such as a DataFrame, not {type(given).__name__}; "
        + advice
    )


@contextlib.contextmanager
def as_paths(inputs: Named, options: Options) -> Iterator[list[tuple[str | None, str]]]:
    """Frames are saved in scratch, where any scheduler's tasks can share and reread them."""
    from spillmr.results.publishing.destination import check_urls
    from spillmr.results.read.result import Result

    check_urls(options.output, options.scratch)
    folder, cleanup = "", contextlib.ExitStack()
    if not all(isinstance(each, str | os.PathLike) for _, each in inputs):
        from spillmr.inputs.frames.saving import save

        folder = _folder_for_frames(options, cleanup)
    saved, paths, numbers = {}, [], Counter[str | None]()
    counts = Counter(name for name, _ in inputs)
    with cleanup:
        for name, each in inputs:
            numbers[name] += 1
            if isinstance(each, Result):
                path = each.location
            elif isinstance(each, str | os.PathLike):
                path = os.fsdecode(each)
            else:
                words = type(each).__name__, name, str(numbers[name]) if counts[name] > 1 else None
                label = f"<{' '.join(filter(None, words))}>"
                if id(each) not in saved:  # A reader gives its rows only once.
                    saved[id(each)] = save(each, label, folder, options)
                path = saved[id(each)].called(label)
            paths.append((name, path))
        yield paths


def _folder_for_frames(options: Options, cleanup: contextlib.ExitStack) -> str:
    from spillmr.api.temporary import TemporaryFolder

    if options.on_cluster and is_url(options.scratch or ""):
        from spillmr.system.remote_workspace import RemoteWorkspace

        return cleanup.enter_context(RemoteWorkspace(options.scratch)).directory("frames")
    folder = TemporaryFolder(_scratch_root(options))
    cleanup.callback(lambda: folder.remove())  # It must hold the folder, which goes when dropped.
    return folder.path


def _scratch_root(options: Options) -> str:
    """Where the run keeps its own scratch, so that whoever sees that sees the frames."""
    from spillmr.results.publishing.destination import Destination
    from spillmr.system.workspace import ROOT_NAME, local_root

    has_local_output = options.output is not None and not is_url(options.output)
    if options.scratch or not has_local_output or options.publishes_nothing:
        return local_root(options.scratch)
    return os.path.join(os.path.dirname(Destination.of(options.output).path), ROOT_NAME)
