"""Excerpts that start where a recipe's `source_time` says."""

from collections.abc import Mapping

from synthkit.banks.sources import Source
from synthkit.distributions import Distribution
from synthkit.errors import Key, SettingError
from synthkit.plan import Seconds

_SHORTEST: Seconds = 0.001


def _room(source: Source, duration: Seconds) -> tuple[Seconds, Seconds]:
    """The times at which so long an excerpt can start. They count from the start of the file, or of the region."""
    return source.start - source.span.start, source.end - source.span.start - duration


def reached_by(
    time: Distribution | None, sources: Mapping[str, list[Source]], key: Key
) -> dict[str, list[Source]]:
    """Each label's sources, less those that end before any such time."""
    if time is None:
        return dict(sources)
    kept = {
        label: [each for each in own if time.mass(*_room(each, _SHORTEST))] for label, own in sources.items()
    }
    for label in (label for label in kept if not kept[label]):
        longest = max(sources[label], key=lambda source: source.duration)
        start, end = _room(longest, 0)
        cause = f"is outside every sound of {label!r}; the longest, {longest.ref.file}, is from {start:g} to {end:g} s"
        raise SettingError((*key, "source_time"), cause)
    return kept


def excerpt_at(
    time: Distribution, source: Source, duration: Seconds, fraction: float
) -> tuple[Seconds, Seconds]:
    """A start that leaves room for the duration. If none can be drawn, the excerpt ends early, with its source."""
    room = _room(source, duration)
    start = source.span.start + time.at(fraction, *(room if time.mass(*room) else _room(source, _SHORTEST)))
    return start, min(duration, source.end - start)
