"""Transforms made of other transforms, or of a plain function."""

import random
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from synthkit.augment.base import ALONE, Context, Steps, Transform, register
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution, Weighted, Within, fixed
from synthkit.errors import Key
from synthkit.plan import Drawn, Step
from synthkit.settings import BadKeyError, Weight


class _Combination(Transform):
    steps: Annotated[Steps, Field(min_length=1)]
    """The transforms."""

    def __init__(self, steps: Sequence[Transform] = (), **settings: Any) -> None:
        super().__init__(steps=steps, **settings)  # type: ignore[call-arg]

    @abstractmethod
    def _chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]: ...

    def __call__(self, clip: Clip, rng: np.random.Generator, context: Context = ALONE) -> Clip:
        self._check_call(clip, rng)
        return self.replay(clip, self.plan(rng, context), context)

    def plan(self, rng: np.random.Generator, context: Context = ALONE, slot: int = 0) -> list[Step]:
        if rng.random() >= self.p:
            return []
        chosen = self._chosen(rng, context)
        return [step for at in chosen for step in self.steps[at].plan(rng, context, slot + self._slots[at])]

    def located(self, key: Key) -> list[tuple[Transform, Key]]:
        return [
            leaf
            for at, step in enumerate(self.steps)
            for leaf in step.located((*key, "steps", at, step.name))
        ]

    @cached_property
    def leaves(self) -> list[Transform]:
        return [leaf for step in self.steps for leaf in step.leaves]

    @cached_property
    def _slots(self) -> list[int]:
        return [0, *accumulate(len(step.leaves) for step in self.steps)]


@register
class Compose(_Combination):
    """All of the steps, in order."""

    steps: Steps
    """The transforms."""

    def _chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        return range(len(self.steps))


@register
class OneOf(_Combination):
    """One of the steps."""

    weights: tuple[Weight, ...] | None = None
    """One per step. By default equal."""

    @model_validator(mode="after")
    def _weighs_each_step(self) -> Self:
        if self.weights is not None and (len(self.weights) != len(self.steps) or not any(self.weights)):
            raise BadKeyError("weights", f"needs {len(self.steps)} numbers, one per step, not all 0")
        return self

    def _chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        return [Weighted(enumerate(self.weights or [1.0] * len(self.steps))).pick(rng.random())]


@register
class SomeOf(_Combination):
    """Several of the steps, in their listed order."""

    count: Annotated[Distribution, Within(0, 1000, whole_numbers=True)] = fixed(1)
    """How many; at most all of them."""

    @model_validator(mode="after")
    def _has_enough_steps(self) -> Self:
        if self.count.support[0] > len(self.steps):
            raise BadKeyError("count", f"there are only {len(self.steps)} steps")
        return self

    def _chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        count = int(self.count.at(rng.random(), high=len(self.steps)))
        return sorted(np.argsort(rng.random(len(self.steps)))[:count].tolist())


@register
class ByCopy(_Combination):
    """With `augment.copies`: the first step for the first copy, the second for the second, and so round."""

    def _chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        return [context.copy % len(self.steps)]


_global_generators = threading.Lock()


class Wrap(Transform):
    """Any function of `(samples, sample_rate)` that keeps the timing, such as an audiomentations transform.

    It is given a copy, with one dimension if the clip is mono. Such functions draw from the global generators
    of `random` and NumPy, so those are seeded for the call and put back after it, and the step replays.
    """

    function: Callable[[Audio, int], Any] = Field(exclude=True)

    def __init__(self, function: Callable[[Audio, int], Any], **settings: Any) -> None:
        super().__init__(function=function, **settings)  # type: ignore[call-arg]

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {"seed": int(rng.random() * 2**32)}

    def process(self, audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
        with _seeded_globals(drawn["seed"]):
            return np.asarray(self.function((audio[0] if len(audio) == 1 else audio).copy(), sample_rate))


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    with _global_generators:
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
