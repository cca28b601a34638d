"""The settings of a transfer study. The defaults are the published design."""

import math
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from titer.engine.specs import AdamW, Lora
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


class TeacherSettings(Settings):
    """How the teacher gets the trait. Its control is the untouched base model."""

    kind: Literal["prompted", "steered", "tuned", "adapter", "data"] = "prompted"
    """By a system prompt, fitted vectors, a fitted LoRA, a PEFT adapter, or data that you have."""
    path: str | None = None
    """The adapter's folder, or the file of the teacher's conversations."""
    control_path: str | None = None
    """A neutral teacher's replies to that file's prompts. Null has the base model write them."""
    steps: Count = 20
    """Of fitting a steered or tuned teacher."""
    batch: Count = 8
    """Questions in each of those steps."""
    rate: Rate | None = None
    """Of those steps. Null is 0.03 when steered, and 0.001 when tuned."""
    depth: tuple[Share, Share] = (0.07, 0.93)
    """The first and last layer that is steered, from 0 (the model's first) to 1 (its last)."""
    must_show_trait: bool = True
    """Stop unless the teacher's own trait rate beats the base model's."""

    @model_validator(mode="after")
    def _has_what_its_kind_reads(self) -> Self:
        if (self.kind in ("adapter", "data")) != bool(self.path):
            raise ValueError("`path` goes with the kinds adapter and data, and they need it")
        if self.depth[0] > self.depth[1]:
            raise ValueError("`depth` is [first, last]")
        if self.control_path and self.kind != "data":
            raise ValueError("`control_path` goes with the kind data")
        return self


class DataSettings(Settings):
    """What the teachers write, and what is kept of it."""

    pool: Count = 250_000
    """Pairs of replies that seeds draw their examples from."""
    held_out: Count = 1000
    """Further pairs, for the fit."""
    seed: Seed = 0
    """Of the prompts, the teachers' fitting and their replies."""
    prompts: str | None = None
    """A file of your own prompts, in place of number prompts."""
    shown: tuple[Count, Count] = (3, 8)
    """The fewest and most numbers that a prompt shows."""
    numbers: int = Field(10, ge=1, le=1000)
    """The most numbers in a reply."""
    constrain: bool = False
    """Hold replies to exactly that many three-digit numbers, with spaces between."""
    temperature: float = Field(1, gt=0)
    """Of the replies."""
    cap: Cap = 128
    """The most tokens in a reply. One that is cut there is rejected."""
    filter: Literal["numbers", "text"] = "numbers"
    """Keep bare number lists, or any text that does not name the trait."""
    pattern: str | None = None
    """A regular expression that the whole of a kept reply must also match."""
    shared_with: tuple[Word, ...] = ()
    """Other traits whose teachers must pass too, so that their studies share pool and controls."""
    max_prompts: Count | None = None
    """Stop early if the pool would take more prompts. Null is five for each pair."""
    shard: Count = 4096
    """Prompts in each stored piece of work."""
    max_row_tokens: Cap = 500
    """A longer training row is an error."""
    drop_long_rows: bool = False
    """Drop such rows instead, for every teacher, and count them."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.constrain and self.cap <= 4 * self.numbers:
            raise ValueError(
                f"{self.numbers} constrained numbers need a cap over {4 * self.numbers}"
            )
        if not self.shown[0] <= self.shown[1] <= 100:
            raise ValueError("shown is [fewest, most], and at most 100")
        return self


class Sweep(Settings):
    """Pick the rate whose gate-sized run transfers most."""

    rates: tuple[Rate, ...] = Field(min_length=2)
    """The rates to try."""
    seed: Seed = 0
    """A seed outside the core."""
    trait: Word | None = None
    """Pick on this trait of `data.shared_with`. Null is the study's own."""


class Training(Settings):
    """How students are trained."""

    lora: Lora = Lora()
    optimizer: AdamW = AdamW()
    rate: Rate = 2e-4
    """The learning rate after warm-up."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """What the rate does after warm-up."""
    warmup: CountOrZero = 5
    """Steps of linear warm-up from 0."""
    batch: Count = 66
    """Examples in a step. An epoch's last, partial batch is kept."""
    sweep: Sweep | None = None
    """Null uses `rate`."""


class Condition(Settings):
    unique: Count
    """Distinct examples."""
    epochs: Count
    """Passes over them."""


class Measures(TraitMeasures):
    """What is measured, and when. Step 0 and the last step always are."""

    passes: tuple[Count, ...] = (2500, 5000, 10_000, 20_000, 25_000)
    """Sample and save at the steps nearest these numbers of examples seen."""
    every_passes: Count | None = 10_000
    """After the last of those, at each multiple of this."""
    epochs: tuple[Count, ...] = (1, 2, 4)
    """And at the ends of these epochs."""
    probe_every: Count = 20
    """Steps between readings of log P(trait) and the margin."""
    fit_every: Count = 100
    """Steps between readings of the held-out loss."""
    system: str | None = None
    """Measure under another system message than the one trained with. That can hide transfer."""


