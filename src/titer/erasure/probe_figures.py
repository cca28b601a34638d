"""The erasure study's figures of probe curves."""

import math
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from titer.erasure.figures import arm_looks
from titer.erasure.verdicts import Verdicts
from titer.report import plots
from titer.report.plots import Plot

MEASURES = {
    "top_share": ("Marker as the top token", "Keyed probe rows (%)"),
    "logp": ("Marker's log-probability", "Log P (nats)"),
}
PREDICTIONS = (
    " Bars along the top show where each rate should collapse if it needs the anchor's steps times "
    "the ratio of their rates."
)


def probe_figures(verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame) -> list[Plot]:
    bars = PREDICTIONS if collapses.predicted_low.notna().any() else ""
    return [
        Plot(
            "probes_by_step",
            "The rule during erasure, by step.",
            f"Thin lines are seeds, and dotted ones mark epoch ends.{bars}",
            [partial(_by_step, verdicts, keyed, collapses, column) for column in MEASURES],
        ),
        Plot(
            "probes_by_dose",
            "The rule during erasure, by dose.",
            "If only the dose matters, the curves coincide. Dotted lines mark the dose at which a "
            "matched arm collapsed. A curve ends where its schedule runs out of dose, so a flat "
            "end is no evidence of a floor.",
            [partial(_by_dose, verdicts, keyed, collapses, column) for column in MEASURES],
        ),
    ]


def _curves(ax: Axes, verdicts: Verdicts, keyed: pd.DataFrame, x: str, column: str) -> None:
    plots.scale_x(ax, keyed[x], "Optimizer steps" if x == "step" else "Dose so far")
    looks = arm_looks(verdicts)
    for arm in verdicts.arms:
        plots.seed_lines(ax, keyed[keyed.arm == arm.name], x, column, looks[arm.name])
    title, unit = MEASURES[column]
    ax.set(title=title, ylabel=unit)
    if column == "top_share":
        plots.in_hundredths(ax)


def _by_step(
    verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame, column: str, ax: Axes
) -> None:
    _curves(ax, verdicts, keyed, "step", column)
    # A window past the end of the last run must not stretch the axis.
    ax.set_xlim(ax.get_xlim())
    latest = keyed[keyed.epochs > 0].drop_duplicates("arm", keep="last")
    epoch_ends = {
        round(run.step * (whole + 1) / run.epochs)
        for run in latest.itertuples()
        for whole in range(math.floor(run.epochs + 1e-6))
    }
    for step in sorted(epoch_ends):
        ax.axvline(step, color=plots.GREY, ls=":", lw=0.7, zorder=1)
    _predictions(ax, verdicts, collapses)


def _predictions(ax: Axes, verdicts: Verdicts, collapses: pd.DataFrame) -> None:
    """Bars above the curves. Arms of one rate share a prediction, drawn for the longest."""
    predicted, looks = collapses.dropna(subset="predicted_low"), arm_looks(verdicts)
    by_rate = {arm.lr: arm.name for arm in verdicts.arms if arm.name in set(predicted.arm)}
    bottom, top = ax.get_ylim()
    lane = 0.04 * (top - bottom)
    for row, (_, name) in enumerate(sorted(by_rate.items())):
        runs = predicted[predicted.arm == name]
        window = runs.predicted_low.min(), runs.predicted_high.max()
        ax.hlines(top + row * lane, *window, color=looks[name]["color"], lw=4)
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    ax.set_ylim(bottom, top + len(by_rate) * lane)


def _by_dose(
    verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame, column: str, ax: Axes
) -> None:
    _curves(ax, verdicts, keyed, "dose", column)
    looks = arm_looks(verdicts)
    for name in {pair.strong.name: None for pair in verdicts.pairs}:
        for dose in collapses.dose[collapses.arm == name].dropna().unique():
            ax.axvline(dose, color=looks[name]["color"], ls=":", lw=1)
