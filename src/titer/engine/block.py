"""One decoder block for every family, made of a transformers layer's weights and norms."""

from typing import Any

import torch
from torch import Tensor, nn

from titer.engine.adapters import JOINED, OWNERS, Dimensions, module_path
from titer.engine.attention import AttentionSpec
from titer.engine.batch import Batch
from titer.engine.device import accelerated, fused
from titer.engine.projection import projection
from titer.engine.specs import Family

Norm = nn.Module | None
MLP_FACTORS = "gate_up.A", "gate_up.B", "down.A", "down.B"
# Up to this rank, the gradients of the MLP's factors fit in a kernel's registers.
FUSED_RANK = 32


def normed(norm: Norm, x: Tensor) -> Tensor:
    return x if norm is None else norm(x)


def _add_and_norm(
    stream: Tensor, added: Tensor, after: Norm, before: Norm
) -> tuple[Tensor, Tensor]:
    # Families with no norm after a sublayer all have Llama's RMSNorm.
    if after is None and accelerated(stream):
        from titer.engine.kernels.norm import AddAndNorm

        return AddAndNorm.apply(stream, added, before)
    return _add_between_norms(stream, added, after, before)


@fused
def _add_between_norms(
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
    def __init__(
        self, layer: Any, index: int, family: Family, dims: Dimensions, next_norm: Norm, fp8: bool
    ):
        """`next_norm` is what reads this block's output: it is fused with the last addition."""
        attention, config = layer.self_attn, layer.self_attn.config
        self.projections = {
            name: projection([layer.get_submodule(module_path(part)) for part in parts], fp8)
            for name, parts in JOINED.items()
        }
        self.heads = _Heads(attention, self.projections["qkv"].bias, dims)
        self.after_attention, self.before_mlp, self.after_mlp = (
            getattr(layer, name) if name else None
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
        x = batch.attention(self.spec, self._heads(self.project("qkv", x, edits), rope))
        reads = batch.reads if self.is_last else None
        if reads and batch.lanes == 1:
            # Nothing attends to the last block's output, so only tokens that are read go on.
            stream, x, reads = reads(stream), reads(x), None
        stream, x = _add_and_norm(
            stream, self.project("o", x, edits), self.after_attention, self.before_mlp
        )
        x = self._mlp(x, edits)
        if "shift" in edits:
            stream = (stream.unflatten(0, (batch.lanes, -1)) + edits["shift"][:, None]).flatten(
                0, 1
            )
        stream, x = _add_and_norm(stream, x, self.after_mlp, self.next_norm)
        return stream, reads(x) if reads else x

    def project(self, name: str, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        factors = edits.get(f"{name}.A"), edits.get(f"{name}.B")
        # The bias of q, k and v is added in the pass that rotates them.
        return self.projections[name](x, *factors, edits.get(OWNERS), biased=name != "qkv")

    def _heads(self, qkv: Tensor, rope: tuple[Tensor, Tensor]) -> Tensor:
        if self.heads.q_norm is None and accelerated(qkv):
            from titer.engine.kernels.rope import Rotate

            return Rotate.apply(qkv, self.heads.bias, rope, self.heads.rotated)
        return _to_heads(qkv, *rope, self.heads)

    def _mlp(self, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        gate_up, down = self.projections["gate_up"], self.projections["down"]
        factors = [edits[name] for name in MLP_FACTORS if name in edits]
        if (
            self.is_silu
            and down.bias is None
            and accelerated(x)
            and len(factors) == len(MLP_FACTORS)
            and factors[0].shape[:2] == (1, 2 * factors[2].shape[1])
            and factors[2].shape[1] <= FUSED_RANK
        ):
            from titer.engine.kernels.mlp import AdaptedMlp

            return AdaptedMlp.apply(x, *factors, gate_up, down)
        return self.project("down", self._gate(self.project("gate_up", x, edits)), edits)

    def _gate(self, joined: Tensor) -> Tensor:
        if self.is_silu and accelerated(joined):
            from titer.engine.kernels.swiglu import SwiGLU

            return SwiGLU.apply(joined)
        gate, up = joined.chunk(2, dim=1)
        return self.activation(gate) * up
