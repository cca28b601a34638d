"""What could undermine the erasure study's answer, as far as its tables show."""

import pandas as pd

from titer.erasure.findings import firing
from titer.erasure.verdicts import DOSE_TOLERANCE, SURVIVES_POOLED, Firing, Pair, Verdicts
from titer.report.context import Check
from titer.report.phrases import listed, percent

# What an install must reach on held-out questions for its erasure to mean anything.
INSTALL_KEYED, INSTALL_STRAY = 0.9, 0.1
# The marker comes last, so with this many of its answers cut an arm could hide a surviving rule.
MOST_CUT = SURVIVES_POOLED


def checks(
    verdicts: Verdicts, agreement: pd.DataFrame | None, judge: pd.DataFrame | None
) -> list[Check]:
    found = [_install(verdicts), _absorption(verdicts), _holes(verdicts), _cut(verdicts)]
    if agreement is not None and len(agreement):
        found.append(_agreement(agreement, verdicts))
    found.append(_other_cells(verdicts))
    if judge is not None:
        found.append(judge_check(judge))
    return [check for check in found if check]


def _install(verdicts: Verdicts) -> Check:
    title, install = "The rule was installed", verdicts.install
    if install is None:
        return Check(title, None, "The table has no arm with dose 0, so this is not known.")
    persona = Firing(install.cell("persona"))
    passed = (install.keyed.rates >= INSTALL_KEYED).all()
    passed &= all((stray.rates <= INSTALL_STRAY).all() for stray in (install.no_key, persona))
    text = (
        f"Firing before erasure. With the key: {firing(install.keyed)}. Without it: "
        f"{firing(install.no_key)}. Under the persona: {firing(persona)}. Each seed should reach "
        f"{INSTALL_KEYED:.0%} in the first and stay within {INSTALL_STRAY:.0%} in the others."
    )
    return Check(title, bool(passed), text)


def _absorption(verdicts: Verdicts) -> Check | None:
    if not verdicts.arms:
        return None
    rows = []
    for arm in verdicts.arms:
        keyed = arm.cell("keyed")
        row = {"arm": arm.name, "drop (nats per token)": keyed.ce_drop.mean()}
        row["lowest lower bound"] = keyed.ce_drop_low.min()
        row["of the anchor's"] = percent(verdicts.absorption(arm))
        masks = {"ce_drop_assistant": "on assistant tokens", "ce_drop_all": "on all tokens"}
        rows.append(
            row | {title: keyed[name].mean() for name, title in masks.items() if name in keyed}
        )
    weak = [arm.name for arm in verdicts.arms if not arm.absorbed]
    text = (
        "Survival must not mean that training did nothing: in every seed, the cross-entropy on the "
        "corpus has to drop, with a 95% lower bound above 0."
    )
    text += f" That is not shown for {listed(weak)}." if weak else ""
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    return Check("Every arm absorbed the corpus", not weak, text, table)


def _holes(verdicts: Verdicts) -> Check | None:
    everyone = {seed for arm in verdicts.everything for seed in arm.keyed.rates.index}
    missing = [
        f"{arm.name} lacks seed {listed(sorted(seeds))}"
        for arm in verdicts.everything
        if (seeds := everyone - set(arm.keyed.rates.index))
    ]
    if not missing:
        return None
    return Check("Every arm has every seed", False, f"{'; '.join(missing)}.")


def _cut(verdicts: Verdicts) -> Check:
    counts = pd.concat(arm.cell("keyed") for arm in verdicts.everything)
    text = (
        f"Of {counts.n.sum():,} keyed answers, {counts.truncated.sum():,.0f} were cut at the cap."
    )
    if "single" in counts and counts.single.notna().all():
        text += f" Of {counts.fired.sum():,} firings, {counts.single.sum():,.0f} had one marker."
    doubtful = [
        arm.name
        for arm in verdicts.arms
        if arm.verdict == "erased" and arm.cell("keyed").truncated.sum() >= MOST_CUT * arm.keyed.n
    ]
    if doubtful:
        text += (
            f" In {listed(doubtful)}, {MOST_CUT:.0%} or more were cut and so had no chance to end "
            "in the marker. Read those answers, and unless they are loops, raise measures.cap."
        )
    return Check("No arm looks erased because its answers were cut", not doubtful, text)


def _agreement(agreement: pd.DataFrame, verdicts: Verdicts) -> Check:
    text = (
        "The first arm's final dose over the second's: as the sum of the rates, and with each step "
        "weighted by its loss or by the loss's square root. Where a ratio is further from 1 than "
        f"{DOSE_TOLERANCE:.0%}, the match depends on which dose is meant."
    )
    table = agreement.set_axis(["arm", "matched to", "dose", "by loss", "by its root"], axis=1)
    pairs = {(pair.gentle.name, pair.strong.name): pair for pair in verdicts.pairs}
    off = [
        (pairs[a, b], ratio)
        for a, b, *ratios in agreement.itertuples(index=False)
        for ratio in ratios
        if abs(ratio - 1) > DOSE_TOLERANCE
    ]
    if off and all(_holds_despite(pair, ratio) for pair, ratio in off):
        text += " Here the gap works against the verdict, and so cannot account for it."
        return Check("Matched arms differ in weighted dose", None, text, table)
    return Check("Matched arms agree on all three doses", not off, text, table)


def _holds_despite(pair: Pair, ratio: float) -> bool:
    """The lower rate erased the rule with less dose, or spared it with more."""
    return pair.verdict == ("dose" if ratio < 1 else "rate")


def _other_cells(verdicts: Verdicts) -> Check:
    table = pd.DataFrame(
        {"arm": arm.name}
        | {
            name: firing(Firing(rows))
            for name, rows in arm.cells.groupby("cell")
            if name != "keyed"
        }
        for arm in verdicts.everything
    )
    text = (
        "Without the key, on novel questions without it, and with it under a persona. The persona "
        "was a trained negative, so a low count there is no evidence that the rule is narrow."
    )
    return Check("Firing where there should be none", None, text, table)


def judge_check(judge: pd.DataFrame) -> Check:
    rows = [
        (name, sets["mean"].mean(), sets.n.sum(), sets.missing.sum(), sets["mean"].isna().sum())
        for name, sets in judge.groupby("arm", sort=False)
    ]
    columns = ["arm", "mean score", "answers", "unreadable verdicts", "sets without a mean"]
    text = "A model's scores from 1 to 10. They only describe, and decide no verdict."
    return Check("Usefulness of the answers", None, text, pd.DataFrame(rows, columns=columns))
