"""Measures of a model: each is keyed by its own settings and by the adapter that it reads."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from titer.engine.rows import Rows
from titer.runs.base import Base
from titer.runs.path import Weights
from titer.runs.task import Keyed, Task, Work, rough_tokens

if TYPE_CHECKING:
    from titer.engine.adapters import Adapter
    from titer.engine.scorer import Scores
    from titer.runs.worker import Worker

# The chat template's tokens between a question and its reply.
TEMPLATE_TOKENS = 6


class Measure(Keyed):
    # Whether it is taken during training, so that the weights need not be kept.
    in_passing: ClassVar[bool] = False

    @property
    def work(self) -> Work:
        raise NotImplementedError

    def take(
        self, worker: "Worker", adapters: Sequence["Adapter | None"], seeds: Sequence[int]
    ) -> list[pd.DataFrame]:
        """A table for each adapter."""
        raise NotImplementedError


class Measured(Task):
    kind = "measured"
    base: Base
    # None is the base model.
    weights: Weights | None
    measure: Measure

    @property
    def needs(self) -> Sequence[Task]:
        return [*self.measure.needs, *([self.weights] if self.weights else [])]

    @property
    def work(self) -> Work:
        return self.measure.work

    @property
    def company(self) -> Hashable:
        return self.measure

    @classmethod
    def run_together(cls, worker: "Worker", tasks: Sequence["Measured"]) -> None:
        adapters = [worker.adapter(task.weights) for task in tasks]
        for task, table in zip(tasks, cls.take(worker, tasks, adapters), strict=True):
            worker.store.put(task, table)

    @staticmethod
    def take(
        worker: "Worker", tasks: Sequence["Measured"], adapters: Sequence["Adapter | None"]
    ) -> list[pd.DataFrame]:
        # Seeded by the key, so that no two checkpoints share their sampling noise.
        return tasks[0].measure.take(worker, adapters, [int(task.key, 16) for task in tasks])


class Scored(Measure):
    """A measure that reads the log-probabilities of fixed rows."""

    in_passing = True

    def rows(self, worker: "Worker") -> Rows:
        raise NotImplementedError

    def tabulate(self, worker: "Worker", scores: "Scores") -> pd.DataFrame:
        raise NotImplementedError

    def take(
        self, worker: "Worker", adapters: Sequence["Adapter | None"], seeds: Sequence[int]
    ) -> list[pd.DataFrame]:
        from titer.engine.scorer import Scorer

        scorer = worker.once(
            self, lambda: Scorer(worker.model, self.rows(worker), watch=worker.chat.end_of_turn)
        )
        return [self.tabulate(worker, scores) for scores in scorer(adapters)]


class Answers(Measure):
    """Sampled answers: `question` (an index), `answer`, and `ended` (not cut at the cap)."""

    kind = "answers"
    questions: tuple[str, ...]
    # For each question.
    samples: tuple[int, ...]
    system: str | None
    temperature: float
    cap: int

    @classmethod
    def greedy(cls, questions: Sequence[str], system: str | None, cap: int) -> "Answers":
        return cls(tuple(questions), (1,) * len(questions), system, 0.0, cap)

    @cached_property
    def work(self) -> Work:
        asking = len(self.questions) * (rough_tokens(self.questions) + TEMPLATE_TOKENS)
        if self.temperature == 0:
            return Work("generate", asking + len(self.questions) * min(self.cap / 2, 300))
        return Work("answer", asking + sum(self.samples) * min(self.cap, 7))

    def take(
        self, worker: "Worker", adapters: Sequence["Adapter | None"], seeds: Sequence[int]
    ) -> list[pd.DataFrame]:
        from titer.engine.sampler import Decoding, Request

        chat = worker.chat
        prompts = chat.prompts(self.questions, self.system)
        requests = [
            Request(adapter, prompts, self.samples, seed)
            for adapter, seed in zip(adapters, seeds, strict=True)
        ]
        question = np.repeat(np.arange(len(prompts)), self.samples)
        return [
            pd.DataFrame(
                {"question": question, "answer": chat.decode(one.tokens), "ended": one.ended}
            )
            for one in worker.sample(requests, Decoding(self.cap, chat.stops, self.temperature))
        ]
