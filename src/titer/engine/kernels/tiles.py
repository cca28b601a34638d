"""Loads, stores and arithmetic on tiles, which may overhang their matrix."""

import triton
import triton.language as tl

# Bits in a nat. exp2 is one instruction, and exp is five.
BITS = tl.constexpr(1.4426950408889634)


@triton.jit
def _tile(base, rows, row_count, columns, column_count, stride):
    inside = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    return base + rows.to(tl.int64)[:, None] * stride + columns[None, :], inside


@triton.jit
def load(base, rows, row_count, columns, column_count, stride):
    pointers, inside = _tile(base, rows, row_count, columns, column_count, stride)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def store(base, rows, row_count, columns, column_count, stride, values):
    pointers, inside = _tile(base, rows, row_count, columns, column_count, stride)
    tl.store(pointers, values, inside)


@triton.jit
def up_to(COUNT: tl.constexpr):
    """0, 1, 2 and so on: at least COUNT of them, and as many as a tile's side can be."""
    return tl.arange(0, triton.next_power_of_2(max(COUNT, 8)))


@triton.jit
def dot(a, b, total=None):
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")


@triton.jit
def capped(values, CAP: tl.constexpr, scale=1.0):
    """Values whose product with `scale` is softly capped, unless CAP is 0; and their slope."""
    if CAP > 0:
        tanh = 2 * tl.sigmoid(values * (2 * scale / CAP)) - 1
        return tanh * (CAP / scale), 1 - tanh * tanh
    else:
        return values, 1.0


@triton.jit
def backwards():
    """This program's number from the end, where the kernel before left its rows in the cache."""
    return (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64)
