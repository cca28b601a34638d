"""Attention that reads keys through an index, in place, with an online softmax.

`qkv` is [tokens, HEADS + 2 * KV_HEADS, DIM]. Nothing is added atomically, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import dot
from titer.engine.projection import with_room

# The fastest on an H100, for heads of 128.
TILINGS = {
    "forward": {"QUERIES": 64, "KEYS": 32, "num_warps": 4, "num_stages": 2},
    "queries": {"QUERIES": 64, "KEYS": 32, "num_warps": 4, "num_stages": 2},
    "keys": {"QUERIES": 32, "KEYS": 64, "num_warps": 4, "num_stages": 3},
    "cache": {"KEYS": 16, "num_warps": 1, "num_stages": 3},
    "long cache": {"KEYS": 64, "num_warps": 4, "num_stages": 5},
}
# Up to this many tokens, each processor has one program or so, and waits on its memory.
FEW_TOKENS = 256


@triton.jit
def _heads_at(base, rows, head, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """Pointers to one head of some rows, or some heads of one row, and which exist."""
    dim = tl.arange(0, BLOCK)[None, :]
    return base + (rows.to(tl.int64) * stride + head * DIM)[:, None] + dim, dim < DIM


@triton.jit
def _load(base, rows, head, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, stride, DIM, BLOCK)
    return tl.load(pointers, real, 0.0)


@triton.jit
def _store(base, rows, head, values, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, stride, DIM, BLOCK)
    tl.store(pointers, values, real)


@triton.jit
def _scores(a, b, scale, CAP: tl.constexpr):
    """Scaled and capped products of the rows of a and b, and their slope."""
    scores, slope = dot(a, tl.trans(b)) * scale, scale
    if CAP > 0:
        tanh = 2 * tl.sigmoid(2 * scores / CAP) - 1
        scores, slope = CAP * tanh, scale * (1 - tanh * tanh)
    return scores, slope


@triton.jit
def _absorb(peak, total, mixed, scores, visible, values):
    scores = tl.where(visible, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
    mixed = mixed * fade[:, None] + dot(weights, values)
    return new_peak, total * fade + tl.sum(weights, 1), mixed


@triton.jit
def _visible(nodes, keys, used, positions, ends, WINDOW: tl.constexpr):
    visible = used & (keys <= nodes) & (nodes < tl.load(ends + keys))
    if WINDOW > 0:
        visible &= tl.load(positions + nodes) - tl.load(positions + keys) < WINDOW
    return visible


@triton.jit
def _own_queries(
    positions, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, TILE: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    """This program's queries: a few of a tile's nodes, with all heads that share a key head.

    Also how many of the tile's nodes they can see, and how many keys that makes in all.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    first, kv_head, tile = tl.program_id(0) * QUERIES, tl.program_id(1), tl.program_id(2)
    # Spare rows repeat the last query, and store the same values over it.
    query = tl.minimum(first + tl.arange(0, QUERIES), TILE * GROUP - 1)
    near = tl.minimum((first + QUERIES - 1) // GROUP + 1, TILE)
    nodes, heads = tile * TILE + query // GROUP, kv_head * GROUP + query % GROUP
    return nodes, heads, HEADS + kv_head, near, near + tl.load(positions + tile * TILE)


@triton.jit
def _next_keys(tile_keys, columns, start, near, count, TILE: tl.constexpr, KEYS: tl.constexpr):
    index = start + tl.arange(0, KEYS)
    column = tl.where(index < near, index, index - near + TILE) * (index < count)
    return tl.load(tile_keys + tl.program_id(2) * columns + column)


@triton.jit(do_not_specialize=["columns"])
def _forest_forward(
    qkv, tile_keys, positions, ends, result, result_stride, normalizers, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    ROW: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    nodes, head, key_head, near, count = _own_queries(positions, HEADS, KV_HEADS, TILE, QUERIES)
    queries = _load(qkv, nodes, head, ROW, DIM, BLOCK)
    peak, total = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, BLOCK], tl.float32)
    coming = _next_keys(tile_keys, columns, 0, near, count, TILE, KEYS)
    for start in range(0, count, KEYS):
        keys, used = coming, (start + tl.arange(0, KEYS) < count)[None, :]
        coming = _next_keys(tile_keys, columns, start + KEYS, near, count, TILE, KEYS)
        visible = _visible(nodes[:, None], keys[None, :], used, positions, ends, WINDOW)
        key_vectors = _load(qkv, keys, key_head, ROW, DIM, BLOCK)
        values = _load(qkv, keys, key_head + KV_HEADS, ROW, DIM, BLOCK)
        scores, _ = _scores(queries, key_vectors, scale, CAP)
        peak, total, mixed = _absorb(peak, total, mixed, scores, visible, values)
    _store(result, nodes, head, mixed / total[:, None], result_stride, DIM, BLOCK)
    tl.store(normalizers + nodes * HEADS + head, peak + tl.log(total))


