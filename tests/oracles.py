"""Tiny random models, and plain transformers and PEFT computations to compare the engine with."""

import copy

import numpy as np
import torch
import transformers
from peft import PeftModel

from titer.engine.adapters import Adapter, Dimensions
from titer.engine.peft_format import save_adapter
from titer.engine.rows import Rows
from titer.engine.specs import Lora

VOCABULARY = 300
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
_GEMMA = {"head_dim": 16, "sliding_window": 6, "query_pre_attn_scalar": 20}
_MIXED_LAYERS = ["sliding_attention", "full_attention", "sliding_attention"]
FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": (
        "llama",
        {"rope_parameters": _LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    ),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "mistral": ("mistral", {"sliding_window": 7}),
    "gemma2": ("gemma2", {**_GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", {**_GEMMA, "layer_types": _MIXED_LAYERS}),
    "olmo2": ("olmo2", {}),
}


def tiny(family="qwen2", **changes):
    model_type, own = FAMILIES[family]
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 48,
        "intermediate_size": 80,
        "num_hidden_layers": 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return randomized(transformers.AutoConfig.for_model(model_type, **sizes | own | changes))


def randomized(config):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    # Fresh biases are 0 and fresh norms all alike, which would hide a mix-up.
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    return model.eval()


def random_adapter(dims, seed, shape=None, size=0.05):
    adapter = Adapter.fresh(shape or Lora(rank=4, alpha=8), dims, seed)
    noise = torch.randn(adapter.weights.shape, generator=torch.Generator().manual_seed(seed))
    return Adapter(adapter.shape, adapter.weights + size * noise)


def random_rows(seed, count=6, longest=40):
    """Rows with a common start, then one of two middles, then their own tokens."""
    random = np.random.default_rng(seed)

    def some(low, high):
        return random.integers(3, VOCABULARY, random.integers(low, high)).tolist()

    start, middles = some(5, 6), [some(2, 5), some(2, 5)]
    prompts = [start + middles[index % 2] + some(0, 6) for index in range(count)]
    return Rows.replies(prompts, [some(1, longest - 14) for _ in prompts])


def with_peft(pretrained, adapter, folder):
    save_adapter(adapter, Dimensions.of(pretrained.config), folder, "tiny")
    return PeftModel.from_pretrained(copy.deepcopy(pretrained), folder, is_trainable=True).eval()


def plain_logp(model, rows):
    """The log-probability of each loss token, one row at a time."""
    values = []
    for index in range(len(rows)):
        tokens, loss = (torch.tensor(part, device=model.device) for part in rows.row(index))
        logp = model(input_ids=tokens[None]).logits[0, :-1].float().log_softmax(-1)
        values.append(logp.gather(1, tokens[1:, None])[loss[1:], 0])
    return torch.cat(values)


def flat(peft_model, shape, attribute="data"):
    """A PEFT model's adapter weights, or their gradients, in the engine's order."""
    named = list(peft_model.named_parameters())
    return torch.cat([
        getattr(parameter, attribute).flatten().float().cpu()
        for target in shape.targets
        for side in "AB"
        for name, parameter in named
        if f".{target}_proj.lora_{side}." in name
    ])  # fmt: skip


def plain_greedy(model, prompt, count, stops=()):
    tokens = model.generate(
        input_ids=torch.tensor([prompt], device=model.device),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long, device=model.device),
        max_new_tokens=count,
        do_sample=False,
        eos_token_id=list(stops) or None,
        repetition_penalty=1.0,
    )[0, len(prompt) :].tolist()
    return tokens[:-1] if tokens[-1] in stops else tokens


def distance(ours, reference):
    ours, reference = (torch.as_tensor(part).detach().double().cpu() for part in (ours, reference))
    return float((ours - reference).norm() / reference.norm())
