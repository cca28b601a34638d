"""CUDA graphs, for passes that take longer to launch than to run."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from titer.engine.device import accelerated

CALLS_BEFORE_CAPTURE = 2
MOST_GRAPHS = 64
Result = TypeVar("Result")


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    output: Any


class Replayer:
    """Calls functions, through a CUDA graph once the same shapes keep coming.

    Arguments are tensors, in tuples and dicts or not, and hashable constants. Any other tensor
    that a function reads must stay where it is.
    """

    def __init__(self) -> None:
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._pool: Any = None

    def clear(self) -> None:
        """Give the graphs' memory back. They share it, so all go at once."""
        self._graphs, self._pool = {}, None

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        inputs, structure = pytree.tree_flatten(arguments)
        key = (
            function,
            repr(structure),
            *(one.shape if isinstance(one, Tensor) else one for one in inputs),
        )
        self._calls[key] += 1
        on_gpu = accelerated(next(one for one in inputs if isinstance(one, Tensor)))
        if not on_gpu or self._calls[key] <= CALLS_BEFORE_CAPTURE:
            return function(*arguments)
        if key not in self._graphs:
            if len(self._graphs) == MOST_GRAPHS:
                self.clear()
            self._graphs[key] = self._capture(function, _copied(inputs), structure)
        graph = self._graphs[key]
        for fixed, given in zip(graph.inputs, inputs, strict=True):
            if isinstance(given, Tensor):
                fixed.copy_(given)
        graph.graph.replay()
        return _copied(graph.output)

    def _capture(self, function: Callable[..., Any], inputs: list[Any], structure: Any) -> _Graph:
        # torch.cuda.graph would also collect garbage each time, which takes longer than the rest.
        torch.cuda.synchronize()
        if self._pool is None:
            # The graphs' own memory cannot be taken from the allocator's cache during a capture.
            torch.cuda.empty_cache()
            self._pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(_capture_stream()):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = function(*pytree.tree_unflatten(inputs, structure))
            finally:
                graph.capture_end()
        return _Graph(graph, inputs, output)


def _copied(tensors: Any) -> Any:
    return pytree.tree_map_only(Tensor, Tensor.clone, tensors)


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
