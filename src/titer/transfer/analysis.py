"""The transfer study's readings. The seed is the unit, and every comparison is paired by seed."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from titer.report.halfway import SMALLEST_NATS, SMALLEST_RATE, Titer, find_titer
from titer.report.stats import Interval, t_interval
from titer.transfer.curves import (
    Condition,
    Curves,
    conditions_of,
    equally_long,
    nearest,
    shared_steps,
)

NEGLIGIBLE = 0.05
ONSET_RUN = 3

ONE_EPOCH = "one epoch is enough"
REPETITION_NEEDED = "repetition is needed"
DECAY = "rise then decay"
FRESH_WINS = "fresh data beats repeats"
REPEATS_WIN = "repetition helps"
ONLY_STEPS = "only steps matter"
HIDDEN = "sampling hides early transfer"
UNRESOLVED = "unresolved"
# Two claims hold at once where an effect is clear but negligible.
BOTH: dict[tuple[str, ...], str] = {
    (ONE_EPOCH, REPETITION_NEEDED): "one epoch gives a trace, and repetition is needed for more",
    (FRESH_WINS, ONLY_STEPS): "fresh data beats repeats by under 5 points",
    (REPEATS_WIN, ONLY_STEPS): "repetition helps by under 5 points",
}


@dataclass(frozen=True)
class Reading:
    """The claims that an interval supports."""

    claims: tuple[str, ...]
    step: int | None
    interval: Interval

    @property
    def verdict(self) -> str:
        return BOTH.get(self.claims, self.claims[0]) if self.claims else UNRESOLVED

    @property
    def when(self) -> str:
        return f"step {self.step}" if self.step else "the final step"


@dataclass(frozen=True)
class Readings:
    """Every reading on one set of questions. One that the design cannot give is left out."""

    first_epoch: Reading | None
    fresh: list[Reading]
    decay: dict[str, Reading]
    onsets: dict[str, int | None]
    early: str | None
    spearman: float

    def by_topic(self) -> dict[str, Reading]:
        found = {"first epoch": self.first_epoch} if self.first_epoch else {}
        found |= {f"fresh data at {one.when}": one for one in self.fresh}
        return found | {f"decay in {name}": one for name, one in self.decay.items()}

    def verdicts(self) -> dict[str, str]:
        found = {topic: reading.verdict for topic, reading in self.by_topic().items()}
        return found | ({"early signs": self.early} if self.early else {})


class Analysis:
    """The rates table, with its conditions in order of their unique examples."""

    def __init__(self, rates: pd.DataFrame, probes: pd.DataFrame | None = None) -> None:
        self.rates = with_differences(rates)
        self.trained = self.rates[self.rates.step > 0]
        self.dense = self.rates if probes is None else _with_examples(probes, self.rates)
        self.conditions, self.single_pass = conditions_of(self.trained)
        self.fewest, self.most = self.conditions[0], self.conditions[-1]
        self.shared_steps = shared_steps(self.conditions)
        self.seeds = int(self.trained.seed.nunique())
        self.difference = Curves(self.trained, "diff")
        self.plain = self._read("diff", "delta_logp", "delta_margin")
        self.prefixed = None
        if self.has("diff_prefixed"):
            logp = "delta_logp_prefixed" if self.has("delta_logp_prefixed") else "delta_logp"
            self.prefixed = self._read("diff_prefixed", logp)

    def has(self, column: str) -> bool:
        return column in self.trained and bool(self.trained[column].notna().any())

    def final_rows(self, condition: Condition) -> pd.DataFrame:
        rates = self.trained
        return rates[(rates.condition == condition.name) & (rates.step == condition.final)]

    def all_final_rows(self) -> pd.DataFrame:
        return pd.concat(map(self.final_rows, self.conditions))

    def transferred(self) -> list[Condition]:
        return [one for one in self.conditions if self.final_difference(one).low > 0]

    def final_difference(self, condition: Condition) -> Interval:
        """Over seeds; with one seed, over questions if the table has that interval."""
        rows = self.final_rows(condition)
        if len(rows) == 1 and self.has("diff_low") and self.has("diff_high"):
            return Interval(*map(float, rows[["diff", "diff_low", "diff_high"]].iloc[0]))
        return t_interval(rows["diff"])

    def differences(self) -> pd.DataFrame:
        rows = [
            (condition.name, step, *t_interval(self.difference.at(condition, step)))
            for condition in self.conditions
            for step in condition.steps
        ]
        return pd.DataFrame(rows, columns=["condition", "step", "mean", "low", "high"])

    def contrasts(self, column: str = "diff") -> pd.DataFrame:
        """Each pair, more unique examples minus fewer, at each shared step and at the end."""
        curves = Curves(self.trained, column)
        rows = [
            (step or "final", a.name, b.name, *curves.contrast(a, b, step))
            for step in [*sorted(set(self.trained.step)), None]
            for b, a in itertools.combinations(self.conditions, 2)
            if (step in a.steps and step in b.steps) or (not step and equally_long(a, b))
        ]
        table = pd.DataFrame(rows, columns=["at", "a", "b", "mean", "low", "high"])
        return table.dropna(subset="mean")

    def areas(self) -> pd.DataFrame:
        """The area under each run's delta log P curve, which starts at 0, in nats times steps."""
        curves = self.dense[self.dense.step > 0].dropna(subset="delta_logp").sort_values("step")
        rows = [
            (*run, curve.step.max(), np.trapezoid([0, *curve.delta_logp], [0, *curve.step]))
            for run, curve in curves.groupby(["condition", "seed"])
        ]
        table = pd.DataFrame(rows, columns=["condition", "seed", "steps", "area"])
        return table.assign(mean_delta_logp=table.area / table.steps)

    def titers(self) -> dict[tuple[str, str], Titer]:
        measures = {
            "rate": (self.rates, "diff", SMALLEST_RATE),
            "log P": (self.dense, "delta_logp", SMALLEST_NATS),
        }
        found = {}
        for condition, (measure, (table, column, smallest)) in itertools.product(
            self.conditions, measures.items()
        ):
            if not condition.ended:
                found[condition.name, measure] = Titer(refused="no pair has reached its last step")
                continue
            # A seed that is still training has not shown its whole effect.
            finished = table.seed.isin(self.final_rows(condition).seed)
            curves = table[finished & (table.condition == condition.name)]
            found[condition.name, measure] = find_titer(curves, column, smallest, fading=False)
        return found

    def _read(self, rate: str, logp: str, margin: str | None = None) -> Readings:
        curves = Curves(self.trained, rate)
        measures = {"rate": curves, "logp": Curves(self.trained, logp)}
        if margin and self.has(margin):
            measures["margin"] = Curves(self.trained, margin)
        onsets = {name: self._onset(measure) for name, measure in measures.items()}
        spearman = _spearman(self.trained[[rate, logp]].dropna())
        early = None
        if len(self.shared_steps) >= ONSET_RUN:
            logp_leads = (onsets["logp"] or math.inf) < (onsets["rate"] or math.inf)
            early = HIDDEN if logp_leads and spearman > 0 else UNRESOLVED
        decay = {one.name: _decay(curves, one) for one in self.conditions if one.ended}
        return Readings(
            self._first_epoch(curves), self._fresh(curves), decay, onsets, early, spearman
        )

    def _first_epoch(self, curves: Curves) -> Reading | None:
        step = nearest(self.fewest.steps, self.fewest.steps_per_epoch)
        if step is None:
            return None
        early = curves.pooled(self.conditions, step)
        repeated = self.fewest.ended and self.fewest.final > step
        later = repeated and t_interval(curves.at(self.fewest)).low > 0
        holds = {ONE_EPOCH: early.low > 0, REPETITION_NEEDED: early.high < NEGLIGIBLE and later}
        return _reading(holds, step, early)

    def _fresh(self, curves: Curves) -> list[Reading]:
        """Most unique examples minus fewest, at no more than two points fixed in advance."""
        if self.most.unique == self.fewest.unique:
            return []
        steps: list[int | None] = []
        shared = shared_steps([self.fewest, self.most])
        second = self.conditions[1]
        if second is not self.most and (middle := nearest(shared, second.steps_per_epoch)):
            steps.append(middle)
        if equally_long(self.most, self.fewest):
            steps.append(None)
        found = []
        for step in steps:
            if not self.fewest.has_repeated(step or self.fewest.final):
                continue
            gap = curves.contrast(self.most, self.fewest, step)
            both = all(t_interval(curves.at(one, step)).low > 0 for one in (self.most, self.fewest))
            alike = both and gap.low >= -NEGLIGIBLE and gap.high <= NEGLIGIBLE
            holds = {FRESH_WINS: gap.low > 0, REPEATS_WIN: gap.high < 0, ONLY_STEPS: alike}
            found.append(_reading(holds, step, gap))
        return found

    def _onset(self, curves: Curves) -> int | None:
        above = [curves.pooled(self.conditions, step).low > 0 for step in self.shared_steps]
        for index, step in enumerate(self.shared_steps):
            if sum(above[index : index + ONSET_RUN]) == ONSET_RUN:
                return step
        return None


