"""The steps between products, each with a gradient of its own that spares passes over memory."""

from typing import Any

import torch
from torch import Tensor

from titer.engine import plain
from titer.engine.device import accelerated


def _code_for(tensor: Tensor) -> Any:
    if not accelerated(tensor):
        return plain
    # Triton is installed only where there is a GPU.
    from titer.engine import kernels

    return kernels


def cross_entropy(logits: Tensor, targets: Tensor, shares: Tensor, cap: float | None) -> Tensor:
    """Each token's loss times its share. `logits` is overwritten with the gradient of their sum."""
    return _code_for(logits).cross_entropy(logits, targets, shares, cap)


class AddAndNorm(torch.autograd.Function):
    """stream + added, and that under Llama's RMSNorm."""

    @staticmethod
    def forward(ctx: Any, stream: Tensor, added: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
        summed, x = _code_for(stream).add_and_norm(stream, added, norm)
        ctx.norm = norm
        ctx.save_for_backward(summed)
        return summed, x

    @staticmethod
    def backward(ctx: Any, grad_summed: Tensor, grad_x: Tensor) -> tuple[Tensor, Tensor, None]:
        grad = _code_for(grad_x).norm_gradient(grad_summed, grad_x, ctx.norm, *ctx.saved_tensors)
        return grad, grad, None


class Rotate(torch.autograd.Function):
    """qkv + bias, with the rotary embedding on its first `rotated` heads."""

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, bias: Tensor | None, rope: tuple[Tensor, Tensor], rotated: int
    ) -> Tensor:
        ctx.rotation = rope, rotated
        return _code_for(qkv).turn(qkv, bias, rope, rotated, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _code_for(grad).turn(grad, None, *ctx.rotation, -1), None, None, None


class SwiGLU(torch.autograd.Function):
    """silu(gate) * up of [gate, up]."""

    @staticmethod
    def forward(ctx: Any, joined: Tensor) -> Tensor:
        ctx.save_for_backward(joined)
        return _code_for(joined).swiglu(joined)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _code_for(grad).swiglu_gradient(*ctx.saved_tensors, grad)
