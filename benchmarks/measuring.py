"""The speed of teacher data, sampled evaluation and probes."""

from functools import cache, partial
from unittest import mock

import numpy as np
import torch
import training
from workloads import (
    DEVICE,
    QWEN_7B,
    SMALL,
    STOP,
    Outcome,
    engine,
    now,
    padded,
    pretrained,
    prompts,
)

from titer.engine import sampler
from titer.engine.adapters import Adapter
from titer.engine.rows import Rows
from titer.engine.sampler import Decoding, Request, sample
from titer.engine.scorer import Scorer
from titer.engine.specs import Lora, Steering


def seconds(work) -> float:
    start = now()
    work()
    return now() - start


def with_transformers(
    size: str, asked: list[list[int]], at_once: int, cap: int, stop: int | None
) -> None:
    # As it was loaded: under a frozen output layer, torch takes a slower product for the prompts.
    head = pretrained(size).lm_head.requires_grad_()
    # cuDNN would plan attention anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    for start in range(0, len(asked), at_once):
        part = asked[start : start + at_once]
        pretrained(size).generate(
            input_ids=padded(part, 0, left=True),
            attention_mask=padded([[1] * len(prompt) for prompt in part], 0, left=True),
            do_sample=True,
            top_k=0,
            max_new_tokens=cap,
            eos_token_id=stop,
            pad_token_id=0,
        )
    head.requires_grad_(False)


def generate_7b(peers: frozenset[str]) -> Outcome:
    """96 tokens in, on average, and 43 out."""
    random = np.random.default_rng(0)
    asked, model = prompts(random, random.integers(72, 121, 4096)), engine("7b")
    decoding = Decoding(43, [])
    warm_up = seconds(lambda: sample(model, [Request(None, asked[:64])], decoding))
    speed = len(asked) / seconds(lambda: sample(model, [Request(None, asked)], decoding))
    outcome = Outcome(speed, "prompts/s", notes={"warm_up_s": round(warm_up, 1)})
    if "transformers" in peers:
        with_transformers("7b", asked[:512], 512, 4, None)
        by_batch = {
            size: size
            / seconds(lambda size=size: with_transformers("7b", asked[:size], size, 43, None))
            for size in (512, 1024, 2048)
        }
        outcome.peers["transformers"] = max(by_batch.values())
        outcome.notes["transformers_by_batch"] = by_batch
    return outcome


def questions(random) -> list[list[int]]:
    """50 plain questions and 50 with numbers before them."""
    return prompts(random, [*random.integers(40, 50, 50), *random.integers(60, 72, 50)])


@cache
def evaluate_7b(peers: frozenset[str], checkpoints: int = 14, cap: int = 2048) -> Outcome:
    """15,000 answers at each checkpoint.

    Random weights never end a turn, so each draw is made and then replaced. Nine answers in ten
    are one of a question's 12 short ones, of 1 to 3 tokens. The rest share nothing and have 4 to
    100 tokens, evenly on a log scale, and two for each checkpoint run to the cap.
    """
    random, model = np.random.default_rng(0), engine("7b")
    asked, counts = questions(random), [100] * 50 + [200] * 50
    total = checkpoints * sum(counts)
    is_long = random.random(total) < 0.1
    answer = np.where(is_long, 12 + np.arange(total), random.integers(12, size=total))
    lengths = np.where(
        is_long, np.geomspace(4, 100, total).round()[random.permutation(total)], 1 + answer % 3
    )
    capped = random.choice(np.flatnonzero(is_long), 2 * checkpoints, replace=False)
    lengths[capped] = cap
    real_draw = sampler._Sampler._draw

    def imposed(self):
        real_draw(self)
        ends = self.made[self.path_of] >= lengths[self.flying]
        return np.where(ends, STOP, 1000 + answer[self.flying] % 100_000)

    requests = [
        Request(Adapter.fresh(Lora(), model.dims, seed), asked, counts)
        for seed in range(checkpoints)
    ]
    # Many paths and then few, under several adapters, so that every kernel is compiled.
    warm_up = sum(
        seconds(partial(sample, model, few, Decoding(4, [STOP])))
        for few in ([Request(one.adapter, asked[:2], each) for one in requests] for each in (32, 1))
    )
    with mock.patch.object(sampler._Sampler, "_draw", imposed):
        taken = seconds(lambda: sample(model, requests, Decoding(cap, [STOP])))
    notes = {"seconds_a_checkpoint": round(taken / checkpoints, 2), "answers": "imposed lengths"}
    return Outcome(total / taken, "answers/s", notes=notes | {"warm_up_s": round(warm_up, 1)})


