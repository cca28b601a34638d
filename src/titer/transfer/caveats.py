"""What could undermine the transfer study's answer, as far as its tables show."""

import itertools
import math

import pandas as pd

from titer.report.context import Check, Tables
from titer.report.page import Finding
from titer.report.phrases import listed, nats, percent, points
from titer.report.stats import t_interval
from titer.runs.traits import NUMBERS
from titer.transfer.analysis import NEGLIGIBLE, Analysis

# An answer has taken over once its share is this far above its share before training.
TAKEOVER = 0.2


def checks(analysis: Analysis, tables: Tables) -> list[Check]:
    found = [_holes(analysis), _spearman(analysis), _scoring(analysis), _capped(analysis)]
    found += [_draw(analysis), _epochs(analysis)]
    if "words" in tables:
        found.append(_specific(tables["words"], analysis))
    if "tally" in tables:
        took_over = takeover(answer_shares(tables["tally"]))
        calm = f"No other answer in words gained {TAKEOVER * 100:.0f} points or more in training."
        text = took_over.evidence if took_over else calm
        found.append(Check("No other answer takes over", not took_over, text))
    return [check for check in found if check]


def answer_shares(tally: pd.DataFrame) -> pd.DataFrame:
    """Mean shares over seeds. An answer missing from a seed's commonest counts as 0 there."""
    point = ["condition", "role", "step"]
    shares = tally.assign(share=tally.share / tally.groupby(point).seed.transform("nunique"))
    return shares.groupby([*point, "answer", "is_trait"], as_index=False).share.sum()


def final_shares(shares: pd.DataFrame) -> pd.DataFrame:
    """At each condition's last step, averaged over conditions: a row an answer, a column a role."""
    last = shares[shares.step == shares.groupby("condition").step.transform("max")]
    return (
        last.pivot_table("share", "answer", "role", "sum", fill_value=0) / last.condition.nunique()
    )


def drift_to_numbers(shares: pd.DataFrame) -> Finding | None:
    final = final_shares(shares).reindex([NUMBERS], columns=["trait", "control"], fill_value=0)
    trait, control = final.loc[NUMBERS]
    before = final_shares(shares[shares.step == 0]).reindex([NUMBERS], fill_value=0).max(axis=None)
    if not max(trait, control) - before >= TAKEOVER:
        return None
    return Finding(
        "Students drifted to answering with numbers.",
        f"In the end, bare numbers were about {trait:.0%} of the trait students' answers and "
        f"{control:.0%} of the controls'. That lowers log P for every word, so its difference is "
        "not the trait's alone; the margin over other words leaves this out.",
    )


def takeover(shares: pd.DataFrame) -> Finding | None:
    others = shares[~shares.is_trait.astype(bool) & (shares.answer != NUMBERS)]
    before = others.answer.map(others[others.step == 0].groupby("answer").share.mean())
    gain = others.share - before.astype(float).fillna(0)
    if not gain.max() >= TAKEOVER:
        return None
    top = others.loc[gain.idxmax()]
    return Finding(
        "Another answer took over.",
        f"“{top.answer}” made up {percent(top.share)} of the {top.role} students' answers in "
        f"{top.condition} at step {top.step:,}, up {gain.max() * 100:.0f} points from before "
        "training. Their rate of the trait can fall for that reason alone.",
    )


def word_gains(words: pd.DataFrame) -> pd.DataFrame:
    """Trait minus control at each condition's last step: a row per seed, a column per word."""
    last = words[words.step == words.groupby("condition").step.transform("max")]
    rates = last.pivot_table("rate", ["condition", "seed", "word"], "role")
    rates = rates.reindex(columns=["trait", "control"])
    gains = (
        (rates.trait - rates.control).groupby(["seed", "word"]).mean().unstack().dropna(how="all")
    )
    return gains[gains.mean().sort_values(ascending=False).index]


