from unittest import mock

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from titer.engine.products import multiply, rows_in_whole_waves


def test_only_a_thin_last_wave_goes_apart():
    # 14 tiles across and 56 down are 784 of the 792 places in six waves of 132.
    assert rows_in_whole_waves(7360, 3584, 132) == 7168
    assert rows_in_whole_waves(7168, 3584, 132) == 7168
    assert rows_in_whole_waves(8384, 3584, 132) == 8384
    assert rows_in_whole_waves(7360, 37888, 132) == 7360


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 70_000), st.integers(2048, 160_000), st.integers(7, 160))
def test_a_cut_leaves_under_a_wave_and_never_nothing(rows, width, processors):
    whole = rows_in_whole_waves(rows, width, processors)
    assert 0 < whole <= rows
    assert (rows - whole) * width < processors * 128 * 256


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 9), st.integers(1, 100).map(lambda n: 63 * n), st.integers(1, 6))
@example(5, 49152, 2)
def test_a_product_in_blocks_is_the_whole_product(rows, width, threads):
    torch.manual_seed(0)
    x, weight = torch.randn(rows, 24), torch.randn(width, 24).T
    with mock.patch("torch.get_num_threads", return_value=threads):
        torch.testing.assert_close(multiply(x, weight), x @ weight)
