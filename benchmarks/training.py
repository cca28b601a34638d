"""Training speed in examples a second: the median step after warm-up, batch building included."""

import copy
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from workloads import (
    DEVICE,
    DTYPE,
    Outcome,
    engine,
    free_models,
    large_folder,
    now,
    padded,
    pretrained,
    rows,
)

from titer.engine.adapters import Adapter, Dimensions
from titer.engine.model import Model
from titer.engine.peft_format import save_adapter
from titer.engine.rows import Rows
from titer.engine.specs import AdamW, Lora
from titer.engine.trainer import Learner, train_step

WARM_UP, RATE = 3, 2e-4
ON_GPU = DEVICE.type == "cuda"


@dataclass(frozen=True)
class Job:
    size: str
    shape: Lora
    batch: int
    # Inclusive ranges of lengths.
    prompt: tuple[int, int]
    reply: tuple[int, int]
    runs: int = 1
    steps: int = 12
    # Rows in a pass, with which the peers fit in 80 GB without recomputing. Unsloth tries each.
    peft_rows: int = 22
    unsloth_rows: tuple[int, ...] = (66, 33)
    fp8: bool = False

    def batches(self, run: int) -> list[Rows]:
        random = np.random.default_rng(run)
        return [
            rows(
                random,
                *(
                    random.integers(low, high + 1, self.batch)
                    for low, high in (self.prompt, self.reply)
                ),
            )
            for _ in range(self.steps)
        ]


ERASURE_LORA = Lora(rank=16, alpha=32, rslora=True, targets=("q", "k", "v", "o"))
JOBS = {
    "train-7b": Job("7b", Lora(), 66, (72, 120), (35, 51)),
    "train-7b-fp8": Job("7b", Lora(), 66, (72, 120), (35, 51), fp8=True),
    "train-7b-rank64": Job("7b", Lora(rank=64, alpha=64), 66, (72, 120), (35, 51)),
    "train-7b-long": Job(
        "7b", ERASURE_LORA, 16, (40, 100), (60, 900), peft_rows=4, unsloth_rows=(8, 4)
    ),
    "train-small": Job(
        "small",
        Lora(),
        16 if ON_GPU else 8,
        (45, 45),
        (33, 33),
        18 if ON_GPU else 1,
        steps=20 if ON_GPU else 12,
    ),
}


def mark():
    """A moment in the device's queue of work. No contestant has to wait for its last step."""
    if not ON_GPU:
        return now()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def timed(step: Callable[[int], torch.Tensor], steps: int, examples: int) -> dict:
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    marks, losses = [mark()], []
    for index in range(steps):
        losses.append(step(index))
        marks.append(mark())
    now()
    seconds = np.array([a.elapsed_time(b) / 1000 if ON_GPU else b - a for a, b in pairwise(marks)])
    median = float(np.median(seconds[WARM_UP:]))
    return {
        "speed": examples / median,
        "warm_up_s": round(float(seconds[:WARM_UP].sum() - WARM_UP * median), 1),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1) if ON_GPU else None,
        "losses": [round(float(loss), 4) for loss in losses],
    }


@cache
def ours(job: Job) -> dict:
    if job.fp8:
        free_models()
    # An FP8 model replaces its weights, so it cannot share them with another.
    model = Model(pretrained.__wrapped__(job.size), fp8=True) if job.fp8 else engine(job.size)
    learners = [
        Learner(model, Adapter.fresh(job.shape, model.dims, run), AdamW())
        for run in range(job.runs)
    ]
    batches = list(zip(*(job.batches(run) for run in range(job.runs)), strict=True))
    rates = [RATE] * job.runs
    return timed(
        lambda index: train_step(model, learners, batches[index], rates)[0, 0],
        job.steps,
        job.batch * job.runs,
    )


def plain_loop(model, job: Job, rows_at_once: int) -> dict:
    """The step that transformers' Trainer takes, without its overheads.

    Rows are sorted by length before a step is split, which spares the peer some padding.
    """
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(weights, RATE, weight_decay=0, fused=True)
    batches = job.batches(0)

    def step(index: int) -> torch.Tensor:
        batch, total = batches[index], 0
        order, count = np.argsort(batch.lengths), int(batch.loss.sum())
        for start in range(0, job.batch, rows_at_once):
            part = map(batch.row, order[start : start + rows_at_once])
            tokens, flags = (padded(side, 0) for side in zip(*part, strict=True))
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=torch.bfloat16 == DTYPE):
                labels = tokens.where(flags, -100)
                loss = model(input_ids=tokens, labels=labels, num_items_in_batch=count).loss
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return total

    return timed(step, job.steps, job.batch) | {"rows_at_once": rows_at_once}


def peft(name: str, adapter: Path) -> dict:
    from peft import PeftModel

    job = JOBS[name]
    base = pretrained(job.size)
    # A copy of the modules that shares their weights.
    shell = copy.deepcopy(base, {id(parameter): parameter for parameter in base.parameters()})
    shell.config.use_cache = False
    model = PeftModel.from_pretrained(shell, adapter, is_trainable=True)
    return plain_loop(model, job, job.peft_rows)


def unsloth(name: str, adapter: Path) -> dict:
    """In a process of its own, because importing it patches transformers."""
    model = large_folder(adapter / "base")
    free_models()
    command = [sys.executable, Path(__file__).with_name("unsloth_peer.py"), name, model, adapter]
    quiet = os.environ | {"UNSLOTH_DISABLE_STATISTICS": "1"}
    subprocess.run(command, env=quiet, cwd=adapter, stdout=sys.stderr, check=True)
    return json.loads((adapter / "result.json").read_text())


@cache
def of_peer(peer: Callable[[str, Path], dict], name: str) -> dict:
    """The peer starts from the adapter that our first run starts from."""
    job = JOBS[name]
    dims = Dimensions.of(pretrained(job.size).config)
    with tempfile.TemporaryDirectory() as scratch:
        save_adapter(Adapter.fresh(job.shape, dims, 0), dims, Path(scratch), "base")
        return peer(name, Path(scratch))


def benchmark(name: str, peers: frozenset[str]) -> Outcome:
    job = JOBS[name]
    results = {"ours": ours(job)}
    for peer in [peft, unsloth] if job.size == "7b" else [peft]:
        if peer.__name__ in peers and importlib.util.find_spec(peer.__name__):
            # Peers have no FP8 base here, so that job is set against their bf16.
            results[peer.__name__] = of_peer(peer, name.removesuffix("-fp8"))
    losses = results["ours"]["losses"]
    if not losses[-1] < 0.95 * losses[0]:
        raise SystemExit(f"{name}: the loss did not fall: {losses}")
    for who, result in results.items():
        if not np.allclose(result["losses"], losses, rtol=0.05):
            raise SystemExit(f"{name}: {who}'s losses differ from ours: {results}")
    speeds = {who: result["speed"] for who, result in results.items()}
    return Outcome(speeds.pop("ours"), "examples/s", speeds, results)
