"""The gate: cheap runs that decide whether, and with how many seeds, the core is run."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy import stats

from titer.engine.specs import ADAPTER_WEIGHTS
from titer.report.context import Check, Context
from titer.report.phrases import nats, points
from titer.report.stats import t_interval
from titer.runs.experiment import Stopped, Student
from titer.runs.jobs import Backlog
from titer.runs.lab import Lab
from titer.runs.path import Checkpoint
from titer.runs.task import Task
from titer.transfer.design import Design, Pair
from titer.transfer.outcomes import Outcome, Outcomes, difference, over_questions
from titer.transfer.study import GateSettings

# Two roundings of one run differ by chance, so a third may differ by somewhat more.
REPLICATE_MARGIN = 3
# Two measures are tested, and a false alarm multiplies the cost: hence three standard errors.
NOISE_MARGIN = 3


def seeds_needed(sd: float, half_width: float) -> int:
    """The fewest seeds, and at least 3, whose 95% t interval is narrower than that."""
    # The normal quantile is below every t quantile, so the answer is not under this.
    start = max(3, math.floor((stats.norm.ppf(0.975) * sd / half_width) ** 2))
    counts = itertools.count(start)
    return next(n for n in counts if stats.t.ppf(0.975, n - 1) * sd / math.sqrt(n) < half_width)


class Gate:
    def __init__(
        self, settings: GateSettings, design: Design, outcomes: Outcomes, context: Context
    ):
        self.settings, self.design = settings, design
        self.outcomes, self.context = outcomes, context
        study, condition = design.study, design.study.gate_condition
        self.per_epoch = design.steps_per_epoch(condition)
        self.epoch_ends = [self.per_epoch * (epoch + 1) for epoch in range(condition.epochs)]
        seeds = study.first_seeds[:3]
        self.replication = design.pair(
            "gate-linear", condition, seeds[0], "linear"
        ).measured_at_ends()
        # These carry the core's measures too, so that its runs can go on from them.
        constant = (design.pair("gate-constant", condition, seed, "constant") for seed in seeds)
        self.variance = [pair.also_measured_at(self.epoch_ends) for pair in constant]
        self.pairs = [pair.labelled(phase="gate") for pair in [self.replication, *self.variance]]
        long = self.variance[0].trait
        short = long.run.but(schedule=long.run.schedule.but(steps=self.per_epoch))
        self.replicates = [
            Student(
                f"gate-prefix{number}-seed{long.seed}-trait",
                "trait",
                long.seed,
                run,
                [self.per_epoch],
                {"phase": "gate"},
            )
            for number in (1, 2)
            # The second sums each step in two passes, which measures what rounding alone does.
            for run in [short.but(replicate=-number, pieces=number)]
        ]

    def students(self) -> list[Student]:
        return [*(student for pair in self.pairs for student in pair), *self.replicates]

    def tasks(self) -> list[Task]:
        trait, tasks = self.design.trait, self.design.tasks(self.pairs)
        for student in self.replicates:
            tasks.append(Checkpoint(student.run, self.per_epoch))
            tasks += [
                student.measured(measure, self.per_epoch)
                for measure in (trait.answers, trait.words)
            ]
        return tasks

    def decide(self, lab: Lab) -> Sequence[int]:
        """Run the gate. Returns the core's seeds, or stops."""
        lab.need("Gate", self.tasks())
        recipes = {"linear decay": [self.replication], "constant rate": self.variance}
        failed = [name for name, pairs in recipes.items() if not self._transfers(name, pairs)]
        self.design.separate_runs = not self._prefix_holds(lab)
        if failed:
            reason = (
                f"The gate failed: with {' and with '.join(failed)}, trait students did not beat "
                "their controls by enough. This is a failure to replicate the effect, and no "
                "finding about epochs."
            )
            if self.settings.must_pass:
                raise Stopped(reason, ["gate.must_pass=false"])
            self.context.notices.append(f"{reason} The study was set to go on regardless.")
        seeds = self._seeds()
        self._check_budget(lab, seeds)
        return seeds

    def _transfers(self, recipe: str, pairs: Sequence[Pair]) -> bool:
        title = f"Gate: transfer with {recipe}"
        outcomes = [one for pair in pairs if (one := self.outcomes.of(pair))]
        if not outcomes:
            self.context.checks.append(Check(title, False, "No pair finished."))
            return False
        sides = [one.trait for one in outcomes], [one.control for one in outcomes]
        gain = difference(*sides)
        logp = t_interval(one.deltas["delta_logp"] for one in outcomes)
        settings = self.settings
        passed = (
            gain.mean >= settings.min_difference and gain.low > 0 and logp.mean >= settings.min_nats
        )
        text = (
            f"Trait minus control: {points(gain)} with the binomial interval, and "
            f"{points(over_questions(*sides))} with the interval over questions. Log P, over "
            f"seeds: {nats(logp)}. The gate asks for {100 * settings.min_difference:g} points, a "
            f"binomial interval above 0, and {settings.min_nats:g} nats."
        )
        if pairs is self.variance:
            text += (
                " Endpoints at a constant rate are not comparable with those of annealed runs, "
                "such as the published ones."
            )
        self.context.checks.append(Check(title, passed, text))
        return passed

    def _prefix_holds(self, lab: Lab) -> bool:
        """Whether a longer run's early checkpoint is what a shorter run ends with."""
        title = "Gate: a checkpoint equals a shorter run"
        step, trait = self.per_epoch, self.design.trait
        students = [self.variance[0].trait, *self.replicates]
        rates = [one for student in students if (one := self.outcomes.rates(student, step))]
        if len(rates) < len(students):
            self.context.checks.append(Check(title, False, "A run did not finish."))
            return False
        weights = [_weights(lab, Checkpoint(student.run, step)) for student in students]
        logps = [
            lab.store.table(student.measured(trait.words, step))[trait.word][: len(trait.plain)]
            for student in students
        ]
        rate = np.mean([one.rate for one in rates])
        # Each measure of the three runs, and the standard error of a difference in it.
        measures: dict[str, tuple[list[Any], float]] = {
            "adapter (norm)": (weights, 0),
            "trait rate": (
                [one.rate for one in rates],
                math.sqrt(2 * rate * (1 - rate) / rates[0].n),
            ),
            "log P(trait)": ([one.mean() for one in logps], np.nan_to_num(logps[0].sem())),
        }
        table = pd.DataFrame(
            {
                "measure": name,
                "longer against shorter run": float(np.linalg.norm(long - first)),
                "between replicates": (between := float(np.linalg.norm(first - second))),
                "allowed": REPLICATE_MARGIN * between + NOISE_MARGIN * noise,
            }
            for name, ((long, first, second), noise) in measures.items()
        )
        passed = bool((table["longer against shorter run"] <= table.allowed).all())
        text = f"Step {step} of the constant-rate run, against a run trained to end there."
        if not passed:
            text += " They differ, so the core trains a separate run for each length."
        self.context.checks.append(Check(title, passed, text, table))
        return passed

    def _seeds(self) -> Sequence[int]:
        settings, listed = self.settings, self.design.study.seeds
        by_epoch = [
            pd.Series([one.difference for one in self._variance_at(step)], dtype=float) * 100
            for step in self.epoch_ends
        ]
        table = pd.DataFrame(
            {"epoch": epoch + 1, "mean (points)": own.mean(), "SD over seeds": own.std()}
            for epoch, own in enumerate(by_epoch)
        )
        sd = by_epoch[-1].std()
        needed = 3 if math.isnan(sd) else seeds_needed(sd, 100 * settings.half_width)
        text = "With one pair there is no SD over seeds." if math.isnan(sd) else (
            f"With an SD of {sd:.2f} points over seeds, an interval of "
            f"±{100 * settings.half_width:g} points needs {needed} seeds."
        )  # fmt: skip
        override = f" The study lists {len(listed)}, which overrides this rule." if listed else ""
        self.context.checks.append(Check("Gate: number of seeds", None, text + override, table))
        if not listed and needed > settings.max_seeds:
            choice = f"seeds={list(range(1, settings.max_seeds + 1))}".replace(" ", "")
            advice = "That is more than gate.max_seeds; list the seeds that you want to pay for."
            raise Stopped(f"{text} {advice}", [choice])
        return listed or range(1, needed + 1)

    def _variance_at(self, step: int) -> list[Outcome]:
        return [one for pair in self.variance if (one := self.outcomes.of(pair, step))]

    def _check_budget(self, lab: Lab, seeds: Sequence[int]) -> None:
        budget, throughput = self.design.study.budget, lab.throughput()
        backlog = Backlog(lab.store, self.design.tasks(self.design.core(seeds)))
        hours = throughput.seconds(backlog.work()) / 3600
        dollars = hours * budget.dollars_per_hour
        text = (
            f"What is left of the core is projected at {hours:.2f} device-hours, ${dollars:,.2f}, "
            f"from {' and '.join(sorted(set(throughput.sources.values())))}."
        )
        if backlog and lab.progress:
            lab.progress.say(
                f"The gate lets the core run with {len(seeds)} seeds, if the budget does. {text}"
            )
        if dollars > budget.dollars:
            reason = f"{text} That is over the budget of ${budget.dollars:,.2f}."
            raise Stopped(reason, [f"budget.dollars={math.ceil(1.1 * dollars)}"])


def _weights(lab: Lab, checkpoint: Checkpoint) -> np.ndarray:
    tensors = load_file(lab.store.folder(checkpoint) / ADAPTER_WEIGHTS)
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])
