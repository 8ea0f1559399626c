"""How short a chain of steps can make a clip, so that a crop past its end is refused before any work."""

from itertools import product

from synthkit.augment.base import Transform
from synthkit.augment.compose import ByCopy, Compose, OneOf, SomeOf
from synthkit.augment.crop import Crop
from synthkit.distributions import Distribution
from synthkit.errors import Key, SettingError
from synthkit.plan import Seconds

_NEVER = 1e-9
"""An open tail ends at its setting's limit, which no draw comes near."""
_ROUNDING: Seconds = 1e-4
"""About a sample at the lowest rates."""


def refuse_late_crops(step: Transform, shortest: Seconds, key: Key) -> None:
    if any(isinstance(leaf, Crop) and leaf.start for leaf in step.leaves):
        _shortest(step, shortest, key)


def _shortest(step: Transform, duration: Seconds, key: Key) -> Seconds:
    if not step.p:
        return duration
    after = duration
    if isinstance(step, OneOf | ByCopy):
        after = min(_shortest(each, duration, own) for each, own in _inner(step, key))
    elif isinstance(step, Compose | SomeOf):
        for each, own in _inner(step, key):
            applied = _shortest(each, after, own)
            after = applied if isinstance(step, Compose) else min(after, applied)
    else:
        if isinstance(step, Crop) and step.start and duration - step.start.at(0) < _ROUNDING:
            cause = f"is {step.start.at(0):g} s at the earliest, and a clip can end at {duration:g} s before this step"
            raise SettingError((*key, "start"), cause)
        if type(step).duration_after is not Transform.duration_after:
            ends = {
                name: (value.at(_NEVER), value.at(1 - _NEVER))
                for name, value in step
                if isinstance(value, Distribution)
            }
            after = min(
                step.duration_after(duration, dict(zip(ends, each, strict=True)))
                for each in product(*ends.values())
            )
    return after if step.p == 1 else min(after, duration)


def _inner(step: OneOf | ByCopy | Compose | SomeOf, key: Key) -> list[tuple[Transform, Key]]:
    return [(each, (*key, "steps", at, each.name)) for at, each in enumerate(step.steps)]
