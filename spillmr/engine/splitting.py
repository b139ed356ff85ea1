"""From input files to map tasks."""

from collections.abc import Hashable, Iterator, Sequence
from math import inf

import msgspec

from spillmr.inputs.chunks import Between
from spillmr.inputs.reading import InputFile
from spillmr.inputs.splits import Split
from spillmr.job.aggregates import is_declared
from spillmr.job.options import Options
from spillmr.system import tuning
from spillmr.system.units import KIB, MIB, clamp
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Task


class InputPiece(msgspec.Struct):
    """Contiguous input: one task's splits, or a stream that becomes a task for each chunk."""

    splits: list[Split]
    chunked: bool = False
    between: Between = (0, None)
    """How much of a `chunked` stream."""
    kept: Hashable = None
    """The journal's key of the task that did this already. Its one split then only has its size."""

    @property
    def size(self) -> int:
        return sum(split.end - split.start for split in self.splits)

    @property
    def file(self) -> InputFile:
        return self.splits[0].file

    def describe(self) -> str:
        first = self.splits[0]
        whole = self.chunked or first.end - first.start == first.file.size
        name = first.file.path + ("" if whole else f", from byte {first.start}")
        return name if len(self.splits) == 1 else f"{name}, to {self.splits[-1].file.path}"


def weight_of(file: InputFile) -> int:
    packed = file.compression or file.reading.format == "parquet"
    return file.size * (tuning.EXPANSION if packed else 1) + tuning.COST_OF_A_FILE


