"""The frozen base model: one forward pass for training, scoring and sampling."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from titer.engine import device as devices
from titer.engine.adapters import Adapter, Dimensions, Edits, edits_of, stack
from titer.engine.batch import Batch
from titer.engine.block import Block, normed
from titer.engine.graphs import Replayer
from titer.engine.plain import capped
from titer.engine.products import LARGE_TOKENS, multiply
from titer.engine.projection import FOLD_FROM_WIDTH
from titer.engine.specs import FAMILIES, Precision
from titer.errors import InputError

# Up to this many tokens times an MLP matrix's size, a layer runs sooner than it is launched.
LAUNCH_BOUND = 2**35


class Model:
    def __init__(self, pretrained: Any, fp8: bool = False):
        """Runs on the weights of a transformers model, which stays usable unless they go to FP8."""
        pretrained.requires_grad_(False)
        family = FAMILIES[pretrained.config.model_type]
        decoder = pretrained.get_decoder()
        self.dims = Dimensions.of(pretrained.config)
        self.embed, self.rotary = decoder.embed_tokens, decoder.rotary_emb
        self.head: Tensor = pretrained.lm_head.weight.detach()
        self.logit_cap = getattr(pretrained.config, "final_logit_softcapping", None)
        self.device, self.dtype = self.head.device, self.head.dtype
        norms: list[Any] = [
            family.before_attention and getattr(layer, family.before_attention)
            for layer in decoder.layers
        ]
        self.first_norm, *next_norms = *norms, decoder.norm
        self.blocks = [
            Block(layer, index, family, self.dims, next_norms[index], fp8)
            for index, layer in enumerate(decoder.layers)
        ]
        self.on_gpu = self.device.type == "cuda"
        if not self.on_gpu:
            devices.keep_freed_memory()
        # How many tokens one pass takes. The trainer lowers its own after running out of memory.
        memory, size = devices.working_bytes(self.device), self.dtype.itemsize
        per_layer = (10 * self.dims.hidden + (3 if self.on_gpu else 4) * self.dims.inner) * size
        fitting = memory // (per_layer * (self.dims.layers + 2))
        self.training_tokens = min(fitting, 2**16)
        # A wide model's long lanes fill the device alone, and alone their adapters are folded.
        wide = self.dims.hidden >= FOLD_FROM_WIDTH
        self.shared_tokens = 2 * LARGE_TOKENS - 1 if wide else self.training_tokens
        # A graph keeps its own copy of a pass's memory.
        launch_bound = LAUNCH_BOUND // (self.dims.hidden * self.dims.inner)
        self.graphed_tokens = min(launch_bound, fitting // 3) if self.on_gpu else 0
        self.replay = Replayer()
        self.inference_tokens = min(memory // (16 * per_layer), 2**16) if self.on_gpu else 1024
        self.adapter_bytes = memory // 16
        logits = min(memory // 96, 2**29) if self.on_gpu else 3 * 2**23
        self.logit_rows = max(logits // len(self.head), 8)

    @classmethod
    def load(
        cls, folder: Path, precision: Precision, device: torch.device | None = None
    ) -> "Model":
        from transformers import AutoModelForCausalLM
        from transformers.utils import logging

        logging.disable_progress_bar()
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        loader: Any = AutoModelForCausalLM
        pretrained, found = loader.from_pretrained(
            folder,
            dtype=devices.DTYPES[precision],
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        logging.set_verbosity(verbosity)
        if faulty := [*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]:
            # transformers would fill these with random numbers and carry on.
            raise InputError(f"{folder}: the weight {min(faulty)} is missing or has another shape")
        return cls(pretrained.to(device or devices.best_device()), precision == "fp8")

    def sharing(self, adapters: Sequence[Adapter | None]) -> list[list[int]]:
        """Indices of the adapters that can be in one pass: of one shape, and few enough to fit."""
        shapes: dict[Any, list[int]] = {}
        for index, adapter in enumerate(adapters):
            shapes.setdefault(adapter and adapter.shape, []).append(index)
        groups = []
        for members in shapes.values():
            first = adapters[members[0]]
            size = max(self.adapter_bytes // first.weights.nbytes, 1) if first else len(members)
            groups += [members[start : start + size] for start in range(0, len(members), size)]
        return groups

    def edits(self, adapters: Sequence[Adapter | None]) -> Edits:
        """The edits of adapters of one shape, or none for the base model."""
        present = [adapter for adapter in adapters if adapter]
        if not present:
            return {}
        return edits_of(stack(present, self.device), present[0].shape, self.dims, self.dtype)

    def hidden(self, batch: Batch, edits: Edits, recompute: bool = False) -> Tensor:
        """The final hidden states of the batch's reads. Lane i is under adapter i of `edits`."""
        stream = self.embed(batch.tokens)
        x = normed(self.first_norm, stream)
        layer_types = {block.layer_type for block in self.blocks}
        ropes = {layer_type: self._rope(batch.positions, layer_type) for layer_type in layer_types}
        by_layer = {name: edit.unbind(1) for name, edit in edits.items()}
        for index, block in enumerate(self.blocks):
            own = {name: layers[index] for name, layers in by_layer.items()}
            inputs = stream, x, batch, ropes[block.layer_type], own
            stream, x = (
                checkpoint(block, *inputs, use_reentrant=False) if recompute else block(*inputs)
            )
        return x

    def logits(self, hidden: Tensor, vocabulary: Tensor | None = None) -> Tensor:
        """Logits with the product kept in fp32: in bf16, those near 20 are 0.125 apart."""
        head = self.head if self.on_gpu else self._head_in_fp32
        head = head if vocabulary is None else head[vocabulary]
        if head.dtype == torch.float32:
            return capped(multiply(hidden.float(), head.T), self.logit_cap)
        return capped(torch.mm(hidden, head.T, out_dtype=torch.float32), self.logit_cap)

    @cached_property
    def _head_in_fp32(self) -> Tensor:
        return self.head.float()

    def _rope(self, positions: Tensor, layer_type: str | None) -> tuple[Tensor, Tensor]:
        """cos and sin in fp32, shaped [tokens, dim / 2]."""
        in_fp32 = self.head.new_empty(0, dtype=torch.float32)
        cos, sin = self.rotary(in_fp32, positions[None], *([layer_type] if layer_type else []))
        half = self.dims.head // 2
        return cos[0, :, :half].contiguous(), sin[0, :, :half].contiguous()
