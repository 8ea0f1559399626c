"""What a recipe value may be: a number, or a distribution of numbers."""

from synthkit.distributions.base import (
    DISTRIBUTIONS,
    Constant,
    Distribution,
    Uniform,
    Value,
    Within,
    between,
    fixed,
    register,
)
from synthkit.distributions.base import OrNone as OrNone
from synthkit.distributions.base import as_distribution as as_distribution
from synthkit.distributions.kinds import Beta, Choice, Integers, LogUniform, Mixture, Normal, Poisson
from synthkit.distributions.streams import Weighted as Weighted
from synthkit.distributions.streams import random_stream as random_stream
from synthkit.distributions.streams import stable_hash as stable_hash

__all__ = [
    "DISTRIBUTIONS",
    "Beta",
    "Choice",
    "Constant",
    "Distribution",
    "Integers",
    "LogUniform",
    "Mixture",
    "Normal",
    "Poisson",
    "Uniform",
    "Value",
    "Within",
    "between",
    "fixed",
    "register",
]

for _kind in (Uniform, Integers, LogUniform, Normal, Poisson, Beta, Choice, Mixture):
    register(_kind)
