"""Matrix products, cut up where the matrix library is faster on the pieces."""

import torch
from torch import Tensor

from titer.engine.device import accelerated

# A Hopper GPU is held back by its power limit. This tile does the most for the bytes it reads.
TILE_ROWS, TILE_COLUMNS = 128, 256
LARGE_TOKENS, LARGE_WIDTH = 4096, 2048
# The widths of a weight's blocks on a CPU.
NARROWEST, WIDEST = 256, 768


def is_large(x: Tensor, weight: Tensor) -> bool:
    """Whether x @ weight is many waves of tiles, in bf16 on a Hopper GPU."""
    return (
        len(x) >= LARGE_TOKENS
        and min(weight.shape) >= LARGE_WIDTH
        and x.dtype == torch.bfloat16
        and accelerated(x)
        and torch.cuda.get_device_properties(x.device).major == 9
        # Its copy engine moves 16 bytes at a time, and gate and up are half a weight each.
        and weight.shape[0] % 8 == weight.shape[1] % 16 == 0
    )


def processors(tensor: Tensor) -> int:
    return torch.cuda.get_device_properties(tensor.device).multi_processor_count


def rows_in_whole_waves(rows: int, width: int, at_once: int) -> int:
    """The rows whose tiles come in full waves of `at_once`; or all, if they nearly do."""
    across = -(-width // TILE_COLUMNS)
    waves = -(-rows // TILE_ROWS) * across // at_once
    # Processors take tiles in pairs, which share their loads.
    whole = waves * at_once // across // 2 * 2 * TILE_ROWS
    last_wave = (rows - whole) / TILE_ROWS * across / at_once
    return whole if whole and waves < 16 and 0 < last_wave <= 0.6 else rows


def block_count(weight: Tensor) -> int:
    """How many blocks of columns to cut it into. MKL is faster when each thread has its own."""
    if weight.is_cuda or weight.dtype != torch.float32 or not torch.backends.mkl.is_available():
        return 1
    count, width = torch.get_num_threads(), weight.shape[1]
    while width > count * WIDEST and width % (2 * count) == 0:
        count *= 2
    return count if width % count == 0 and width >= count * NARROWEST else 1


def sum_by_blocks(count: int, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    """The sum of x @ weight over the pairs, with each weight cut into `count` blocks."""
    first, *others = (
        (x.expand(count, -1, -1), weight.unflatten(1, (count, -1)).transpose(0, 1))
        for x, weight in pairs
    )
    total = torch.bmm(*first)
    for operands in others:
        total.baddbmm_(*operands)
    return total.transpose(0, 1).flatten(1)


def multiply(x: Tensor, weight: Tensor) -> Tensor:
    if (count := block_count(weight)) > 1:
        return sum_by_blocks(count, (x, weight))
    if not is_large(x, weight):
        return x @ weight
    result = x.new_empty(len(x), weight.shape[1])
    # cuBLAS would take costlier tiles to fill a thin last wave, so that goes apart.
    whole = rows_in_whole_waves(len(x), weight.shape[1], processors(x))
    for rows, out in zip(x.split(whole), result.split(whole), strict=True):
        torch.mm(rows, weight, out=out)
    return result
