"""The steps between products in plain torch, in as few passes over memory as it allows.

`kernels` has the same functions for a GPU.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _shrink(summed: Tensor, norm: Any) -> Tensor:
    squares = torch.linalg.vector_norm(summed, dim=1, keepdim=True).square_()
    return squares.div_(summed.shape[1]).add_(norm.variance_epsilon).rsqrt_()


def add_and_norm(stream: Tensor, added: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    summed = stream + added
    exact = summed.float()
    return summed, (exact * _shrink(exact, norm)).to(summed.dtype).mul_(norm.weight)


def norm_gradient(grad_summed: Tensor, grad_x: Tensor, norm: Any, summed: Tensor) -> Tensor:
    exact, pull = summed.float(), (grad_x * norm.weight).float()
    shrink = _shrink(exact, norm)
    along = torch.linalg.vecdot(pull, exact)[:, None] * shrink.square()
    pull.addcmul_(exact, along, value=-1 / summed.shape[1])
    return torch.addcmul(grad_summed.float(), pull, shrink, out=pull).to(summed.dtype)


def turn(
    x: Tensor, bias: Tensor | None, rope: tuple[Tensor, Tensor], rotated: int, sign: int
) -> Tensor:
    cos, sin = (part[:, None] for part in rope)
    halves = (x if bias is None else x + bias).float().reshape(len(x), -1, 2, cos.shape[2])
    turned = halves.clone()
    given, result = halves[:, :rotated], turned[:, :rotated]
    result.mul_(cos[:, None])
    result[:, :, 0].addcmul_(given[:, :, 1], sin, value=-sign)
    result[:, :, 1].addcmul_(given[:, :, 0], sin, value=sign)
    return turned.flatten(1).to(x.dtype)


def swiglu(joined: Tensor) -> Tensor:
    gate, up = joined.chunk(2, dim=1)
    return F.silu(gate).mul_(up)


def swiglu_gradient(joined: Tensor, grad: Tensor) -> Tensor:
    result = torch.empty_like(joined)
    (gate, up), (for_gate, for_up) = joined.chunk(2, dim=1), result.chunk(2, dim=1)
    torch.ops.aten.silu.out(gate, out=for_up).mul_(grad)
    torch.mul(grad, up, out=for_gate)
    torch.ops.aten.silu_backward.grad_input(for_gate, gate, grad_input=for_gate)
    return result


def capped(logits: Tensor, cap: float | None) -> Tensor:
    return logits if cap is None else torch.tanh(logits / cap) * cap


def cross_entropy(logits: Tensor, targets: Tensor, shares: Tensor, cap: float | None) -> Tensor:
    exact, targets, shares = capped(logits.float(), cap), targets[:, None], shares[:, None]
    slope = None if cap is None else 1 - (exact / cap).square()
    peak = exact.amax(1, keepdim=True)
    behind = peak - exact.gather(1, targets)
    total = exact.sub_(peak).exp_().sum(1, keepdim=True)
    exact.mul_(shares / total).scatter_add_(1, targets, -shares)
    logits.copy_(exact if slope is None else exact.mul_(slope))
    return ((behind + total.log()) * shares)[:, 0]