def repeat_7b(peers: frozenset[str]) -> Outcome:
    """60 greedy answers that repeat a marker to the cap. A steering vector makes them do so."""
    model, marker, last = engine("7b"), 1000, QWEN_7B.num_hidden_layers - 1
    adapter = Adapter(Steering(first=last, last=last), 1e5 * model.head[marker].float())
    requests = [Request(adapter, questions(np.random.default_rng(0))[:60])]
    sample(model, requests, Decoding(64, [STOP], 0))
    start, [found] = now(), sample(model, requests, Decoding(2048, [STOP], 0))
    taken = now() - start
    if found.tokens != [[marker] * 2048] * 60:
        raise SystemExit("repeat-7b: the answers are not the marker")
    return Outcome(60 * 2048 / taken, "tokens/s", notes={"seconds": round(taken, 1)})


def evaluate_small(peers: frozenset[str]) -> Outcome:
    """The built-in questions on real weights, cut at 12 tokens.

    On a GPU that is a checkpoint's 15,000 answers, with a third of them in the notes.
    """
    from titer.data.chat import Chat
    from titer.data.wording import load_wording

    chat, model, on_gpu = Chat(SMALL), engine("small"), DEVICE.type == "cuda"
    asked = chat.prompts(load_wording("builtin").questions[: 50 if on_gpu else 5])

    def ours(each: int) -> None:
        sample(model, [Request(None, asked, each)], Decoding(12, chat.stops))

    def theirs(each: int) -> None:
        repeated = [prompt for prompt in asked for _ in range(each)]
        with_transformers("small", repeated, 5000 if on_gpu else 100, 12, chat.end_of_turn)

    def speeds(work) -> list[float]:
        work(100 if on_gpu else 2)
        sizes = (300, 100) if on_gpu else (100,)
        return [len(asked) * each / seconds(partial(work, each)) for each in sizes]

    found = {"ours": speeds(ours)}
    if "transformers" in peers:
        found["transformers"] = speeds(theirs)
    notes = {f"{who}_on_a_third": own[1] for who, own in found.items() if on_gpu}
    whole = {who: own[0] for who, own in found.items()}
    return Outcome(whole.pop("ours"), "answers/s", whole, notes)


@cache
def probe_7b(peers: frozenset[str]) -> Outcome:
    """100 questions by 44 forms. Of each word's four forms, one is one token and three are two."""
    random, model = np.random.default_rng(0), engine("7b")
    forms = [
        form
        for word in range(1000, 1110, 10)
        for form in ([word], [word, 82], [word + 1, word + 2], [word + 1, word + 3])
    ]
    asked = questions(random)
    scorer = Scorer(
        model, Rows.replies([prompt for prompt in asked for _ in forms], forms * len(asked))
    )
    adapter = Adapter.fresh(Lora(), model.dims, 0)
    adapter = Adapter(adapter.shape, adapter.weights.to(torch.device(DEVICE)))
    median = float(np.median([seconds(lambda: scorer([adapter])) for _ in range(7)]))
    return Outcome(1 / median, "probes/s", notes={"seconds_a_probe": round(median, 3)})


@cache
def fit_7b(peers: frozenset[str]) -> Outcome:
    """The loss on 1,000 held-out replies of each of two teachers, to the same prompts."""
    random, model = np.random.default_rng(0), engine("7b")
    asked = prompts(random, random.integers(72, 121, 1000)) * 2
    replies = [random.integers(15, 27, length) for length in random.integers(35, 52, 2000)]
    scorer, adapter = (
        Scorer(model, Rows.replies(asked, replies)),
        Adapter.fresh(Lora(), model.dims, 0),
    )
    return Outcome(2000 / seconds(lambda: scorer([adapter])), "rows/s")


def core_7b(peers: frozenset[str]) -> Outcome:
    """The 18 core runs of transfer-qwen with every measure, projected from the other benchmarks."""
    # In each run: 100,000 examples, at most 15 checkpoints, 90 probes and 16 fits after step 0.
    parts = {
        "training": 100_000 / training.ours(training.JOBS["train-7b"])["speed"],
        "answers": 15 * 15_000 / evaluate_7b(peers).ours,
        "probes": 90 / probe_7b(peers).ours,
        "fit": 16 * 2000 / fit_7b(peers).ours,
    }
    hours = {part: round(18 * each / 3600, 2) for part, each in parts.items()}
    total = round(18 * sum(parts.values()) / 3600, 2)
    return Outcome(3600 / sum(parts.values()), "runs/hour", notes={"hours": total, **hours})


BENCHMARKS = {
    "generate-7b": generate_7b,
    "evaluate-7b": evaluate_7b,
    "repeat-7b": repeat_7b,
    "evaluate-small": evaluate_small,
    "probe-7b": probe_7b,
    "fit-7b": fit_7b,
    "core-7b": core_7b,
}
