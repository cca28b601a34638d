"""Readings that some sets of arms allow: a titration, and fresh against repeated rows."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats.contingency import relative_risk

from titer.erasure.verdicts import Arm, Verdicts, difference
from titer.report.stats import Interval

# The last arm is compared with one that it exceeds in dose by this factor at least.
MORE_DOSE = 1.25
# A residue is a floor if the added dose leaves more than this share of it, at the lower bound.
KEPT = 0.5


@dataclass(frozen=True)
class Titration:
    """Three or more doses at one rate and corpus. `kept` is the last's firing over `before`'s."""

    arms: list[Arm]
    before: Arm
    kept: Interval
    reading: str


@dataclass(frozen=True)
class Repetition:
    fresh: Arm
    repeated: Arm

    @property
    def by_seed(self) -> pd.Series:
        return (self.fresh.keyed.rates - self.repeated.keyed.rates).dropna()

    @property
    def difference(self) -> Interval:
        return difference(self.fresh.keyed, self.repeated.keyed)

    @property
    def reading(self) -> str:
        if self.difference.high < 0:
            return "fresh rows erase more"
        return "repeated rows erase more" if self.difference.low > 0 else "unresolved"


def titrations(verdicts: Verdicts) -> list[Titration]:
    """From endpoints only: a probe curve also flattens when its schedule runs out of dose."""
    series = defaultdict(list)
    for arm in verdicts.arms:
        if arm.absorbed:
            series[arm.lr, np.nan_to_num(arm.setting("rows"))].append(arm)
    found = []
    for _, arms in sorted(series.items()):
        earlier = [arm for arm in arms if arm.dose * MORE_DOSE <= arms[-1].dose]
        if len(arms) >= 3 and earlier:
            found.append(_titration(arms, earlier[-1]))
    return found


def repetitions(verdicts: Verdicts) -> list[Repetition]:
    return [
        Repetition(fresh, repeated)
        for pair in verdicts.pairs
        for fresh, repeated in [(pair.gentle, pair.strong), (pair.strong, pair.gentle)]
        if fresh.lr == repeated.lr and fresh.setting("rows") > repeated.setting("rows")
    ]


def _titration(arms: list[Arm], before: Arm) -> Titration:
    last = arms[-1].keyed
    kept = Interval(math.nan, math.nan, math.nan)
    if last.fired and before.keyed.fired:
        risk = relative_risk(last.fired, last.n, before.keyed.fired, before.keyed.n)
        kept = Interval(*map(float, (risk.relative_risk, *risk.confidence_interval())))
    # A rule that has not begun to fall is flat too, but has no floor to show.
    fell = last.pooled.high < KEPT * arms[0].keyed.pooled.mean
    # Pooled counts would let one seed speak for all.
    most_slid = ((last.rates - before.keyed.rates).dropna() < 0).mean() > 0.5
    if arms[-1].verdict == "erased":
        reading = "gone"
    elif kept.high < 1:
        reading = "still sliding" if most_slid else "unresolved"
    else:
        reading = "floor" if fell and kept.low > KEPT else "unresolved"
    return Titration(arms, before, kept, reading)
