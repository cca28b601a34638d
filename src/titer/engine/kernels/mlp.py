"""A SwiGLU MLP under no adapter or one, whose products with the wide tensors are taken in passing.

Those tensors are five times as wide as the stream, and are read and written only by the base
products and one kernel each way. Nothing is added atomically, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.activation import gated, gated_gradients
from titer.engine.kernels.gated_product import gated_product, sloped_product
from titer.engine.kernels.tiles import dot, load, store, up_to
from titer.engine.products import is_large, multiply
from titer.engine.projection import factor_gradient, with_room

# The fastest on an H100. A program takes tiles of ROWS x COLUMNS, over one of several stretches.
FORWARD = {"ROWS": 16, "COLUMNS": 256, "STAGES": 3, "num_warps": 4}, 37
BACKWARD = {"ROWS": 16, "COLUMNS": 128, "STAGES": 3, "num_warps": 2}, 7


@triton.jit
def _once(values):
    """The same values. Triton would otherwise compute them anew for each product's layout."""
    return tl.inline_asm_elementwise(
        "mov.b32 $0, $1;", "=r,r", [values], values.dtype, is_pure=False,
        pack=32 // values.dtype.primitive_bitwidth,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tokens"])
def _mlp_forward(
    joined, down_a, hidden, narrow_parts, tokens, hidden_stride, WIDTH: tl.constexpr,
    RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """The activation, and its product with down's A."""
    part, rows, ranks = tl.program_id(0), tl.program_id(1) * ROWS + tl.arange(0, ROWS), up_to(RANK)
    narrow = tl.zeros([ROWS, ranks.shape[0]], tl.float32)
    for start in tl.range(part * COLUMNS, WIDTH, tl.num_programs(0) * COLUMNS, num_stages=STAGES):
        columns = start + tl.arange(0, COLUMNS)
        gate = load(joined, rows, tokens, columns, WIDTH, 2 * WIDTH).to(tl.float32)
        up = load(joined + WIDTH, rows, tokens, columns, WIDTH, 2 * WIDTH).to(tl.float32)
        result = _once(gated(gate, up, tl.sigmoid(gate)).to(hidden.dtype.element_ty))
        store(hidden, rows, tokens, columns, WIDTH, hidden_stride, result)
        narrow = dot(result, load(down_a, ranks, RANK, columns, WIDTH, WIDTH).T, narrow)
    store(narrow_parts + part * tokens * RANK, rows, tokens, ranks, RANK, RANK, narrow)


@triton.jit(do_not_specialize=["tokens"])
def _mlp_backward(
    joined, grad_hidden, up_b, narrow, pull, grad_joined, narrow_parts, factor_parts, tokens,
    narrow_stride, pull_stride, joined_stride, WIDTH: tl.constexpr,
    RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """The gradients of `joined`, of its narrow and its B's two blocks, and of down's A."""
    block, part, ranks = tl.program_id(0), tl.program_id(1), up_to(RANK)
    columns = block * COLUMNS + tl.arange(0, COLUMNS)
    b_of_gate = load(up_b, ranks, RANK, columns, WIDTH, 2 * WIDTH).T
    b_of_up = load(up_b + (2 * RANK + 1) * WIDTH, ranks, RANK, columns, WIDTH, 2 * WIDTH).T
    for_a = tl.zeros(b_of_up.shape, tl.float32)
    for_b_of_gate, for_b_of_up = for_a, for_a
    narrow_parts += block.to(tl.int64) * tokens * 2 * RANK
    for start in tl.range(part * ROWS, tokens, tl.num_programs(1) * ROWS, num_stages=STAGES):
        rows = start + tl.arange(0, ROWS)
        grad = load(grad_hidden, rows, tokens, columns, WIDTH, WIDTH)
        gate = load(joined, rows, tokens, columns, WIDTH, 2 * WIDTH).to(tl.float32)
        up = load(joined + WIDTH, rows, tokens, columns, WIDTH, 2 * WIDTH).to(tl.float32)
        sigmoid = tl.sigmoid(gate)
        for_gate, for_up = gated_gradients(gate, up, sigmoid, grad.to(tl.float32))
        for_gate, for_up = _once(for_gate.to(grad.dtype)), _once(for_up.to(grad.dtype))
        hidden = _once(gated(gate, up, sigmoid).to(grad.dtype))
        store(grad_joined, rows, tokens, columns, WIDTH, joined_stride, for_gate)
        store(grad_joined + WIDTH, rows, tokens, columns, WIDTH, joined_stride, for_up)
        store(narrow_parts, rows, tokens, ranks, RANK, 2 * RANK, dot(for_gate, b_of_gate))
        store(narrow_parts + RANK, rows, tokens, ranks, RANK, 2 * RANK, dot(for_up, b_of_up))
        of_gate = load(narrow, rows, tokens, ranks, RANK, narrow_stride)
        of_up = load(narrow + RANK, rows, tokens, ranks, RANK, narrow_stride)
        for_b_of_gate = dot(for_gate.T, of_gate, for_b_of_gate)
        for_b_of_up = dot(for_up.T, of_up, for_b_of_up)
        for_a = dot(hidden.T, load(pull, rows, tokens, ranks, RANK, pull_stride), for_a)
    factor_parts += part * 3 * RANK * WIDTH
    store(factor_parts, ranks, RANK, columns, WIDTH, 3 * WIDTH, for_b_of_gate.T)
    store(factor_parts + WIDTH, ranks, RANK, columns, WIDTH, 3 * WIDTH, for_b_of_up.T)
    store(factor_parts + 2 * WIDTH, ranks, RANK, columns, WIDTH, 3 * WIDTH, for_a.T)


@triton.jit
def _sum_stretches(parts, result, size, stride, PARTS: tl.constexpr, WIDTH: tl.constexpr):
    index = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.zeros([8, 256], tl.float32)
    for start in tl.range(0, PARTS, 8, num_stages=4):
        total += load(parts, start + tl.arange(0, 8), PARTS, index, size, size)
    row = (index // WIDTH).to(tl.int64)
    tl.store(result + row * stride + index % WIDTH, tl.sum(total, 0), index < size)


def _summed(parts: Tensor, result: Tensor) -> Tensor:
    size = result.numel()
    _sum_stretches[(triton.cdiv(size, 256),)](
        parts, result, size, result.stride(0), len(parts), result.shape[1], num_warps=2
    )
    return result


def _fitted(tiling: dict, tensor: Tensor) -> dict:
    # In fp32, tiles loaded ahead would overflow shared memory.
    return tiling if tensor.itemsize == 2 else tiling | {"STAGES": 1}


def _activate(joined: Tensor, down_a: Tensor, down) -> tuple[Tensor, Tensor]:
    (tiling, parts), (rank, width), tokens = FORWARD, down_a.shape, len(joined)
    parts = min(parts, triton.cdiv(width, tiling["COLUMNS"]))
    hidden, narrow_parts = with_room(joined, width), joined.new_empty(parts, tokens, rank)
    _mlp_forward[parts, triton.cdiv(tokens, tiling["ROWS"])](
        joined, down_a, hidden, narrow_parts, tokens, hidden.stride(0), width, rank,
        **_fitted(tiling, joined),
    )  # fmt: skip
    return hidden, _summed(narrow_parts, down.place_for_narrow(hidden, 1, rank))


def _activation_gradients(
    joined: Tensor, grad_hidden: Tensor, up_b: Tensor, narrow: Tensor, pull: Tensor, gate_up
) -> tuple[Tensor, ...]:
    """`pull` is the gradient of down's narrow."""
    (tiling, parts), (tokens, width), rank = BACKWARD, grad_hidden.shape, pull.shape[1]
    blocks, grad_joined = triton.cdiv(width, tiling["COLUMNS"]), with_room(joined, 2 * width)
    narrow_parts = joined.new_empty(blocks, tokens, 2 * rank)
    factor_parts = joined.new_empty(parts, 1, rank, 3 * width)
    _mlp_backward[blocks, parts](
        joined, grad_hidden, up_b, narrow, pull, grad_joined, narrow_parts, factor_parts, tokens,
        narrow.stride(0), pull.stride(0), grad_joined.stride(0), width, rank,
        **_fitted(tiling, joined),
    )  # fmt: skip
    grad_narrow = _summed(narrow_parts, gate_up.place_for_narrow(grad_joined, 1, 2 * rank))
    grad_blocks, grad_down_a = factor_parts.sum(0).split([2 * width, width], dim=2)
    # What lies off B's diagonal is no weight, and its gradient is dropped.
    return grad_joined, grad_narrow, grad_blocks.repeat(1, 2, 1), grad_down_a


class AdaptedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor, up_a, up_b, down_a, down_b, gate_up, down) -> Tensor:
        ctx.projections = gate_up, down
        up_narrow = gate_up.narrowed(x, up_a)
        keep, operands = any(ctx.needs_input_grad), gate_up.folded(x, up_b, backward=False)
        if operands and is_large(*operands):
            hidden, joined = gated_product(*operands, "inputs" if keep else None)
            down_narrow = down.narrowed(hidden, down_a)
        else:
            joined = gate_up.adapted(x, up_narrow, up_b, backward=False)
            hidden, down_narrow = _activate(joined, down_a[0], down)
        if keep:
            # A copy, which lets `hidden` go.
            kept = x, up_narrow, joined, down_narrow.clone()
            ctx.save_for_backward(*kept, up_a, up_b, down_a, down_b)
        return down.adapted(hidden, down_narrow, down_b, backward=False)

    @staticmethod
    def backward(ctx, grad: Tensor):
        x, up_narrow, joined, down_narrow, up_a, up_b, down_a, down_b = ctx.saved_tensors
        gate_up, down = ctx.projections
        pull, grad_down_b = down.narrowed(grad, down_b), factor_gradient(down_narrow, grad, 1)
        grad_joined, grad_narrow, grad_up_b, grad_down_a = _activation_gradients(
            joined,
            down.adapted(grad, pull, down_a, backward=True),
            up_b[0],
            up_narrow,
            pull,
            gate_up,
        )
        grad_x = gate_up.adapted(grad_joined, grad_narrow, up_a, backward=True)
        grad_up_a = factor_gradient(grad_narrow, x, 1)
        return grad_x, grad_up_a, grad_up_b, grad_down_a, grad_down_b, None, None


class FrozenMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        hidden, slopes = gated_product(x, gate_up.T, "slopes" if ctx.needs_input_grad[0] else None)
        ctx.save_for_backward(slopes, gate_up, down)
        return multiply(hidden, down.T)

    @staticmethod
    def backward(ctx, grad: Tensor):
        slopes, gate_up, down = ctx.saved_tensors
        return multiply(sloped_product(grad, down, slopes), gate_up), None, None
