"""The residual addition and RMSNorm in one pass, written with room for a folded adapter."""

import triton
import triton.language as tl
from torch import Tensor

from titer.engine.kernels.tiles import backwards
from titer.engine.projection import with_room


@triton.jit
def _row(base, stride, WIDTH: tl.constexpr):
    column = tl.arange(0, triton.next_power_of_2(WIDTH))
    return base + backwards() * stride + column, column < WIDTH


@triton.jit
def _load(base, stride, WIDTH: tl.constexpr):
    pointers, inside = _row(base, stride, WIDTH)
    return tl.load(pointers, inside, 0.0).to(tl.float32)


@triton.jit
def _store(base, stride, values, WIDTH: tl.constexpr):
    pointers, inside = _row(base, stride, WIDTH)
    tl.store(pointers, values, inside)


@triton.jit
def _shrink(stream, epsilon, WIDTH: tl.constexpr):
    return tl.rsqrt(tl.sum(stream * stream) / WIDTH + epsilon)


@triton.jit
def _norm_forward(
    stream, stream_stride, added, added_stride, weight, summed, x, x_stride, epsilon,
    WIDTH: tl.constexpr,
):  # fmt: skip
    total = _load(stream, stream_stride, WIDTH) + _load(added, added_stride, WIDTH)
    _store(summed, WIDTH, total, WIDTH)
    _store(x, x_stride, total * _shrink(total, epsilon, WIDTH) * _load(weight, 0, WIDTH), WIDTH)


@triton.jit
def _norm_backward(
    grad_summed, summed_stride, grad_x, x_stride, weight, summed, result, result_stride, epsilon,
    WIDTH: tl.constexpr,
):  # fmt: skip
    total, passed = _load(summed, WIDTH, WIDTH), _load(grad_summed, summed_stride, WIDTH)
    pull = _load(grad_x, x_stride, WIDTH) * _load(weight, 0, WIDTH)
    shrink = _shrink(total, epsilon, WIDTH)
    along = tl.sum(pull * total) * shrink * shrink / WIDTH
    _store(result, result_stride, passed + shrink * (pull - along * total), WIDTH)


def _launch(kernel, first: Tensor, second: Tensor, norm, summed: Tensor) -> Tensor:
    tokens, width = summed.shape
    result = with_room(summed, width)
    kernel[(tokens,)](
        first, first.stride(0), second, second.stride(0), norm.weight, summed,
        result, result.stride(0), norm.variance_epsilon, width, num_warps=8 if width > 2048 else 2,
    )  # fmt: skip
    return result


def add_and_norm(stream: Tensor, added: Tensor, norm) -> tuple[Tensor, Tensor]:
    summed = stream.new_empty(stream.shape)
    return summed, _launch(_norm_forward, stream, added, norm, summed)


def norm_gradient(grad_summed: Tensor, grad_x: Tensor, norm, summed: Tensor) -> Tensor:
    return _launch(_norm_backward, grad_summed, grad_x, norm, summed)
