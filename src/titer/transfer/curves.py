"""The conditions that a table of rates describes, and its curves by condition, step and seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from titer.report.stats import Interval, t_interval

# A checkpoint stands for an epoch's end, and two runs count as equally long, within this share.
STEP_TOLERANCE = 0.1


@dataclass(frozen=True)
class Condition:
    name: str
    unique: int
    steps: list[int]
    steps_per_epoch: float
    # False while no pair has been measured at the last step that was planned.
    ended: bool

    @property
    def final(self) -> int:
        return self.steps[-1]

    def has_repeated(self, step: int) -> bool:
        """An epoch's end, with its partial batch, is known only to within a step."""
        return step > self.steps_per_epoch + 1

    def whole_epochs(self) -> range:
        """1, 2, ... up to the last epoch that ended. Empty where epochs are unknown."""
        return range(1, 1 + int(np.nan_to_num((self.final + 1) / self.steps_per_epoch)))

    def epoch_checkpoints(self) -> dict[int, int]:
        """The steps that stand for the ends of epochs 1, 2, 4 and the last."""
        ended = self.whole_epochs()
        wanted = [epoch for epoch in sorted({1, 2, 4, len(ended)}) if epoch in ended]
        steps = {epoch: nearest(self.steps, epoch * self.steps_per_epoch) for epoch in wanted}
        return {epoch: step for epoch, step in steps.items() if step}


class Curves:
    """One measure, as a vector over seeds for each condition and step. A hole is NaN."""

    def __init__(self, rates: pd.DataFrame, column: str) -> None:
        wide = rates.pivot(index=["condition", "step"], columns="seed", values=column)
        self._rows = dict(zip(wide.index, wide.to_numpy(dtype=float), strict=True))
        self._hole = np.full(len(wide.columns), math.nan)

    def at(self, condition: Condition, step: int | None = None) -> np.ndarray:
        """By default, at the condition's final step."""
        return self._rows.get((condition.name, step or condition.final), self._hole)

    def pooled(self, conditions: Sequence[Condition], step: int) -> Interval:
        """Conditions are averaged within each seed, so that a seed still counts once."""
        steps = [(one, same_point(one.steps, step) or step) for one in conditions]
        values = np.ma.masked_invalid([self.at(one, own) for one, own in steps])
        return t_interval(values.mean(axis=0).compressed())

    def contrast(self, a: Condition, b: Condition, step: int | None = None) -> Interval:
        return t_interval(self.at(a, step) - self.at(b, step))


def conditions_of(trained: pd.DataFrame) -> tuple[list[Condition], str | None]:
    """The conditions, and the name of the one taken to be a single pass if epochs are inferred."""
    ends = trained.sort_values("step").drop_duplicates("condition", keep="last")
    ends = ends.sort_values(["unique", "condition"]).set_index("condition")
    single_pass = None
    if "epochs" in ends and (ends.epochs > 0).all():
        per_epoch = ends.step / ends.epochs
    elif "examples" in ends and (ends.examples > 0).all():
        per_epoch = ends.step * ends["unique"] / ends.examples
    elif ends["unique"].nunique() > 1:
        single_pass = str(ends.index[-1])
        per_epoch = ends["unique"] * ends.step.iloc[-1] / ends["unique"].iloc[-1]
    else:
        per_epoch = ends.step * math.nan
    steps = trained.groupby("condition").step.unique()
    ended = ~(ends.step < ends.get("last_step", math.nan))
    return [
        Condition(
            name, int(unique), sorted(map(int, steps[name])), float(per_epoch[name]), ended[name]
        )
        for name, unique in ends["unique"].items()
    ], single_pass


def shared_steps(conditions: Sequence[Condition]) -> list[int]:
    return sorted(set.intersection(*(set(condition.steps) for condition in conditions)))


def nearest(steps: Sequence[int], wanted: float) -> int | None:
    near = [step for step in steps if math.isclose(step, wanted, rel_tol=STEP_TOLERANCE)]
    return min(near, key=lambda step: abs(step - wanted), default=None)


def same_point(steps: Sequence[int], step: int) -> int | None:
    """An epoch's end, with its partial batch, can lie one step past the others' checkpoint."""
    near = nearest(steps, step)
    return near if near is not None and abs(near - step) <= 1 else None


def equally_long(a: Condition, b: Condition) -> bool:
    return a.ended and b.ended and math.isclose(a.final, b.final, rel_tol=STEP_TOLERANCE)
