"""Transforms made of other transforms, or of a plain function."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from synthkit.augment.base import Combination, Steps, Transform
from synthkit.augment.chain import Context
from synthkit.augment.randomness import seeded_globals
from synthkit.clip import Audio
from synthkit.distributions import Distribution, Weighted, Within, fixed
from synthkit.plan import Drawn
from synthkit.settings import BadKeyError, Weight


class Compose(Combination):
    """Apply all of the steps, in order.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Compose([sk.augment.Gain(), sk.augment.Shift()])
        >>> [each.name for each in step(clip, np.random.default_rng(0)).steps]
        ['gain', 'shift']
    """

    steps: Steps = Field(kw_only=False)
    """The transforms."""


class OneOf(Combination):
    """Apply one of the steps, chosen at random.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.OneOf([sk.augment.Gain(), sk.augment.Shift()], weights=(0, 1))
        >>> [each.name for each in step(clip, np.random.default_rng(0)).steps]
        ['shift']
    """

    picks = "one"
    weights: tuple[Weight, ...] | None = None
    """How likely each step is, with one number for each. By default, equal weights."""

    @model_validator(mode="after")
    def _weighs_each_step(self) -> Self:
        if self.weights is not None and (len(self.weights) != len(self.steps) or not any(self.weights)):
            raise BadKeyError("weights", f"needs {len(self.steps)} numbers, one per step, not all 0")
        return self

    def chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        return [Weighted(enumerate(self.weights or [1.0] * len(self.steps))).pick(rng.random())]


class SomeOf(Combination):
    """Apply several of the steps, chosen at random, in the order in which they are listed.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.SomeOf([sk.augment.Gain(), sk.augment.Shift(), sk.augment.LowPass()], count=2)
        >>> len(step(clip, np.random.default_rng(0)).steps)
        2
    """

    picks = "some"
    count: Annotated[Distribution, Within(0, 1000, whole_numbers=True)] = fixed(1)
    """The number of steps to apply. A distribution is truncated to the number of steps in the list."""

    @model_validator(mode="after")
    def _has_enough_steps(self) -> Self:
        if self.count.support[0] > len(self.steps):
            raise BadKeyError("count", f"there are only {len(self.steps)} steps")
        return self

    def chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        count = int(self.count.at(rng.random(), high=len(self.steps)))
        return sorted(np.argsort(rng.random(len(self.steps)))[:count].tolist())


class ByCopy(Combination):
    """With `augment.copies`: the first step for the first copy, the second for the second, and so round.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.ByCopy([sk.augment.Gain(), sk.augment.Shift()])
        >>> step(clip, np.random.default_rng(0), sk.augment.Context(copy=1)).steps[0].name
        'shift'
    """

    picks = "one"

    def chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        return [context.copy % len(self.steps)]


class Wrap(Transform):
    """Any function of `(samples, sample_rate)` that keeps the timing, such as an audiomentations transform.

    It is given a copy, with one dimension if the clip is mono. Such functions draw from the global generators,
    so those are seeded for the call and put back after it, and the step replays.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Wrap(lambda samples, sample_rate: samples / 2)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -6
    """

    function: Callable[[Audio, int], Any] = Field(exclude=True, kw_only=False)
    """Takes the samples and the sample rate, and returns samples of the same shape."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {"seed": int(rng.random() * 2**32)}

    def process(self, audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
        with seeded_globals(drawn["seed"]):
            return np.asarray(self.function((audio[0] if len(audio) == 1 else audio).copy(), sample_rate))