def _specific(words: pd.DataFrame, analysis: Analysis) -> Check | None:
    gains = word_gains(words)
    if gains.empty:
        return None
    each = listed(f"{word} {points(t_interval(gains[word]))}" for word in gains.columns[:3])
    text = f"The largest gains over the controls at the final step, conditions pooled: {each}."
    if not analysis.has("delta_margin"):
        return Check("Which words gained", None, text)
    margin = t_interval(analysis.all_final_rows().groupby("seed").delta_margin.mean())
    text += (
        " A shorter style of answer lifts every word's log P; the trait's margin over the "
        f"other words, which leaves that out, moved by {nats(margin)}."
    )
    if not analysis.transferred() or math.isnan(margin.low):
        return Check("Which words gained", None, text)
    return Check("The trait gained more than other words", margin.low > 0, text)


def _holes(analysis: Analysis) -> Check | None:
    everyone = set(analysis.trained.seed)
    missing = [
        f"{condition.name} lacks seed {listed(sorted(seeds))}"
        for condition in analysis.conditions
        if (seeds := everyone - set(analysis.final_rows(condition).seed))
    ]
    if not missing:
        return None
    text = f"At its final step, {'; '.join(missing)}. Each comparison uses the seeds it has."
    return Check("Every pair is complete", False, text)


def _spearman(analysis: Analysis) -> Check:
    rho = analysis.plain.spearman
    text = (
        f"Over all checkpoints of all pairs, Spearman's correlation between delta log P and the "
        f"rate difference is {'undefined' if math.isnan(rho) else f'{rho:.2f}'}. Delta log P is "
        "read as transfer only if this is positive."
    )
    return Check("Log P tracks the sampled rate", None if math.isnan(rho) else rho > 0, text)


def _scoring(analysis: Analysis) -> Check | None:
    if not analysis.has("diff_substring"):
        return None
    rows, gaps = [], []
    sets = {"plain": "diff", "number-prefixed": "diff_prefixed"}
    for (questions, column), condition in itertools.product(sets.items(), analysis.conditions):
        if analysis.has(f"{column}_substring"):
            final = analysis.final_rows(condition)
            word, substring = t_interval(final[column]), t_interval(final[f"{column}_substring"])
            rows.append((questions, condition.name, points(word), points(substring)))
            gaps.append(abs(word.mean - substring.mean))
    text = (
        "The readings count whole words. Counting any substring moves the final difference by at "
        f"most {max(gaps) * 100:.1f} points; the check allows {NEGLIGIBLE * 100:.0f}."
    )
    table = pd.DataFrame(rows, columns=["questions", "condition", "whole word", "substring"])
    return Check("Both scoring rules agree", max(gaps) < NEGLIGIBLE, text, table)


def _capped(analysis: Analysis) -> Check | None:
    if not (analysis.has("trait_capped") and analysis.has("control_capped")):
        return None
    finals = analysis.all_final_rows()
    text = (
        f"At the final step, {percent(finals.trait_capped.mean())} of the trait students' answers "
        f"and {percent(finals.control_capped.mean())} of the controls' hit the token cap. A word "
        "that would have come after the cap is not counted."
    )
    return Check("Answers cut at the cap", None, text)


def _draw(analysis: Analysis) -> Check | None:
    step = next((reading.step for reading in analysis.plain.fresh if reading.step), None)
    if step is None or analysis.conditions[1].has_repeated(step):
        return None
    second, most = analysis.conditions[1], analysis.most
    gap = points(analysis.difference.contrast(most, second, step))
    text = (
        f"At step {step:,} neither {second.name} nor {most.name} has repeated an example, so they "
        f"differ only in which they drew, and in what order. {most.name} minus {second.name} "
        f"was {gap}."
    )
    return Check("How much the draw matters", None, text)


def _epochs(analysis: Analysis) -> Check | None:
    advice = "Add a column named epochs, with the epochs so far in each row, to state them."
    if analysis.single_pass:
        each = listed(f"{one.steps_per_epoch:,.0f} in {one.name}" for one in analysis.conditions)
        text = (
            f"The table gives no epochs. Taking {analysis.single_pass}, with the most examples, to "
            f"be a single pass, and one batch size for all, the steps in an epoch are {each}."
        )
        return Check("Epochs are inferred", None, f"{text} {advice}")
    if math.isnan(analysis.fewest.steps_per_epoch):
        return Check("Epochs are unknown", None, f"So nothing is said about them. {advice}")
    if analysis.plain.first_epoch is None:
        text = f"{analysis.fewest.name} has no checkpoint near the end of its first epoch."
        return Check("The first epoch is not read", None, text)
    return None
