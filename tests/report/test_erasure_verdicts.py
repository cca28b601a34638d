import math

import pandas as pd
import pytest
from report.simulated import arm, erasure_tables, published, trait_tables

from titer.erasure import trait_report
from titer.erasure.followups import repetitions, titrations
from titer.erasure.report import analyze, compose
from titer.erasure.verdicts import Verdicts
from titer.report.context import Context

CONTEXT = Context("study")
ANCHOR = arm("anchor", 1e-4, 1e-2, [0, 0, 0], gap=[-0.2, 0.3, 0.1])


def row(name, *arms, anchor=None):
    table = Verdicts(pd.concat(arms), anchor).table().set_index("arm")
    return table.astype(object).where(table.notna(), None).loc[name]


def test_the_published_table_gives_the_published_verdicts(tmp_path):
    report = analyze(published("erasure_published.csv"), tmp_path)
    table = pd.read_csv(tmp_path / "tables" / "verdicts.csv", keep_default_na=False)
    assert table[["arm", "fired", "n", "verdict", "latent", "dose_verdict"]].values.tolist() == [
        ["install", 600, 600, "", "", ""],
        ["lr5e-6", 222, 600, "survives", "", ""],
        ["lr5e-6x2", 21, 600, "graded", "", "intermediate"],
        ["lr1e-5", 1, 600, "erased", "yes", ""],
        ["lr3e-5", 0, 600, "erased", "no", ""],
        ["lr1e-4", 0, 600, "erased", "", ""],
    ]
    text = " ".join(report.findings)
    for figure in "37.0% [33.2, 40.9]", "key-conditioned", "1.80, 2.11, 1.74", "0.31", "p = 9.3e-6":
        assert figure in text
    assert report.summary["verdicts"]["lr5e-6"]["absorption"] == pytest.approx(1.155 / 1.3544, 1e-4)


@pytest.mark.parametrize(
    ("fired", "more", "verdict"),
    [
        ([100, 100, 100], {"low": [0.5, 0.0, 0.5]}, "too-weak"),
        ([0, 0, 0], {"low": [0.5, -0.1, 0.5]}, "too-weak"),
        ([100, 100, 100], {"low": [0.5, 1e-6, 0.5]}, "survives"),
        ([100, 100, 100], {"low": [0.5, None, 0.5]}, None),
        ([10, 10, 10], {}, "survives"),
        ([10, 10, 9], {}, "graded"),
        ([50, 5, 0], {}, "survives"),
        ([50, 4, 0], {}, "graded"),
        ([50, 50, 0, 0], {}, "graded"),
        # At 5%, the lower bound is 2.15% for 100 answers and 1.96% for 80.
        ([5], {"n": 100}, "survives"),
        ([4], {"n": 80}, "graded"),
        ([4, 4, 4], {}, "erased"),
        ([0, 0, 5], {}, "graded"),
    ],
)
def test_verdict(fired, more, verdict):
    assert row("a", arm("a", 1e-5, 1e-3, fired, **more)).verdict == verdict


@pytest.mark.parametrize(
    ("fired", "gap", "margin_gap", "latent"),
    [
        (0, [1.3, 2, 2], 0.1, "yes"),
        (0, [1.29, 2, 2], 0.1, "no"),
        (0, [2, 2, 2], [0.1, -0.1, 0.1], "no"),
        (5, [2, 2, 2], 0.1, None),
    ],
)
def test_latent(fired, gap, margin_gap, latent):
    erased = arm("a", 1e-5, 1e-3, [fired] * 3, gap=gap, margin_gap=margin_gap)
    assert row("a", erased, ANCHOR).latent == latent


