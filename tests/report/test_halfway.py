import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titer.report.halfway import find_titer
from titer.report.stats import t_interval, wilson

DOSES = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 256])


def titer(*seeds, fading=False, doses=None):
    curves = pd.concat(
        pd.DataFrame({"seed": seed, "dose": doses or DOSES[: len(values)], "value": values})
        for seed, values in enumerate(seeds)
    )
    return find_titer(curves.assign(step=curves.dose * 10), "value", 0.05, fading=fading)


def test_known_intervals():
    assert wilson(222, 600) == pytest.approx((0.3323, 0.4093), abs=1e-4)
    assert t_interval([1, 2, math.nan, 3]) == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    for without_spread in [0.3], [0.3, 0.1 + 0.2]:
        assert t_interval(without_spread) == pytest.approx((0.3, math.nan, math.nan), nan_ok=True)


def test_the_crossing_is_interpolated_on_a_log_axis():
    found = titer([0, 0.1, 0.3, 0.5, 0.8])
    assert found.at["dose"].mean == pytest.approx(math.sqrt(8))
    assert found.at["step"].mean == pytest.approx(10 * math.sqrt(8))
    assert math.isnan(found.at["dose"].low)
    assert "in one seed between dose 2 and 4" in str(found)


def test_a_jump_between_two_doses_is_not_pinned_down_by_agreeing_seeds():
    found = titer([1, 1, 0], [1, 1, 0], fading=True, doses=[0, 1, 100])
    assert found.at["dose"] == pytest.approx((10, 1, 100))


@pytest.mark.parametrize(
    ("seeds", "more", "reason"),
    [
        ([[0, 0.1, 0.8], [0, 0.5, 0.8]], {}, "seed 1 was already past half-way"),
        ([[1, 0.8, 0.1], [1, 0.8, 0.6]], {"fading": True}, "seed 1 was not yet half-way"),
        ([[1, 0.4, 0.1]], {"fading": True}, "already past half-way"),
        ([[0, 0.01, 0.04]], {}, "no clear effect"),
        ([[0, 0.01, 0.1], [0, 0.01, 0.9]], {}, "no clear effect"),
        ([[0.04, 0.03, 0]], {"fading": True}, "no clear effect"),
        ([[1, 0.8, 0.1]], {"fading": True, "doses": [1, 2, 3]}, "starting level"),
        ([[1]], {"fading": True}, "no measurement after"),
    ],
)
def test_refusals(seeds, more, reason):
    found = titer(*seeds, **more)
    assert reason in found.refused
    assert not found.at


@pytest.mark.parametrize(
    ("steepness", "spread", "fading"), [(2, 0.3, False), (2, 0.05, True), (12, 0.05, False)]
)
def test_the_interval_covers_the_truth(steepness, spread, fading):
    rng, trials, covered = np.random.default_rng(0), 80, 0
    for _ in range(trials):
        truth = rng.uniform(8, 16)
        halves = truth * np.exp(rng.normal(0, spread, (4, 1)))
        arrived = DOSES**1.0 / halves
        arrived = arrived**steepness / (1 + arrived**steepness)
        sampled = rng.binomial(500, 0.7 * (1 - arrived if fading else arrived)) / 500
        _, low, high = titer(*sampled, fading=fading).at["dose"]
        covered += low <= truth <= high
    assert covered >= 0.9 * trials


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.floats(-0.2, 1), min_size=5, max_size=5), min_size=1, max_size=3),
    st.booleans(),
)
def test_any_curve_is_refused_or_gives_a_point_inside_its_doses(seeds, fading):
    found = titer(*([float(fading), *values, float(not fading)] for values in seeds), fading=fading)
    if not found.refused:
        low, high = found.between["dose"]
        assert 0.999 <= low <= found.at["dose"].mean * 1.001 <= high * 1.002 <= 33
