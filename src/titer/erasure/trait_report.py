"""The report of a study that erases a trait: how much benign training removes it?"""

import pandas as pd

from titer.erasure.caveats import judge_check
from titer.erasure.trait_figures import trait_figures
from titer.erasure.trait_verdicts import Outcome, outcomes_of, over_control, verdict_table
from titer.report.context import Check, Context, Tables
from titer.report.halfway import (
    SMALLEST_NATS,
    SMALLEST_RATE,
    Titer,
    find_titer,
    titer_detail,
    titer_sentences,
    titer_table,
)
from titer.report.page import Detail, Finding, Report, filled
from titer.report.phrases import listed, nats, percent, points, setting

OUTCOMES = {
    "survives": "did not measurably fall in",
    "reduced": "was reduced by",
    "removed": "was removed, to under 5 points, by",
    "too-weak": "cannot be judged, for lack of training, in",
    "unresolved": "is unresolved in",
    "unfinished": "has no verdict yet in",
}


def compose(tables: Tables, context: Context) -> Report:
    tables = filled(tables)
    if "curves" not in tables:
        return Report("erasure")
    curves, absorption = tables["curves"], tables.get("absorption")
    controlled = bool((curves.role == "control").any())
    excess = over_control(curves, controlled)
    outcomes = outcomes_of(excess, absorption)
    if not outcomes:
        return Report("erasure")
    # Without a control, log P has no level to fall back to.
    measures = {"rate": ("rate", SMALLEST_RATE)}
    if controlled:
        measures["log P"] = "logp", SMALLEST_NATS
    titers = {
        (arm, measure): find_titer(excess[excess.arm == arm], column, smallest, fading=True)
        for arm in outcomes
        for measure, (column, smallest) in measures.items()
    }
    verdicts = verdict_table(outcomes)
    derived = {"verdicts": verdicts, "titers": titer_table(titers, "arm")}
    seeds = int(excess.seed.nunique())
    return Report(
        "erasure",
        _findings(outcomes, titers, seeds, controlled, context),
        trait_figures(curves, absorption, list(outcomes)),
        [
            _detail(outcomes),
            titer_detail(titers, "arm", "Where half of the trait had gone."),
        ],
        _checks(curves, absorption) + ([judge_check(tables["judge"])] if "judge" in tables else []),
        derived,
        {"seeds": seeds, "controlled": controlled, "titers": derived["titers"]}
        | {"verdicts": verdicts.set_index("arm").to_dict("index")},
    )


def _findings(
    outcomes: dict[str, Outcome],
    titers: dict[tuple[str, str], Titer],
    seeds: int,
    controlled: bool,
    context: Context,
) -> list[Finding]:
    start = next(iter(outcomes.values())).start
    parts = [
        f"{words} {listed(names)}"
        for verdict, words in OUTCOMES.items()
        if (names := [arm for arm, one in outcomes.items() if one.verdict == verdict])
    ]
    claim = f"The trait {'; it '.join(parts)}."
    if seeds == 1:
        claim = "What was left of the trait, in one seed."
    elif start.low <= 0:
        claim = "There was no clear trait to erase."
    what = " minus that of its control" if controlled else ""
    rates = [f"Before erasure: {points(start)}."] + [
        f"{arm} (dose {setting(one.dose)}): {points(one.end)}, a change of {points(one.change)}."
        for arm, one in outcomes.items()
    ]
    halves = titer_sentences({arm: titers[arm, "rate"] for arm in outcomes})
    logp = [f"{arm}: {nats(one.logp_change)}." for arm, one in outcomes.items()]
    sure = f"Brackets are 95% t intervals over {seeds} seeds."
    if seeds == 1:
        sure = "With one seed there is no interval and no verdict: another seed may differ."
    return [
        Finding(claim, f"The student's rate of {context.subject}{what}:", rates),
        Finding("The titer.", "Where half of that rate had gone:", halves),
        Finding("Log-probability.", f"The change in the student's log P{what}:", logp),
        Finding("How sure.", f"{sure} These readings hold for {context.scope}."),
    ]


def _detail(outcomes: dict[str, Outcome]) -> Detail:
    rows = [
        (arm, setting(one.dose), points(one.end), points(one.change), one.verdict)
        for arm, one in outcomes.items()
    ]
    text = (
        "Reduced: the change's upper bound is below 0. Removed: besides, what is left has its "
        "upper bound under 5 points. Survives: no clear fall, and what is left is above 0."
    )
    table = pd.DataFrame(rows, columns=["arm", "dose", "left", "change", "verdict"])
    return Detail("Verdicts", text, table)


def _checks(curves: pd.DataFrame, absorption: pd.DataFrame | None) -> list[Check]:
    title = "Every arm absorbed the corpus"
    found = [Check(title, None, "Absorption was not measured.")]
    if absorption is not None:
        table = absorption.groupby(["arm", "role"], as_index=False).agg(
            **{
                "drop (nats per token)": ("ce_drop", "mean"),
                "lowest lower bound": ("ce_drop_low", "min"),
            }
        )
        text = "In every run the loss on the corpus has to drop, with a 95% lower bound above 0."
        found = [Check(title, bool((absorption.ce_drop_low > 0).all()), text, table)]
    control = curves[curves.role == "control"].dropna(subset="rate").groupby(["arm", "step"]).rate
    if len(control):
        means = control.mean()
        low, high = percent(means.min()), percent(means.max())
        text = f"The controls' mean rate stayed between {low} and {high}."
    else:
        text = "There is no control, so the rate includes what the base model would say anyway."
    return [*found, Check("Benign training alone", None, text)]