def split_size_for(total: int, workers: int, options: Options, folds: bool = False) -> int:
    if options.split_size:
        return int(options.split_size)
    if options.keeps_work:
        share = total // max(32, 4 * workers)  # Many tasks, so that a kill loses little.
        return clamp(1 << max(share.bit_length() - 1, 0), 64 * KIB, tuning.LARGEST_KEPT_TASK)
    least, most = tuning.TASK_BYTES
    # With thousands of workers, a smaller task would have too little for each of their reducers.
    usual = clamp(total // (3 * workers) + 1, least, max(most, workers * tuning.USUAL_RUN))
    return _in_whole_rounds(total, workers, max(usual, tuning.LARGEST_FOLDING_TASK * folds))


def _in_whole_rounds(total: int, workers: int, largest: int) -> int:
    """Equal tasks. Each has a fixed cost, and combines less the smaller it is."""
    rounds = max(-(-total // (workers * largest)), 1)
    return max(-(-total // (workers * rounds)), 64 * KIB)


def pieces_for(stage: Stage, workers: int, options: Options) -> list[InputPiece]:
    forms = (stage.mappers[file.reading.input_name].form for file in stage.files)
    folds = is_declared(stage.combiner) and "mapper" not in forms
    return pieces_of(stage.files, workers, options, folds)


def pieces_of(
    files: Sequence[InputFile], workers: int, options: Options, folds: bool = False
) -> list[InputPiece]:
    """A task that `folds` batches spills each key that it met, so those should be few and large."""
    return pieces_around([Split(file, 0, file.size) for file in files], workers, options, folds)


def pieces_around(
    items: Sequence[Split | InputPiece], workers: int, options: Options, folds: bool = False
) -> list[InputPiece]:
    """Pieces of the splits, in order among those that are pieces already."""
    weights = [weight_of_split(item) if isinstance(item, Split) else 0 for item in items]
    total = sum(weights)
    # Read whole, a stream larger than a worker's share of the input would leave the others idle.
    # But chunks come from one reader, which cannot keep very many workers busy either.
    fed = min(workers, tuning.WORKERS_FED_BY_A_READER)
    largest_whole = options.split_size or max(total // fed * 1.2, 4 * MIB)
    if not options.incremental:
        done = sum(item.size for item in items if isinstance(item, InputPiece))
        size = split_size_for(total + done, workers, options, folds)
        # Whoever sets a split size may count on a smaller file being mapped whole.
        fills = not (options.keeps_work or options.split_size)
        pieces = list(_pieces(items, weights, _Sizes(size, largest_whole, size, size), fills))
        if fills and total > size * workers:
            least = tuning.LARGEST_FOLDING_TASK // 4 if folds else tuning.LEAST_LAST_TASK
            _taper(pieces, workers, size, max(least, workers * tuning.LEAST_DISTANT_RUN))
        return pieces
    size = options.split_size or _in_whole_rounds(total, workers, tuning.LARGEST_KEPT_TASK)
    shared = options.split_size or min(
        total // max(tuning.FEWEST_SHARED_TASKS, 2 * workers) + 1, tuning.LARGEST_SHARED_TASK
    )
    are_many = len(weights) - weights.count(0) > tuning.MOST_FILES_ALONE
    small = min(tuning.LARGEST_SHARED_FILE, size) if are_many else -1
    return list(_pieces(items, weights, _Sizes(size, largest_whole, small, shared), fills=False))


def shares_of(files: Sequence[InputFile], count: int) -> list[InputPiece]:
    """At most so many stretches of about equal weight. A stream is whole in one of them."""
    whole, weights = [Split(file, 0, file.size) for file in files], list(map(weight_of, files))
    size = sum(weights) // count + 1
    pieces = _pieces(whole, weights, _Sizes(size, inf, size, size), fills=True)
    shares: dict[int, list[Split]] = {}
    before = 0
    for piece in pieces:
        weight = sum(map(weight_of_split, piece.splits))
        shares.setdefault(min((before + weight // 2) // size, count - 1), []).extend(piece.splits)
        before += weight
    return list(map(InputPiece, shares.values()))


def _taper(pieces: list[InputPiece], workers: int, size: int, least: int) -> None:
    """Halve the last round's tasks again and again, so that a slow worker holds up little."""
    while (size := size // 2 + 1) >= least and not any(each.chunked for each in pieces[-workers:]):
        splits = [split for piece in pieces[-workers:] for split in piece.splits]
        sizes = _Sizes(size, inf, size, size)
        pieces[-workers:] = _pieces(splits, list(map(weight_of_split, splits)), sizes, fills=True)


def largest_first(tasks: list[Task], weights: Sequence[int], workers: int) -> list[Task]:
    """So that no large one starts last. Those of about the usual weight keep their order."""
    if not 1 < workers < len(tasks):
        return tasks
    step = sorted(weights)[len(weights) // 2] * 3 // 2 + 1
    return [tasks[at] for at in sorted(range(len(tasks)), key=lambda at: -(weights[at] // step))]


class _Sizes(msgspec.Struct):
    """As weights."""

    task: int
    largest_whole: float
    """Of a stream."""
    largest_shared: int
    """Of a file that shares its task."""
    shared_task: int


def weight_of_split(split: Split) -> int:
    content = weight_of(split.file) - tuning.COST_OF_A_FILE
    return content * (split.end - split.start) // max(split.file.size, 1) + tuning.COST_OF_A_FILE


def _pieces(
    items: Sequence[Split | InputPiece], weights: list[int], sizes: _Sizes, fills: bool
) -> Iterator[InputPiece]:
    """If it `fills` tasks they end together, but a file's cuts depend on the files before it."""
    held: list[Split] = []
    held_weight, size = 0, sizes.task
    for split, weight in zip(items, weights, strict=True):
        content = weight - tuning.COST_OF_A_FILE
        if isinstance(split, InputPiece) or _is_chunked(split.file, content > sizes.largest_whole):
            yield from [InputPiece(held)] if held else ()
            yield split if isinstance(split, InputPiece) else InputPiece([split], chunked=True)
            held, held_weight = [], 0
            continue
        file, start = split.file, split.start
        alone = not fills and content > sizes.largest_shared
        if held and alone:
            yield InputPiece(held)
            held, held_weight = [], 0
        if (alone or (fills and held_weight + content > size)) and file.can_be_cut:
            # A sliver at the file's end is not worth a cut.
            for cut in range(size - held_weight, content - size // 16, size):
                end = split.start + (split.end - split.start) * cut // content
                yield InputPiece([*held, Split(file, start, end)])
                held, held_weight, start, weight = [], 0, end, content - cut
        held.append(split if start == split.start else Split(file, start, split.end))
        held_weight += weight
        if alone or held_weight >= sizes.shared_task or len(held) == tuning.MOST_FILES_IN_A_TASK:
            yield InputPiece(held)
            held, held_weight = [], 0
    if held:
        yield InputPiece(held)


def _is_chunked(file: InputFile, is_large: bool) -> bool:
    if not file.is_stored:
        return True
    return is_large and not file.can_be_cut and file.reading.format not in ("files", "paths")
