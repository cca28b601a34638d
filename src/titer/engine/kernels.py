"""Triton kernels. Each has a plain torch twin, which the CPU runs and the tests compare it with."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _swiglu(joined, other, result, WIDTH: tl.constexpr, BACKWARD: tl.constexpr):  # type: ignore[no-untyped-def]
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    inside = column < WIDTH
    narrow, wide = token * WIDTH + column, token * 2 * WIDTH + column
    gate = tl.load(joined + wide, inside).to(tl.float32)
    up = tl.load(joined + wide + WIDTH, inside).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    if BACKWARD:
        grad = tl.load(other + narrow, inside).to(tl.float32)
        tl.store(result + wide, grad * up * sigmoid * (1 + gate * (1 - sigmoid)), inside)
        tl.store(result + wide + WIDTH, grad * gate * sigmoid, inside)
    else:
        tl.store(result + narrow, gate * sigmoid * up, inside)


class SwiGLU(torch.autograd.Function):
    """silu(gate) * up of [gate, up], whose gradient is written in one pass, already joined."""

    @staticmethod
    def forward(ctx, joined: Tensor) -> Tensor:  # type: ignore[no-untyped-def]
        ctx.save_for_backward(joined)
        tokens, width = len(joined), joined.shape[1] // 2
        result = joined.new_empty(tokens, width)
        _swiglu[tokens, triton.cdiv(width, 1024)](joined, joined, result, width, False)
        return result

    @staticmethod
    def backward(ctx, grad: Tensor) -> Tensor:  # type: ignore[no-untyped-def]
        (joined,) = ctx.saved_tensors
        tokens, width = grad.shape
        result = torch.empty_like(joined)
        _swiglu[tokens, triton.cdiv(width, 1024)](joined, grad.contiguous(), result, width, True)
        return result


@triton.jit(do_not_specialize=["table_width"])
def _attend_cache(  # type: ignore[no-untyped-def]
    queries, cache, table, rows, positions, result, table_width, scale,
    GROUP: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    GROUP_BLOCK: tl.constexpr, DIM_BLOCK: tl.constexpr, KEYS: tl.constexpr,
    WINDOW: tl.constexpr, CAP: tl.constexpr,
):  # fmt: skip
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    member, dim = tl.arange(0, GROUP_BLOCK)[:, None], tl.arange(0, DIM_BLOCK)[None, :]
    own = ((token * KV_HEADS + head) * GROUP + member) * DIM + dim
    real = (member < GROUP) & (dim < DIM)
    query = tl.load(queries + own, real, 0.0)
    path = table + tl.load(rows + token) * table_width
    length = tl.load(positions + token).to(tl.int32) + 1
    first = tl.maximum(length - WINDOW, 0) if WINDOW else 0

    peak = tl.full([GROUP_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([GROUP_BLOCK], tl.float32)
    mixed = tl.zeros([GROUP_BLOCK, DIM_BLOCK], tl.float32)
    for start in range(first, length, KEYS):
        position = start + tl.arange(0, KEYS)
        seen = position < length
        slot = tl.load(path + position, seen, 0).to(tl.int64)
        stored = cache + (slot[:, None] * 2 * KV_HEADS + head) * DIM + dim
        key = tl.load(stored, seen[:, None] & (dim < DIM), 0.0)
        value = tl.load(stored + KV_HEADS * DIM, seen[:, None] & (dim < DIM), 0.0)
        score = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if CAP > 0:
            score = CAP * (2 * tl.sigmoid(2 * score / CAP) - 1)
        score = tl.where(seen[None, :], score, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        weight, fade = tl.exp(score - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weight, 1)
        added = tl.dot(weight.to(value.dtype), value, input_precision="ieee")
        mixed = mixed * fade[:, None] + added
        peak = new_peak
    tl.store(result + own, mixed / total[:, None], real)


def attend_cache(
    queries: Tensor,
    cache: Tensor,
    table: Tensor,
    rows: Tensor,
    positions: Tensor,
    scale: float,
    window: int | None,
    cap: float | None,
) -> Tensor:
    """Each query attends to the slots table[row, :position + 1], read in place."""
    tokens, heads, dim = queries.shape
    kv_heads = cache.shape[1] // 2
    group = heads // kv_heads
    queries = queries.contiguous()
    result = torch.empty_like(queries)
    _attend_cache[tokens, kv_heads](
        queries, cache, table, rows, positions, result, table.stride(0), scale,
        group, kv_heads, dim,
        max(16, triton.next_power_of_2(group)), max(16, triton.next_power_of_2(dim)),
        32, window or 0, cap or 0, num_warps=2 if dim <= 128 else 4, num_stages=2,
    )  # fmt: skip
    return result
