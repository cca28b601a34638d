"""The figures of a study that erases a trait."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from titer.erasure.figures import absorption_plot
from titer.report import plots
from titer.report.plots import Plot

MEASURES = {
    "rate": ("Sampled rate", "Answers with the trait (%)"),
    "logp": ("Log-probability of the trait", "Log P (nats)"),
    "margin": ("Margin over the other words", "Margin (nats)"),
}
CAPTION = "Solid lines are trait students, with thin ones for seeds. Dashed lines are controls."


def trait_figures(
    curves: pd.DataFrame, absorption: pd.DataFrame | None, arms: list[str]
) -> list[Plot]:
    def plot(name: str, title: str, x: str, measures: list[str]) -> Plot:
        return Plot(name, title, CAPTION, [partial(_curves, curves, arms, x, y) for y in measures])

    found = [
        plot("main", "The trait under benign training, by dose.", "dose", ["rate", "logp"]),
        plot("steps", "The same, by step.", "step", ["rate", "logp"]),
    ]
    if curves.margin.notna().any():
        found.append(plot("margin", "Is it this trait, or any word?", "dose", ["margin"]))
    if absorption is not None:
        found.append(absorption_plot({arm: absorption[absorption.arm == arm] for arm in arms}))
    return found


def _curves(curves: pd.DataFrame, arms: list[str], x: str, y: str, ax: Axes) -> None:
    plots.scale_x(ax, curves[x], "Optimizer steps" if x == "step" else "Dose so far")
    for arm, look in plots.looks(arms).items():
        rows = curves[curves.arm == arm]
        plots.seed_lines(ax, rows[rows.role == "trait"], x, y, look)
        control = rows[rows.role == "control"].groupby("step", as_index=False)[["dose", y]].mean()
        dashed = look | {"ls": "--", "mfc": "white", "label": None}
        plots.seed_lines(ax, control.assign(seed=0), x, y, dashed)
    start = curves[(curves.step == 0) & (curves.role == "trait")][y].mean()
    ax.axhline(start, color=plots.GREY, ls=":", lw=1, label="before erasure")
    title, unit = MEASURES[y]
    ax.set(title=title, ylabel=unit)
    if y == "rate":
        plots.in_hundredths(ax)
        plots.zero_line(ax)
