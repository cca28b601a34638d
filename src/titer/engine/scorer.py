"""Log-probabilities of given tokens, under many adapters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from titer.engine.adapters import Adapter, Edits
from titer.engine.batch import Packed, pack
from titer.engine.device import rowwise, upload
from titer.engine.forest import plant
from titer.engine.model import Model
from titer.engine.rows import Rows, offsets_of


@dataclass(frozen=True)
class Scores:
    """fp32 figures for each loss token of the rows, in order. Row i's begin at starts[i]."""

    logit: np.ndarray
    normalizer: np.ndarray
    top_logit: np.ndarray
    watched_logit: np.ndarray
    starts: np.ndarray

    @property
    def logp(self) -> np.ndarray:
        return self.logit - self.normalizer

    @property
    def row_logp(self) -> np.ndarray:
        return np.add.reduceat(self.logp.astype(np.float64), self.starts)

    @property
    def row_on_top(self) -> np.ndarray:
        """Whether greedy decoding would give all of a row's loss tokens."""
        return np.logical_and.reduceat(self.logit >= self.top_logit, self.starts)


@rowwise
def _normalizer_and_top(logits: Tensor) -> tuple[Tensor, Tensor]:
    return logits.logsumexp(1), logits.amax(1)


def _hidden(model: Model, packed: Packed, edits: Edits) -> Tensor:
    return model.hidden(packed.batch(), edits)


class Scorer:
    """Scores one set of rows, whose forests are built once, under any adapters."""

    def __init__(self, model: Model, rows: Rows, watch: int = 0):
        """`watch` is a token whose logit is also read wherever a token is scored."""
        self.model, self.watch = model, watch
        self.offsets = offsets_of(rows.loss_counts)
        # A node that predicts tokens of several rows has its logits computed once.
        self.forests = [
            (forest, *np.unique(forest.reads, return_inverse=True))
            for forest in plant(rows, model.inference_tokens)
        ]

    @torch.no_grad()
    def __call__(self, adapters: Sequence[Adapter | None]) -> list[Scores]:
        model = self.model
        figures = np.empty((len(adapters), 4, self.offsets[-1]), np.float32)
        for group in model.sharing(adapters):
            edits = model.edits([adapters[index] for index in group])
            for forest, nodes, node_of in self.forests:
                step = max(model.inference_tokens // len(forest), 1) if model.on_gpu else 1
                for start in range(0, len(group), step):
                    lanes = group[start : start + step]
                    packed = pack([forest] * len(lanes), [nodes] * len(lanes), model.device)
                    own = {name: edit[start : start + step] for name, edit in edits.items()}
                    if packed.tokens.numel() <= model.graphed_tokens:
                        hidden = model.replay(_hidden, model, packed, own)
                    else:
                        hidden = model.hidden(packed.batch(), own)
                    reads = (np.arange(len(lanes))[:, None] * len(nodes) + node_of).ravel()
                    read = self._read(hidden, reads, np.tile(forest.targets, len(lanes)))
                    for lane, values in zip(lanes, np.split(read, len(lanes), axis=1), strict=True):
                        figures[lane][:, forest.places] = values
        return [Scores(*values, self.offsets[:-1]) for values in figures]  # type: ignore[call-arg]

    def _read(self, hidden: Tensor, reads: np.ndarray, targets: np.ndarray) -> np.ndarray:
        order = np.argsort(reads, kind="stable")
        wanted = upload(np.stack([reads[order], targets[order]]), self.model.device)
        parts = []
        for start in range(0, len(hidden), self.model.logit_rows):
            logits = self.model.logits(hidden[start : start + self.model.logit_rows])
            first, last = np.searchsorted(reads, [start, start + len(logits)], sorter=order)
            nodes, tokens = wanted[0, first:last] - start, wanted[1, first:last]
            per_node = torch.stack([*_normalizer_and_top(logits), logits[:, self.watch]])
            parts.append(torch.cat([logits[nodes, tokens][None], per_node[:, nodes]]))
        figures = np.empty((4, len(reads)), np.float32)
        figures[:, order] = torch.cat(parts, dim=1).cpu().numpy()
        return figures