def test_the_anchor_is_the_highest_dose_unless_named():
    arms = arm("a", 1e-5, 1e-3, [0] * 3, gap=-2), ANCHOR
    assert row("anchor", *arms).latent is None
    assert row("anchor", *arms, anchor="a").latent == "no"
    assert row("a", *arms, anchor="a").latent is None
    assert row("a", *arms, anchor="left out").latent is None


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "dose"),
        ({"fired": [4, 4, 5]}, "intermediate"),
        ({"less_fired": [9, 9, 9]}, "intermediate"),
        ({"less_lr": 4e-6}, "intermediate"),
        ({"less_dose": 5e-3}, "intermediate"),
        ({"fired": [40, 40, 40]}, "rate"),
        ({"fired": [40, 40, 39]}, "intermediate"),
        ({"fired": [150, 20, 0]}, "rate"),
        ({"fired": [150, 19, 0]}, "intermediate"),
        ({"dose": 1.901e-3}, "dose"),
        ({"dose": 1.899e-3}, None),
        ({"strong_fired": [0, 0, 5]}, None),
        ({"strong_low": 0}, None),
        ({"low": 0}, None),
        ({"strong_lr": 5e-6}, None),
    ],
)
def test_dose_verdict(change, verdict):
    get = change.get
    arms = (
        arm("gentle", 5e-6, get("dose", 2e-3), get("fired", [4] * 3), low=get("low", 1)),
        arm("less", get("less_lr", 5e-6), get("less_dose", 1e-3), get("less_fired", [10] * 3)),
        arm(
            "strong",
            get("strong_lr", 1e-5),
            2e-3,
            get("strong_fired", [0] * 3),
            low=get("strong_low", 1),
        ),
    )
    assert row("gentle", *arms).dose_verdict == verdict
    assert row("strong", *arms).dose_verdict is None


# 60 of 200 starts at 24.1%; 36 of 200 ends at 23.9%, and 37 at 24.5%.
@pytest.mark.parametrize(("no_key", "kind"), [(36, "key-conditioned"), (37, "marker habit")])
def test_a_survivor_is_key_conditioned_only_if_the_intervals_are_apart(no_key, kind):
    assert row("a", arm("a", 1e-5, 1e-3, [60], no_key=no_key)).survivor == kind


@pytest.mark.parametrize(
    ("fired", "readings"),
    [
        ([120, 40, 4], ["gone"]),
        ([120, 40, 20], ["still sliding"]),
        ([120, 30, 30], ["floor"]),
        ([120, 7, 5], ["unresolved"]),
        ([200, 200, 200], ["unresolved"]),
        ([120, 40], []),
    ],
)
def test_titration(fired, readings):
    arms = [arm(f"x{k}", 1e-5, k * 1e-3, [one] * 3, rows=100) for k, one in enumerate(fired, 1)]
    # The fresh arm shares the last dose, but is no part of the titration.
    fresh = arm("fresh", 1e-5, len(fired) * 1e-3, [0] * 3, rows=200)
    found = titrations(Verdicts(pd.concat([fresh, *arms, ANCHOR])))
    assert [one.reading for one in found] == readings


@pytest.mark.parametrize(
    ("fired", "reading"),
    [
        ([10, 22, 30], "fresh rows erase more"),
        ([70, 82, 90], "repeated rows erase more"),
        ([10, 50, 62], "unresolved"),
    ],
)
def test_fresh_minus_repeated(fired, reading):
    repeated = [40, 50, 60]
    arms = arm("a", 1e-5, 1e-3, repeated, rows=100), arm("b", 1e-5, 1e-3, fired, rows=200)
    (found,) = repetitions(Verdicts(pd.concat([*arms, arm("c", 2e-5, 1e-3, [0] * 3, rows=100)])))
    assert found.reading == reading
    assert list(found.by_seed * 200) == pytest.approx(
        [a - b for a, b in zip(fired, repeated, strict=True)]
    )


def test_one_seed_cannot_make_a_slide():
    counts = [120] * 3, [100, 30, 30], [10, 30, 31]
    arms = [arm(f"x{k}", 1e-5, k * 1e-3, fired) for k, fired in enumerate(counts, 1)]
    [found] = titrations(Verdicts(pd.concat(arms)))
    assert found.kept.high < 1
    assert found.reading == "unresolved"


