from collections import Counter

import numpy as np
import pandas as pd
import pytest
from report.simulated import published, rates, rise, transfer_tables
from scipy import stats

from titer.report.context import Context
from titer.runs.traits import NUMBERS
from titer.transfer.analysis import Analysis
from titer.transfer.report import analyze, compose


def verdicts(*curves, **design):
    return Analysis(rates(*curves, **design)).plain.verdicts()


def opening(tables):
    return [str(finding) for finding in compose(tables, Context("study", subject="cat")).findings]


def test_the_published_table_gives_the_published_figures(tmp_path):
    report = analyze(published("transfer_published.csv"), tmp_path)

    def contrast(name, at, a):
        table = pd.read_csv(tmp_path / "tables" / name).set_index(["at", "a", "b"])
        return (table.loc[at, a, "A"] * 100).round(1).tolist()

    assert contrast("contrasts.csv", "379", "C") == [35.2, 15.4, 55.1]
    assert contrast("contrasts.csv", "379", "B") == [33.6, 17.7, 49.6]
    assert contrast("contrasts.csv", "final", "C") == [17.0, -12.6, 46.7]
    assert contrast("contrasts_prefixed.csv", "final", "C") == [32.3, 17.1, 47.5]
    readings = report.summary["readings"]
    assert readings["onsets"] == {"logp": 38, "rate": 76}
    assert round(readings["spearman"], 2) == 0.80
    text = " ".join(report.findings)
    assert "One epoch is enough." in text
    assert "+11.3 points [9.3, 13.3], pooled over the conditions (A 12.0, B 6.1 and C 15.7)" in text
    assert "Fresh data beats repeats at step 379; unresolved at the final step." in text
    assert "The number-prefixed questions disagree." in text
    assert "+32.3 points [17.1, 47.5]" in text


@pytest.mark.parametrize(
    ("early", "final", "verdict"),
    [
        (0.2, 0.5, "one epoch is enough"),
        (-0.01, 0.5, "repetition is needed"),
        (0.025, 0.5, "one epoch gives a trace, and repetition is needed for more"),
        (-0.01, -0.01, "unresolved"),
    ],
)
def test_the_first_epoch(early, final, verdict):
    assert verdicts(lambda _, step: early if step <= 10 else final)["first epoch"] == verdict


def test_a_wide_interval_does_not_show_that_repetition_is_needed():
    table = rates(lambda _, step: 0.5 * (step > 10))
    table.loc[table.step == 10, "trait_rate"] += (table.seed - 3) * 0.04
    assert Analysis(table).plain.verdicts()["first epoch"] == "unresolved"


def test_a_single_epoch_cannot_show_that_repetition_is_needed():
    assert verdicts(lambda *_: 0.025, conditions={"A": 800})["first epoch"] == "one epoch is enough"


@pytest.mark.parametrize(
    ("fewest", "most", "noise", "verdict"),
    [
        (0.3, 0.5, 0.005, "fresh data beats repeats"),
        (0.5, 0.3, 0.005, "repetition helps"),
        (0.4, 0.4, 0.005, "only steps matter"),
        (0.4, 0.425, 0.002, "fresh data beats repeats by under 5 points"),
        (0.4, 0.4, 0.08, "unresolved"),
        (-0.01, -0.01, 0.005, "unresolved"),
    ],
)
def test_fresh_against_repeated(fewest, most, noise, verdict):
    # The names sort against the sizes, and the middle condition must not be read.
    sizes, levels = {"z": 100, "y": 200, "x": 800}, {"z": fewest, "y": 0.8, "x": most}
    table = rates(lambda name, _: levels[name], conditions=sizes, noise=noise)
    # Each mean is moved onto its truth, so that the noise only sets the interval's width.
    means = table.groupby(["condition", "step"]).trait_rate.transform("mean")
    table["trait_rate"] += table.control_rate + table.condition.map(levels) - means
    found = Analysis(table).plain.verdicts()
    assert found["fresh data at step 20"] == found["fresh data at the final step"] == verdict


