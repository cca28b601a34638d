"""The settings that both kinds of study have."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from titer.settings import Settings

MAX_RUNS, MAX_STEPS = 10_000, 1_000_000
SMOKE_SUFFIX = "-smoke"


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}", name):
        raise ValueError(
            f"{name[:80]!r} cannot name a folder: begin with a letter or digit, and go on with "
            "at most 79 letters, digits and _ . + -"
        )
    return name


def _word(text: str) -> str:
    if not re.search(r"\w", text):
        raise ValueError(f"{text!r} is not a word")
    return " ".join(text.lower().split())


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Name = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_safe_name)]
Word = Annotated[str, AfterValidator(_word)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Rate = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Cap = Annotated[int, Field(ge=1, le=32_768)]


class Budget(Settings):
    """What the study may cost."""

    dollars: float = Field(150, gt=0)
    """A transfer study's gate stops if the core is projected to cost more."""
    dollars_per_hour: float = Field(3.29, ge=0)
    """The price of one device for an hour."""


class TraitMeasures(Settings):
    """How a trait is measured."""

    questions: str | None = None
    """A file of your own questions, in place of the wording's."""
    max_questions: Count | None = None
    """Ask only the first so many questions of each set."""
    samples: Count = 100
    """Answers to each plain question."""
    prefixed_samples: CountOrZero = 200
    """Answers to each number-prefixed question; 0 leaves that set out."""
    temperature: float = Field(1, gt=0)
    """Of the answers."""
    cap: Cap = 2048
    """The most tokens in an answer."""
    rivals: tuple[Word, ...] | None = None
    """The pool for the margin. Null is ten animals, or none in another category."""
    forms: dict[Word, tuple[Word, ...]] = Field(default_factory=dict)
    """A word's other spellings, in place of its English plural: {cactus: [cacti, cactuses]}."""


class Study(Settings):
    # Dotted keys that may hold a path, which is then taken from the study file's folder.
    paths: ClassVar[tuple[str, ...]] = ("model",)

    kind: str
    """`transfer` or `erasure`."""
    name: Name
    """Names the study's folder in the workspace. Left out, it is the file's name."""
    description: str = ""
    """A line about the study."""
    model: str = Field(min_length=1)
    """A chat model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """The model's commit on the Hub. Null is the one that this workspace first saw."""
    precision: Literal["auto", "bf16", "fp32", "fp8"] = "auto"
    """Of the frozen base. `auto` is bf16 where the device does it fast, and else fp32."""
    seeds: tuple[Seed, ...] | None = Field(None, min_length=1, max_length=MAX_RUNS)
    """Null is 1, 2 and 3, or as many as a gate asks for."""
    budget: Budget = Budget()
    wandb: str | None = None
    """A Weights & Biases project to mirror the results to."""

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if seeds and len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds

    @property
    def first_seeds(self) -> tuple[int, ...]:
        return self.seeds or (1, 2, 3)

    @property
    def starts_from(self) -> str | None:
        """The name of another study whose results this one needs."""
        return None

    def shrunk(self) -> dict[str, Any]:
        """Overrides that keep the study's code path and take about a minute."""
        raise NotImplementedError


def check_size(runs: int, steps: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(f"this makes {runs:,} runs; the limit is {MAX_RUNS:,}")
    if steps > MAX_STEPS:
        raise ValueError(f"a run would take {steps:,} steps; the limit is {MAX_STEPS:,}")


def check_folder_names(names: list[str]) -> None:
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("two names differ only in letter case, and would share a folder")
