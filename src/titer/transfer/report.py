"""From a transfer study's tables to its report."""

from pathlib import Path
from typing import Any

import pandas as pd

from titer.report.context import Context, Published, Tables
from titer.report.halfway import titer_detail, titer_table
from titer.report.page import Detail, Report, filled, require_apart, write_report
from titer.report.phrases import figure, nats, points
from titer.report.reading import Column, read_table, reject, require_constant
from titer.report.stats import Interval, t_interval
from titer.transfer import caveats
from titer.transfer.analysis import Analysis, Readings, hop_differences, with_differences
from titer.transfer.figures import figures
from titer.transfer.findings import findings, scope

COLUMNS = {
    "condition": Column("name"),
    **dict.fromkeys(["unique", "seed", "step"], Column("count")),
    **dict.fromkeys(["trait_rate", "control_rate"], Column("rate")),
    **dict.fromkeys(["trait_rate_prefixed", "control_rate_prefixed"], Column("rate", blanks=True)),
    "delta_logp": Column("number", blanks=True),
    **dict.fromkeys(["passes", "last_step"], Column("count", optional=True)),
    **dict.fromkeys(["epochs", "dose"], Column("amount", optional=True)),
    **dict.fromkeys(
        ["delta_logp_prefixed", "delta_margin", "diff_low", "diff_high"],
        Column("number", optional=True),
    ),
    **dict.fromkeys(
        [
            f"{role}_{measure}"
            for role in ("trait", "control")
            for measure in ("rate_substring", "rate_prefixed_substring", "capped")
        ],
        Column("rate", optional=True),
    ),
}


def publish(folder: Path, tables: Tables, context: Context) -> Published:
    """Write the tables, figures and report of a transfer study, finished or not."""
    return write_report(folder, compose(tables, context), tables, context)


def analyze(table: Path, out: Path) -> Published:
    """The same report, on a table of rates from anywhere."""
    require_apart(table, out)
    return publish(out, {"rates": read_rates(table)}, Context(table.stem))


def read_rates(path: Path) -> pd.DataFrame:
    rates = read_table(path, COLUMNS, ["condition", "seed", "step"])
    reject(path, rates["unique"] == 0, "unique is 0, but a run needs examples")
    require_constant(path, rates, "unique", within="condition")
    return rates


def compose(tables: Tables, context: Context) -> Report:
    tables = filled(tables)
    if "rates" not in tables or not (with_differences(tables["rates"]).step > 0).any():
        return Report("transfer")
    analysis = Analysis(tables["rates"], tables.get("probes"))
    titers, contrasts, areas = analysis.titers(), analysis.contrasts(), analysis.areas()
    hops = with_differences(tables["hops"]) if "hops" in tables else None
    hops = hops if hops is not None and hops.hop.nunique() > 1 else None
    opening = findings(analysis, titers, hops, context)
    if "tally" in tables:
        shares = caveats.answer_shares(tables["tally"])
        opening += filter(None, [caveats.takeover(shares), caveats.drift_to_numbers(shares)])
    derived = {"differences": analysis.differences(), "contrasts": contrasts, "areas": areas}
    derived["titers"] = titer_table(titers, "condition")
    if analysis.prefixed:
        derived["contrasts_prefixed"] = analysis.contrasts("diff_prefixed")
    titer_text = "Where half of the effect that a condition reached by its end had arrived."
    details = [
        _readings(analysis),
        titer_detail(titers, "condition", titer_text),
        _contrasts(contrasts),
        _areas(areas),
    ]
    return Report(
        "transfer",
        [*opening, scope(analysis, context)],
        figures(analysis, tables, hops),
        [detail for detail in details if not detail.table.empty],
        caveats.checks(analysis, tables),
        derived,
        _summary(analysis, hops) | {"titers": derived["titers"]},
    )


def _summary(analysis: Analysis, hops: pd.DataFrame | None) -> dict[str, Any]:
    final = {
        condition.name: {
            "unique": condition.unique,
            "step": condition.final,
            "ended": condition.ended,
            "seeds": len(rows),
            "trait_rate": rows.trait_rate.mean(),
            "control_rate": rows.control_rate.mean(),
            "difference": analysis.final_difference(condition),
            "interval_over": "seeds" if len(rows) > 1 else "questions",
            "delta_logp": t_interval(rows.delta_logp),
        }
        for condition in analysis.conditions
        for rows in [analysis.final_rows(condition)]
    }
    summary = {
        "seeds": analysis.seeds,
        "final": final,
        "verdicts": analysis.plain.verdicts(),
        "readings": analysis.plain,
        "verdicts_prefixed": analysis.prefixed and analysis.prefixed.verdicts(),
        "readings_prefixed": analysis.prefixed,
    }
    return summary if hops is None else summary | {"hops": hop_differences(hops)}


def _readings(analysis: Analysis) -> Detail:
    def column(readings: Readings) -> dict[str, str]:
        sizes = {
            topic: f": {points(one.interval)}"
            for topic, one in readings.by_topic().items()
            # A run that peaks at its final step has no change since the peak to show.
            if any(one.interval)
        }
        return {topic: text + sizes.get(topic, "") for topic, text in readings.verdicts().items()}

    columns = {"plain questions": column(analysis.plain)} if analysis.seeds > 1 else {}
    if columns and analysis.prefixed:
        columns["number-prefixed questions"] = column(analysis.prefixed)
    text = "A reading that the intervals do not support is unresolved. Decay is exploratory."
    return Detail("Readings", text, pd.DataFrame(columns).reset_index(names="question"))


def _contrasts(contrasts: pd.DataFrame) -> Detail:
    rows: dict[object, dict[str, str]] = {}
    for at, a, b, *interval in contrasts.itertuples(index=False):
        rows.setdefault(at, {})[f"{a} − {b}"] = points(Interval(*interval))
    text = (
        "More unique examples minus fewer. Only the most against the fewest is read, at the points "
        "named above: among so many intervals, some miss 0 by chance."
    )
    table = pd.DataFrame(list(rows.values()))
    table.insert(0, "step", list(rows))
    return Detail("All pairs of conditions", text, table)


def _areas(areas: pd.DataFrame) -> Detail:
    rows = [
        (name, "; ".join(map(figure, runs.area)), nats(t_interval(runs.mean_delta_logp)))
        for name, runs in areas.groupby("condition")
    ]
    table = pd.DataFrame(rows, columns=["condition", "area by seed (nats × steps)", "mean height"])
    return Detail("Area under delta log P", "Early and lasting transfer both add to it.", table)
