"""Whether a clip is what its plan says: by measuring its stems, and by rendering the plan again."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from synthkit.banks.catalog import Catalog
from synthkit.clip import ERASED, Audio, Clip, Event
from synthkit.datasets.audit.checks import (
    Findings,
    Foreground,
    LabelTolerances,
    StatedLevel,
    read_shaped,
    spelled,
)
from synthkit.datasets.audit.directions import false_response
from synthkit.datasets.generation import describe
from synthkit.datasets.replay.stored_plans import stored_beside
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.plan import Decibels, EventPlan, Plan, RoomPlan, Seconds, SourceRef, Trajectory
from synthkit.recipe import Recipe
from synthkit.recipe.labels import LabelSettings
from synthkit.rooms import RenderContext
from synthkit.rooms.measured import Measured
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import Ambiences, with_calls
from synthkit.spatial import Floats, unit_vectors
from synthkit.store.index import Index
from synthkit.store.layout import INDEX, RECIPE

_ROLES = ("background", "foreground", "residual")
_MARGIN: Decibels = 10
"""Labels were found on frames that start with the event, and are judged on frames that start with the clip."""
_GAP_MARGIN: Seconds = 0.05
_MOST_STRETCH = 4


class NamedStem(NamedTuple):
    name: str
    read: Callable[[], Audio]


Stems = dict[str, list[NamedStem]]
"""By role, in order."""


def stems_of(clip: Clip) -> Stems:
    stems: Stems = {role: [] for role in _ROLES}
    for stem in clip.stems:
        name = f"{stem.role} {len(stems[stem.role])} ({stem.label!r})"
        stems[stem.role].append(NamedStem(name, partial(stem.padded, clip.samples)))
    return stems


def stems_in(folder: Path, own: Sequence[Path], plan: Plan, samples: int) -> Stems:
    """`own` are the files of the folder that synthkit wrote. Steps may add stems to those of the plan."""
    stems: Stems = {role: [] for role in _ROLES}
    present = {path.name.partition("_")[0]: path for path in own if path.is_file()}
    for role, least in zip(_ROLES, (len(plan.backgrounds), len(plan.events), 0), strict=True):
        files = {key: path for key, path in present.items() if key.startswith(role)}
        for number in range(max(least, len(files))):
            if not (path := files.get(f"{role}{number}")):
                raise SynthkitError(f"{folder}: the stem {role}{number} is missing")
            read = partial(read_shaped, path, plan.sample_rate, plan.channels, samples)
            stems[role].append(NamedStem(path.name, read))
        if len(files) > least and not plan.steps:
            raise SynthkitError(f"{folder}: has {len(files)} {role} stems, and the plan has {least}")
    return stems


@dataclass
class StemChecker:
    labelling: LabelSettings
    polyphony: dict[str, int | None]
    """Each scene's limit."""
    by_extent: set[str] = field(default_factory=set)
    """The classes whose labels may hold silence by design."""

    def learn_from(self, plan: Plan) -> None:
        for event in plan.events:
            self.by_extent.update(label for label, _, _ in event.co_labels)
            if event.labelling == "extent" or self.labelling.of(event.label).clean_up:
                self.by_extent.add(event.label)

    def check(self, found: Findings, clip: Clip, stems: Stems) -> None:
        """Levels and polyphony are promised of a scene before its `steps`, so are measured only without any."""
        plan = clip.plan
        assert plan
        rate, background = plan.sample_rate, np.zeros_like(clip.audio)
        found.checked.update(["labels"] if plan.steps else ["labels", "snr", "polyphony"])
        for number, (name, read) in enumerate(stems["background"]):
            background += (audio := read())
            if not plan.steps:
                level = plan.backgrounds[number].loudness
                found.check_background(name, audio / np.float32(clip.gain), rate, level)
        by_origin: dict[int | None, list[Event]] = {}
        for label in clip.events:
            by_origin.setdefault(label.origin, []).append(label)

        def source(origin: int, stem: NamedStem) -> Foreground:
            own, event = by_origin.pop(origin, []), None if plan.steps else plan.events[origin]
            cleaned = event and any(self.labelling.of(name).clean_up for name in event.classes)
            placed = StatedLevel.of(event, clip.gain, plan.room is not None, not cleaned) if event else None
            audio = stem.read()
            if plan.array and not plan.room and origin < len(plan.events):
                found.check_directions(audio, own, plan.array, rate)
            return Foreground(stem.name, audio, own, self._rules(plan, event, own), placed)

        sources = starmap(source, enumerate(stems["foreground"]))
        total = found.check_foreground(sources, background, rate, self.polyphony.get(plan.scene))
        for label, *_ in by_origin.values():
            found.breach("labels", f"no source made the label {label.label!r} at {label.onset:.3f} s")
        found.check_sum(clip.audio, sum((stem.read() for stem in stems["residual"]), total), rate)

    def _rules(self, plan: Plan, event: EventPlan | None, labels: Sequence[Event]) -> LabelTolerances | None:
        """`event` is None in an augmented clip, where a stem may be cut, filtered or a partner's."""
        if event.labelling == "none" if event else not labels:
            return None
        name = event.label if event else labels[0].label
        settings = self.labelling.of(name)
        changed = event is None or bool(event.steps)
        # A room or a filter may weaken one part of a sound by this much before its label goes.
        leeway = _MARGIN - ERASED * (changed or plan.room is not None)
        gap = settings.min_gap * (_MOST_STRETCH if changed else 1) + _GAP_MARGIN
        if event is None or changed:
            longest = math.inf if self.by_extent.intersection(each.label for each in labels) else gap
            return LabelTolerances(settings.threshold + leeway, longest, needs_sound=False)
        loose = event.labelling == "extent" or bool(settings.clean_up)
        if event.labelling == "inner":
            # What sounds between the labels of a phrase or a window was not annotated, and needs no label.
            return LabelTolerances(settings.threshold + leeway, math.inf, needs_sound=False)
        return LabelTolerances(
            silent_below=settings.threshold + leeway,
            longest_silence=math.inf if loose else gap,
            needs_sound=not event.co_labels,
            # Cleaning up joins the labels of several sources under the first one's name.
            labelled_within=-math.inf if settings.clean_up else settings.threshold - leeway,
            tail=(plan.room.rt60 or math.inf) if plan.room else 0.0,
            calls=None if event.calls is None else _calls_of(event),
        )


