"""Clips as training items, which are dicts of tensors."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from synthkit.clip import Clip, to_samples
from synthkit.datasets import reader
from synthkit.datasets.leaks import open_recordings, recipe_recordings
from synthkit.datasets.recordings import Recordings, classes_of
from synthkit.datasets.separation import StemRows, StemsBy
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.datasets.sources import Augmented, ClipList, ClipSource, ClipTransform, Resampled
from synthkit.datasets.targets import (
    TRACKS,
    Rounding,
    accdoa_targets,
    check_rounding,
    check_whole_numbers,
    frame_targets,
    known_frames,
    weak_targets,
)
from synthkit.datasets.windows import RecordingWindows
from synthkit.errors import SettingError, SynthkitError, some_of
from synthkit.formats.audio import fitted
from synthkit.learn.batches import Item
from synthkit.plan import Seconds
from synthkit.recipe import Recipe, RecipeLike, built_in_recipes, load_recipe
from synthkit.recipe.split_names import spelled_as_in
from synthkit.scenes.classes import find_classes

DEFAULT_WINDOW: Seconds = 10
DEFAULT_HOP: Seconds = 0.02
LONGEST_HOP: Seconds = 60
"""A longer one is surely a number of samples."""
_WATCHED = 65536
"""How many of a dataset's first items are watched for repeats."""
_POSTS = 4096


class FrozenEpochWarning(UserWarning):
    """A loader is going over the same training clips again, though fresh ones are free."""


