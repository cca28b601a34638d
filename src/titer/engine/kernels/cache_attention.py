"""Attention over the sampler's cache, read in place."""

import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.heads import absorb, constants_for, load_heads, store_heads
from titer.engine.kernels.tiles import capped, dot

# The fastest on an H100, for heads of 128.
FOR_MANY = {"KEYS": 16, "num_warps": 1, "num_stages": 3}
FOR_FEW = {"KEYS": 64, "num_warps": 4, "num_stages": 5}
# Up to this many tokens, each processor has one program or so, and waits on its memory.
FEW_TOKENS = 256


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
    queries = load_heads(qkv, token, heads, (HEADS + 2 * KV_HEADS) * DIM, DIM, BLOCK)
    path = table + tl.load(rows + token) * table_width
    length = tl.load(positions + token).to(tl.int32) + 1
    first = tl.maximum(length - WINDOW, 0) if WINDOW > 0 else 0
    peak, total = tl.full([MEMBERS], -1e30, tl.float32), tl.zeros([MEMBERS], tl.float32)
    mixed = tl.zeros([MEMBERS, BLOCK], tl.float32)
    for start in range(first, length, KEYS):
        position = start + tl.arange(0, KEYS)
        slots = tl.load(path + tl.minimum(position, length - 1))
        keys = load_heads(cache, slots, kv_head, 2 * KV_HEADS * DIM, DIM, BLOCK)
        values = load_heads(cache, slots, KV_HEADS + kv_head, 2 * KV_HEADS * DIM, DIM, BLOCK)
        products, _ = capped(dot(queries, keys.T), CAP, scale)
        products = tl.where((position < length)[None, :], products, float("-inf"))
        peak, total, mixed = absorb(peak, total, mixed, products, scale, values)
    store_heads(result, token, heads, mixed / total[:, None], HEADS * DIM, DIM, BLOCK)


def attend_cache(
    qkv: Tensor, spec, cache: Tensor, table: Tensor, rows: Tensor, positions: Tensor
) -> Tensor:
    constants = constants_for(spec, qkv, FOR_MANY if len(qkv) > FEW_TOKENS else FOR_FEW)
    kv_heads = constants["KV_HEADS"]
    result = qkv.new_empty(len(qkv), spec.heads * qkv.shape[2])
    _cache_forward[len(qkv), kv_heads](
        qkv.contiguous(), cache, table, rows, positions, result, table.stride(0), spec.scale,
        MEMBERS=max(16, triton.next_power_of_2(spec.heads // kv_heads)), WINDOW=spec.window or 0,
        **constants,
    )  # fmt: skip
    return result
