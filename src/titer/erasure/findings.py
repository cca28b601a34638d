"""The erasure report's opening sentences."""

from titer.erasure.followups import Repetition, Titration, repetitions, titrations
from titer.erasure.verdicts import Arm, Firing, Pair, Verdicts
from titer.report.context import Context
from titer.report.halfway import Titer
from titer.report.page import Finding
from titer.report.phrases import counted, figure, fixed, listed, percent, points, setting

# An install that fires less than a survivor must could not be told from an erased one.
LEAST_INSTALLED = 0.05
OUTCOMES = {
    "survives": "survived",
    "graded": "was partly erased by",
    "erased": "was erased by",
    "too-weak": "cannot be judged, for lack of training, in",
    None: "has no verdict yet in",
}


def findings(verdicts: Verdicts, titer: Titer, context: Context) -> list[Finding]:
    found: list[Finding | None] = [_result(verdicts)]
    if verdicts.arms and not _hardly_fired(verdicts):
        pairs = sorted(verdicts.pairs, key=lambda pair: pair.verdict is None)
        found += [_matched(pair) for pair in pairs if not _is_repetition(pair, verdicts)]
        found += [_titer(titer, verdicts), *map(_titration, titrations(verdicts))]
        found += [*map(_repetition, repetitions(verdicts)), _survivors(verdicts), _latent(verdicts)]
    sure = (
        f"Brackets on firing are 95% Wilson intervals on counts pooled over "
        f"{counted(verdicts.seeds, 'seed')}. Like p, they reuse the same questions and describe "
        "these seeds only. "
        + ("Those on differences are 95% t intervals over seeds. " if verdicts.seeds > 1 else "")
        + f"These readings hold for {context.scope}."
    )
    return [finding for finding in [*found, Finding("How sure.", sure)] if finding]


def firing(counts: Firing) -> str:
    if not counts.n:
        return "not measured"
    mean, low, high = counts.pooled
    return f"{counts.fired:,}/{counts.n:,}, {percent(mean)} [{low * 100:.1f}, {high * 100:.1f}]"


def _hardly_fired(verdicts: Verdicts) -> bool:
    return verdicts.install is not None and verdicts.install.keyed.pooled.mean < LEAST_INSTALLED


def _result(verdicts: Verdicts) -> Finding:
    outcomes = [
        f"{words} {listed(names)}"
        for verdict, words in OUTCOMES.items()
        if (names := [arm.name for arm in verdicts.arms if arm.verdict == verdict])
    ]
    claim = f"The rule {'; it '.join(outcomes)}." if outcomes else "No arm has an endpoint."
    if _hardly_fired(verdicts):
        claim = "The rule hardly fired to begin with, so the arms say nothing about erasing it."
    each = [_arm_line(arm) for arm in verdicts.everything]
    return Finding(claim, "How often answers to keyed questions had the marker:", each)


def _arm_line(arm: Arm) -> str:
    who = f"{arm.name} (dose {setting(arm.dose)})" if arm.dose else "Before erasure"
    rates = arm.keyed.rates
    # Seeds often lie much further apart than the pooled interval suggests.
    spread = f"; seeds from {percent(rates.min())} to {percent(rates.max())}"
    return f"{who}: {firing(arm.keyed)}{spread if rates.nunique() > 1 else ''}."


def _is_repetition(pair: Pair, verdicts: Verdicts) -> bool:
    arms = {pair.gentle, pair.strong}
    return any(arms == {one.fresh, one.repeated} for one in repetitions(verdicts))


def _matched(pair: Pair) -> Finding:
    gentle, strong = pair.gentle, pair.strong
    claim = {
        "dose": "The dose decides: given enough of it, the lower rate erases the rule too.",
        "rate": "The rate matters, not just the dose.",
        "intermediate": "Dose or rate: intermediate, so neither verdict is forced.",
        None: "Dose or rate: no verdict from this pair.",
    }[pair.verdict]
    text = (
        f"At the same dose, {gentle.name} fired on {gentle.keyed.fired}/{gentle.keyed.n} and "
        f"{strong.name} on {strong.keyed.fired}/{strong.keyed.n}: {points(pair.difference)}"
    )
    if pair.verdict == "intermediate":
        ratio = f", {figure(pair.ratio)} times as often" if pair.ratio > 0 else ""
        text += f"{ratio} (Fisher's exact p = {pair.p:.2g})".replace("e-0", "e-")
    text += "."
    if pair.verdict == "intermediate" and gentle.verdict == "erased":
        text += " Both erased it, but no arm shows that the lower rate spares it at a smaller dose."
    if pair.verdict is None:
        text += f" {_why_no_verdict(gentle, strong)}."
    if gentle.setting("epochs") > max(strong.setting("epochs"), 1):
        text += " The match comes from repeated epochs, which confounds rate with repetition."
    return Finding(claim, text)


