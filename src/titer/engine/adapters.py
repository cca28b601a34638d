"""Adapters: one flat fp32 vector each, and the edits to a forward pass that they stand for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from titer.engine.specs import Lora, Steering, Target

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# Projections of one input are computed as one product.
JOINED: dict[str, tuple[Target, ...]] = {
    "qkv": ("q", "k", "v"),
    "o": ("o",),
    "gate_up": ("gate", "up"),
    "down": ("down",),
}

# By name ("qkv.A", "qkv.B", ..., "shift"), tensors of [adapters, layers, ...].
Edits = dict[str, Tensor]
# Where this [tokens, layers] edit is present, it picks each token's factors, and lanes do not.
OWNERS = "owners"


def module_path(target: Target) -> str:
    return f"{'mlp' if target in ('gate', 'up', 'down') else 'self_attn'}.{target}_proj"


@dataclass(frozen=True)
class Dimensions:
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head: int
    # The decoder's path in the transformers model.
    decoder: str

    @classmethod
    def of(cls, config: "PreTrainedConfig") -> "Dimensions":
        text: Any = config.get_text_config()
        heads = text.num_attention_heads
        head = getattr(text, "head_dim", None) or text.hidden_size // heads
        sizes = text.num_hidden_layers, text.hidden_size, text.intermediate_size
        decoder = "model" if text is config else "model.language_model"
        return cls(*sizes, heads, text.num_key_value_heads, head, decoder)

    def inputs(self, target: Target) -> int:
        return {"o": self.heads * self.head, "down": self.inner}.get(target, self.hidden)

    def outputs(self, target: Target) -> int:
        shared = self.kv_heads * self.head
        sizes = {"q": self.heads * self.head, "k": shared, "v": shared}
        return {**sizes, "gate": self.inner, "up": self.inner}.get(target, self.hidden)


def _sizes(shape: Lora | Steering, dims: Dimensions) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(shape, Steering):
        yield "shift", (shape.last - shape.first + 1, dims.hidden)
        return
    for target in shape.targets:
        yield f"{target}.A", (dims.layers, shape.rank, dims.inputs(target))
        yield f"{target}.B", (dims.layers, dims.outputs(target), shape.rank)


def parameter_count(shape: Lora | Steering, dims: Dimensions) -> int:
    return sum(math.prod(size) for _, size in _sizes(shape, dims))


def unflatten(weights: Tensor, shape: Lora | Steering, dims: Dimensions) -> dict[str, Tensor]:
    """Named views ("q.A", "q.B", ..., "shift") into the last axis of `weights`."""
    sizes = dict(_sizes(shape, dims))
    parts = weights.split([math.prod(size) for size in sizes.values()], dim=-1)
    return {name: part.unflatten(-1, sizes[name]) for name, part in zip(sizes, parts, strict=True)}


@dataclass(frozen=True, eq=False)
class Adapter:
    shape: Lora | Steering
    weights: Tensor

    @classmethod
    def fresh(cls, shape: Lora | Steering, dims: Dimensions, seed: int) -> "Adapter":
        """An adapter that changes nothing yet, with A drawn from PEFT's distribution."""
        weights = torch.zeros(parameter_count(shape, dims))
        random = np.random.default_rng(seed)
        for name, part in unflatten(weights, shape, dims).items():
            if name.endswith(".A"):
                unit = torch.from_numpy(random.random(tuple(part.shape), np.float32))
                part.copy_((2 * unit - 1) / math.sqrt(part.shape[-1]))
        return cls(shape, weights)


def stack(adapters: Sequence[Adapter], device: torch.device) -> Tensor:
    return torch.stack([adapter.weights.to(device) for adapter in adapters])


def edits_of(
    weights: Tensor, shape: Lora | Steering, dims: Dimensions, dtype: torch.dtype
) -> Edits:
    """What a forward pass needs of [adapters, parameters] weights. Differentiable."""
    named = unflatten(weights, shape, dims)
    if isinstance(shape, Steering):
        layers_around = (0, 0, shape.first, dims.layers - 1 - shape.last)
        return {"shift": torch.nn.functional.pad(named["shift"], layers_around).to(dtype)}
    edits = {}
    for name, parts in JOINED.items():
        present = [part for part in parts if part in shape.targets]
        if not present:
            continue
        # B is block-diagonal, so that each part sees only its own A. It is kept transposed, with
        # its long axis last, which matrix products read faster.
        widths = [dims.outputs(part) for part in parts]
        blocks = []
        for part in present:
            place = parts.index(part)
            block = (named[f"{part}.B"] * shape.scale).to(dtype).mT
            around = sum(widths[:place]), sum(widths[place + 1 :])
            blocks.append(torch.nn.functional.pad(block, around))
        edits[f"{name}.A"] = torch.cat([named[f"{part}.A"].to(dtype) for part in present], dim=2)
        edits[f"{name}.B"] = torch.cat(blocks, dim=2).contiguous()
    return edits
