"""Recipes, generated datasets and recordings behind one face: the clip for an index and an epoch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from synthkit.augment import Context
from synthkit.augment.erasure import after_resampling
from synthkit.clip import Clip
from synthkit.datasets import Dataset, Soundscapes
from synthkit.datasets.augmenter import Augmenter
from synthkit.datasets.leaks import check_splits
from synthkit.datasets.recordings import Recordings
from synthkit.datasets.soundscapes import LazyClips, open_catalog
from synthkit.datasets.windows import RecordingWindows
from synthkit.distributions import random_stream
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Seconds
from synthkit.recipe import Recipe, load_recipe
from synthkit.scenes.classes import find_classes

Transform = Callable[[Clip, np.random.Generator, Context], Clip]
DEFAULT_WINDOW: Seconds = 10


@dataclass(frozen=True)
class _InEpoch(LazyClips):
    feed: "Feed"
    epoch: int

    def __len__(self) -> int:
        return len(self.feed)

    def clip(self, index: int) -> Clip:
        return self.feed.plain(index, self.epoch)


@dataclass(frozen=True)
class Feed:
    clips: Sequence[Clip]
    split: str
    classes: list[str]
    scenes: list[str]
    sample_rate: int
    channels: int
    fresh: bool
    seed: int
    transform: Transform | None = None
    augmenter: Augmenter | None = None
    copies: int = 0
    """As in a recipe: with n copies, one clip in n + 1 escapes the augmenter."""
    _resources: dict[object, Any] = field(default_factory=dict)
    """What the transform builds once, such as its rooms."""

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def window(self) -> Seconds | None:
        return self.clips.duration if isinstance(self.clips, RecordingWindows) else None

    @property
    def varies(self) -> bool:
        """Whether another epoch would give other clips."""
        drawn = isinstance(self.clips, Soundscapes | RecordingWindows)
        return self.fresh and (drawn or self.augmenter is not None or self.transform is not None)

    def plain(self, index: int, epoch: int) -> Clip:
        """A clip as its source gives it."""
        if isinstance(self.clips, Soundscapes | RecordingWindows):
            return self.clips.clip(index, epoch)
        clip = self.clips[index]
        if (clip.sample_rate, clip.channels) == (self.sample_rate, self.channels):
            return clip
        audio = resampled(with_channels(clip.audio, self.channels), clip.sample_rate, self.sample_rate)
        converted = replace(clip, audio=audio, sample_rate=self.sample_rate, stems=())
        return after_resampling(converted, clip.sample_rate, lambda: clip)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        epoch = epoch if self.fresh else 0
        clip = self.plain(index, epoch)
        if self.augmenter is not None:
            rng = random_stream(self.seed, "outside steps", self.split, epoch, index)
            copy = int(rng.random() * (1 + self.copies))
            if copy or not self.copies:
                clip = self.augmenter(clip, rng, _InEpoch(self, epoch), index, max(copy - 1, 0))
        if self.transform is not None:
            rng = random_stream(self.seed, "transform", self.split, epoch, index)
            context = Context(
                _InEpoch(self, epoch),
                own_index=index,
                split=self.split,
                seed=self.seed,
                resources=self._resources,
            )
            clip = self.transform(clip, rng, context)
        return clip


def _is_for_training(split: str, splits: Sequence[str]) -> bool:
    named = [name for name in (split, *splits) if "train" in name.lower()]
    held_out = split.lower().startswith(("val", "dev", "test", "eval"))
    return split in named if named else not held_out and split in splits[:1]


def _check_beside(recipe: Recipe, sets: Iterable[Recordings]) -> None:
    check_splits(sets, open_catalog(recipe) if recipe.scenes else None)


def recipe_recordings(recipe: Recipe, split: str) -> dict[str, Recordings]:
    """The recipe's `recordings` of one split, by name, once it is sure that no other split shares any."""
    sets = {name: Recordings(settings) for name, settings in recipe.recordings.items()}
    if sets:
        _check_beside(recipe, sets.values())
    return {name: each for name, each in sets.items() if each.settings.split == split}


def _vocabulary(recipe: Recipe) -> tuple[list[str], list[str]]:
    """A recipe's classes and scenes. One that makes no clips takes them from its recordings."""
    if recipe.scenes:
        with recipe.locating_errors():
            return find_classes(recipe, open_catalog(recipe)), list(recipe.scenes)
    sets = [Recordings(settings) for settings in recipe.recordings.values()]
    classes = recipe.labels.classes or sorted({name for each in sets for name in each.classes})
    return list(classes), sorted({name for each in sets for name in each.scenes})


def _ordered(kind: str, asked: Sequence[str] | None, found: Sequence[str]) -> list[str]:
    if asked is None:
        return list(found)
    if isinstance(asked, str) or len(set(asked)) != len(asked):
        raise SynthkitError(f"{kind} must be a list that names each once, not {asked!r}")
    if missing := [name for name in found if name not in asked]:
        raise SynthkitError(
            f"the data has {some_of(map(repr, missing))}, but the {kind} are {some_of(asked)}"
        )
    return list(asked)


