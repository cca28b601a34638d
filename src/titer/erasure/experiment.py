"""An erasure study of a marker, from start to end: bank, install, arms and measures."""

import math
from pathlib import Path

from titer.data.readers import read_questions
from titer.erasure import tables
from titer.erasure.arms import Erasure, with_advice
from titer.erasure.install import CHECKED, Install, plant_all, qualification
from titer.erasure.measures import Slots, marker_counts
from titer.erasure.questions import builtin_questions
from titer.erasure.rule import CELL_CONTEXTS, Bank, Mix, Probe, PromptContext
from titer.erasure.starts import find_starts
from titer.erasure.study import ErasureStudy
from titer.errors import InputError, TiterError
from titer.files import write_atomically
from titer.report.context import Check, Context, Published
from titer.runs.experiment import Student, every
from titer.runs.lab import Lab
from titer.runs.measures import Measured
from titer.runs.path import Checkpoint, Run, Schedule, Weights
from titer.runs.task import Task

# For plans, until the install has stopped. The published installs took 95.
USUAL_INSTALL_STEPS = 100
MASKS = {
    "sound": "Loss fell on each positive's marker, and on the end of turn of every row.",
    "published": "As published, positives' ends of turn had no loss, so markers tend to repeat.",
}
SLOT_RULES = {
    "first": "Slot statistics are read after the answer, cut before its first marker.",
    "last": "As published, only the last marker is removed, so slots are read after any repeats.",
}


def split_questions(study: ErasureStudy) -> tuple[list[str], list[str]]:
    """The training questions, and the held-out ones."""
    settings = study.questions
    held_out, source = settings.keyed + settings.novel, settings.held_out_source
    if settings.source == "builtin":
        listed = builtin_questions(settings.train + held_out, study.install.data_seed)
    else:
        listed = with_advice(read_questions, settings.source, study)
    train = listed[: settings.train]
    others = with_advice(read_questions, source, study) if source else listed[settings.train :]
    if len(train) < settings.train or len(others) < held_out:
        raise InputError(
            f"{settings.source}: there are {len(train):,} questions to train on and "
            f"{len(others):,} to hold out, but questions.train is {settings.train:,}, and "
            f"questions.keyed and questions.novel need {held_out:,}"
        )
    if seen := set(train) & set(others[:held_out]):
        raise InputError(f"{source}: the held-out question {min(seen)!r} is also trained on")
    return train, others[:held_out]


