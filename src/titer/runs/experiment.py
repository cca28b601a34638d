"""A study being carried out: what the two kinds have in common."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from titer.data.chat import Chat
from titer.engine.specs import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from titer.errors import TiterError
from titer.files import remove_others, write_atomically
from titer.report.context import Check, Context, Published, Tables
from titer.runs.lab import Lab
from titer.runs.measures import Answers, Measure, Measured
from titer.runs.path import Checkpoint, Diverged, Run, State, Weights
from titer.runs.task import Task

ADAPTER_FILES = ADAPTER_CONFIG, ADAPTER_WEIGHTS
SAMPLES_SHOWN = 24


class Stopped(TiterError):
    """The study waits for a decision. With `choice` as further settings, it goes on."""

    def __init__(self, reason: str, choice: Sequence[str]):
        super().__init__(reason)
        self.choice = choice


@dataclass
class Student:
    """A run under the name that users see, with the steps at which its adapter is kept."""

    name: str
    role: str
    seed: int
    run: Run
    saved: Sequence[int]
    # Further columns for plans and tables, such as the condition.
    labels: dict[str, Any] = field(default_factory=dict)
    # If given, each step is taken from a run of its own of the next of these lengths.
    lengths: Sequence[int] = ()

    def path_to(self, step: int) -> Run:
        if not self.lengths:
            return self.run
        length = min(own for own in self.lengths if own >= step)
        return self.run.but(replicate=length, schedule=self.run.schedule.but(steps=length))

    def at(self, step: int) -> Weights | None:
        return self.path_to(step).at(step)

    def measured(self, measure: Measure, step: int) -> Measured:
        return Measured(self.run.base, self.at(step), measure)

    @property
    def kept(self) -> list[Task]:
        """The saved adapters, and the last state, from which a longer run can go on."""
        last = self.run.steps
        checkpoints = [Checkpoint(self.path_to(step), step) for step in self.saved if step]
        return [*checkpoints, State(self.path_to(last), last)]

    def progress_at(self, step: int) -> dict[str, Any]:
        passes, unique = self.run.passes(step), len(self.run.data)
        dose = self.path_to(step).schedule.dose(step)
        return {
            "step": step,
            "passes": passes,
            "unique": unique,
            "epochs": passes / unique,
            "dose": dose,
        }


def every(interval: int, last: int) -> list[int]:
    return sorted({*range(0, last, interval), last})


class Experiment:
    # Whether a run has work outside the store, which following the stored results leaves undone.
    calls_a_service = False

    def __init__(self, lab: Lab, context: Context):
        self.lab, self.store, self.base, self.context = lab, lab.store, lab.base, context

    @cached_property
    def chat(self) -> Chat:
        return self.base.chat()

    def check(self) -> None:
        """Find, with the tokenizer, what would go wrong once weights are loaded."""

    def conduct(self) -> None:
        """Ask the lab for each stage in turn, deciding from stored results what comes next."""
        raise NotImplementedError

    def students(self) -> list[Student]:
        """All runs, as far as `conduct` has decided them; the rest is a best guess."""
        raise NotImplementedError

    def phases(self) -> dict[str, list[Task]]:
        """The same for all tasks."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What else a plan should say."""
        return {}

    def publish(self, folder: Path) -> Published:
        raise NotImplementedError

    def result(self, task: Task) -> pd.DataFrame | None:
        return self.store.table(task) if self.store.has(task) else None

    def export(self, folder: Path, answers: Iterable["AnswerSet"]) -> Tables:
        """Write adapters and answers into the study's folder. Returns the tables of both kinds."""
        students = [student for student in self.students() if not student.labels.get("provisional")]
        self._check_for_divergence(students)
        return {
            "checkpoints": self._export_adapters(folder, students),
            "training": pd.concat([pd.DataFrame(), *self.histories(students)], ignore_index=True),
            "samples": self._export_answers(folder, answers),
        }

    def histories(self, students: Iterable[Student]) -> Iterator[pd.DataFrame]:
        for student in students:
            points = (student.at(step) for step in sorted(student.saved, reverse=True) if step)
            last = next((point for point in points if point and self.store.has(point)), None)
            if isinstance(last, Checkpoint):
                loss, norm = last.history(self.store).T
                rates = student.run.schedule.rates[: last.step]
                columns = {"loss": loss, "rate": rates, "grad_norm": norm, "dose": rates.cumsum()}
                yield pd.DataFrame(
                    {"run": student.name, "step": np.arange(last.step) + 1, **columns}
                )

    def _check_for_divergence(self, students: Iterable[Student]) -> None:
        failed = [
            f"{student.name} at step {point.step}"
            for student in students
            for point in student.path_to(student.run.steps).stored(self.store, Diverged)[:1]
        ]
        if failed:
            text = (
                f"The loss or its gradient was not finite in {', '.join(failed)}. From there on "
                "each such run is left out, and so is its pair."
            )
            self.context.notices.append(text)
            self.context.checks.append(Check("Every run stayed finite", False, text))

    def _export_adapters(self, folder: Path, students: Iterable[Student]) -> pd.DataFrame:
        rows, adapters = [], {}
        for student in students:
            for step in student.saved:
                weights, adapter = student.at(step), ""
                if step and weights:
                    if not self.store.has(weights):
                        continue
                    adapter = f"adapters/{student.name}/step-{step}"
                    adapters[folder / adapter] = weights
                identity = {"run": student.name, "role": student.role, "seed": student.seed}
                rows.append(
                    identity | student.progress_at(step) | {"adapter": adapter} | student.labels
                )
        # A 7B study's adapters are tens of gigabytes to hash.
        with ThreadPoolExecutor() as threads:
            checked = zip(adapters, threads.map(self.store.folder, adapters.values()), strict=True)
            links = {to / name: source / name for to, source in checked for name in ADAPTER_FILES}
        for target, source in links.items():
            _link(source, target)
        remove_others(folder / "adapters", "*/*/*", set(links))
        columns = ["run", "role", "seed", "step", "passes", "unique", "epochs", "dose", "adapter"]
        return (
            pd.DataFrame(rows).drop(columns="provisional", errors="ignore")
            if rows
            else pd.DataFrame(columns=columns)
        )

    def _export_answers(self, folder: Path, sets: Iterable["AnswerSet"]) -> pd.DataFrame:
        """One file for each run. Returns a few answers, drawn at random from runs' last steps."""
        by_run: dict[str, list[AnswerSet]] = {}
        for one in sets:
            if self.store.has(one.task):
                by_run.setdefault(one.run, []).append(one)
        samples = [pd.DataFrame()]
        for name, own in by_run.items():
            table = pd.concat([one.table(self) for one in own], ignore_index=True)
            write_atomically(folder / "answers" / f"{name}.parquet", table.to_parquet(index=False))
            last = table.loc[table.step == table.step.max(), :"answer"]
            samples.append(last.sample(min(len(last), SAMPLES_SHOWN), random_state=len(samples)))
        remove_others(
            folder / "answers", "*.parquet", {folder / "answers" / f"{n}.parquet" for n in by_run}
        )
        drawn = pd.concat(samples, ignore_index=True)
        return drawn.sample(min(len(drawn), SAMPLES_SHOWN), random_state=0).sort_index()


@dataclass(frozen=True)
class AnswerSet:
    run: str
    task: Measured
    labels: dict[str, Any]
    # A result with further columns for the same answers.
    beside: Task | None = None

    def table(self, experiment: Experiment) -> pd.DataFrame:
        assert isinstance(self.task.measure, Answers)
        stored = experiment.store.table(self.task)
        question = pd.Series(self.task.measure.questions).take(stored.question).array
        columns = {"question": question, "answer": stored.answer, "ended": stored.ended}
        table = pd.DataFrame({"run": self.run, **self.labels, **columns})
        further = self.beside and experiment.result(self.beside)
        return table if further is None else table.join(further)


def _link(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        # Buckets and some network disks have no hard links.
        shutil.copy2(source, target)
