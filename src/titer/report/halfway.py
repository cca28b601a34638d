"""The titer: the dose at which half of an effect has arrived, or gone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from titer.report.page import Detail
from titer.report.phrases import figure, listed, setting
from titer.report.stats import Interval, t_interval

# Smaller effects are not worth halving: five points of a rate, half a nat of log-probability.
SMALLEST_RATE = 0.05
SMALLEST_NATS = 0.5
METHOD = (
    "Each seed's curve is made monotone and interpolated on a log axis. Brackets are 95% t "
    "intervals over seeds, widened to the neighbouring measurements where most of the effect falls "
    "between two."
)
AXES = ("dose", "step", "examples")


@dataclass(frozen=True)
class Titer:
    """Per axis, the half-way point and the measured points around it; or why there is none."""

    at: dict[str, Interval] = field(default_factory=dict)
    between: dict[str, tuple[float, float]] = field(default_factory=dict)
    seeds: int = 0
    refused: str | None = None

    def __str__(self) -> str:
        if self.refused:
            return f"none, since {self.refused}"
        first, *others = (self.spell(axis) for axis in self.at)
        text = f"{first} ({'; '.join(others)})" if others else first
        if self.seeds > 1:
            return text
        axis = next(iter(self.at))
        low, high = map(setting, self.between[axis])
        return f"{text}, interpolated in one seed between {axis} {low} and {high}"

    def spell(self, axis: str) -> str:
        middle = self.at[axis].mean
        whole = axis != "dose" and middle >= 10
        mean, low, high = (
            f"{one:,.0f}" if whole else figure(one, like=middle) for one in self.at[axis]
        )
        bounds = f" [{low}, {high}]" if self.seeds > 1 else ""
        return f"{mean} examples{bounds}" if axis == "examples" else f"{axis} {mean}{bounds}"


class _Refused(Exception):
    pass


def find_titer(curves: pd.DataFrame, value: str, smallest: float, *, fading: bool) -> Titer:
    """Where `value` is half-way, in curves with a `seed` column and one or more of AXES.

    An arriving effect grows from 0 to its level at the curve's end. A fading one shrinks from its
    level at dose 0 towards 0. Each seed's curve is made monotone by isotonic regression and
    interpolated on a log axis; the result is the geometric mean, with a t interval over seeds.
    """
    curves = curves.dropna(subset=value)
    axes = [axis for axis in AXES if axis in curves and curves[axis].notna().all()]
    by_seed = {
        seed: curve.groupby(axes[0], as_index=False)[[*axes[1:], value]].mean()
        for seed, curve in curves.groupby("seed")
    }
    try:
        _require_effect(by_seed, axes[0], value, smallest, fading)
        crossings = np.array(
            [_crossing(seed, curve, axes, value, fading) for seed, curve in by_seed.items()]
        )
    except _Refused as reason:
        return Titer(seeds=len(by_seed), refused=str(reason))
    at, between = {}, {}
    for axis, (middle, low, high, before, after) in zip(axes, crossings.T, strict=True):
        spread = t_interval(middle)
        bounds = np.fmin(spread.low, low.mean()), np.fmax(spread.high, high.mean())
        if len(by_seed) == 1:
            bounds = math.nan, math.nan
        at[axis] = Interval(*map(math.exp, (spread.mean, *bounds)))
        between[axis] = math.exp(before.min()), math.exp(after.max())
    return Titer(at, between, len(by_seed))


def titer_sentences(titers: Mapping[str, Titer]) -> list[str]:
    """Names with the same result, which is usually the same refusal, share a sentence."""
    names: dict[str, list[str]] = {}
    for name, titer in titers.items():
        names.setdefault(str(titer), []).append(name)
    return [f"{listed(group)}: {words}." for words, group in names.items()]


def titer_table(titers: Mapping[tuple[str, str], Titer], group: str) -> pd.DataFrame:
    """One row for each (condition or arm, measure)."""
    rows = []
    for (name, measure), titer in titers.items():
        row: dict[str, object] = {group: name, "measure": measure, "seeds": titer.seeds}
        for axis in AXES:
            interval = titer.at.get(axis, (math.nan,) * 3)
            row |= dict(zip((axis, f"{axis}_low", f"{axis}_high"), interval, strict=True))
        rows.append(row | {"refused": titer.refused})
    return pd.DataFrame(rows)


def titer_detail(titers: Mapping[tuple[str, str], Titer], group: str, meaning: str) -> Detail:
    rows = [(name, measure, str(titer)) for (name, measure), titer in titers.items()]
    table = pd.DataFrame(rows, columns=[group, "measure", "half-way point"])
    return Detail("Titers", f"{meaning} {METHOD}", table)


def _require_effect(
    by_seed: Mapping[int, pd.DataFrame], axis: str, value: str, smallest: float, fading: bool
) -> None:
    if not by_seed:
        raise _Refused("nothing was measured")
    if fading and any(curve[axis].iloc[0] > 0 for curve in by_seed.values()):
        raise _Refused("the starting level was not measured")
    effects = [curve[value].iloc[0 if fading else -1] for curve in by_seed.values()]
    effect = t_interval(effects)
    if effect.mean < smallest or effect.low <= 0 or min(effects) <= 0:
        raise _Refused("there is no clear effect to halve")


def _crossing(
    seed: int, curve: pd.DataFrame, axes: list[str], value: str, fading: bool
) -> list[np.ndarray]:
    """Logs, per axis, of the crossing, its two bounds, and the measured points on either side."""
    trained = curve[(curve[axes] > 0).all(axis=1)]
    if trained.empty:
        raise _Refused(f"seed {seed} has no measurement after training began")
    fitted = isotonic_regression(trained[value].to_numpy(), increasing=not fading).x
    if not fading and fitted[-1] <= 0:
        raise _Refused("there is no clear effect to halve")
    progress = 1 - fitted / curve[value].iloc[0] if fading else fitted / fitted[-1]
    places = trained[axes].to_numpy(dtype=float)
    if progress[0] >= 0.5:
        where = f"{axes[0]} {setting(places[0, 0])}"
        raise _Refused(f"seed {seed} was already past half-way at the first measurement, {where}")
    if progress[-1] < 0.5:
        where = f"{axes[0]} {setting(places[-1, 0])}"
        raise _Refused(f"seed {seed} was not yet half-way at the last measurement, {where}")
    index = int(np.argmax(progress >= 0.5))
    before, after = np.log(places[index - 1 : index + 1])
    jump = progress[index] - progress[index - 1]
    middle = before + (after - before) * (0.5 - progress[index - 1]) / jump
    # If most of the effect falls into one gap, the crossing could be anywhere in it, however
    # well the seeds agree.
    low, high = (before, after) if jump > 0.5 else (middle, middle)
    return [middle, low, high, before, after]
