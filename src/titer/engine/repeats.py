"""Greedy answers that repeat themselves: the repetition is drafted, and checked in one pass.

Only drafted tokens that the model would have chosen itself are kept, so answers are unchanged.
"""

from collections.abc import Iterator

import numpy as np
import torch

from titer.engine.cache import Cache
from titer.engine.device import upload
from titer.engine.rows import offsets_of

# An answer repeats once its last SPAN tokens are those of one period before.
SPAN, LONGEST_PERIOD = 12, 48
FIRST_DRAFT, GROWTH = 16, 4


def run_ahead(cache: Cache, made: np.ndarray, room: np.ndarray) -> Iterator[np.ndarray]:
    """Extends each repeating path by up to its `room`. Yields the tokens added, padded with -1."""
    recent = cache.last_tokens(made, SPAN + LONGEST_PERIOD)
    periods, added, size = _periods(recent), np.zeros_like(made), FIRST_DRAFT
    while (drafting := (periods > 0) & (added < room)).any():
        size = min(size, min(len(cache.free), cache.model.inference_tokens) // drafting.sum())
        if size < 2:
            return
        columns = np.arange(size)
        phases = (added[:, None] + columns) % np.maximum(periods, 1)[:, None]
        cycled = np.take_along_axis(recent, phases - periods[:, None], axis=1)
        drafts = np.where(drafting[:, None] & (columns < (room - added)[:, None]), cycled, -1)
        agreed = _feed_agreed(cache, drafts)
        yield np.where(columns < agreed[:, None], drafts, -1)
        periods, added, size = periods * (agreed == size), added + agreed, size * GROWTH


def _periods(recent: np.ndarray) -> np.ndarray:
    """The shortest period of each row's end, or 0."""
    spans = np.lib.stride_tricks.sliding_window_view(recent, SPAN, axis=1)[:, ::-1]
    repeats = ((spans[:, 1:] == spans[:, :1]) & (spans[:, 1:] >= 0)).all(axis=2)
    return np.where(repeats.any(axis=1), repeats.argmax(axis=1) + 1, 0)


def _feed_agreed(cache: Cache, drafts: np.ndarray) -> np.ndarray:
    """Keeps each draft up to where the model would go another way. Returns how far that is."""
    model, drafted = cache.model, drafts >= 0
    counts = drafted.sum(axis=1)
    hidden = torch.cat([cache.hidden, cache.feed(drafts)])
    # Column i: the row of `hidden` that follows i drafted tokens.
    after = len(drafts) + offsets_of(counts)[:-1, None] + np.arange(-1, drafts.shape[1])
    after[:, 0] = np.arange(len(drafts))
    choosing = hidden[upload(after[:, :-1][drafted], model.device)]
    chosen = torch.cat([model.logits(part).argmax(1) for part in choosing.split(model.logit_rows)])
    right = np.zeros_like(drafted)
    right[drafted] = chosen.cpu().numpy() == drafts[drafted]
    agreed = np.logical_and.accumulate(right, axis=1).sum(axis=1)
    cache.lengths = cache.lengths - counts + agreed
    cache.hidden = hidden[upload(after[np.arange(len(drafts)), agreed], model.device)]
    return agreed
