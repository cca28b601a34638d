"""The verdicts of a study that erases a trait. The seed is the unit."""

from dataclasses import dataclass

import pandas as pd

from titer.report.halfway import SMALLEST_RATE
from titer.report.stats import Interval, t_interval

MEASURES = ["rate", "logp", "margin"]


@dataclass(frozen=True)
class Outcome:
    """One arm. The trait is its student's rate less the control's, where there is a control."""

    dose: float
    # None until every run of the arm has ended.
    absorbed: bool | None
    start: Interval
    end: Interval
    change: Interval
    logp_change: Interval

    @property
    def verdict(self) -> str:
        if self.absorbed is None:
            return "unfinished"
        if not self.absorbed:
            return "too-weak"
        if self.change.high < 0:
            return "removed" if self.end.high < SMALLEST_RATE else "reduced"
        return "survives" if self.end.low > 0 else "unresolved"


def over_control(curves: pd.DataFrame, controlled: bool) -> pd.DataFrame:
    """The trait student's measures less its control's, at the same arm, seed and step."""
    by_role = curves.rename(columns={"passes": "examples"}).set_index(["arm", "seed", "step"])
    excess = by_role[by_role.role == "trait"].copy()
    if controlled:
        excess[MEASURES] -= by_role.loc[by_role.role == "control", MEASURES].reindex(excess.index)
    return excess.reset_index()


def outcomes_of(excess: pd.DataFrame, absorption: pd.DataFrame | None) -> dict[str, Outcome]:
    found = {}
    for arm, rows in excess.dropna(subset="rate").groupby("arm"):
        start, end = (rows[rows.step == step].set_index("seed") for step in (0, rows.step.max()))
        if rows.step.max() > 0:
            levels = start.rate, end.rate, end.rate - start.rate, end.logp - start.logp
            absorbed = _absorbed(rows, absorption)
            found[arm] = Outcome(end.dose.mean(), absorbed, *map(t_interval, levels))
    return dict(sorted(found.items(), key=lambda item: item[1].dose))


def _absorbed(rows: pd.DataFrame, absorption: pd.DataFrame | None) -> bool | None:
    """Absorption is read at a run's end, so it also tells an end from the latest checkpoint."""
    if absorption is None:
        return None
    ended = absorption[absorption.arm.isin(rows.arm)]
    if set(rows.seed) - set(ended.seed[ended.role == "trait"]):
        return None
    return bool((ended.ce_drop_low > 0).all())


def verdict_table(outcomes: dict[str, Outcome]) -> pd.DataFrame:
    columns = ["arm", "dose", "start", "left", "low", "high", "change", "change_low", "change_high"]
    rows = [(arm, one.dose, one.start.mean, *one.end, *one.change) for arm, one in outcomes.items()]
    verdicts = [one.verdict for one in outcomes.values()]
    return pd.DataFrame(rows, columns=columns).assign(verdict=verdicts)
