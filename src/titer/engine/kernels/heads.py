"""What the attention kernels share: heads read through an index, and an online softmax.

`qkv` is [tokens, HEADS + 2 * KV_HEADS, DIM].
"""

import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import BITS, dot


@triton.jit
def _heads_at(base, rows, head, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """Pointers to one head of some rows, or some heads of one row, and which exist."""
    dim = tl.arange(0, BLOCK)[None, :]
    return base + dim + (rows.to(tl.int64) * stride + head * DIM)[:, None], dim < DIM


@triton.jit
def load_heads(base, rows, head, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, stride, DIM, BLOCK)
    return tl.load(pointers, real, 0.0)


@triton.jit
def store_heads(base, rows, head, values, stride, DIM: tl.constexpr, BLOCK: tl.constexpr):
    pointers, real = _heads_at(base, rows, head, stride, DIM, BLOCK)
    tl.store(pointers, values, real)


@triton.jit
def weights_of(products, scale, normalizer):
    """Peaks and normalizers are in bits."""
    return tl.exp2(products * (scale * BITS) - normalizer)


@triton.jit
def absorb(peak, total, mixed, products, scale, values):
    new_peak = tl.maximum(peak, tl.max(products, 1) * (scale * BITS))
    weights, fade = weights_of(products, scale, new_peak[:, None]), tl.exp2(peak - new_peak)
    return new_peak, total * fade + tl.sum(weights, 1), dot(weights, values, mixed * fade[:, None])


def constants_for(spec, qkv: Tensor, tiling: dict) -> dict:
    _, all_heads, dim = qkv.shape
    if dim * qkv.itemsize > 256:
        # Wider heads would overflow shared memory.
        tiling = tiling | {size: 16 for size in ("QUERIES", "KEYS") if size in tiling}
    return {
        "HEADS": spec.heads,
        "KV_HEADS": (all_heads - spec.heads) // 2,
        "DIM": dim,
        "BLOCK": max(16, triton.next_power_of_2(dim)),
        "CAP": spec.cap or 0,
        **tiling,
    }
