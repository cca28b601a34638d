from hypothesis import given, settings
from hypothesis import strategies as st

from titer.engine.products import rows_in_whole_waves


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
