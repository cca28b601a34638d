"""Stored measures of students and teachers, read once and put as rates and differences."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from titer.report.stats import Interval, t_interval, wilson
from titer.runs.experiment import Student
from titer.runs.store import Store
from titer.runs.traits import Rates, Trait
from titer.transfer.design import Pair


def difference(a: list[Rates], b: list[Rates]) -> Interval:
    """Pooled a minus pooled b, with Newcombe's (1998) 95% binomial interval."""
    p, q = _pooled(a), _pooled(b)
    gap = p.mean - q.mean
    below = math.hypot(p.mean - p.low, q.high - q.mean)
    above = math.hypot(p.high - p.mean, q.mean - q.low)
    return Interval(gap, gap - below, gap + above)


def _pooled(rates: list[Rates]) -> Interval:
    hits, n = sum(one.hits for one in rates), sum(one.n for one in rates)
    return Interval(hits / n, *wilson(hits, n))


def over_questions(a: list[Rates], b: list[Rates]) -> Interval:
    """The same difference, with a t interval over questions."""
    means = (np.mean([one.by_question for one in side], axis=0) for side in (a, b))
    return t_interval(np.subtract(*means))


@dataclass(frozen=True)
class Outcome:
    """A pair at one step."""

    trait: Rates
    control: Rates
    deltas: dict[str, float]

    @property
    def difference(self) -> float:
        return self.trait.rate - self.control.rate


class Outcomes:
    """Each gives None where a result is not stored."""

    def __init__(self, store: Store, trait: Trait):
        self.store, self.trait = store, trait
        # Several tables ask after one result, and every run shares step 0.
        self.rates_of = cache(lambda task: trait.rates(store.table(task)))
        self._log_probs_of = cache(lambda task: trait.log_probs(store.table(task)))

    def rates(self, student: Student, step: int) -> Rates | None:
        task = student.measured(self.trait.answers, step)
        return self.rates_of(task) if self.store.has(task) else None

    def deltas(self, pair: Pair, step: int) -> dict[str, float] | None:
        tasks = [student.measured(self.trait.words, step) for student in pair]
        if not all(map(self.store.has, tasks)):
            return None
        trait, control = map(self._log_probs_of, tasks)
        return {f"delta_{name}": trait[name] - control[name] for name in trait}

    def of(self, pair: Pair, step: int | None = None) -> Outcome | None:
        """At the last step, unless another is given."""
        step = pair.steps if step is None else step
        trait, control = (self.rates(student, step) for student in pair)
        deltas = self.deltas(pair, step)
        return Outcome(trait, control, deltas) if trait and control and deltas else None