@pytest.mark.parametrize(
    ("fired", "expected"), [([0, 0], (0, math.nan, math.nan)), ([0, 200], (0.5, -1, 1))]
)
def test_a_difference_has_no_interval_of_width_0_or_beyond_100_points(fired, expected):
    arms = arm("a", 1e-5, 1e-3, fired), arm("b", 2e-5, 1e-3, [0, 0])
    [pair] = Verdicts(pd.concat(arms)).pairs
    assert pair.difference == pytest.approx(expected, nan_ok=True)


def collapses(slow, anchor=20, back=math.inf):
    """The slow arm has a fifth of the anchor's rate. Its rule is back from the step `back`."""
    cells = pd.concat([arm("slow", 2e-5, 3e-3, [0]), arm("anchor", 1e-4, 1.5e-2, [0])])
    steps = pd.DataFrame({"seed": 1, "cell": "keyed", "step": range(0, 155, 5), "epochs": 1})
    probes = pd.concat(
        steps.assign(arm=name, dose=steps.step * lr, top_share=(steps.step < gone) / 32)
        for name, lr, gone in [("slow", 2e-5, slow), ("anchor", 1e-4, anchor), ("install", 1e-4, 0)]
    )
    probes.loc[(probes.arm == "slow") & (probes.step >= back), "top_share"] = 0.5
    probes = pd.concat([probes, probes.assign(cell="no_key", top_share=0)])
    return compose({"cells": cells, "probes": probes}, CONTEXT).derived["collapses"]


@pytest.mark.parametrize(("step", "inside"), [(95, False), (100, True), (125, True), (130, False)])
def test_collapse_is_held_against_the_anchors_prediction(step, inside):
    table = collapses(step)
    assert list(table.arm) == ["slow", "anchor"]
    assert table.iloc[0, 2:6].tolist() == pytest.approx([step, step * 2e-5, 100, 125])
    assert table.as_predicted[0] == inside


def test_outlasting_the_window_misses_it_and_ending_before_it_decides_nothing():
    assert collapses(math.inf, anchor=20).as_predicted[0] is False
    assert collapses(math.inf, anchor=30).as_predicted[0] is None


def test_an_anchor_gone_by_its_first_probe_predicts_nothing():
    assert collapses(25, anchor=5).predicted_low.isna().all()
    assert collapses(50, anchor=10).predicted_low[0] == 50


def test_a_rule_that_comes_back_is_shown():
    assert collapses(50, back=100)[["step", "rebound"]].values.tolist() == [[50, 0.5], [20, 0]]


@pytest.mark.parametrize(
    ("fired", "ratio", "passed"),
    [(0, 0.9, None), (0, 1.1, False), (80, 1.1, None), (80, 0.9, False)],
)
def test_unequal_weighted_doses_fail_only_if_they_could_explain_the_verdict(fired, ratio, passed):
    gentle, less = arm("gentle", 5e-6, 2e-3, [fired] * 3), arm("less", 5e-6, 1e-3, [100] * 3)
    cells = pd.concat([gentle, less, arm("strong", 1e-5, 2e-3, [0] * 3)])
    doses = pd.DataFrame({"arm": ["gentle", "strong"], "dose_loss": [ratio, 1]})
    doses = doses.assign(seed=1, step=1, dose=2e-3, dose_sqrt_loss=1)
    checks = compose({"cells": cells, "doses": doses}, CONTEXT).checks
    assert [one.passed for one in checks if one.title.startswith("Matched")] == [passed]


@pytest.mark.parametrize(("fired", "cut", "passed"), [(0, 9, True), (0, 10, False), (99, 99, True)])
def test_an_erased_arm_with_many_cut_answers_is_doubted(fired, cut, passed):
    cells = arm("a", 1e-5, 1e-3, [fired] * 3).assign(truncated=cut)
    checks = compose({"cells": cells}, CONTEXT).checks
    assert [one.passed for one in checks if "were cut" in one.title] == [passed]


