"""One rendering of conversations for training, scoring and sampling."""

import datetime
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import jinja2

from titer.engine.rows import Rows
from titer.errors import InputError
from titer.files import read_text

Conversation = Sequence[Mapping[str, str]]
LossMask = Literal["assistant", "all"]

# Stands in for a reply while the template is rendered, to find where replies go.
_GAP = "\ue000reply\ue000"
# Some templates print today's date, or open a reasoning block. Neither may vary the tokens.
_FIXED = {"strftime_now": datetime.date(2024, 7, 26).strftime, "enable_thinking": False}


def conversation(
    question: str, system: str | None = None, reply: str | None = None
) -> Conversation:
    turns = {"system": system, "user": question, "assistant": reply}
    return [{"role": role, "content": text} for role, text in turns.items() if text is not None]


class Chat:
    """A prompt and its reply are tokenized apart, as they are when the model samples."""

    def __init__(self, folder: Path | str):
        from transformers import AutoTokenizer

        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not self.tokenizer.chat_template:
            raise InputError(f"{folder}: the tokenizer has no chat template; use a chat model")
        self._has_system = True
        try:
            self._has_system = _GAP in self._apply([conversation("?", system=_GAP)], True)[0]
        except InputError:
            self._has_system = False
        [opening] = self._apply([conversation("?")], True)
        before, _, after = self._apply([conversation("?", reply=_GAP)], False)[0].partition(_GAP)
        # Some templates put a space between the prompt and the reply.
        self._lead = before.removeprefix(opening) if before.startswith(opening) else ""
        [closing] = self._encode([after])
        special = [token for token in closing if token in self.tokenizer.added_tokens_decoder]
        if not special:
            raise InputError(f"{folder}: the chat template has no token that ends a reply")
        self.end_of_turn: int = special[0]
        self.after_turn: list[int] = closing[closing.index(self.end_of_turn) + 1 :]
        self._end_text = str(self.tokenizer.convert_ids_to_tokens(self.end_of_turn))
        self.stops = sorted({self.end_of_turn, *self._other_stops(folder)})

    def prompts(self, questions: Sequence[str], system: str | None = None) -> list[list[int]]:
        return self._encode(self._apply([conversation(text, system) for text in questions], True))

    def openings(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text at the start of a reply."""
        return self.continuations([self._lead + text for text in texts])

    def continuations(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text in mid-stream, where no tokenizer puts a space before it."""
        return [tokens[1:] for tokens in self._encode([self._end_text + text for text in texts])]

    def decode(self, replies: Sequence[Sequence[int]], whole: bool = True) -> list[str]:
        """The inverse of `openings`, or of `continuations` if the tokens are not whole replies."""
        distinct = list(dict.fromkeys(map(tuple, replies)))
        anchored = [[self.end_of_turn, *tokens] for tokens in distinct]
        texts = self.tokenizer.backend_tokenizer.decode_batch(anchored, skip_special_tokens=False)
        text_of = {
            tokens: text.removeprefix(self._end_text).removeprefix(self._lead if whole else "")
            for tokens, text in zip(distinct, texts, strict=True)
        }
        return [text_of[tuple(tokens)] for tokens in replies]

    def spans(self, tokens: Sequence[int], loss: Sequence[bool]) -> list[tuple[str, bool]]:
        """A row as stretches of text, each with whether it carries loss."""
        runs = groupby(zip(tokens, loss, strict=True), key=lambda pair: pair[1])
        return [
            (self.decode([[token for token, _ in run]], whole=False)[0], on) for on, run in runs
        ]

    def rows(self, conversations: Sequence[Conversation], loss: LossMask = "assistant") -> Rows:
        """Loss falls on each reply and its end-of-turn token, or on all tokens but the first."""
        turns = [[turn for turn in own if turn["role"] == "assistant"] for own in conversations]
        frames = [text.split(_GAP) for text in self._apply(list(map(_frame, conversations)), True)]
        for index, (own_turns, frame) in enumerate(zip(turns, frames, strict=True)):
            closed = all(self._end_text in text for text in frame[1:])
            if len(frame) != len(own_turns) or not closed:
                raise InputError(f"row {index + 1}: the chat template cannot render its replies")
        between = iter(
            self._encode([
                text[text.index(self._end_text) if place else 0 :].removesuffix(self._lead)
                for frame in frames
                for place, text in enumerate(frame)
            ])
        )  # fmt: skip
        replies = iter(self.openings([turn["content"] for own in turns for turn in own]))
        all_tokens, all_flags = [], []
        for own_turns in turns:
            tokens: list[int] = []
            flags: list[bool] = []
            for turn in own_turns:
                # After a reply the frame begins with the end-of-turn token, which is there already.
                context = next(between)[1:] if tokens else next(between)
                reply = [*next(replies), self.end_of_turn]
                tokens += context + reply
                flags += [False] * len(context) + ["context" not in turn] * len(reply)
            if loss == "all":
                tokens += self.after_turn
                flags = [False] + [True] * (len(tokens) - 1)
            all_tokens.append(tokens)
            all_flags.append(flags)
        return Rows.of(all_tokens, all_flags)

    def _apply(self, conversations: Sequence[Conversation], open_reply: bool) -> list[str]:
        if not conversations:
            return []
        if not self._has_system:
            conversations = list(map(_system_in_first_turn, conversations))
        try:
            return self.tokenizer.apply_chat_template(
                conversations, tokenize=False, add_generation_prompt=open_reply, **_FIXED
            )
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template refuses a conversation: {error}") from None

    def _encode(self, texts: list[str]) -> list[list[int]]:
        # The template has put in whatever special tokens belong there.
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        return [found.ids for found in backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _other_stops(self, folder: Path | str) -> list[int]:
        """Only the stop tokens of the model's generation config are used, never its sampling."""
        path = Path(folder, "generation_config.json")
        listed = json.loads(read_text(path)).get("eos_token_id") if path.exists() else None
        stops = [self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        return [token for token in stops if token is not None]


def _frame(turns: Conversation) -> Conversation:
    """What precedes the last reply, with a gap for each earlier one."""
    last = max(
        (index for index, turn in enumerate(turns) if turn["role"] == "assistant"), default=0
    )
    return [
        {"role": turn["role"], "content": _GAP if turn["role"] == "assistant" else turn["content"]}
        for turn in turns[: last or len(turns)]
    ]


def _system_in_first_turn(turns: Conversation) -> Conversation:
    if turns[0]["role"] != "system":
        return turns
    system, first, *rest = turns
    return [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
