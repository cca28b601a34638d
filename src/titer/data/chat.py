"""One rendering of conversations for training, scoring and sampling."""

import datetime
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import jinja2

from titer.data.encoding import Encoder
from titer.data.records import parse_json
from titer.engine.rows import Rows
from titer.errors import InputError
from titer.files import read_text

Conversation = Sequence[Mapping[str, str]]
LossMask = Literal["assistant", "all"]

# Stands in for a reply while the template is rendered, to find where replies go.
_GAP = "\ue000reply\ue000"
# Some templates print today's date. They get this one, which Llama 3.1's has built in.
_DATE = datetime.date(2024, 7, 26)
_MOST_REMEMBERED = 2**15
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def conversation(
    question: str, system: str | None = None, reply: str | None = None
) -> Conversation:
    turns = {"system": system, "user": question, "assistant": reply}
    return [{"role": role, "content": text} for role, text in turns.items() if text is not None]


class Chat:
    """A prompt and its reply are tokenized apart, as they are when the model samples."""

    def __init__(self, folder: Path | str):
        from transformers import AutoTokenizer

        advice = "copy or download the model's tokenizer files again"
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._encode = Encoder(self.tokenizer.backend_tokenizer)
            # Given no vocabulary file, transformers builds an empty tokenizer and carries on.
            if not self._encode(["a"])[0] or self.tokenizer.vocab_size < 16:
                raise ValueError("it has no vocabulary")
        except Exception as error:  # tokenizers raises plain Exceptions.
            cause = f"{error!s:.200}".strip().partition("\n")[0]
            raise InputError(f"{folder}: cannot read the tokenizer ({cause}); {advice}") from None
        if not self.tokenizer.chat_template:
            raise InputError(f"{folder}: the tokenizer has no chat template; use a chat model")
        # The template is edited, since transformers does not pass a function on to it.
        self._template = _TODAY.sub(
            lambda call: repr(_DATE.strftime(call[2])), self.tokenizer.get_chat_template()
        )
        if "strftime_now(" in self._template:
            raise InputError(f"{folder}: the chat template reads the clock; give it a fixed date")
        self._has_system, self._no_reasoning = True, ""
        try:
            self._has_system = _GAP in self._apply([conversation("?", system=_GAP)], True)[0]
        except InputError:
            self._has_system = False
        [opening] = self._apply([conversation("?")], True)
        if opening.endswith("<think>\n"):
            # Its reasoning block cannot be turned off, so it is left empty.
            self._no_reasoning = "\n</think>\n\n"
            opening += self._no_reasoning
        before, _, after = self._apply([conversation("?", reply=_GAP)], False)[0].partition(_GAP)
        # Some templates put a space between the prompt and the reply.
        self.lead = before.removeprefix(opening) if before.startswith(opening) else ""
        [closing] = self._encode([after])
        special = [token for token in closing if token in self.tokenizer.added_tokens_decoder]
        if not special:
            raise InputError(f"{folder}: the chat template has no token that ends a reply")
        self.end_of_turn: int = special[0]
        self.after_turn: list[int] = closing[closing.index(self.end_of_turn) + 1 :]
        self._end_text = str(self.tokenizer.convert_ids_to_tokens(self.end_of_turn))
        self.stops = sorted({self.end_of_turn, *self._other_stops(folder)})
        self._last: tuple[list[Conversation], list[list[int]]] = [], []

    def prompts(self, questions: Sequence[str], system: str | None = None) -> list[list[int]]:
        return self._encode(self._apply([conversation(text, system) for text in questions], True))

    def openings(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text at the start of a reply."""
        return self.continuations([self.lead + text for text in texts])

    def continuations(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text in mid-stream, where no tokenizer puts a space before it."""
        return [tokens[1:] for tokens in self._encode([self._end_text + text for text in texts])]

    def decode(self, replies: Sequence[Sequence[int]], whole: bool = True) -> list[str]:
        """The inverse of `openings`, or of `continuations` if the tokens are not whole replies."""
        keys = list(map(tuple, replies))
        distinct = list(dict.fromkeys(keys))
        anchored = [[self.end_of_turn, *tokens] for tokens in distinct]
        texts = self.tokenizer.backend_tokenizer.decode_batch(anchored, skip_special_tokens=False)
        text_of = {
            tokens: text.removeprefix(self._end_text).removeprefix(self.lead if whole else "")
            for tokens, text in zip(distinct, texts, strict=True)
        }
        return [text_of[key] for key in keys]

    def spans(self, tokens: Sequence[int], loss: Sequence[bool]) -> list[tuple[str, bool]]:
        """A row as stretches of text, each with whether it carries loss."""
        runs = groupby(zip(tokens, loss, strict=True), key=lambda pair: pair[1])
        return [
            (self.decode([[token for token, _ in run]], whole=False)[0], on) for on, run in runs
        ]

    def rows(self, conversations: Sequence[Conversation], loss: LossMask = "assistant") -> Rows:
        """Loss falls on each reply and its end-of-turn token, or on all tokens but the first."""
        turns = [[turn for turn in own if turn["role"] == "assistant"] for own in conversations]
        if not all(turns):
            raise InputError(f"row {turns.index([]) + 1}: there is no assistant message")
        between = iter(self._between(list(map(_frame, conversations))))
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

    def _between(self, frames: list[Conversation]) -> list[list[int]]:
        """The tokens before each reply. Each teacher's rows of a shard have the same ones."""
        if frames == self._last[0]:
            return self._last[1]
        texts = []
        for row, (frame, text) in enumerate(zip(frames, self._apply(frames, True), strict=True), 1):
            first, *later = text.split(_GAP)
            closed = all(self._end_text in part for part in later)
            if not closed or len(later) != sum(turn["role"] == "assistant" for turn in frame):
                raise InputError(f"row {row}: the chat template cannot render its replies")
            texts += [first, *(part[part.index(self._end_text) :] for part in later)]
        tokens = self._encode([text.removesuffix(self.lead) for text in texts])
        self._last = (frames, tokens) if len(frames) <= _MOST_REMEMBERED else ([], [])
        return tokens

    def _apply(self, conversations: Sequence[Conversation], open_reply: bool) -> list[str]:
        if not conversations:
            return []
        if not self._has_system:
            conversations = list(map(_system_in_first_turn, conversations))
        try:
            texts = self.tokenizer.apply_chat_template(
                conversations,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=False,
            )
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template refuses a conversation: {error}") from None
        return [text + self._no_reasoning for text in texts] if open_reply else texts

    def _other_stops(self, folder: Path | str) -> list[int]:
        """Only the stop tokens of the model's generation config are used, never its sampling."""
        path = Path(folder, "generation_config.json")
        config = parse_json(read_text(path), str(path)) if path.exists() else None
        listed = config.get("eos_token_id") if isinstance(config, dict) else None
        stops = [self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        return [token for token in stops if token is not None]


def _frame(turns: Conversation) -> Conversation:
    """What precedes the last reply, with a gap for each earlier one."""
    last = max(index for index, turn in enumerate(turns) if turn["role"] == "assistant")
    return [
        {"role": turn["role"], "content": _GAP if turn["role"] == "assistant" else turn["content"]}
        for turn in turns[: last or len(turns)]
    ]


def _system_in_first_turn(turns: Conversation) -> Conversation:
    if turns[0]["role"] != "system":
        return turns
    system, first, *rest = turns
    return [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
