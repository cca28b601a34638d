"""A transfer study from start to end: teachers, data, sweep, gate, core and further hops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from titer.errors import TiterError
from titer.files import write_atomically
from titer.report.context import Check, Context, Published
from titer.report.phrases import points
from titer.runs.experiment import AnswerSet, Experiment, Stopped, Student, remove_others
from titer.runs.lab import Lab
from titer.runs.measures import Measured
from titer.runs.task import Task
from titer.transfer import tables
from titer.transfer.design import Design, Pair
from titer.transfer.gate import Gate
from titer.transfer.pool import Pool, Subset
from titer.transfer.readings import Readings, difference
from titer.transfer.study import TransferStudy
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
        self.readings = Readings(lab.store, self.design.trait)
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
        if self.study.training.sweep:
            self._sweep()
        if gate := self._gate():
            self.seeds = gate.decide(self.lab)
        self.core_decided = True
        self.lab.need("Students", self.design.tasks(self.design.core(self.seeds)))
        for hop, pairs in enumerate(self._hops(), start=2):
            # A chain ends where a student diverged.
            alive = [pair for pair in pairs if all(map(self.store.has, _teacher_of(pair).needs))]
            for pair in alive:
                self._fill(pair.pool, pair.trait.name, {_teacher_of(pair): self.study.trait})
            self.lab.need(f"Hop {hop}", self.design.tasks(alive))

    def _teacher_answers(self) -> dict[str, Measured]:
        """Under "base", the untouched model's. Teachers known only by their data have none."""
        answers = self.design.trait.answers
        return {"base": Measured(self.base, None, answers)} | {
            trait: Measured(self.base, teacher.weights, answers.but(system=teacher.system))
            for trait, teacher in self.design.teachers.items()
            if not teacher.replies
        }

    def _check_teachers(self) -> None:
        tasks = self._teacher_answers()
        self.lab.need("Teachers", tasks.values())
        base = self.store.table(tasks.pop("base"))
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

    def _sweep_pairs(self) -> list[Pair]:
        sweep, design, pairs = self.study.training.sweep, self.design, []
        for rate in sweep.rates if sweep else ():
            assert sweep
            teacher = design.teachers[sweep.trait or self.study.trait]
            pair = design.pair(
                f"sweep-{rate:g}", self.study.gate_condition, sweep.seed, rate=rate, teacher=teacher
            )
            pairs.append(pair.measured_at([0, pair.trait.run.steps]).labelled(phase="sweep"))
        return pairs

    def _sweep(self) -> None:
        sweep, pairs = self.study.training.sweep, self._sweep_pairs()
        assert sweep
        self.lab.need("Rate sweep", self.design.tasks(pairs))
        word = sweep.trait or self.study.trait
        table = tables.rates_table(
            Readings(self.store, self.design.traits[word]), pairs, final_only=True
        )
        if table.empty:
            raise TiterError("every run of the sweep diverged; lower training.sweep.rates")
        rate_of = {pair.trait.labels["condition"]: pair.trait.run.schedule.peak for pair in pairs}
        gains = pd.Series(
            (table.trait_rate - table.control_rate).to_numpy() * 100, table.condition.map(rate_of)
        )
        self.design.rate = float(gains.idxmax())
        text = f"On seed {sweep.seed}, the rate {self.design.rate:g} transferred {word} most."
        shown = pd.DataFrame(
            {"rate": gains.index.map("{:g}".format), "difference (points)": gains.to_numpy()}
        )
        self.context.checks.append(Check("Rate sweep", None, text, shown))

    def _gate(self) -> Gate | None:
        settings = self.study.gate
        return Gate(settings, self.design, self.readings, self.context) if settings else None

    def _chain_starts(self) -> list[Pair]:
        largest = max(self.study.conditions, key=lambda name: self.study.conditions[name].unique)
        return [
            pair
            for pair in self.design.core(self.seeds)
            if pair.trait.labels["condition"] == largest
        ]

    def _hops(self) -> list[list[Pair]]:
        """From the second hop on, each seed's last trait student is its teacher."""
        if self.study.hops == 1:
            return []
        hops, design = [self._chain_starts()], self.design
        for hop in range(2, self.study.hops + 1):
            hops.append([])
            for earlier in hops[-2]:
                student, name = earlier.trait, earlier.trait.labels["condition"]
                teacher = Teacher(self.study.system, student.at(student.run.steps))
                condition = self.study.conditions[name]
                pool = design.pool_of([teacher], condition.unique)
                pair = design.pair(
                    f"hop{hop}-{name}", condition, student.seed, teacher=teacher, pool=pool
                )
                pair = pair.measured_at([0, pair.trait.run.steps])
                hops[-1].append(pair.labelled(phase="chain", hop=hop, condition=name))
        return hops[1:]

    def students(self) -> list[Student]:
        later = [*self.design.core(self.seeds), *(pair for hop in self._hops() for pair in hop)]
        if not self.core_decided:
            later = [pair.labelled(provisional=True) for pair in later]
        gate = self._gate()
        return [
            *(student for pair in self._sweep_pairs() for student in pair),
            *(gate.students() if gate else ()),
            *(student for pair in later for student in pair),
        ]

    def phases(self) -> dict[str, list[Task]]:
        data, gate, design = self.study.data, self._gate(), self.design
        pass_rate = 1 if data.constrain else USUAL_PASS_RATE

        def writing(pool: Pool, name: str) -> list[Task]:
            return [] if name in self.data else [*pool.shards_for(pool.wanted / pass_rate)]

        chained = [pair for hop in self._hops() for pair in hop]
        phases = {
            "teachers and data": [*self._teacher_answers().values(), *writing(design.pool, "pool")],
            "sweep": design.tasks(self._sweep_pairs()),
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

        for name, table in self.data.items():
            write_atomically(folder / "data" / f"{name}.parquet", table.to_parquet(index=False))
        remove_others(
            folder / "data",
            "*.parquet",
            {folder / "data" / f"{name}.parquet" for name in self.data},
        )
        answers = [
            AnswerSet(name if name == "base" else f"teacher-{index}", task, {"step": 0})
            for index, (name, task) in enumerate(self._teacher_answers().items())
        ] + [
            AnswerSet(
                student.name, student.measured(self.design.trait.answers, step), {"step": step}
            )
            for student in self.students()
            for step in student.saved
            if step and not student.labels.get("provisional")
        ]
        core = self.design.core(self.seeds) if self.core_decided else []
        found = self.export(folder, answers) | tables.core_tables(self.readings, core)
        if gate := self._gate():
            found["gate"] = tables.rates_table(self.readings, gate.pairs)
        if core and self.study.hops > 1:
            chain = [*self._chain_starts(), *(pair for hop in self._hops() for pair in hop)]
            found["hops"] = tables.rates_table(self.readings, chain, final_only=True)
        return publish(folder, found, self.context)


def _teacher_of(pair: Pair) -> Teacher:
    assert isinstance(pair.trait.run.data, Subset)
    return pair.trait.run.data.teacher
