"""Distributions over ranges of numbers."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, Self

from pydantic import model_validator

from synthkit.distributions.base import Distribution
from synthkit.settings import Ordered, Positive, Settings


class Uniform(Distribution):
    """Any value from low to high, all equally likely."""

    uniform: Annotated[tuple[float, float], Ordered]

    @property
    def support(self) -> tuple[float, float]:
        return self.uniform

    def cdf(self, value: float) -> float:
        low, high = self.uniform
        return (value - low) / (high - low)

    def quantile(self, probability: float) -> float:
        low, high = self.uniform
        return low + probability * (high - low)


class LogUniform(Distribution):
    """From low to high, with every octave equally likely."""

    loguniform: Annotated[tuple[Positive, Positive], Ordered]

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
    """Truncates the distribution below. By default the setting's own limit."""
    max: float | None = None
    """Truncates the distribution above. By default the setting's own limit."""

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
    """The centre."""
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
    """A bell curve, truncated at `min` and `max` or else at the setting's own limits."""

    normal: NormalShape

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
    """From 0 to 1, shaped by `[a, b]`."""

    beta: tuple[Positive, Positive]

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def cdf(self, value: float) -> float:
        from scipy.special import betainc

        return float(betainc(*self.beta, value))

    def quantile(self, probability: float) -> float:
        from scipy.special import betaincinv

        return float(betaincinv(*self.beta, probability))
