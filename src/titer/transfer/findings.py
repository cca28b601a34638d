"""The transfer report's opening sentences."""

import math

import pandas as pd

from titer.report.context import Context
from titer.report.halfway import Titer, titer_sentences
from titer.report.page import Finding
from titer.report.phrases import counted, fixed, listed, nats, percent, points
from titer.report.stats import t_interval
from titer.transfer.analysis import (
    HIDDEN,
    UNRESOLVED,
    Analysis,
    hop_differences,
)
from titer.transfer.curves import Condition, same_point


def findings(
    analysis: Analysis,
    titers: dict[tuple[str, str], Titer],
    hops: pd.DataFrame | None,
    context: Context,
) -> list[Finding]:
    found: list[Finding | None] = [_result(analysis, context.subject)]
    if hops is not None:
        found.append(_chain(hops))
    found.append(_titer(analysis, titers))
    if analysis.seeds > 1:
        found += [_epochs(analysis), _fresh(analysis), _early(analysis), _decay(analysis)]
        found.append(_disagreement(analysis))
    return [finding for finding in found if finding]


def scope(analysis: Analysis, context: Context) -> Finding:
    if analysis.seeds > 1:
        sure = f"Brackets are 95% t intervals over {analysis.seeds} seeds, paired within a seed."
    else:
        sure = (
            "With one seed there is no interval over seeds: another seed may differ, and the "
            "questions about epochs, fresh data and early signs stay unresolved."
        )
    return Finding("How sure.", f"{sure} These readings hold for {context.scope}.")


def _result(analysis: Analysis, subject: str) -> Finding:
    conditions, above = analysis.conditions, analysis.transferred()
    if above:
        claim = "The trait transferred"
        if len(above) < len(conditions):
            claim += f" in {listed(one.name for one in above)}"
        elif len(conditions) > 1:
            claim += " in every condition"
        in_one_seed = all(len(analysis.final_rows(one)) == 1 for one in above)
        claim += ", in one seed." if in_one_seed else "."
    elif all(math.isnan(analysis.final_difference(one).low) for one in conditions):
        cause = "One seed gives" if analysis.seeds == 1 else "Seeds that tie, or stand alone, give"
        claim = f"{cause} no interval, so transfer is neither shown nor ruled out."
    else:
        claim = "The sampled answers do not establish transfer."
    when = "final" if all(one.ended for one in conditions) else "latest"
    text = f"How often trait students named {subject} at the {when} step, against their controls"
    # Beside it, a reader sees whether the students rose or the controls fell.
    before = analysis.rates.control_rate[analysis.rates.step == 0]
    text += f" (before training, {percent(before.mean())}):" if len(before) else ":"
    return Finding(claim, text, [_final(analysis, condition) for condition in conditions])


def _final(analysis: Analysis, condition: Condition) -> str:
    rows, difference = analysis.final_rows(condition), analysis.final_difference(condition)
    trait, control = percent(rows.trait_rate.mean()), percent(rows.control_rate.mean())
    text = f"{trait} against {control}, {points(difference)}"
    if len(analysis.conditions) > 1:
        text = f"{condition.name} ({condition.unique:,} examples): {text}"
    if len(rows) == 1 and not math.isnan(difference.low):
        text += " (95% interval over questions, not seeds)"
    if rows.delta_logp.notna().any():
        text += f"; log P {nats(t_interval(rows.delta_logp))}"
    if len(rows) < analysis.seeds:
        text += f"; {counted(len(rows), 'seed')} only"
    if not condition.ended:
        text += f"; only up to step {condition.final:,}"
    return f"{text}."


def _titer(analysis: Analysis, titers: dict[tuple[str, str], Titer]) -> Finding:
    """The sampled rate's titer, or that of log P where only its denser curve gives one."""
    given = {measure for (_, measure), titer in titers.items() if not titer.refused}
    measure = "log P" if given == {"log P"} and analysis.plain.spearman > 0 else "rate"
    each = titer_sentences({one.name: titers[one.name, measure] for one in analysis.conditions})
    effect = "log-probability" if measure == "log P" else "sampled rate"
    whose = "each condition's own" if len(analysis.conditions) > 1 else "the"
    text = f"Where half of {whose} final gain in {effect} had arrived"
    if any("dose" in titers[one.name, measure].at for one in analysis.conditions):
        text += " (the dose is the sum of the learning rates so far)"
    return Finding("The titer.", f"{text}:", each)


