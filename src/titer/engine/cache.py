"""The key/value cache: one slot for each distinct token, and each path's list of slots."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from titer.engine.adapters import OWNERS, Edits
from titer.engine.attention import CacheAttention, Caching
from titer.engine.batch import Batch, fill_passes, pack
from titer.engine.device import accelerated, upload, working_bytes
from titer.engine.forest import plant
from titer.engine.graphs import Replayer
from titer.engine.model import Model
from titer.engine.rows import Rows, offsets_of, ranges

# Padding tokens write here, and no path reads it.
SCRATCH_SLOT = 0
# Fetching one more lane's adapter costs about as much as this many tokens.
LANE_COST = 8
# Graphed passes are padded to powers of two, which wastes too much beyond this.
GRAPHED_TOKENS = 8192
# Up to this many tokens and this joined rank, each token reads its adapter in place, where lanes
# would be mostly padding.
BY_TOKEN, BY_TOKEN_RANK = 128, 256


class Cache:
    """Paths are numbered 0..n-1, and `hidden` holds the last hidden state of each."""

    def __init__(self, model: Model, edits: Edits, paths: int, length: int):
        """Room for `paths` paths of `length` tokens, or as much of that as memory allows."""
        self.model, self.edits = model, edits
        model.replay.clear()
        # What training left with the allocator is in pieces too small for the cache.
        torch.cuda.empty_cache()
        dims, device = model.dims, model.device
        shape = 2 * dims.kv_heads, dims.head
        slot_bytes = dims.layers * shape[0] * shape[1] * model.dtype.itemsize
        affordable = int(0.6 * working_bytes(device)) // slot_bytes
        slots = max(min(affordable, paths * length), length) + 1
        self.store = torch.empty(dims.layers, slots, *shape, dtype=model.dtype, device=device)
        self.table = torch.zeros(paths + 1, length, dtype=torch.int32, device=device)
        self.free, self.fed = np.arange(1, slots), np.zeros(slots, np.int64)
        self.adapters, self.lengths = np.zeros((2, 0), np.int64)
        self.hidden = model.head[:0]
        ranks = [edit.shape[2] for name, edit in edits.items() if name != "shift" and len(edit) > 1]
        self.by_token = accelerated(self.store) and 0 < max(ranks, default=0) <= BY_TOKEN_RANK
        self._decode, self._replay = _Decoder(model, edits, self.store, self.table), Replayer()

    def collect(self) -> int:
        """Free every slot that no path holds. Returns how many are free."""
        used = torch.zeros(self.store.shape[1], dtype=torch.bool, device=self.model.device)
        columns = torch.arange(self.lengths.max(initial=0), device=used.device)
        held = columns < upload(self.lengths, used.device)[:, None]
        used[self.table[: len(held), : len(columns)][held]] = used[SCRATCH_SLOT] = True
        self.free = np.flatnonzero(~used.cpu().numpy())
        return len(self.free)

    def select(self, paths: np.ndarray) -> None:
        """Make these, which may repeat, the paths. `hidden` is stale until `extend`."""
        self.adapters, self.lengths = self.adapters[paths], self.lengths[paths]
        if np.array_equal(paths, np.arange(len(paths))):
            return
        columns = self.table[:, : self.lengths.max(initial=0)]
        columns[: len(paths)] = columns[upload(paths, self.model.device)]

    def add(self, adapters: np.ndarray, prompts: Sequence[Sequence[int]]) -> None:
        """Start a path for each prompt, under the adapter of that index."""
        model, device = self.model, self.model.device
        # A forest is read where it predicts a loss token, so each prompt gets one.
        rows = Rows.replies(prompts, [[0]] * len(prompts))
        lanes = []
        for adapter in np.unique(adapters):
            own = np.flatnonzero(adapters == adapter)
            forests = plant(rows.take(own), model.inference_tokens)
            lanes += [(adapter, forest, own[forest.rows]) for forest in forests]
        hidden = self.hidden.new_empty(len(prompts), model.dims.hidden)
        sizes = [len(forest) for _, forest, _ in lanes]
        for members in fill_passes(sizes, model.inference_tokens if model.on_gpu else 0):
            owners, forests, paths = zip(*(lanes[member] for member in members), strict=True)
            batch = pack(forests, [forest.reads for forest in forests], device).batch()
            slots = np.full((batch.lanes, len(batch.tokens) // batch.lanes), SCRATCH_SLOT)
            table = np.zeros((sum(map(len, paths)), rows.lengths.max() - 1), np.int32)
            for lane, (forest, first) in enumerate(
                zip(forests, offsets_of([len(own) for own in paths]), strict=False)
            ):
                slots[lane, : len(forest)] = self._take(len(forest))
                count, depth = forest.paths.shape
                table[first : first + count, :depth] = slots[lane, forest.paths]
            places = upload(np.concatenate(paths), device)
            self.table[len(self.lengths) + places, : table.shape[1]] = upload(table, device)
            caching = Caching(self.store, upload(slots.ravel(), device), batch.attention)
            edits = _of_lanes(self.edits, upload(np.array(owners), device))
            hidden[places] = model.hidden(replace(batch, attention=caching), edits)
        self.hidden = torch.cat([self.hidden[: len(self.lengths)], hidden])
        self.adapters = np.concatenate([self.adapters, adapters])
        self.lengths = np.concatenate([self.lengths, rows.lengths - 1])

    def extend(self, tokens: np.ndarray) -> None:
        """Feed every path one token or more."""
        fed = self.feed(tokens)
        lasts = np.cumsum((tokens >= 0).sum(axis=1)) - 1
        self.hidden = fed if len(fed) == len(tokens) else fed[upload(lasts, fed.device)]

    def feed(self, tokens: np.ndarray) -> Tensor:
        """Feed each path its row of [paths, n] tokens, padded with -1. Returns their states."""
        paths, columns = np.nonzero(tokens >= 0)
        counts = np.bincount(paths, minlength=len(tokens))
        positions, slots = self.lengths[paths] + columns, self._take(len(paths))
        self.lengths, self.fed[slots] = self.lengths + counts, tokens[paths, columns]
        graphed = len(paths) <= min(self.model.graphed_tokens, GRAPHED_TOKENS)
        if self.by_token and graphed and len(paths) <= BY_TOKEN:
            owners = np.resize(self.adapters[paths], max(1 << (len(paths) - 1).bit_length(), 16))
            width, places = 1, np.arange(len(paths))
        else:
            owners, width, places = _lay_out(self.adapters[paths], self.model.on_gpu, graphed)
        # Padding tokens are the first of a spare path.
        padding = [[0], [0], [SCRATCH_SLOT], [len(self.table) - 1]]
        inputs = np.repeat(padding, len(owners) * width, axis=1)
        inputs[:, places] = tokens[paths, columns], positions, slots, paths
        device = self.model.device
        given = upload(inputs, device), upload(owners, device)
        hidden = self._replay(self._decode, *given) if graphed else self._decode(*given)
        return hidden[upload(places, device)]

    def last_tokens(self, fed: np.ndarray, count: int) -> np.ndarray:
        """The last `count` of the `fed` tokens after each path's prompt, with -1 before them."""
        back = np.arange(-count, 0)
        columns = upload(np.maximum(self.lengths[:, None] + back, 0), self.model.device)
        slots = self.table[: len(columns)].gather(1, columns).cpu().numpy()
        return np.where(back >= -fed[:, None], self.fed[slots], -1)

    def _take(self, count: int) -> np.ndarray:
        taken, self.free = self.free[:count], self.free[count:]
        return taken


