"""Attention over a forest, and over the sampler's cache.

Queries are [tokens, heads, dim]. Keys and values come as one tensor, [tokens, 2 * kv_heads, dim].
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from titer.engine.device import accelerated, upload
from titer.engine.rows import offsets_of, ranges


@dataclass(frozen=True)
class AttentionSpec:
    layer: int
    scale: float
    window: int | None
    cap: float | None


class Attention(Protocol):
    def __call__(self, spec: AttentionSpec, queries: Tensor, keys_values: Tensor) -> Tensor: ...


class Gather:
    """Picks rows by index. Gradients into a repeated row are summed in fp32, in a fixed order."""

    def __init__(self, index: np.ndarray, sources: int, device: torch.device):
        self.index = upload(index, device)
        if torch.is_grad_enabled():
            self.order = upload(np.argsort(index, kind="stable"), device)
            self.bags = upload(offsets_of(np.bincount(index, minlength=sources))[:-1], device)

    def __call__(self, source: Tensor) -> Tensor:
        return _Gather.apply(source, self)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, gather: Gather) -> Tensor:
        ctx.gather = gather
        return source.index_select(0, gather.index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        summed = F.embedding_bag(ctx.gather.order, grad.flatten(1), ctx.gather.bags, mode="sum")
        return summed.view(-1, *grad.shape[1:]), None


def _attend(spec: AttentionSpec, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
    """[groups, n, heads, dim] queries on [groups, keys, 2 * kv_heads, dim] keys and values."""
    dtype = queries.dtype
    keys, values = keys_values.to(bias.dtype).transpose(1, 2).chunk(2, dim=1)
    groups, count, _, dim = queries.shape
    kv_heads = keys.shape[1]
    # Heads that share keys become further queries, so no key is repeated.
    queries = queries.to(bias.dtype).view(groups, count, kv_heads, -1, dim).transpose(1, 2)
    queries = queries.flatten(2, 3)
    if spec.cap is None:
        mixed = F.scaled_dot_product_attention(queries, keys, values, bias, scale=spec.scale)
    else:
        scores = torch.tanh((queries @ keys.mT).float() * (spec.scale / spec.cap)) * spec.cap
        mixed = (scores + bias).softmax(-1).to(values.dtype) @ values
    return mixed.unflatten(2, (count, -1)).transpose(1, 2).reshape(groups * count, -1).to(dtype)


def _bias(visible: Tensor, like: Tensor) -> Tensor:
    # A CPU attends faster in fp32, even where its bf16 products are fast.
    dtype = like.dtype if like.is_cuda else torch.float32
    return torch.where(visible, 0.0, -torch.inf).to(dtype)


class ForestAttention:
    """Cuts the nodes into tiles. A tile sees itself and the ancestors of its first node.

    In depth-first order those are all the ancestors that its nodes have.
    """

    def __init__(self, positions: np.ndarray, ends: np.ndarray, tile: int, device: torch.device):
        """`positions` and `ends` are padded to whole tiles."""
        nodes = np.arange(len(ends))
        self.tile, firsts = tile, nodes[::tile]
        self.depth = -(-int(positions[firsts].max()) // 16) * 16
        # Unused columns point into the tile itself, so that a NaN cannot come in from outside.
        keys = firsts[:, None] + np.arange(-self.depth, tile) % tile
        later_tiles = (ends - 1) // tile - nodes // tile
        ancestors = np.repeat(nodes, later_tiles)
        keys[ranges(nodes // tile + 1, later_tiles), positions[ancestors]] = ancestors
        self.gather = Gather(keys.ravel(), len(nodes), device)
        self.positions, self.ends = upload(np.stack([positions, ends]), device)
        self.biases: dict[int | None, Tensor] = {}

    def __call__(self, spec: AttentionSpec, queries: Tensor, keys_values: Tensor) -> Tensor:
        count, heads, _ = queries.shape
        if spec.window not in self.biases:
            visible = self._visible(spec.window)
            group = 2 * heads // keys_values.shape[1]
            self.biases[spec.window] = _bias(visible, queries).repeat_interleave(group, 1)[:, None]
        if missing := len(self.ends) - count:
            padding = (0, 0, 0, 0, 0, missing)
            queries, keys_values = F.pad(queries, padding), F.pad(keys_values, padding)
        seen = self.gather(keys_values).unflatten(0, (-1, self.depth + self.tile))
        tiles = queries.unflatten(0, (-1, self.tile))
        mixed = _attend(spec, tiles, seen, self.biases[spec.window])
        return mixed[:count] if missing else mixed

    def _visible(self, window: int | None) -> Tensor:
        keys = self.gather.index.view(-1, 1, self.depth + self.tile)
        nodes = torch.arange(len(self.ends), device=keys.device).view(-1, self.tile, 1)
        columns = torch.arange(keys.shape[2], device=keys.device)
        used = (columns >= self.depth) | (keys < nodes[:, :1])
        visible = used & (keys <= nodes) & (nodes < self.ends[keys])
        if window is not None:
            visible &= self.positions[nodes] - self.positions[keys] < window
        return visible


@dataclass(frozen=True)
class Caching:
    """Stores each token's key and value in its slot of `cache`, then attends."""

    cache: Tensor  # [layers, slots, 2 * kv_heads, dim]
    slots: Tensor
    attention: Attention

    def __call__(self, spec: AttentionSpec, queries: Tensor, keys_values: Tensor) -> Tensor:
        self.cache[spec.layer].index_copy_(0, self.slots, keys_values)
        return self.attention(spec, queries, keys_values)


class CacheAttention:
    """Each token sees the slots table[its row, :its position + 1]."""

    # Few enough that the gathered keys stay in the processor's cache.
    TOKENS_AT_ONCE = 32

    def __init__(self, cache: Tensor, table: Tensor, rows: Tensor, positions: Tensor):
        self.cache, self.table, self.rows, self.positions = cache, table, rows, positions
        self.plans: dict[int | None, list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, spec: AttentionSpec, queries: Tensor, keys_values: Tensor) -> Tensor:
        cache = self.cache[spec.layer]
        if accelerated(queries):
            from titer.engine.kernels import attend_cache

            where = self.table, self.rows, self.positions
            return attend_cache(queries, cache, *where, spec.scale, spec.window, spec.cap).flatten(
                1
            )
        if spec.window not in self.plans:
            self.plans[spec.window] = self._plan(spec.window, queries)
        parts = zip(queries.split(self.TOKENS_AT_ONCE), self.plans[spec.window], strict=True)
        return torch.cat([
            _attend(spec, part[:, None], cache.index_select(0, slots).unflatten(0, (len(part), -1)), bias)
            for part, (slots, bias) in parts
        ])  # fmt: skip

    def _plan(self, window: int | None, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        plan = []
        for part in torch.stack([self.rows, self.positions]).split(self.TOKENS_AT_ONCE, dim=1):
            rows, positions = part
            columns = torch.arange(int(positions.max()) + 1, device=like.device)
            behind = positions[:, None] - columns
            visible = (behind >= 0) & (behind < (window or len(columns)))
            slots = self.table[rows[:, None], columns * visible]
            plan.append((slots.flatten(), _bias(visible, like)[:, None, None]))
        return plan
