"""From logits to tokens. A draw depends on its seed, prompt, index and position alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from titer.engine.device import rowwise

BLOCK = 256


@dataclass(frozen=True)
class Constraint:
    """A finite automaton over tokens, starting in state 0."""

    vocabulary: np.ndarray
    # [states, vocabulary]: the state after each token, or -1 where it is not allowed.
    moves: np.ndarray


def _mix(x: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _advance(streams: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return _mix(streams + (steps.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


def streams_of(seed: int, prompts: Sequence[Sequence[int]], counts: np.ndarray) -> np.ndarray:
    """The random stream of each sample of each prompt."""
    digests = b"".join(
        hashlib.blake2b(b"%d:" % seed + np.asarray(prompt, "<i4").tobytes(), digest_size=8).digest()
        for prompt in prompts
    )
    indices = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return _advance(np.repeat(np.frombuffer(digests, "<u8"), counts), indices)


def uniforms(streams: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[samples, 2] numbers in [0, 1): one picks a block of tokens, the other a token in it."""
    bits = _advance(streams[:, None], 2 * positions[:, None] + np.arange(2))
    return (bits >> np.uint64(11)) * 2.0**-53


@rowwise
def _block_normalizers(logits: Tensor) -> Tensor:
    return logits.unflatten(1, (-1, BLOCK)).logsumexp(2)


def _invert(log_weights: Tensor, rows: Tensor | slice, uniform: Tensor) -> Tensor:
    cumulative = log_weights.double().softmax(1).cumsum(1)[rows]
    below = (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(1)
    return below.clamp(max=cumulative.shape[1] - 1)


def draw(logits: Tensor, rows: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    """For each sample, a column of logits[its row], by inverting the distribution function.

    Two short inversions in fp64 stand in for one over the whole vocabulary, which would round
    rare tokens away.
    """
    if temperature == 0:
        return logits.argmax(1)[rows]
    if temperature != 1:
        logits = logits / temperature
    if logits.shape[1] <= BLOCK:
        return _invert(logits, rows, uniform[:, 0])
    if missing := -logits.shape[1] % BLOCK:
        logits = F.pad(logits, (0, missing), value=-torch.inf)
    block = _invert(_block_normalizers(logits), rows, uniform[:, 0])
    inside = logits.unflatten(1, (-1, BLOCK))[rows, block]
    return block * BLOCK + _invert(inside, slice(None), uniform[:, 1])
