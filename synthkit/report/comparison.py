"""Real labelled audio beside a recipe's clips: some of each to see and hear, and the statistics of both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from synthkit.clip import Clip
from synthkit.datasets import Soundscapes
from synthkit.datasets.event_statistics import EventStatistics, MeasuredEvent, measure_events
from synthkit.datasets.recordings import Recording, Recordings, bank_recordings
from synthkit.plan import Seconds
from synthkit.recipe.recordings import RecordingsSettings
from synthkit.report.clips import Player, setting_of
from synthkit.report.page import Component, short

_MOST_PAIRS, _MOST_CLASSES = 4, 50
_LONGEST: Seconds = 10
_MEASURED_CLIPS, _MEASURED_SECONDS, _MEASURED_EVENTS = 200, 300, 300


def real_recordings(clips: Soundscapes) -> list[Recording]:
    """The split's recordings with strong labels, or else those of its annotated banks. Only classes stay labelled."""
    files = [
        file
        for settings in clips.recipe.recordings.values()
        if settings.supervision == "strong" and settings.split == clips.split
        for file in Recordings(settings, catalog=clips.catalog).for_training().files
    ]
    if not files:
        pools = (pool for scene in clips.recipe.scenes.values() for pool in scene.events if pool.gives_labels)
        files = [
            file
            for name, rename in {pool.bank: pool.rename for pool in pools}.items()
            if clips.catalog.banks[name].index.annotated
            for file in bank_recordings(
                RecordingsSettings(bank=name, split=clips.split, rename=rename), clips.catalog
            )
        ]
    classes = set(clips.classes)
    return [replace(file, events=tuple(e for e in file.events if e.label in classes)) for file in files]


class Spread(NamedTuple):
    """The median, and the range of the middle 80%."""

    median: str = "\N{EN DASH}"
    range: str = ""

    @classmethod
    def of(cls, values: Sequence[float | None], decimals: int) -> "Spread":
        if not (known := [value for value in values if value is not None]):
            return cls()
        low, middle, high = map(short, np.percentile(known, [10, 50, 90]).round(decimals))
        return cls(middle, f"{low} to {high}" * (low != high))


@dataclass(frozen=True)
class Comparison(Component):
    template = "comparison.html"

    real: Sequence[Recording]
    synthetic: Sequence[Clip]
    classes: Sequence[str]

    @classmethod
    def of(cls, clips: Soundscapes) -> "Comparison | None":
        """None if the split has no real audio with labelled events."""
        real = real_recordings(clips)
        if not any(file.events for file in real):
            return None
        synthetic, seconds = [], 0.0
        for index in range(min(len(clips), _MEASURED_CLIPS)):
            synthetic.append(clips[index])
            if (seconds := seconds + synthetic[-1].duration) >= _MEASURED_SECONDS:
                break
        return cls(real, synthetic, clips.classes)

    @cached_property
    def sides(self) -> dict[str, EventStatistics]:
        return {
            "Real": measure_events(self.real, _MEASURED_EVENTS),
            "Synthetic": measure_events(self.synthetic, _MEASURED_EVENTS),
        }

    def gap(self, side: EventStatistics) -> Spread:
        return Spread.of(side.gaps, 3)

    @cached_property
    def by_class(self) -> dict[str, dict[str, tuple[int, list[Spread]]]]:
        """For each class and side, the number of events and the spread of each measure."""
        found: dict[str, dict[str, list[MeasuredEvent]]] = {
            label: {name: [] for name in self.sides} for label in self.classes[:_MOST_CLASSES]
        }
        for name, side in self.sides.items():
            for event in side.events:
                if event.label in found:
                    found[event.label][name].append(event)
        return {
            label: {name: (len(events), _spreads(events)) for name, events in own.items()}
            for label, own in found.items()
        }

    def pairs(self) -> Iterator[list[Player]]:
        """For some classes, a real window that holds it and a clip that does, at one length and rate."""
        real = {event.label: (file, event) for file in self.real[::-1] for event in file.events[::-1]}
        unused = list(self.synthetic)
        for label in self.classes:
            holding = (at for at, clip in enumerate(unused) if any(e.label == label for e in clip.events))
            if label not in real or (at := next(holding, None)) is None:
                continue
            clip, (file, event) = unused.pop(at), real[label]
            length = min(clip.duration, _LONGEST)
            start = max(min(event.onset - length / 4, file.duration - length), 0)
            window = file.read(start, length, clip.sample_rate)
            yield [
                Player("Real", window, length, [f"{file.name} from {start:.2f} s"], self.classes).encode(),
                Player("Synthetic", clip, length, setting_of(clip), self.classes).encode(),
            ]
            if len(self.synthetic) - len(unused) == _MOST_PAIRS:
                return


def _spreads(events: Sequence[MeasuredEvent]) -> list[Spread]:
    return [
        Spread.of([event.length for event in events], 3),
        Spread.of([event.snr for event in events], 0),
        *(Spread.of([event.band[edge] for event in events if event.band], 0) for edge in (0, 1)),
        Spread.of([event.frequency for event in events], 0),
    ]
