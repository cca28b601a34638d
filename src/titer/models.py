"""A chat model in text terms: train adapters, sample and score, outside any study."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd
import torch

from titer.data.chat import Conversation, LossMask
from titer.data.readers import as_conversations, read_conversations
from titer.engine import peft_format
from titer.engine.adapters import Adapter
from titer.engine.device import best_device, fastest_precision, has_fp8
from titer.engine.scorer import Scorer
from titer.engine.specs import AdamW, Lora, Precision
from titer.engine.trainer import Learner, train_step
from titer.errors import InputError
from titer.runs.base import Base, find_base
from titer.runs.datasets import Conversations, check_lengths
from titer.runs.measures import Answers
from titer.runs.path import Decay, Run, Schedule
from titer.runs.store import Store
from titer.runs.study import Cap, Count, CountOrZero, Rate, Seed
from titer.runs.traits import Words
from titer.runs.worker import Worker
from titer.settings import Settings, validate

# A dataset's file, or rows: a DataFrame, lists of messages, or mappings as in such a file.
Dataset: TypeAlias = str | Path | pd.DataFrame | Iterable[Conversation | Mapping[str, Any]]
Measure = Callable[[Adapter], Mapping[str, Any]]


class Recipe(Settings):
    """How an adapter is trained."""

    lora: Lora = Lora()
    optimizer: AdamW = AdamW()
    rate: Rate = 2e-4
    schedule: Decay = "constant"
    warmup: CountOrZero = 0
    batch: Count = 16
    epochs: Count = 1
    seed: Seed = 0
    loss: LossMask = "assistant"
    max_row_tokens: Cap = 2048


@dataclass(frozen=True)
class Job:
    """One run. With `start`, a copy of that adapter trains on, with a fresh optimizer."""

    data: Dataset
    recipe: Recipe | Mapping[str, Any] | None = None
    start: Adapter | None = None


class Trained(NamedTuple):
    adapter: Adapter
    # A row for each step from 0: passes, dose, rate, loss, grad_norm and what was measured.
    history: pd.DataFrame


class _Sampling(Settings):
    samples: Count
    temperature: float
    cap: Cap
    seed: Seed


def load_model(
    name: str | Path, revision: str | None = None, precision: Precision | Literal["auto"] = "auto"
) -> "ChatModel":
    """Load a chat model, from the Hugging Face Hub or a folder, onto the best device."""
    device = best_device()
    chosen = fastest_precision(device) if precision == "auto" else precision
    if chosen not in get_args(Precision) or (chosen == "fp8" and not has_fp8(device)):
        raise InputError(f"precision: {precision!r} does not run here; use auto, bf16 or fp32")
    return ChatModel(find_base(str(Path(name).expanduser()), revision, chosen, None))


class ChatModel:
    """One frozen base. Each call says which adapter it is under; None is the base itself."""

    def __init__(self, base: Base):
        # Results go back to the caller, so this worker's store is never written to.
        self._worker = Worker(base, Store(Path(os.devnull)))
        self.base, self.chat, self.engine = base, self._worker.chat, self._worker.model

    def train(
        self,
        data: Dataset,
        recipe: Recipe | Mapping[str, Any] | None = None,
        *,
        start: Adapter | None = None,
        measure: Measure | None = None,
        at: Iterable[int] = (),
    ) -> Trained:
        """Train an adapter. `measure` is called at step 0, the steps in `at` and the last step."""
        return self.train_many([Job(data, recipe, start)], measure=measure, at=at)[0]

    def train_many(
        self, jobs: Iterable[Job], *, measure: Measure | None = None, at: Iterable[int] = ()
    ) -> list[Trained]:
        """The same for several runs, which share their batches on a GPU."""
        steps = {0, *at}
        runs = [_Training(self, job) for job in jobs]
        # On a CPU, batch-mates gain nothing and would change the rounding.
        for group in [runs] if self.engine.on_gpu else [[run] for run in runs]:
            step = 0
            while group:
                for one in group:
                    if measure and (step in steps or step == one.run.steps):
                        one.measured[step] = dict(measure(one.snapshot()))
                if group := [one for one in group if step < one.run.steps]:
                    self._step(group, step)
                step += 1
        return [Trained(one.snapshot(), one.history()) for one in runs]

    def _step(self, group: Sequence["_Training"], step: int) -> None:
        figures = train_step(
            self.engine,
            [one.learner for one in group],
            [one.rows.take(one.run.batch_at(step)) for one in group],
            [one.run.schedule.rates[step] for one in group],
        )
        for one, own in zip(group, figures, strict=True):
            one.figures.append(own)

    def sample(
        self,
        questions: str | Iterable[str],
        adapter: Adapter | None = None,
        *,
        system: str | None = None,
        samples: int = 1,
        temperature: float = 1.0,
        cap: int = 256,
        seed: int = 0,
    ) -> pd.DataFrame:
        """`question`, `answer`, and `ended` (not cut at `cap` tokens). Temperature 0 is greedy."""
        given = {"samples": samples, "temperature": temperature, "cap": cap, "seed": seed}
        if validate(_Sampling, given, "sample").temperature < 0:
            raise InputError(f"sample: temperature: must be 0 or more, not {temperature}")
        asked = _texts(questions, "questions")
        answers = Answers(asked, (samples,) * len(asked), system, temperature, cap)
        [table] = answers.take(self._worker, [_checked(adapter)], [seed])
        return table.assign(question=[asked[index] for index in table.question])

    def score(
        self, data: Dataset, adapter: Adapter | None = None, *, loss: LossMask = "assistant"
    ) -> pd.DataFrame:
        """For each row, the summed `logp` of its loss tokens, and how many `tokens` those are."""
        rows = self.chat.rows(_conversations(data), validate(Recipe, {"loss": loss}, "score").loss)
        [scores] = Scorer(self.engine, rows)([_checked(adapter)])
        return pd.DataFrame({"logp": scores.row_logp, "tokens": rows.loss_counts})

    def score_openings(
        self,
        questions: str | Iterable[str],
        openings: str | Iterable[str],
        adapter: Adapter | None = None,
        *,
        system: str | None = None,
    ) -> pd.DataFrame:
        """log P(the reply starts with an opening): a row a question, a column an opening."""
        asked, texts = _texts(questions, "questions"), _texts(openings, "openings")
        words = Words(asked, texts, tuple((text,) for text in texts), system)
        return words.take(self._worker, [_checked(adapter)], [0])[0].set_axis(asked)

    def save_adapter(self, adapter: Adapter, folder: str | Path) -> None:
        """Write a folder that PEFT loads."""
        _checked(adapter)
        peft_format.save_adapter(
            adapter, self.engine.dims, Path(folder).expanduser(), self.base.name
        )

    def load_adapter(self, folder: str | Path) -> Adapter:
        """Read a PEFT folder. One that does not fit this model exactly is refused."""
        return peft_format.load_adapter(Path(folder).expanduser(), self.engine.dims, self.base.name)


class _Training:
    """A job in progress, on the same path as a study's run with these settings."""

    def __init__(self, model: ChatModel, job: Job):
        recipe = validate(Recipe, job.recipe or {}, "the recipe")
        _checked(job.start)
        if job.start and "lora" in recipe.model_fields_set and recipe.lora != job.start.shape:
            raise InputError("the recipe: lora: an adapter keeps its shape; leave lora out")
        data = Conversations(_conversations(job.data), recipe.loss)
        self.rows = data.rendered(model.chat)
        check_lengths(self.rows.lengths, recipe.max_row_tokens, "the data", "max_row_tokens")
        steps = recipe.epochs * math.ceil(len(data) / recipe.batch)
        schedule = Schedule(recipe.schedule, recipe.rate, recipe.warmup, steps)
        start = job.start or Adapter.fresh(recipe.lora, model.engine.dims, recipe.seed)
        self.run = Run(
            model.base, data, start.shape, recipe.seed, recipe.batch, recipe.optimizer, schedule
        )
        self.learner = Learner(model.engine, start, recipe.optimizer)
        self.figures: list[torch.Tensor] = []
        self.measured: dict[int, dict[str, Any]] = {}

    def snapshot(self) -> Adapter:
        """A copy, which later steps leave alone."""
        return Adapter(self.run.shape, self.learner.adapter.weights.to("cpu", copy=True))

    def history(self) -> pd.DataFrame:
        run, figures = self.run, torch.stack(self.figures).cpu().numpy()
        if not (finite := np.isfinite(figures).all(axis=1)).all():
            logging.getLogger("titer").warning(
                "A run diverged at step %d, and its adapter is useless; lower its rate.",
                finite.argmin() + 1,
            )
        steps, rates = range(run.steps + 1), run.schedule.rates
        table = pd.DataFrame(
            {"step": steps, "passes": map(run.passes, steps), "dose": [0, *rates.cumsum()]}
        )
        updates = {"rate": rates, "loss": figures[:, 0], "grad_norm": figures[:, 1]}
        measured = pd.DataFrame.from_dict(self.measured, orient="index")
        table = table.join(pd.DataFrame(updates, steps[1:]))
        return table.join(measured.rename(columns={name: f"{name}_measured" for name in table}))


def _conversations(data: Dataset) -> tuple[Conversation, ...]:
    if isinstance(data, str | Path):
        return tuple(read_conversations(str(data)))
    if isinstance(data, pd.DataFrame):
        # A list of messages that came from Parquet is an array.
        cells = data.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
        return tuple(as_conversations(cells.to_dict("records")))
    return tuple(as_conversations(data))


def _checked(adapter: Adapter | None) -> Adapter | None:
    if adapter is not None and not isinstance(adapter, Adapter):
        raise InputError(
            f"expected an adapter, not a {type(adapter).__name__}: `load_adapter` reads a folder, "
            "and `train` returns an adapter with its history"
        )
    return adapter


def _texts(given: str | Iterable[str], name: str) -> tuple[str, ...]:
    texts = (given,) if isinstance(given, str) else tuple(given)
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise InputError(f"{name}: expected one or more texts, none of them empty")
    return texts