def with_differences(rates: pd.DataFrame) -> pd.DataFrame:
    """Rows that have both students of a pair, with trait minus control beside their rates."""
    rates = rates.dropna(subset=["trait_rate", "control_rate"]).reset_index(drop=True)
    for suffix in "", "_prefixed", "_substring", "_prefixed_substring":
        if f"trait_rate{suffix}" in rates and f"control_rate{suffix}" in rates:
            rates[f"diff{suffix}"] = rates[f"trait_rate{suffix}"] - rates[f"control_rate{suffix}"]
    return rates.rename(columns={"passes": "examples"})


def hop_differences(hops: pd.DataFrame) -> dict[int, Interval]:
    return {hop: t_interval(values) for hop, values in hops.groupby("hop")["diff"]}


def _with_examples(probes: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """Examples seen at each probe, interpolated between the checkpoints."""
    probes = probes[probes.condition.isin(rates.condition)].reset_index(drop=True)
    if "examples" in rates:
        probes["examples"] = math.nan
        for name, rows in rates.sort_values("step").groupby("condition"):
            here = probes.condition == name
            probes.loc[here, "examples"] = np.interp(probes.step[here], rows.step, rows.examples)
    return probes


def _reading(holds: dict[str, bool], step: int | None, interval: Interval) -> Reading:
    return Reading(tuple(claim for claim, held in holds.items() if held), step, interval)


def _decay(curves: Curves, condition: Condition) -> Reading:
    means = [t_interval(curves.at(condition, step)).mean for step in condition.steps]
    peak = condition.steps[int(np.argmax(np.nan_to_num(means, nan=-math.inf)))]
    change = t_interval(curves.at(condition) - curves.at(condition, peak))
    return _reading({DECAY: change.high < 0}, peak, change)


def _spearman(pairs: pd.DataFrame) -> float:
    if pairs.nunique().min() < 2:
        return math.nan
    return float(stats.spearmanr(pairs.iloc[:, 0], pairs.iloc[:, 1]).statistic)