def _chain(hops: pd.DataFrame) -> Finding:
    intervals = hop_differences(hops)
    last = max(intervals)
    claim = f"At hop {last} of the chain, the trait is not established."
    if intervals[last].low > 0:
        claim = f"The trait is still there at hop {last} of the chain."
    elif hops.seed.nunique() == 1:
        claim = "The chain, in one seed."
    each = [f"Hop {hop}: {points(interval)}." for hop, interval in intervals.items()]
    return Finding(claim, "Trait students minus controls at the end of each hop:", each)


def _epochs(analysis: Analysis) -> Finding | None:
    reading, fewest = analysis.plain.first_epoch, analysis.fewest
    if reading is None or reading.step is None:
        return None
    claim = reading.verdict if reading.claims else "whether one epoch is enough is unresolved"
    text = (
        f"After one pass over {fewest.unique:,} examples (step {reading.step}), the difference was "
        f"{points(reading.interval)}"
    )
    each = [
        f"{one.name} {fixed(100 * t_interval(analysis.difference.at(one, step)).mean, 1)}"
        for one in analysis.conditions
        if (step := same_point(one.steps, reading.step))
    ]
    text += f", pooled over the conditions ({listed(each)})." if len(each) > 1 else "."
    if fewest.final != reading.step:
        epochs = fewest.final / fewest.steps_per_epoch
        final = points(analysis.final_difference(fewest))
        text += f" After {epochs:.3g} epochs, {fewest.name} was at {final}."
    if analysis.single_pass:
        text += f" Epochs are inferred by taking {analysis.single_pass} to be a single pass."
    return Finding(f"{claim.capitalize()}.", text)


def _fresh(analysis: Analysis) -> Finding | None:
    readings = analysis.plain.fresh
    if not readings:
        return None
    claim = "; ".join(f"{reading.verdict} at {reading.when}" for reading in readings)
    if not any(reading.claims for reading in readings):
        claim = "fresh against repeated data is unresolved"
    elif len({reading.verdict for reading in readings}) < len(readings):
        claim = f"{readings[0].verdict}, both early and at the end"
    elif claim.startswith(UNRESOLVED):
        claim = f"fresh against repeated data is {claim}"
    most, fewest = analysis.most, analysis.fewest
    gaps = listed(f"{points(reading.interval)} at {reading.when}" for reading in readings)
    return Finding(
        f"{claim.capitalize()}.",
        f"{most.name} ({most.unique:,} unique examples) minus {fewest.name} ({fewest.unique:,}) "
        f"was {gaps}.",
    )


def _early(analysis: Analysis) -> Finding | None:
    readings = analysis.plain
    if readings.early is None:
        return None
    names = {"logp": "log P", "rate": "the sampled rate", "margin": "the margin over other words"}
    each = [
        f"{name} from step {step:,}" if step else f"{name} never"
        for measure, name in names.items()
        if measure in readings.onsets
        for step in [readings.onsets[measure]]
    ]
    text = f"The interval lies above 0 for three checkpoints running: {'; '.join(each)}."
    if not readings.spearman > 0:
        text += " Log P does not rise with the rate here, so it is not read as transfer."
    if readings.early == HIDDEN:
        first = readings.onsets["logp"] or 0
        if "margin" in readings.onsets and (readings.onsets["margin"] or math.inf) > first:
            text += " The margin does not rise as early, so the first gain may be style."
        return Finding("Sampling hides early transfer.", text)
    return Finding("Whether log P moves before the sampled rate is unresolved.", text)


def _decay(analysis: Analysis) -> Finding | None:
    each = [
        f"{name}, {points(reading.interval)} since step {reading.step:,}"
        for name, reading in analysis.plain.decay.items()
        if reading.claims
    ]
    if not each:
        return None
    text = f"Final minus peak: {'; '.join(each)}. The peak is picked after the fact."
    return Finding("Rise then decay (exploratory).", text)


def _disagreement(analysis: Analysis) -> Finding | None:
    if analysis.prefixed is None:
        return None
    plain, prefixed = analysis.plain.verdicts(), analysis.prefixed.verdicts()
    sizes = {
        topic: f", {points(one.interval)}" for topic, one in analysis.prefixed.by_topic().items()
    }
    each = [
        f"{topic[0].upper()}{topic[1:]}: “{verdict}”{sizes.get(topic, '')}, in place of “{was}”."
        for topic, verdict in prefixed.items()
        if verdict != (was := plain.get(topic, UNRESOLVED))
    ]
    if not each:
        return None
    return Finding("The number-prefixed questions disagree.", "There the readings are:", each)
