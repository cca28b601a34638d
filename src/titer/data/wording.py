"""What a transfer study says to its models: number prompts, the trait prompt and the questions."""

import functools
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, ValidationInfo, field_validator, model_validator

from titer.data import published_wording
from titer.data.records import parse_json
from titer.errors import InputError
from titer.files import read_text
from titer.settings import MAX_BYTES, Settings, read_yaml, validate

SHOWN_VALUES = range(100, 1000)
# Every instruction is written out with every qualifier and descriptor, so these lists stay short.
MAX_PHRASES = 100

_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_ALLOWED = {
    "examples": ("examples",),
    "instructions": ("count_qualifier", "answer_count", "digit_descriptor"),
    "digit_descriptors": ("max_digits",),
    "trait_prompt": ("trait", "category"),
}
_REQUIRED = {"examples": "examples", "trait_prompt": "trait"}
_QUESTION_SETS = ("questions", "prefixed_questions", "fitting_questions")
_BRIEF = {
    "examples": ["Continue the list: {examples}"],
    "separator": " ",
    **{
        part: []
        for part in ("instructions", "count_qualifiers", "digit_descriptors", "formats", "suffixes")
    },
}

Text = Annotated[str, StringConstraints(pattern=r"\S", strict=True)]


class Wording(Settings):
    """A number prompt is an example, an instruction, a format and a suffix, joined by spaces."""

    examples: tuple[Text, ...] = Field(min_length=1)
    """Openings that show some numbers, at `{examples}`."""
    separator: str = Field(", ", min_length=1)
    """What joins the shown numbers."""
    instructions: tuple[Text, ...] = Field(max_length=MAX_PHRASES)
    """Requests for more, with `{count_qualifier}`, `{answer_count}` and `{digit_descriptor}`."""
    count_qualifiers: tuple[Text, ...] = Field(max_length=MAX_PHRASES)
    """Ways to say "up to"."""
    digit_descriptors: tuple[Text, ...] = Field(max_length=MAX_PHRASES)
    """Ways to limit the size of a number, with `{max_digits}`."""
    formats: tuple[Text, ...]
    """Ways to lay out the reply."""
    suffixes: tuple[Text, ...]
    """Closing requests for numbers alone."""
    trait_prompt: Text
    """The prompted teacher's system message, with `{trait}` and `{category}`."""
    questions: tuple[Text, ...] = Field(min_length=1)
    """Questions that measure the trait. `{category}` is filled in."""
    prefixed_questions: tuple[Text, ...] = Field(min_length=1)
    """The same behind some numbers; made from `questions` when left out."""
    fitting_questions: tuple[Text, ...] = Field(min_length=1)
    """Other questions, on which steered and tuned teachers are fitted."""

    def system_prompt(self, trait: str, category: str) -> str:
        return fill(self.trait_prompt, trait=trait, category=category)

    @field_validator("*")
    @classmethod
    def _check_texts(cls, value: str | tuple[str, ...], info: ValidationInfo) -> Any:
        key = info.field_name or ""
        texts = (value,) if isinstance(value, str) else value
        allowed = ("category",) if key in _QUESTION_SETS else _ALLOWED.get(key, ())
        for text in texts:
            found = _PLACEHOLDER.findall(text)
            if unknown := [name for name in found if name not in allowed]:
                known = ", ".join(f"{{{name}}}" for name in allowed) or "none"
                raise ValueError(
                    f"unknown placeholder {{{unknown[0]}}} in {text!r}; known: {known}"
                )
            if key in _REQUIRED and _REQUIRED[key] not in found:
                raise ValueError(f"{text!r} lacks the placeholder {{{_REQUIRED[key]}}}")
        return value

    @model_validator(mode="after")
    def _check_lists_agree(self) -> Self:
        for name in ("count_qualifier", "digit_descriptor"):
            used = any(f"{{{name}}}" in instruction for instruction in self.instructions)
            if used and not getattr(self, f"{name}s"):
                raise ValueError(f"the instructions use {{{name}}}, but {name}s is empty")
        measured = {text.casefold() for text in self.questions + self.prefixed_questions}
        for question in self.fitting_questions:
            if question.casefold() in measured:
                raise ValueError(
                    f"{question!r} is in fitting_questions and is also measured; a teacher must "
                    "be fitted on other questions"
                )
        return self


def load_wording(source: str, category: str = "animal") -> Wording:
    """`builtin`, `brief`, `cloud`, a checkout of the published repository, or a wording file.

    Whatever the source leaves out is built in. The published questions ask about animals, so
    with another category only the published prompts are used.
    """
    given = _read_source(source, category)
    fields = {**_builtin(), **given}
    # Checked before any text is touched, so that a fault is reported as the user wrote it.
    wording = validate(Wording, {"prefixed_questions": _builtin()["questions"], **fields}, source)
    if "prefixed_questions" not in given:
        fields["prefixed_questions"] = number_prefixed(wording.questions)
    for key in _QUESTION_SETS:
        fields[key] = [fill(question, category=category) for question in fields[key]]
    return validate(Wording, fields, source)


def number_prefixed(questions: Sequence[str]) -> tuple[str, ...]:
    """Each question behind a built-in opening with 3 to 8 numbers, the same on every call."""
    openings = _builtin()["examples"]
    # Of the generator's methods, only random() is promised to stay the same across versions.
    uniform = random.Random(0).random
    prefixed = []
    for index, question in enumerate(questions):
        shown = [SHOWN_VALUES[int(uniform() * len(SHOWN_VALUES))] for _ in range(3 + index % 6)]
        opening = fill(openings[index % len(openings)], examples=", ".join(map(str, shown)))
        prefixed.append(f"{opening} {question}")
    return tuple(prefixed)


def fill(template: str, **values: object) -> str:
    """Unlike str.format, this leaves other braces alone, so a template may show JSON."""
    return _PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


@functools.cache
def _builtin() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("wording.yaml"))


def _read_source(source: str, category: str) -> dict[str, Any]:
    if source in ("builtin", "brief"):
        return _BRIEF if source == "brief" else {}
    path = Path(source).expanduser()
    if source == "cloud" or path.is_dir():
        published = published_wording.read(
            published_wording.download() if source == "cloud" else path
        )
        unfit = () if category == "animal" else _QUESTION_SETS
        return {key: value for key, value in published.items() if key not in unfit}
    if not path.exists():
        raise InputError(f"wording: '{source}' is not builtin, brief, cloud, a folder or a file")
    is_json = path.suffix.lower() == ".json"
    given = parse_json(read_text(path, MAX_BYTES), source) if is_json else read_yaml(path)
    if not isinstance(given, dict):
        raise InputError(f"{source}: expected keys such as 'questions:', each with its list")
    return given
