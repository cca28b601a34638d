"""The gated activation."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def quick_sigmoid(x):
    """By the hardware's tanh, whose error is far below bf16's rounding."""
    half = 0.5 * x
    tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], x.dtype, True, 1)
    return 0.5 + 0.5 * tanh


@triton.jit
def gated(gate, up, sigmoid):
    return gate * sigmoid * up


@triton.jit
def gated_gradients(gate, up, sigmoid, grad):
    return grad * up * sigmoid * (1 + gate * (1 - sigmoid)), grad * gate * sigmoid


@triton.jit
def _swiglu(joined, other, result, WIDTH: tl.constexpr, BACKWARD: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    inside = column < WIDTH
    narrow, wide = token * WIDTH + column, token * 2 * WIDTH + column
    gate = tl.load(joined + wide, inside).to(tl.float32)
    up = tl.load(joined + wide + WIDTH, inside).to(tl.float32)
    if BACKWARD:
        grad = tl.load(other + narrow, inside).to(tl.float32)
        for_gate, for_up = gated_gradients(gate, up, tl.sigmoid(gate), grad)
        tl.store(result + wide, for_gate, inside)
        tl.store(result + wide + WIDTH, for_up, inside)
    else:
        tl.store(result + narrow, gated(gate, up, tl.sigmoid(gate)), inside)


def swiglu(joined: Tensor) -> Tensor:
    tokens, width = len(joined), joined.shape[1] // 2
    result = joined.new_empty(tokens, width)
    _swiglu[tokens, triton.cdiv(width, 1024)](joined, joined, result, width, False)
    return result


def swiglu_gradient(joined: Tensor, grad: Tensor) -> Tensor:
    (tokens, width), result = grad.shape, torch.empty_like(joined)
    _swiglu[tokens, triton.cdiv(width, 1024)](joined, grad.contiguous(), result, width, True)
    return result
