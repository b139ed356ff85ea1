"""What a run asks of kept work, as answered without `--resume` or `--incremental`."""

from typing import Self

from spillmr.engine.compile import Plan
from spillmr.engine.context import RunContext
from spillmr.engine.directories import Directories
from spillmr.engine.phase import PhaseResult
from spillmr.engine.splitting import pieces_for
from spillmr.engine.stage_run import StageResult, StageRun, spills_of
from spillmr.job.base import Job
from spillmr.operators.partitioning import Partitioning
from spillmr.reuse.journal import Journal
from spillmr.reuse.uses import Uses


class NothingKept:
    """Its methods are in the order that a run calls them. `KeptWork` says what each is for."""

    def __init__(self, directories: Directories) -> None:
        directories.prepare(keep=False)
        self.journal = Journal(None)

    def audit(
        self, context: RunContext, job: Job, plan: Plan, prepared: Uses, since: int | None
    ) -> None:
        pass

    def is_published(self, output: str) -> bool:
        return False

    def begin(self) -> None:
        pass

    def finished_steps(self, steps: int) -> list[StageResult]:
        return []

    def step_identity(self, number: int) -> str:
        return ""

    def map(self, run: StageRun) -> PhaseResult:
        return run.map(pieces_for(run.stage, run.context.budget.workers, run.context.options))

    def reduce(self, run: StageRun, mapped: PhaseResult, partitioning: Partitioning) -> PhaseResult:
        return run.reduce(spills_of(mapped), partitioning)

    def commit_step(self, number: int, result: StageResult) -> None:
        pass

    def about_to_publish(self, staged: str) -> None:
        pass

    def complete(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        pass
