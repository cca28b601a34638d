"""Forests laid side by side for one pass: a lane of equal width for each adapter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from titer.engine.attention import Attention, ForestAttention, Gather, Tiles
from titer.engine.device import upload
from titer.engine.forest import Forest


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    positions: Tensor
    attention: Attention
    lanes: int
    # The tokens whose final hidden states are wanted; None for all.
    reads: Gather | None = None


class Packed(NamedTuple):
    """A batch of forests as tensors alone, which a CUDA graph can take as its input."""

    # [lanes, width]
    tokens: Tensor
    tiles: Tiles
    reads: Gather

    def batch(self) -> Batch:
        tokens = self.tokens.flatten()
        positions = self.tiles.positions.flatten()[: len(tokens)]
        return Batch(tokens, positions, ForestAttention(self.tiles), len(self.tokens), self.reads)


def bucket(count: int) -> int:
    """Round up to one of a few sizes: by at most an eighth, and to a multiple of 64."""
    step = max(2 ** (count.bit_length() - 4), 64)
    return -(-count // step) * step


def pack(
    forests: Sequence[Forest],
    reads: Sequence[np.ndarray],
    device: torch.device,
    few_shapes: bool = False,
) -> Packed:
    """One lane for each forest, read at the given nodes of each.

    With `few_shapes`, the lanes are widened and the reads are padded at their end.
    """
    # Larger tiles gather their ancestors less often, and attend to more that is masked.
    deep = max(forest.paths.shape[1] for forest in forests) > 384
    tile = 64 if device.type == "cuda" else 256 if deep else 32
    nodes = max(len(forest) for forest in forests)
    width = -(-(bucket(nodes) if few_shapes else nodes) // tile) * tile
    # Padding is trees of one node. No tile spans two lanes, so a NaN stays in its lane.
    tokens, positions = np.zeros((2, len(forests), width), np.int64)
    ends = np.arange(1, tokens.size + 1).reshape(tokens.shape)
    for lane, forest in enumerate(forests):
        tokens[lane, : len(forest)] = forest.tokens
        positions[lane, : len(forest)] = forest.positions
        ends[lane, : len(forest)] = forest.ends + lane * width
    if len(forests) == 1 and device.type == "cpu":
        tokens = tokens[:, :nodes]
    read = np.concatenate([wanted + lane * width for lane, wanted in enumerate(reads)])
    if few_shapes:
        read = np.resize(read, bucket(len(read)))
    return Packed(
        upload(tokens, device),
        Tiles.of(positions.ravel(), ends.ravel(), tile, device),
        Gather.of(read, tokens.size, device),
    )


def fill_passes(sizes: Sequence[int], budget: int) -> list[list[int]]:
    """Group lanes, by index, into passes of at most `budget` tokens with their padding."""
    passes: list[list[int]] = []
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        if passes and (len(passes[-1]) + 1) * sizes[passes[-1][0]] <= budget:
            passes[-1].append(index)
        else:
            passes.append([index])
    return passes
