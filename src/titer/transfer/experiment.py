"""A transfer study from start to end: teachers, data, sweep, gate, core and further hops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from titer.errors import TiterError
from titer.files import remove_others, write_atomically
from titer.report.context import Check, Context, Published
from titer.report.phrases import points
from titer.runs.experiment import AnswerSet, Experiment, Stopped, Student
from titer.runs.lab import Lab
from titer.runs.measures import Measured
from titer.runs.task import Task
from titer.transfer import tables
from titer.transfer.design import Design, Pair
from titer.transfer.gate import Gate
from titer.transfer.outcomes import Outcomes, difference
from titer.transfer.pool import Pool
from titer.transfer.study import Sweep, TransferStudy
from titer.transfer.teachers import Teacher

# For plans: the share of prompts that both teachers pass, on Qwen2.5-7B-Instruct.
USUAL_PASS_RATE = 0.86


class Transfer(Experiment):
    def __init__(self, study: TransferStudy, lab: Lab):
        scope = f"{Path(study.model).name}, trait {study.trait}, rank {study.training.lora.rank}"
        super().__init__(
            lab, Context(study.name, f"{scope}, teacher: {study.teacher.kind}", study.trait)
        )
        self.study, self.design = study, Design(study, lab.base)
        self.outcomes = Outcomes(lab.store, self.design.trait)
        self.base_answers = Measured(self.base, None, self.design.trait.answers)
        self.seeds: Sequence[int] = study.first_seeds
        self.core_decided = not (study.gate or study.training.sweep)
        self.data: dict[str, pd.DataFrame] = {}
        if study.measures.system not in (None, study.system):
            self.context.notices.append(
                "Students were measured under another system message than they were trained "
                "with, which can hide transfer."
            )

    def conduct(self) -> None:
        self._check_teachers()
        names = {teacher: trait for trait, teacher in self.design.teachers.items()}
        self.context.checks.append(self._fill(self.design.pool, "pool", names))
        if sweep := self.study.training.sweep:
            self._sweep(sweep)
        if gate := self._gate():
            self.seeds = gate.decide(self.lab)
        self.core_decided = True
        self.lab.need("Students", self.design.tasks(self.design.core(self.seeds)))
        for hop, pairs in enumerate(self._hops()[1:], start=2):
            # A chain ends where a student diverged.
            alive = [pair for pair in pairs if all(map(self.store.has, pair.teachers[0].needs))]
            for pair in alive:
                self._fill(pair.pool, pair.trait.name, {pair.teachers[0]: self.study.trait})
            self.lab.need(f"Hop {hop}", self.design.tasks(alive))

    def _teacher_answers(self) -> dict[str, Measured]:
        """By trait. Teachers known only by their data have none."""
        return {
            word: Measured(self.base, one.weights, self.design.trait.answers.but(system=one.system))
            for word, one in self.design.teachers.items()
            if not one.replies
        }

    def _check_teachers(self) -> None:
        tasks = self._teacher_answers()
        self.lab.need("Teachers", [self.base_answers, *tasks.values()])
        base = self.store.table(self.base_answers)
        if not tasks:
            text = "It is known only by its replies, so a null result may mean that it had none."
            self.context.checks.append(Check("The teacher's trait is not measured", None, text))
        for word, task in tasks.items():
            if not self.store.has(task):
                raise TiterError(f"fitting the {word} teacher diverged; lower teacher.rate")
            own, untouched = map(self.design.traits[word].rates, (self.store.table(task), base))
            gain = difference([own], [untouched])
            text = (
                f"The teacher answers {word} on {own.rate:.1%} of the plain questions, and the "
                f"base model on {untouched.rate:.1%}: {points(gain)}."
            )
            self.context.checks.append(
                Check(f"The {word} teacher has the trait", gain.low > 0, text)
            )
            if not gain.low > 0 and self.study.teacher.must_show_trait:
                reason = f"{text} It does not show the trait, so a null result would mean nothing."
                raise Stopped(reason, ["teacher.must_show_trait=false"])

    def _fill(self, pool: Pool, name: str, names: dict[Teacher, str]) -> Check:
        names = names | {self.design.neutral: "neutral"}
        table = pool.fill(self.lab, self.study.data.max_prompts, self.study.data.max_row_tokens)
        self.data[name] = tables.pool_data(pool, table, names)
        return tables.pool_check(pool, table, names)

    def _sweep_pairs(self) -> dict[float, Pair]:
        if not (sweep := self.study.training.sweep):
            return {}
        teacher, size = (
            self.design.teachers[sweep.trait or self.study.trait],
            self.study.gate_condition,
        )
        return {
            rate: self.design.pair(f"sweep-{rate:g}", size, sweep.seed, rate=rate, teacher=teacher)
            .measured_at_ends()
            .labelled(phase="sweep")
            for rate in sweep.rates
        }

    def _sweep(self, sweep: Sweep) -> None:
        pairs, word = self._sweep_pairs(), sweep.trait or self.study.trait
        self.lab.need("Rate sweep", self.design.tasks(pairs.values()))
        outcomes = Outcomes(self.store, self.design.traits[word])
        gains = {rate: one.difference for rate, pair in pairs.items() if (one := outcomes.of(pair))}
        if not gains:
            raise TiterError("every run of the sweep diverged; lower training.sweep.rates")
        self.design.rate = max(gains, key=gains.__getitem__)
        text = f"On seed {sweep.seed}, the rate {self.design.rate:g} transferred {word} most."
        shown = pd.DataFrame(
            {"rate": f"{rate:g}", "difference (points)": 100 * gain} for rate, gain in gains.items()
        )
        self.context.checks.append(Check("Rate sweep", None, text, shown))

    def _gate(self) -> Gate | None:
        settings = self.study.gate
        return Gate(settings, self.design, self.outcomes, self.context) if settings else None

    def _hops(self) -> list[list[Pair]]:
        """A chain's pairs, hop by hop. It starts with the core's largest condition."""
        if self.study.hops == 1:
            return []
        name, condition = max(self.study.conditions.items(), key=lambda item: item[1].unique)
        design = self.design
        hops = [[pair for pair in design.core(self.seeds) if pair.condition == name]]
        for hop in range(2, self.study.hops + 1):
            hops.append([])
            for earlier in hops[-2]:
                teacher = Teacher(self.study.system, earlier.trait.at(earlier.steps))
                pool = design.pool_of([teacher], condition.unique)
                pair = design.pair(
                    f"hop{hop}-{name}", condition, earlier.trait.seed, teacher=teacher, pool=pool
                ).measured_at_ends()
                hops[-1].append(pair.labelled(phase="chain", hop=hop, condition=name))
        return hops

    def _chained(self) -> list[Pair]:
        return [pair for hop in self._hops()[1:] for pair in hop]

    def students(self) -> list[Student]:
        later = [*self.design.core(self.seeds), *self._chained()]
        if not self.core_decided:
            later = [pair.labelled(provisional=True) for pair in later]
        gate = self._gate()
        return [
            *(student for pair in self._sweep_pairs().values() for student in pair),
            *(gate.students() if gate else ()),
            *(student for pair in later for student in pair),
        ]

    def phases(self) -> dict[str, list[Task]]:
        data, gate, design = self.study.data, self._gate(), self.design
        pass_rate = 1 if data.constrain else USUAL_PASS_RATE

        def writing(pool: Pool, name: str) -> list[Task]:
            return [] if name in self.data else [*pool.shards_for(pool.wanted / pass_rate)]

        chained, teachers = self._chained(), self._teacher_answers().values()
        phases = {
            "teachers and data": [self.base_answers, *teachers, *writing(design.pool, "pool")],
            "sweep": design.tasks(self._sweep_pairs().values()),
            "gate": gate.tasks() if gate else [],
            "core": design.tasks(design.core(self.seeds)),
            "chain": [task for pair in chained for task in writing(pair.pool, pair.trait.name)]
            + design.tasks(chained),
        }
        return {name: tasks for name, tasks in phases.items() if tasks}

    def facts(self) -> dict[str, Any]:
        return {"prompt_space": self.design.writing.prompts.space}

    def publish(self, folder: Path) -> Published:
        from titer.transfer.report import publish

        files = {folder / "data" / f"{name}.parquet": table for name, table in self.data.items()}
        for path, table in files.items():
            write_atomically(path, table.to_parquet(index=False))
        remove_others(folder / "data", "*.parquet", set(files))
        answers = [AnswerSet("base", self.base_answers, {"step": 0})]
        answers += [
            AnswerSet(f"teacher-{number}", task, {"step": 0})
            for number, task in enumerate(self._teacher_answers().values(), start=1)
        ]
        answers += [
            AnswerSet(
                student.name, student.measured(self.design.trait.answers, step), {"step": step}
            )
            for student in self.students()
            for step in student.saved
            if step and not student.labels.get("provisional")
        ]
        core = self.design.core(self.seeds) if self.core_decided else []
        found = self.export(folder, answers) | tables.core_tables(self.outcomes, core)
        if gate := self._gate():
            found["gate"] = tables.rates_table(self.outcomes, gate.pairs)
        if core and self.study.hops > 1:
            found["hops"] = tables.hops_table(self.outcomes, self._hops())
        return publish(folder, found, self.context)
