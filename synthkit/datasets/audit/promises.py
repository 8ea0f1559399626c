"""What a recipe's settings and a clip's plan promise of each of its stems."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synthkit.clip import ERASED, Audio, Clip, Event
from synthkit.datasets.audit.clip_checks import read_shaped, spelled
from synthkit.datasets.audit.findings import Findings
from synthkit.datasets.audit.stems import (
    Foreground,
    Placed,
    Rules,
    check_background,
    check_foreground,
    check_sum,
)
from synthkit.errors import SynthkitError
from synthkit.plan import Decibels, EventPlan, Plan, Seconds
from synthkit.recipe.labels import LabelSettings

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
    for role, least in zip(_ROLES, (len(plan.backgrounds), len(plan.events), 0), strict=True):
        files = {
            path.name.partition("_")[0]: path for path in own if path.name.startswith(role) and path.is_file()
        }
        for number in range(max(least, len(files))):
            if not (path := files.get(f"{role}{number}")):
                raise SynthkitError(f"{folder}: the stem {role}{number} is missing")
            read = partial(read_shaped, path, plan.sample_rate, plan.channels, samples)
            stems[role].append(NamedStem(path.name, read))
        if len(files) > least and not plan.steps:
            raise SynthkitError(f"{folder}: has {len(files)} {role} stems, and the plan has {least}")
    return stems


@dataclass
class Promises:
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

    def check(
        self, found: Findings, plan: Plan, labels: Sequence[Event], gain: float, mix: Audio, stems: Stems
    ) -> None:
        """Levels and polyphony are promised of a scene before its `steps`, so are measured only without any."""
        rate, background = plan.sample_rate, np.zeros_like(mix)
        found.checked.update(["labels"] if plan.steps else ["labels", "snr", "polyphony"])
        for number, (name, read) in enumerate(stems["background"]):
            background += (audio := read())
            if not plan.steps:
                check_background(
                    found, name, audio / np.float32(gain), rate, plan.backgrounds[number].loudness
                )
        total = sum((stem.read() for stem in stems["residual"]), background.copy())
        by_origin: dict[int | None, list[Event]] = {}
        for label in labels:
            by_origin.setdefault(label.origin, []).append(label)

        def sources() -> Iterator[Foreground]:
            for origin, (name, read) in enumerate(stems["foreground"]):
                np.add(total, audio := read(), out=total)
                own, event = by_origin.pop(origin, []), None if plan.steps else plan.events[origin]
                placed = _placed(event, plan, gain) if event else None
                yield Foreground(name, audio, own, self._rules(plan, event, own), placed)

        check_foreground(found, sources(), background, rate, self.polyphony.get(plan.scene))
        for label, *_ in by_origin.values():
            found.breach("labels", f"no source made the label {label.label!r} at {label.onset:.3f} s")
        check_sum(found, mix, total, rate)

    def _rules(self, plan: Plan, event: EventPlan | None, labels: Sequence[Event]) -> Rules | None:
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
            return Rules(settings.threshold + leeway, longest, needs_sound=False)
        loose = event.labelling == "extent" or bool(settings.clean_up)
        return Rules(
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


def check_calls(found: Findings, event: EventPlan, labels: Sequence[Event], labelling: LabelSettings) -> None:
    """`event` has the calls that its source holds, and `labels` are the event's own."""
    settings, calls = labelling.of(event.label), _calls_of(event)
    for label in () if settings.clean_up else labels:
        inside = [(onset, offset) for onset, offset in calls if onset < label.offset and label.onset < offset]
        edges = [label.onset, *chain.from_iterable(inside), label.offset]
        longest = max(end - start for start, end in zip(edges[::2], edges[1::2], strict=True))
        if longest > settings.min_gap + _GAP_MARGIN:
            cause = f"holds {longest:.2f} s in which {event.source.file} has only its ambience"
            found.breach("labels", f"the label {spelled(label)} {cause}")


def _placed(event: EventPlan, plan: Plan, gain: float) -> Placed:
    level = event.level + (20 * math.log10(gain) if event.level_by == "absolute" else 0)
    return Placed(event.onset, event.duration, level, event.level_by, event.snr_band, plan.room is not None)
