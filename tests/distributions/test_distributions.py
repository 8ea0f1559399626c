import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from synthkit.distributions import (
    DISTRIBUTIONS,
    Weighted,
    Within,
    as_distribution,
    random_stream,
    stable_hash,
)

CONTINUOUS = [
    ({"uniform": [-3, 5]}, stats.uniform(-3, 8)),
    ({"loguniform": [0.1, 40]}, stats.loguniform(0.1, 40)),
    ({"normal": {"mean": 2, "std": 3}}, stats.norm(2, 3)),
    ({"normal": {"mean": 2, "std": 3, "min": 0, "max": 4}}, stats.truncnorm(-2 / 3, 2 / 3, 2, 3)),
    ({"normal": {"mean": 0, "std": 1, "min": 4}}, stats.truncnorm(4, np.inf)),
    ({"beta": [0.4, 2]}, stats.beta(0.4, 2)),
]
DISCRETE = [
    ({"integers": [-2, 6]}, stats.randint(-2, 7)),
    ({"poisson": {"mean": 3.5}}, stats.poisson(3.5)),
    ({"poisson": {"mean": 900}}, stats.poisson(900)),
    ({"choice": {1: 1, 4: 3, 9: 0}}, stats.rv_discrete(values=([1, 4], [0.25, 0.75]))),
    ({"choice": [4, 1, 4.0, 4]}, stats.rv_discrete(values=([1, 4], [0.25, 0.75]))),
]
FRACTIONS = (np.arange(2000) + 0.5) / 2000


def spread(written, *bounds):
    distribution = as_distribution(written)
    return np.array([distribution.at(fraction, *bounds) for fraction in FRACTIONS])


def test_every_kind_is_compared_with_scipy():
    assert {next(iter(written)) for written, _ in CONTINUOUS + DISCRETE} | {"mixture"} == set(DISTRIBUTIONS)


@pytest.mark.parametrize(("written", "reference"), CONTINUOUS + DISCRETE)
def test_quantiles_are_those_of_scipy(written, reference):
    np.testing.assert_allclose(spread(written), reference.ppf(FRACTIONS), atol=1e-7)


@pytest.mark.parametrize(("written", "reference"), CONTINUOUS)
def test_bounds_truncate_and_put_nothing_on_the_edges(written, reference):
    low, high = reference.ppf([0.3, 0.8])
    values = spread(written, low, high)
    np.testing.assert_allclose(values, reference.ppf(0.3 + 0.5 * FRACTIONS), atol=1e-7)
    assert low < values.min() and values.max() < high
    assert as_distribution(written).mass(low, high) == pytest.approx(0.5)


def test_bounded_counts_keep_their_proportions():
    expected = stats.poisson(3).pmf([2, 3, 4, 5])
    for values in (
        spread({"poisson": {"mean": 3, "min": 2, "max": 5}}),
        spread({"poisson": {"mean": 3}}, 2, 5),
    ):
        np.testing.assert_allclose(
            np.bincount(values.astype(int))[2:] / 2000, expected / expected.sum(), atol=1e-3
        )


def test_a_mixture_weighs_its_parts_by_what_the_bounds_leave():
    written = {"mixture": [{"uniform": [0, 4]}, {"normal": {"mean": 5, "std": 1}}]}

    def cdf(value):
        return (stats.uniform(0, 4).cdf(value) + stats.norm(5, 1).cdf(value)) / 2

    assert stats.kstest(spread(written), cdf).statistic < 0.002
    assert (
        stats.kstest(spread(written, 3, 6), lambda x: (cdf(x) - cdf(3)) / (cdf(6) - cdf(3))).statistic < 0.002
    )


def test_a_setting_truncates_open_tails_and_refuses_stated_ones():
    cut = Within(0, 10).check({"normal": {"mean": 1, "std": 2}})
    np.testing.assert_allclose(spread(cut), stats.truncnorm(-0.5, 4.5, 1, 2).ppf(FRACTIONS), atol=1e-7)
    with pytest.raises(ValueError, match="from 0 to 10, not -1"):
        Within(0, 10).check({"normal": {"mean": 1, "std": 2, "min": -1}})


@pytest.mark.parametrize(
    "written", [3, {"mixture": [1, {"beta": [1, 2]}]}, *(w for w, _ in CONTINUOUS + DISCRETE)]
)
def test_a_draw_takes_one_number_from_its_stream(written):
    rng = random_stream("a")
    as_distribution(written).draw(rng)
    assert rng.random() == random_stream("a").random(2)[1]


def test_deeply_nested_mixtures_are_checked_once_per_level():
    written = {"normal": {"mean": 0, "std": 1}}
    for _ in range(40):
        written = {"mixture": [written]}
    assert Within(0, 1).check(written).support == (0, 1)


def test_streams_differ_by_name_and_leave_global_state_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert len({random_stream(*name).random() for name in [(1, 23), (12, 3), ("1", "23", "")]}) == 3
    assert stable_hash(1, "a") == stable_hash("1", "a")
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_weights_share_out_the_fractions():
    weighted = Weighted({"a": 1, "never": 0, "b": 3})
    assert [weighted.pick(fraction) for fraction in (0, 0.24, 0.26, 1)] == ["a", "a", "b", "b"]


NUMBERS = st.floats() | st.integers(-5, 20) | st.floats(-10, 10)
PAIRS = st.lists(NUMBERS, min_size=2, max_size=2).map(sorted)
BOUNDS = {"min": NUMBERS, "max": NUMBERS}
WRITTEN = st.recursive(
    NUMBERS
    | st.dictionaries(
        st.sampled_from(["uniform", "integers", "loguniform", "beta", "choice"]), PAIRS, max_size=1
    )
    | st.fixed_dictionaries(
        {"normal": st.fixed_dictionaries({"mean": NUMBERS, "std": NUMBERS}, optional=BOUNDS)}
    )
    | st.fixed_dictionaries({"poisson": st.fixed_dictionaries({"mean": NUMBERS}, optional=BOUNDS)}),
    lambda parts: st.fixed_dictionaries({"mixture": st.lists(parts, max_size=3)}),
    max_leaves=3,
)


@given(st.lists(WRITTEN, min_size=8, max_size=8), st.floats(0, 1, exclude_max=True))
def test_whatever_is_accepted_draws_finite_values_within_its_support(candidates, fraction):
    for written in candidates:
        try:
            distribution = Within().check(written)
        except ValueError:
            continue
        value = distribution.at(fraction)
        assert math.isfinite(value)
        assert distribution.support[0] <= value <= distribution.support[1]
