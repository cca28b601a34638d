"""One decoder block for every family, made of a transformers layer's weights and norms."""

from typing import Any

import torch
from torch import Tensor, nn

from titer.engine.adapters import JOINED, OWNERS, Dimensions, module_path
from titer.engine.attention import AttentionSpec
from titer.engine.batch import Batch
from titer.engine.device import accelerated, fused
from titer.engine.pointwise import AddAndNorm, Rotate, SwiGLU
from titer.engine.products import is_large
from titer.engine.projection import projection
from titer.engine.specs import Family

Norm = nn.Module | None
MLP_FACTORS = "gate_up.A", "gate_up.B", "down.A", "down.B"
# Up to this rank, the gradients of the MLP's factors fit in a kernel's registers.
FUSED_RANK = 16


def normed(norm: Norm, x: Tensor) -> Tensor:
    return x if norm is None else norm(x)


def _add_and_norm(
    stream: Tensor, added: Tensor, after: Norm, before: Norm
) -> tuple[Tensor, Tensor]:
    if after is None:
        # Families with no norm after a sublayer all have Llama's RMSNorm.
        return AddAndNorm.apply(stream, added, before)
    return _add_between_norms(stream, added, after, before)


@fused
def _add_between_norms(
    stream: Tensor, added: Tensor, after: Norm, before: Norm
) -> tuple[Tensor, Tensor]:
    stream = stream + normed(after, added)
    return stream, normed(before, stream)


@fused
def _norm_queries_and_keys(qkv: Tensor, widths: tuple[int, ...], *norms: Any) -> Tensor:
    *parts, values = qkv.split(widths, dim=1)
    # A norm's own width says whether it spans one head or all of them.
    parts = [
        norm(part.unflatten(1, (-1, len(norm.weight)))).flatten(1)
        for norm, part in zip(norms, parts, strict=True)
    ]
    return torch.cat([*parts, values], dim=1)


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
        self.dims = dims
        self.head_norms = (
            [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []
        )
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
            by_lane = stream.unflatten(0, (batch.lanes, -1))
            stream = (by_lane + edits["shift"][:, None]).flatten(0, 1)
        stream, x = _add_and_norm(stream, x, self.after_mlp, self.next_norm)
        return stream, reads(x) if reads else x

    def project(self, name: str, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        factors = edits.get(f"{name}.A"), edits.get(f"{name}.B")
        # The bias of q, k and v is added in the pass that rotates them.
        return self.projections[name](x, *factors, edits.get(OWNERS), biased=name != "qkv")

    def _heads(self, qkv: Tensor, rope: tuple[Tensor, Tensor]) -> Tensor:
        """From the joined product to [tokens, heads, dim], with queries and keys rotated."""
        dims, bias = self.dims, self.projections["qkv"].bias
        if self.head_norms:
            qkv, bias = qkv if bias is None else qkv + bias, None
            widths = tuple(dims.outputs(part) for part in JOINED["qkv"])
            qkv = _norm_queries_and_keys(qkv, widths, *self.head_norms)
        rotated = Rotate.apply(qkv, bias, rope, dims.heads + dims.kv_heads)
        return rotated.unflatten(1, (-1, dims.head))

    def _mlp(self, x: Tensor, edits: dict[str, Tensor]) -> Tensor:
        gate_up, down = self.projections["gate_up"], self.projections["down"]
        factors = [edits[name] for name in MLP_FACTORS if name in edits]
        fusable = self.is_silu and down.bias is None and accelerated(x)
        if fusable and not factors and is_large(x, gate_up.weight.T):
            from titer.engine.kernels.mlp import FrozenMlp

            return FrozenMlp.apply(x, gate_up.weight, down.weight)
        if (
            fusable
            and len(factors) == len(MLP_FACTORS)
            and factors[0].shape[:2] == (1, 2 * factors[2].shape[1])
            and factors[2].shape[1] <= FUSED_RANK
        ):
            from titer.engine.kernels.mlp import AdaptedMlp

            return AdaptedMlp.apply(x, *factors, gate_up, down)
        return self.project("down", self._gate(self.project("gate_up", x, edits)), edits)

    def _gate(self, joined: Tensor) -> Tensor:
        if self.is_silu:
            return SwiGLU.apply(joined)
        gate, up = joined.chunk(2, dim=1)
        return self.activation(gate) * up
