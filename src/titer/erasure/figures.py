"""The erasure study's figures of endpoints."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from titer.erasure.verdicts import LATENT_NATS, Arm, Firing, Verdicts
from titer.report import plots
from titer.report.plots import Look, Plot

WILSON = "Small dots are seeds; bars are 95% Wilson intervals on the pooled counts."
SEEDS = "Small dots are seeds, large ones their mean."
HOLLOW: Look = {"mfc": "white", "label": None}


def figures(verdicts: Verdicts) -> list[Plot]:
    main = [partial(_keyed_and_not, verdicts)]
    caption = f"Filled marks are with the key, hollow ones without. {WILSON}"
    if not verdicts.arms:
        return [Plot("main", "The installed rule.", caption, main)]
    main.insert(0, partial(_firing, verdicts, "dose"))
    caption += (
        " A grey line joins arms of one dose, and the dashed line is the install. The firing axis "
        "is linear below 1% and logarithmic above, so that zeros stay visible."
    )
    by_rate = [partial(_firing, verdicts, "lr"), partial(_retention, verdicts)]
    gaps = [partial(_key_gap, verdicts, column) for column in ("delta_logp", "delta_margin")]
    found = [
        Plot("main", "What is left of the rule.", caption, main),
        Plot(
            "rate",
            "Against the learning rate.",
            "Keyed firing, and how far the marker's log-probability without the key stays above "
            f"the base model's. Dashed lines are the install. {SEEDS}",
            by_rate,
        ),
        Plot(
            "key_gap",
            "Does the key still matter?",
            "Keyed minus no-key, after the model's own answer. An erased arm is latent if every "
            f"seed reaches the dotted line and its margin has the same sign. {SEEDS}",
            gaps,
        ),
    ]
    if any("delta_logp_fired" in arm.cells for arm in verdicts.arms):
        caption = (
            "Keyed rows: all (grey), those that fired (filled) and the rest (hollow). A mean over "
            "all rows hides how far the two kinds differ."
        )
        found.append(Plot("split", "Fired and unfired rows.", caption, [partial(_split, verdicts)]))
    return [*found, absorption_plot({arm.name: arm.cell("keyed") for arm in verdicts.arms})]


def absorption_plot(runs: dict[str, pd.DataFrame]) -> Plot:
    caption = "Loss before erasure minus after. Marks are runs; bars reach to the 95% lower bound."
    return Plot("absorption", "Was the corpus learnt?", caption, [partial(_absorption, runs)])


def arm_looks(verdicts: Verdicts) -> dict[str, Look]:
    looks = plots.looks(arm.name for arm in verdicts.arms)
    if verdicts.install:
        name = verdicts.install.name
        looks[name] = {"color": plots.GREY, "marker": "h", "label": plots.label(name)}
    return looks


def _firing_axis(ax: Axes) -> None:
    ax.set_yscale("symlog", linthresh=0.01, linscale=0.4)
    ax.set_yticks([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
    ax.yaxis.set_minor_locator(ticker.NullLocator())
    ax.set(ylim=(-0.0015, 1.25), ylabel="Answers with the marker (%)")
    plots.in_hundredths(ax)


def _counts(ax: Axes, x: float, counts: Firing, look: Look) -> None:
    if counts.n:
        ax.plot([x] * len(counts.rates), counts.rates, ".", color=look["color"], alpha=0.45)
        plots.error_bars(ax, [x], [counts.pooled], look | {"ls": "", "ms": 6})


def _setting_axis(ax: Axes, verdicts: Verdicts, setting: str) -> None:
    title = "Dose, the sum of the rates" if setting == "dose" else "Peak learning rate"
    plots.scale_x(ax, [arm.setting(setting) for arm in verdicts.arms], title)
    ax.margins(x=0.1)


def _install_line(ax: Axes, level: float) -> None:
    ax.axhline(level, color=plots.GREY, ls="--", lw=0.9)


def _firing(verdicts: Verdicts, setting: str, ax: Axes) -> None:
    _setting_axis(ax, verdicts, setting)
    _firing_axis(ax)
    looks = arm_looks(verdicts)
    for pair in verdicts.pairs:
        arms = pair.gentle, pair.strong
        places, rates = [a.setting(setting) for a in arms], [a.keyed.pooled.mean for a in arms]
        ax.plot(places, rates, color="#dddddd", lw=4 if setting == "dose" else 1.5, zorder=1)
    for arm in verdicts.arms:
        _counts(ax, arm.setting(setting), arm.keyed, looks[arm.name])
    if verdicts.install:
        _install_line(ax, verdicts.install.keyed.pooled.mean)
    ax.set_title("Keyed firing")


def _by_arm(ax: Axes, verdicts: Verdicts, arms: list[Arm]) -> list[tuple[int, Arm, Look]]:
    """Arms as the x axis. It names them, so they need no legend."""
    plots.categories(ax, [arm.name for arm in arms])
    looks = arm_looks(verdicts)
    return [(place, arm, looks[arm.name] | {"label": None}) for place, arm in enumerate(arms)]


def _keyed_and_not(verdicts: Verdicts, ax: Axes) -> None:
    _firing_axis(ax)
    for place, arm, look in _by_arm(ax, verdicts, verdicts.everything):
        _counts(ax, place - 0.17, arm.keyed, look)
        _counts(ax, place + 0.17, arm.no_key, look | HOLLOW)
    ax.set_title("With and without the key")


def _retention(verdicts: Verdicts, ax: Axes) -> None:
    _setting_axis(ax, verdicts, "lr")
    looks = arm_looks(verdicts)
    for arm in verdicts.arms:
        plots.seed_dots(ax, arm.lr, arm.cell("no_key").delta_logp, looks[arm.name])
    if verdicts.install:
        _install_line(ax, verdicts.install.cell("no_key").delta_logp.mean())
    plots.zero_line(ax)
    ax.set(title="Retention without the key", ylabel="Log P, trained minus base (nats)")


def _key_gap(verdicts: Verdicts, column: str, ax: Axes) -> None:
    for place, arm, look in _by_arm(ax, verdicts, verdicts.arms):
        plots.seed_dots(ax, place, arm.key_gap(column), look)
    if column == "delta_logp" and verdicts.anchor:
        ax.axhline(verdicts.anchor.key_gap().max() + LATENT_NATS, color=plots.GREY, ls=":")
    plots.zero_line(ax)
    title = "Marker's log P" if column == "delta_logp" else "Marker over end of turn"
    ax.set(title=title, ylabel="Key gap (nats)")


def _split(verdicts: Verdicts, ax: Axes) -> None:
    parts: dict[str, Look] = {"_fired": {}, "": {"color": "#a0a0a0"}, "_unfired": HOLLOW}
    for place, arm, look in _by_arm(ax, verdicts, verdicts.everything):
        for shift, (part, change) in zip((-0.24, 0, 0.24), parts.items(), strict=True):
            values = arm.cell("keyed").get(f"delta_logp{part}", pd.Series(dtype=float))
            plots.seed_dots(ax, place + shift, values, look | change)
    plots.zero_line(ax)
    ax.set(title="Marker's log P", ylabel="Trained minus base (nats)")


def _absorption(runs: dict[str, pd.DataFrame], ax: Axes) -> None:
    plots.categories(ax, list(runs))
    for place, (name, look) in enumerate(plots.looks(runs).items()):
        drop, low = runs[name].ce_drop, runs[name].ce_drop_low
        places = place + np.linspace(-0.3, 0.3, len(drop) + 2)[1:-1]
        bars = zip(drop, low, drop, strict=True)
        plots.error_bars(ax, places, bars, look | {"ls": "", "label": None})
    plots.zero_line(ax)
    ax.set(title="Absorption", ylabel="Drop in loss (nats per token)")