@dataclass(frozen=True)
class DatasetOptions:
    """What a caller asks of a feed, as `SoundscapeDataset` describes. None leaves it to the source."""

    sample_rate: int | None = None
    channels: int | None = None
    duration: Seconds | None = None
    classes: Sequence[str] | None = None
    scenes: Sequence[str] | None = None
    transform: Transform | None = None
    fresh: bool | None = None
    seed: int | None = None

    def after(self, recipe: Recipe) -> "DatasetOptions":
        """With what is left open taken from a recipe, but for the duration."""
        classes, scenes = self.classes, self.scenes
        if classes is None or scenes is None:
            own = _vocabulary(recipe)
            classes, scenes = own[0] if classes is None else classes, own[1] if scenes is None else scenes
        rate, channels = self.sample_rate or recipe.audio.sample_rate, self.channels or recipe.audio.channels
        return replace(self, sample_rate=rate, channels=channels, classes=classes, scenes=scenes)


def open_feed(
    source: Recipe | Recordings | Path, split: str | None, recipe: Recipe | None, options: DatasetOptions
) -> Feed:
    """`recipe` is one that a folder or recordings should be made to fit."""
    if split is None:
        split = source.settings.split if isinstance(source, Recordings) else "train"
    if isinstance(source, Recipe):
        recipe = source
    elif recipe is not None:
        options = options.after(recipe)
    fresh = (
        _is_for_training(split, list(recipe.splits if recipe else ()))
        if options.fresh is None
        else options.fresh
    )
    seed = (recipe.seed if recipe else 0) if options.seed is None else options.seed
    options = replace(options, fresh=fresh, seed=seed)
    if isinstance(source, Recipe):
        return _from_recipe(source, split, options)
    if isinstance(source, Recordings):
        return _from_recordings(source, split, recipe, options)
    return _from_folder(source, split, recipe, options)


def _feed(
    clips: Sequence[Clip],
    split: str,
    classes: Sequence[str],
    scenes: Sequence[str],
    form: tuple[int, int],
    options: DatasetOptions,
    steps_of: Recipe | None = None,
) -> Feed:
    if not len(clips):
        raise SynthkitError(f"the split {split!r} has no clips")
    names = _ordered("classes", options.classes, classes), _ordered("scenes", options.scenes, scenes)
    feed = Feed(clips, split, *names, *form, bool(options.fresh), options.seed or 0, options.transform)
    if steps_of is None or not steps_of.augment.covers(split):
        return feed
    return replace(
        feed, augmenter=Augmenter(_in_form(steps_of, *form), split), copies=steps_of.augment.copies
    )


def _in_form(
    recipe: Recipe, rate: int | None, channels: int | None, duration: Seconds | None = None
) -> Recipe:
    asked = {"audio.sample_rate": rate, "audio.channels": channels, "audio.duration": duration}
    return recipe.with_overrides({key: value for key, value in asked.items() if value is not None})


def _from_recipe(recipe: Recipe, split: str, options: DatasetOptions) -> Feed:
    recipe = _in_form(recipe, options.sample_rate, options.channels, options.duration)
    clips = Soundscapes(recipe, split, stems=False)
    return _feed(
        clips, split, clips.classes, clips.scenes, (recipe.audio.sample_rate, recipe.audio.channels), options
    )


def _from_recordings(
    recordings: Recordings, split: str, recipe: Recipe | None, options: DatasetOptions
) -> Feed:
    settings = recordings.settings
    if split != settings.split:
        raise SynthkitError(
            f"{settings.audio}: these recordings are in the split {settings.split!r}, not {split!r}; "
            "give each split its own, with `split`"
        )
    if options.classes is not None:
        recordings.check_classes(options.classes)
    # `recipe_recordings` checks the recipe's own.
    if recipe and settings not in recipe.recordings.values():
        _check_beside(recipe, [recordings, *map(Recordings, recipe.recordings.values())])
    usual = recipe.audio.duration.at(0.5) if recipe else DEFAULT_WINDOW
    window = usual if options.duration is None else options.duration
    form = options.sample_rate or recordings.sample_rate, options.channels or 1
    heard = recordings.for_training() if options.fresh else recordings
    clips = RecordingWindows(heard, window, *form, random=bool(options.fresh), seed=options.seed or 0)
    # A place that the model is not asked to recognise is an unknown scene, not a mistake.
    scenes = recordings.scenes if options.scenes is None else ()
    return _feed(clips, split, recordings.classes, scenes, form, options, recipe)


def _from_folder(folder: Path, split: str, recipe: Recipe | None, options: DatasetOptions) -> Feed:
    if options.duration is not None:
        raise SynthkitError(f"{folder}: a dataset's clips keep their length; leave out `duration`")
    if not folder.is_dir():
        raise SynthkitError(
            f"{folder}: is not a dataset's folder; open a recipe with synthkit.load_recipe, and "
            "recordings with synthkit.datasets.recordings.load_recordings"
        )
    dataset = Dataset(folder)
    if recipe and recipe.augment.covers(split) and load_recipe(dataset.recipe_path).augment.covers(split):
        recipe = None  # its clips were augmented when they were written
    form = options.sample_rate or dataset.sample_rate, options.channels or dataset.channels
    return _feed(dataset.split(split), split, dataset.classes, dataset.scenes, form, options, recipe)
