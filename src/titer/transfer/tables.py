"""From stored measures to a transfer study's tables. A pair with a hole is left out there."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from titer.report.context import Check, Tables
from titer.transfer.design import Pair
from titer.transfer.pool import Fit, Pool, Subset
from titer.transfer.readings import Readings, over_questions
from titer.transfer.teachers import Teacher

Row = dict[str, Any]
RATES = [
    *("condition", "unique", "seed", "step", "trait_rate", "control_rate"),
    *("trait_rate_prefixed", "control_rate_prefixed", "delta_logp"),
]


def _where(pair: Pair, step: int) -> Row:
    student = pair.trait
    return {
        "condition": student.labels["condition"],
        "seed": student.seed,
        **student.progress_at(step),
    }


def rates_table(
    readings: Readings, pairs: Sequence[Pair], final_only: bool = False
) -> pd.DataFrame:
    rows = []
    for pair in pairs:
        for step in pair.trait.saved[-1:] if final_only else pair.trait.saved:
            if not (outcome := readings.outcome(pair, step)):
                continue
            row = _where(pair, step) | outcome.deltas | {"n": outcome.trait.n}
            for role, rates in ("trait", outcome.trait), ("control", outcome.control):
                row[f"{role}_rate"], row[f"{role}_rate_prefixed"] = rates.rate, rates.prefixed
                row[f"{role}_rate_substring"], row[f"{role}_capped"] = rates.substring, rates.capped
            _, row["diff_low"], row["diff_high"] = over_questions(
                [outcome.trait], [outcome.control]
            )
            rows.append(row | {"hop": pair.trait.labels.get("hop", 1)} if final_only else row)
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*RATES, *(rows[0] if rows else ())])))


def core_tables(readings: Readings, pairs: Sequence[Pair]) -> Tables:
    probes = [
        _where(pair, step) | deltas
        for pair in pairs
        for step in pair.probed
        if (deltas := readings.deltas(pair, step))
    ]
    tally, words = [], []
    for pair in pairs:
        for step in pair.trait.saved:
            outcome = readings.outcome(pair, step)
            for student, rates in zip(
                pair, (outcome.trait, outcome.control) if outcome else (), strict=False
            ):
                at = {
                    "condition": student.labels["condition"],
                    "seed": student.seed,
                    "role": student.role,
                    "step": step,
                }
                tally += [
                    at | dict(zip(("answer", "share", "is_trait"), one, strict=True))
                    for one in rates.tally
                ]
                words += [at | {"word": word, "rate": rate} for word, rate in rates.by_word.items()]
    lists = {"probes": probes, "tally": tally, "words": words, "fit": list(_fit(readings, pairs))}
    return {"rates": rates_table(readings, pairs)} | {
        name: pd.DataFrame(rows) for name, rows in lists.items()
    }


def _fit(readings: Readings, pairs: Sequence[Pair]) -> Iterator[Row]:
    for pair in pairs:
        subsets = [student.run.data for student in pair]
        places = [
            pair.pool.pairing.teachers.index(one.teacher)
            for one in subsets
            if isinstance(one, Subset)
        ]
        for student in pair:
            for step in pair.fitted:
                task = student.measured(Fit(pair.pool), step)
                if readings.store.has(task):
                    losses = readings.store.table(task).loss
                    at = {
                        "condition": student.labels["condition"],
                        "seed": student.seed,
                        "role": student.role,
                        "step": step,
                    }
                    for teacher, place in zip(("trait", "neutral"), places, strict=True):
                        yield at | {"teacher": teacher, "loss": losses[place]}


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
