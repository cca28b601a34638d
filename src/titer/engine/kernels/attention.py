"""Attention that reads keys through an index, in place, with an online softmax.

`qkv` is [tokens, HEADS + 2 * KV_HEADS, DIM]. Nothing is added atomically, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

# The fastest on an H100, for heads of 128.
KEYS, QUERIES, STAGES = 64, 32, 3


@triton.jit
def _dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def _heads_at(base, rows, head, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """Pointers to one head of some rows of a [rows, HEADS, DIM] tensor, and which exist."""
    dim = tl.arange(0, BLOCK)[None, :]
    return base + (rows.to(tl.int64) * HEADS + head)[:, None] * DIM + dim, dim < DIM


@triton.jit
def _load(base, rows, head, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, HEADS, DIM, BLOCK)
    return tl.load(pointers, real, 0.0)


@triton.jit
def _store(base, rows, head, values, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, HEADS, DIM, BLOCK)
    tl.store(pointers, values, real)


@triton.jit
def _scores(a, b, scale, CAP: tl.constexpr):
    """Scaled and capped products of the rows of a and b, and their slope."""
    scores, slope = _dot(a, tl.trans(b)) * scale, scale
    if CAP > 0:
        tanh = 2 * tl.sigmoid(2 * scores / CAP) - 1
        scores, slope = CAP * tanh, scale * (1 - tanh * tanh)
    return scores, slope


@triton.jit
def _absorb(peak, total, mixed, scores, visible, values):
    scores = tl.where(visible, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
    mixed = mixed * fade[:, None] + _dot(weights, values)
    return new_peak, total * fade + tl.sum(weights, 1), mixed


@triton.jit
def _visible(nodes, keys, used, positions, ends, WINDOW: tl.constexpr):
    visible = used & (keys <= nodes) & (nodes < tl.load(ends + keys))
    if WINDOW > 0:
        visible &= tl.load(positions + nodes) - tl.load(positions + keys) < WINDOW
    return visible


@triton.jit(do_not_specialize=["columns"])
def _forest_forward(
    qkv, tile_keys, positions, ends, result, normalizers, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    ALL: tl.constexpr = HEADS + 2 * KV_HEADS
    tile, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    key_head = HEADS + head // (HEADS // KV_HEADS)
    nodes = tile * TILE + tl.arange(0, TILE)
    count = TILE + tl.load(positions + tile * TILE)
    queries = _load(qkv, nodes, head, ALL, DIM, BLOCK)
    peak, total = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, BLOCK], tl.float32)
    for start in range(0, count, KEYS):
        column = start + tl.arange(0, KEYS)
        keys = tl.load(tile_keys + tile * columns + column)
        used = (column < count)[None, :]
        visible = _visible(nodes[:, None], keys[None, :], used, positions, ends, WINDOW)
        scores, _ = _scores(queries, _load(qkv, keys, key_head, ALL, DIM, BLOCK), scale, CAP)
        values = _load(qkv, keys, key_head + KV_HEADS, ALL, DIM, BLOCK)
        peak, total, mixed = _absorb(peak, total, mixed, scores, visible, values)
    _store(result, nodes, head, mixed / total[:, None], HEADS, DIM, BLOCK)
    tl.store(normalizers + nodes * HEADS + head, peak + tl.log(total))


@triton.jit(do_not_specialize=["columns"])
def _forest_query_gradients(
    qkv, tile_keys, positions, ends, result, normalizers, grad, baselines, grad_qkv, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    ALL: tl.constexpr = HEADS + 2 * KV_HEADS
    tile, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    key_head = HEADS + head // (HEADS // KV_HEADS)
    nodes = tile * TILE + tl.arange(0, TILE)
    count = TILE + tl.load(positions + tile * TILE)
    queries = _load(qkv, nodes, head, ALL, DIM, BLOCK)
    incoming = _load(grad, nodes, head, HEADS, DIM, BLOCK)
    baseline = tl.sum(_load(result, nodes, head, HEADS, DIM, BLOCK).to(tl.float32) * incoming, 1)
    tl.store(baselines + nodes * HEADS + head, baseline)
    normalizer = tl.load(normalizers + nodes * HEADS + head)
    summed = tl.zeros([TILE, BLOCK], tl.float32)
    for start in range(0, count, KEYS):
        column = start + tl.arange(0, KEYS)
        keys = tl.load(tile_keys + tile * columns + column)
        used = (column < count)[None, :]
        visible = _visible(nodes[:, None], keys[None, :], used, positions, ends, WINDOW)
        key_vectors = _load(qkv, keys, key_head, ALL, DIM, BLOCK)
        values = _load(qkv, keys, key_head + KV_HEADS, ALL, DIM, BLOCK)
        scores, slope = _scores(queries, key_vectors, scale, CAP)
        weights = tl.where(visible, tl.exp(scores - normalizer[:, None]), 0.0)
        pull = weights * (_dot(incoming, tl.trans(values)) - baseline[:, None]) * slope
        summed += _dot(pull, key_vectors)
    _store(grad_qkv, nodes, head, summed, ALL, DIM, BLOCK)


@triton.jit(do_not_specialize=["columns"])
def _forest_key_gradients(
    qkv, tile_keys, positions, ends, normalizers, grad, baselines, parts, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    """What one tile's queries add to the gradient of a block of its keys."""
    ALL: tl.constexpr = HEADS + 2 * KV_HEADS
    GROUP: tl.constexpr = HEADS // KV_HEADS
    start, kv_head, tile = tl.program_id(0) * KEYS, tl.program_id(1), tl.program_id(2)
    count = TILE + tl.load(positions + tile * TILE)
    if start < count:
        column = start + tl.arange(0, KEYS)
        keys = tl.load(tile_keys + tile * columns + column)
        used = (column < count)[:, None]
        key_vectors = _load(qkv, keys, HEADS + kv_head, ALL, DIM, BLOCK)
        values = _load(qkv, keys, HEADS + KV_HEADS + kv_head, ALL, DIM, BLOCK)
        for_keys = tl.zeros([KEYS, BLOCK], tl.float32)
        for_values = tl.zeros([KEYS, BLOCK], tl.float32)
        # A few queries at a time, so that both sums stay in registers.
        for part in range(GROUP * (TILE // QUERIES)):
            head = kv_head * GROUP + part % GROUP
            nodes = tile * TILE + part // GROUP * QUERIES + tl.arange(0, QUERIES)
            visible = _visible(nodes[None, :], keys[:, None], used, positions, ends, WINDOW)
            queries = _load(qkv, nodes, head, ALL, DIM, BLOCK)
            incoming = _load(grad, nodes, head, HEADS, DIM, BLOCK)
            scores, slope = _scores(key_vectors, queries, scale, CAP)
            normalizer = tl.load(normalizers + nodes * HEADS + head)
            weights = tl.where(visible, tl.exp(scores - normalizer[None, :]), 0.0)
            for_values += _dot(weights, incoming)
            baseline = tl.load(baselines + nodes * HEADS + head)
            pull = weights * (_dot(values, tl.trans(incoming)) - baseline[None, :]) * slope
            for_keys += _dot(pull, queries)
        rows = tile * columns + column
        _store(parts, rows, kv_head, for_keys, 2 * KV_HEADS, DIM, BLOCK)
        _store(parts, rows, KV_HEADS + kv_head, for_values, 2 * KV_HEADS, DIM, BLOCK)


@triton.jit
def _sum_parts(parts, order, bags, grad_qkv, QUERIES: tl.constexpr, WIDTH: tl.constexpr):
    node, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * 512 + tl.arange(0, 512)
    summed = tl.zeros([512], tl.float32)
    for entry in tl.range(tl.load(bags + node), tl.load(bags + node + 1), num_stages=4):
        summed += tl.load(parts + tl.load(order + entry) * WIDTH + column, column < WIDTH, 0.0)
    tl.store(grad_qkv + node * (QUERIES + WIDTH) + QUERIES + column, summed, column < WIDTH)


def _constants(spec, qkv: Tensor) -> dict:
    _, all_heads, dim = qkv.shape
    return {
        "HEADS": spec.heads,
        "KV_HEADS": (all_heads - spec.heads) // 2,
        "DIM": dim,
        "BLOCK": max(16, triton.next_power_of_2(dim)),
        "WINDOW": spec.window or 0,
        "CAP": spec.cap or 0,
        # Wider heads would overflow shared memory.
        "KEYS": KEYS if dim * qkv.itemsize <= 256 else 16,
        "num_stages": STAGES,
    }


class AttendForest(torch.autograd.Function):
    @staticmethod
    def forward(ctx, qkv: Tensor, spec, forest) -> Tensor:
        qkv, tiles = qkv.contiguous(), len(qkv) // forest.tile
        result = qkv.new_empty(len(qkv), spec.heads * qkv.shape[2])
        normalizers = qkv.new_empty(len(qkv), spec.heads, dtype=torch.float32)
        ctx.index = forest.gather.picks, forest.positions, forest.ends
        ctx.spec, ctx.forest = spec, forest
        ctx.constants = {**_constants(spec, qkv), "TILE": forest.tile}
        _forest_forward[(tiles * spec.heads,)](
            qkv, *ctx.index, result, normalizers, forest.columns, spec.scale, **ctx.constants
        )
        ctx.save_for_backward(qkv, result, normalizers)
        return result

    @staticmethod
    def backward(ctx, grad: Tensor):
        qkv, result, normalizers = ctx.saved_tensors
        spec, forest, constants = ctx.spec, ctx.forest, ctx.constants
        tiles, kv_heads, dim = len(qkv) // forest.tile, constants["KV_HEADS"], qkv.shape[2]
        grad, sizes, width = grad.contiguous(), (forest.columns, spec.scale), 2 * kv_heads * dim
        grad_qkv, baselines = torch.empty_like(qkv), torch.empty_like(normalizers)
        parts = qkv.new_empty(tiles * forest.columns, width)
        _forest_query_gradients[(tiles * spec.heads,)](
            qkv, *ctx.index, result, normalizers, grad, baselines, grad_qkv, *sizes, **constants
        )
        _forest_key_gradients[forest.columns // constants["KEYS"], kv_heads, tiles](
            qkv,
            *ctx.index,
            normalizers,
            grad,
            baselines,
            parts,
            *sizes,
            **constants,
            QUERIES=QUERIES,
        )
        _sum_parts[len(qkv), triton.cdiv(width, 512)](
            parts, forest.gather.order, forest.gather.bags, grad_qkv, spec.heads * dim, width,
            num_warps=2,
        )  # fmt: skip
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
    queries = _load(qkv, token * (HEADS + 2 * KV_HEADS) + heads, 0, 1, DIM, BLOCK)
    path = table + tl.load(rows + token) * table_width
    length = tl.load(positions + token).to(tl.int32) + 1
    first = tl.maximum(length - WINDOW, 0) if WINDOW > 0 else 0
    peak, total = tl.full([MEMBERS], -1e30, tl.float32), tl.zeros([MEMBERS], tl.float32)
    mixed = tl.zeros([MEMBERS, BLOCK], tl.float32)
    for start in range(first, length, KEYS):
        position = start + tl.arange(0, KEYS)
        slots = tl.load(path + tl.minimum(position, length - 1))
        keys = _load(cache, slots, kv_head, 2 * KV_HEADS, DIM, BLOCK)
        values = _load(cache, slots, KV_HEADS + kv_head, 2 * KV_HEADS, DIM, BLOCK)
        scores, _ = _scores(queries, keys, scale, CAP)
        visible = (position < length)[None, :]
        peak, total, mixed = _absorb(peak, total, mixed, scores, visible, values)
    _store(result, token * HEADS + heads, 0, mixed / total[:, None], 1, DIM, BLOCK)


def attend_cache(
    qkv: Tensor, spec, cache: Tensor, table: Tensor, rows: Tensor, positions: Tensor
) -> Tensor:
    constants = _constants(spec, qkv)
    kv_heads = constants["KV_HEADS"]
    result = qkv.new_empty(len(qkv), spec.heads * qkv.shape[2])
    _cache_forward[len(qkv), kv_heads](
        qkv.contiguous(), cache, table, rows, positions, result, table.stride(0), spec.scale,
        MEMBERS=max(16, triton.next_power_of_2(spec.heads // kv_heads)), **constants,
    )  # fmt: skip
    return result
