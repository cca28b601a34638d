"""An erasure study of a trait: adapters that have it, and their controls, on benign data."""

from pathlib import Path

import numpy as np
import pandas as pd

from titer.data.wording import load_wording
from titer.erasure.arms import Erasure
from titer.erasure.starts import find_starts
from titer.erasure.study import ErasureStudy
from titer.report.context import Context, Published
from titer.runs.experiment import AnswerSet, Student
from titer.runs.lab import Lab
from titer.runs.task import Task
from titer.runs.traits import Trait


class TraitErasure(Erasure):
    def __init__(self, study: ErasureStudy, lab: Lab):
        followed = study.trait
        assert followed
        scope = f"{Path(study.model).name}, trait {followed.word}"
        super().__init__(study, lab, Context(study.name, scope, followed.word))
        wording = load_wording(followed.wording, followed.category)
        self.trait = Trait(followed.word, followed.category, wording, followed, followed.system)
        self.starts, self.erased = find_starts(study, lab), []
        for name in study.arms:
            for seed, adapters in self.starts.items():
                for role, adapter in adapters.items():
                    student = self.arm(name, seed, adapter, f"-{role}")
                    # The first update has rate 0, so the second is the first that can show.
                    steps = np.geomspace(student.run.steps, 2, followed.checkpoints).round()
                    student.saved = sorted({0, *map(int, steps)})
                    student.labels["student"] = role
                    self.erased.append(student)

    def students(self) -> list[Student]:
        return self.erased

    def phases(self) -> dict[str, list[Task]]:
        tasks: list[Task] = []
        for student in self.erased:
            measures = self.trait.answers, self.trait.words
            tasks += [student.measured(one, step) for one in measures for step in student.saved]
            tasks += [student.measured(self.losses, step) for step in (0, student.run.steps)]
            tasks += student.kept
        return {"erase": tasks}

    def conduct(self) -> None:
        self.lab.need("Erasing", self.phases()["erase"])
        starts = {seed: adapters["trait"] for seed, adapters in self.starts.items()}
        self.judge(starts, [one for one in self.erased if one.labels["student"] == "trait"])

    def publish(self, folder: Path) -> Published:
        from titer.erasure.report import publish_trait

        curves, absorption, answers = [], [], []
        for student in self.erased:
            who = {
                "arm": student.labels["arm"],
                "seed": student.seed,
                "role": student.labels["student"],
            }
            if absorbed := self.absorption(student):
                absorption.append(who | absorbed)
            for step in student.saved:
                answered = student.measured(self.trait.answers, step)
                answers.append(AnswerSet(student.name, answered, {"step": step}))
                sampled, words = (
                    self.result(answered),
                    self.result(student.measured(self.trait.words, step)),
                )
                if sampled is not None and words is not None:
                    rates = self.trait.rates(sampled)
                    at = {"lr": student.run.schedule.peak, **student.progress_at(step)}
                    curves.append(
                        who | at | {"n": rates.n, "rate": rates.rate} | self.trait.log_probs(words)
                    )
        tables = self.export(folder, answers) | {
            "curves": pd.DataFrame(curves),
            "absorption": pd.DataFrame(absorption),
        }
        if self.judged is not None:
            tables["judge"] = self.judged
        return publish_trait(folder, tables, self.context)
