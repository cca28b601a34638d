"""A frozen linear layer with LoRA beside it: x W' + (x A') B, for each lane's A and B.

Nothing is ever rounded into W. The kinds differ only in how they form the two wide products.
A backward pass is the same as a forward one, with A and B swapped.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from titer.engine.device import fused
from titer.engine.products import block_count, multiply, sum_by_blocks

# Room for one adapter, beside W and beside its input. It keeps their rows aligned.
ROOM = 64
# Folding pays where the room is small beside both of W's sides.
FOLD_FROM_WIDTH = 2048
FP8 = torch.float8_e4m3fn


def with_room(like: Tensor, width: int) -> Tensor:
    """An empty [tokens, width] tensor, whose rows have room after them for `Folded` to use."""
    return like.new_empty(len(like), width + ROOM)[:, :width].detach()


def _by_lane(x: Tensor, factor: Tensor, out: Tensor) -> Tensor:
    lanes = len(factor), -1
    torch.bmm(x.unflatten(0, lanes), factor, out=out.unflatten(0, lanes))
    return out


def factor_gradient(narrow: Tensor, wide: Tensor, lanes: int) -> Tensor:
    return torch.bmm(narrow.unflatten(0, (lanes, -1)).mT, wide.unflatten(0, (lanes, -1)))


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
        self,
        x: Tensor,
        a: Tensor | None,
        b: Tensor | None,
        owners: Tensor | None = None,
        biased: bool = True,
    ) -> Tensor:
        if owners is None or a is None or b is None:
            y = _Product.apply(x, a, b, self)
        else:
            from titer.engine.kernels.by_token import add_by_token

            y = add_by_token(self.base(x, backward=False), x, a, b, owners)
        return y + self.bias if biased and self.bias is not None else y

    def base(self, x: Tensor, backward: bool) -> Tensor:
        return multiply(x, self.weight if backward else self.weight.T)

    def place_for_narrow(self, x: Tensor, lanes: int, rank: int) -> Tensor:
        """Where `adapted` expects x's [tokens, rank] product with the adapter's first factor."""
        return x.new_empty(len(x), rank)

    def narrowed(self, x: Tensor, down: Tensor) -> Tensor:
        return _by_lane(x, down.mT, self.place_for_narrow(x, *down.shape[:2]))

    def folded(self, x: Tensor, up: Tensor, backward: bool) -> tuple[Tensor, Tensor] | None:
        """Two matrices whose product is `adapted`'s result, where there are such."""
        return None

    def adapted(self, x: Tensor, narrow: Tensor, up: Tensor, backward: bool) -> Tensor:
        """base(x) + narrow up."""
        if operands := self.folded(x, up, backward):
            return multiply(*operands)
        weight = self.weight if backward else self.weight.T
        if len(up) == 1 and (count := block_count(weight)) > 1:
            return sum_by_blocks(count, (narrow, up[0]), (x, weight))
        # The base product accumulates onto the update, which saves a pass over the output.
        update = _by_lane(narrow, up, x.new_empty(len(x), up.shape[2]))
        return update.addmm_(x, weight)


class Folded(Projection):
    """One product, [x, narrow] [W; up], where x has room and the batch has one adapter."""

    def _hold(self, weight: Tensor) -> Tensor:
        self.held = F.pad(weight, (0, ROOM, 0, ROOM))
        return self.held[:-ROOM, :-ROOM]

    @staticmethod
    def _widened(x: Tensor, lanes: int, rank: int) -> Tensor | None:
        if lanes > 1 or rank > ROOM or rank % 8 or x.stride(0) != x.shape[1] + ROOM:
            return None
        # Through `data`, because autograd would take a write to the room for a change of x.
        return x.data.as_strided((len(x), x.shape[1] + rank), x.stride())

    def place_for_narrow(self, x: Tensor, lanes: int, rank: int) -> Tensor:
        widened = self._widened(x, lanes, rank)
        return super().place_for_narrow(x, lanes, rank) if widened is None else widened[:, -rank:]

    def folded(self, x: Tensor, up: Tensor, backward: bool) -> tuple[Tensor, Tensor] | None:
        widened = self._widened(x, *up.shape[:2])
        if widened is None:
            return None
        held = (self.held if backward else self.held.T)[: widened.shape[1], :-ROOM]
        held[x.shape[1] :] = up[0]
        return widened, held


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

    def adapted(self, x: Tensor, narrow: Tensor, up: Tensor, backward: bool) -> Tensor:
        y = self.base(x, backward)
        y.unflatten(0, (len(up), -1)).baddbmm_(narrow.unflatten(0, (len(up), -1)), up)
        return y


def projection(linears: Sequence[nn.Linear], fp8: bool) -> Projection:
    sides = sum(len(one.weight) for one in linears), linears[0].weight.shape[1]
    return (InFp8 if fp8 else Folded if min(sides) >= FOLD_FROM_WIDTH else Projection)(linears)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, a: Tensor | None, b: Tensor | None, layer: Projection
    ) -> Tensor:
        ctx.layer = layer
        if a is None or b is None:
            return layer.base(x, backward=False)
        narrow = layer.narrowed(x, a)
        ctx.save_for_backward(x, narrow, a, b)
        return layer.adapted(x, narrow, b, backward=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not (saved := ctx.saved_tensors):
            return ctx.layer.base(grad, backward=True), None, None, None
        x, narrow, a, b = saved
        grad_narrow = ctx.layer.narrowed(grad, b)
        # While `grad` is still in the device's cache.
        grad_b = factor_gradient(narrow, grad, len(a))
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = ctx.layer.adapted(grad, grad_narrow, a, backward=True)
        return grad_x, factor_gradient(grad_narrow, x, len(a)), grad_b, None
