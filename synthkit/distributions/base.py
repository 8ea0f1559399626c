"""A distribution is its CDF and its inverse.

Every draw takes exactly one uniform number, a constant too, so changing one value of a recipe leaves the other
draws as they were. Bounds truncate by narrowing the range of that number; nothing is clamped or redrawn.
"""

import math
import reprlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import model_serializer
from pydantic_core import CoreSchema, core_schema

from synthkit.errors import SynthkitError, unknown
from synthkit.runtime.registry import Class, Registry
from synthkit.settings import BadKeyError, Ordered, Settings

MYPY = False
"""True to mypy, whose Pydantic plugin would give an inherited field the type that `__set__` takes."""
_DECIMALS = 9
"""Draws are rounded, so that the last bit of a platform's logarithm does not show in a plan."""


class Distribution(Settings):
    """The base of all distributions. A subclass has one field, and defines `support`, `cdf` and `quantile`.

    In a recipe it is a mapping with one key, which is the name of that field. In Python, a setting that takes a
    distribution also takes that mapping, a number, or a tuple `(low, high)` for a uniform range.

    Example:
        >>> snr = sk.distributions.Uniform(uniform=(6, 30))
        >>> snr.at(0.5), snr.at(0.5, high=10), snr.mass(6, 12)
        (18.0, 8.0, 0.25)
        >>> 6 <= snr.draw(np.random.default_rng(0)) <= 30
        True
    """

    name: ClassVar[str] = ""
    """Its key in a recipe."""
    gapless: ClassVar[bool] = True
    """Whether every value between the least and the greatest can be drawn."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.name = next(iter(cls.model_fields)) if len(cls.model_fields) == 1 else ""

    if TYPE_CHECKING and not MYPY:
        # To an editor, these say what a constructor accepts for a field of this type.
        def __get__(self, settings: object, owner: object) -> Self: ...
        def __set__(self, settings: object, value: "DistributionLike") -> None: ...

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The least and the greatest value."""

    @abstractmethod
    def cdf(self, value: float) -> float:
        """The probability of at most `value`, which lies within the support."""

    @abstractmethod
    def quantile(self, probability: float) -> float:
        """The least value whose CDF exceeds `probability`."""

    @property
    def whole_numbers(self) -> bool:
        """Whether every draw is a whole number, as a count must be."""
        return False

    def with_tails_cut(self, low: float, high: float) -> Self:
        """Give any side that the user left unbounded the bound of the setting."""
        return self

    def _probabilities(self, low: float, high: float) -> tuple[float, float]:
        least, greatest = self.support
        if low > greatest or high < least:
            return 0.0, 0.0
        below = self.cdf(math.nextafter(low, -math.inf)) if low > least else 0.0
        return below, self.cdf(high) if high < greatest else 1.0

    def mass(self, low: float, high: float) -> float:
        """The probability of a value from `low` to `high`, both included."""
        below, up_to = self._probabilities(low, high)
        return max(up_to - below, 0.0)

    def at(self, fraction: float, low: float = -math.inf, high: float = math.inf) -> float:
        """The value at a fraction, from 0 to 1, of the mass between two bounds. There must be some."""
        least, greatest = self.support
        if low > least or high < greatest or fraction >= 1:
            below, up_to = self._probabilities(low, high)
            fraction = min(below + fraction * (up_to - below), math.nextafter(up_to, 0))
            least, greatest = max(low, least), min(high, greatest)
        value = round(self.quantile(fraction), _DECIMALS)
        # Only rounding can have passed a bound.
        return value if least <= value <= greatest else min(max(value, least), greatest)

    def draw(self, rng: np.random.Generator) -> float:
        """One value, which takes exactly one number from the generator."""
        return self.at(rng.random())


DistributionLike = Distribution | float | tuple[float, float] | dict[str, Any]
DISTRIBUTIONS: Registry[Distribution] = Registry("distribution", "synthkit.distributions")


def register(distribution: Class) -> Class:
    """Let recipes use a distribution, under the name of its one field. Use it as a decorator.

    Args:
        distribution: A subclass of `Distribution`.

    Returns:
        The same class.

    Raises:
        SynthkitError: If it is no such class, or its name belongs to a built-in distribution.

    Example:
        >>> @sk.distributions.register
        ... class Up(sk.distributions.Distribution):
        ...     up_to: float
        ...     support = property(lambda self: (0, self.up_to))
        ...
        ...     def cdf(self, value):
        ...         return value / self.up_to
        ...
        ...     def quantile(self, probability):
        ...         return probability * self.up_to
        >>> sk.augment.Gain(db={"up_to": 6}).db.at(0.5)
        3.0
        >>> del sk.distributions.DISTRIBUTIONS["up_to"]
    """
    if not (isinstance(distribution, type) and issubclass(distribution, Distribution) and distribution.name):
        raise SynthkitError(f"{distribution!r} must be a subclass of Distribution with exactly one field")
    return DISTRIBUTIONS.register(distribution)


