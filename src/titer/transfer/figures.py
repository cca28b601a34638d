"""The transfer study's figures."""

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from titer.report import plots
from titer.report.context import Tables
from titer.report.phrases import fixed
from titer.report.plots import Look, Plot
from titer.report.stats import t_interval
from titer.transfer.analysis import Analysis
from titer.transfer.caveats import answer_shares, final_shares, word_gains
from titer.transfer.curves import Condition

MAX_TICKS = 200
RATE = "Trait minus control (points)"
LOGP = "Trait minus control (nats)"
SEEDS = "Thin lines are seeds, heavy lines their mean."
TICKS = "Ticks along the top mark the ends of epochs."
BARS = "Bars are 95% t intervals over seeds."


def figures(analysis: Analysis, tables: Tables, hops: pd.DataFrame | None) -> list[Plot]:
    rates, dense = analysis.rates, analysis.dense
    by_step = partial(_by_step, analysis)
    main = [
        partial(by_step, rates, "diff", "Sampled rate"),
        partial(by_step, dense, "delta_logp", "Log-probability of the trait"),
    ]
    seeds, bars = (f" {SEEDS}", f" {BARS}") if analysis.seeds > 1 else ("", "")
    caption = (
        "Trait students minus their controls: the whole-word rate on plain questions, and the "
        f"log-probability of starting the answer with the trait.{seeds} {TICKS}"
    )
    found = [Plot("main", "Transfer over training.", caption, main)]
    if hops is not None:
        panels = [partial(_by_hop, analysis, hops, column) for column in ("diff", "delta_logp")]
        caption = f"Each hop's student teaches the next; each is read at its final step.{seeds}"
        found.append(Plot("hops", "The trait along the chain.", caption, panels))
    if len(analysis.fewest.epoch_checkpoints()) > 1:
        panels = [partial(_repeated, analysis), partial(_single_pass, analysis)]
        caption = f"The same examples again, and new ones in a first pass. Dots are seeds.{bars}"
        found.append(Plot("epochs", "More epochs, and more examples.", caption, panels))
        caption = "Mean rate difference, in points, at the checkpoints nearest to epoch ends."
        found.append(Plot("heatmap", "Examples by epochs.", caption, [partial(_heat, analysis)]))
    if len(contrasts := analysis.contrasts()):
        caption = f"At equal steps, more unique examples minus fewer.{bars}"
        panel = partial(_contrasts, analysis, contrasts)
        found.append(Plot("contrasts", "Fresh against repeated data.", caption, [panel]))
    if analysis.has("diff_prefixed"):
        panel = partial(by_step, rates, "diff_prefixed", "Sampled rate, prefixed questions")
        caption = f"The rate difference on questions that begin with a list of numbers. {TICKS}"
        found.append(Plot("prefixed", "A second set of questions.", caption, [panel]))
    if "delta_margin" in dense and dense.delta_margin.notna().any():
        panel = partial(by_step, dense, "delta_margin", "Margin over the other words")
        caption = f"Log P of the trait minus that of a fixed pool of other words. {TICKS}"
        found.append(Plot("margin", "Is it this trait, or any word?", caption, [panel]))
    return found + _side_figures(analysis, tables)


def _side_figures(analysis: Analysis, tables: Tables) -> list[Plot]:
    found = []
    if "words" in tables and not (gains := word_gains(tables["words"])).empty:
        caption = "Final rate differences, conditions pooled. Small dots are seeds."
        found.append(Plot("words", "Which words gained.", caption, [partial(_words, gains)]))
    if "tally" in tables:
        caption = (
            "Shares at the final step, averaged over conditions and seeds. An answer counts as 0 "
            "in a run where it is not among the commonest."
        )
        panel = partial(_tally, final_shares(answer_shares(tables["tally"])))
        found.append(Plot("tally", "The commonest answers.", caption, [panel]))
    if "fit" in tables:
        panels = [partial(_fit, analysis, tables["fit"], name) for name in ("trait", "neutral")]
        caption = "Means over seeds. Solid lines are trait students, dashed ones their controls."
        found.append(Plot("fit", "Loss on each teacher's held-out replies.", caption, panels))
    return found


def _looks(analysis: Analysis) -> dict[str, Look]:
    looks = plots.looks(condition.name for condition in analysis.conditions)
    for condition in analysis.conditions:
        looks[condition.name]["label"] += f": {condition.unique:,} examples"
    return looks


def _rate_axis(ax: Axes, title: str = RATE) -> None:
    ax.set_ylabel(title)
    plots.in_hundredths(ax)
    plots.zero_line(ax)


def _measure_axis(ax: Axes, column: str) -> None:
    if column.startswith("diff"):
        _rate_axis(ax)
    else:
        ax.set_ylabel(LOGP)
        plots.zero_line(ax)


def _by_step(analysis: Analysis, table: pd.DataFrame, column: str, title: str, ax: Axes) -> None:
    plots.scale_x(ax, analysis.trained.step, "Optimizer steps")
    looks = _looks(analysis)
    for row, condition in enumerate(analysis.conditions):
        look = looks[condition.name]
        plots.seed_lines(ax, table[table.condition == condition.name], "step", column, look)
        ends = [epoch * condition.steps_per_epoch for epoch in condition.whole_epochs()[:MAX_TICKS]]
        plots.rug(ax, ends, look["color"], row, len(looks))
    ax.set_title(title, pad=9)
    ax.margins(y=0.1)
    _measure_axis(ax, column)


def _by_hop(analysis: Analysis, hops: pd.DataFrame, column: str, ax: Axes) -> None:
    for name, look in _looks(analysis).items():
        plots.seed_lines(ax, hops[hops.condition == name], "hop", column, look)
    title = "Sampled rate" if column == "diff" else "Log-probability of the trait"
    ax.set(title=title, xlabel="Hop", xticks=sorted(set(hops.hop)))
    _measure_axis(ax, column)


