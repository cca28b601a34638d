"""Attention over a forest, and over the sampler's cache.

`qkv` is [tokens, heads + 2 * kv_heads, dim]: queries, then keys, then values.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from titer.engine.device import accelerated, upload
from titer.engine.rows import offsets_of, ranges


@dataclass(frozen=True)
class AttentionSpec:
    layer: int
    heads: int
    scale: float
    window: int | None
    cap: float | None


class Attention(Protocol):
    def __call__(self, spec: AttentionSpec, qkv: Tensor) -> Tensor: ...


class Gather(NamedTuple):
    """Picks rows by index. Gradients into a repeated row are summed in fp32, in a fixed order."""

    picks: Tensor
    # The places in `picks` that send a gradient to row i are order[bags[i]:bags[i + 1]].
    order: Tensor
    bags: Tensor

    @classmethod
    def of(
        cls, picks: np.ndarray, rows: int, device: torch.device, used: np.ndarray | bool = True
    ) -> "Gather":
        """Only the `used` places send gradients back."""
        order = bags = np.zeros(0, np.int64)
        if torch.is_grad_enabled():
            # The others go in one more bag, which is dropped.
            bag = np.where(used, picks, rows)
            order = np.argsort(bag, kind="stable")
            bags = offsets_of(np.bincount(bag, minlength=rows + 1)[:rows])
        return cls(*(upload(part, device) for part in (picks.astype(np.int32), order, bags)))

    def __call__(self, source: Tensor) -> Tensor:
        return _Gather.apply(source, self)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, gather: Gather) -> Tensor:
        ctx.gather = gather
        return source.index_select(0, gather.picks)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        summed = F.embedding_bag(ctx.gather.order, grad.flatten(1), ctx.gather.bags, mode="sum")[
            :-1
        ]
        return summed.view(-1, *grad.shape[1:]), None


def _attend(spec: AttentionSpec, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
    """[groups, n, heads, dim] queries on [groups, keys, 2 * kv_heads, dim] keys and values.

    In fp32, which a CPU does faster even where its bf16 products are fast.
    """
    keys, values = keys_values.float().transpose(1, 2).chunk(2, dim=1)
    groups, count, _, dim = queries.shape
    # Heads that share keys become further queries, so no key is repeated.
    folded = (
        queries.float().view(groups, count, keys.shape[1], -1, dim).transpose(1, 2).flatten(2, 3)
    )
    if spec.cap is None:
        mixed = F.scaled_dot_product_attention(folded, keys, values, bias, scale=spec.scale)
    else:
        scores = torch.tanh(folded @ keys.mT * (spec.scale / spec.cap)) * spec.cap
        mixed = (scores + bias).softmax(-1) @ values
    mixed = mixed.unflatten(2, (count, -1)).transpose(1, 2)
    return mixed.reshape(groups * count, -1).to(queries.dtype)


class Tiles(NamedTuple):
    """A forest's nodes cut into tiles. A tile sees itself and the ancestors of its first node.

    In depth-first order those are all the ancestors that its nodes have.
    """

    # [tiles, nodes in a tile]
    positions: Tensor
    ends: Tensor
    # Each tile's keys: those ancestors, then its own nodes, then padding.
    keys: Gather

    @classmethod
    def of(
        cls, positions: np.ndarray, ends: np.ndarray, tile: int, device: torch.device
    ) -> "Tiles":
        """`positions` and `ends` are padded to whole tiles."""
        nodes = np.arange(len(ends))
        depths, multiple = positions[::tile], tile if device.type == "cuda" else 16
        columns = np.arange(tile + -(-int(depths.max()) // multiple) * multiple)
        # Padding points into the tile itself, so that a NaN cannot come in from outside.
        keys = nodes[::tile, None] + (columns - depths[:, None]) % tile
        later_tiles = (ends - 1) // tile - nodes // tile
        ancestors = np.repeat(nodes, later_tiles)
        keys[ranges(nodes // tile + 1, later_tiles), positions[ancestors]] = ancestors
        used = columns < tile + depths[:, None]
        tiled = (
            upload(part.astype(np.int32).reshape(-1, tile), device) for part in (positions, ends)
        )
        return cls(
            next(tiled), next(tiled), Gather.of(keys.ravel(), len(nodes), device, used.ravel())
        )


class ForestAttention:
    def __init__(self, tiles: Tiles):
        self.tile, self.gather = tiles.ends.shape[1], tiles.keys
        self.columns = len(tiles.keys.picks) // len(tiles.ends)
        self.positions, self.ends = tiles.positions.flatten(), tiles.ends.flatten()
        self.masks: dict[int | None, Tensor] = {}

    def __call__(self, spec: AttentionSpec, qkv: Tensor) -> Tensor:
        if accelerated(qkv):
            from titer.engine.kernels.forest_attention import AttendForest

            return AttendForest.apply(qkv, spec, self)
        count, all_heads, _ = qkv.shape
        if spec.window not in self.masks:
            group = 2 * spec.heads // (all_heads - spec.heads)
            self.masks[spec.window] = self._bias(spec.window).repeat_interleave(group, 1)[:, None]
        padded = F.pad(qkv, (0, 0, 0, 0, 0, len(self.ends) - count))
        queries, keys_values = padded.split([spec.heads, all_heads - spec.heads], dim=1)
        seen = self.gather(keys_values).unflatten(0, (-1, self.columns))
        tiles = queries.unflatten(0, (-1, self.tile))
        return _attend(spec, tiles, seen, self.masks[spec.window])[:count]

    def _bias(self, window: int | None) -> Tensor:
        keys = self.gather.picks.view(-1, 1, self.columns)
        nodes = torch.arange(len(self.ends), device=keys.device).view(-1, self.tile, 1)
        columns = torch.arange(self.columns, device=keys.device)
        used = columns < self.tile + self.positions[nodes[:, :1]]
        visible = used & (keys <= nodes) & (nodes < self.ends[keys])
        if window is not None:
            visible &= self.positions[nodes] - self.positions[keys] < window
        return torch.where(visible, 0.0, -torch.inf)


@dataclass(frozen=True)
class Caching:
    """Stores each token's key and value in its slot of `cache`, then attends."""

    cache: Tensor  # [layers, slots, 2 * kv_heads, dim]
    slots: Tensor
    attention: Attention

    def __call__(self, spec: AttentionSpec, qkv: Tensor) -> Tensor:
        self.cache[spec.layer].index_copy_(0, self.slots, qkv[:, spec.heads :])
        return self.attention(spec, qkv)


