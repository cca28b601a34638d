"""A run is a path, and a checkpoint a point on it, named by the path so far."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from titer.engine.rows import Rows
from titer.engine.specs import ADAPTER_WEIGHTS, AdamW, Lora, Steering
from titer.files import sha256_of
from titer.runs.base import Base
from titer.runs.store import Store
from titer.runs.task import UNKEYED, Keyed, Task, digest

if TYPE_CHECKING:
    from titer.engine.adapters import Adapter
    from titer.runs.worker import Worker

Decay = Literal["constant", "linear", "cosine"]
VECTORS, HISTORY, STATE = "vectors.npy", "history.npy", "state.safetensors"


class Schedule(Keyed):
    """transformers' schedules: with a warm-up, the first update has rate 0."""

    kind = "schedule"
    decay: Decay
    peak: float
    warmup: int
    steps: int

    @cached_property
    def rates(self) -> np.ndarray:
        step = np.arange(self.steps)
        done = (step - self.warmup) / max(self.steps - self.warmup, 1)
        after = {"constant": 1, "linear": 1 - done, "cosine": (1 + np.cos(np.pi * done)) / 2}
        return self.peak * np.where(
            step < self.warmup, step / max(self.warmup, 1), after[self.decay]
        )

    def dose(self, step: int) -> float:
        return float(f"{math.fsum(self.rates[:step]):.12g}")


class Data(Keyed):
    """Training rows, which can be counted before they exist."""

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def row_tokens(self) -> float:
        """Roughly, and without what all rows share."""
        raise NotImplementedError

    def rows(self, worker: "Worker") -> Rows:
        raise NotImplementedError


class Weights(Task):
    """A stored adapter."""

    @property
    def shape(self) -> Lora | Steering:
        raise NotImplementedError

    def load(self, worker: "Worker") -> "Adapter":
        import torch

        from titer.engine.adapters import Adapter
        from titer.engine.peft_format import load_adapter

        folder = worker.store.folder(self)
        if isinstance(self.shape, Steering):
            return Adapter(self.shape, torch.from_numpy(np.load(folder / VECTORS)))
        return load_adapter(folder, worker.model.dims)


class Imported(Weights):
    """A PEFT adapter from elsewhere, named by its content."""

    kind = "imported"
    content: str
    lora: Lora
    folder: Path = field(metadata=UNKEYED)

    @classmethod
    def read(cls, folder: Path, base: Base) -> "Imported":
        from titer.engine.peft_format import load_adapter

        shape = load_adapter(folder, base.dimensions(), base.name).shape
        assert isinstance(shape, Lora)
        return cls(sha256_of(folder / ADAPTER_WEIGHTS), shape, folder)

    @property
    def shape(self) -> Lora:
        return self.lora

    def run(self, worker: "Worker") -> None:
        from titer.engine.peft_format import load_adapter, save_adapter

        dims = worker.base.dimensions()
        with worker.store.writing(self) as folder:
            save_adapter(load_adapter(self.folder, dims), dims, folder, worker.base.name)


class Run(Keyed):
    kind = "run"
    base: Base
    data: Data
    # The shape of a fresh adapter, or the adapter to go on from with a fresh optimizer.
    start: Lora | Steering | Weights
    seed: int
    batch: int
    optimizer: AdamW
    schedule: Schedule
    # A number of its own makes a run be trained again, whatever is stored.
    replicate: int = 0
    # Each step is summed from at least this many passes, which changes only the rounding.
    pieces: int = 1

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        return super().inputs()

    def inputs(self) -> dict[str, Any]:
        # Every point on the run asks for them.
        return self._inputs

    @cached_property
    def lineage(self) -> str:
        """All but the schedule: runs of one lineage coincide for as long as their rates do."""
        return digest({**self.inputs(), "schedule": None})

    @property
    def shape(self) -> Lora | Steering:
        return self.start.shape if isinstance(self.start, Weights) else self.start

    @property
    def needs(self) -> Sequence[Task]:
        return [*self.data.needs, *([self.start] if isinstance(self.start, Weights) else [])]

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data) / self.batch)

    @property
    def step_tokens(self) -> float:
        return min(self.batch, len(self.data)) * self.data.row_tokens

    def passes(self, step: int) -> int:
        """How many examples have been seen, repeats included."""
        epochs, further = divmod(step, self.steps_per_epoch)
        return epochs * len(self.data) + further * self.batch

    def batch_at(self, step: int) -> np.ndarray:
        """The rows of the update that leads from `step` to `step + 1`."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return _order(self.seed, len(self.data), epoch)[index * self.batch :][: self.batch]

    def at(self, step: int) -> Weights | None:
        """The adapter after `step` updates. None is the base model."""
        if step == 0:
            return self.start if isinstance(self.start, Weights) else None
        return Checkpoint(self, step)

    def stored(self, store: Store, kind: type["Point"]) -> list["Point"]:
        """The stored points of this kind that lie on this run, earliest first."""
        folders = (store.root / kind.kind / self.lineage).glob("*-*")
        steps = sorted({int(folder.name.split("-")[0]) for folder in folders})
        points = [kind(self, step) for step in steps if step <= self.steps]
        return [point for point in points if store.has(point)]


@lru_cache(maxsize=256)
def _order(seed: int, size: int, epoch: int) -> np.ndarray:
    return permutation(size, "order", seed, epoch)


def permutation(size: int, *names: int | str) -> np.ndarray:
    """The same in every version of numpy, which promises that of raw bits only."""
    entropy = int(digest([size, *names]), 16)
    return np.argsort(np.random.PCG64(entropy).random_raw(size), kind="stable")


class Point(Task):
    """Something that training leaves at a step. Stop points and measures are no part of its key."""

    on: Run
    step: int

    def inputs(self) -> dict[str, Any]:
        # In fp32, which hides the last bits in which processors' cosines differ.
        rates = self.on.schedule.rates[: self.step].astype("<f4").tobytes()
        path = self.on.inputs() | {"schedule": hashlib.sha256(rates).hexdigest()}
        return {**path, "step": self.step}

    @property
    def place(self) -> str:
        return f"{self.kind}/{self.on.lineage}/{self.step}-{self.key}"

    @property
    def needs(self) -> Sequence[Task]:
        return self.on.needs


class Checkpoint(Point, Weights):
    """The adapter, with the loss and gradient norm of every step so far."""

    kind = "checkpoint"

    @property
    def shape(self) -> Lora | Steering:
        return self.on.shape

    def history(self, store: Store) -> np.ndarray:
        return np.load(store.folder(self) / HISTORY)


class State(Point):
    """The adapter with its optimizer, from which a longer run goes on."""

    kind = "state"


class ResumePoint(Point):
    """A state that is removed once a later one is stored."""

    kind = "resume"


class Diverged(Point):
    """The step at which the loss or its gradient was first not finite. The run ends there."""

    kind = "diverged"
