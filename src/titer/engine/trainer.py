"""The training step, for one run or many in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from titer.engine.adapters import Adapter, edits_of, stack
from titer.engine.batch import Packed, fill_passes, pack
from titer.engine.device import upload
from titer.engine.forest import Forest, plant
from titer.engine.model import Model
from titer.engine.pointwise import cross_entropy
from titer.engine.products import multiply
from titer.engine.rows import Rows, offsets_of
from titer.engine.specs import AdamW, Lora, Steering


class Learner:
    """A copy of an adapter, with its own optimizer."""

    def __init__(self, model: Model, adapter: Adapter, settings: AdamW):
        self.adapter = Adapter(adapter.shape, adapter.weights.to(model.device, copy=True))
        self.clip = settings.clip
        self.optimizer = torch.optim.AdamW(
            [self.adapter.weights],
            betas=(settings.beta1, settings.beta2),
            eps=settings.epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def state(self) -> dict[str, Tensor]:
        """A copy, on the host, of all that is needed to go on."""
        state = {"weights": self.adapter.weights, **self.optimizer.state[self.adapter.weights]}
        return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.adapter.weights.copy_(state["weights"])
        moments = {name: tensor.clone() for name, tensor in state.items() if name != "weights"}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": {0: moments}})

    def update(self, gradient: Tensor, norm: Tensor, rate: float) -> None:
        if self.clip is not None:
            gradient *= (self.clip / (norm + 1e-6)).clamp(max=1)
        self.adapter.weights.grad = gradient
        self.optimizer.param_groups[0]["lr"] = float(rate)
        self.optimizer.step()
        self.adapter.weights.grad = None


@dataclass(frozen=True)
class Gradient:
    """Of the mean loss over all loss tokens of the rows. Both stay on the device."""

    loss: Tensor
    weights: Tensor


def train_step(
    model: Model,
    learners: Sequence[Learner],
    batches: Sequence[Rows],
    rates: Sequence[float],
    pieces: int = 1,
) -> Tensor:
    """One update of each learner. Returns [learners, (loss, gradient norm)] without waiting."""
    results = gradients(model, [learner.adapter for learner in learners], batches, pieces)
    figures = []
    for learner, result, rate in zip(learners, results, rates, strict=True):
        norm = torch.linalg.vector_norm(result.weights, dtype=torch.float64).float()
        learner.update(result.weights, norm, rate)
        figures += [result.loss, norm]
    return torch.stack(figures).view(-1, 2)


def gradients(
    model: Model, adapters: Sequence[Adapter], batches: Sequence[Rows], pieces: int = 1
) -> list[Gradient]:
    """Each adapter's gradient on its rows, in as few passes as fit, and at least `pieces`."""
    while True:
        try:
            return _gradients(model, adapters, batches, pieces)
        except torch.OutOfMemoryError:
            if model.training_tokens <= 1:
                raise
        # Out here the failed pass's tensors have been let go.
        tokens = sum(len(rows.tokens) for rows in batches)
        model.training_tokens = max(min(model.training_tokens, tokens) // 2, 1)
        model.graphed_tokens = 0
        model.replay.clear()
        model.logit_rows = max(model.logit_rows // 2, 8)


def _gradients(
    model: Model, adapters: Sequence[Adapter], batches: Sequence[Rows], pieces: int
) -> list[Gradient]:
    totals: dict[int, Gradient] = {}
    for group in model.sharing(adapters):
        lanes = [
            (run, forest)
            for run in group
            for forest in plant(batches[run], model.training_tokens, pieces)
        ]
        budget = min(model.training_tokens, model.shared_tokens) if pieces == 1 else 0
        for members in fill_passes([len(forest) for _, forest in lanes], budget):
            runs, forests = zip(*(lanes[member] for member in members), strict=True)
            shares = [1 / batches[run].loss.sum() for run in runs]
            losses, weights = _pass(model, [adapters[run] for run in runs], forests, shares)
            for run, loss, gradient in zip(runs, losses, weights, strict=True):
                if run in totals:
                    loss, gradient = loss + totals[run].loss, gradient + totals[run].weights
                totals[run] = Gradient(loss, gradient)
    return [totals[run] for run in range(len(adapters))]


@torch.enable_grad()
def _pass(
    model: Model, adapters: Sequence[Adapter], forests: Sequence[Forest], shares: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Each lane's loss and gradient, with every token's loss weighted by its lane's share."""
    device, counts = model.device, [len(forest.reads) for forest in forests]
    graphed = len(forests) * max(map(len, forests)) <= model.graphed_tokens
    packed = pack(forests, [forest.reads for forest in forests], device, few_shapes=graphed)
    padding = 0, len(packed.reads.picks) - sum(counts)
    targets = upload(
        np.pad(np.concatenate([forest.targets for forest in forests]), padding), device
    )
    token_shares = upload(np.pad(np.repeat(shares, counts), padding).astype(np.float32), device)
    recompute = forests[0].paths.shape[1] > model.training_tokens
    inputs = model, adapters[0].shape, stack(adapters, device), packed, targets, token_shares
    losses, gradient = model.replay(_descend, *inputs) if graphed else _descend(*inputs, recompute)
    lanes = upload(offsets_of(counts), device)
    return torch.segment_reduce(losses[: sum(counts)], "sum", offsets=lanes, unsafe=True), gradient


def _descend(
    model: Model,
    shape: Lora | Steering,
    weights: Tensor,
    packed: Packed,
    targets: Tensor,
    shares: Tensor,
    recompute: bool = False,
) -> tuple[Tensor, Tensor]:
    weights = weights.detach().requires_grad_()
    edits = edits_of(weights, shape, model.dims, model.dtype)
    hidden = model.hidden(packed.batch(), edits, recompute)
    # The output layer's gradient is taken chunk by chunk, so its logits never all exist at once.
    losses, hidden_gradients = [], []
    chunks = (tensor.split(model.logit_rows) for tensor in (hidden.detach(), targets, shares))
    for part, part_targets, part_shares in zip(*chunks, strict=True):
        logits = multiply(part, model.head.T)
        losses.append(cross_entropy(logits, part_targets, part_shares, model.logit_cap))
        hidden_gradients.append(multiply(logits, model.head))
        del logits
    return torch.cat(losses), torch.autograd.grad(hidden, weights, torch.cat(hidden_gradients))[0]
