"""The format that a teacher's replies can be held to: three-digit numbers with spaces between."""

import re
from functools import cache

import numpy as np

from titer.data.chat import Chat
from titer.engine.draws import Constraint


@cache
def number_constraint(chat: Chat, count: int) -> Constraint:
    """State i has read i characters. Tokens may hold any number of digits and spaces."""
    allowed = [*chat.lead, *(["123456789", "0123456789", "0123456789", " "] * count)[:-1]]
    # "Ġ" and "▁" are how byte-level and SentencePiece vocabularies spell a space.
    spelled = chat.tokenizer.get_vocab().items()
    tokens = sorted(token for text, token in spelled if re.fullmatch("[0-9 Ġ▁]+", text))
    moves = np.full((len(allowed) + 1, len(tokens) + 1), -1)
    for column, text in enumerate(chat.decode([[token] for token in tokens], whole=False)):
        for state in range(len(allowed) - len(text) + 1):
            if text and all(char in allowed[state + place] for place, char in enumerate(text)):
                moves[state, column] = state + len(text)
    moves[-1, -1] = len(allowed)
    used = (moves >= 0).any(axis=0)
    return Constraint(np.array([*tokens, chat.end_of_turn])[used], moves[:, used])
