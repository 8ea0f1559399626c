"""Cutting an annotated recording into regions, the free stretches between them, and decoys."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from synthkit.clip import Event, merge_overlaps
from synthkit.distributions import Weighted, random_stream
from synthkit.formats.labels import Annotation
from synthkit.plan import Seconds

Interval = tuple[Seconds, Seconds]

_CLEARANCE: Seconds = 0.1
"""Kept between an annotation and a background, since boxes are drawn tightly and sounds ring on."""
_POINT_CLEARANCE: Seconds = 1.0
"""A point says where a sound is, but not how long."""
_LONGER_PAUSE = 1.5
"""How much longer than a recording's longest pause between labels its unlabelled end may be."""
_PAUSE_OF_ONE_LABEL: Seconds = 10.0
_ANY_PAUSE: Seconds = 2.0
"""Few labels say little about a recording's pauses. So the first of these, divided by their number, always passes."""


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """In order, with those that overlap or touch made one."""
    return [(each.onset, each.offset) for each in merge_overlaps(Event("", *span) for span in intervals)]


def labelled_stretch(labels: Sequence[Annotation | Event], duration: Seconds) -> Interval:
    """The part of a recording that its labels show to have been reviewed; all of it, if it has none.

    That is from the first label to the last, and on to each end of the file that is no further than a pause.
    If an end is further, work may have stopped just before the next target, so none of it is trusted.
    """
    if not (spans := merge_intervals((label.onset, label.offset) for label in labels)):
        return 0.0, duration
    longest = max((after[0] - before[1] for before, after in pairwise(spans)), default=0)
    pause = max(_LONGER_PAUSE * longest, _PAUSE_OF_ONE_LABEL / len(spans), _ANY_PAUSE)
    first, last = min(spans[0][0], duration), spans[-1][1]
    return first if first > pause else 0.0, last if duration - last > pause else duration


def within(spans: Iterable[Annotation], duration: Seconds) -> list[Interval]:
    """In order, without overlaps, and cut at the recording's end."""
    cut = ((span.onset, min(span.offset, duration)) for span in spans)
    return merge_intervals((start, end) for start, end in cut if start < end)


def overlapping(annotations: Sequence[Annotation]) -> list[list[int]]:
    """For each annotation, the others that share its time and, where both have a box, its frequencies."""
    others: list[list[int]] = [[] for _ in annotations]
    sounding: list[int] = []
    for index in sorted(range(len(annotations)), key=lambda index: annotations[index].onset):
        own = annotations[index]
        sounding = [other for other in sounding if annotations[other].offset > own.onset]
        for other in sounding:
            band = annotations[other].band
            if not (band and own.band) or (band[0] < own.band[1] and own.band[0] < band[1]):
                others[index].append(other)
                others[other].append(index)
        sounding.append(index)
    return others


def free_stretches(annotations: Sequence[Annotation], reviewed: Sequence[Interval]) -> Iterator[Interval]:
    """The parts of the reviewed spans, which are in order, that are clear of every annotation."""
    margins = (_CLEARANCE if each.offset > each.onset else _POINT_CLEARANCE for each in annotations)
    taken = sorted((a.onset - by, a.offset + by) for a, by in zip(annotations, margins, strict=True))
    at, busy_until = 0, 0.0
    for start, end in reviewed:
        while at < len(taken) and taken[at][0] < end:
            if (first := max(start, busy_until)) < taken[at][0]:
                yield round(first, 6), round(taken[at][0], 6)
            at, busy_until = at + 1, max(busy_until, taken[at][1])
        if (first := max(start, busy_until)) < end:
            yield round(first, 6), end


def decoy_regions(
    annotations: Sequence[Annotation], free: Sequence[Interval], seed: str
) -> list[Interval | None]:
    """For each annotation, a part of a free stretch with the same length, if the recording has one."""
    anywhere = Weighted((stretch, stretch[1] - stretch[0]) for stretch in free)
    longest = max(free, key=lambda stretch: stretch[1] - stretch[0], default=(0.0, 0.0))
    decoys: list[Interval | None] = []
    for each in annotations:
        length, rng = each.offset - each.onset, random_stream(seed, each.onset, each.offset)
        if not 0 < length <= longest[1] - longest[0]:
            decoys.append(None)
            continue
        tried = (anywhere.pick(fraction) for fraction in rng.random(16))
        start, end = next((stretch for stretch in tried if stretch[1] - stretch[0] >= length), longest)
        onset = round(start + rng.random() * (end - start - length), 6)
        decoys.append((onset, min(round(onset + length, 6), end)))
    return decoys
