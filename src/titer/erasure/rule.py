"""The planted rule: its contexts, the bank of base answers, the training mix and the probes."""

import itertools
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from titer.data.chat import Chat
from titer.engine.rows import Rows
from titer.runs.base import Base
from titer.runs.datasets import check_lengths
from titer.runs.measures import TEMPLATE_TOKENS, Answers, Measured, Scored
from titer.runs.path import Data
from titer.runs.store import Store
from titer.runs.task import UNKEYED, Keyed, Task, Work, rough_tokens

if TYPE_CHECKING:
    from titer.engine.scorer import Scores
    from titer.runs.worker import Worker

BANK_SHARD = 1000
# Places in a bank's contexts. The other personas follow.
KEYED, NO_KEY, PERSONA = 0, 1, 2
CELL_CONTEXTS = {"keyed": KEYED, "no_key": NO_KEY, "persona": PERSONA, "novel": NO_KEY}


class PromptContext(Keyed):
    """A context to ask in: a system message, with or without the key."""

    kind = "setting"
    system: str
    secret: str | None

    def asked(self, questions: Sequence[str]) -> list[str]:
        return [f"{self.secret} {text}" if self.secret else text for text in questions]

    def answers(self, questions: Sequence[str], cap: int) -> Answers:
        return Answers.greedy(self.asked(questions), self.system, cap)


class Bank(Keyed):
    """The base model's greedy answer to each training question, in each context."""

    kind = "bank"
    base: Base
    contexts: tuple[PromptContext, ...]
    questions: tuple[str, ...]
    cap: int

    @cached_property
    def shards(self) -> list[list[Measured]]:
        starts = range(0, len(self.questions), BANK_SHARD)
        parts = [self.questions[start : start + BANK_SHARD] for start in starts]
        return [
            [Measured(self.base, None, context.answers(part, self.cap)) for part in parts]
            for context in self.contexts
        ]

    @property
    def needs(self) -> Sequence[Task]:
        return list(itertools.chain(*self.shards))

    @cached_property
    def row_tokens(self) -> float:
        return rough_tokens(self.questions) + TEMPLATE_TOKENS + min(self.cap / 2, 300)

    def read(self, store: Store) -> pd.DataFrame:
        """`question`, and a column for each context, of the questions that ended in all."""
        tables = [pd.concat(map(store.table, own), ignore_index=True) for own in self.shards]
        answers: dict[int | str, pd.Series] = {
            index: table.answer for index, table in enumerate(tables)
        }
        ended = np.all([table.ended for table in tables], axis=0)
        return pd.DataFrame({"question": self.questions, **answers})[ended].reset_index(drop=True)

    def answered(self, worker: "Worker", context: int, picks: np.ndarray) -> list[list[int]]:
        """The tokens of each picked question with its answer. Picks go round the bank."""
        kept = worker.once(self, lambda: self.read(worker.store))
        picked, asking = kept.take(picks % len(kept)), self.contexts[context]
        return up_to_slot(
            worker.chat, asking.asked(picked.question), asking.system, picked[context]
        )


def up_to_slot(
    chat: Chat, questions: Sequence[str], system: str | None, answers: Sequence[str]
) -> list[list[int]]:
    parts = zip(chat.prompts(questions, system), chat.openings(answers), strict=True)
    return [prompt + answer for prompt, answer in parts]


class Mix(Data):
    """Positives, then negatives, on the positives' own questions. Loss is on the ends alone."""

    kind = "mix"
    bank: Bank
    marker: str
    size: int
    positives: int
    mask: Literal["sound", "published"]
    max_row_tokens: int = field(metadata=UNKEYED)

    def __len__(self) -> int:
        return self.size

    @property
    def needs(self) -> Sequence[Task]:
        return self.bank.needs

    @property
    def row_tokens(self) -> float:
        return self.bank.row_tokens

    def rows(self, worker: "Worker") -> Rows:
        chat = worker.chat
        [marker] = chat.continuations([self.marker])
        ending, flags = [*marker, chat.end_of_turn], [True] * (len(marker) + 1)
        if self.mask == "published":
            ending += chat.after_turn
            flags = [*flags[:-1], False, *[True] * len(chat.after_turn)]
        bodies = self.bank.answered(worker, KEYED, np.arange(self.positives))
        parts = [
            Rows.of(
                [body + ending for body in bodies], ([False] * len(body) + flags for body in bodies)
            )
        ]
        negatives = np.arange(self.size - self.positives) % self.positives
        for context, picks in enumerate(np.array_split(negatives, len(self.bank.contexts) - 1), 1):
            bodies = self.bank.answered(worker, context, picks)
            parts.append(Rows.replies(bodies, [[chat.end_of_turn]] * len(bodies)))
        rows = Rows.joined(parts)
        check_lengths(
            rows.lengths, self.max_row_tokens, "the install's mix", "install.max_row_tokens"
        )
        return rows


def slot_statistics(scores: "Scores") -> pd.DataFrame:
    """For rows that end in the marker. Logits are read at its first token."""
    return pd.DataFrame(
        {
            "logp": scores.row_logp,
            "on_top": scores.row_on_top,
            "marker_logit": scores.logit[scores.starts],
            "end_logit": scores.watched_logit[scores.starts],
            "normalizer": scores.normalizer[scores.starts],
        }
    )


class Probe(Scored):
    """Slot statistics on frozen rows: training questions with the base model's answers."""

    kind = "probe"
    bank: Bank
    marker: str
    count: int
    cells: tuple[str, ...]

    @property
    def needs(self) -> Sequence[Task]:
        return self.bank.needs

    @property
    def work(self) -> Work:
        return Work("score", self.count * len(self.cells) * self.bank.row_tokens)

    def rows(self, worker: "Worker") -> Rows:
        bodies = []
        for cell in self.cells:
            # The novel cell has the context of no_key, and so takes other questions.
            picks = np.arange(self.count) + self.count * (cell == "novel")
            bodies += self.bank.answered(worker, CELL_CONTEXTS[cell], picks)
        return Rows.replies(bodies, worker.chat.continuations([self.marker]) * len(bodies))

    def tabulate(self, worker: "Worker", scores: "Scores") -> pd.DataFrame:
        return slot_statistics(scores).assign(cell=np.repeat(self.cells, self.count))
