"""The list of distributions, and the type of a setting that takes any of them."""

import math
import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field
from pydantic_core import CoreSchema, core_schema

from synthkit.distributions.base import Constant, Distribution
from synthkit.distributions.continuous import Beta, LogUniform, Normal, Uniform
from synthkit.distributions.discrete import Choice, Integers, Poisson
from synthkit.distributions.streams import Weighted
from synthkit.errors import unknown
from synthkit.settings import BadKeyError


def as_distribution(value: Any) -> Distribution:
    """From a number, a recipe's mapping or, in Python, a `(low, high)` tuple."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool):
        if not (isinstance(value, int) or math.isfinite(value)) or abs(int(value)) > 1e300:
            raise ValueError(f"must be a finite number, not {value}")
        return Constant(value=float(value))
    if isinstance(value, tuple):
        return Uniform.model_validate({"uniform": value})
    if isinstance(value, dict) and len(value) == 1:
        (kind,) = value
        if kind not in KINDS:
            raise BadKeyError(kind, unknown("distribution", kind, KINDS))
        return KINDS[kind].model_validate(value)
    if isinstance(value, list):
        shown = reprlib.repr(list(value))
        raise ValueError(f"a list is ambiguous; write {{uniform: {shown}}} or {{choice: {shown}}}")
    raise ValueError(f"must be a number, or one distribution such as {{uniform: [0, 1]}}, not {value!r:.60}")


@dataclass(frozen=True)
class Within:
    """Makes `Annotated[Distribution, Within(...)]` a setting whose every draw lies in a range."""

    low: float = -math.inf
    high: float = math.inf
    whole_numbers: bool = False

    def check(self, value: Any) -> Distribution:
        distribution = as_distribution(value).with_tails_cut(self.low, self.high)
        least, greatest = distribution.support
        if least < self.low or greatest > self.high:
            culprit = least if least < self.low else greatest
            limits = (
                f"from {self.low:g} to {self.high:g}" if self.high < math.inf else f"at least {self.low:g}"
            )
            raise ValueError(f"must be {limits}, not {culprit:g}")
        if self.whole_numbers and not distribution.whole_numbers:
            raise ValueError("must be a whole number, or a distribution of them such as {integers: [1, 9]}")
        return distribution

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        as_written = core_schema.plain_serializer_function_ser_schema(
            lambda value: value.model_dump(mode="json", exclude_none=True)
        )
        return core_schema.no_info_plain_validator_function(self.check, serialization=as_written)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        limits = {"minimum": self.low, "maximum": self.high}
        finite = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
        return {"x-ref": "Value"} | finite | ({"multipleOf": 1} if self.whole_numbers else {})


Value = Annotated[Distribution, Within()]
"""A setting that takes any number or distribution."""


class Mixture(Distribution):
    """One of a list of distributions, all equally likely. List one twice to double its share."""

    gapless: ClassVar[bool] = False
    mixture: Annotated[tuple[Value, ...], Field(min_length=1)]

    @cached_property
    def support(self) -> tuple[float, float]:
        return min(part.support[0] for part in self.mixture), max(part.support[1] for part in self.mixture)

    @property
    def whole_numbers(self) -> bool:
        return all(part.whole_numbers for part in self.mixture)

    def with_tails_cut(self, low: float, high: float) -> Self:
        # Validating the parts again would double the work at each level of nesting.
        return self.model_copy(
            update={"mixture": tuple(part.with_tails_cut(low, high) for part in self.mixture)}
        )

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


KINDS: dict[str, type[Distribution]] = {
    kind.__name__.lower(): kind
    for kind in (Uniform, Integers, LogUniform, Normal, Poisson, Beta, Choice, Mixture)
}


def fixed(value: float) -> Distribution:
    """A number as the default of a setting."""
    return Constant(value=value)


def between(low: float, high: float) -> Distribution:
    """A uniform range as the default of a setting."""
    return Uniform(uniform=(low, high))
