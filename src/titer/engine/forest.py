"""A batch as a forest: rows that begin alike share their first tokens."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from titer.engine.rows import Rows, offsets_of, ranges


@dataclass(frozen=True)
class Forest:
    """Nodes in depth-first order, so node j is visible to node i exactly if j <= i < ends[j]."""

    tokens: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    # For each loss token: the node that predicts it, its id, and its place among all loss tokens.
    reads: np.ndarray
    targets: np.ndarray
    places: np.ndarray
    # For each row: its index in the given rows, and its node at each position.
    rows: np.ndarray
    paths: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)


def plant(rows: Rows, budget: int, pieces: int = 1) -> list[Forest]:
    """At least `pieces` even forests of about `budget` nodes or fewer. No row is cut.

    Tokens from a row's last loss token on predict nothing, and are left out.
    """
    counts = rows.loss_counts
    if not counts.all():
        raise ValueError(f"row {counts.argmin()} has no token with loss")
    labelled, first_label = np.flatnonzero(rows.loss), offsets_of(counts)
    starts = rows.offsets[:-1]
    lengths = labelled[first_label[1:] - 1] - starts
    columns = np.arange(lengths.max())

    # Big-endian, so that comparing bytes sorts by token. Zero is padding.
    grid = np.zeros((len(rows), len(columns)), ">u4")
    grid[columns < lengths[:, None]] = rows.tokens[ranges(starts, lengths)] + 1
    order = np.argsort(grid.view(f"V{grid.strides[0]}")[:, 0], kind="stable")
    grid, lengths = grid[order].astype(np.int64), lengths[order]
    alike = np.logical_and.accumulate(grid[1:] == grid[:-1], axis=1).sum(axis=1)
    shared = np.minimum(np.concatenate([[0], alike]), lengths)

    nodes_so_far = np.cumsum(lengths - shared)
    pieces = max(pieces, -(-nodes_so_far[-1] // budget))
    cuts = np.searchsorted(nodes_so_far, np.linspace(0, nodes_so_far[-1], pieces + 1), "right")
    forests = []
    for start, stop in pairwise(np.unique([0, *cuts])):
        shared[start] = 0
        members = order[start:stop]
        tokens, positions, ends, paths = _grow(
            grid[start:stop], shared[start:stop], lengths[start:stop]
        )
        places = ranges(first_label[members], counts[members])
        member = np.repeat(np.arange(len(members)), counts[members])
        reads = paths[member, labelled[places] - starts[members][member] - 1]
        targets = rows.tokens[labelled[places]].astype(np.int64)
        forests.append(Forest(tokens, positions, ends, reads, targets, places, members, paths))
    return forests


def _grow(grid: np.ndarray, shared: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
    """Tokens, positions, subtree ends and row paths of sorted rows."""
    columns = np.arange(lengths.max())
    branches = columns >= shared[:, None]
    new = branches & (columns < lengths[:, None])
    first_node = offsets_of(lengths - shared)
    own_nodes = (first_node[:-1] - shared)[:, None] + columns
    paths = np.maximum.accumulate(np.where(new, own_nodes, 0), axis=0)
    # A subtree ends where the next row that does not pass through its root begins.
    leaving = np.full(new.shape, first_node[-1])
    leaving[:-1] = np.where(branches[1:], first_node[1:-1, None], first_node[-1])
    ends = np.minimum.accumulate(leaving[::-1], axis=0)[::-1]
    return grid[:, : len(columns)][new] - 1, np.nonzero(new)[1], ends[new], paths