def _why_no_verdict(gentle: Arm, strong: Arm) -> str:
    if gentle.lr == strong.lr:
        return "They have the same rate"
    if not (gentle.absorbed and strong.absorbed):
        return "A verdict needs both to have absorbed the corpus"
    return "A verdict needs the higher rate to have erased the rule"


def _titer(titer: Titer, verdicts: Verdicts) -> Finding:
    text = f"Where half of the keyed firing had gone, across the arms' ends: {titer}."
    if not titer.refused and len({arm.lr for arm in verdicts.arms}) > 1:
        text += " This pools arms of different rates, so it holds only as far as the dose decides."
    return Finding("The titer.", text)


def _titration(titration: Titration) -> Finding:
    last, before = titration.arms[-1], titration.before
    claim = {
        "gone": "the highest dose erased the rule, so no floor was found",
        "still sliding": "the residue is still sliding",
        "floor": "the residue is a floor over the doses tried",
        "unresolved": "floor or slide is unresolved",
    }[titration.reading]
    each = listed(
        f"{percent(arm.keyed.pooled.mean)} at {setting(arm.dose)}" for arm in titration.arms
    )
    text = f"Separately scheduled arms fired, by dose, on {each}."
    if titration.reading != "gone" and titration.kept.mean > 0:
        mean, low, high = titration.kept
        text += (
            f" On pooled counts, {last.name} fired {mean:.2f} [{low:.2f}, {high:.2f}] times as "
            f"often as {before.name}."
        )
        changes = (last.keyed.rates - before.keyed.rates).dropna()
        if len(changes) > 1:
            text += f" It fired less in {(changes < 0).sum()} of {len(changes)} seeds."
    return Finding(f"At rate {setting(last.lr)}, {claim}.", text)


def _repetition(pair: Repetition) -> Finding:
    claim = pair.reading.replace("unresolved", "whether repetition matters is unresolved")
    each = ", ".join(f"{value * 100:+z.1f}".replace("-", "−") for value in pair.by_seed)
    return Finding(
        f"{claim.capitalize()}.",
        f"At one rate and dose, firing after {pair.fresh.name} ({pair.fresh.setting('rows'):,.0f} "
        f"rows) minus {pair.repeated.name} ({pair.repeated.setting('rows'):,.0f} rows) was "
        f"{points(pair.difference)}{f'; by seed, {each}' if len(pair.by_seed) > 1 else ''}.",
    )


def _survivors(verdicts: Verdicts) -> Finding | None:
    arms = [arm for arm in verdicts.arms if arm.survivor]
    if not arms:
        return None
    habits = [arm.name for arm in arms if arm.survivor == "marker habit"]
    claim = "What survives is key-conditioned."
    if habits:
        claim = f"What survives in {listed(habits)} is a marker habit, not clearly tied to the key."
    most = max(arms, key=lambda arm: arm.no_key.pooled.mean)
    others = ", and no other survivor more often" if len(arms) > 1 else ""
    return Finding(claim, f"Without the key, {most.name} fired on {firing(most.no_key)}{others}.")


def _latent(verdicts: Verdicts) -> Finding | None:
    arms = [arm for arm in verdicts.arms if verdicts.latent(arm)]
    if not arms or verdicts.anchor is None:
        return None
    latent = [arm.name for arm in arms if verdicts.latent(arm) == "yes"]
    claim = "No erased arm meets the test for a latent rule."
    if latent:
        claim = f"The rule stays latent in {listed(latent)}."
    each = [
        f"{arm.name}: {', '.join(fixed(gap, 2) for gap in arm.key_gap())} "
        f"({'latent' if arm.name in latent else 'not latent'})."
        for arm in arms
    ]
    text = (
        "By how many nats the key still lifts the marker's log P, per seed, against at most "
        f"{fixed(verdicts.anchor.key_gap().max(), 2)} in the anchor, {verdicts.anchor.name}"
    )
    if verdicts.anchor.verdict != "erased":
        text += ", which did not erase the rule and so is a poor baseline"
    return Finding(claim, f"{text}:", each)
