"""From stored measures to the tables of a marker's erasure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from titer.erasure.install import Install
from titer.erasure.measures import Slots, marker_counts, slot_deltas
from titer.erasure.rule import KEYED, NO_KEY, PERSONA, Probe
from titer.runs.experiment import AnswerSet, Experiment, Student
from titer.runs.measures import Measured
from titer.runs.store import Store

CELLS = [
    *("arm", "lr", "epochs", "dose", "seed", "cell", "n", "fired", "truncated"),
    *("delta_logp", "delta_margin", "ce_drop", "ce_drop_low"),
]


@dataclass(frozen=True)
class End:
    """An install, or an arm's last step: what the cells are measured on."""

    run: str
    about: dict[str, Any]
    slots: dict[str, Slots]

    def answer_sets(self) -> list[AnswerSet]:
        return [
            AnswerSet(self.run, task.answered, {"step": self.about["steps"], "cell": cell}, task)
            for cell, task in self.slots.items()
        ]


def install_end(seed: int, slots: dict[str, Slots]) -> End:
    unerased = dict.fromkeys(["lr", "epochs", "dose", "steps", "rows", "passes"], 0)
    return End(f"install-seed{seed}", {"arm": "install", "seed": seed, **unerased}, slots)


def arm_end(student: Student, absorption: dict[str, float], slots: dict[str, Slots]) -> End:
    at = student.progress_at(student.run.steps)
    about = {"arm": student.labels["arm"], "seed": student.seed, "lr": student.run.schedule.peak}
    about |= {"steps": at.pop("step"), "rows": at.pop("unique"), **at, **absorption}
    return End(student.name, about, slots)


def whole(install: Install) -> Student:
    """An install with its steps past the chosen one."""
    return Student("", "install", install.run.seed, install.run, (), {"arm": "install"})


def cells(store: Store, ends: Iterable[End]) -> pd.DataFrame:
    rows = []
    for end in ends:
        for cell, task in end.slots.items() if all(map(store.has, end.slots.values())) else ():
            answers, table = store.table(task.answered), store.table(task)
            counts = marker_counts(answers.answer, task.marker)
            base = table.filter(like="base_").rename(
                columns=lambda name: name.removeprefix("base_")
            )
            deltas = slot_deltas(table, base)
            row = {"cell": cell, "n": len(counts), "truncated": (~answers.ended).sum()}
            row |= {"fired": (counts > 0).sum(), "single": (counts == 1).sum()}
            parts = {"": deltas, "_fired": deltas[counts > 0], "_unfired": deltas[counts == 0]}
            for suffix, part in parts.items():
                row |= part.mean().add_suffix(suffix).to_dict()
            rows.append(end.about | row)
    return pd.DataFrame(
        rows, columns=list(dict.fromkeys([*CELLS, *(key for row in rows for key in row)]))
    )


def probes(
    experiment: Experiment,
    of_base: Measured,
    curves: Iterable[tuple[Student, Probe, Sequence[int]]],
) -> pd.DataFrame:
    base, rows = experiment.result(of_base), []
    for student, probe, steps in curves:
        for step in steps:
            table = experiment.result(student.measured(probe, step))
            if table is None or base is None:
                continue
            # An install's probe is the first cell of the full one.
            figures = slot_deltas(table, base[: len(table)]).assign(
                logp=table.logp, top_share=table.on_top
            )
            means = figures.to_numpy(float).reshape(len(probe.cells), probe.count, -1).mean(axis=1)
            at = {"arm": student.labels["arm"], "seed": student.seed, **student.progress_at(step)}
            for cell, own in zip(probe.cells, means, strict=True):
                rows.append(at | {"cell": cell} | dict(zip(figures, own, strict=True)))
    return pd.DataFrame(rows)


def doses(experiment: Experiment, arms: Iterable[Student]) -> pd.DataFrame:
    parts = [
        pd.DataFrame(
            {
                "arm": student.labels["arm"],
                "seed": student.seed,
                **steps[["step", "rate", "loss", "dose"]],
            }
        ).assign(
            dose_loss=(steps.rate * steps.loss).cumsum(),
            dose_sqrt_loss=(steps.rate * np.sqrt(steps.loss)).cumsum(),
        )
        for student in arms
        for steps in experiment.histories([student])
    ]
    return pd.concat([pd.DataFrame(), *parts], ignore_index=True)


def named_bank(bank: pd.DataFrame) -> pd.DataFrame:
    names = {"question": "question", KEYED: "keyed", NO_KEY: "no_key"}
    return bank.rename(columns=lambda place: names.get(place) or f"persona_{place - PERSONA + 1}")