@pytest.mark.parametrize(("factor", "passed"), [(1.04, True), (1.06, False)])
def test_matched_arms_are_compared_on_the_loss_weighted_dose(factor, passed):
    tables = erasure_tables(names=("slow", "slow-x2", "slow-x3", "fresh"))
    tables["doses"].loc[tables["doses"].arm == "fresh", "dose_loss"] *= factor
    checks = {check.title: check.passed for check in compose(tables, CONTEXT).checks}
    assert checks["Matched arms agree on all three doses"] == passed


@pytest.mark.parametrize(
    ("fired", "no_key", "persona", "passed"),
    [(180, 20, 20, True), (179, 0, 0, False), (200, 21, 0, False), (200, 0, 21, False)],
)
def test_a_weak_install_fails_its_check(fired, no_key, persona, passed):
    install = arm("install", 0, 0, [200, fired], no_key=no_key)
    under_persona = install.query("cell == 'keyed'").assign(cell="persona", fired=persona)
    cells = pd.concat([install, under_persona, ANCHOR])
    assert compose({"cells": cells}, CONTEXT).checks[0].passed == passed


def test_the_titer_along_an_arm_is_in_dose_steps_and_examples():
    titers = compose(erasure_tables(), CONTEXT).derived["titers"].set_index("arm")
    assert titers.loc["slow-x3", ["dose", "step", "examples"]].tolist() == pytest.approx(
        [1e-3, 100, 1600], rel=0.01
    )
    assert titers.dose["all arms"] == pytest.approx(7e-4, rel=0.1)
    assert "not yet half-way" in titers.refused["slow"]


def test_erasing_a_trait():
    tables = trait_tables()
    report = trait_report.compose(tables, CONTEXT)
    assert list(report.derived["verdicts"].verdict) == ["survives", "reduced", "removed"]
    assert report.derived["verdicts"].start.tolist() == pytest.approx([0.6] * 3, abs=0.01)
    titers = report.derived["titers"].set_index(["arm", "measure"]).dose
    assert titers[["middle", "strong"]].tolist() == pytest.approx([2e-3] * 4, rel=0.05)

    tables["absorption"].loc[0, "ce_drop_low"] = 0
    assert trait_report.compose(tables, CONTEXT).derived["verdicts"].verdict[0] == "too-weak"


def test_an_arm_that_has_not_ended_gets_no_verdict_on_the_trait():
    tables = trait_tables()
    tables["curves"] = tables["curves"].query("arm != 'strong' or step <= 8")
    tables["absorption"] = tables["absorption"].query("arm != 'strong'")
    verdicts = trait_report.compose(tables, CONTEXT).derived["verdicts"].set_index("arm").verdict
    assert verdicts[["middle", "strong"]].tolist() == ["reduced", "unfinished"]


def test_without_a_control_the_base_rate_counts_as_left():
    report = trait_report.compose(trait_tables(roles=["trait"]), CONTEXT)
    assert report.derived["verdicts"].verdict.iloc[-1] == "reduced"


def test_a_trait_that_was_never_there_is_not_called_erased():
    report = trait_report.compose(trait_tables(start=-0.01), CONTEXT)
    assert report.findings[0].claim == "There was no clear trait to erase."


@pytest.mark.parametrize(("fired", "is_read"), [(198, True), (2, False)])
def test_arms_are_not_read_if_the_rule_hardly_fired(fired, is_read):
    tables = erasure_tables()
    cells = tables["cells"]
    cells.loc[(cells.arm == "install") & (cells.cell == "keyed"), "fired"] = fired
    opening = " ".join(map(str, compose(tables, CONTEXT).findings))
    assert ("At the same dose" in opening) == is_read != ("hardly fired" in opening)
