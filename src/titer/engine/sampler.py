"""Sampling. Samples of one prompt share a path until they differ, and the batch is kept full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from titer.engine.adapters import Adapter
from titer.engine.cache import Cache
from titer.engine.device import upload
from titer.engine.draws import Constraint, draw, streams_of, uniforms
from titer.engine.model import Model
from titer.engine.repeats import run_ahead
from titer.engine.rows import offsets_of

CPU_SAMPLES = 512
# Slots set aside for a sample when it starts. One that needs more may be restarted later.
EXPECTED_TOKENS = 48
# Steps between looks for greedy answers that repeat themselves.
REPEATS_EVERY = 8


@dataclass(frozen=True)
class Request:
    adapter: Adapter | None
    prompts: Sequence[Sequence[int]]
    # How many samples: of every prompt, or of each.
    samples: int | Sequence[int] = 1
    seed: int = 0


@dataclass(frozen=True)
class Decoding:
    """The whole sampling distribution: there is no top-k, top-p or penalty. 0 is greedy."""

    max_tokens: int
    stops: Sequence[int]
    temperature: float = 1.0
    constraint: Constraint | None = None


@dataclass(frozen=True)
class Replies:
    """A request's samples, prompt by prompt, without their stop tokens."""

    tokens: list[list[int]]
    # False where the reply was cut at max_tokens.
    ended: np.ndarray


@torch.no_grad()
def sample(
    model: Model,
    requests: Sequence[Request],
    decoding: Decoding,
    on_finished: Callable[[int], None] = lambda samples: None,
) -> list[Replies]:
    replies: dict[int, Replies] = {}
    for group in model.sharing([request.adapter for request in requests]):
        sampler = _Sampler(model, [requests[index] for index in group], decoding)
        replies.update(zip(group, sampler.run(on_finished), strict=True))
        del sampler
        if model.on_gpu:
            # Left with the allocator, the cache's one huge block would be cut up and pinned.
            torch.cuda.empty_cache()
    return [replies[index] for index in range(len(requests))]


