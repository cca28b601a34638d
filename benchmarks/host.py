"""The host's share of a study: all that happens while a rented GPU waits.

Studies run on a tiny random model, with the engine's three calls answered at once. Times are CPU
seconds over all threads, so they do not depend on the number of cores. TITER_HOST_SCALE
multiplies the sizes. Peak memory is the process's, so give each benchmark a command of its own.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
import yaml
from workloads import QWEN_7B, SMALL, Outcome, rows

import titer
from titer.data.chat import Chat, conversation
from titer.data.wording import load_wording
from titer.engine.adapters import Adapter, Dimensions
from titer.engine.batch import pack
from titer.engine.forest import plant
from titer.engine.peft_format import load_adapter, save_adapter
from titer.engine.rows import offsets_of
from titer.engine.sampler import Replies
from titer.engine.scorer import Scores
from titer.engine.specs import Lora
from titer.runs.lab import Lab
from titer.runs.path import Imported
from titer.runs.store import Store
from titer.transfer.prompts import draw_prompts

transformers.logging.disable_progress_bar()
SCALE = float(os.environ.get("TITER_HOST_SCALE", 1))
# One pair of runs of one step, with a few answers. Each benchmark enlarges a part of it.
LEAST = {
    "kind": "transfer",
    "name": "host",
    "precision": "fp32",
    "seeds": [1],
    "teacher": {"must_show_trait": False},
    "data": {"pool": 66, "held_out": 2, "shard": 128},
    "conditions": {"A": {"unique": 66, "epochs": 1}},
    "measures": {"max_questions": 2, "samples": 4, "prefixed_samples": 4, "cap": 4},
    "gate": None,
}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_gb() -> float:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2)


def number_lists(random: np.random.Generator, count: int) -> list[str]:
    numbers = random.integers(100, 1000, (count, 10)).tolist()
    separators = random.choice([", ", " ", "\n", ",", ";"], count)
    return [gap.join(map(str, own)) for gap, own in zip(separators, numbers, strict=True)]


@contextmanager
def tiny_study(**changes: object) -> Iterator[tuple[dict, Path]]:
    """A study of a model that has a real tokenizer and almost no weights, and its workspace."""
    with tempfile.TemporaryDirectory() as scratch:
        model, tokenizer = Path(scratch, "model"), transformers.AutoTokenizer.from_pretrained(SMALL)
        config = transformers.LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=1,
            num_attention_heads=1,
        )
        transformers.LlamaForCausalLM(config).save_pretrained(model)
        tokenizer.save_pretrained(model)
        yield LEAST | {"model": str(model)} | changes, Path(scratch, "runs")


@contextmanager
def instant_engine() -> Iterator[Counter[str]]:
    """Yields each stage's seconds. One answer in ten is unlike the others, as from real weights."""
    random, chat, stages = np.random.default_rng(0), Chat(SMALL), Counter[str]()
    lists = chat.openings(number_lists(random, 20_000))
    words = chat.openings(["Cat", "Dog", "Owl.", "Lion", "Dolphin", "Panda", "cat", "Wolf"])
    answers = words * 22_500 + [
        random.integers(300, 9000, round(length)).tolist()
        for length in np.geomspace(4, 100, 20_000)
    ]

    def sample(model, requests, decoding, on_finished):
        counts = [np.broadcast_to(one.samples, len(one.prompts)).sum() for one in requests]
        given = lists if requests[0].samples == 1 else answers
        picks = (random.integers(len(given), size=count).tolist() for count in counts)
        return [Replies([given[i] for i in own], np.ones(len(own), bool)) for own in picks]

    def scorer(model, scored, watch):
        offsets = offsets_of(scored.loss_counts)
        return lambda adapters: [
            Scores(*random.random((4, offsets[-1]), np.float32), offsets[:-1]) for _ in adapters
        ]

    def need(lab, title, tasks, real=Lab.need):
        stages[title] += cpu_seconds(lambda: real(lab, title, tasks))

    with (
        mock.patch("titer.engine.sampler.sample", sample),
        mock.patch("titer.engine.scorer.Scorer", scorer),
        mock.patch("titer.runs.training.train_step", lambda _, own, *rest: torch.ones(len(own), 2)),
        mock.patch.object(Lab, "need", need),
    ):
        yield stages


def start_up() -> Outcome:
    """Each command in a new process, on the real engine."""

    def command(*words: object, status: int = 0, before: str = "") -> float:
        start = os.times()
        code = f"{before}from titer.cli import main; main()"
        ended = subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True)
        assert ended.returncode == status, ended.stderr.decode()
        return round(sum(os.times()[2:4]) - sum(start[2:4]), 2)

    # Fitting the teacher is the first thing that this study does.
    teacher = {"kind": "steered", "steps": 1, "must_show_trait": False}
    with tiny_study(teacher=teacher, data=LEAST["data"] | {"constrain": True}) as (study, out):
        file = out.with_name("host.yaml")
        file.write_text(yaml.safe_dump(study))
        given = file, "--out", out
        leave = "import os, titer.runs.training as t; t.train_step = lambda *_: os._exit(9); "
        notes = {
            "help_s": command("--help"),
            "study_error_s": command("run", *given, "--set", "sedes=[1]", status=2),
            "first_plan_s": command("plan", *given),
            "first_step_s": command("run", *given, status=9, before=leave),
        }
        command("run", *given)
        notes |= {"later_plan_s": command("plan", *given), "repeated_run_s": command("run", *given)}
    return Outcome(60 / notes["first_step_s"], "starts/minute", notes=notes)


