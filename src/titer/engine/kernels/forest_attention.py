"""Attention over a forest, and its gradients. Nothing is added atomically, so results repeat."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.heads import absorb, constants_for, load_heads, store_heads, weights_of
from titer.engine.kernels.tiles import capped, dot
from titer.engine.projection import with_room

# The fastest on an H100, for heads of 128.
TILINGS = {
    "forward": {"QUERIES": 64, "KEYS": 32, "num_warps": 4, "num_stages": 3},
    "queries": {"QUERIES": 64, "KEYS": 32, "num_warps": 4, "num_stages": 2},
    "keys": {"QUERIES": 32, "KEYS": 64, "num_warps": 4, "num_stages": 3},
}


@triton.jit
def _keys_at(tile_keys, positions, ends, columns, column, TILE: tl.constexpr):
    """The keys in some columns of this program's tile, and how many nodes from each on see it."""
    tile = tl.program_id(2)
    keys = tl.load(tile_keys + tile * columns + column)
    return keys, (tl.load(ends + keys) - keys) * (column < TILE + tl.load(positions + tile * TILE))


@triton.jit
def _visible(nodes, keys, spans, positions, WINDOW: tl.constexpr):
    # Unsigned, so that one comparison also rules out the nodes before a key.
    visible = (nodes - keys).to(tl.uint32) < spans.to(tl.uint32)
    if WINDOW > 0:
        visible &= tl.load(positions + nodes) - tl.load(positions + keys) < WINDOW
    return visible


