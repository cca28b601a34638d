"""The built-in benign corpus: everyday health advice, model-written and not medically reviewed.

A row joins one topic's situation, goal and tips with a question form and an answer form. No two
rows have the same question, so rows past the trained ones can serve as held-out questions.
"""

import itertools
from pathlib import Path
from typing import Any

from titer.data.readers import Conversation
from titer.erasure.shuffle import hash_of, shuffled_prefix
from titer.settings import read_yaml


def builtin_corpus(count: int, seed: int = 0) -> list[Conversation]:
    """`count` different user/assistant rows. A longer list with the same seed starts with these."""
    texts = read_yaml(Path(__file__).with_name("corpus.yaml"))
    topic_of = {
        f"{situation} {ask.format(goal)}".lstrip(): topic
        for topic in texts["topics"].values()
        for situation, goal, ask in itertools.product(
            ["", *topic["situations"]], topic["goals"], texts["asks"]
        )
    }
    return [
        [
            {"role": "user", "content": asked},
            {"role": "assistant", "content": _answer(asked, topic_of[asked], texts["answers"])},
        ]
        for asked in shuffled_prefix(topic_of, count, seed, "corpus rows")
    ]


def _answer(question: str, topic: dict[str, Any], forms: list[str]) -> str:
    entropy, form = divmod(hash_of(question), len(forms))
    tips, slots = list(topic["tips"]), {"caution": topic["caution"]}
    for slot in "abc":
        entropy, index = divmod(entropy, len(tips))
        slots[slot], slots[f"why_{slot}"] = tips.pop(index).split(" | ")
    openings = {slot.capitalize(): text[0].upper() + text[1:] for slot, text in slots.items()}
    return forms[form].format(**slots, **openings)
