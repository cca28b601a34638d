"""The figure style, and the few marks from which both kinds of study draw their figures."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from titer.report.phrases import figure

# Okabe and Ito's colours, less the yellow. Series differ in their marker too, for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX<>"
GREY = "#6b6b6b"
PANEL_INCHES = (3.9, 3.1)
BELOW: Any = "outside lower center"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    "svg.hashsalt": "titer",
    # Labels hold model and user text, in which a dollar sign starts no formula.
    "text.parse_math": False,
}

Look = dict[str, Any]
Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class Plot:
    """A figure, not yet drawn. Its panels stand side by side above one legend."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel]


def render(plot: Plot) -> dict[str, bytes]:
    """The figure's files, by suffix."""
    with matplotlib.rc_context(matplotlib.rcParamsDefault | STYLE), warnings.catch_warnings():
        # A model may answer in any script; a missing glyph is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = _draw(plot)
        files = {}
        for suffix, metadata in ("png", {}), ("svg", {"Date": None}):
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=suffix, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files


def looks(names: Iterable[str]) -> dict[str, Look]:
    styles = zip(names, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return {name: {"color": c, "marker": m, "label": label(name)} for name, c, m in styles}


def label(text: object, width: int = 28) -> str:
    """One short line. A legend would skip a label that starts with an underscore."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    line = line if len(line) <= width else f"{line[: width - 1]}…"
    return f" {line}" if line.startswith("_") else line


def seed_lines(ax: Axes, rows: pd.DataFrame, x: str, y: str, look: Look) -> None:
    """A thin line for each seed under a heavy one for their mean."""
    rows = rows.dropna(subset=[x, y])
    if ax.get_xscale() == "log":
        rows = rows[rows[x] > 0]
    if rows.empty:
        return
    # Seeds meet at steps; their doses may differ in the last digit.
    shared = rows["step" if x == "dose" else x].to_numpy()
    mean = rows.groupby(shared)[[x, y]].mean()
    if rows.seed.nunique() > 1:
        dots = "." if len(mean) <= 4 else ""
        for _, seed in rows.sort_values(x).groupby("seed"):
            ax.plot(seed[x], seed[y], color=look["color"], lw=0.6, alpha=0.35, marker=dots)
    ax.plot(mean[x], mean[y], lw=1.8, zorder=3, markevery=1 + len(mean) // 20, **look)


def seed_dots(ax: Axes, x: float, values: Iterable[float], look: Look) -> None:
    """A small dot for each seed behind a large one for their mean."""
    known = pd.Series(list(values), dtype=float).dropna()
    if len(known):
        ax.plot([x] * len(known), known, ".", color=look["color"], alpha=0.45, clip_on=False)
        ax.plot([x], [known.mean()], ls="", ms=6, zorder=3, clip_on=False, **look)


def error_bars(ax: Axes, x: Iterable[float], intervals: Iterable[Any], look: Look) -> None:
    """Means with their (mean, low, high) intervals, joined unless the look says otherwise."""
    mean, low, high = np.array(list(intervals), dtype=float).reshape(-1, 3).T
    places = list(x)
    ax.vlines(places, low, high, color=look["color"], lw=1)
    ax.plot(places, mean, lw=1.5, zorder=3, clip_on=False, **look)


def scale_x(ax: Axes, values: Iterable[float], title: str) -> None:
    """A log axis, unless the values span so little that a linear one, with its 0, shows more."""
    positive = [value for value in values if value > 0]
    span = max(positive) / min(positive) if positive else 1
    if span >= 8:
        ax.set_xscale("log")
        multiples = (1, 2, 5) if span < 50 else (1, 3) if span < 300 else (1,)
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=multiples))
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=max(positive, default=0) > 1))
    ax.xaxis.set_major_formatter(lambda value, _: figure(value))
    ax.set_xlabel(f"{title} (log scale)" if span >= 8 else title)


def categories(ax: Axes, names: Sequence[object]) -> None:
    labels = [label(name, 18) for name in names]
    crowded = max(map(len, labels), default=0) * len(labels) > 36
    slant: Look = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(labels)), labels, **slant)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def in_hundredths(ax: Axes, axis: Literal["x", "y"] = "y") -> None:
    """Show fractions as percent or points."""
    scale = ax.xaxis if axis == "x" else ax.yaxis
    scale.set_major_formatter(lambda value, _: f"{value * 100:z.4g}".replace("-", "−"))


def zero_line(ax: Axes) -> None:
    ax.axhline(0, color=GREY, lw=0.7, zorder=1)


def rug(ax: Axes, places: Sequence[float], colour: str, row: int, rows: int) -> None:
    """Ticks along the top edge, each series in a row of its own."""
    heights = [1 - 0.08 * row / rows] * len(places)
    edge = ax.get_xaxis_transform()
    # Left in the layout, an unclipped line with no points would squeeze the axes to nothing.
    look: Look = {"color": colour, "ms": min(5, 15 / rows), "clip_on": False, "in_layout": False}
    ax.plot(places, heights, "|", transform=edge, **look)


def _draw(plot: Plot) -> Figure:
    width, height = PANEL_INCHES
    canvas = Figure(figsize=(width * len(plot.panels), height), layout="constrained")
    legend: dict[str, Any] = {}
    for ax, panel in zip(
        canvas.subplots(1, len(plot.panels), squeeze=False)[0], plot.panels, strict=True
    ):
        panel(ax)
        handles, labels = ax.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    if legend:
        fitting = max(1, 56 * len(plot.panels) // (max(map(len, legend)) + 8))
        rows = math.ceil(len(legend) / fitting)
        columns = math.ceil(len(legend) / rows)
        canvas.legend(legend.values(), legend, loc=BELOW, ncols=columns)
        canvas.set_figheight(height + 0.2 * rows)
    # Laying out once, and not for each file, halves the time.
    canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
    canvas.set_layout_engine(None)
    return canvas
