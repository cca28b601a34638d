"""One decoder block for every family, made of a transformers layer's weights and norms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from titer.engine.adapters import JOINED, Dimensions, module_path
from titer.engine.attention import AttentionSpec
from titer.engine.batch import Batch
from titer.engine.device import accelerated, fused
from titer.engine.specs import Family

Norm = nn.Module | None


class _Adapted(torch.autograd.Function):
    """x W' + (x A') B for each lane's A and B, with W frozen.

    The update is written first and the base product accumulates onto it. That saves a pass over
    the output, and rounds nothing into W.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
        lanes = x.view(len(a), -1, x.shape[1])
        narrow = torch.bmm(lanes, a.mT)
        ctx.save_for_backward(lanes, narrow, weight, a, b)
        y = x.new_empty(len(x), len(weight))
        torch.bmm(narrow, b, out=y.view(len(a), -1, len(weight)))
        return y.addmm_(x, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        lanes, narrow, weight, a, b = ctx.saved_tensors
        grad_lanes = grad.reshape(len(a), -1, grad.shape[1])
        grad_narrow = torch.bmm(grad_lanes, b.mT)
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = grad.new_empty(len(grad), weight.shape[1])
            torch.bmm(grad_narrow, a, out=grad_x.view_as(lanes))
            grad_x.addmm_(grad, weight)
        return grad_x, None, torch.bmm(grad_narrow.mT, lanes), torch.bmm(narrow.mT, grad_lanes)


def _join(linears: Sequence[nn.Linear], attribute: str) -> Tensor:
    """Concatenate the parameters, and leave views in their place so that none is held twice."""
    parts = [getattr(linear, attribute) for linear in linears]
    joined = torch.cat([part.detach() for part in parts])
    for part, view in zip(parts, joined.split([len(part) for part in parts]), strict=True):
        part.data = view
    return joined


class Projection:
    def __init__(self, name: str, layer: nn.Module):
        linears: list[Any] = [layer.get_submodule(module_path(part)) for part in JOINED[name]]
        self.edit_names = f"{name}.A", f"{name}.B"
        self.weight = _join(linears, "weight")
        self.bias = None if linears[0].bias is None else nn.Parameter(_join(linears, "bias"), False)

    def product(self, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        """The projection without its bias."""
        a, b = self.edit_names
        return (
            _Adapted.apply(x, self.weight, edits[a], edits[b]) if a in edits else x @ self.weight.T
        )

    def __call__(self, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        y = self.product(x, edits)
        return y if self.bias is None else y + self.bias


def normed(norm: Norm, x: Tensor) -> Tensor:
    return x if norm is None else norm(x)


@fused
def _add_and_norm(
    stream: Tensor, added: Tensor, after: Norm, before: Norm
) -> tuple[Tensor, Tensor]:
    stream = stream + normed(after, added)
    return stream, normed(before, stream)


@fused
def _to_heads(qkv: Tensor, cos: Tensor, sin: Tensor, heads: "_Heads") -> Tensor:
    return heads(qkv, cos, sin)


class _Heads(nn.Module):
    """From the joined product to [tokens, heads, dim], with queries and keys rotated."""

    def __init__(self, attention: nn.Module, bias: Tensor | None, dims: Dimensions):
        super().__init__()
        self.bias, self.half_head, self.rotated = bias, dims.head // 2, dims.heads + dims.kv_heads
        self.widths = [dims.outputs(part) for part in JOINED["qkv"]]
        self.q_norm: Any = getattr(attention, "q_norm", None)
        self.k_norm: Any = getattr(attention, "k_norm", None)

    def forward(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = qkv if self.bias is None else qkv + self.bias
        if self.q_norm is not None:
            q, k, v = x.split(self.widths, dim=1)
            # A norm's own width says whether it spans one head or all of them.
            q = self.q_norm(q.unflatten(1, (-1, len(self.q_norm.weight)))).flatten(1)
            k = self.k_norm(k.unflatten(1, (-1, len(self.k_norm.weight)))).flatten(1)
            x = torch.cat([q, k, v], dim=1)
        halves = x.unflatten(1, (-1, 2, self.half_head))
        # A mask compiles to one plain pass, where slices and a concatenation do not.
        turns = (torch.arange(halves.shape[1], device=x.device) < self.rotated)[:, None, None]
        turned = torch.addcmul(halves * cos, halves.flip(2), sin).to(x.dtype)
        return torch.where(turns, turned, halves).flatten(2)


class Block:
    def __init__(self, layer: Any, index: int, family: Family, dims: Dimensions, next_norm: Norm):
        """`next_norm` is what reads this block's output: it is fused with the last addition."""
        attention, config = layer.self_attn, layer.self_attn.config
        self.qkv, self.o, self.gate_up, self.down = (Projection(name, layer) for name in JOINED)
        self.heads = _Heads(attention, self.qkv.bias, dims)
        self.after_attention, self.before_mlp, self.after_mlp = (
            name and getattr(layer, name)
            for name in (family.after_attention, family.before_mlp, family.after_mlp)
        )
        self.next_norm = next_norm
        self.is_last = index == dims.layers - 1
        self.activation = layer.mlp.act_fn
        self.is_silu = getattr(config, "hidden_act", None) == "silu"
        self.layer_type = attention.layer_type if family.rope_by_layer_type else None
        self.spec = AttentionSpec(
            index,
            dims.heads,
            attention.scaling,
            getattr(attention, "sliding_window", getattr(config, "sliding_window", None)),
            getattr(attention, "attn_logit_softcapping", None),
        )

    def __call__(
        self,
        stream: Tensor,
        x: Tensor,
        batch: Batch,
        rope: tuple[Tensor, Tensor],
        edits: dict[str, Tensor],
    ) -> tuple[Tensor, Tensor]:
        """The residual stream and its normed copy `x`, before and after this block."""
        x = batch.attention(self.spec, _to_heads(self.qkv.product(x, edits), *rope, self.heads))
        reads = batch.reads if self.is_last else None
        if reads and batch.lanes == 1:
            # Nothing attends to the last block's output, so only tokens that are read go on.
            stream, x, reads = reads(stream), reads(x), None
        stream, x = _add_and_norm(stream, self.o(x, edits), self.after_attention, self.before_mlp)
        x = self.down(self._gate(self.gate_up(x, edits)), edits)
        if "shift" in edits:
            stream = (stream.unflatten(0, (batch.lanes, -1)) + edits["shift"][:, None]).flatten(
                0, 1
            )
        stream, x = _add_and_norm(stream, x, self.after_mlp, self.next_norm)
        return stream, reads(x) if reads else x

    def _gate(self, joined: Tensor) -> Tensor:
        if self.is_silu and accelerated(joined):
            from titer.engine.kernels.swiglu import SwiGLU

            return SwiGLU.apply(joined)
        gate, up = joined.chunk(2, dim=1)
        return self.activation(gate) * up