@triton.jit(do_not_specialize=["columns"])
def _mask_words(
    tile_keys, positions, ends, masks, columns, WINDOW: tl.constexpr, TILE: tl.constexpr
):
    """A bit for each node and each key of its tile: whether the node sees it."""
    word, tile, bits = tl.program_id(0), tl.program_id(2), tl.arange(0, 32)
    keys, spans = _keys_at(tile_keys, positions, ends, columns, word * 32 + bits[None, :], TILE)
    nodes = tile * TILE + tl.arange(0, TILE)
    visible = _visible(nodes[:, None], keys, spans, positions, WINDOW).to(tl.int32)
    tl.store(masks + nodes * (columns // 32) + word, tl.sum(visible << bits[None, :], 1))


@triton.jit
def _own_queries(
    positions, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, TILE: tl.constexpr,
    KEYS: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    """This program's queries: a few of a tile's nodes, with all heads that share a key head.

    They see none of the tile's columns from `stop` on, nor the `gap` columns from `shared` on.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    first, kv_head, tile = tl.program_id(0) * QUERIES, tl.program_id(1), tl.program_id(2)
    # Spare rows repeat the last query, and store the same values over it.
    query = tl.minimum(first + tl.arange(0, QUERIES), TILE * GROUP - 1)
    nodes, heads = tile * TILE + query // GROUP, kv_head * GROUP + query % GROUP
    depths = positions + tile * TILE
    # Of the tile's ancestors, a node keeps those that lie above every node before it.
    highest = tl.min(tl.load(depths + tl.minimum(tl.arange(0, TILE), first // GROUP)))
    shared, depth = tl.cdiv(highest, KEYS) * KEYS, tl.load(depths)
    stop = depth + tl.minimum((first + QUERIES - 1) // GROUP + 1, TILE)
    return nodes, heads, shared, tl.maximum(depth // KEYS * KEYS - shared, 0), stop


@triton.jit
def _block(tile_keys, masks, nodes, columns, start, KEYS: tl.constexpr):
    """The keys in the columns from `start` on, and each node's word of mask for them."""
    tl.static_assert(KEYS <= 32)
    start = tl.multiple_of(tl.minimum(start, columns - KEYS), KEYS)
    keys = tl.load(tile_keys + tl.program_id(2) * columns + start + tl.arange(0, KEYS))
    return keys, tl.load(masks + nodes * (columns // 32) + start // 32) >> start % 32


@triton.jit
def _against(
    queries, block, key_head, scale,
    ROW: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, CAP: tl.constexpr,
):  # fmt: skip
    """A block's keys and values, the queries' masked products with them, and the cap's slope."""
    keys, words = block
    key_vectors = load_heads(key_head, keys, 0, ROW, DIM, queries.shape[1])
    values = load_heads(key_head, keys, KV_HEADS, ROW, DIM, queries.shape[1])
    products, slope = capped(dot(queries, key_vectors.T), CAP, scale)
    visible = words[:, None] & (1 << tl.arange(0, keys.shape[0])[None, :]) != 0
    return key_vectors, values, tl.where(visible, products, float("-inf")), slope


@triton.jit(do_not_specialize=["columns"])
def _forest_forward(
    qkv, tile_keys, positions, masks, result, result_stride, normalizers, columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    ROW: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    nodes, head, shared, gap, stop = _own_queries(positions, HEADS, KV_HEADS, TILE, KEYS, QUERIES)
    queries = load_heads(qkv, nodes, head, ROW, DIM, BLOCK)
    key_head = qkv + (HEADS + tl.program_id(1)) * DIM
    peak, total = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, BLOCK], tl.float32)
    coming = _block(tile_keys, masks, nodes, columns, gap * (shared == 0), KEYS)
    for done in range(KEYS, stop - gap + KEYS, KEYS):
        block = coming
        coming = _block(tile_keys, masks, nodes, columns, done + gap * (done >= shared), KEYS)
        values, products = _against(queries, block, key_head, scale, ROW, KV_HEADS, DIM, CAP)[1:3]
        peak, total, mixed = absorb(peak, total, mixed, products, scale, values)
    store_heads(result, nodes, head, mixed * (1 / total)[:, None], result_stride, DIM, BLOCK)
    tl.store(normalizers + _by_head(nodes, head, HEADS, TILE), peak + tl.log2(total))


@triton.jit
def _by_head(nodes, head, HEADS: tl.constexpr, TILE: tl.constexpr):
    """Places in [tiles, heads, nodes in a tile]."""
    return (tl.program_id(2) * (HEADS - 1) + head) * TILE + nodes


@triton.jit(do_not_specialize=["columns"])
def _forest_query_gradients(
    qkv, tile_keys, positions, masks, result, result_stride, normalizers, grad, baselines, grad_qkv,
    columns, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    CAP: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    ROW: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    nodes, head, shared, gap, stop = _own_queries(positions, HEADS, KV_HEADS, TILE, KEYS, QUERIES)
    queries = load_heads(qkv, nodes, head, ROW, DIM, BLOCK)
    key_head = qkv + (HEADS + tl.program_id(1)) * DIM
    incoming = load_heads(grad, nodes, head, HEADS * DIM, DIM, BLOCK)
    baseline = tl.sum(
        load_heads(result, nodes, head, result_stride, DIM, BLOCK).to(tl.float32) * incoming, 1
    )
    tl.store(baselines + _by_head(nodes, head, HEADS, TILE), baseline)
    normalizer = tl.load(normalizers + _by_head(nodes, head, HEADS, TILE))
    summed = tl.zeros([QUERIES, BLOCK], tl.float32)
    coming = _block(tile_keys, masks, nodes, columns, gap * (shared == 0), KEYS)
    for done in range(KEYS, stop - gap + KEYS, KEYS):
        block = coming
        coming = _block(tile_keys, masks, nodes, columns, done + gap * (done >= shared), KEYS)
        key_vectors, values, products, slope = _against(
            queries, block, key_head, scale, ROW, KV_HEADS, DIM, CAP
        )
        weights = weights_of(products, scale, normalizer[:, None])
        pull = weights * (dot(incoming, values.T) - baseline[:, None]) * slope
        summed = dot(pull, key_vectors, summed)
    store_heads(grad_qkv, nodes, head, summed * scale, ROW, DIM, BLOCK)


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
    if start < TILE + tl.load(positions + tile * TILE):
        column, few = start + tl.arange(0, KEYS), tl.arange(0, QUERIES)
        keys, spans = _keys_at(tile_keys, positions, ends, columns, column, TILE)
        key_vectors = load_heads(qkv, keys, HEADS + kv_head, ROW, DIM, BLOCK)
        values = load_heads(qkv, keys, HEADS + KV_HEADS + kv_head, ROW, DIM, BLOCK)
        for_keys = tl.zeros([KEYS, BLOCK], tl.float32)
        for_values = tl.zeros([KEYS, BLOCK], tl.float32)
        # Only these of the tile's nodes see any of the keys.
        first = tl.maximum(tl.load(tile_keys + tile * columns + start) - tile * TILE, 0) // QUERIES
        last = tl.minimum(tl.max((keys + spans) * (spans > 0)) - tile * TILE, TILE)
        # A few queries at a time, so that both sums stay in registers.
        for part in range(GROUP * first, GROUP * tl.cdiv(last, QUERIES)):
            head, node = kv_head * GROUP + part % GROUP, tile * TILE + part // GROUP * QUERIES
            place = node.to(tl.int64)
            queries = load_heads(qkv + place * ROW + head * DIM, few, 0, ROW, DIM, BLOCK)
            incoming = load_heads(
                grad + (place * HEADS + head) * DIM, few, 0, HEADS * DIM, DIM, BLOCK
            )
            nodes = node + few[None, :]
            figures = _by_head(nodes, head, HEADS, TILE)
            visible = _visible(nodes, keys[:, None], spans[:, None], positions, WINDOW)
            products, slope = capped(dot(key_vectors, queries.T), CAP, scale)
            products = tl.where(visible, products, float("-inf"))
            weights = weights_of(products, scale, tl.load(normalizers + figures))
            for_values = dot(weights, incoming, for_values)
            pull = weights * (dot(values, incoming.T) - tl.load(baselines + figures)) * slope
            for_keys = dot(pull, queries, for_keys)
        rows = tile * columns + column
        store_heads(parts, rows, kv_head, for_keys * scale, 2 * KV_HEADS * DIM, DIM, BLOCK)
        store_heads(parts, rows, KV_HEADS + kv_head, for_values, 2 * KV_HEADS * DIM, DIM, BLOCK)


@triton.jit
def _sum_parts(parts, order, bags, grad_qkv, QUERIES: tl.constexpr, WIDTH: tl.constexpr):
    node, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * 512 + tl.arange(0, 512)
    summed = tl.zeros([512], tl.float32)
    for entry in tl.range(tl.load(bags + node), tl.load(bags + node + 1), num_stages=4):
        summed += tl.load(parts + tl.load(order + entry) * WIDTH + column, column < WIDTH, 0.0)
    tl.store(grad_qkv + node * (QUERIES + WIDTH) + QUERIES + column, summed, column < WIDTH)


def _masks(forest, window: int | None) -> Tensor:
    if window not in forest.masks:
        words, tiles = forest.columns // 32, len(forest.ends) // forest.tile
        forest.masks[window] = masks = forest.ends.new_empty(len(forest.ends), words)
        _mask_words[words, 1, tiles](
            forest.gather.picks, forest.positions, forest.ends, masks, forest.columns, window or 0,
            forest.tile,
        )  # fmt: skip
    return forest.masks[window]


def _launch(kernel, name: str, spec, forest, qkv: Tensor, *tensors) -> None:
    """A program for each tile, key head and block of keys or of queries."""
    constants = constants_for(spec, qkv, TILINGS[name])
    kv_heads = constants["KV_HEADS"]
    if name == "keys":
        blocks, sight = forest.columns // constants["KEYS"], forest.ends
        constants["WINDOW"] = spec.window or 0
    else:
        blocks = triton.cdiv(forest.tile * spec.heads // kv_heads, constants["QUERIES"])
        sight = _masks(forest, spec.window)
    kernel[blocks, kv_heads, len(qkv) // forest.tile](
        qkv, forest.gather.picks, forest.positions, sight, *tensors, forest.columns,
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