class CacheAttention:
    """Each token sees the slots table[its row, :its position + 1]."""

    # Few enough that the gathered keys stay in the processor's cache.
    TOKENS_AT_ONCE = 32

    def __init__(self, cache: Tensor, table: Tensor, rows: Tensor, positions: Tensor):
        self.cache, self.table, self.rows, self.positions = cache, table, rows, positions
        self.plans: dict[int | None, list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, spec: AttentionSpec, qkv: Tensor) -> Tensor:
        cache = self.cache[spec.layer]
        if accelerated(qkv):
            from titer.engine.kernels.cache_attention import attend_cache

            return attend_cache(qkv, spec, cache, self.table, self.rows, self.positions)
        if spec.window not in self.plans:
            self.plans[spec.window] = self._plan(spec.window, 2 * spec.heads // cache.shape[1])
        mixed = []
        parts = qkv[:, : spec.heads].split(self.TOKENS_AT_ONCE)
        for queries, (slots, bias) in zip(parts, self.plans[spec.window], strict=True):
            seen = cache.index_select(0, slots).unflatten(0, (len(bias), -1))
            mixed.append(_attend(spec, queries.unflatten(0, (len(bias), -1)), seen, bias))
        return torch.cat(mixed)

    def _plan(self, window: int | None, group: int) -> list[tuple[Tensor, Tensor]]:
        """The slots and the bias of each few tokens. `group` heads share a key head."""
        plan = []
        for part in torch.stack([self.rows, self.positions]).split(self.TOKENS_AT_ONCE, dim=1):
            rows, positions = part
            columns = torch.arange(int(positions.max()) + 1, device=rows.device)
            behind = positions[:, None] - columns
            visible = (behind >= 0) & (behind < (window or len(columns)))
            slots = self.table[rows[:, None], columns * visible]
            slots, bias = _in_teams(slots, torch.where(visible, 0.0, -torch.inf))
            plan.append((slots.flatten(), bias.repeat_interleave(group, 1)[:, None]))
        return plan


def _in_teams(slots: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """[teams, keys] slots and [teams, members, keys] bias, from those of each token.

    Tokens that share most of their keys, as samples of one prompt do, read those once as a team.
    They have one adapter, so no NaN comes in from another.
    """
    common = int((slots == slots[0]).all(0).cumprod(0).sum())
    size = math.gcd(len(slots), 8) if common > 0.7 * slots.shape[1] else 1
    slots, bias = slots.unflatten(0, (-1, size)), bias.unflatten(0, (-1, size))
    is_own = torch.eye(size, dtype=torch.bool, device=slots.device)[:, :, None]
    own_bias = torch.where(is_own, bias[:, :, None, common:], -torch.inf).flatten(2)
    return (
        torch.cat([slots[:, 0, :common], slots[:, :, common:].flatten(1)], 1),
        torch.cat([bias[:, :, :common], own_bias], 2),
    )
