"""The bias of q, k and v and the rotary embedding, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import backwards
from titer.engine.projection import with_room

PAIRS = tl.constexpr(512)


@triton.jit
def _rotate(
    x, bias, cos, sin, result, result_stride,
    HEADS: tl.constexpr, ROTATED: tl.constexpr, HALF: tl.constexpr, SIGN: tl.constexpr,
):  # fmt: skip
    PARTS: tl.constexpr = (HEADS * HALF + PAIRS - 1) // PAIRS
    token, part = backwards() // PARTS, (backwards() % PARTS).to(tl.int32)
    pair = part * PAIRS + tl.arange(0, PAIRS)
    column, inside = pair // HALF * 2 * HALF + pair % HALF, pair < HEADS * HALF
    x, result = x + token * HEADS * 2 * HALF + column, result + token * result_stride + column
    first, second = tl.load(x, inside).to(tl.float32), tl.load(x + HALF, inside).to(tl.float32)
    if bias is not None:
        first += tl.load(bias + column, inside)
        second += tl.load(bias + column + HALF, inside)
    angle, turns = token * HALF + pair % HALF, pair < ROTATED * HALF
    cosine, sine = tl.load(cos + angle, turns, 1.0), SIGN * tl.load(sin + angle, turns, 0.0)
    tl.store(result, first * cosine - second * sine, inside)
    tl.store(result + HALF, second * cosine + first * sine, inside)


def turn(x: Tensor, bias: Tensor | None, rope, rotated: int, sign: int) -> Tensor:
    # A gradient goes on to a projection, and the heads themselves to attention.
    result = with_room(x, x.shape[1]) if sign < 0 else x.new_empty(x.shape)
    half, pairs = rope[0].shape[1], x.shape[1] // 2
    _rotate[(len(x) * triton.cdiv(pairs, PAIRS.value),)](
        x.contiguous(), bias, *rope, result, result.stride(0), pairs // half, rotated, half, sign,
        num_warps=2,
    )  # fmt: skip
    return result
