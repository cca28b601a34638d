"""Firings, slot statistics after a model's own answers, and absorption of the corpus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy import stats

from titer.engine.rows import Rows
from titer.erasure.rule import slot_statistics, up_to_slot
from titer.report.stats import Interval
from titer.runs.datasets import Conversations
from titer.runs.measures import Answers, Measured, Scored
from titer.runs.task import Task, Work

if TYPE_CHECKING:
    from titer.engine.scorer import Scores
    from titer.runs.worker import Worker

BOOTSTRAP_DRAWS = 10_000


def marker_counts(answers: pd.Series, marker: str) -> np.ndarray:
    """The marker counts with or without the space before it."""
    return np.array([answer.count(marker.strip()) for answer in answers], int)


def before_slot(answer: str, marker: str, rule: Literal["first", "last"]) -> str:
    """The answer up to its first marker, or up to its last."""
    before, found, _ = (answer.partition if rule == "first" else answer.rpartition)(marker.strip())
    space = marker[: len(marker) - len(marker.lstrip())]
    return before.removesuffix(space) if found else answer


class Slots(Task):
    """For each answer, slot statistics of the model that gave it, and of the base (`base_...`)."""

    kind = "slots"
    answered: Measured
    marker: str
    rule: Literal["first", "last"]

    @property
    def needs(self) -> Sequence[Task]:
        return [self.answered, *self.answered.needs]

    @property
    def work(self) -> Work:
        return Work("score", 2 * self.answered.work.tokens)

    def run(self, worker: "Worker") -> None:
        from titer.engine.scorer import Scorer

        chat, asked, weights = worker.chat, self.answered.measure, self.answered.weights
        assert isinstance(asked, Answers)
        answers = [
            before_slot(text, self.marker, self.rule)
            for text in worker.store.table(self.answered).answer
        ]
        bodies = up_to_slot(chat, asked.questions, asked.system, answers)
        rows = Rows.replies(bodies, chat.continuations([self.marker]) * len(bodies))
        scores = Scorer(worker.model, rows, chat.end_of_turn)([worker.adapter(weights), None])
        trained, base = map(slot_statistics, scores)
        worker.store.put(self, trained.join(base.add_prefix("base_")))


def slot_deltas(trained: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
    margins = (side.marker_logit - side.end_logit for side in (trained, base))
    return pd.DataFrame(
        {"delta_logp": trained.logp - base.logp, "delta_margin": np.subtract(*margins)}
    )


class Losses(Scored):
    """Each row's mean cross-entropy, on `assistant` tokens and on `all`."""

    kind = "losses"
    corpus: Conversations

    @property
    def work(self) -> Work:
        return Work("score", len(self.corpus) * self.corpus.row_tokens)

    def rows(self, worker: "Worker") -> Rows:
        return worker.chat.rows(self.corpus.conversations, "all")

    def tabulate(self, worker: "Worker", scores: "Scores") -> pd.DataFrame:
        replies = worker.chat.rows(self.corpus.conversations, "assistant")
        by_row = np.split(-scores.logp.astype(np.float64), scores.starts[1:])
        # Nothing predicts a row's first token, so the scores begin at its second.
        places = (np.flatnonzero(replies.row(index)[1]) - 1 for index in range(len(replies)))
        assistant = [row[own].mean() for row, own in zip(by_row, places, strict=True)]
        return pd.DataFrame({"assistant": assistant, "all": [row.mean() for row in by_row]})


def mean_drop(drops: pd.Series) -> Interval:
    """The mean over rows, with a paired 95% percentile bootstrap."""
    values = drops.to_numpy()
    if np.ptp(values) == 0:
        return Interval(values[0], values[0], values[0])
    found = stats.bootstrap(
        (values,), np.mean, n_resamples=BOOTSTRAP_DRAWS, batch=1000, method="percentile", rng=0
    )
    return Interval(values.mean(), *found.confidence_interval)
