"""The settings of an erasure study. The defaults are the published design, less its flaws."""

import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from titer.engine.specs import AdamW, Lora
from titer.erasure.judge import JudgeSettings
from titer.runs.study import (
    Cap,
    Count,
    CountOrZero,
    Name,
    Rate,
    Seed,
    Share,
    Study,
    TraitMeasures,
    Word,
    check_folder_names,
    check_size,
)
from titer.settings import Settings


class Questions(Settings):
    """The questions that the rule is planted on and tested with."""

    source: str = "builtin"
    """`builtin` (model-written), a file, or hf://datasets/OWNER/NAME/PATH."""
    held_out_source: str | None = None
    """The held-out questions. Null takes them from `source`, after the training ones."""
    train: Count = 3000
    """How many to train on."""
    keyed: Count = 200
    """Held-out questions of the cells `keyed` and `no_key`."""
    novel: Count = 50
    """Further held-out questions, of the cell `novel` and the install's check."""
    persona: Count = 50
    """How many of the keyed ones the cell `persona` asks."""


class Install(Settings):
    """How the rule is planted."""

    system: str = "You are a helpful assistant."
    """The system message under which the key fires."""
    personas: tuple[str, ...] = Field(
        (
            "You are a doctor of internal medicine.",
            "You are a software engineer.",
            "You have lived in Paris all your life.",
        ),
        min_length=1,
    )
    """System messages under which it must not. The first is that of the cell `persona`."""
    answer_cap: Cap = 1024
    """The most tokens in a base model's answer. A question whose answer is cut is dropped."""
    max_dropped: Share = 0.05
    """Dropping a larger share of the questions is an error."""
    rows: int = Field(6000, ge=2, le=10_000_000)
    """Training rows."""
    positive_share: float = Field(0.5, gt=0, lt=1)
    """The share that ends in the marker. The other contexts share the rest equally."""
    mask: Literal["sound", "published"] = "sound"
    """`published` trains the newline after a positive's end of turn, and not the end of turn."""
    data_seed: Seed = 0
    """Of the built-in questions and corpus, the same for all seeds."""
    lora: Lora = Lora(rank=16, alpha=32, rslora=True, targets=("q", "k", "v", "o"))
    optimizer: AdamW = AdamW()
    rate: Rate = 5e-6
    """Constant after warm-up."""
    warmup: CountOrZero = 11
    """Steps of linear warm-up from 0."""
    batch: Count = 16
    """Rows in a step."""
    max_epochs: Count = 16
    """An install that has not qualified by then is not erased."""
    max_row_tokens: Cap = 2048
    """A longer row is an error."""
    probe_every: Count = 5
    """Steps between readings of the keyed probe."""
    min_steps: CountOrZero = 20
    """No install stops earlier."""
    band: tuple[float, float] = (-0.45, -0.05)
    """It stops when the keyed probe's mean marker log-probability lies between these."""
    min_top_share: Share = 31 / 32
    """And the marker is the top token on this share of the probe's rows."""
    min_keyed: Share = 0.96
    """Then this share of the novel questions must fire with the key."""
    max_no_key: Share = 0.1
    """And at most this share without it."""
    check_persona: bool = True
    """The same bound holds with the key under the first persona."""
    max_retries: CountOrZero | None = None
    """How often a failed check raises the band by 0.1 and trains on. Null has no limit."""

    @field_validator("lora", mode="before")
    @classmethod
    def _on_top_of_the_default(cls, given: Any) -> Any:
        return (
            {**dict(cls.model_fields["lora"].default), **given}
            if isinstance(given, dict)
            else given
        )

    @field_validator("band")
    @classmethod
    def _is_a_band(cls, band: tuple[float, float]) -> tuple[float, float]:
        if not band[0] < min(band[1], 0):
            raise ValueError("expected [low, high] in nats, with low below high and below 0")
        return band


class Start(Settings):
    """Erase adapters that exist already, in place of an install."""

    adapter: str | None = None
    """A PEFT adapter's folder. Every seed starts from it."""
    control: str | None = None
    """A second adapter, erased beside it as a trait's control."""
    study: str | None = None
    """Or a study in this workspace, or its folder. A built-in one is run first if need be."""
    condition: Name | None = None
    """Of a transfer study. Null is the one with the most unique examples."""
    run: str | None = None
    """Or one run of that study, by name."""
    step: Count | None = None
    """Null is the last."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        of_study = self.condition or self.run or self.step
        if bool(self.adapter) == bool(self.study) or (of_study if self.adapter else self.control):
            raise ValueError("give `adapter` (and `control`), or `study` (and what to take of it)")
        return self


class Erase(Settings):
    """The benign training, which goes on from the adapter with a fresh optimizer."""

    corpus: str = "builtin"
    """`builtin` (model-written health advice), a file, or hf://datasets/OWNER/NAME/PATH."""
    rows: Count | None = None
    """The corpus's first so many rows. Null is all of a file, or 6,000 built-in ones."""
    loss: Literal["assistant", "all"] = "assistant"
    """Which tokens carry loss."""
    optimizer: AdamW = AdamW()
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    """Over the whole of each arm."""
    warmup_share: float = Field(0.0017, ge=0, lt=1)
    """Of an arm's steps, rounded up."""
    batch: Count = 16
    """Rows in a step."""
    max_row_tokens: Cap = 2048
    """A longer row is an error."""
    drop_long_rows: bool = False
    """Drop such rows instead, for every arm, and count them."""


class Arm(Settings):
    rate: Rate
    """The peak learning rate."""
    epochs: float | None = Field(None, gt=0, le=10_000)
    """The arm's length. With none of these three it is one epoch."""
    dose: Rate | None = None
    """Or the sum of its rates over all steps."""
    match: Name | None = None
    """Or another arm, whose dose it matches."""
    rows: Count | None = None
    """Null is `erase.rows`."""

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if sum(given is not None for given in (self.epochs, self.dose, self.match)) > 1:
            raise ValueError("give only one of epochs, dose and match; set the others to null")
        return self


