"""Training with a review's answers: confirmed and rejected sounds are pasted into scenes, and heard in place too.

An answer speaks of one class. So the targets get further columns, which follow every augmentation as labels do:
one for each class that says "known to be absent", and a last one that says "unknown unless a column tells".
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from synthkit.banks.bank import gaps_between, merge_intervals
from synthkit.banks.cache import cached_file, entry_name
from synthkit.banks.catalog import Catalog
from synthkit.banks.copies import copies_in
from synthkit.banks.listing import by_key
from synthkit.banks.phrases import Interval
from synthkit.banks.settings import BankSettings, BankUse, Selection
from synthkit.clip import Clip, Event
from synthkit.datasets.answers import Knowledge, read_reviews
from synthkit.datasets.leaks import check_splits, open_recordings
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.datasets.soundscapes import open_catalog
from synthkit.datasets.windows import RecordingWindows
from synthkit.errors import SettingError, some_of, unknown
from synthkit.formats.audio import audio_info
from synthkit.formats.labels.writing import STRONG_HEADER, strong_rows
from synthkit.learn.data import SoundscapeDataset
from synthkit.learn.scoring import TRAIN, usual_duration
from synthkit.learn.unlabelled import pasted_like
from synthkit.recipe import Recipe
from synthkit.recipe.recordings import RecordingsSettings
from synthkit.runtime.workers import Workers

_BANK = "reviewed audio"
_KEY = ("train", "review")
_UNKNOWN = "unknown (reviewed)"
_PASTED, _IN_PLACE = 0.35, 0.2
"""Shares of a batch."""
_CONFIRMED, _REJECTED = [0, 2], [2, 4]
"""The fewest and the most of them in a scene."""
_REJECTED_WEIGHT = 8
"""In the loss. A rejected sound is short and speaks of one class, yet stands for many false alarms."""
_FULL_SHARE = 30
"""With fewer answers than this, those shares shrink, so that a handful is not learnt by heart."""
_CONTEXT = 0.75
"""On each side of an answer, as a share of a window. The answer then moves about in its window, but stays in it."""


class HeldOutAnswersWarning(UserWarning):
    """Some answers are about audio that the recipe holds out."""


def _absent(name: str) -> str:
    return f"not {name} (reviewed)"


def target_columns(classes: Sequence[str]) -> list[str]:
    return [*classes, *map(_absent, classes), _UNKNOWN]


def known_targets(targets: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The classes' own columns, and the weight of each value in the loss, which is 0 where it is unknown."""
    own, marks = targets[..., :classes], targets[..., classes:] > 0
    is_full = ~marks.any(dim=-1, keepdim=True)
    if not marks.shape[-1]:
        return own, is_full
    return own, (is_full | (own > 0)) + _REJECTED_WEIGHT * (marks[..., :classes] & (own == 0))


def checked_answers(recipe: Recipe, classes: Sequence[str]) -> str:
    """Refuse answers that cannot be trained on, and give their fingerprint."""
    if not classes:
        raise SettingError(_KEY, "needs a model that detects events, but this one only classifies scenes")
    known = read_reviews(recipe.train.review)
    for label in sorted({event.label for own in known.values() for event in own.present} - set(classes)):
        raise SettingError(_KEY, f"the answers confirm an {unknown('class', label, classes)}")
    given, kept = _as_events(known, classes), _for_training(recipe, classes)
    counts = {each.path: len(each.events) for each in kept}
    if lost := [path.name for path, events in given.items() if counts.get(path, 0) < len(events)]:
        warnings.warn(
            f"answers about {some_of(lost, 5)} are left out of the training, "
            "because the recipe uses that audio for validation or testing",
            HeldOutAnswersWarning,
            stacklevel=2,
        )
    if not kept:
        raise SettingError(_KEY, "no answer there is a yes or a no about audio that training may use")
    apart = [each for each in open_recordings(recipe).values() if not each.settings.bank]
    check_splits([_Answered(kept), *apart])
    return entry_name([(each.name, each.info, each.events) for each in kept])


def _as_events(known: Mapping[Path, Knowledge], classes: Sequence[str]) -> dict[Path, list[Event]]:
    found = {}
    for path, own in known.items():
        absent = [replace(each, label=_absent(each.label)) for each in own.absent if each.label in classes]
        if events := own.present + absent:
            found[path] = sorted(events, key=lambda event: event.onset)
    return found


def _bank(events: Mapping[Path, Sequence[Event]], **settings: Any) -> BankSettings:
    """The table has codes for the labels, since a table reads a name with a comma as a list."""
    codes = {
        label: f"c{at}" for at, label in enumerate(sorted({e.label for own in events.values() for e in own}))
    }
    rows = (
        strong_rows(str(path), (replace(e, label=codes[e.label]) for e in own))
        for path, own in events.items()
    )
    text = "".join([STRONG_HEADER, *rows])
    table = cached_file(f"answers-{entry_name(text)}.tsv", text.encode())
    own = {"split": "shared", "unusable": "skip", "overlaps": "label"} | settings
    return BankSettings(table=table, rename={code: label for label, code in codes.items()}, **own)


def _catalog(recipe: Recipe, bank: BankSettings) -> Catalog:
    uses = [*recipe.uses(), BankUse(Selection(bank=_BANK), "events", _KEY)]
    return Catalog(recipe.banks | {_BANK: bank}, uses, list(recipe.splits), Workers())


