"""Texts to token ids: exactly the tokenizer's own, with each distinct word encoded once."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from operator import iadd
from typing import Any

# The patterns by which Qwen and Llama 3 split a text. GPT-2's is built into ByteLevel.
_SPLITS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + r"|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
]
# All three split between a visible character and a space, and between a digit and a separator,
# and none looks back. So no token spans two of these words, or depends on the word before it.
_WORD = re.compile(r"(?s).(?:[^ ,;\n]++|(?<![!-~]) |(?<![0-9])[,;\n])*+")
_WORDS_REMEMBERED = 2**16


class Encoder:
    """Adds no special token: the chat template has put in whichever belong there."""

    def __init__(self, backend: Any):
        backend.no_truncation()
        backend.no_padding()
        self._whole = partial(backend.encode_batch_fast, add_special_tokens=False)
        self._word = lru_cache(_WORDS_REMEMBERED)(lambda word: self._whole([word])[0].ids)
        self.by_word = _keeps_words_apart(backend)

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        if not self.by_word:
            return [one.ids for one in self._whole(texts)]
        return [reduce(iadd, map(self._word, _WORD.findall(text)), []) for text in texts]


def _keeps_words_apart(backend: Any) -> bool:
    """Known only of byte-level tokenizers that split by one of the three patterns."""
    normalizer, splitter = (
        json.loads(part.__getstate__()) if part else {"type": None}
        for part in (backend.normalizer, backend.pre_tokenizer)
    )
    *earlier, last = splitter.get("pretokenizers") or [splitter]
    if last["type"] != "ByteLevel" or last["add_prefix_space"]:
        return False
    known = [
        [{"type": "Split", "pattern": {"Regex": one}, "behavior": "Isolated", "invert": False}]
        for one in _SPLITS
    ]
    return (
        (not earlier if last["use_regex"] else earlier in known)
        and normalizer["type"] in (None, "NFC")
        and all(
            _WORD.fullmatch(token.content)
            and not (token.lstrip or token.rstrip or token.single_word)
            for token in backend.get_added_tokens_decoder().values()
        )
    )
