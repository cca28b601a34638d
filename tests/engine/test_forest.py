import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from titer.engine.forest import plant
from titer.engine.rows import Rows

pieces_of_rows = st.lists(st.integers(0, 2), min_size=1, max_size=6)
row_lists = st.lists(st.tuples(pieces_of_rows, pieces_of_rows), min_size=1, max_size=12)


def rows_of(pairs):
    return Rows.replies(*zip(*pairs, strict=True))


def seen_from(forest, node):
    return [forest.tokens[j] for j in range(node + 1) if node < forest.ends[j]]


@given(row_lists, st.integers(1, 60), st.integers(1, 3))
def test_each_loss_token_is_predicted_once_from_its_own_past(pairs, budget, pieces):
    expected = [
        (prompt + reply[:place], token)
        for prompt, reply in pairs
        for place, token in enumerate(reply)
    ]
    found = {}
    for forest in plant(rows_of(pairs), budget, pieces):
        for node, target, place in zip(forest.reads, forest.targets, forest.places, strict=True):
            assert place not in found
            found[place] = seen_from(forest, node), target
            assert forest.positions[node] == len(found[place][0]) - 1
    assert found == dict(enumerate(expected))


@given(row_lists)
def test_each_distinct_prefix_is_one_node(pairs):
    inputs = [tuple(prompt + reply[:-1]) for prompt, reply in pairs]
    prefixes = {row[:length] for row in inputs for length in range(1, len(row) + 1)}
    [forest] = plant(rows_of(pairs), 10**6)
    assert len(forest) == len(prefixes)


@given(row_lists, st.data())
def test_taken_rows_are_the_rows_asked_for(pairs, data):
    rows = rows_of(pairs)
    indices = data.draw(st.lists(st.integers(0, len(pairs) - 1), min_size=1))
    taken = rows.take(np.array(indices))
    assert [taken.row(i) for i in range(len(taken))] == [rows.row(i) for i in indices]