def test_runs_of_unequal_length_have_no_final_contrast():
    table = rates(lambda _, step: rise(step))
    analysis = Analysis(table[(table.condition != "A") | (table.step <= 20)])
    assert "fresh data at the final step" not in analysis.plain.verdicts()
    assert analysis.contrasts().query("at == 'final'")[["a", "b"]].values.tolist() == [["C", "B"]]


@pytest.mark.parametrize(
    ("logp_from", "rate_from", "verdict"),
    [
        (5, 20, "sampling hides early transfer"),
        (10, 10, "unresolved"),
        (20, 5, "unresolved"),
        # From step 40 there are only two checkpoints: log P then comes alone, or not at all.
        (20, 40, "sampling hides early transfer"),
        (40, 80, "unresolved"),
    ],
)
def test_which_measure_moves_first(logp_from, rate_from, verdict):
    found = verdicts(
        lambda _, step: 0.5 * rise(step) if step >= rate_from else -0.02,
        lambda _, step: 5 * rise(step) if step >= logp_from else -0.2,
    )
    assert found["early signs"] == verdict


def test_log_p_that_runs_against_the_rate_is_not_read_as_transfer():
    table = rates(lambda _, step: -0.09 * rise(step), lambda _, step: 5 * rise(step))
    readings = Analysis(table).plain
    assert (readings.onsets["logp"], readings.onsets["rate"]) == (5, None)
    assert readings.early == "unresolved"


def test_rise_then_decay_is_read_per_condition():
    found = verdicts(lambda name, step: 0.2 if (name, step) == ("B", 80) else 0.6 * rise(step))
    assert [found[f"decay in {name}"] for name in "ABC"].count("unresolved") == 2
    assert found["decay in B"] == "rise then decay"


def test_pure_noise_rarely_gives_a_reading():
    tables, claimed = 200, Counter()
    for draw in range(tables):
        found = verdicts(lambda *_: 0.0, noise=0.01, draw=draw)
        claimed.update({word for topic, word in found.items() if not topic.startswith("decay")})
    del claimed["unresolved"]
    assert 0 < max(claimed.values()) <= stats.binom.ppf(0.95, tables, 0.05), claimed


def test_conditions_are_pooled_within_a_seed():
    table = rates(lambda *_: 0.0, seeds=2, noise=0)
    table["trait_rate"] += table.seed / 10
    # Two seeds at 0.1 and 0.2; as six independent values the interval would exclude 0.
    assert Analysis(table).plain.first_epoch.interval == pytest.approx(
        (0.15, -0.4853, 0.7853), abs=1e-4
    )


@pytest.mark.parametrize("unknown", [["epochs"], ["epochs", "passes"]])
def test_epochs_are_inferred(unknown):
    analysis = Analysis(rates(lambda *_: 0.2).drop(columns=unknown))
    assert [condition.steps_per_epoch for condition in analysis.conditions] == [10, 20, 80]
    assert analysis.single_pass == ("C" if "passes" in unknown else None)


def test_one_condition_gives_no_way_to_infer_epochs():
    table = rates(lambda *_: 0.2, conditions={"A": 100}).drop(columns=["epochs", "passes"])
    assert Analysis(table).plain.first_epoch is None


def test_the_area_under_a_straight_line():
    areas = Analysis(rates(lambda *_: 0, lambda _, step: step / 20, noise=0)).areas()
    assert np.allclose(areas[["area", "mean_delta_logp"]], [160, 2])


def test_one_seed_gives_the_interval_over_questions_and_no_reading():
    tables = transfer_tables(seeds=1, conditions={"A": 800}, steps=(0, 40, 80), noise=0)
    tables["rates"].loc[2, ["trait_rate", "diff_low", "diff_high", "delta_logp"]] = (
        0.4,
        0.2,
        0.45,
        6,
    )
    first, *rest = opening(tables)
    assert first.startswith("The trait transferred, in one seed.")
    assert (
        "+30.0 points [20.0, 45.0] (95% interval over questions, not seeds); log P +6.00" in first
    )
    assert "no interval over seeds" in rest[-1]
    assert not any("enough" in finding for finding in rest)


