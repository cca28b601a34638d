"""The MLP's wide products on a Hopper GPU, with SwiGLU or its gradient done in passing.

Each processor takes tile after tile. While its tensor cores work on one, the one before is
finished from registers, a strip at a time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from titer.engine.kernels.activation import gated, gated_gradients, quick_sigmoid
from titer.engine.products import TILE_COLUMNS, TILE_ROWS, processors
from titer.engine.projection import with_room

ROWS, COLUMNS, DEPTH = tl.constexpr(TILE_ROWS), tl.constexpr(TILE_COLUMNS), tl.constexpr(64)
STRIPS = tl.constexpr(4)
STRIP = COLUMNS // STRIPS
# Tiles are taken in bands of this many rows of tiles, so that a wave of them is nearly square.
BAND = tl.constexpr(16)


@triton.jit
def _corner(tile, tokens, width):
    in_band = BAND * tl.cdiv(width, COLUMNS)
    first, place = tile // in_band * BAND, tile % in_band
    height = tl.minimum(tl.cdiv(tokens, ROWS) - first, BAND)
    return (first + place % height) * ROWS, place // height * COLUMNS


@triton.jit
def _strips(tile, COUNT: tl.constexpr):
    if COUNT == 1:
        return (tile,)
    else:
        left, right = tile.reshape(ROWS, 2, tile.shape[1] // 2).permute(0, 2, 1).split()
        return _strips(left, COUNT // 2) + _strips(right, COUNT // 2)


@triton.jit
def _store_sides(sides, row, column, for_gate, for_up):
    sides.store([0, row, column], tl.join(for_gate, for_up).to(tl.bfloat16).permute(2, 0, 1))


@triton.jit
def _finish(tile, row, column, INDEX: tl.constexpr, result, kept, JOB: tl.constexpr):
    column += INDEX * STRIP
    if JOB == "backward":
        grad = _strips(tile, STRIPS)[INDEX]
        of_gate, of_up = kept.load([0, row, column]).permute(1, 2, 0).split()
        _store_sides(result, row, column, grad * of_gate, grad * of_up)
    else:
        strips, column = _strips(tile, 2 * STRIPS), column // 2
        gate, up = strips[INDEX].to(tl.float32), strips[STRIPS + INDEX].to(tl.float32)
        sigmoid = quick_sigmoid(gate)
        result.store([row, column], gated(gate, up, sigmoid).to(tl.bfloat16))
        if JOB == "inputs":
            _store_sides(kept, row, column, strips[INDEX], strips[STRIPS + INDEX])
        if JOB == "slopes":
            _store_sides(kept, row, column, *gated_gradients(gate, up, sigmoid, 1.0))


@triton.jit(do_not_specialize=["tokens", "width", "depth"])
def _gated_product(x, weight, result, kept, tokens, width, depth, JOB: tl.constexpr):
    """A tile needs two steps or more, since its last step finishes no strip."""
    program, programs = tl.program_id(0), tl.num_programs(0)
    steps, tiles = tl.cdiv(depth, DEPTH), tl.cdiv(tokens, ROWS) * tl.cdiv(width, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    # Before the first tile comes one outside the result, where stores do nothing.
    last, last_row, last_column = total.to(tl.bfloat16), tokens, 0
    wave, step, row, column = -1, -1, 0, 0
    # One loop over the steps of all its tiles, so that loads run ahead from each into the next.
    for _ in range(tl.cdiv(tiles - program, programs) * steps):
        step = tl.where(step == steps - 1, 0, step + 1)
        if step == 0:
            wave += 1
            row, column = _corner(wave * programs + program, tokens, width)
        # To and fro, so that a wave begins with the part of x that is still in the cache.
        start = tl.where(wave % 2 == 0, step, steps - 1 - step) * DEPTH
        if JOB == "backward":
            block = weight.load([start, column])
        else:
            block = weight.load([0, column // 2, start]).reshape(COLUMNS, DEPTH).T
        total = tl.dot(x.load([row, start]), block, total)
        if step == steps - 1:
            last, last_row, last_column = total.to(tl.bfloat16), row, column
            total = tl.zeros([ROWS, COLUMNS], tl.float32)
        else:
            for index in tl.static_range(STRIPS):
                if step == (2 * index + 1) * (steps - 1) // (2 * STRIPS):
                    _finish(last, last_row, last_column, index, result, kept, JOB)
    for index in tl.static_range(STRIPS):
        _finish(last, last_row, last_column, index, result, kept, JOB)


def _in_blocks(tensor: Tensor, *shape) -> TensorDescriptor:
    """For whole blocks to be copied at once. What overhangs is read as 0, and not written."""
    return TensorDescriptor.from_tensor(tensor, [int(side) for side in shape])


def _sides(joined: Tensor, strip: int) -> TensorDescriptor:
    """[tokens, 2 * width] as [2, tokens, width], so that no tile runs from gate into up."""
    return _in_blocks(joined.unflatten(1, (2, -1)).transpose(0, 1), 2, ROWS, strip)


def _launch(job: str | None, x: Tensor, width: int, *blocks, stages: int) -> None:
    _gated_product[(processors(x),)](
        _in_blocks(x, ROWS, DEPTH), *blocks, len(x), width, x.shape[1], job,
        num_warps=8, num_stages=stages,
    )  # fmt: skip


def gated_product(x: Tensor, weight: Tensor, keep: str | None) -> tuple[Tensor, Tensor | None]:
    """SwiGLU of x @ weight. For its gradient, `keep` its "inputs", or its "slopes" in them."""
    width = weight.shape[1]
    hidden, kept = with_room(x, width // 2), x.new_empty(len(x), width) if keep else None
    halves = _in_blocks(weight.T.unflatten(0, (2, -1)), 2, COLUMNS // 2, DEPTH)
    outputs = _in_blocks(hidden, ROWS, STRIP // 2), _sides(kept, STRIP // 2) if keep else None
    _launch(keep, x, width, halves, *outputs, stages=4)
    return hidden, kept


def sloped_product(x: Tensor, weight: Tensor, slopes: Tensor) -> Tensor:
    """x @ weight, times each half of `slopes`."""
    result = torch.empty_like(slopes)
    blocks = _in_blocks(weight, DEPTH, COLUMNS), _sides(result, STRIP), _sides(slopes, STRIP)
    _launch("backward", x, weight.shape[1], *blocks, stages=3)
    return result
