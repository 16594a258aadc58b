import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minirl.judge import Band, fit_band, lower_edge


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, dtype=float)))


@pytest.mark.parametrize(("middle", "gap", "spread"), [(0, 2, 1), (2, 0.4, 0.25), (-6, 5, 2)])
def test_the_band_is_where_bayes_rule_gives_40_to_60_percent_however_common_each_class_is(middle, gap, spread):
    """For two normal classes of log-odds, the true log-odds are gap / spread^2 times the distance from the middle."""
    rng = np.random.default_rng(0)
    yes, no = rng.normal(middle + gap / 2, spread, 5000), rng.normal(middle - gap / 2, spread, 20000)
    band, half = fit_band(list(sigmoid(yes)), list(sigmoid(no))), math.log(1.5) * spread**2 / gap
    edges = [math.log(p / (1 - p)) for p in (band.floor, band.threshold)]
    assert edges == pytest.approx([middle - half, middle + half], abs=0.05 * spread)


def test_a_ruling_is_no_below_the_floor_yes_from_the_threshold_and_else_a_tie():
    assert [Band(0.3, 0.7).read(p) for p in (0.29, 0.3, 0.69, 0.7, None)] == [False, None, None, True, None]


@pytest.mark.parametrize(("yes", "no"), [([], [0.1]), ([0.9] * 9, [0.9] * 4), ([0.1, 0.3], [0.2, 0.8])])
def test_nothing_is_fitted_unless_a_higher_ruling_speaks_for_yes(yes, no):
    assert fit_band(yes, no) is None


rulings = st.lists(st.floats(0, 1) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=12)


@settings(max_examples=60)
@given(rulings, rulings)
def test_any_band_is_in_order_and_takes_a_flat_0_or_1_at_its_word(yes, no):
    band = fit_band(yes, no) or Band(0.5, 0.5)
    assert 0 < band.floor <= band.threshold < 1 and (band.read(0.0), band.read(1.0)) == (False, True)


def test_classes_that_are_apart_only_in_the_fifth_decimal_are_told_apart():
    band = fit_band([0.99999] * 20, [0.9999] * 20)
    assert (band.read(0.9999), band.read(0.99999)) == (False, True)


def test_the_lower_edge_has_at_most_that_share_below_it():
    values = [(n + 1) / 103 for n in range(101)]
    assert sum(value < lower_edge(values, 0.05) for value in values) == 5