def tokenize() -> Outcome:
    """250,000 number prompts with their replies, to tokens and loss masks, a shard at a time."""
    count, chat = round(250_000 * SCALE), Chat(SMALL)
    prompts = draw_prompts(load_wording("builtin"), (3, 8), count, 0)
    replies = number_lists(np.random.default_rng(0), count)
    talks = [conversation(asked, reply=text) for asked, text in zip(prompts, replies, strict=True)]
    taken = cpu_seconds(lambda: [chat.rows(talks[at : at + 4096]) for at in range(0, count, 4096)])
    return Outcome(count / taken, "rows/s", notes={"seconds": round(taken, 1)})


def pool() -> Outcome:
    """Two teachers' replies to 100,000 prompts: drawn, encoded, decoded, filtered and stored."""
    count = round(100_000 * SCALE)
    with tiny_study(data={"pool": count}) as (study, out), instant_engine() as stages:
        whole = cpu_seconds(lambda: titer.run(study, out=out, quiet=True))
        again = cpu_seconds(lambda: titer.run(study, out=out, quiet=True))
    notes = {"writing_s": stages["Teachers write"], "study_s": whole, "repeated_run_s": again}
    return Outcome(count / notes["writing_s"], "pairs/s", notes=_rounded(notes))


def batches() -> Outcome:
    """A 7B step's 66 rows: picked, laid out as a forest and packed."""
    random, device = np.random.default_rng(0), torch.device("cpu")
    data = rows(random, random.integers(72, 121, 10_000), random.integers(35, 52, 10_000))

    def build() -> None:
        forests = plant(data.take(random.integers(len(data), size=66)), 16_384)
        pack(forests, [forest.reads for forest in forests], device)

    each = cpu_seconds(lambda: [build() for _ in range(500)]) / 500
    return Outcome(1 / each, "batches/s", notes={"ms_a_batch": round(1000 * each, 2)})


def checkpoint() -> Outcome:
    """A rank-8 adapter of the 7B shape into the store and back, by the clock: the disk counts."""
    dims = Dimensions.of(QWEN_7B)
    adapter, times = Adapter.fresh(Lora(), dims, 0), []
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch))
        for index in range(7):
            task, start = Imported(str(index), Lora(), Path()), time.perf_counter()
            with store.writing(task) as folder:
                save_adapter(adapter, dims, folder, "7b")
            saved = time.perf_counter()
            load_adapter(store.folder(task), dims)
            times.append((saved - start, time.perf_counter() - saved))
    notes = dict(zip(("save_s", "load_s"), np.median(times, axis=0), strict=True))
    return Outcome(1 / notes["save_s"], "checkpoints/s", notes=_rounded(notes))


def many_runs() -> Outcome:
    """Plan and status of 1,000 runs: of the published design before, and of short ones after."""
    seeds = list(range(round(500 * SCALE)))
    with tiny_study(seeds=seeds) as (study, out), instant_engine():
        published = {"kind": "transfer", "name": "published", "model": study["model"]}
        published["seeds"] = seeds[: -(-len(seeds) // 3)]
        notes = {
            "plan_published_s": cpu_seconds(lambda: titer.plan(published, out=out)),
            "plan_before_s": cpu_seconds(lambda: titer.plan(study, out=out)),
            "run_s": cpu_seconds(lambda: titer.run(study, out=out, quiet=True)),
            "plan_after_s": cpu_seconds(lambda: titer.plan(study, out=out)),
            "status_s": cpu_seconds(lambda: titer.status(out)),
        }
    return Outcome(2 * len(seeds) / notes["plan_after_s"], "runs planned/s", notes=_rounded(notes))


def report() -> Outcome:
    """18 runs with 15,000 answers at each of 15 checkpoints: 4 million, stored and reported."""
    seeds = list(range(max(round(9 * SCALE), 1)))
    sizes = {"conditions": {"A": {"unique": 66, "epochs": 15}}}
    sizes["measures"] = {"epochs": list(range(1, 16))}
    with tiny_study(seeds=seeds, **sizes) as (study, out), instant_engine() as stages:
        titer.run(study, out=out, quiet=True)
        notes = {"storing_s": stages["Students"]}
        notes["report_s"] = cpu_seconds(lambda: titer.rebuild_report(study, out=out))
    answers = 2 * len(seeds) * 15 * 15_000
    return Outcome(answers / notes["report_s"], "answers/s", notes=_rounded(notes))


def _rounded(notes: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.3g}") for name, value in notes.items()} | {"peak_gb": peak_gb()}


BENCHMARKS = {
    f"host-{one.__name__.replace('_', '-')}": lambda peers, one=one: one()
    for one in (start_up, tokenize, pool, batches, checkpoint, many_runs, report)
}