class _Sampler:
    def __init__(self, model: Model, requests: Sequence[Request], decoding: Decoding):
        self.model, self.decoding = model, decoding
        counts = [np.broadcast_to(request.samples, len(request.prompts)) for request in requests]
        self.request_offsets = offsets_of([count.sum() for count in counts])

        self.prompts = [prompt for request in requests for prompt in request.prompts]
        self.prompt_lengths = np.array([len(prompt) for prompt in self.prompts])
        self.prompt_adapters = np.repeat(np.arange(len(requests)), [len(c) for c in counts])
        if requests[0].adapter is None:
            self.prompt_adapters[:] = 0

        # For every sample.
        self.prompt_of = np.repeat(np.arange(len(self.prompts)), np.concatenate(counts))
        self.streams = np.concatenate([
            streams_of(request.seed, request.prompts, count)
            for request, count in zip(requests, counts, strict=True)
        ])  # fmt: skip
        self.lengths = np.zeros(len(self.streams), np.int64)
        self.ended = np.zeros(len(self.streams), bool)
        self.written: list[np.ndarray] = []
        self.waiting = np.arange(len(self.streams))

        # For the samples in flight, oldest first; then for their paths.
        self.flying, self.path_of, self.states, self.made = np.zeros((4, 0), np.int64)

        self.limit = min(model.inference_tokens if model.on_gpu else CPU_SAMPLES, len(self.streams))
        self.refill_at, self.expected = 0, EXPECTED_TOKENS
        edits = model.edits([request.adapter for request in requests])
        self.cache = Cache(
            model, edits, self.limit, self.prompt_lengths.max() + decoding.max_tokens
        )

    def run(self, on_finished: Callable[[int], None]) -> list[Replies]:
        greedy = self.decoding.temperature == 0 and not self.decoding.constraint
        steps = 0
        while len(self.waiting) or len(self.flying):
            if len(self.waiting) and len(self.flying) <= self.refill_at:
                self._admit()
            on_finished(self._step())
            steps += 1
            if greedy and steps % REPEATS_EVERY == 0 and len(self.flying):
                # The last token is left to a step, which ends the sample.
                room = self.decoding.max_tokens - 1 - self.made
                for tokens in run_ahead(self.cache, self.made, room):
                    self._write(tokens, self.made)
        return self._replies()

    def _admit(self) -> None:
        expected = min(self.decoding.max_tokens, self.expected)
        room = self.cache.collect() - expected * len(self.made)
        candidates = self.waiting[: self.limit - len(self.flying)]
        prompts = self.prompt_of[candidates]
        starts_prompt = np.diff(prompts, prepend=-1) != 0
        needs = np.cumsum(expected + starts_prompt * self.prompt_lengths[prompts])
        count = max(int((needs <= room).sum()), 0 if len(self.flying) else 1)
        if count:
            new = prompts[:count][starts_prompt[:count]]
            paths = len(self.made) + np.cumsum(starts_prompt[:count]) - 1
            self.cache.add(self.prompt_adapters[new], [self.prompts[prompt] for prompt in new])
            self.flying = np.concatenate([self.flying, candidates[:count]])
            self.path_of = np.concatenate([self.path_of, paths])
            self.states, self.made = np.pad([self.states, self.made], ((0, 0), (0, len(new))))
            self.waiting = self.waiting[count:]
        self.refill_at = len(self.flying) * 3 // 4

    def _step(self) -> int:
        """Give every sample in flight its next tokens. Returns how many finished."""
        columns = len(self.model.head)
        forks, self.path_of = np.unique(self.path_of * columns + self._draw(), return_inverse=True)
        parents, chosen = np.divmod(forks, columns)
        made = self.made[parents]
        tokens, self.states = self._with_forced(chosen, self.states[parents], made)
        self._write(tokens, made)
        ended = np.isin(tokens, self.decoding.stops).sum(axis=1) > 0
        self.lengths[self.flying] = (self.made - ended)[self.path_of]
        self.ended[self.flying] = ended[self.path_of]

        goes_on = ~(ended | (self.made >= self.decoding.max_tokens))[self.path_of]
        kept = self._keep(goes_on)
        self.cache.select(parents[kept])
        tokens = tokens[kept]
        while (needed := (tokens >= 0).sum()) > len(
            self.cache.free
        ) and needed > self.cache.collect():
            # The cache is full. The newest samples start again later, from the same streams.
            older = np.arange(len(self.flying)) < max(len(self.flying) * 3 // 4, 1)
            self.waiting = np.concatenate([self.flying[~older], self.waiting])
            # Replies run long here, so fewer are let in from now on.
            self.expected = max(self.expected, 2 * int(self.made.mean()))
            kept = self._keep(older)
            self.cache.select(kept)
            tokens, self.refill_at = tokens[kept], len(self.flying) * 3 // 4
        if len(tokens):
            self.cache.extend(tokens)
        return int((~goes_on).sum())

    def _write(self, tokens: np.ndarray, made: np.ndarray) -> None:
        """Note each path's tokens, padded with -1, after the `made` that it had."""
        own_tokens = tokens[self.path_of]
        samples, offsets = np.nonzero(own_tokens >= 0)
        positions = made[self.path_of[samples]] + offsets
        written = [self.flying[samples], positions, own_tokens[samples, offsets]]
        self.written.append(np.array(written, np.int32))
        self.made = made + (tokens >= 0).sum(axis=1)

    def _keep(self, samples: np.ndarray) -> np.ndarray:
        """Keep the marked samples in flight. Returns the paths that they are on."""
        self.flying = self.flying[samples]
        paths, self.path_of = np.unique(self.path_of[samples], return_inverse=True)
        self.states, self.made = self.states[paths], self.made[paths]
        return paths

    def _draw(self) -> np.ndarray:
        """Each sample's next token, or its index in the vocabulary of a constraint."""
        model, constraint = self.model, self.decoding.constraint
        order = np.argsort(self.path_of, kind="stable")
        paths = self.path_of[order]
        uniform = upload(uniforms(self.streams[self.flying[order]], self.made[paths]), model.device)
        vocabulary = upload(constraint.vocabulary, model.device) if constraint else None
        step = len(self.made) if constraint else model.logit_rows
        drawn = []
        for start in range(0, len(self.made), step):
            logits = model.logits(self.cache.hidden[start : start + step], vocabulary)
            if constraint:
                forbidden = upload(constraint.moves < 0, model.device)
                logits.masked_fill_(forbidden[upload(self.states, model.device)], -torch.inf)
            first, last = np.searchsorted(paths, [start, start + step])
            rows = upload(paths[first:last] - start, model.device)
            drawn.append(draw(logits, rows, uniform[first:last], self.decoding.temperature))
        chosen = np.empty_like(order)
        chosen[order] = torch.cat(drawn).cpu().numpy()
        return chosen

    def _with_forced(
        self, chosen: np.ndarray, states: np.ndarray, made: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each path's chosen token and those that must follow, padded with -1; and its state."""
        constraint = self.decoding.constraint
        if not constraint:
            return chosen[:, None], states
        allowed = constraint.moves >= 0
        only_choice = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), -1)
        columns = []
        while (active := chosen >= 0).any():
            columns.append(np.where(active, constraint.vocabulary[chosen], -1))
            states = np.where(active, constraint.moves[states, chosen], states)
            active &= ~np.isin(columns[-1], self.decoding.stops)
            active &= made + len(columns) < self.decoding.max_tokens
            chosen = np.where(active, only_choice[states], -1)
        return np.stack(columns, axis=1), states

    def _replies(self) -> list[Replies]:
        offsets = offsets_of(self.lengths)
        flat = np.empty(offsets[-1], np.int32)
        # In order, so that a restarted sample's last attempt is the one that stays.
        for samples, positions, tokens in self.written:
            inside = positions < self.lengths[samples]
            flat[(offsets[samples] + positions)[inside]] = tokens[inside]
        listed = flat.tolist()
        replies = [listed[start:stop] for start, stop in pairwise(offsets.tolist())]
        return [
            Replies(replies[start:stop], self.ended[start:stop])
            for start, stop in pairwise(self.request_offsets)
        ]
