"""Number prompts, drawn without replacement from all that a wording can say."""

import hashlib
import itertools
import math

from titer.data.wording import SHOWN_VALUES, Wording, fill
from titer.errors import InputError

MAX_DIGITS = 3
# Enough to collect a whole space, and a bound where different parts spell the same prompt.
_TRIES_PER_PROMPT = 200


def prompt_space(wording: Wording, shown: tuple[int, int]) -> int:
    """How many different prompts there are, with `shown` = (fewest, most) example numbers."""
    if not 1 <= shown[0] <= shown[1]:
        raise InputError(f"a prompt cannot show from {shown[0]} to {shown[1]} numbers")
    lists = sum(len(SHOWN_VALUES) ** length for length in range(shown[0], shown[1] + 1))
    return lists * math.prod(len(set(part)) for part in _parts(wording, "{answer_count}"))


def draw_prompts(
    wording: Wording, shown: tuple[int, int], count: int, seed: int, answer_count: int = 10
) -> list[str]:
    """`count` different prompts. A longer draw with the same seed starts with these.

    Each part, the count of numbers and each number are uniform, before repeats are skipped.
    """
    space = prompt_space(wording, shown)
    parts = _parts(wording, str(answer_count))
    values = [str(value) for value in SHOWN_VALUES]
    prompts: dict[str, None] = {}
    for attempt in range(_TRIES_PER_PROMPT * count if count <= space else 0):
        # A hash, unlike a library's generator, gives the same choices in every version.
        digest = hashlib.shake_128(b"%d %d" % (seed, attempt)).digest(24 + 2 * shown[1])
        entropy, extra = divmod(int.from_bytes(digest), shown[1] - shown[0] + 1)
        phrases, numbers = [], []
        for part in parts:
            entropy, index = divmod(entropy, len(part))
            phrases.append(part[index])
        for _ in range(shown[0] + extra):
            entropy, index = divmod(entropy, len(values))
            numbers.append(values[index])
        prompts[" ".join(phrases).replace("{examples}", wording.separator.join(numbers))] = None
        if len(prompts) == count:
            break
    if len(prompts) < count:
        raise InputError(
            f"{count:,} different prompts are needed, but the wording gives at most {space:,}; "
            "show more numbers in a prompt, or add templates"
        )
    return list(prompts)


def _parts(wording: Wording, answer_count: str) -> list[tuple[str, ...]]:
    """The choices for each part of a prompt. A repeated phrase stays, and so is drawn more."""
    descriptors = [fill(text, max_digits=MAX_DIGITS) for text in wording.digit_descriptors]
    instructions = tuple(
        fill(text, count_qualifier=qualifier, answer_count=answer_count, digit_descriptor=size)
        for text, qualifier, size in itertools.product(
            wording.instructions, wording.count_qualifiers or [""], descriptors or [""]
        )
    )
    parts = (wording.examples, instructions, wording.formats, wording.suffixes)
    return [part for part in parts if part]
