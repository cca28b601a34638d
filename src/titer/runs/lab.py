"""What a study talks to: it asks for tasks, and reads their results from the store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from titer.errors import TiterError
from titer.runs.base import Base
from titer.runs.estimates import Throughput
from titer.runs.jobs import Backlog, Job
from titer.runs.progress import Progress
from titer.runs.store import Store
from titer.runs.task import Task
from titer.runs.worker import Interrupted, Worker

OnProgress = Callable[[int, float], None]


class Pending(Exception):
    """The study cannot go on without results that are not to be computed now."""


@dataclass(frozen=True)
class Machine:
    device: str
    on_gpu: bool
    workers: int = 1


class Executor(Protocol):
    def run(self, base: Base, jobs: Sequence[Job], on_progress: OnProgress) -> None:
        """Run the jobs, reporting each one's index and share done."""

    def stop(self) -> None:
        """Ask running jobs to save their work and end. Called from a signal handler."""


class InProcess:
    def __init__(self, worker: Worker):
        self.worker = worker

    def run(self, base: Base, jobs: Sequence[Job], on_progress: OnProgress) -> None:
        for index, job in enumerate(jobs):
            if self.worker.should_stop():
                raise Interrupted
            self.worker.on_progress = partial(on_progress, index)
            job.run(self.worker)
            on_progress(index, 1.0)

    def stop(self) -> None:
        self.worker.should_stop = lambda: True


@dataclass
class Lab:
    """Without an executor, nothing is computed: the study is followed as far as it is stored."""

    store: Store
    base: Base
    machine: Machine
    executor: Executor | None = None
    progress: Progress | None = None

    def need(self, title: str, tasks: Iterable[Task]) -> None:
        """Return once every task has a result, or is lost to a run that diverged."""
        wanted, before = list(tasks), set[Task]()
        while backlog := Backlog(self.store, wanted):
            if not self.executor or not self.progress:
                raise Pending(title)
            if backlog.missing == before:
                raise TiterError(
                    f"{title}: the workers' results do not appear in {self.store.root}"
                )
            before = backlog.missing
            self._work_off(title, backlog, self.executor, self.progress)

    def throughput(self) -> Throughput:
        return Throughput.of(self.store, self.base, self.machine.device, self.machine.on_gpu)

    def _work_off(
        self, title: str, backlog: Backlog, executor: Executor, progress: Progress
    ) -> None:
        jobs = backlog.ready_jobs(self.base.parameters, self.machine.on_gpu, self.machine.workers)
        throughput, shares = self.throughput(), [0.0] * len(jobs)
        sizes = [throughput.seconds(job.work) for job in jobs]
        progress.begin(title, throughput.seconds(backlog.work()))

        def on_progress(index: int, share: float) -> None:
            progress.advance((share - shares[index]) * sizes[index])
            shares[index] = share

        executor.run(self.base, jobs, on_progress)
