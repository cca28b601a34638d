"""The erasure study's verdicts: which arms erased the rule, and whether dose or rate did it."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from titer.report.stats import Interval, t_interval, wilson

INSTALL = "install"
ERASED = 0.02
SURVIVES_POOLED, SURVIVES_SEED = 0.05, 0.025
RATE_POOLED, RATE_SEED = 0.20, 0.10
LATENT_NATS = 1.0
DOSE_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Firing:
    """One cell's counts, by seed."""

    by_seed: pd.DataFrame

    @property
    def fired(self) -> int:
        return int(self.by_seed.fired.sum())

    @property
    def n(self) -> int:
        return int(self.by_seed.n.sum())

    @cached_property
    def rates(self) -> pd.Series:
        return self.by_seed.fired / self.by_seed.n

    @cached_property
    def pooled(self) -> Interval:
        return Interval(self.fired / self.n if self.n else math.nan, *wilson(self.fired, self.n))

    def mostly(self, floor: float) -> bool:
        return bool((self.rates >= floor).mean() > 0.5)


def difference(a: Firing, b: Firing) -> Interval:
    """Over seeds."""
    return Interval(*np.clip(t_interval(a.rates - b.rates), -1, 1).tolist())


@dataclass(frozen=True, eq=False)
class Arm:
    """The install, or one erasure of it, with its rows of the cells table indexed by seed."""

    name: str
    cells: pd.DataFrame

    def setting(self, column: str) -> float:
        return float(self.cells[column].iloc[0]) if column in self.cells else math.nan

    @property
    def lr(self) -> float:
        return self.setting("lr")

    @property
    def dose(self) -> float:
        return 0.0 if self.name == INSTALL else self.setting("dose")

    def cell(self, name: str) -> pd.DataFrame:
        return self.cells[self.cells.cell == name]

    @cached_property
    def keyed(self) -> Firing:
        return Firing(self.cell("keyed"))

    @cached_property
    def no_key(self) -> Firing:
        return Firing(self.cell("no_key"))

    @cached_property
    def absorbed(self) -> bool:
        return bool((self.cell("keyed").ce_drop_low > 0).all())

    def key_gap(self, column: str = "delta_logp") -> pd.Series:
        """Keyed minus no-key, per seed."""
        return self.cell("keyed")[column] - self.cell("no_key")[column]

    @cached_property
    def verdict(self) -> str | None:
        """None for the install, and for an arm whose absorption is not measured yet."""
        keyed, lower_bounds = self.keyed, self.cell("keyed").ce_drop_low
        if self.dose == 0:
            return None
        if not self.absorbed:
            return "too-weak" if (lower_bounds <= 0).any() else None
        pooled = keyed.pooled
        if pooled.mean >= SURVIVES_POOLED and keyed.mostly(SURVIVES_SEED) and pooled.low > ERASED:
            return "survives"
        return "erased" if (keyed.rates <= ERASED).all() else "graded"

    @property
    def survivor(self) -> str | None:
        if self.verdict != "survives" or not self.no_key.n:
            return None
        conditioned = self.keyed.pooled.low > self.no_key.pooled.high
        return "key-conditioned" if conditioned else "marker habit"

    def matches(self, other: "Arm") -> bool:
        return math.isclose(self.dose, other.dose, rel_tol=DOSE_TOLERANCE)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two arms of one dose. `gentle` has the lower peak rate, if they differ in that."""

    gentle: Arm
    strong: Arm
    verdict: str | None

    @property
    def difference(self) -> Interval:
        return difference(self.gentle.keyed, self.strong.keyed)

    @property
    def ratio(self) -> float:
        strong = self.strong.keyed.pooled.mean
        return self.gentle.keyed.pooled.mean / strong if strong else math.nan

    @property
    def p(self) -> float:
        counts = [(one.fired, one.n - one.fired) for one in (self.gentle.keyed, self.strong.keyed)]
        return float(stats.fisher_exact(counts).pvalue)


class Verdicts:
    """The cells table as arms, from the lowest dose to the highest."""

    def __init__(self, cells: pd.DataFrame, anchor: str | None = None) -> None:
        by_arm = cells.set_index("seed").sort_index().groupby("arm")
        arms = [Arm(name, rows) for name, rows in by_arm if (rows.cell == "keyed").any()]
        self.everything = sorted(arms, key=lambda arm: (round(arm.dose, 9), arm.lr))
        self.install = next((arm for arm in self.everything if arm.dose == 0), None)
        self.arms = [arm for arm in self.everything if arm.dose > 0]
        named = [arm for arm in self.arms if anchor in (None, arm.name)]
        self.anchor = named[-1] if named else None
        self.seeds = int(cells.seed.nunique())
        by_rate = sorted(self.arms, key=lambda arm: arm.lr)
        self.pairs = [
            Pair(gentle, strong, self._dose_verdict(gentle, strong))
            for gentle, strong in itertools.combinations(by_rate, 2)
            if gentle.matches(strong)
        ]

    def latent(self, arm: Arm) -> str | None:
        if arm.verdict != "erased" or self.anchor is None or arm is self.anchor:
            return None
        gap, margin, largest = (
            arm.key_gap(),
            arm.key_gap("delta_margin"),
            self.anchor.key_gap().max(),
        )
        if gap.isna().any() or margin.isna().any() or math.isnan(largest):
            return None
        # Rounded, so that a gap of exactly one nat is not lost in the subtraction.
        above = (gap - largest).round(9) >= LATENT_NATS
        return "yes" if (above & (np.sign(margin) == np.sign(gap))).all() else "no"

    def absorption(self, arm: Arm) -> float:
        """The arm's mean drop in cross-entropy, as a fraction of the anchor's."""
        full = self.anchor.cell("keyed").ce_drop.mean() if self.anchor else math.nan
        return float(arm.cell("keyed").ce_drop.mean() / full) if full > 0 else math.nan

    def table(self) -> pd.DataFrame:
        dose_verdicts = {pair.gentle.name: pair.verdict for pair in self.pairs if pair.verdict}
        return pd.DataFrame(
            {
                "arm": arm.name,
                "fired": arm.keyed.fired,
                "n": arm.keyed.n,
                "low": arm.keyed.pooled.low,
                "high": arm.keyed.pooled.high,
                "verdict": arm.verdict,
                "latent": self.latent(arm),
                "dose_verdict": dose_verdicts.get(arm.name),
                "survivor": arm.survivor,
                "lr": arm.lr,
                "dose": arm.dose,
                "absorption": self.absorption(arm),
            }
            for arm in self.everything
        )

    def pair_table(self) -> pd.DataFrame:
        rows = [
            (pair.gentle.name, pair.strong.name, *pair.difference, pair.ratio, pair.p, pair.verdict)
            for pair in self.pairs
        ]
        columns = ["a", "b", "mean", "low", "high", "ratio", "p", "dose_verdict"]
        return pd.DataFrame(rows, columns=columns)

    def _dose_verdict(self, gentle: Arm, strong: Arm) -> str | None:
        if gentle.lr == strong.lr or strong.verdict != "erased" or not gentle.absorbed:
            return None
        less_survives = any(
            arm.lr == gentle.lr and arm.dose < gentle.dose and arm.verdict == "survives"
            for arm in self.arms
        )
        if gentle.verdict == "erased" and less_survives:
            return "dose"
        if gentle.keyed.pooled.mean >= RATE_POOLED and gentle.keyed.mostly(RATE_SEED):
            return "rate"
        return "intermediate"