class Epoch:
    """The epoch number, posted in shared memory so that persistent workers, forked or spawned, see it change.

    DDP ranks that start from one parent share that memory too, so each posts under its own process id.
    """

    def __init__(self, items: int) -> None:
        self._number, self._begun = 0, False
        self._posts = torch.zeros((_POSTS, 2), dtype=torch.int64).share_memory_()
        self._visits = torch.zeros(min(items, _WATCHED), dtype=torch.uint8).share_memory_()
        self._repeats = torch.zeros(1, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker's tensors arrive shared. Those of a plain copy are its own, and need sharing anew.
        self.__dict__.update(state)
        for tensor in self._posts, self._visits, self._repeats:
            tensor.share_memory_()

    @property
    def number(self) -> int:
        if get_worker_info() and (parent := parent_process()) and parent.pid:
            poster, epoch = self._posts.numpy()[parent.pid % _POSTS]
            if poster == parent.pid:
                return int(epoch)
        return self._number

    def set(self, epoch: int) -> None:
        check_whole_numbers(0, epoch=epoch)
        if epoch != self._number:
            self._visits.zero_()
            self._repeats.zero_()
        self._number, self._begun = operator.index(epoch), False
        self._posts.numpy()[os.getpid() % _POSTS] = os.getpid(), epoch

    def begin_pass(self) -> int:
        """The epoch for a new pass over the data: the one just set, or else the next."""
        self.set(self.number + self._begun)
        self._begun = True
        return self.number

    def note_visit(self, index: int) -> None:
        """Warn once many items have been read twice in this epoch; looking at a few again is harmless."""
        visits, counter = self._visits.numpy(), self._repeats.numpy()
        if index >= len(visits) or visits[index] >= 2:
            return
        visits[index] += 1
        if visits[index] < 2:
            return
        # Workers may race here, which at worst delays the warning or repeats it.
        counter[0] = repeats = counter[0] + 1
        if repeats == min(len(visits) // 2 + 1, 32):
            warnings.warn(
                f"the clips of training epoch {self.number} are being read again. For fresh ones, call "
                "dataset.set_epoch(n) before each pass, or use synthkit.learn.make_loader or "
                "endless_batches; to repeat them on purpose, make the dataset with fresh=False",
                FrozenEpochWarning,
                stacklevel=3,
            )


class SoundscapeDataset(Dataset[Item]):
    """Items for any DataLoader, from a recipe, a generated dataset, your recordings or your own clips.

    An item is a function of the epoch and its index alone: `data[index]` takes the epoch from `set_epoch`,
    and `data[index, epoch]` names it. It holds:

    - "audio": float32 (channels, samples)
    - "targets": float32 (frames, classes), from 0 to 1; frame k covers `[k * hop, (k + 1) * hop)`
    - "weak": float32 (classes,)
    - "strong_known": bool (frames,), and "weak_known": bool (), which say what a loss may use
    - "scene": int64 (), an index into `scenes`, or -1; and "index": int64 ()
    - with `stems`, "stems": float32 (rows, channels, samples), which sum to the audio; and "stem_classes": int64
      (rows,), an index into `classes`, or -1
    - with `tracks`, "accdoa": float32 (frames, tracks, classes, 3), and "distances": float32 (frames, tracks,
      classes), as `synthkit.datasets.accdoa_targets` gives them

    Args:
        source: A recipe, the folder of a generated dataset, what `load_recordings` gives, any other `ClipSource`,
            or any sequence of `Clip`s.
        split: By default the source's own split, or else "train".
        sample_rate: In hertz; by default the source's. A recipe is rendered at it directly, and the rest is resampled.
        hop: Seconds from frame to frame; by default 0.02.
        frames: A fixed count. Alone, it divides the clip evenly; with `hop`, it cuts or pads the end.
        channels: By default the source's. Recordings are mono, unless they have an `array`.
        duration: Seconds in a recipe's clip, or in a window of your recordings; by default the recipe's, or 10.
        classes: The columns of the targets; by default the source's.
        scenes: The order of the scenes; by default the source's.
        recipe: For any other source than a recipe: the recipe whose classes, scenes, audio settings, seed and
            `augment.steps` it takes on, so that it mixes with that recipe's clips.
        transform: An augmentation, applied last. Its partners come from this dataset.
        fresh: Whether items change with the epoch. By default only in a split with "train" in its name, or in
            a recipe's first split if none has.
        seed: For the windows and the transform; by default the recipe's, or 0.
        rounding: "outwards" marks every frame that an event touches, as DESED_task does, and not only its "centres".
        stems: A row for each "class" or for each "source", then one for the background and all the rest.
        max_sources: The rows for sources; by default, for the most that the recipe can place.
        tracks: How many sources of a class the direction targets hold. By default 3 for spatial audio, and else 0.

    Raises:
        SynthkitError: If an argument is wrong, the source has no clips, or it has a class that `classes` lacks.

    Example:
        >>> clip = sk.Clip(np.zeros(8000), 8000, [sk.Event("dog", 0.25, 0.75)])
        >>> sk.learn.SoundscapeDataset([clip], hop=0.25)[0]["targets"].T
        tensor([[0., 1., 1., 0.]])
    """

    def __init__(
        self,
        source: RecipeLike | Sequence[Clip],
        split: str | None = None,
        *,
        sample_rate: int | None = None,
        hop: Seconds | None = None,
        frames: int | None = None,
        channels: int | None = None,
        duration: Seconds | None = None,
        classes: Sequence[str] | None = None,
        scenes: Sequence[str] | None = None,
        recipe: RecipeLike | None = None,
        transform: ClipTransform | None = None,
        fresh: bool | None = None,
        seed: int | None = None,
        rounding: Rounding = "centres",
        stems: StemsBy | None = None,
        max_sources: int | None = None,
        tracks: int | None = None,
    ) -> None:
        check_rounding(rounding)
        check_whole_numbers(0, tracks=tracks)
        check_whole_numbers(1, sample_rate=sample_rate, frames=frames, channels=channels)
        if hop is not None and not (isinstance(hop, int | float | np.number) and 0 < hop <= LONGEST_HOP):
            raise SynthkitError(f"the hop must be in seconds, above 0 and up to {LONGEST_HOP:g}, not {hop!r}")
        self.hop, self.frames = DEFAULT_HOP if hop is None and frames is None else hop, frames
        recipe = None if recipe is None else load_recipe(recipe)
        if recipe:
            sample_rate, channels = sample_rate or recipe.audio.sample_rate, channels or recipe.audio.channels
            if classes is None or scenes is None:
                own = _classes_and_scenes(recipe)
                classes, scenes = own[0] if classes is None else classes, own[1] if scenes is None else scenes
        clips = _open(
            source, split, classes, bool(stems), sample_rate=sample_rate, channels=channels, duration=duration
        )
        recipe = recipe or getattr(clips, "recipe", None)
        self.split = split or clips.split
        self.fresh = _is_for_training(self.split, recipe) if fresh is None else fresh
        seed = (recipe.seed if recipe else 0) if seed is None else seed
        if isinstance(clips, Recordings):
            _check_recordings(clips, self.split, classes, recipe)
            if duration is None:
                duration = recipe.audio.duration.at(0.5) if recipe else DEFAULT_WINDOW
            clips, rate = clips.for_training() if self.fresh else clips, sample_rate or clips.sample_rate
            channels = channels or (clips.channels if clips.array or tracks else 1)
            clips = RecordingWindows(clips, duration, rate, channels, random=self.fresh, seed=seed)
            # A place that the model is not asked to recognise is an unknown scene, not a mistake.
            clips.scenes = clips.scenes if scenes is None else ()
        if not len(clips):
            raise SynthkitError(f"the split {self.split!r} has no clips")
        self.classes = _ordered("classes", classes, clips.classes)
        self.scenes = _ordered("scenes", scenes, clips.scenes)
        self.rounding = rounding
        self._stems = StemRows.of(stems, max_sources, self.classes, recipe) if stems else None
        clips = Resampled(clips, sample_rate, channels)
        self.source = Augmented(clips, transform, recipe=recipe, split=self.split, seed=seed)
        self.source.classes, self.source.scenes = self.classes, self.scenes
        self.sample_rate, self.channels = clips.sample_rate, clips.channels
        self.tracks = TRACKS * bool(clips.array) if tracks is None else tracks
        self.epoch = Epoch(len(self))

    def __len__(self) -> int:
        return len(self.source)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch for the next pass, also in persistent workers. A fixed split ignores it."""
        self.epoch.set(epoch)

    def clip(self, index: int, epoch: int | None = None) -> Clip:
        """The clip behind an item, with its events."""
        epoch = self.epoch.number if epoch is None else epoch
        return self.source.clip(self.source.checked(index), epoch if self.fresh else 0)

    def __getitem__(self, key: int | tuple[int, int]) -> Item:
        index, epoch = key if isinstance(key, tuple) else (key, None)
        index = self.source.checked(index)
        if epoch is None and self.fresh and self.source.varies:
            self.epoch.note_visit(index)
        try:
            return self._item(self.clip(index, epoch), index)
        except SynthkitError as error:
            # torch turns a worker's error into a RuntimeError unless it can be rebuilt from its message.
            raise SynthkitError(str(error)) from None

    def _item(self, clip: Clip, index: int) -> Item:
        audio = clip.audio
        if self.frames and (window := self.source.window_duration):
            # A fixed number of frames asks for a fixed length, which a short recording lacks.
            audio = fitted(audio, max(to_samples(window, clip.sample_rate), clip.samples))
        hop = self.hop or audio.shape[1] / clip.sample_rate / (self.frames or 1)
        timed = clip.events if clip.supervision == "strong" else ()
        arrays = {
            "audio": audio if audio.flags.writeable else audio.copy(),
            "targets": frame_targets(
                timed, self.classes, clip.duration, hop, self.frames, rounding=self.rounding
            ),
            "weak": weak_targets(clip.events, self.classes),
            "strong_known": known_frames(clip, hop, self.frames),
            "weak_known": np.array(clip.supervision != "none" and not clip.unreviewed),
            "scene": np.array(self.scenes.index(clip.scene) if clip.scene in self.scenes else -1, np.int64),
            "index": np.array(index, np.int64),
        }
        if self.tracks:
            arrays["accdoa"], arrays["distances"] = accdoa_targets(
                timed,
                self.classes,
                clip.duration,
                hop,
                self.frames,
                tracks=self.tracks,
                front_only=clip.array == "stereo",
                rounding=self.rounding,
            )
        arrays |= self._stems.arrays(clip) if self._stems else {}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _open(
    source: Any, split: str | None, classes: Sequence[str] | None, stems: bool, **audio: Any
) -> ClipSource:
    """`audio` has the settings that a recipe is rendered with, or None for its own."""
    is_path = isinstance(source, str | os.PathLike)
    if is_path and not Path(source).is_dir():
        if not (Path(source).suffix in (".yaml", ".yml") or source in built_in_recipes()):
            raise SynthkitError(
                f"{source}: is neither a dataset's folder nor a recipe; "
                "open recordings with synthkit.datasets.load_recordings"
            )
        source = load_recipe(source)
    if isinstance(source, Recipe | Mapping):
        changes = {f"audio.{key}": value for key, value in audio.items() if value is not None}
        return Soundscapes(load_recipe(source, changes), split or "train", stems=stems)
    if audio["duration"] is not None and not isinstance(source, Recordings):
        raise SynthkitError("only recipes and recordings take a `duration`; other clips keep their length")
    if is_path or isinstance(source, reader.Dataset):
        return (reader.Dataset(source) if is_path else source).split(split or "train", stems=stems)
    if isinstance(source, ClipSource):
        return source
    # A list is cheap to check whole. Any other sequence may read a file for each clip.
    return ClipList(source, None if isinstance(source, list | tuple) else classes)


def _is_for_training(split: str, recipe: Recipe | None) -> bool:
    splits = list(recipe.splits if recipe else ())
    named = [name for name in (split, *splits) if "train" in name.lower()]
    held_out = split.lower().startswith(("val", "dev", "test", "eval"))
    return split in named if named else not held_out and split in splits[:1]


def _classes_and_scenes(recipe: Recipe) -> tuple[list[str], list[str]]:
    """A recipe that makes no clips takes them from its recordings."""
    if recipe.scenes:
        with recipe.locating_errors():
            return find_classes(recipe, open_catalog(recipe)), list(recipe.scenes)
    sets = open_recordings(recipe).values()
    classes = recipe.labels.classes or classes_of(sets)
    return list(classes), sorted({name for each in sets for name in each.scenes})


def _ordered(kind: str, asked: Sequence[str] | None, found: Sequence[str]) -> list[str]:
    if asked is None:
        return list(found)
    if isinstance(asked, str) or len(set(asked)) != len(asked):
        raise SynthkitError(f"{kind} must be a list without repeated names, not {asked!r}")
    if missing := [repr(name) for name in found if name not in asked]:
        raise SynthkitError(f"the data has {some_of(missing)}, but the {kind} are {some_of(asked)}")
    return list(asked)


def _check_recordings(
    recordings: Recordings, split: str, classes: Sequence[str] | None, recipe: Recipe | None
) -> None:
    if spelled_as_in([recordings.split], split) != recordings.split:
        raise SynthkitError(
            f"{recordings.place}: these recordings are in the split {recordings.split!r}, "
            f"not {split!r}; give each split its own, with `split`"
        )
    if classes is not None:
        recordings.check_classes(classes)
    # `recipe_datasets` checks the recipe's own.
    if recipe and recordings.settings not in recipe.recordings.values():
        recipe_recordings(recipe, split, recordings)


def recipe_datasets(
    recipe: RecipeLike, split: str = "train", *, data: str | Path | None = None, **options: Any
) -> list[tuple[SoundscapeDataset, float]]:
    """Open all the data that a recipe gives a split: its synthetic clips, then each of its `recordings`.

    Args:
        recipe: A `Recipe`, or anything that `load_recipe` takes.
        split: The split's name.
        data: The folder of a generated dataset, to be read in place of fresh clips.
        **options: Keywords for each `SoundscapeDataset`.

    Returns:
        Pairs of a dataset and its share of a batch, for `endless_batches`.

    Raises:
        SynthkitError: If two splits share a recording, or the shares of the recordings add up to more than 1.

    Example:
        >>> [(data.split, share) for data, share in sk.learn.recipe_datasets("demo")]
        [('train', 1)]
    """
    recipe = load_recipe(recipe)
    split = spelled_as_in(recipe.splits, split)
    real = recipe_recordings(recipe, split).values()
    rest = 1 - sum(each.settings.share for each in real)
    if data is not None:
        stored = reader.Dataset(data)
        options = {"classes": stored.classes, "scenes": stored.scenes} | options
    has_clips = bool(
        recipe.scenes and recipe.splits.get(split)
        if data is None
        else stored.splits.get(spelled_as_in(stored.splits, split))
    )
    pairs = []
    if not real or (has_clips and rest > 1e-6):
        synthetic = SoundscapeDataset(data or recipe, split, recipe=recipe if data else None, **options)
        options |= {"classes": synthetic.classes, "scenes": synthetic.scenes}
        pairs.append((synthetic, rest))
    elif has_clips and rest < -1e-6:
        with recipe.locating_errors():
            cause = f"the shares of the split {split!r} add up to {1 - rest:g}; they may be at most 1"
            raise SettingError(("recordings",), cause)
    return pairs + [(SoundscapeDataset(each, recipe=recipe, **options), each.settings.share) for each in real]
