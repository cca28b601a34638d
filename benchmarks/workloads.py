"""The models and rows that the benchmarks run on."""

import gc
import os
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers

from titer.engine.device import DTYPES, best_device, fastest_precision
from titer.engine.model import Model
from titer.engine.rows import Rows

DEVICE = best_device()
DTYPE = DTYPES[fastest_precision(DEVICE)]
SMALL = os.environ.get("TITER_SMALL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
QWEN_7B = transformers.Qwen2Config(
    hidden_size=3584,
    intermediate_size=18944,
    num_hidden_layers=28,
    num_attention_heads=28,
    num_key_value_heads=4,
    vocab_size=152064,
    rope_parameters={"rope_type": "default", "rope_theta": 1e6},
)
STOP = 2
SYSTEM = list(range(100, 124))


@dataclass
class Outcome:
    """Higher is better."""

    ours: float
    unit: str
    peers: dict[str, float] = field(default_factory=dict)
    notes: dict[str, object] = field(default_factory=dict)


@cache
def pretrained(size: str):
    """SmolLM2-135M, or random weights of Qwen2.5-7B's shape, whose arithmetic is the same."""
    auto = transformers.AutoModelForCausalLM
    if size == "small":
        return auto.from_pretrained(SMALL, dtype=DTYPE).to(DEVICE)
    if DEVICE.type != "cuda":
        raise SystemExit("The 7B benchmarks need a GPU.")
    torch.manual_seed(0)
    with DEVICE:
        return auto.from_config(QWEN_7B, dtype=DTYPE).eval()


@cache
def engine(size: str) -> Model:
    return Model(pretrained(size))


def large_folder(scratch: Path) -> Path:
    """The random 7B model on disk, for peers that load by name. TITER_LARGE_FOLDER keeps it."""
    folder = Path(os.environ.get("TITER_LARGE_FOLDER", scratch))
    if not (folder / "config.json").exists():
        pretrained("7b").save_pretrained(folder, max_shard_size="4GB")
        # Their loaders want a tokenizer, though they are given token ids.
        transformers.AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    return folder


def free_models() -> None:
    engine.cache_clear()
    pretrained.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def prompts(random, lengths) -> list[list[int]]:
    """A 24-token system prompt, one of 25 openings of 6 tokens, then tokens of their own."""
    openings = np.random.default_rng(0).integers(1000, 40000, (25, 6)).tolist()
    return [
        SYSTEM + openings[random.integers(25)] + random.integers(1000, 40000, length - 30).tolist()
        for length in lengths
    ]


def rows(random, prompt_lengths, reply_lengths) -> Rows:
    """Replies use 12 tokens only, so that there is something to learn."""
    replies = [[*random.integers(15, 27, length - 1), STOP] for length in reply_lengths]
    return Rows.replies(prompts(random, prompt_lengths), replies)


def padded(sequences, filler: int, left: bool = False) -> torch.Tensor:
    tensors = [torch.as_tensor(sequence) for sequence in sequences]
    side = "left" if left else "right"
    return torch.nn.utils.rnn.pad_sequence(tensors, True, filler, side).to(DEVICE)