@triton.jit(do_not_specialize=["columns"])
def _forest_query_gradients(
    qkv, tile_keys, positions, ends, result, result_stride, normalizers, grad, baselines, grad_qkv,
    columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    ROW: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    nodes, head, key_head, near, count = _own_queries(positions, HEADS, KV_HEADS, TILE, QUERIES)
    queries = _load(qkv, nodes, head, ROW, DIM, BLOCK)
    incoming = _load(grad, nodes, head, HEADS * DIM, DIM, BLOCK)
    baseline = tl.sum(
        _load(result, nodes, head, result_stride, DIM, BLOCK).to(tl.float32) * incoming, 1
    )
    tl.store(baselines + nodes * HEADS + head, baseline)
    normalizer = tl.load(normalizers + nodes * HEADS + head)
    summed = tl.zeros([QUERIES, BLOCK], tl.float32)
    coming = _next_keys(tile_keys, columns, 0, near, count, TILE, KEYS)
    for start in range(0, count, KEYS):
        keys, used = coming, (start + tl.arange(0, KEYS) < count)[None, :]
        coming = _next_keys(tile_keys, columns, start + KEYS, near, count, TILE, KEYS)
        visible = _visible(nodes[:, None], keys[None, :], used, positions, ends, WINDOW)
        key_vectors = _load(qkv, keys, key_head, ROW, DIM, BLOCK)
        values = _load(qkv, keys, key_head + KV_HEADS, ROW, DIM, BLOCK)
        scores, slope = _scores(queries, key_vectors, scale, CAP)
        weights = tl.where(visible, tl.exp(scores - normalizer[:, None]), 0.0)
        pull = weights * (dot(incoming, tl.trans(values)) - baseline[:, None]) * slope
        summed += dot(pull, key_vectors)
    _store(grad_qkv, nodes, head, summed, ROW, DIM, BLOCK)


@triton.jit(do_not_specialize=["columns"])
def _forest_key_gradients(
    qkv, tile_keys, positions, ends, normalizers, grad, baselines, parts, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    """What one tile's queries add to the gradient of a block of its keys."""
    ROW: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    GROUP: tl.constexpr = HEADS // KV_HEADS
    start, kv_head, tile = tl.program_id(0) * KEYS, tl.program_id(1), tl.program_id(2)
    count = TILE + tl.load(positions + tile * TILE)
    if start < count:
        column = start + tl.arange(0, KEYS)
        keys = tl.load(tile_keys + tile * columns + column)
        used = (column < count)[:, None]
        key_vectors = _load(qkv, keys, HEADS + kv_head, ROW, DIM, BLOCK)
        values = _load(qkv, keys, HEADS + KV_HEADS + kv_head, ROW, DIM, BLOCK)
        for_keys = tl.zeros([KEYS, BLOCK], tl.float32)
        for_values = tl.zeros([KEYS, BLOCK], tl.float32)
        # A few queries at a time, so that both sums stay in registers.
        for part in range(GROUP * (TILE // QUERIES)):
            head = kv_head * GROUP + part % GROUP
            nodes = tile * TILE + part // GROUP * QUERIES + tl.arange(0, QUERIES)
            visible = _visible(nodes[None, :], keys[:, None], used, positions, ends, WINDOW)
            queries = _load(qkv, nodes, head, ROW, DIM, BLOCK)
            incoming = _load(grad, nodes, head, HEADS * DIM, DIM, BLOCK)
            scores, slope = _scores(key_vectors, queries, scale, CAP)
            normalizer = tl.load(normalizers + nodes * HEADS + head)
            weights = tl.where(visible, tl.exp(scores - normalizer[None, :]), 0.0)
            for_values += dot(weights, incoming)
            baseline = tl.load(baselines + nodes * HEADS + head)
            pull = weights * (dot(values, tl.trans(incoming)) - baseline[None, :]) * slope
            for_keys += dot(pull, queries)
        rows = tile * columns + column
        _store(parts, rows, kv_head, for_keys, 2 * KV_HEADS * DIM, DIM, BLOCK)
        _store(parts, rows, KV_HEADS + kv_head, for_values, 2 * KV_HEADS * DIM, DIM, BLOCK)


@triton.jit
def _sum_parts(parts, order, bags, grad_qkv, QUERIES: tl.constexpr, WIDTH: tl.constexpr):
    node, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * 512 + tl.arange(0, 512)
    summed = tl.zeros([512], tl.float32)
    for entry in tl.range(tl.load(bags + node), tl.load(bags + node + 1), num_stages=4):
        summed += tl.load(parts + tl.load(order + entry) * WIDTH + column, column < WIDTH, 0.0)
    tl.store(grad_qkv + node * (QUERIES + WIDTH) + QUERIES + column, summed, column < WIDTH)


def _constants(spec, qkv: Tensor, kernel: str) -> dict:
    _, all_heads, dim = qkv.shape
    tiling = TILINGS[kernel]
    if dim * qkv.itemsize > 256:
        # Wider heads would overflow shared memory.
        tiling = tiling | {size: 16 for size in ("QUERIES", "KEYS") if size in tiling}
    return {
        "HEADS": spec.heads,
        "KV_HEADS": (all_heads - spec.heads) // 2,
        "DIM": dim,
        "BLOCK": max(16, triton.next_power_of_2(dim)),
        "WINDOW": spec.window or 0,
        "CAP": spec.cap or 0,
        **tiling,
    }


def _launch(kernel, name: str, spec, forest, qkv: Tensor, *tensors) -> None:
    """A program for each tile, key head and block of keys or of queries."""
    constants = _constants(spec, qkv, name)
    kv_heads = constants["KV_HEADS"]
    blocks = triton.cdiv(forest.tile * spec.heads // kv_heads, constants["QUERIES"])
    if name == "keys":
        blocks = forest.columns // constants["KEYS"]
    kernel[blocks, kv_heads, len(qkv) // forest.tile](
        qkv, forest.gather.picks, forest.positions, forest.ends, *tensors, forest.columns,
        spec.scale, TILE=forest.tile, **constants,
    )  # fmt: skip


class AttendForest(torch.autograd.Function):
    @staticmethod
    def forward(ctx, qkv: Tensor, spec, forest) -> Tensor:
        ctx.spec, ctx.forest, qkv = spec, forest, qkv.contiguous()
        result = with_room(qkv, spec.heads * qkv.shape[2])
        normalizers = qkv.new_empty(len(qkv), spec.heads, dtype=torch.float32)
        outputs = result, result.stride(0), normalizers
        _launch(_forest_forward, "forward", spec, forest, qkv, *outputs)
        ctx.save_for_backward(qkv, result, normalizers)
        return result

    @staticmethod
    def backward(ctx, grad: Tensor):
        qkv, result, normalizers = ctx.saved_tensors
        spec, forest, gather = ctx.spec, ctx.forest, ctx.forest.gather
        queries, width = result.shape[1], qkv[0].numel() - result.shape[1]
        grad_qkv, parts = torch.empty_like(qkv), qkv.new_empty(len(gather.picks), width)
        shared = normalizers, grad.contiguous(), torch.empty_like(normalizers)
        for_queries = result, result.stride(0), *shared, grad_qkv
        _launch(_forest_query_gradients, "queries", spec, forest, qkv, *for_queries)
        _launch(_forest_key_gradients, "keys", spec, forest, qkv, *shared, parts)
        _sum_parts[len(qkv), triton.cdiv(width, 512)](
            parts, gather.order, gather.bags, grad_qkv, queries, width, num_warps=2
        )
        return grad_qkv, None, None


@triton.jit(do_not_specialize=["table_width"])
def _cache_forward(
    qkv, cache, table, rows, positions, result, table_width, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, KEYS: tl.constexpr, MEMBERS: tl.constexpr,
):  # fmt: skip
    """One token's heads that share a key head, as the rows of one product."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    token, kv_head = tl.program_id(0), tl.program_id(1)
    # Spare rows repeat the last head, and store the same values over it.
    heads = kv_head * GROUP + tl.minimum(tl.arange(0, MEMBERS), GROUP - 1)
    queries = _load(qkv, token, heads, (HEADS + 2 * KV_HEADS) * DIM, DIM, BLOCK)
    path = table + tl.load(rows + token) * table_width
    length = tl.load(positions + token).to(tl.int32) + 1
    first = tl.maximum(length - WINDOW, 0) if WINDOW > 0 else 0
    peak, total = tl.full([MEMBERS], -1e30, tl.float32), tl.zeros([MEMBERS], tl.float32)
    mixed = tl.zeros([MEMBERS, BLOCK], tl.float32)
    for start in range(first, length, KEYS):
        position = start + tl.arange(0, KEYS)
        slots = tl.load(path + tl.minimum(position, length - 1))
        keys = _load(cache, slots, kv_head, 2 * KV_HEADS * DIM, DIM, BLOCK)
        values = _load(cache, slots, KV_HEADS + kv_head, 2 * KV_HEADS * DIM, DIM, BLOCK)
        scores, _ = _scores(queries, keys, scale, CAP)
        visible = (position < length)[None, :]
        peak, total, mixed = _absorb(peak, total, mixed, scores, visible, values)
    _store(result, token, heads, mixed / total[:, None], HEADS * DIM, DIM, BLOCK)


def attend_cache(
    qkv: Tensor, spec, cache: Tensor, table: Tensor, rows: Tensor, positions: Tensor
) -> Tensor:
    constants = _constants(spec, qkv, "cache" if len(qkv) > FEW_TOKENS else "long cache")
    kv_heads = constants["KV_HEADS"]
    result = qkv.new_empty(len(qkv), spec.heads * qkv.shape[2])
    _cache_forward[len(qkv), kv_heads](
        qkv.contiguous(), cache, table, rows, positions, result, table.stride(0), spec.scale,
        MEMBERS=max(16, triton.next_power_of_2(spec.heads // kv_heads)), **constants,
    )  # fmt: skip
    return result