class _Decoder:
    """A pass over new tokens. Apart from the cache, so that no cycle keeps its memory alive."""

    def __init__(self, model: Model, edits: Edits, store: Tensor, table: Tensor):
        self.model, self.edits, self.store, self.table = model, edits, store, table

    def __call__(self, inputs: Tensor, owners: Tensor) -> Tensor:
        tokens, positions, slots, paths = inputs
        self.table[paths, positions] = slots.int()
        reading = CacheAttention(self.store, self.table, paths, positions)
        batch = Batch(tokens, positions, Caching(self.store, slots, reading), len(owners))
        # On a GPU, only `by_token` makes lanes of one token.
        if len(owners) == len(tokens) and tokens.is_cuda:
            by_layer = owners[:, None].expand(-1, self.model.dims.layers)
            return self.model.hidden(batch, {**self.edits, OWNERS: by_layer})
        return self.model.hidden(batch, _of_lanes(self.edits, owners))


def _of_lanes(edits: Edits, owners: Tensor) -> Edits:
    return {
        name: edit if len(edit) == len(owners) == 1 else edit.index_select(0, owners)
        for name, edit in edits.items()
    }


def _lay_out(
    adapters: np.ndarray, aligned: bool, few_shapes: bool
) -> tuple[np.ndarray, int, np.ndarray]:
    """Each lane's adapter, the lanes' width and each token's place. A busy adapter gets several."""
    present, counts = np.unique(adapters, return_counts=True)
    widths = 2 ** np.arange(3 if aligned else 0, 17)
    if not few_shapes:
        widths = np.append(widths, -(-counts.max() // widths[0]) * widths[0])
    lanes = -(-counts // widths[:, None])
    totals = lanes.sum(axis=1)
    if few_shapes:
        totals = 2 ** np.ceil(np.log2(totals)).astype(np.int64)
    best = np.argmin(totals * (widths + LANE_COST))
    owners = np.zeros(totals[best], np.int64)
    owners[: lanes[best].sum()] = np.repeat(present, lanes[best])
    places = np.empty(len(adapters), np.int64)
    firsts = offsets_of(lanes[best])[:-1] * widths[best]
    places[np.argsort(adapters, kind="stable")] = ranges(firsts, counts)
    return owners, int(widths[best]), places
