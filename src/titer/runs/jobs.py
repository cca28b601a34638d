"""From wanted tasks to jobs: what is missing, in which order, and what shares a batch."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from titer.runs.measures import Measured
from titer.runs.path import Checkpoint, Diverged, Point, ResumePoint, Run, State
from titer.runs.store import Store
from titer.runs.task import Task, Work

if TYPE_CHECKING:
    from titer.runs.worker import Worker

# A GPU is full at about this many tokens times parameters in a pass.
FULL_PASS = 6e13
# About a minute of sampling or scoring on a GPU, in the same unit.
FULL_JOB = 2e16
MOST_TASKS = 64


@dataclass
class Course:
    """A run, and what is wanted of it at each step."""

    run: Run
    wanted: dict[int, list[Task]] = field(default_factory=dict)

    def origin(self, store: Store) -> Point | None:
        """The latest stored state from which all that is wanted can be reached."""
        states = self.run.stored(store, ResumePoint) + self.run.stored(store, State)
        usable = [state for state in states if state.step <= min(self.wanted)]
        return max(usable, key=lambda state: state.step, default=None)

    @property
    def tasks(self) -> list[Task]:
        return [task for tasks in self.wanted.values() for task in tasks]

    @property
    def needs(self) -> list[Task]:
        measures = {task.measure for task in self.tasks if isinstance(task, Measured)}
        return [*self.run.needs, *(need for measure in measures for need in measure.needs)]

    def work(self, store: Store, trained: int = 0) -> list[Work]:
        origin = self.origin(store)
        steps = max(self.wanted) - max(origin.step if origin else 0, trained)
        training = Work("train", max(steps, 0) * self.run.step_tokens)
        return [training, *(task.work for task in self.tasks)]


class Backlog:
    """The wanted tasks that have no result, with all that they need in turn."""

    def __init__(self, store: Store, wanted: Iterable[Task], assumed: Iterable[Task] = ()):
        """`assumed` tasks count as done, for planning."""
        # Many measures ask after one checkpoint.
        self.store, self._has = store, cache(store.has)
        self.tasks: list[Task] = []
        self.courses: dict[Run, Course] = {}
        self.missing: set[Task] = set()
        self._lost = dict.fromkeys(assumed, False)
        self._ends: dict[Run, float] = {}
        for task in wanted:
            self._visit(task)

    def __bool__(self) -> bool:
        return bool(self.missing)

    def _visit(self, task: Task) -> bool:
        """File the task if it is missing. Returns whether it is lost to a run that diverged."""
        if task not in self._lost:
            self._lost[task] = not self._has(task) and self._file(task)
            if not isinstance(task, Point | Measured) and task not in self.missing:
                self._visit_answers(task)
        return self._lost[task]

    def _visit_answers(self, task: Task) -> None:
        """Answers are published too, so they must be there even if all that reads them is."""
        for need in task.needs:
            if isinstance(need, Measured):
                self._visit(need)

    def _file(self, task: Task) -> bool:
        point, needs = (task if isinstance(task, Point) else None), task.needs
        if isinstance(task, Measured) and task.measure.in_passing:
            weights = task.weights
            if isinstance(weights, Checkpoint) and not self._has(weights):
                point, needs = weights, [*weights.needs, *task.measure.needs]
        if (point and point.step >= self._end(point.on)) or any(map(self._visit, needs)):
            return True
        self.missing.add(task)
        if point:
            course = self.courses.setdefault(point.on, Course(point.on))
            course.wanted.setdefault(point.step, []).append(task)
        else:
            self.tasks.append(task)
        return False

    def _end(self, run: Run) -> float:
        if run not in self._ends:
            failures = run.stored(self.store, Diverged)
            self._ends[run] = failures[0].step if failures else math.inf
        return self._ends[run]

    def work(self) -> list[Work]:
        of_courses = [part for course in self.courses.values() for part in course.work(self.store)]
        return [task.work for task in self.tasks] + of_courses

    def ready_jobs(self, parameters: int, on_gpu: bool, workers: int) -> list["Job"]:
        """Jobs that can start now. Only a GPU mixes tasks, so on a CPU results repeat exactly."""
        groups: dict[Hashable, list[Task]] = defaultdict(list)
        for task in self.tasks:
            if self.missing.isdisjoint(task.needs):
                groups[task.company].append(task)
        jobs = []
        for tasks in groups.values():
            fit = FULL_JOB / parameters / max(tasks[0].work.tokens, 1) if on_gpu else 1
            for part in _split(len(tasks), fit, workers):
                jobs.append(Job(tasks[part], [task.work for task in tasks[part]]))

        alike: dict[Hashable, list[Course]] = defaultdict(list)
        for course in self.courses.values():
            if self.missing.isdisjoint(course.needs):
                alike[course.run.shape, course.run.pieces].append(course)
        for courses in alike.values():
            fit = max(FULL_PASS / parameters / courses[0].run.step_tokens, 2) if on_gpu else 1
            for part in _split(len(courses), fit, workers):
                tasks = [task for course in courses[part] for task in course.tasks]
                work = [one for course in courses[part] for one in course.work(self.store)]
                jobs.append(Job(tasks, work))
        return jobs


def _split(count: int, fit: float, workers: int) -> list[slice]:
    """Even parts that keep every worker busy, and neighbouring pairs together."""
    parts = math.ceil(count / max(min(int(fit), MOST_TASKS), 1) / workers) * workers
    size = math.ceil(count / parts)
    size += size % 2 if size > 1 else 0
    return [slice(start, start + size) for start in range(0, count, size)]


@dataclass(frozen=True)
class Job:
    """Tasks for one worker. Running it again, anywhere, does only what is still missing."""

    tasks: Sequence[Task]
    work: Sequence[Work]

    def run(self, worker: "Worker") -> None:
        backlog = Backlog(worker.store, self.tasks)
        if backlog.missing - set(self.tasks):
            # Something that it needs has been found damaged. The caller plans again.
            return
        if tasks := backlog.tasks:
            with worker.timing(tasks[0].work.activity, sum(task.work.tokens for task in tasks)):
                for company in dict.fromkeys(task.company for task in tasks):
                    together = [task for task in tasks if task.company == company]
                    type(together[0]).run_together(worker, together)
        if backlog.courses:
            from titer.runs.training import train

            train(worker, list(backlog.courses.values()))
