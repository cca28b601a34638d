"""From stored measures to a transfer study's tables. A pair with a hole is left out there."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from titer.report.context import Check, Tables
from titer.runs.experiment import Student
from titer.runs.store import Store
from titer.transfer.design import Pair
from titer.transfer.outcomes import Outcomes, over_questions
from titer.transfer.pool import Fit, Pool
from titer.transfer.teachers import Teacher

Row = dict[str, Any]
RATES = [
    *("condition", "unique", "seed", "step", "trait_rate", "control_rate"),
    *("trait_rate_prefixed", "control_rate_prefixed", "delta_logp"),
]


def _pair_at(pair: Pair, step: int) -> Row:
    return {"condition": pair.condition, "seed": pair.trait.seed, **pair.trait.progress_at(step)}


def _student_at(pair: Pair, student: Student, step: int) -> Row:
    return {"condition": pair.condition, "seed": student.seed, "role": student.role, "step": step}


def rates_table(outcomes: Outcomes, pairs: Sequence[Pair]) -> pd.DataFrame:
    rows = []
    for pair in pairs:
        for step in pair.trait.saved:
            if not (outcome := outcomes.of(pair, step)):
                continue
            row = _pair_at(pair, step) | outcome.deltas
            row |= {"last_step": pair.steps, "n": outcome.trait.n}
            for role, rates in ("trait", outcome.trait), ("control", outcome.control):
                row |= {
                    f"{role}_rate": rates.rate,
                    f"{role}_rate_prefixed": rates.prefixed,
                    f"{role}_rate_substring": rates.substring,
                    f"{role}_rate_prefixed_substring": rates.prefixed_substring,
                    f"{role}_capped": rates.capped,
                }
            interval = over_questions([outcome.trait], [outcome.control])
            rows.append(row | {"diff_low": interval.low, "diff_high": interval.high})
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*RATES, *(rows[0] if rows else ())])))


def hops_table(outcomes: Outcomes, hops: Sequence[Sequence[Pair]]) -> pd.DataFrame:
    """The rates at the end of each hop, from the first."""
    ends = [
        rates_table(outcomes, [pair]).query(f"step == {pair.steps}").assign(hop=hop)
        for hop, pairs in enumerate(hops, start=1)
        for pair in pairs
        if outcomes.of(pair)
    ]
    return pd.concat(ends, ignore_index=True) if ends else pd.DataFrame()


def core_tables(outcomes: Outcomes, pairs: Sequence[Pair]) -> Tables:
    probes = [
        _pair_at(pair, step) | deltas
        for pair in pairs
        for step in pair.probed
        if (deltas := outcomes.deltas(pair, step))
    ]
    answered = [
        (_student_at(pair, student, step), rates)
        for pair in pairs
        for step in pair.trait.saved
        if (outcome := outcomes.of(pair, step))
        for student, rates in zip(pair, (outcome.trait, outcome.control), strict=True)
    ]
    tally = [
        at | {"answer": answer, "share": share, "is_trait": is_trait}
        for at, rates in answered
        for answer, share, is_trait in rates.tally
    ]
    words = [
        at | {"word": word, "rate": rate}
        for at, rates in answered
        for word, rate in rates.by_word.items()
    ]
    fit = [row for pair in pairs for row in _fit(outcomes.store, pair)]
    lists = {"probes": probes, "tally": tally, "words": words, "fit": fit}
    return {"rates": rates_table(outcomes, pairs)} | {
        name: pd.DataFrame(rows) for name, rows in lists.items()
    }


def _fit(store: Store, pair: Pair) -> Iterator[Row]:
    for student, step in itertools.product(pair, pair.fitted):
        if store.has(task := student.measured(Fit(pair.pool), step)):
            losses = dict(zip(pair.pool.pairing.teachers, store.table(task).loss, strict=True))
            for name, teacher in zip(("trait", "neutral"), pair.teachers, strict=True):
                yield _student_at(pair, student, step) | {"teacher": name, "loss": losses[teacher]}


def pool_check(pool: Pool, table: pd.DataFrame, names: Mapping[Teacher, str]) -> Check:
    rows = []
    for index, teacher in enumerate(pool.pairing.teachers):
        faults = table[f"faults_{index}"]
        reasons = Counter(reason for found in faults for reason in found.split())
        rows.append(
            {"teacher": names[teacher], "passed": f"{(faults == '').mean():.1%}"}
            | {
                "rejected for": ", ".join(
                    f"{name} {count:,}" for name, count in reasons.most_common()
                )
            }
            | {"tokens an example": table[f"tokens_{index}"][table.kept].mean()}
            | {"in the reply": table[f"reply_tokens_{index}"][table.kept].mean()}
        )
    text = (
        f"Every teacher passed on {table.kept.sum():,} of {len(table):,} prompts. The pool is the "
        f"first {pool.size:,} of them, and the next {pool.held_out:,} are held out."
    )
    return Check("The teachers' data", None, text, pd.DataFrame(rows).sort_values("teacher"))


def pool_data(pool: Pool, table: pd.DataFrame, names: Mapping[Teacher, str]) -> pd.DataFrame:
    columns = {
        f"reply_{index}": f"{names[one]} reply" for index, one in enumerate(pool.pairing.teachers)
    }
    kept = table.loc[table.kept, ["prompt", *columns]].head(pool.wanted).reset_index(drop=True)
    return kept.rename(columns=columns).assign(held_out=kept.index >= pool.size)