def _calls_of(event: EventPlan) -> list[tuple[Seconds, Seconds]]:
    """Timed from the clip's start."""
    return [(event.onset + a * event.stretch, event.onset + b * event.stretch) for a, b in event.calls or ()]


class Rerenderer:
    """Making one fails if the dataset's clips can no longer be rendered as they were."""

    def __init__(
        self, folder: Path, index: Index, recipe: Recipe, catalog: Catalog, workers: Workers
    ) -> None:
        self._has_stems, self._catalog = recipe.output.stems, catalog
        self._checked_responses: set[SourceRef] = set()
        clips = partial(Soundscapes, recipe, stems=True, catalog=catalog, workers=workers, planning=False)
        splits = (split for split, count in recipe.splits.items() if count)
        self._splits = {split: clips(split, stored=stored_beside(folder / RECIPE, split)) for split in splits}
        now = describe(next(iter(self._splits.values()))) if self._splits else {}
        if not _still_holds(index["bank_fingerprints"], now.get("bank_fingerprints")):
            raise SynthkitError("the banks have changed since the dataset was written")
        if not _still_holds(index["settings"], now.get("settings")):
            raise SynthkitError(f"{RECIPE} no longer has the settings in {INDEX}")
        self._ambiences = {name: Ambiences(bank, recipe.labels) for name, bank in catalog.banks.items()}

    def check_sources(self, found: Findings, plan: Plan, labels: Sequence[Event]) -> None:
        """Labels of a scene with no steps must keep to the calls of their sources. Nothing is rendered for this."""
        for origin, event in enumerate(plan.events):
            if event.labelling != "activity" or event.steps or event.source.bank not in self._ambiences:
                continue
            source, ambiences = self._catalog.source(event.source), self._ambiences[event.source.bank]
            if ambiences.left_out(source, event.label):
                settings = ambiences.labelling.of(event.label)
                own = [label for label in labels if label.origin == origin and not settings.clean_up]
                calls = _calls_of(with_calls(event, source, plan.sample_rate))
                found.check_calls(own, calls, settings.min_gap + _GAP_MARGIN, event.source.file)

    def check(self, found: Findings, stored: Clip, checker: StemChecker) -> None:
        plan = stored.plan
        assert plan
        clips = self._splits[plan.split]
        try:
            clip = clips.render(plan)
        except (LookupError, ValueError) as error:
            found.breach("replay", f"its plan cannot be rendered: {error}")
            return
        if stored.audio.shape != clip.audio.shape:
            found.breach("replay", f"it has {stored.samples:,} samples, and its plan gives {clip.samples:,}")
            return
        cause = "its audio is {:.4f} from what its plan gives,"
        found.check_same_audio("replay", stored.audio, clip.audio, stored.sample_rate, cause)
        found.check_same_labels({"it": stored.events, "its plan, rendered again,": clip.events}, "replay")
        if plan.array:
            self._check_directions(found, stored, clip)
        if not self._has_stems:
            checker.check(found, clip.changed(events=stored.events), stems_of(clip))
        if plan.steps:
            scene, before = Findings(found.clip), clips.render(replace(plan, steps=()))
            checker.check(scene, before, stems_of(before))
            self.check_sources(scene, before.plan or plan, before.events)
            found.checked |= scene.checked & {"snr", "polyphony"}
            found.level_errors, found.polyphony = scene.level_errors, scene.polyphony
            for each in scene.breaches:
                found.breaches.append(replace(each, cause=f"before its steps, {each.cause}"))

    def _check_directions(self, found: Findings, stored: Clip, clip: Clip) -> None:
        """Reverberation hides a direction, so in a room it is measured on the direct sound alone."""
        plan = stored.plan
        assert plan and plan.array
        for old, new in zip(stored.events, clip.events, strict=False):
            times = np.linspace(new.onset, new.offset, 16)
            (one, near), (other, far) = (_vectors(each.direction_at(times)) for each in (old, new))
            if not (np.allclose(one, other, atol=1e-3) and np.allclose(near, far, equal_nan=True)):
                found.breach("replay", f"the label {spelled(old)} has another direction than its plan gives")
        paths = (event.position for event in plan.events if isinstance(event.position, Trajectory))
        context = RenderContext(plan.sample_rate, plan.channels, self._catalog)
        for point in (each for path in paths for each in path.waypoints):
            if point.source not in self._checked_responses:
                self._checked_responses.add(point.source)
                found.directions += 1
                response = Measured.response(RoomPlan(Measured.name, source=point.source), None, context)
                for cause in false_response(response.audio, point, plan.array, plan.sample_rate):
                    found.breach("labels", f"the response {point.source.file} {cause}")
        if plan.room and not plan.room.source:
            dry = self._splits[plan.split].render(replace(plan, room=None))
            for stem in dry.stems:
                if stem.origin is not None and dry.plan and stem.origin < len(dry.plan.events):
                    own = [label for label in dry.events if label.origin == stem.origin]
                    found.check_directions(stem.padded(dry.samples), own, plan.array, plan.sample_rate)


def _vectors(points: Floats) -> tuple[Floats, Floats]:
    return unit_vectors(points[:, 0], points[:, 1]), points[:, 2]


def _still_holds(then: Any, now: Any) -> bool:
    """A later version may have more settings. `code`, the fingerprints of user code, changes with Python's version."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(_still_holds(value, now.get(key)) for key, value in then.items() if key != "code")
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return all(map(_still_holds, then, now))
    return bool(then == now)
