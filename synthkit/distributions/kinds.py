"""The distributions that a recipe can name, besides `uniform`."""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from itertools import accumulate
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import Field, field_validator, model_validator

from synthkit.distributions.base import Distribution, Value
from synthkit.distributions.streams import Weighted
from synthkit.settings import Ordered, Positive, Settings, Weights

_Exact = Annotated[int, Field(ge=-(10**15), le=10**15)]
"""A whole number that a float holds exactly."""


class Integers(Distribution):
    """A whole number from low to high, both included, all equally likely.

    Example:
        >>> sk.distributions.Integers(integers=(1, 9)).at(0.5)
        5
    """

    gapless = False
    whole_numbers: ClassVar[bool] = True
    integers: Annotated[tuple[_Exact, _Exact], Ordered]
    """`(low, high)`."""

    @property
    def support(self) -> tuple[float, float]:
        return self.integers

    def cdf(self, value: float) -> float:
        low, high = self.integers
        return (math.floor(value) - low + 1) / (high - low + 1)

    def quantile(self, probability: float) -> float:
        low, high = self.integers
        return low + math.floor(probability * (high - low + 1))


class LogUniform(Distribution):
    """Any value from low to high, such that every octave is equally likely.

    Example:
        >>> sk.distributions.LogUniform(loguniform=(100, 400)).at(0.5)
        200.0
    """

    loguniform: Annotated[tuple[Positive, Positive], Ordered]
    """`(low, high)`, both above 0."""

    @property
    def support(self) -> tuple[float, float]:
        return self.loguniform

    def cdf(self, value: float) -> float:
        low, high = self.loguniform
        return math.log(value / low) / math.log(high / low)

    def quantile(self, probability: float) -> float:
        low, high = self.loguniform
        return low * math.pow(high / low, probability)


class Bounds(Settings):
    min: float | None = None
    """The lowest value that can be drawn. By default, the setting's own limit."""
    max: float | None = None
    """The highest value that can be drawn. By default, the setting's own limit."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        low, high = self.range
        if low > high:
            raise ValueError(f"the range from min {low:g} to max {high:g} must go from low to high")
        return self

    @property
    def range(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    def defaulting_to(self, low: float, high: float) -> Self:
        limits = {name: limit for name, limit in (("min", low), ("max", high)) if math.isfinite(limit)}
        return self.model_validate(limits | self.model_dump(exclude_none=True))


class NormalShape(Bounds):
    mean: float
    """The mean before truncation."""
    std: Positive
    """The standard deviation before truncation."""

    def cdf(self, value: float) -> float:
        return math.erfc((self.mean - value) / (self.std * math.sqrt(2))) / 2

    @model_validator(mode="after")
    def _holds_probability(self) -> Self:
        low, high = self.range
        if self.cdf(high) - self.cdf(low) < 1e-9:
            raise ValueError(f"a normal of mean {self.mean:g} never falls between {low:g} and {high:g}")
        return self


class Normal(Distribution):
    """A normal distribution. It is truncated at `min` and `max`, or else at the setting's own limits.

    Example:
        >>> sk.distributions.Normal(normal={"mean": 5, "std": 2, "min": 0, "max": 10}).at(0.5)
        5.0
    """

    normal: NormalShape
    """A mapping with `mean` and `std`, and optionally `min` and `max`."""

    @cached_property
    def support(self) -> tuple[float, float]:
        return self.normal.range

    @cached_property
    def _kept(self) -> tuple[float, float]:
        below, up_to = map(self.normal.cdf, self.support)
        return below, up_to - below

    def with_tails_cut(self, low: float, high: float) -> Self:
        return type(self)(normal=self.normal.defaulting_to(low, high))

    def cdf(self, value: float) -> float:
        below, kept = self._kept
        return (self.normal.cdf(value) - below) / kept

    def quantile(self, probability: float) -> float:
        below, kept = self._kept
        inside = min(max(below + probability * kept, 1e-300), math.nextafter(1, 0))
        return NormalDist(self.normal.mean, self.normal.std).inv_cdf(inside)


class Beta(Distribution):
    """A value from 0 to 1, from a beta distribution with the parameters `[a, b]`.

    Example:
        >>> sk.distributions.Beta(beta=(2, 2)).at(0.5)
        0.5
    """

    support: ClassVar[tuple[float, float]] = (0.0, 1.0)
    beta: tuple[Positive, Positive]
    """`(a, b)`, both above 0. The mean is `a / (a + b)`."""

    def cdf(self, value: float) -> float:
        from scipy.special import betainc

        return float(betainc(*self.beta, value))

    def quantile(self, probability: float) -> float:
        return _beta_quantile()(*self.beta, float(probability))


@cache
def _beta_quantile() -> Callable[[float, float, float], float]:
    """SciPy's version for single numbers, which takes half the time. Mixup draws one for each item of a batch."""
    from scipy.special.cython_special import betaincinv

    return cast(Callable[[float, float, float], float], betaincinv)


