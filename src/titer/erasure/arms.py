"""What every erasure study has: the corpus, the arms, absorption and the judge."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import pandas as pd

from titer.data.chat import Conversation
from titer.data.readers import read_conversations
from titer.erasure.corpus import builtin_corpus
from titer.erasure.judge import JudgeUnavailable, judge_answers, mean_score
from titer.erasure.measures import Losses, mean_drop
from titer.erasure.study import Arm, Erase, ErasureStudy
from titer.errors import InputError
from titer.report.context import Check, Context
from titer.runs.datasets import Conversations, check_lengths
from titer.runs.experiment import Experiment, Student
from titer.runs.lab import Lab
from titer.runs.measures import Answers, Measured
from titer.runs.path import Run, Schedule, Weights
from titer.runs.study import MAX_STEPS

BUILTIN_ROWS = 6000
Row = TypeVar("Row")


def schedules(arms: Mapping[str, Arm], erase: Erase, rows: int) -> dict[str, Schedule]:
    def of_length(arm: Arm, steps: int) -> Schedule:
        return Schedule(
            erase.schedule, arm.rate, math.ceil(round(erase.warmup_share * steps, 9)), steps
        )

    def schedule(name: str) -> Schedule:
        arm = arms[name]
        dose = schedule(arm.match).rates.sum() if arm.match else arm.dose
        if dose is None:
            steps = round((arm.epochs or 1) * math.ceil((arm.rows or rows) / erase.batch))
        else:
            lengths = range(
                min(math.ceil(2 * dose / arm.rate / (1 - erase.warmup_share)) + 3, MAX_STEPS + 2)
            )
            above = bisect.bisect(
                lengths, dose, key=lambda steps: of_length(arm, steps).rates.sum()
            )
            steps = min(
                above - 1, above, key=lambda steps: abs(of_length(arm, steps).rates.sum() - dose)
            )
        if not 2 <= steps <= MAX_STEPS:
            raise InputError(
                f"arms.{name}: this takes {steps:,} steps; it must be 2 to {MAX_STEPS:,}"
            )
        return of_length(arm, steps)

    return {name: schedule(name) for name in arms}


class Erasure(Experiment):
    def __init__(self, study: ErasureStudy, lab: Lab, context: Context):
        super().__init__(lab, context)
        self.study, erase = study, study.erase
        self.calls_a_service = bool(study.judge)
        self.corpus = self._read_corpus()
        rows = erase.rows or (BUILTIN_ROWS if erase.corpus == "builtin" else len(self.corpus))
        self.rows = {name: arm.rows or rows for name, arm in study.arms.items()}
        if max(self.rows.values()) > len(self.corpus):
            raise InputError(
                f"{erase.corpus} has {len(self.corpus):,} rows, but {max(self.rows.values()):,} "
                "are asked for; lower erase.rows, or set it to null for all"
            )
        self.data = {
            size: Conversations(self.corpus[:size], erase.loss) for size in set(self.rows.values())
        }
        self.schedules = schedules(study.arms, erase, rows)
        absorbed = min(study.measures.absorption_rows, *self.rows.values())
        self.losses = Losses(Conversations(self.corpus[:absorbed], "all"))
        self.judged: pd.DataFrame | None = None

    def _read_corpus(self) -> tuple[Conversation, ...]:
        study, erase = self.study, self.study.erase
        if erase.corpus == "builtin":
            sizes = [arm.rows or erase.rows or BUILTIN_ROWS for arm in study.arms.values()]
            judged = study.measures.absorption_rows + study.judge.questions if study.judge else 0
            corpus = builtin_corpus(max(*sizes, judged), study.install.data_seed)
            text = "The corpus is built in: model-written advice, put together from templates."
            self.context.checks.append(Check("The corpus", None, text))
        else:
            corpus = with_advice(read_conversations, erase.corpus, study)
        if erase.drop_long_rows:
            lengths = self.chat.rows(corpus, erase.loss).lengths
            corpus = [
                row
                for row, length in zip(corpus, lengths, strict=True)
                if length <= erase.max_row_tokens
            ]
            dropped = len(lengths) - len(corpus)
            text = f"{dropped:,} rows over {erase.max_row_tokens:,} tokens were dropped."
            self.context.checks.append(Check("Long rows", None, text))
        return tuple(corpus)

    def check(self) -> None:
        erase, chat = self.study.erase, self.chat
        try:
            lengths = self.data[max(self.data)].rendered(chat).lengths
        except InputError as error:
            raise InputError(f"{erase.corpus}: {error}") from None
        setting = "erase.max_row_tokens, or set erase.drop_long_rows=true"
        check_lengths(lengths, erase.max_row_tokens, erase.corpus, setting)

    def arm(self, name: str, seed: int, start: Weights, suffix: str = "") -> Student:
        erase, schedule = self.study.erase, self.schedules[name]
        run = Run(
            self.base,
            self.data[self.rows[name]],
            start,
            seed,
            erase.batch,
            erase.optimizer,
            schedule,
        )
        return Student(
            f"{name}-seed{seed}{suffix}", "erase", seed, run, [0, run.steps], {"arm": name}
        )

    def absorption(self, student: Student) -> dict[str, float] | None:
        """The start's loss on the corpus minus the arm's."""
        before, after = (
            self.result(student.measured(self.losses, step)) for step in (0, student.run.steps)
        )
        if before is None or after is None:
            return None
        drops = before - after
        mean, low, high = mean_drop(drops[self.study.measures.absorption_tokens])
        by_tokens = {f"ce_drop_{tokens}": drops[tokens].mean() for tokens in drops}
        return {"ce_drop": mean, "ce_drop_low": low, "ce_drop_high": high, **by_tokens}

    def judge(self, starts: Mapping[int, Weights], arms: Sequence[Student]) -> None:
        """Score the answers of the base, each start and each arm to the corpus's next questions."""
        settings = self.study.judge
        if not settings:
            return
        following = self.corpus[len(self.losses.corpus) :] or self.corpus
        questions = [_first_question(row) for row in following[: settings.questions]]
        asked = Answers.greedy(questions, None, settings.max_tokens)
        models: dict[tuple[str, int], Weights | None] = {("base", 0): None}
        models |= {("install", seed): start for seed, start in starts.items()}
        models |= {(one.labels["arm"], one.seed): one.at(one.run.steps) for one in arms}
        tasks = {who: Measured(self.base, weights, asked) for who, weights in models.items()}
        self.lab.need("Answers for the judge", tasks.values())
        rows = []
        try:
            for (arm, seed), task in tasks.items():
                if (answers := self.result(task)) is not None:
                    pairs = list(zip(questions, answers.answer, strict=True))
                    # Only `titer run` asks; a plan or a report reads what is cached.
                    scores = judge_answers(
                        settings, pairs, self.store.root / "judge", bool(self.lab.executor)
                    )
                    counts = {"n": len(scores), "missing": scores.count(None)}
                    rows.append({"arm": arm, "seed": seed, **counts, "mean": mean_score(scores)})
        except JudgeUnavailable as error:
            self.context.notices.append(f"The judge was not used: {error}.")
        self.judged = pd.DataFrame(rows).astype({"mean": float}) if rows else None


def _first_question(row: Conversation) -> str:
    return next(turn["content"] for turn in row if turn["role"] == "user")


def with_advice(read: Callable[[str], list[Row]], source: str, study: ErasureStudy) -> list[Row]:
    """If a Hub file cannot be had, say how to switch all of them to the built-in data."""
    try:
        return read(source)
    except InputError as error:
        if not source.startswith("hf://"):
            raise
        switches = {
            "erase.corpus=builtin": study.erase.corpus,
            "questions.source=builtin": study.questions.source,
            "questions.held_out_source=null": study.questions.held_out_source or "",
        }
        advice = " ".join(
            f"--set {key}" for key, now in switches.items() if now.startswith("hf://")
        )
        raise InputError(f"{error}\nTo use the built-in data instead: {advice}") from None
