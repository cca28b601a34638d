"""Training runs to the points that are wanted of them, several in a batch, with resume points."""

import io
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from titer.engine.adapters import Adapter
from titer.engine.peft_format import save_adapter
from titer.engine.specs import Steering
from titer.engine.trainer import Learner, train_step
from titer.runs.jobs import Course
from titer.runs.measures import Measured
from titer.runs.path import (
    HISTORY,
    STATE,
    VECTORS,
    Checkpoint,
    Diverged,
    Point,
    ResumePoint,
    State,
    Weights,
)
from titer.runs.task import Task
from titer.runs.worker import Interrupted, Worker

RESUME_SECONDS = 100
# The host waits for the device no more often than this, unless something is to be stored.
STEPS_BETWEEN_CHECKS = 20

Write = Callable[[], None]


class _Student:
    """A run in progress."""

    def __init__(self, worker: Worker, course: Course):
        self.worker, self.run, self.wanted = worker, course.run, course.wanted
        self.end, run, model = max(course.wanted), course.run, worker.model
        self.rows = worker.once(run.data, lambda: run.data.rows(worker))
        origin = course.origin(worker.store)
        if isinstance(run.start, Weights):
            adapter = run.start.load(worker)
        else:
            adapter = Adapter.fresh(run.start, model.dims, run.seed)
        self.learner = Learner(model, adapter, run.optimizer)
        self.step, self.history = 0, np.zeros((0, 2), np.float32)
        if origin:
            state = load_file(worker.store.folder(origin) / STATE)
            self.step, self.history = origin.step, state.pop("history").numpy()
            self.learner.restore(state)
        self.unread: list[Tensor] = []
        self.resume_points = run.stored(worker.store, ResumePoint)

    def failure(self) -> Write | None:
        """Read the steps' figures, and if one is not finite, the record of that."""
        if self.unread:
            self.history = np.concatenate([self.history, torch.stack(self.unread).cpu().numpy()])
            self.unread = []
        finite = np.isfinite(self.history).all(axis=1)
        if finite.all():
            return None
        step = int(finite.argmin()) + 1
        table = pd.DataFrame(self.history[:step], columns=["loss", "grad_norm"])
        return partial(self.worker.store.put, Diverged(self.run, step), table)

    def checkpoint(self, task: Checkpoint) -> Write:
        worker, history, shape = self.worker, self.history, self.run.shape
        adapter = Adapter(shape, self.learner.adapter.weights.to("cpu", copy=True))

        def write() -> None:
            with worker.store.writing(task) as folder:
                _save_array(folder / HISTORY, history)
                if isinstance(shape, Steering):
                    _save_array(folder / VECTORS, adapter.weights.numpy())
                else:
                    save_adapter(adapter, worker.model.dims, folder, worker.base.name)

        return write

    def state(self, task: Point) -> Write:
        store, state = self.worker.store, self.learner.state()
        state["history"] = torch.from_numpy(self.history)
        older = [point for point in self.resume_points if point.step <= task.step and point != task]
        self.resume_points = [
            point
            for point in {*self.resume_points, task} - {*older}
            if isinstance(point, ResumePoint)
        ]

        def write() -> None:
            with store.writing(task) as folder:
                (folder / STATE).write_bytes(save(state))
            for point in older:
                store.discard(point.place)

        return write


def train(worker: Worker, courses: Sequence[Course]) -> None:
    students = [_Student(worker, course) for course in courses]
    total = sum(student.end - student.step for student in students)
    done, last_resume_point = 0, time.monotonic()
    # One thread writes, in order, while training goes on: a state never precedes what it covers.
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(_write, [])
        while students:
            stopping = worker.should_stop()
            due = stopping or time.monotonic() - last_resume_point > RESUME_SECONDS
            last_resume_point = time.monotonic() if due else last_resume_point
            students, writes = _look(worker, students, due)
            if writes:
                written.result()
                written = writer.submit(_write, writes)
            if stopping and students:
                written.result()
                raise Interrupted
            if students:
                done += _advance(worker, students, done, total) * len(students)
        written.result()


def _save_array(path: Path, array: np.ndarray) -> None:
    """Written by Python: on a full disk numpy gives no error number, or no error at all."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    path.write_bytes(buffer.getvalue())


def _write(writes: Sequence[Write]) -> None:
    for write in writes:
        write()


def _advance(worker: Worker, students: Sequence[_Student], done: int, total: int) -> int:
    """Train until something is wanted of a run, or it is time to look. Returns the steps taken."""
    ahead = min(step - one.step for one in students for step in one.wanted if step > one.step)
    start, taken = time.perf_counter(), 0
    while taken < min(ahead, STEPS_BETWEEN_CHECKS):
        figures = train_step(
            worker.model,
            [one.learner for one in students],
            [one.rows.take(one.run.batch_at(one.step)) for one in students],
            [one.run.schedule.rates[one.step] for one in students],
            students[0].run.pieces,
        )
        taken += 1
        for student, own in zip(students, figures, strict=True):
            student.step += 1
            student.unread.append(own)
        worker.on_progress((done + taken * len(students)) / total)
        if worker.should_stop() or time.perf_counter() - start > 10:
            break
    figures.cpu()
    tokens = taken * sum(one.run.step_tokens for one in students)
    worker.note_time("train", tokens, time.perf_counter() - start)
    return taken


def _look(
    worker: Worker, students: Sequence[_Student], resume_point: bool
) -> tuple[list[_Student], list[Write]]:
    """Take what is wanted at each run's present step. Returns those that go on, and the writes."""
    going_on, results, states = [], [], []
    measures: dict[object, list[tuple[Measured, Adapter]]] = defaultdict(list)
    for student in students:
        if failure := student.failure():
            results.append(failure)
            continue
        tasks: list[Task] = student.wanted.get(student.step, [])
        for task in tasks:
            if isinstance(task, Measured):
                measures[task.measure].append((task, student.learner.adapter))
            elif isinstance(task, Checkpoint):
                results.append(student.checkpoint(task))
            elif isinstance(task, State):
                states.append(student.state(task))
        if student.step < student.end:
            going_on.append(student)
        # A run that ends without a state of its own, as an install does, may yet go on.
        ends_bare = student.step == student.end and not isinstance(student.run.shape, Steering)
        kept = State(student.run, student.step)
        if (
            student.step
            and (resume_point or ends_bare)
            and kept not in tasks
            and not worker.store.has(kept)
        ):
            states.append(student.state(ResumePoint(student.run, student.step)))
    for together in measures.values():
        wanted, adapters = zip(*together, strict=True)
        activity, tokens = wanted[0].work
        with worker.timing(activity, tokens * len(wanted)):
            tables = Measured.take(worker, wanted, adapters)
        results += [partial(worker.store.put, *pair) for pair in zip(wanted, tables, strict=True)]
    return going_on, results + states