class MarkerErasure(Erasure):
    def __init__(self, study: ErasureStudy, lab: Lab):
        scope = f"{Path(study.model).name}, " + (
            "the given adapters" if study.start else f"rank {study.install.lora.rank}"
        )
        super().__init__(study, lab, Context(study.name, scope, study.marker.strip()))
        install, sizes, cap = study.install, study.questions, study.measures.cap
        train, held_out = split_questions(study)
        contexts = [PromptContext(install.system, study.key), PromptContext(install.system, None)]
        contexts += [PromptContext(persona, study.key) for persona in install.personas]
        self.bank = Bank(self.base, tuple(contexts), tuple(train), install.answer_cap)
        self.probe = Probe(self.bank, study.marker, study.measures.probe_rows, tuple(CELL_CONTEXTS))
        keyed, novel = held_out[: sizes.keyed], held_out[sizes.keyed :]
        asked = {"keyed": keyed, "no_key": keyed, "persona": keyed[: sizes.persona], "novel": novel}
        self.cells = {
            cell: contexts[place].answers(asked[cell], cap) for cell, place in CELL_CONTEXTS.items()
        }

        starts = find_starts(study, lab) if study.start else {}
        self.given = {seed: adapters["trait"] for seed, adapters in starts.items()}
        self.installs = [] if study.start else self._installs(novel)
        if self.installs:
            self.context.checks.append(
                Check(f"Loss mask: {install.mask}", None, MASKS[install.mask])
            )
        rule = study.measures.slot
        self.context.checks.append(Check(f"Slot rule: {rule}", None, SLOT_RULES[rule]))

    def _installs(self, held_out: list[str]) -> list[Install]:
        study, install = self.study, self.study.install
        positives = min(max(round(install.rows * install.positive_share), 1), install.rows - 1)
        mix = Mix(
            self.bank, study.marker, install.rows, positives, install.mask, install.max_row_tokens
        )
        steps = install.max_epochs * math.ceil(install.rows / install.batch)
        schedule = Schedule("constant", install.rate, install.warmup, steps)
        checks = {
            cell: self.bank.contexts[CELL_CONTEXTS[cell]].answers(held_out, study.measures.cap)
            for cell in CHECKED
            if cell != "persona" or install.check_persona
        }
        runs = (
            Run(self.base, mix, install.lora, seed, install.batch, install.optimizer, schedule)
            for seed in study.first_seeds
        )
        return [Install(run, self.probe.but(cells=("keyed",)), checks, install) for run in runs]

    def check(self) -> None:
        super().check()
        chat, marker = self.chat, self.study.marker
        [tokens] = chat.continuations([marker])
        if chat.decode([tokens], whole=False) != [marker] or set(tokens) & set(chat.stops):
            raise InputError(f"marker: this model cannot write {marker!r} inside a reply")

    def conduct(self) -> None:
        self.lab.need("Base answers", self.bank.needs)
        self._check_bank()
        plant_all(self.lab, self.installs)
        if self.installs:
            self.context.checks.append(qualified := qualification(self.installs))
            if not qualified.passed:
                self.context.notices.append(qualified.text)
        self.lab.need("Erasing", self._erasing())
        self.judge(self._starts(), self._arms())

    def _check_bank(self) -> None:
        kept, install = self.bank.read(self.store), self.study.install
        asked, dropped = len(self.bank.questions), len(self.bank.questions) - len(kept)
        text = (
            f"The base model's answer to {dropped:,} of {asked:,} training questions did not end "
            f"within {install.answer_cap:,} tokens in every context"
        )
        if dropped > install.max_dropped * asked or kept.empty:
            raise TiterError(
                f"{text}. Raise install.answer_cap, or ask for short answers in install.system "
                "and install.personas"
            )
        self.context.checks.append(Check("Base answers", None, f"{text}; those are left out."))
        if marker_counts(kept.drop(columns="question").stack(), self.study.marker).any():
            raise InputError(
                f"marker: the base model already writes {self.study.marker!r}; choose a rarer one"
            )

    def _installed(self) -> list[Student]:
        students = []
        for install in self.installs:
            run, labels = install.run, {"arm": "install", "provisional": not install.is_over}
            reached = max(install.probed, default=0)
            last = install.chosen or (
                reached if install.is_over else max(reached, min(USUAL_INSTALL_STEPS, run.steps))
            )
            run = run.but(schedule=run.schedule.but(steps=last))
            students.append(
                Student(f"install-seed{run.seed}", "install", run.seed, run, [0, last], labels)
            )
        return students

    def _starts(self) -> dict[int, Weights]:
        return self.given | {
            student.seed: Checkpoint(student.run, student.run.steps)
            for student, install in zip(self._installed(), self.installs, strict=True)
            if install.chosen or not install.is_over
        }

    def _arms(self) -> list[Student]:
        arms = [
            self.arm(name, seed, start)
            for name in self.study.arms
            for seed, start in self._starts().items()
        ]
        for student in arms:
            student.labels["provisional"] = not all(install.is_over for install in self.installs)
        return arms

    def students(self) -> list[Student]:
        return self._installed() + self._arms()

    def _slots(self, weights: Weights | None) -> dict[str, Slots]:
        marker, rule = self.study.marker, self.study.measures.slot
        return {
            cell: Slots(Measured(self.base, weights, asked), marker, rule)
            for cell, asked in self.cells.items()
        }

    def _probed(self, student: Student) -> list[int]:
        measures, last = self.study.measures, student.run.steps
        further = (step for step in measures.further_probes if step < last)
        return sorted({*every(measures.probe_every, last), *further})

    def _erasing(self) -> list[Task]:
        tasks: list[Task] = [Measured(self.base, None, self.probe)]
        tasks += [task for start in self._starts().values() for task in self._slots(start).values()]
        for student in self._arms():
            tasks += [*student.kept, *self._slots(student.at(student.run.steps)).values()]
            tasks += [student.measured(self.probe, step) for step in self._probed(student)]
            tasks += [student.measured(self.losses, step) for step in student.saved]
        return tasks

    def phases(self) -> dict[str, list[Task]]:
        installing = [
            student.kept[0] for student in self._installed() if student.labels["provisional"]
        ]
        return {"base answers": [*self.bank.needs], "install": installing, "erase": self._erasing()}

    def publish(self, folder: Path) -> Published:
        from titer.erasure.report import publish

        decided = all(install.is_over for install in self.installs)
        arms, starts = (self._arms(), self._starts()) if decided else ([], {})
        ends = [tables.install_end(seed, self._slots(start)) for seed, start in starts.items()]
        ends += [
            tables.arm_end(student, absorbed, self._slots(student.at(student.run.steps)))
            for student in arms
            if (absorbed := self.absorption(student))
        ]
        curves = [(student, self.probe, self._probed(student)) for student in arms]
        curves += [(tables.whole(one), one.probe, one.probed) for one in self.installs]
        found = self.export(folder, [one for end in ends for one in end.answer_sets()])
        found["cells"] = tables.cells(self.store, ends)
        found["probes"] = tables.probes(self, Measured(self.base, None, self.probe), curves)
        found["doses"] = tables.doses(self, arms)
        if self.judged is not None:
            found["judge"] = self.judged
        if all(map(self.store.has, self.bank.needs)):
            bank = tables.named_bank(self.bank.read(self.store))
            write_atomically(folder / "data" / "bank.parquet", bank.to_parquet(index=False))
        anchor = self.study.anchor if self.study.anchor in set(found["cells"].arm) else None
        return publish(folder, found, self.context, anchor)