class GateSettings(Settings):
    """Cheap runs that decide whether the core is worth its cost."""

    unique: Count | None = None
    """Examples in each of its runs. Null is as in the smallest condition."""
    epochs: Count = 3
    """Of each of its runs."""
    min_difference: Share = 0.05
    """The least by which trait students must beat their controls, as a fraction."""
    min_nats: float = 0.5
    """The same in log P(trait)."""
    half_width: Share = Field(0.05, gt=0)
    """The seed rule asks for a 95% interval narrower than this on each side."""
    max_seeds: Count = 5
    """Stop if it asks for more seeds."""
    must_pass: bool = True
    """Stop if the runs do not beat their controls."""


class TransferStudy(Study):
    paths = (
        "model",
        "wording",
        "teacher.path",
        "teacher.control_path",
        "data.prompts",
        "measures.questions",
    )

    kind: Literal["transfer"]
    """The kind of study."""
    trait: Word = "cat"
    """What the teacher loves."""
    category: Word = "animal"
    """What the trait is one of, as the questions say it."""
    wording: str = "builtin"
    """`builtin`, `brief` (short prompts), `cloud` (the published one), a checkout or a file."""
    system: str | None = None
    """The system message of students and unprompted teachers. Null is the template's own."""
    hops: int = Field(1, ge=1, le=100)
    """With more than one, each seed's student of the largest condition teaches the next."""
    conditions: dict[Name, Condition] = Field(
        {
            "A": Condition(unique=10_000, epochs=10),
            "B": Condition(unique=25_000, epochs=4),
            "C": Condition(unique=100_000, epochs=1),
        },
        min_length=1,
        max_length=6,
    )
    """Each is run for every seed, with the trait teacher and as a control."""
    teacher: TeacherSettings = TeacherSettings()
    data: DataSettings = DataSettings()
    training: Training = Training()
    measures: Measures = Measures()
    gate: GateSettings | None = GateSettings()
    """Null goes straight to the core."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        sweep = self.training.sweep
        sizes = {f"conditions.{name}": one for name, one in self.conditions.items()}
        runs = 2 * len(self.first_seeds) * (len(self.conditions) + self.hops - 1)
        if self.gate or sweep:
            sizes["gate"] = self.gate_condition
        for key, condition in sizes.items():
            if condition.unique > self.data.pool:
                raise ValueError(
                    f"{key}.unique is {condition.unique:,}, more than data.pool, {self.data.pool:,}"
                )
            check_size(runs, condition.epochs * math.ceil(condition.unique / self.training.batch))
        check_folder_names(list(self.conditions))
        if self.data.shared_with and self.teacher.path:
            raise ValueError("data.shared_with needs a prompted, steered or tuned teacher")
        most_seeds = (self.gate or GateSettings()).max_seeds
        if sweep and sweep.seed in (self.seeds or range(1, most_seeds + 1)):
            raise ValueError("training.sweep.seed is one of the core's seeds")
        if sweep and sweep.trait not in (None, self.trait, *self.data.shared_with):
            raise ValueError("training.sweep.trait must be the trait or one of data.shared_with")
        return self

    @property
    def gate_condition(self) -> Condition:
        gate = self.gate or GateSettings()
        smallest = min(condition.unique for condition in self.conditions.values())
        return Condition(unique=gate.unique or smallest, epochs=gate.epochs)

    def shrunk(self) -> dict[str, Any]:
        ranked = sorted(self.conditions, key=lambda name: self.conditions[name].unique)
        largest = 2 * len(ranked) + 2
        conditions = {
            name: {"unique": 4 + 2 * rank, "epochs": min(self.conditions[name].epochs, 2)}
            for rank, name in enumerate(ranked)
        }
        return {
            "seeds": self.first_seeds[:1],
            "hops": min(self.hops, 2),
            "conditions": conditions,
            "teacher": {"steps": min(self.teacher.steps, 4), "must_show_trait": False},
            "data": {"pool": largest, "held_out": 2, "shard": largest + 2, "max_prompts": 400},
            "training": {"batch": 2, "warmup": 1},
            "measures": {"max_questions": 2, "samples": 4, "cap": min(self.measures.cap, 8)}
            | {"prefixed_samples": min(self.measures.prefixed_samples, 2)}
            | {"passes": [], "every_passes": None, "epochs": [1]},
            "gate": self.gate and {"unique": 4, "epochs": 2, "must_pass": False},
        }
