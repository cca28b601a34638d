"""The engine's settings. Importing them does not import torch."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import pydantic

from titer.settings import Settings

Precision = Literal["bf16", "fp32", "fp8"]
Target = Literal["q", "k", "v", "o", "gate", "up", "down"]
TARGETS: tuple[Target, ...] = get_args(Target)
# The files of a PEFT folder.
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class Lora(Settings):
    """The shape of a LoRA adapter."""

    rank: int = pydantic.Field(8, ge=1, le=1024, strict=True)
    """The adapter's rank."""
    alpha: float = pydantic.Field(8.0, gt=0)
    """The update is scaled by alpha / rank."""
    rslora: bool = False
    """Scale by alpha / sqrt(rank) instead."""
    targets: tuple[Target, ...] = pydantic.Field(TARGETS, min_length=1)
    """The projections that carry the adapter."""

    @pydantic.field_validator("targets")
    @classmethod
    def _in_model_order(cls, targets: tuple[Target, ...]) -> tuple[Target, ...]:
        return tuple(target for target in TARGETS if target in targets)

    @property
    def scale(self) -> float:
        return self.alpha / (math.sqrt(self.rank) if self.rslora else self.rank)


class Steering(Settings):
    """One vector added to the residual stream after each of the layers first..last."""

    first: int
    last: int


class AdamW(Settings):
    """The optimizer."""

    beta1: float = pydantic.Field(0.9, ge=0, lt=1)
    """Decay of the gradient's running mean."""
    beta2: float = pydantic.Field(0.999, ge=0, lt=1)
    """Decay of the squared gradient's running mean."""
    epsilon: float = pydantic.Field(1e-8, gt=0)
    """Added to the denominator."""
    weight_decay: float = pydantic.Field(0.0, ge=0)
    """Decoupled weight decay."""
    clip: float | None = pydantic.Field(1.0, gt=0)
    """The largest gradient norm; null turns clipping off."""


@dataclass(frozen=True)
class Family:
    """Where a family's layers keep their norms; the rest of a block is the same in all."""

    before_attention: str | None = "input_layernorm"
    after_attention: str | None = None
    before_mlp: str | None = "post_attention_layernorm"
    after_mlp: str | None = None
    rope_by_layer_type: bool = False


_GEMMA_NORMS = (
    "input_layernorm",
    "post_attention_layernorm",
    "pre_feedforward_layernorm",
    "post_feedforward_layernorm",
)

# By transformers' model_type.
FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "qwen2": Family(),
    "qwen3": Family(),
    "gemma2": Family(*_GEMMA_NORMS),
    "gemma3_text": Family(*_GEMMA_NORMS, rope_by_layer_type=True),
    "gemma3": Family(*_GEMMA_NORMS, rope_by_layer_type=True),
    "olmo2": Family(None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
}
