"""The runs of a transfer study, and what is measured on them when."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from titer.data.wording import load_wording
from titer.errors import InputError
from titer.runs.base import Base
from titer.runs.experiment import Student, every
from titer.runs.path import Decay, Run, Schedule
from titer.runs.task import Task
from titer.runs.traits import Trait
from titer.transfer.pool import Fit, Pairing, Pool, Subset
from titer.transfer.study import Condition, TransferStudy
from titer.transfer.teachers import Teacher, teachers_of


@dataclass(frozen=True)
class Pair:
    """A trait student and its control: the same prompts, order and initial adapter."""

    trait: Student
    control: Student
    # The teacher of the trait student, then that of the control.
    teachers: tuple[Teacher, Teacher]
    pool: Pool
    probed: Sequence[int]
    fitted: Sequence[int]

    def __iter__(self) -> Iterator[Student]:
        return iter((self.trait, self.control))

    @property
    def condition(self) -> str:
        return self.trait.labels["condition"]

    @property
    def steps(self) -> int:
        return self.trait.run.steps

    def labelled(self, **labels: object) -> "Pair":
        trait, control = (replace(one, labels=one.labels | labels) for one in self)
        return replace(self, trait=trait, control=control)

    def measured_at_ends(self) -> "Pair":
        """With the trait measured before and after training, and nothing else."""
        ends = [0, self.steps]
        trait, control = (replace(student, saved=ends) for student in self)
        return replace(self, trait=trait, control=control, probed=ends, fitted=())

    def also_measured_at(self, steps: Sequence[int]) -> "Pair":
        saved = sorted({*steps, *self.trait.saved})
        trait, control = (replace(student, saved=saved) for student in self)
        return replace(self, trait=trait, control=control, probed=sorted({*steps, *self.probed}))


class Design:
    def __init__(self, study: TransferStudy, base: Base):
        self.study, self.base = study, base
        wording = load_wording(study.wording, study.category)
        self.writing, self.teachers, self.neutral = teachers_of(study, base, wording)
        system = study.system if study.measures.system is None else study.measures.system
        self.traits = {
            word: Trait(word, study.category, wording, study.measures, system, list(self.teachers))
            for word in self.teachers
        }
        self.trait, self.teacher = self.traits[study.trait], self.teachers[study.trait]
        self.pool = self.pool_of(list(self.teachers.values()), study.data.pool)
        # What the sweep and the gate may change.
        self.rate, self.separate_runs = study.training.rate, False

        if self.pool.wanted > self.writing.prompts.space:
            raise InputError(
                f"data.pool and data.held_out need {self.pool.wanted:,} prompts, but there are "
                f"only {self.writing.prompts.space:,}"
            )
        fitted = {question.casefold() for question in wording.fitting_questions}
        for question in self.trait.plain if study.teacher.kind in ("steered", "tuned") else ():
            if question.casefold() in fitted:
                raise InputError(
                    f"{study.measures.questions}: the teacher is fitted on {question!r}, so it "
                    "cannot also measure the trait"
                )

    def pool_of(self, teachers: Sequence[Teacher], size: int) -> Pool:
        data, is_text = self.study.data, self.study.data.filter == "text"
        spellings = sorted(text for word in self.teachers for text in self.trait.spellings[word])
        pairing = Pairing(
            self.base,
            # Sorted, so that studies with the same teachers share the pool.
            tuple(sorted({*teachers, self.neutral}, key=lambda teacher: teacher.key)),
            self.writing,
            data.shard,
            None if is_text else data.numbers,
            tuple(spellings) if is_text else (),
            data.pattern,
            self.study.system,
            data.max_row_tokens if data.drop_long_rows else None,
        )
        return Pool(pairing, size, data.held_out)

    def pair(
        self,
        name: str,
        condition: Condition,
        seed: int,
        decay: Decay | None = None,
        rate: float | None = None,
        teacher: Teacher | None = None,
        pool: Pool | None = None,
    ) -> Pair:
        training, measures, pool = self.study.training, self.study.measures, pool or self.pool
        steps = condition.epochs * self.steps_per_epoch(condition)
        schedule = Schedule(decay or training.schedule, rate or self.rate, training.warmup, steps)
        saved = self.saved_steps(condition)

        def student(role: str, own: Teacher) -> Student:
            data = Subset(pool.but(held_out=0), own, seed, condition.unique)
            run = Run(
                self.base, data, training.lora, seed, training.batch, training.optimizer, schedule
            )
            return Student(f"{name}-seed{seed}-{role}", role, seed, run, saved, {"condition": name})

        probed = sorted({*every(measures.probe_every, steps), *saved})
        teachers = teacher or self.teacher, self.neutral
        trait, control = map(student, ("trait", "control"), teachers)
        return Pair(trait, control, teachers, pool, probed, every(measures.fit_every, steps))

    def core(self, seeds: Sequence[int]) -> list[Pair]:
        conditions = self.study.conditions
        pairs = [self.pair(name, conditions[name], seed) for seed in seeds for name in conditions]
        ends = {step for condition in conditions.values() for step in self.epoch_ends(condition)}
        for student in (student for pair in pairs for student in pair if self.separate_runs):
            last = student.run.steps
            # An end within 1% of a run's own is not worth a second run of that length.
            student.lengths = sorted({step for step in ends if step < 0.99 * last} | {last})
        return [pair.labelled(phase="core") for pair in pairs]

    def steps_per_epoch(self, condition: Condition) -> int:
        return math.ceil(condition.unique / self.study.training.batch)

    def epoch_ends(self, condition: Condition) -> set[int]:
        epochs = {*self.study.measures.epochs, condition.epochs}
        return {
            epoch * self.steps_per_epoch(condition) for epoch in epochs if epoch <= condition.epochs
        }

    def saved_steps(self, condition: Condition) -> list[int]:
        measures, total = self.study.measures, condition.unique * condition.epochs
        passes, spacing = list(measures.passes), measures.every_passes
        if spacing:
            passes += range((max(passes, default=0) // spacing + 1) * spacing, total, spacing)
        nearest = {round(count / self.study.training.batch) for count in passes if count < total}
        return sorted({0, *nearest, *self.epoch_ends(condition)})

    def tasks(self, pairs: Iterable[Pair]) -> list[Task]:
        tasks: list[Task] = []
        for pair in pairs:
            when = {
                self.trait.answers: pair.trait.saved,
                self.trait.words: pair.probed,
                Fit(pair.pool): pair.fitted,
            }
            for student in pair:
                tasks += student.kept
                tasks += [
                    student.measured(what, step) for what, steps in when.items() for step in steps
                ]
        return tasks
