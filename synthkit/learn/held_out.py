"""The labelled audio that a model is validated and tested on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np

from synthkit.clip import Event, merge_overlaps, table_events
from synthkit.datasets import Dataset, Soundscapes
from synthkit.datasets.leaks import recipe_recordings
from synthkit.datasets.recordings import Recording
from synthkit.datasets.soundscapes import SyntheticClips
from synthkit.errors import SettingError
from synthkit.formats.labels.rows import LIKELY
from synthkit.metrics.intervals import sources_by_class
from synthkit.models.detector import ModelConfig
from synthkit.models.inference import AudioReader
from synthkit.plan import Plan, Seconds, clip_id
from synthkit.recipe import Recipe

TRAIN, VALIDATE = "train", "validate"


@dataclass(frozen=True, slots=True)
class Labelled:
    """What is known about one clip, or one reviewed span of a recording."""

    name: str
    events: Sequence[Event]
    scene: str | None
    recording: str
    """Of a synthetic clip, that of its background, which decides its scene."""
    sources: Mapping[str, set[str]] = field(default_factory=dict)
    """For each class of a synthetic clip, the recordings that its events come from."""
    plan: Plan | None = None
    instances: Sequence[Event] = ()
    """A synthetic clip's events before they were merged, which know their origins in the plan."""


@dataclass(frozen=True)
class SyntheticSet:
    """Clips of a recipe or of a dataset, which last about `duration` each."""

    clips: SyntheticClips
    duration: Seconds
    audio: Literal["synthetic"] = "synthetic"
    weak: bool = False

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def seconds(self) -> Seconds:
        return len(self) * self.duration

    @property
    def has_events(self) -> bool:
        plans = map(self.clips.plan, range(len(self)))
        return any(event.labelling != "none" for plan in plans for event in plan.events)

    def in_pieces(self, longest: Seconds) -> "SyntheticSet":
        return self

    def example(self, index: int, config: ModelConfig) -> tuple[Labelled, AudioReader]:
        clip, name = self.clips[index], clip_id(self.clips.split, index)
        sources = sources_by_class(self.clips.recordings(index))
        layers = self.clips.scene_plan(clip.plan).backgrounds if clip.plan else ()
        # Generated noise has no source, and is new in every clip.
        recording = next((f"{each.source.bank}/{each.source.file}" for each in layers if each.source), name)
        events = table_events(clip.events)
        known = Labelled(name, events, clip.scene, recording, sources, clip.plan, clip.events)
        return known, AudioReader.of_clip(clip, config, name)


@dataclass(frozen=True)
class RealSet:
    """Each reviewed span is scored as a clip of its own, so that unreviewed audio counts for nothing."""

    spans: list[tuple[str, Recording, Seconds, Seconds]]
    weak: bool
    audio: Literal["real"] = "real"

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def seconds(self) -> Seconds:
        return sum(end - start for _, _, start, end in self.spans)

    @property
    def has_events(self) -> bool:
        return any(file.events for _, file, _, _ in self.spans)

    def in_pieces(self, longest: Seconds) -> "RealSet":
        """With each longer span cut into equal parts."""
        pieces = [
            (name, file, *piece)
            for name, file, start, end in self.spans
            for piece in pairwise(np.linspace(start, end, math.ceil((end - start) / longest) + 1).tolist())
        ]
        return replace(self, spans=pieces)

    def example(self, index: int, config: ModelConfig) -> tuple[Labelled, AudioReader]:
        recording, file, start, end = self.spans[index]
        events = [event for event in file.events_in(start, end - start) if event.weight >= LIKELY]
        known = Labelled(f"{recording} from {start:.3f} s", merge_overlaps(events), file.scene, recording)
        return known, AudioReader.of_span(file.path, start, end, config)


HeldOut = SyntheticSet | RealSet


def _real_sets(recipe: Recipe, split: str, classes: Sequence[str]) -> Iterator[RealSet]:
    sets = recipe_recordings(recipe, split)
    for name, each in sets.items():
        if each.settings.supervision == "none":
            raise SettingError(("recordings", name), f"recordings in the split {split!r} need `labels`")
        each.check_classes(classes)
    for supervision in "strong", "weak":
        spans = [
            (f"{name}/{file.name}", file, start, end)
            for name, each in sets.items()
            for file in each.files
            if file.supervision == supervision
            for start, end in file.reviewed
        ]
        if spans:
            yield RealSet(spans, weak=supervision == "weak")


def usual_duration(recipe: Recipe) -> Seconds:
    """The median length of a clip, averaged over the scenes."""
    lengths = [scene.duration or recipe.audio.duration for scene in recipe.scenes.values()]
    return fmean(length.at(0.5) for length in lengths or [recipe.audio.duration])


def synthetic_splits(recipe: Recipe, data: Path | None) -> list[str]:
    """The splits that have clips. A recipe without scenes has only its recordings."""
    counts = Dataset(data).splits if data else recipe.splits if recipe.scenes else {}
    return [split for split, count in counts.items() if count]


def held_out_sets(recipe: Recipe, classes: Sequence[str], data: Path | None = None) -> dict[str, HeldOut]:
    """Every split but train, real recordings first.

    Real recordings with strong labels take their split's name, and its clips are then `SPLIT_synthetic`.
    Those with weak labels are `SPLIT_weak`.
    """
    found: dict[str, HeldOut] = {}

    def add(name: str, held_out: HeldOut) -> None:
        if found.setdefault(name, held_out) is not held_out:
            raise SettingError(("splits",), f"two sets of scores would be named {name!r}; rename that split")

    for split in dict.fromkeys(settings.split for settings in recipe.recordings.values()):
        for real in _real_sets(recipe, split, classes) if split != TRAIN else ():
            add(f"{split}_weak" if real.weak else split, real)
    for split in synthetic_splits(recipe, data):
        if split != TRAIN:
            clips = Soundscapes(recipe, split) if data is None else Dataset(data).split(split)
            name = f"{split}_synthetic" if split in found else split
            add(name, SyntheticSet(clips, usual_duration(recipe)))
    return found
