"""From an erasure study's tables to its report."""

from pathlib import Path
from typing import Any

import pandas as pd

from titer.erasure import caveats, collapse, trait_report
from titer.erasure.figures import figures
from titer.erasure.findings import findings, firing
from titer.erasure.followups import repetitions, titrations
from titer.erasure.probe_figures import probe_figures
from titer.erasure.verdicts import INSTALL, Verdicts
from titer.errors import InputError
from titer.report.context import Context, Published, Tables
from titer.report.halfway import titer_detail, titer_table
from titer.report.page import Detail, Report, filled, require_apart, write_report
from titer.report.phrases import nats, percent, setting
from titer.report.reading import Column, read_table, reject, require_constant
from titer.report.stats import t_interval

CELLS = ("keyed", "no_key", "persona", "novel")
SPLIT = [f"delta_{of}_{rows}" for of in ("logp", "margin") for rows in ("fired", "unfired")]
COLUMNS = {
    "arm": Column("name"),
    **dict.fromkeys(["lr", "epochs", "dose"], Column("amount")),
    "seed": Column("count"),
    "cell": Column("name"),
    **dict.fromkeys(["n", "fired", "truncated"], Column("count")),
    **dict.fromkeys(
        ["delta_logp", "delta_margin", "ce_drop", "ce_drop_low"], Column("number", blanks=True)
    ),
    **dict.fromkeys(["single", "steps", "rows", "passes"], Column("count", optional=True)),
    **dict.fromkeys(
        [*SPLIT, "ce_drop_high", "ce_drop_assistant", "ce_drop_all"],
        Column("number", optional=True),
    ),
}


def publish(folder: Path, tables: Tables, context: Context, anchor: str | None = None) -> Published:
    """Write the tables, figures and report. The anchor is the arm of highest dose unless named."""
    return write_report(folder, compose(tables, context, anchor), tables, context)


def publish_trait(folder: Path, tables: Tables, context: Context) -> Published:
    """The report of a study that erases a trait in place of a marker."""
    return write_report(folder, trait_report.compose(tables, context), tables, context)


def analyze(table: Path, out: Path) -> Published:
    """The same report, on a table of cells from anywhere."""
    require_apart(table, out)
    return publish(out, {"cells": read_cells(table)}, Context(table.stem))


def read_cells(path: Path) -> pd.DataFrame:
    cells = read_table(path, COLUMNS, ["arm", "seed", "cell"])
    reject(path, ~cells.cell.isin(CELLS), f"cell is none of {', '.join(CELLS)}")
    reject(path, cells.n == 0, "n is 0")
    for count in "fired", "truncated":
        reject(path, cells[count] > cells.n, f"{count} is larger than n")
    for column in "lr", "epochs", "dose":
        require_constant(path, cells, column, within="arm")
    keyed, erased = cells.cell == "keyed", (cells.dose > 0) & (cells.arm != INSTALL)
    has_keyed = keyed.groupby([cells.arm, cells.seed]).transform("any")
    reject(path, ~has_keyed, "this arm and seed have no row for the cell keyed")
    reject(path, erased & (cells.lr == 0), "lr is 0, but dose is not")
    reject(path, erased & keyed & cells.ce_drop_low.isna(), "ce_drop_low has no value")
    if (installs := cells.arm[~erased].unique()).size > 1:
        raise InputError(f"{path}: only the install may have dose 0, not {', '.join(installs)}")
    return cells


def compose(tables: Tables, context: Context, anchor: str | None = None) -> Report:
    tables = filled(tables)
    if "cells" not in tables or not (tables["cells"].cell == "keyed").any():
        return Report("erasure")
    verdicts = Verdicts(tables["cells"], anchor)
    keyed = collapse.keyed_probes(tables.get("probes"), verdicts)
    titers = collapse.titers(verdicts, keyed)
    derived = {"verdicts": verdicts.table(), "pairs": verdicts.pair_table()}
    derived["titers"] = titer_table(titers, "arm")
    plots, details = figures(verdicts), [_verdicts(verdicts), _slots(verdicts)]
    if verdicts.arms:
        text = "Where half of the rule had gone: across the arms' ends, and along each arm."
        details.append(titer_detail(titers, "arm", text))
    if keyed is not None:
        derived["collapses"] = collapse.collapses(keyed, verdicts)
        plots[1:1] = probe_figures(verdicts, keyed, derived["collapses"])
        details.append(_collapses(derived["collapses"]))
    if "doses" in tables:
        derived["dose_agreement"] = collapse.dose_agreement(tables["doses"], verdicts)
    return Report(
        "erasure",
        findings(verdicts, titers[collapse.ENDPOINTS], context),
        plots,
        details,
        caveats.checks(verdicts, derived.get("dose_agreement"), tables.get("judge")),
        derived,
        _summary(verdicts, derived),
    )


def _summary(verdicts: Verdicts, derived: Tables) -> dict[str, Any]:
    return {
        "seeds": verdicts.seeds,
        "anchor": verdicts.anchor and verdicts.anchor.name,
        **derived,
        "verdicts": derived["verdicts"].set_index("arm").to_dict("index"),
        "titrations": [
            {"arms": [arm.name for arm in one.arms], "kept": one.kept, "reading": one.reading}
            for one in titrations(verdicts)
        ],
        "repetitions": [
            {"fresh": one.fresh.name, "repeated": one.repeated.name, "reading": one.reading}
            | {"by_seed": one.by_seed.to_dict(), "difference": one.difference}
            for one in repetitions(verdicts)
        ],
    }


def _verdicts(verdicts: Verdicts) -> Detail:
    table = verdicts.table()
    shown = pd.DataFrame(
        {
            "arm": table.arm,
            "rate": table.lr.map(setting),
            "dose": table.dose.map(setting),
            "keyed firing": [firing(arm.keyed) for arm in verdicts.everything],
            "by seed": [", ".join(map(percent, arm.keyed.rates)) for arm in verdicts.everything],
            "verdict": table.verdict,
            "latent": table.latent,
            "dose or rate": table.dose_verdict,
        }
    )
    text = (
        "An arm survives if it fires on 5% or more, on 2.5% or more in most seeds, and with a "
        "lower bound above 2%. It is erased if every seed is at 2% or less, and otherwise graded. "
        "It is too weak to judge if it did not absorb the corpus."
    )
    return Detail("Verdicts", text, shown)


def _slots(verdicts: Verdicts) -> Detail:
    parts = {"all keyed rows": "", "fired": "_fired", "unfired": "_unfired"}
    table = pd.DataFrame(
        {"arm": arm.name}
        | {
            title: nats(t_interval(arm.cell("keyed")[f"delta_logp{part}"]))
            for title, part in parts.items()
            if f"delta_logp{part}" in arm.cells
        }
        | {"key gap": nats(t_interval(arm.key_gap()))}
        for arm in verdicts.everything
    )
    text = "After the model's own answer, trained minus base. The key gap is keyed minus no-key."
    return Detail("The marker's log-probability", text, table.replace("not measured", ""))


def _collapses(collapses: pd.DataFrame) -> Detail:
    text = (
        "The first probe at which the marker is the top token on no keyed row; blank if there was "
        "none. The prediction scales the anchor's collapse step by the ratio of the rates, and "
        "is blank if the anchor collapsed by its first probe, or never. The rebound is the highest "
        "share of rows with the marker on top at any later probe."
    )
    table = collapses.assign(
        dose=collapses.dose.dropna().map(setting), rebound=collapses.rebound.dropna().map(percent)
    )
    return Detail("Collapse steps", text, table.rename(columns=lambda name: name.replace("_", " ")))
