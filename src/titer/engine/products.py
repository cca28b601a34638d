"""Large bf16 products on a Hopper GPU.

Such a card is held back by its power limit, so what counts is tiles that move few bytes.
"""

import torch
from torch import Tensor

from titer.engine.device import accelerated

# The tile that does the most for the bytes it reads.
TILE_ROWS, TILE_COLUMNS = 128, 256
LARGE_TOKENS, LARGE_WIDTH = 4096, 2048


def is_large(x: Tensor, weight: Tensor) -> bool:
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


def multiply(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight. cuBLAS would take costlier tiles to fill a thin last wave, so that goes apart."""
    if not is_large(x, weight):
        return x @ weight
    result = x.new_empty(len(x), weight.shape[1])
    whole = rows_in_whole_waves(len(x), weight.shape[1], processors(x))
    for rows, out in zip(x.split(whole), result.split(whole), strict=True):
        torch.mm(rows, weight, out=out)
    return result
