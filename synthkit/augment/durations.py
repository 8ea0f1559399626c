"""How short and how long a chain of steps can make a clip, so that a mistake is refused before any work."""

from collections.abc import Callable
from itertools import product

from synthkit.augment.base import Transform, is_built_in
from synthkit.augment.compose import ByCopy, Compose, OneOf, SomeOf
from synthkit.augment.editing import Crop
from synthkit.clip import MOST_SAMPLES
from synthkit.distributions import Distribution
from synthkit.errors import Key, SettingError
from synthkit.plan import Seconds

Range = tuple[Seconds, Seconds]

_NEVER = 1e-9
"""An open tail ends at its setting's limit, which no draw comes near."""
_ROUNDING: Seconds = 1e-4
"""About a sample at the lowest rates."""


def refuse_late_crops(step: Transform, shortest: Seconds, key: Key) -> None:
    def through(leaf: Transform, durations: Range, key: Key) -> Range:
        end = durations[0]
        if isinstance(leaf, Crop) and leaf.start and end - leaf.start.at(0) < _ROUNDING:
            cause = (
                f"is {leaf.start.at(0):g} s at the earliest, and a clip can end at {end:g} s before this step"
            )
            raise SettingError((*key, "start"), cause)
        return _after(leaf, durations)

    _lengths(step, (shortest, shortest), key, through)


def refuse_huge_clips(step: Transform, longest: Seconds, per_second: int, key: Key, rendered: bool) -> None:
    """`per_second` counts all channels' samples. A `rendered` clip starts longer by as much as the steps shorten it."""

    def refuse(duration: Seconds, key: Key, verb: str) -> None:
        if duration > longest and duration * per_second > MOST_SAMPLES:
            raise SettingError(
                key, f"can {verb} a clip of {duration:g} s, which has over {MOST_SAMPLES:,} samples"
            )

    def growing(leaf: Transform, durations: Range, key: Key) -> Range:
        after = _after(leaf, durations)
        refuse(after[1], key, "make")
        return after

    def shrinking(leaf: Transform, factors: Range, key: Key) -> Range:
        after = factors if leaf.sets_duration else _after(leaf, factors)
        refuse(longest / after[0] if after[0] > 0 else 0, key, "need")
        return after

    _lengths(step, (longest, longest), key, growing)
    if rendered:
        _lengths(step, (1.0, 1.0), key, shrinking)


def _lengths(
    step: Transform, durations: Range, key: Key, through: Callable[[Transform, Range, Key], Range]
) -> Range:
    """The least and the greatest duration after a step, given those that `through` finds after each leaf."""
    if not step.p:
        return durations
    if isinstance(step, OneOf | ByCopy):
        after = _covering(*(_lengths(each, durations, own, through) for each, own in _inner(step, key)))
    elif isinstance(step, Compose | SomeOf):
        after = durations
        for each, own in _inner(step, key):
            applied = _lengths(each, after, own, through)
            after = applied if isinstance(step, Compose) else _covering(after, applied)
    else:
        after = through(step, durations, key)
    return after if step.p == 1 else _covering(after, durations)


def _after(step: Transform, durations: Range) -> Range:
    # The user's own steps may draw more than their distributions, so they are checked as they are applied.
    if type(step).duration_after is Transform.duration_after or not is_built_in(step.draw):
        return durations
    ends = {
        name: (value.at(_NEVER), value.at(1 - _NEVER))
        for name, value in step
        if isinstance(value, Distribution)
    }
    lengths = [
        step.duration_after(duration, dict(zip(ends, each, strict=True)))
        for duration, *each in product(durations, *ends.values())
    ]
    return min(lengths), max(lengths)


def _covering(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _inner(step: OneOf | ByCopy | Compose | SomeOf, key: Key) -> list[tuple[Transform, Key]]:
    return [(each, (*key, "steps", at, each.name)) for at, each in enumerate(step.steps)]
