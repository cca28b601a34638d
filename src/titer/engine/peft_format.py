"""Adapters as PEFT folders. Whatever cannot be honoured is refused, never ignored."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.numpy import save
from safetensors.torch import load_file

from titer.engine.adapters import Adapter, Dimensions, module_path, parameter_count, unflatten
from titer.engine.specs import ADAPTER_CONFIG, ADAPTER_WEIGHTS, TARGETS, Lora
from titer.errors import InputError
from titer.files import read_text
from titer.settings import validate

# Read below, or without effect on a stored adapter's output. Any other option must be unset.
_UNDERSTOOD = {
    *("r", "lora_alpha", "use_rslora", "target_modules", "peft_type", "base_model_name_or_path"),
    *("auto_mapping", "peft_version", "revision", "task_type", "inference_mode", "lora_dropout"),
    *("megatron_core", "qalora_group_size", "exclude_modules"),
}
# Other initialisations change the base model's weights too.
_PLAIN: dict[str, list[Any]] = {
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],
}


def _named(adapter: Adapter, dims: Dimensions) -> dict[str, torch.Tensor]:
    return {
        f"layers.{layer}.{module_path(name[:-2])}.lora_{name[-1]}.weight": tensor  # type: ignore[arg-type]
        for name, layers in unflatten(adapter.weights, adapter.shape, dims).items()
        for layer, tensor in enumerate(layers)
    }


def save_adapter(adapter: Adapter, dims: Dimensions, folder: Path, base_model: str) -> None:
    shape = adapter.shape
    if not isinstance(shape, Lora):
        raise ValueError("PEFT has no format for steering vectors")
    named = _named(Adapter(shape, adapter.weights.cpu()), dims)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"base_model.model.{dims.decoder}.{name}": part for name, part in named.items()}
    # Written by Python, so that a full disk is an OSError like any other.
    (folder / ADAPTER_WEIGHTS).write_bytes(
        save({name: part.numpy() for name, part in tensors.items()})
    )
    modules = "|".join(module_path(target) for target in shape.targets)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": shape.rank,
        "lora_alpha": int(shape.alpha) if shape.alpha.is_integer() else shape.alpha,
        "use_rslora": shape.rslora,
        # Bare names would also match the layers of a vision tower.
        "target_modules": [f"{target}_proj" for target in shape.targets]
        if dims.decoder == "model"
        else rf"{dims.decoder}\.layers\.\d+\.({modules})",
    }
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2))


def load_adapter(folder: Path, dims: Dimensions, base_model: str | None = None) -> Adapter:
    """Read a LoRA adapter. With `base_model`, it must have been made for a model of that name."""
    config = _read_config(folder / ADAPTER_CONFIG, base_model)
    path = folder / ADAPTER_WEIGHTS
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as safetensors ({error})") from None
    wanted = config.get("target_modules")
    listed = {name.split(".")[-1] for name in wanted} if isinstance(wanted, list) else set()
    targets = [
        target
        for target in TARGETS
        if f"{target}_proj" in listed or any(f".{target}_proj." in name for name in stored)
    ]
    fields = {"rank": config.get("r"), "alpha": config.get("lora_alpha"), "targets": targets}
    shape = validate(Lora, {**fields, "rslora": bool(config.get("use_rslora"))}, str(folder))
    adapter = Adapter(shape, torch.empty(parameter_count(shape, dims)))
    missing = _named(adapter, dims)
    for name, tensor in stored.items():
        part = missing.pop(re.sub(r"^base_model\.model\.((language_)?model\.)+", "", name), None)
        if part is None:
            raise InputError(f"{path}: the model has no place for the tensor {name}")
        if part.shape != tensor.shape:
            sizes = f"{list(tensor.shape)}, where this model needs {list(part.shape)}"
            raise InputError(f"{path}: the tensor {name} is {sizes}")
        part.copy_(tensor)
    if missing:
        raise InputError(f"{path}: the tensor {next(iter(missing))} is missing")
    return adapter


def _read_config(path: Path, base_model: str | None) -> dict[str, Any]:
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise InputError(f"{path}: peft_type must be LORA")
    for option, value in config.items():
        if value and option not in _UNDERSTOOD and value not in _PLAIN.get(option, []):
            raise InputError(f"{path}: the option {option}={value!r} is not supported")
    made_for = config.get("base_model_name_or_path")
    # Mirrors and local copies keep the last part of a model's name.
    if base_model and made_for and Path(made_for).name.lower() != Path(base_model).name.lower():
        raise InputError(
            f"{path}: made for the base model {made_for}, not {base_model}. "
            "If they are the same model, correct base_model_name_or_path"
        )
    return config
