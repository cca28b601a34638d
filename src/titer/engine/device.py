"""What differs between a CPU and a GPU: precision, memory, copies and compilation."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from titer.engine.specs import Precision

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32, "fp8": torch.bfloat16}
CPU_WORKING_BYTES = 1_500_000_000

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        fast = features.get("avx512_bf16", False) or features.get("amx_bf16", False)
    return "bf16" if fast else "fp32"


def has_fp8(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)


def keep_freed_memory() -> None:
    """Stop glibc from returning each activation to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**27)


def working_bytes(device: torch.device) -> int:
    """Memory for activations or a cache. Fixed on a CPU, where it must not change results."""
    if device.type != "cuda":
        return CPU_WORKING_BYTES
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device.index)
    reachable = min(allowed, free + torch.cuda.memory_reserved(device))
    return int(0.8 * (reachable - torch.cuda.memory_allocated(device)))


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def accelerated(tensor: Tensor) -> bool:
    """Whether compiled code, Triton kernels and CUDA graphs are used for this tensor."""
    return tensor.is_cuda and not os.environ.get("TITER_EAGER")


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile on a GPU, for any number of tokens (the first axis of each tensor argument).

    Only stretches between matrix products are compiled. They take seconds to compile, and serve
    every layer, adapter shape and kind of attention.
    """

    @functools.cache
    def compiled() -> Callable[..., Result]:
        torch._dynamo.config.recompile_limit = 256
        # Without "deterministic", a reduction's order is chosen by timing it.
        options: dict[str, Any] = {"deterministic": True, "split_reductions": False}
        return torch.compile(function, dynamic=False, fullgraph=True, options=options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        # The compiler would make a graph of its own for a single token.
        if not accelerated(arguments[0]) or len(arguments[0]) < 2:
            return function(*arguments)  # type: ignore[call-arg]
        for argument in arguments:
            if isinstance(argument, Tensor):
                torch._dynamo.maybe_mark_dynamic(argument, 0)
        return compiled()(*arguments)

    return call  # type: ignore[return-value]


def rowwise(function: Callable[[Tensor], Result]) -> Callable[[Tensor], Result]:
    """`fused`, for long rows. A CPU takes a few at a time, and what it makes stays in its cache."""
    on_gpu = fused(function)

    def call(rows: Tensor) -> Result:
        if rows.is_cuda:
            return on_gpu(rows)
        return tree_map(lambda *parts: torch.cat(parts), *map(function, rows.split(8)))

    return call