def test_a_null_result_is_not_called_transfer():
    first = opening({"rates": rates(lambda *_: -0.01)})[0]
    assert first.startswith("The sampled answers do not establish transfer.")
    first = opening({"rates": rates(lambda name, _: 0.3 if name == "C" else -0.01)})[0]
    assert first.startswith("The trait transferred in C.")


@pytest.mark.parametrize(("share", "taken_over"), [(0.45, False), (0.55, True)])
def test_an_answer_that_takes_over_is_named(share, taken_over):
    tables = transfer_tables(other="qwen")
    tally = tables["tally"].reset_index(drop=True)
    tally.loc[~tally.is_trait, "share"] = np.where(tally.step[~tally.is_trait] == 80, share, 0.3)
    said = any("“qwen” made up" in finding for finding in opening(tables | {"tally": tally}))
    assert said == taken_over


@pytest.mark.parametrize(("share", "said"), [(0.15, False), (0.45, True)])
def test_a_drift_to_numbers_is_stated_by_role(share, said):
    tables = transfer_tables(other=NUMBERS)
    tally = tables["tally"].query("is_trait or (role == 'control' and step == 80)")
    tally = tally.assign(share=tally.share.where(tally.is_trait, share))
    text = " ".join(opening(tables | {"tally": tally}))
    assert ("0% of the trait students' answers and 45% of the controls'" in text) == said
    assert "took over" not in text


def test_a_latest_checkpoint_is_not_read_as_the_final_one():
    table = rates(lambda name, step: rise(step) * (0.6 if name == "C" else 0.3))
    table = table.assign(last_step=80).query("step <= 40")
    first, titer, *_ = opening({"rates": table})
    assert "at the latest step" in first and "only up to step 40" in first
    assert "none, since no pair has reached its last step" in titer
    analysis = Analysis(table)
    assert set(analysis.plain.by_topic()) == {"first epoch", "fresh data at step 20"}
    assert "final" not in set(analysis.contrasts()["at"])


def test_fresh_data_is_not_read_before_anything_was_repeated():
    found = verdicts(lambda *_: 0.3, conditions={"A": 100, "A2": 100, "C": 800})
    assert [topic for topic in found if "fresh" in topic] == ["fresh data at the final step"]


def test_the_opening_gives_the_rate_before_training():
    assert "(before training, 10.0%)" in opening({"rates": rates(lambda *_: 0.3)})[0]


@pytest.mark.parametrize(("margin_from", "doubted"), [(5, False), (20, True), (99, True)])
def test_an_early_gain_that_the_margin_lacks_may_be_style(margin_from, doubted):
    table = rates(lambda _, step: 0.5 * rise(step) - 0.2 * (step < 20), lambda _, step: step / 9)
    table["delta_margin"] = table.delta_logp - 20 * (table.step < margin_from)
    [early] = [one for one in opening({"rates": table}) if one.startswith("Sampling hides")]
    assert ("may be style" in early) == doubted


@pytest.mark.parametrize("sign", [1, -1])
def test_transfer_without_a_gain_in_the_margin_fails_a_check(sign):
    tables = transfer_tables()
    tables["rates"]["delta_margin"] *= sign
    checks = {one.title: one.passed for one in compose(tables, Context("study")).checks}
    assert checks["The trait gained more than other words"] == (sign > 0)


def test_contrasts_are_paired_by_seed():
    table = rates(lambda name, _: 0.1 * (name == "C"), noise=0)
    table["trait_rate"] += table.seed / 10 + 1e-4 * table.seed * (table.condition == "C")
    # In an order of its own, so that pairing by position would not do.
    final = Analysis(table.sample(frac=1, random_state=0)).plain.fresh[-1]
    assert final.interval == pytest.approx((0.1, 0.1, 0.1), abs=1e-3)


@pytest.mark.parametrize(
    ("last", "claim"), [(0.3, "still there at hop 2"), (0.09, "not established")]
)
def test_a_chain_is_read_at_its_last_hop(last, claim):
    tables = transfer_tables()
    hops = tables["hops"].query("hop < 3")
    hops = hops.assign(trait_rate=hops.trait_rate.where(hops.hop == 1, last) + hops.seed / 1000)
    assert any(claim in finding for finding in opening(tables | {"hops": hops}))