class _Discrete(Distribution):
    gapless = False

    @abstractmethod
    def _weights(self) -> dict[float, float]: ...

    @cached_property
    def _table(self) -> tuple[list[float], list[float]]:
        """The values in order, and the probability of each or less."""
        weights = {value: weight for value, weight in sorted(self._weights().items()) if weight > 0}
        sums = list(accumulate(weights.values()))
        return list(weights), [part / sums[-1] for part in sums]

    @cached_property
    def support(self) -> tuple[float, float]:
        return self._table[0][0], self._table[0][-1]

    @property
    def whole_numbers(self) -> bool:
        return all(float(value).is_integer() for value in self._table[0])

    def cdf(self, value: float) -> float:
        values, probabilities = self._table
        return probabilities[at - 1] if (at := bisect_right(values, value)) else 0.0

    def quantile(self, probability: float) -> float:
        values, probabilities = self._table
        return values[bisect_right(probabilities, probability)]


class Choice(_Discrete):
    """One of a list of values, or of a mapping from values to weights.

    Example:
        >>> sk.distributions.Choice(choice={-2: 1, 2: 3}).mass(2, 2)
        0.75
    """

    choice: Weights[float]
    """A list of values, or a mapping from values to weights."""

    @field_validator("choice", mode="before")
    @classmethod
    def _count_equal_numbers_together(cls, value: Any) -> Any:
        """Weights go by the text of an entry, in which 1 and 1.0 differ."""
        if isinstance(value, list) and all(
            isinstance(item, int | float) and abs(item) < 1e300 for item in value
        ):
            return Counter(map(float, value))
        return value

    def _weights(self) -> dict[float, float]:
        return self.choice


class PoissonShape(Bounds):
    mean: Annotated[float, Field(ge=1e-6, le=1e6)]
    """The mean before truncation."""

    def counts(self) -> range:
        """Those within the bounds that have a probability worth drawing."""
        reach = 8 * math.sqrt(self.mean) + 12
        low, high = self.range
        return range(math.ceil(max(low, self.mean - reach, 0)), math.floor(min(high, self.mean + reach)) + 1)

    @model_validator(mode="after")
    def _holds_probability(self) -> Self:
        if not self.counts():
            raise ValueError(f"a Poisson count of mean {self.mean:g} never falls within {list(self.range)}")
        return self


class Poisson(_Discrete):
    """A whole number from a Poisson distribution, truncated at `min` and `max`.

    Example:
        >>> sk.distributions.Poisson(poisson={"mean": 3, "min": 1, "max": 8}).support
        (1, 8)
    """

    whole_numbers: ClassVar[bool] = True
    poisson: PoissonShape
    """A mapping with `mean`, and optionally `min` and `max`."""

    def with_tails_cut(self, low: float, high: float) -> Self:
        return type(self)(poisson=self.poisson.defaulting_to(low, high))

    def _weights(self) -> dict[float, float]:
        mean = self.poisson.mean
        return {k: math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in self.poisson.counts()}


class Mixture(Distribution):
    """One of a list of distributions, all equally likely. List one twice to double its share.

    Example:
        >>> sk.distributions.Mixture(mixture=[0, (1, 2)]).mass(1, 1.5)
        0.25
    """

    gapless = False
    mixture: Annotated[tuple[Value, ...], Field(min_length=1)]
    """Numbers or distributions."""

    @cached_property
    def support(self) -> tuple[float, float]:
        return min(part.support[0] for part in self.mixture), max(part.support[1] for part in self.mixture)

    @property
    def whole_numbers(self) -> bool:
        return all(part.whole_numbers for part in self.mixture)

    def with_tails_cut(self, low: float, high: float) -> Self:
        # Validating the parts again would double the work at each level of nesting.
        parts = tuple(part.with_tails_cut(low, high) for part in self.mixture)
        return self.model_copy(update={"mixture": parts})

    def cdf(self, value: float) -> float:
        return self.mass(-math.inf, value)

    def mass(self, low: float, high: float) -> float:
        return sum(part.mass(low, high) for part in self.mixture) / len(self.mixture)

    def at(self, fraction: float, low: float = -math.inf, high: float = math.inf) -> float:
        part, rest = Weighted((part, part.mass(low, high)) for part in self.mixture).pick_with_rest(fraction)
        return part.at(rest, low, high)

    def quantile(self, probability: float) -> float:
        # Not in order of value, but distributed rightly, which is all that a draw needs.
        return self.at(probability)
