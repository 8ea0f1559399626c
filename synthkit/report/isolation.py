"""What isolation kept of some sources of each class, and what it removed."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from synthkit.banks.catalog import Catalog
from synthkit.banks.isolation import without_ambience
from synthkit.clip import Clip, Event, to_samples
from synthkit.formats.audio import read_span, resampled
from synthkit.plan import EventPlan, Plan, Seconds, SourceRef
from synthkit.report.clips import Player, excerpt_text

_PER_CLASS, _MOST = 2, 24
_LONGEST: Seconds = 5.0
_AROUND: Seconds = 0.2
"""So much of the recording is shown on each side, as a syllable alone is too short to judge."""


def isolated_examples(plans: Iterable[Plan]) -> list[EventPlan]:
    """The first labelled events of each class, from different sources."""
    found: dict[str, dict[SourceRef, EventPlan]] = {}
    for event in (event for plan in plans for event in plan.events if event.isolated and event.classes):
        if len(own := found.setdefault(event.label, {})) < _PER_CLASS:
            own.setdefault(event.source, event)
    turns = zip_longest(*(own.values() for own in found.values()))
    return sorted([event for turn in turns for event in turn if event][:_MOST], key=lambda event: event.label)


def isolation_players(
    catalog: Catalog, sample_rate: int, classes: Sequence[str], event: EventPlan
) -> list[Player]:
    """The excerpt as it was recorded, the part that is kept, and the rest, which add up to it."""
    source = catalog.source(event.source)
    info, length = source.span.probe.info, min(event.source_duration, _LONGEST)
    # Only at the recording's own rate do the two line up to the sample.
    rate = info.sample_rate
    start = to_samples(event.source_time, rate)
    first = max(start - to_samples(_AROUND, rate), 0)
    seconds = min(event.source_time + length + _AROUND, info.duration) - first / rate
    audio = read_span(source.recording.path, first / rate, seconds, rate, offsets=source.scan.offsets)
    recorded = source.with_channels(audio, 1)
    kept = np.zeros_like(recorded)
    if (own := kept[:, start - first : start - first + to_samples(length, rate)]).size:
        own[:] = without_ambience(source).read(event.source_time, own.shape[1], rate)
    own_times = event.calls or [(0.0, length)] * (event.labelling != "inner")
    spans = [(event.label, onset, offset) for onset, offset in own_times]
    before = (start - first) / rate
    labels = [
        Event(name, before + onset, before + min(offset, length))
        for name, onset, offset in (*spans, *event.co_labels)
        if onset < min(offset, length)
    ]
    players = [
        Player(
            title, Clip(resampled(part, rate, sample_rate), sample_rate, labels), seconds + 1, tags, classes
        )
        for title, part, tags in (
            ("Recorded", recorded, [excerpt_text(event.source, event.source_time)]),
            ("Kept", kept, []),
            ("Removed", recorded - kept, []),
        )
    ]
    return [player.encode(*players) for player in players]
