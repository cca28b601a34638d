"""A frozen linear layer with LoRA beside it: x W' + (x A') B, for each lane's A and B.

Nothing is ever rounded into W. The kinds differ only in how they form the two wide products.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from titer.engine.device import fused

# Room beside W for one adapter. Any multiple of 64 keeps the products on their fastest kernels.
SPARE = 64
# Folding pays where SPARE is small beside the narrow side, and the other side is much wider.
FOLD_FROM_WIDTH = 2048
FP8 = torch.float8_e4m3fn


def _by_lane(x: Tensor, factor: Tensor) -> Tensor:
    # Written into a tensor of its own: compiled code makes a new graph for a view.
    y, lanes = x.new_empty(len(x), factor.shape[2]), (len(factor), -1)
    torch.bmm(x.unflatten(0, lanes), factor, out=y.unflatten(0, lanes))
    return y


class Projection:
    def __init__(self, linears: Sequence[nn.Linear]):
        self.bias = None
        if linears[0].bias is not None:
            self.bias = nn.Parameter(torch.cat([one.bias.detach() for one in linears]), False)
        self.weight = self._hold(torch.cat([one.weight.detach() for one in linears]))
        # Views take the place of the layers' own weights, so that none is held twice.
        for linear, view in zip(
            linears, self.weight.split([len(one.weight) for one in linears]), strict=True
        ):
            linear.weight.data = view

    def _hold(self, weight: Tensor) -> Tensor:
        return weight

    def __call__(
        self, x: Tensor, a: Tensor | None, b: Tensor | None, biased: bool = True
    ) -> Tensor:
        y = _Product.apply(x, a, b, self)
        return y + self.bias if biased and self.bias is not None else y

    def base(self, x: Tensor, backward: bool) -> Tensor:
        return x @ (self.weight if backward else self.weight.T)

    def adapted(self, x: Tensor, down: Tensor, up: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
        """base(x) + (x down) up, and x down. A backward pass is the same with A and B swapped."""
        narrow = _by_lane(x, down)
        # The base product accumulates onto the update, which saves a pass over the output.
        return _by_lane(narrow, up).addmm_(x, self.weight if backward else self.weight.T), narrow


@fused
def _plus_first_columns(update: Tensor, both: Tensor) -> Tensor:
    # Compiled, because torch's own kernels read a slice at half speed.
    return update + both[:, : update.shape[1]]


class Folded(Projection):
    """Keeps the adapter's wide factor beside W, so that the wide tensor is passed over once."""

    def _hold(self, weight: Tensor) -> Tensor:
        self.widens = len(weight) > weight.shape[1]
        held = F.pad(weight, (0, SPARE) if self.widens else (0, 0, 0, SPARE))
        # [narrow side + SPARE, wide side]
        self.held = held.T if self.widens else held
        return held[: len(weight), : weight.shape[1]]

    def adapted(self, x: Tensor, down: Tensor, up: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
        lanes, rank, _ = up.shape
        if lanes > 1 or rank > SPARE:
            return super().adapted(x, down, up, backward)
        width, spreads = len(self.held) - SPARE, self.widens != backward
        # All of the spare room is written, so that nothing is left of another adapter.
        self.held[width:] = F.pad(up[0] if spreads else down[0].T, (0, 0, 0, SPARE - rank))
        if spreads:
            narrow = x @ down[0]
            return torch.cat([x, F.pad(narrow, (0, SPARE - rank))], dim=1) @ self.held, narrow
        both = x @ self.held.T
        narrow = both[:, width : width + rank].contiguous()
        return _plus_first_columns(narrow @ up[0], both), narrow


@fused
def _to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1, keepdim=True).float().clamp(min=1e-20) / torch.finfo(FP8).max
    return (x.float() / scale).to(FP8), scale


class InFp8(Projection):
    """Rounds W and its input to 8 bits, with a scale for each row. The adapter stays as it is."""

    def _hold(self, weight: Tensor) -> Tensor:
        # The products need W with the summed axis last, so each direction has its own copy.
        self.copies = [_to_fp8.__wrapped__(own) for own in (weight, weight.T.contiguous())]  # type: ignore[attr-defined]
        return weight.new_empty(len(weight), 0)

    def base(self, x: Tensor, backward: bool) -> Tensor:
        (rounded, scale), (weight, weight_scale) = _to_fp8(x), self.copies[backward]
        return torch._scaled_mm(
            rounded, weight.T, scale, weight_scale.T, out_dtype=x.dtype, use_fast_accum=True
        )

    def adapted(self, x: Tensor, down: Tensor, up: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
        y, narrow = self.base(x, backward), _by_lane(x, down)
        y.unflatten(0, (len(up), -1)).baddbmm_(narrow.unflatten(0, (len(up), -1)), up)
        return y, narrow


def projection(linears: Sequence[nn.Linear], fp8: bool) -> Projection:
    sides = sum(len(one.weight) for one in linears), linears[0].weight.shape[1]
    folds = min(sides) >= FOLD_FROM_WIDTH and max(sides) >= 2 * min(sides)
    return (InFp8 if fp8 else Folded if folds else Projection)(linears)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, a: Tensor | None, b: Tensor | None, layer: Projection
    ) -> Tensor:
        ctx.layer = layer
        if a is None or b is None:
            return layer.base(x, backward=False)
        y, narrow = layer.adapted(x, a.mT, b, backward=False)
        ctx.save_for_backward(x, narrow, a, b)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not (saved := ctx.saved_tensors):
            return ctx.layer.base(grad, backward=True), None, None, None
        x, narrow, a, b = saved
        if ctx.needs_input_grad[0]:
            grad_x, grad_narrow = ctx.layer.adapted(grad, b.mT, a, backward=True)
        else:
            grad_x, grad_narrow = None, _by_lane(grad, b.mT)
        x, narrow, grad, grad_narrow = (
            tensor.unflatten(0, (len(a), -1)) for tensor in (x, narrow, grad, grad_narrow)
        )
        return grad_x, torch.bmm(grad_narrow.mT, x), torch.bmm(narrow.mT, grad), None
