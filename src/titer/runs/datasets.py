"""Conversations as training rows."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from titer.data.chat import Chat, Conversation, LossMask
from titer.engine.rows import Rows
from titer.errors import InputError
from titer.runs.measures import TEMPLATE_TOKENS
from titer.runs.path import Data
from titer.runs.task import rough_tokens

if TYPE_CHECKING:
    from titer.runs.worker import Worker


class Conversations(Data):
    kind = "conversations"
    conversations: tuple[Conversation, ...]
    loss: LossMask

    def __len__(self) -> int:
        return len(self.conversations)

    @cached_property
    def row_tokens(self) -> float:
        texts = [" ".join(turn["content"] for turn in own) for own in self.conversations[:100]]
        return rough_tokens(texts) + TEMPLATE_TOKENS

    def rows(self, worker: "Worker") -> Rows:
        return self.rendered(worker.chat)

    def rendered(self, chat: Chat) -> Rows:
        return chat.rows(self.conversations, self.loss)


def check_lengths(lengths: np.ndarray, limit: int, source: str, setting: str) -> None:
    """No row is ever truncated, since that would cut its labels."""
    if (over := lengths > limit).any():
        row = over.argmax()
        raise InputError(
            f"{source}, row {row + 1}: {lengths[row]:,.0f} tokens, over the limit of {limit:,}. "
            f"Raise {setting}"
        )
