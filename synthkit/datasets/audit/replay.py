"""Rendering some of a dataset's plans again, which gives stems to measure and audio to compare."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synthkit.clip import Clip, Event
from synthkit.datasets.audit.clip_checks import difference, read_whole
from synthkit.datasets.audit.findings import Findings
from synthkit.datasets.audit.promises import Promises, check_calls, stems_of
from synthkit.datasets.audit.records import Record
from synthkit.datasets.audit.stems import SAME_SAMPLE
from synthkit.datasets.generation import describe
from synthkit.datasets.replay.stored_plans import stored_beside, stored_recipe
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.errors import SynthkitError
from synthkit.plan import Plan
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import Ambiences, with_calls
from synthkit.store.index import Index
from synthkit.store.layout import INDEX, RECIPE, Layout

_MUST_BE_THE_SAME = {
    "bank_fingerprints": "the banks have changed since the dataset was written",
    "settings": f"{RECIPE} no longer has the settings in {INDEX}",
}


class Replay:
    """Making one fails if the dataset's clips can no longer be rendered as they were."""

    def __init__(self, folder: Path, index: Index, overrides: Mapping[str, Any], workers: Workers) -> None:
        recipe = stored_recipe(folder / RECIPE, overrides)
        catalog = open_catalog(recipe, workers)
        self._has_stems = recipe.output.stems
        self._splits = {
            split: Soundscapes(
                recipe,
                split,
                stems=True,
                catalog=catalog,
                workers=workers,
                planning=False,
                stored=stored_beside(folder / RECIPE, split),
            )
            for split, count in recipe.splits.items()
            if count
        }
        now = describe(next(iter(self._splits.values()))) if self._splits else {}
        for key, cause in _MUST_BE_THE_SAME.items():
            if not _still_holds(index[key], now.get(key)):
                raise SynthkitError(cause)
        self._catalog = catalog
        self._ambiences = {
            name: Ambiences(bank.sources.get("events", ()), recipe.labels)
            for name, bank in catalog.banks.items()
        }

    def check_sources(self, found: Findings, plan: Plan, labels: Sequence[Event]) -> None:
        """Labels of a scene with no steps must keep to the calls of their sources. Nothing is rendered for this."""
        for origin, event in enumerate(plan.events):
            if event.labelling != "activity" or event.steps or event.source.bank not in self._ambiences:
                continue
            source, ambiences = self._catalog.source(event.source), self._ambiences[event.source.bank]
            if ambiences.left_out(source, event.label):
                own = [label for label in labels if label.origin == origin]
                check_calls(found, with_calls(event, source, plan.sample_rate), own, ambiences.labelling)

    def check(self, found: Findings, record: Record, layout: Layout, promises: Promises) -> None:
        plan, clips = record.plan, self._splits[record.plan.split]
        try:
            clip = clips.render(plan)
        except (LookupError, ValueError) as error:
            found.breach("replay", f"its plan cannot be rendered: {error}")
            return
        found.checked.add("replay")
        stored, rate = read_whole(layout.audio(plan.split, plan.index))
        if stored.shape != clip.audio.shape:
            found.breach("replay", f"it has {stored.shape[1]:,} samples, and its plan gives {clip.samples:,}")
            return
        if (apart := np.abs(stored - clip.audio).max(axis=0)).max() > SAME_SAMPLE:
            at = apart.argmax() / rate
            found.breach("replay", f"its audio is {apart.max():.4f} from what its plan gives, at {at:.3f} s")
        if differing := difference(record.labels, clip.events):
            found.breach("replay", f"it has {differing[0]}, where rendering its plan gives {differing[1]}")
        if not self._has_stems:
            _measure(found, clip.changed(events=record.labels), promises)
        if plan.steps:
            scene = Findings(found.clip)
            _measure(scene, before := clips.render(replace(plan, steps=())), promises)
            self.check_sources(scene, before.plan or plan, before.events)
            found.checked |= scene.checked & {"snr", "polyphony"}
            found.level_errors, found.polyphony = scene.level_errors, scene.polyphony
            found.breaches += [
                replace(each, cause=f"before its steps, {each.cause}") for each in scene.breaches
            ]


def _still_holds(then: Any, now: Any) -> bool:
    """A later version may have more settings."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(_still_holds(value, now.get(key)) for key, value in then.items())
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return all(map(_still_holds, then, now))
    return bool(then == now)


def _measure(found: Findings, clip: Clip, promises: Promises) -> None:
    assert clip.plan
    promises.check(found, clip.plan, clip.events, clip.gain, clip.audio, stems_of(clip))