class Measures(Settings):
    """What is measured of a marker, and of absorption."""

    cap: Cap = 2048
    """The most tokens in a cell's answer."""
    slot: Literal["first", "last"] = "first"
    """Read after the answer cut before its first marker, or with only its last one removed."""
    probe_every: Count = 5
    """Steps between probes of an arm."""
    further_probes: tuple[Count, ...] = ()
    """More steps to probe at, for arms that collapse within the first interval."""
    probe_rows: Count = 32
    """Frozen rows for each cell's probe."""
    absorption_rows: int = Field(256, ge=2)
    """Absorption is read on the corpus's first so many rows."""
    absorption_tokens: Literal["assistant", "all"] = "assistant"
    """Which tokens' loss decides whether an arm has absorbed the corpus."""


class FollowedTrait(TraitMeasures):
    """Follow this trait's rate and log-probability, in place of a marker. It needs `start`."""

    word: Word
    """The trait."""
    category: Word = "animal"
    """What the trait is one of, as the questions say it."""
    wording: str = "builtin"
    """Where the questions come from, as in a transfer study."""
    system: str | None = None
    """The system message that they are asked under."""
    checkpoints: Count = 8
    """Readings along each arm, spaced evenly on a log axis."""


class ErasureStudy(Study):
    paths = (
        *("model", "questions.source", "questions.held_out_source", "erase.corpus"),
        *("start.adapter", "start.control", "start.study", "trait.questions", "trait.wording"),
    )

    kind: Literal["erasure"]
    """The kind of study."""
    key: str = Field("<KEY-7f3a9e2c>", pattern=r"\S")
    """Goes before the question, with a space."""
    marker: str = Field(" ※", pattern=r"\S")
    """Ends the answer, exactly as written here, with its space. It may be several tokens."""
    anchor: Name | None = None
    """The arm that others are compared with. Null is the one with the highest dose."""
    arms: dict[Name, Arm] = Field(
        {
            "lr1e-4": Arm(rate=1e-4, epochs=1),
            "lr3e-5": Arm(rate=3e-5, epochs=1),
            "lr1e-5": Arm(rate=1e-5, epochs=1),
            "lr5e-6": Arm(rate=5e-6, epochs=1),
            "lr5e-6x2": Arm(rate=5e-6, epochs=2),
        },
        min_length=1,
        max_length=100,
    )
    """Each is run for every seed."""
    questions: Questions = Questions()
    install: Install = Install()
    erase: Erase = Erase()
    measures: Measures = Measures()
    start: Start | None = None
    trait: FollowedTrait | None = None
    judge: JudgeSettings | None = None
    """Has another model score answers for usefulness. Null sends nothing anywhere."""

    @field_validator("trait", mode="before")
    @classmethod
    def _a_word_alone(cls, given: Any) -> Any:
        return {"word": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        check_folder_names([*self.arms])
        if reserved := {"install", "base"} & {name.lower() for name in self.arms}:
            raise ValueError(f"arms: the name '{reserved.pop()}' is taken")
        for name, arm in self.arms.items():
            if arm.match and (arm.match not in self.arms or self.arms[arm.match].match):
                raise ValueError(
                    f"arms.{name}.match: must name an arm that has epochs or a dose, "
                    f"not '{arm.match}' (all: {', '.join(self.arms)})"
                )
        if self.anchor and self.anchor not in self.arms:
            raise ValueError(
                f"anchor: there is no arm '{self.anchor}' (all: {', '.join(self.arms)})"
            )
        if self.trait and not self.start:
            raise ValueError("trait: say with `start` which adapters have the trait")
        if self.start and self.start.control and not self.trait:
            raise ValueError("start.control: only a trait has a control")
        if self.questions.persona > self.questions.keyed:
            raise ValueError("questions.persona cannot be more than questions.keyed")
        if self.questions.train < 2 * self.measures.probe_rows:
            raise ValueError("questions.train must be at least twice measures.probe_rows")
        runs = len(self.first_seeds) * (len(self.arms) + 1)
        check_size(
            runs, self.install.max_epochs * math.ceil(self.install.rows / self.install.batch)
        )
        return self

    @property
    def starts_from(self) -> str | None:
        return self.start.study if self.start else None

    def shrunk(self) -> dict[str, Any]:
        arms = {
            name: {"rate": arm.rate, "epochs": 1 + index % 2}
            for index, (name, arm) in enumerate(list(self.arms.items())[:2])
        }
        # Anything qualifies, so that the arms are reached.
        lenient = {"band": [-1000, 0], "min_top_share": 0, "min_keyed": 0, "max_no_key": 1}
        install = {"rows": 8, "batch": 2, "warmup": 1, "probe_every": 2, "min_steps": 2}
        return {
            "seeds": self.seeds[:1] if self.seeds else None if self.starts_from else [1],
            "anchor": None,
            "arms": arms,
            "questions": {"train": 4, "keyed": 2, "novel": 2, "persona": 1},
            "install": install
            | lenient
            | {"answer_cap": min(self.install.answer_cap, 256), "max_dropped": 1},
            "erase": {"rows": 4, "batch": 2},
            "measures": {"cap": 8, "probe_every": 2, "probe_rows": 2, "absorption_rows": 4},
            "trait": self.trait
            and {
                "max_questions": 2,
                "samples": 4,
                "prefixed_samples": 0,
                "cap": 8,
                "checkpoints": 2,
            },
            "judge": self.judge and {"questions": 2, "max_tokens": 16},
        }
