"""What differs between a CPU and a GPU: precision, memory, copies, compilation and graphs."""

import ctypes
import functools
import os
import platform
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from titer.engine.specs import Precision

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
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


class Replayer:
    """Calls `function`, through a CUDA graph once the same shapes keep coming.

    All that changes between calls must be an argument, or be changed in place.
    """

    CALLS_BEFORE_CAPTURE = 3

    def __init__(self, function: Callable[..., Tensor]):
        self.function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Sequence[Tensor], Tensor]] = {}
        self._pool: Any = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if not accelerated(inputs[0]) or self._calls[shapes] <= self.CALLS_BEFORE_CAPTURE:
            return self.function(*inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture([tensor.clone() for tensor in inputs])
        graph, fixed_inputs, output = self._graphs[shapes]
        for fixed, tensor in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(tensor)
        graph.replay()
        return output.clone()

    def _capture(self, inputs: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        # torch.cuda.graph would also collect garbage and empty the allocator's cache each time.
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = self.function(*inputs)
            finally:
                graph.capture_end()
        return graph, inputs, output


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # cuBLAS allocates a stream's workspace on first use, which must not be inside a graph.
        one = torch.ones(8, 8, device="cuda")
        torch.addmm(one[0], one, one @ one)
    stream.synchronize()
    return stream