def _held_out(recipe: Recipe, events: Mapping[Path, Sequence[Event]]) -> Iterator[tuple[Path, Interval]]:
    """The spans of answered recordings that training may not hear. Of a copy or a relative, that is all."""
    for recordings in open_recordings(recipe).values():
        if recordings.split != TRAIN and not recordings.settings.bank:
            yield from ((each.path.resolve(), (0.0, each.duration)) for each in recordings.files)
    if not any(recipe.uses()):
        return
    # The recipe's own catalog says where each file is: a further bank must not move any to another split.
    own, joined = open_catalog(recipe), _catalog(recipe, _bank(events))
    files = {(name, each.file): each for name, bank in own.banks.items() for each in bank.probes}
    pairs = [copy[:2] for copy in copies_in(list(joined.banks.values()), Workers())]
    copies = by_key([*pairs, *((second, first) for first, second in pairs)])
    for file, probe in joined.banks[_BANK].probes.items():
        for other in (*joined.units[file].recordings, *copies.get(file, ())):
            if relative := files.get((other.bank, other.file)):
                theirs = own.banks[other.bank].probes[relative]
                for span in gaps_between(own.spans(relative, TRAIN), 0.0, theirs.info.duration):
                    yield file.path, span if theirs.identity == probe.identity else (0.0, probe.info.duration)


def _for_training(recipe: Recipe, classes: Sequence[str]) -> list[Recording]:
    """Each is `reviewed` only around its answers."""
    if not (events := _as_events(read_reviews(recipe.train.review), classes)):
        return []
    withheld, margin, kept = by_key(_held_out(recipe, events)), _CONTEXT * usual_duration(recipe), []
    for path, own in events.items():
        info = audio_info(path)
        free = gaps_between(merge_intervals(withheld.get(path, ())), 0.0, info.duration)
        inside = [(e, a, b) for e in own for a, b in free if a <= e.onset and e.offset <= b + 1e-6]
        around = merge_intervals((max(e.onset - margin, a), min(e.offset + margin, b)) for e, a, b in inside)
        if inside:
            rest = tuple(gaps_between(around, 0.0, info.duration))
            kept.append(Recording(str(path), path, info, "strong", tuple(each[0] for each in inside), rest))
    return kept


class _Answered(Recordings):
    def __init__(self, files: list[Recording]) -> None:
        self.settings, self.split, self.place = RecordingsSettings(bank=_BANK), TRAIN, _BANK
        self.files, self.channels, self.scenes = files, max(each.info.channels for each in files), []
        self.classes = sorted({event.label for each in files for event in each.events})


class _InPlace(RecordingWindows):
    """The audio around an answer is heard, and nothing is claimed about it."""

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip = super().clip(index, epoch)
        return clip.changed(events=[*clip.events, Event(_UNKNOWN, 0, clip.duration)])


def _pasting(recipe: Recipe, files: Sequence[Recording], classes: Sequence[str]) -> Recipe | None:
    """The scenes that paste single events, with pools of confirmed and of rejected sounds."""
    bank = _bank({each.path: each.events for each in files}, ungroup={"names": "*", "audio": "*"})
    usable = {source.label for source in _catalog(recipe, bank).banks[_BANK].sources["events"]}
    counts = (usable & set(classes), _CONFIRMED), (usable - set(classes), _REJECTED)
    kinds = [{"labels": sorted(labels), "count": {"integers": count}} for labels, count in counts if labels]
    scenes = {}
    for name, scene in recipe.scenes.items():
        first = next((pool for pool in scene.events if pool.gives_labels), None)
        if first and first.unit == "event" and scene.weight:
            like = pasted_like(first) | {"bank": _BANK, "steps": first.steps}
            scenes[name] = dict(scene) | {"events": [*(like | own for own in kinds), *scene.events]}
    if not (scenes and kinds):
        return None
    # The other scenes stay, never to be drawn, so that the banks are divided as before.
    scenes = {name: scenes.get(name, dict(scene) | {"weight": 0}) for name, scene in recipe.scenes.items()}
    banks = dict(recipe.banks) | {_BANK: bank}
    return recipe.with_overrides(
        {"banks": banks, "scenes": scenes, "labels.classes": target_columns(classes)}
    )


def answer_sources(
    recipe: Recipe, classes: Sequence[str], **options: Any
) -> list[tuple[SoundscapeDataset, float]]:
    """Further training data, each with its share of a batch. `options` are for each `SoundscapeDataset`."""
    if not (files := _for_training(recipe, classes)):
        return []
    options |= {"classes": target_columns(classes), "fresh": True}
    spans = {(each.path, event.onset, event.offset) for each in files for event in each.events}
    scale = min(len(spans) / _FULL_SHARE, 1)
    audio = usual_duration(recipe), options["sample_rate"], options["channels"]
    windows = _InPlace(_Answered(files), *audio, random=True, seed=recipe.seed)
    sources = [(SoundscapeDataset(windows, TRAIN, recipe=recipe, **options), scale * _IN_PLACE)]
    if recipe.splits.get(TRAIN) and (pasting := _pasting(recipe, files, classes)):
        sources.append((SoundscapeDataset(pasting, TRAIN, **options), scale * _PASTED))
    return sources