class Constant(Distribution):
    """A plain number.

    Example:
        >>> sk.distributions.Constant(value=3).at(0.9)
        3.0
    """

    value: float
    """The number."""

    @model_serializer
    def _as_number(self) -> float:
        return int(self.value) if self.whole_numbers and abs(self.value) < 1e15 else self.value

    @property
    def support(self) -> tuple[float, float]:
        return self.value, self.value

    @property
    def whole_numbers(self) -> bool:
        return self.value.is_integer()

    def cdf(self, value: float) -> float:
        return 1.0

    def quantile(self, probability: float) -> float:
        return self.value

    def at(self, fraction: float, low: float = -math.inf, high: float = math.inf) -> float:
        return self.value


class Uniform(Distribution):
    """Any value from low to high, all equally likely.

    Example:
        >>> sk.distributions.Uniform(uniform=(6, 30)).at(0.5)
        18.0
    """

    uniform: Annotated[tuple[float, float], Ordered]
    """`(low, high)`."""

    @property
    def support(self) -> tuple[float, float]:
        return self.uniform

    def cdf(self, value: float) -> float:
        low, high = self.uniform
        return (value - low) / (high - low)

    def quantile(self, probability: float) -> float:
        low, high = self.uniform
        return low + probability * (high - low)


def as_distribution(value: Any) -> Distribution:
    """From a number, a recipe's mapping or, in Python, a `(low, high)` tuple."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool):
        if not (isinstance(value, int) or math.isfinite(value)) or abs(int(value)) > 1e300:
            raise ValueError(f"must be a finite number, not {value}")
        return Constant.model_validate({"value": float(value)})
    if isinstance(value, tuple):
        return Uniform.model_validate({"uniform": value})
    if isinstance(value, dict) and len(value) == 1:
        (kind,) = value
        if kind not in DISTRIBUTIONS:
            raise BadKeyError(kind, unknown("distribution", kind, DISTRIBUTIONS))
        return DISTRIBUTIONS[kind].model_validate(value)
    if isinstance(value, list):
        shown = reprlib.repr(list(value))
        raise ValueError(f"a list is ambiguous; write {{uniform: {shown}}} or {{choice: {shown}}}")
    raise ValueError(f"must be a number, or one distribution such as {{uniform: [0, 1]}}, not {value!r:.60}")


@dataclass(frozen=True)
class Within:
    """Makes `Annotated[Distribution, Within(...)]` a setting whose every draw lies in a range.

    Args:
        low: The least value.
        high: The greatest value.
        whole_numbers: Whether every draw must be a whole number.

    Example:
        >>> from typing import Annotated
        >>> class Echo(sk.augment.Transform):
        ...     delay: Annotated[sk.distributions.Distribution, sk.distributions.Within(0, 1)]
        >>> Echo(delay=(0.5, 2))
        Traceback (most recent call last):
        synthkit.errors.SynthkitError: Echo.delay: must be from 0 to 1, not 2
    """

    low: float = -math.inf
    high: float = math.inf
    whole_numbers: bool = False

    def check(self, value: Any) -> Distribution:
        distribution = as_distribution(value).with_tails_cut(self.low, self.high)
        least, greatest = distribution.support
        if least < self.low or greatest > self.high:
            culprit, low = least if least < self.low else greatest, f"{self.low:g}"
            limits = f"from {low} to {self.high:g}" if self.high < math.inf else f"at least {low}"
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
Setting = TypeVar("Setting")

if MYPY or not TYPE_CHECKING:
    OrNone: TypeAlias = Setting | None
else:

    class OrNone(Generic[Setting]):
        """`Setting | None`, for which an editor would not see that a number or a tuple is accepted too."""

        def __get__(self, settings: object, owner: object) -> Setting | None: ...
        def __set__(self, settings: object, value: DistributionLike | None) -> None: ...


def fixed(value: float) -> Distribution:
    """A number as the default of a setting.

    Args:
        value: The number.

    Returns:
        A `Constant`.

    Raises:
        SynthkitError: If it is not a finite number.

    Example:
        >>> sk.distributions.fixed(3).support
        (3.0, 3.0)
    """
    return Constant(value=value)


def between(low: float, high: float) -> Distribution:
    """A uniform range as the default of a setting.

    Args:
        low: The least value.
        high: The greatest value.

    Returns:
        A `Uniform`.

    Raises:
        SynthkitError: If they are not finite numbers in order.

    Example:
        >>> sk.distributions.between(-2, 2).support
        (-2.0, 2.0)
    """
    return Uniform(uniform=(low, high))
