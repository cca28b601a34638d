"""How long work takes: from throughput measured in this workspace, or else from benchmarks."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from titer.runs.base import Base
from titer.runs.store import Store
from titer.runs.task import Activity, Work

LOG = "throughput.jsonl"
# Less than this is mostly warm-up.
ENOUGH_SECONDS = 5

# Where it was measured, the model's size, and tokens a second as tasks count them.
_LARGE_ON_GPU = "an H100", 6.5e9, {"train": 23e3, "score": 69e3, "generate": 50e3, "answer": 27e3}
_SMALL_ON_GPU = (
    "a shared H200",
    1.06e8,
    {"train": 137e3, "score": 480e3, "generate": 170e3, "answer": 76e3},
)
_SMALL_ON_CPU = (
    "two CPU cores",
    1.06e8,
    {"train": 200, "score": 570, "generate": 530, "answer": 590},
)


def record_throughput(
    store: Store, base: Base, device: str, activity: Activity, tokens: float, seconds: float
) -> None:
    with (store.root / LOG).open("a") as log:
        log.write(json.dumps([base.key, device, activity, tokens, seconds]) + "\n")


@dataclass(frozen=True)
class Throughput:
    tokens_per_second: dict[str, float]
    # Where each figure comes from.
    sources: dict[str, str]

    @classmethod
    def of(cls, store: Store, base: Base, device: str, on_gpu: bool) -> "Throughput":
        large = base.parameters > 1e9
        where, size, rates = _LARGE_ON_GPU if large else _SMALL_ON_GPU if on_gpu else _SMALL_ON_CPU
        speeds = {activity: rate * size / base.parameters for activity, rate in rates.items()}
        sources = dict.fromkeys(get_args(Activity), f"titer's benchmarks on {where}")
        for activity, (tokens, seconds) in _measured(store, base, device).items():
            if seconds >= ENOUGH_SECONDS:
                speeds[activity] = tokens / seconds
                sources[activity] = f"throughput measured in this workspace on {device}"
        return cls(speeds, sources)

    def seconds(self, work: Iterable[Work]) -> float:
        return sum(tokens / self.tokens_per_second[activity] for activity, tokens in work)


def _measured(store: Store, base: Base, device: str) -> dict[str, list[float]]:
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    path = store.root / LOG
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            key, measured_on, activity, *amounts = json.loads(line)
            tokens, seconds = map(float, amounts)
        except (ValueError, TypeError):
            continue  # A line cut short by a crash.
        if (key, measured_on) == (base.key, device):
            totals[activity][0] += tokens
            totals[activity][1] += seconds
    return totals
