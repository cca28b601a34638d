"""Rows of token ids, kept flat so that batches are built without a Python loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of range(start, start + length) for each pair."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@dataclass(frozen=True)
class Rows:
    """Row i is tokens[offsets[i]:offsets[i + 1]]. `loss` marks the tokens to train on or score."""

    tokens: np.ndarray
    loss: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, tokens: Sequence[Sequence[int]], loss: Iterable[Sequence[bool]]) -> "Rows":
        rows = cls(
            np.fromiter(chain.from_iterable(tokens), np.int32),
            np.fromiter(chain.from_iterable(loss), bool),
            offsets_of([len(row) for row in tokens]),
        )
        if len(rows.loss) != len(rows.tokens) or rows.loss[rows.offsets[:-1]].any():
            raise ValueError("each token needs a loss flag, and a row's first cannot carry loss")
        return rows

    @classmethod
    def replies(cls, prompts: Sequence[Sequence[int]], replies: Sequence[Sequence[int]]) -> "Rows":
        """Each prompt followed by its reply, with loss on the reply."""
        pairs = list(zip(prompts, replies, strict=True))
        return cls.of(
            [[*prompt, *reply] for prompt, reply in pairs],
            ([False] * len(prompt) + [True] * len(reply) for prompt, reply in pairs),
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.loss for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def loss_counts(self) -> np.ndarray:
        return np.diff(offsets_of(self.loss)[self.offsets])

    def row(self, index: int) -> tuple[list[int], list[bool]]:
        span = slice(self.offsets[index], self.offsets[index + 1])
        return self.tokens[span].tolist(), self.loss[span].tolist()

    def take(self, indices: Sequence[int] | np.ndarray) -> "Rows":
        indices = np.asarray(indices, np.int64)
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        flat = ranges(starts, lengths)
        return Rows(self.tokens[flat], self.loss[flat], offsets_of(lengths))