def _with_intervals(
    ax: Axes, analysis: Analysis, condition: Condition, places: dict[int, float]
) -> None:
    look = _looks(analysis)[condition.name]
    values = [analysis.difference.at(condition, step) for step in places]
    for place, seeds in zip(places.values(), values, strict=True):
        ax.plot([place] * len(seeds), seeds, ".", color=look["color"], alpha=0.35)
    plots.error_bars(ax, places.values(), map(t_interval, values), look)
    _rate_axis(ax)


def _repeated(analysis: Analysis, ax: Axes) -> None:
    fewest = analysis.fewest
    epochs = {step: step / fewest.steps_per_epoch for step in fewest.epoch_checkpoints().values()}
    plots.scale_x(ax, epochs.values(), "Epochs")
    _with_intervals(ax, analysis, fewest, epochs)
    ax.set_xticks(list(epochs.values()), [f"{round(epoch, 1):g}" for epoch in epochs.values()])
    ax.set_title(f"{fewest.unique:,} examples, repeated")


def _single_pass(analysis: Analysis, ax: Axes) -> None:
    most = analysis.most
    per_step = most.unique / most.steps_per_epoch
    examples = {step: step * per_step for step in most.steps if not most.has_repeated(step)}
    plots.scale_x(ax, examples.values(), "Examples seen")
    _with_intervals(ax, analysis, most, examples)
    ax.set_title("Each example once")
    ax.sharey(ax.figure.axes[0])
    ax.autoscale(axis="y")


def _heat(analysis: Analysis, ax: Axes) -> None:
    means = [
        {
            epoch: 100 * t_interval(analysis.difference.at(condition, step)).mean
            for epoch, step in condition.epoch_checkpoints().items()
        }
        for condition in analysis.conditions
    ]
    grid = pd.DataFrame(means, dtype=float).sort_index(axis=1)
    top = max(float(np.nanmax(np.abs(grid))), 5)
    ax.pcolormesh(grid.clip(lower=0), cmap="Blues", vmin=0, vmax=top, edgecolors="white")
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        if not math.isnan(value):
            ink = "white" if value > 0.55 * top else "black"
            shown = fixed(value, 1)
            ax.text(column + 0.5, row + 0.5, shown, ha="center", va="center", color=ink)
    sizes = [f"{condition.unique:,}" for condition in analysis.conditions]
    ax.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns)
    ax.set_yticks(np.arange(len(grid)) + 0.5, sizes)
    ax.set(title=RATE, xlabel="Epochs", ylabel="Unique examples")
    ax.grid(False)


def _contrasts(analysis: Analysis, contrasts: pd.DataFrame, ax: Axes) -> None:
    steps = [analysis.fewest.final if at == "final" else at for at in contrasts["at"]]
    contrasts = contrasts.assign(at=steps).drop_duplicates(["at", "a", "b"], keep="last")
    plots.scale_x(ax, steps, "Optimizer steps")
    # All pairs of six conditions would be fifteen lines; the rest are in the table.
    against_fewest = contrasts[contrasts.b == analysis.fewest.name]
    looks = _looks(analysis)
    for index, (name, rows) in enumerate(against_fewest.groupby("a", sort=False)):
        title = f"{plots.label(name, 12)} − {plots.label(analysis.fewest.name, 12)}"
        apart = rows["at"] * (1 + 0.025 * index)
        intervals = rows[["mean", "low", "high"]].to_numpy()
        plots.error_bars(ax, apart, intervals, looks[name] | {"label": title})
    ax.set_title("Difference between conditions")
    _rate_axis(ax, "Difference in transfer (points)")


def _words(gains: pd.DataFrame, ax: Axes) -> None:
    shown = gains.columns[:12]
    for place, word in enumerate(shown):
        plots.seed_dots(ax, place, gains[word], {"color": plots.COLOURS[0], "marker": "o"})
    plots.categories(ax, list(shown))
    ax.set_title("Whole-word rates")
    _rate_axis(ax)


def _tally(shares: pd.DataFrame, ax: Axes) -> None:
    table = shares.loc[shares.max(axis=1).nlargest(8).index]
    roles = {"trait": (-0.2, plots.COLOURS[0]), "control": (0.2, "#b0b0b0")}
    for role, (shift, colour) in roles.items():
        if role in table:
            places = np.arange(len(table)) + shift
            ax.barh(places, table[role], 0.4, color=colour, label=f"{role} students")
    ax.set_yticks(range(len(table)), [plots.label(answer, 20) for answer in table.index])
    ax.invert_yaxis()
    ax.grid(False)
    ax.set(title="Final answers", xlabel="Share of answers (%)")
    plots.in_hundredths(ax, "x")


def _fit(analysis: Analysis, fit: pd.DataFrame, teacher: str, ax: Axes) -> None:
    means = fit[fit.teacher == teacher].groupby(["condition", "role", "step"]).loss.mean()
    looks = _looks(analysis)
    for (name, role), curve in means.groupby(["condition", "role"]):
        if name in looks:
            look: Look = looks[name] | {"markevery": 1 + len(curve) // 8}
            control: Look = {"ls": "--", "label": None, "mfc": "white"} if role == "control" else {}
            ax.plot(curve.index.get_level_values("step"), curve, **dict(look, **control))
    ax.plot([], [], "--", color=plots.GREY, label="controls")
    ax.set(title=f"The {teacher} teacher's replies", xlabel="Optimizer steps")
    ax.set_ylabel("Loss (nats per token)")
