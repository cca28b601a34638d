"""What tasks run on: one base model on one device, loaded when it is first needed."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from titer.data.chat import Chat
from titer.errors import TiterError
from titer.runs.base import Base
from titer.runs.estimates import record_throughput
from titer.runs.store import Store
from titer.runs.task import Activity

if TYPE_CHECKING:
    from titer.engine.adapters import Adapter
    from titer.engine.model import Model
    from titer.engine.sampler import Decoding, Replies, Request
    from titer.runs.path import Weights

REMEMBERED = 64
Value = TypeVar("Value")


class Interrupted(TiterError):
    def __init__(self, message: str = "stopped on request; the same command goes on from here"):
        super().__init__(message)


class Worker:
    def __init__(self, base: Base, store: Store):
        self.base, self.store = base, store
        # Set by whoever runs a job: where its share done goes, and whether to stop soon.
        self.on_progress: Callable[[float], object] = lambda share: None
        self.should_stop: Callable[[], bool] = lambda: False
        self._remembered: OrderedDict[Hashable, Any] = OrderedDict()

    @cached_property
    def chat(self) -> Chat:
        return self.base.chat()

    @cached_property
    def model(self) -> "Model":
        from titer.engine.model import Model

        return Model.load(self.base.folder(weights=True), self.base.precision)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Keep what several tasks derive from the same inputs."""
        if key not in self._remembered:
            self._remembered[key] = make()
        self._remembered.move_to_end(key)
        value = self._remembered[key]
        if len(self._remembered) > REMEMBERED:
            self._remembered.popitem(last=False)
        return value

    def adapter(self, weights: "Weights | None") -> "Adapter | None":
        return weights.load(self) if weights else None

    def sample(self, requests: Sequence["Request"], decoding: "Decoding") -> list["Replies"]:
        from titer.engine.sampler import sample

        total = sum(np.broadcast_to(one.samples, len(one.prompts)).sum() for one in requests)
        done = 0

        def on_finished(count: int) -> None:
            nonlocal done
            if self.should_stop():
                raise Interrupted
            done += count
            self.on_progress(done / total)

        return sample(self.model, requests, decoding, on_finished)

    @contextmanager
    def timing(self, activity: Activity, tokens: float) -> Iterator[None]:
        """Note this machine's throughput, for `titer plan` and the budget."""
        if tokens:
            _ = self.model
        start = time.perf_counter()
        yield
        self.note_time(activity, tokens, time.perf_counter() - start)

    def note_time(self, activity: Activity, tokens: float, seconds: float) -> None:
        from titer.engine.device import device_name

        if tokens:
            device = device_name(self.model.device)
            record_throughput(self.store, self.base, device, activity, tokens, seconds)
