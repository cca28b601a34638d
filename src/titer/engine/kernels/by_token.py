"""LoRA where each token has an adapter of its own, read in place. For a few tokens only."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import load, up_to

# Entries of a factor that one program reads.
ENTRIES = 16384


@triton.jit
def _factor(base, stride, owners, RANK: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's token, its columns, and those columns of the token's factor."""
    token, columns = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    own = base + tl.load(owners + token) * stride
    return token, columns, load(own, up_to(RANK), RANK, columns, WIDTH, WIDTH).to(tl.float32)


@triton.jit
def _narrow_by_token(
    x, x_stride, a, a_stride, owners, parts,
    RANK: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    token, columns, factor = _factor(a, a_stride, owners, RANK, WIDTH, COLUMNS)
    narrow = tl.sum(factor * tl.load(x + token * x_stride + columns, columns < WIDTH, 0.0), 1)
    part, ranks = token * tl.num_programs(1) + tl.program_id(1), up_to(RANK)
    tl.store(parts + part * RANK + ranks, narrow, ranks < RANK)


@triton.jit
def _update_by_token(
    y, b, b_stride, owners, parts,
    RANK: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    token, columns, factor = _factor(b, b_stride, owners, RANK, WIDTH, COLUMNS)
    own = load(parts + token * PARTS * RANK, up_to(PARTS), PARTS, up_to(RANK), RANK, RANK)
    y, inside = y + token * WIDTH + columns, columns < WIDTH
    tl.store(y, tl.load(y, inside) + tl.sum(factor * tl.sum(own, 0)[:, None], 0), inside)


def add_by_token(y: Tensor, x: Tensor, a: Tensor, b: Tensor, owners: Tensor) -> Tensor:
    """y + (x A') B in place, where token i takes A and B number owners[i]."""
    (tokens, inputs), (_, rank, outputs) = x.shape, b.shape
    columns = ENTRIES // triton.next_power_of_2(max(rank, 8))
    count = triton.cdiv(inputs, columns)
    parts = x.new_empty(tokens, count, rank, dtype=torch.float32)
    _narrow_by_token[tokens, count](
        x, x.stride(0), a, a.stride(0), owners, parts, rank, inputs, columns
    )
    _update_by_token[tokens, triton.cdiv(outputs, columns)](
        y, b, b.stride(0), owners, parts, rank, outputs, columns, count
    )
    return y
