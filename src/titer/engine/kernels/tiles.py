"""Loads, stores and products of tiles that may overhang their matrix."""

import triton
import triton.language as tl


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
