"""Cross-entropy and its gradient in one kernel, over the logits' own memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import BITS, capped

# The fastest on an H100, for 152,064 logits.
COLUMNS, WARPS = 8192, 16


@triton.jit
def _logits_at(row, columns, WIDTH: tl.constexpr, CAP: tl.constexpr):
    logits, slope = capped(tl.load(row + columns, columns < WIDTH, 0.0).to(tl.float32), CAP)
    return tl.where(columns < WIDTH, logits, float("-inf")), slope


@triton.jit
def _cross_entropy(
    logits, targets, shares, losses, WIDTH: tl.constexpr, CAP: tl.constexpr, COLUMNS: tl.constexpr
):
    token, block = tl.program_id(0), tl.arange(0, COLUMNS)
    row, target = logits + token.to(tl.int64) * WIDTH, tl.load(targets + token).to(tl.int32)
    wanted = _logits_at(row, target, WIDTH, CAP)[0]
    peak, total = wanted, 0.0
    for start in range(0, WIDTH, COLUMNS):
        values = _logits_at(row, start + block, WIDTH, CAP)[0]
        new_peak = tl.maximum(peak, tl.max(values))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp2((values - new_peak) * BITS))
        peak = new_peak
    share = tl.load(shares + token)
    tl.store(losses + token, (peak - wanted + tl.log(total)) * share)
    # Backwards, since the end of the row is the likeliest to be in the cache still.
    for step in range(tl.cdiv(WIDTH, COLUMNS)):
        columns = ((WIDTH - 1) // COLUMNS - step) * COLUMNS + block
        values, slope = _logits_at(row, columns, WIDTH, CAP)
        error = tl.exp2((values - peak) * BITS) * (1 / total) - (columns == target)
        tl.store(row + columns, error * share * slope, columns < WIDTH, cache_modifier=".cs")


def cross_entropy(logits: Tensor, targets: Tensor, shares: Tensor, cap: float | None) -> Tensor:
    losses, width = torch.empty_like(shares), logits.shape[1]
    _cross_entropy[(len(logits),)](
        logits, targets, shares, losses, width, cap or 0, COLUMNS, num_warps=WARPS
    )
    return losses
