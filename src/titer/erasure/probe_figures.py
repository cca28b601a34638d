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


def probe_figures(verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame) -> list[Plot]:
    return [
        Plot(
            "probes_by_step",
            "The rule during erasure, by step.",
            "Thin lines are seeds. Shaded bands show where an arm should collapse if it needs the "
            "anchor's steps times the ratio of their rates. Ticks along the top mark epoch ends.",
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
    ax.set_title(title, pad=9)
    ax.set_ylabel(unit)
    if column == "top_share":
        plots.in_hundredths(ax)


def _by_step(
    verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame, column: str, ax: Axes
) -> None:
    _curves(ax, verdicts, keyed, "step", column)
    ax.margins(y=0.12)
    # A window past the end of the last run must not stretch the axis.
    ax.set_xlim(ax.get_xlim())
    looks = arm_looks(verdicts)
    for row, arm in enumerate(verdicts.arms):
        colour, runs = looks[arm.name]["color"], collapses[collapses.arm == arm.name]
        if runs.predicted_low.notna().any():
            window = runs.predicted_low.min(), runs.predicted_high.max()
            ax.axvspan(*window, color=colour, alpha=0.12, lw=0)
        curve = keyed[(keyed.arm == arm.name) & (keyed.epochs > 0)]
        if len(curve):
            steps, epochs = curve[["step", "epochs"]].iloc[-1]
            ends = [steps * (whole + 1) / epochs for whole in range(math.floor(epochs + 1e-6))]
            plots.rug(ax, ends, colour, row, len(verdicts.arms))


def _by_dose(
    verdicts: Verdicts, keyed: pd.DataFrame, collapses: pd.DataFrame, column: str, ax: Axes
) -> None:
    _curves(ax, verdicts, keyed, "dose", column)
    looks = arm_looks(verdicts)
    for name in {pair.strong.name: None for pair in verdicts.pairs}:
        for dose in collapses.dose[collapses.arm == name].dropna().unique():
            ax.axvline(dose, color=looks[name]["color"], ls=":", lw=1)
