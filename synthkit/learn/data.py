"""Clips as training items."""

import operator
import os
import warnings
from collections.abc import Sequence
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from synthkit.clip import Clip, to_samples
from synthkit.datasets import Dataset as Stored
from synthkit.datasets.feeds import DatasetOptions, Transform, open_feed, recipe_recordings
from synthkit.datasets.recordings import Recordings
from synthkit.datasets.targets import frame_targets, known_frames, weak_targets
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import fitted
from synthkit.learn.batches import Item
from synthkit.plan import Seconds
from synthkit.recipe import Recipe

_WATCHED = 65536
"""How many of a dataset's first items are watched for repeats."""
_POSTS = 4096


class FrozenEpochWarning(UserWarning):
    """A loader is going over the same training clips again, though fresh ones are free."""


class Epoch:
    """Posted in shared memory, so that persistent workers, forked or spawned, see it change.

    DDP ranks that start from one parent share that memory too, so each posts under its own process id.
    """

    def __init__(self, items: int) -> None:
        self._number, self._begun = 0, False
        self._posts = torch.zeros((_POSTS, 2), dtype=torch.int64)
        self._visits = torch.zeros(min(items, _WATCHED), dtype=torch.uint8)
        self._repeats = torch.zeros(1, dtype=torch.int64)
        self._share()

    def _share(self) -> None:
        for tensor in self._posts, self._visits, self._repeats:
            tensor.share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker's tensors arrive shared. Those of a plain copy are its own, and need sharing anew.
        self.__dict__.update(state)
        self._share()

    @property
    def number(self) -> int:
        if get_worker_info() and (parent := parent_process()) and parent.pid:
            poster, epoch = self._posts.numpy()[parent.pid % _POSTS]
            if poster == parent.pid:
                return int(epoch)
        return self._number

    def set(self, epoch: int) -> None:
        if epoch < 0:
            raise SynthkitError(f"epochs count from 0, so there is no epoch {epoch}")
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


DEFAULT_HOP: Seconds = 0.02
LONGEST_HOP: Seconds = 60
"""A longer one is surely a number of samples."""


class SoundscapeDataset(Dataset[Item]):
    """Items for any DataLoader, from a recipe, a generated dataset's folder, or your own `Recordings`.

    An item is a function of the epoch and its index alone: `data[index]` takes the epoch from `set_epoch`,
    and `data[index, epoch]` names it. It holds:

    - "audio": float32 (channels, samples)
    - "targets": float32 (frames, classes), from 0 to 1; frame k covers `[k * hop, (k + 1) * hop)`
    - "weak": float32 (classes,)
    - "strong_known": bool (frames,), and "weak_known": bool (), which say what a loss may use
    - "scene": int64 (), an index into `scenes`, or -1; and "index": int64 ()

    Args:
        split: By default the split that the recordings state, or else "train".
        sample_rate: A recipe is rendered at it directly; files are resampled.
        hop: Seconds from frame to frame.
        frames: A fixed count. Alone, it divides the clip evenly; with `hop`, it cuts or pads the end.
        duration: Seconds in a window of your recordings; by default the recipe's, or 10.
        classes: The columns of the targets. `scenes` does the same for "scene".
        recipe: For a folder or recordings: the recipe whose classes, scenes, audio settings, seed and
            `augment.steps` they take on, so that they mix with its clips.
        transform: An augmentation, applied last. Its partners come from this dataset.
        fresh: Whether items change with the epoch. By default only in a split with "train" in its name, or in
            a recipe's first split if none has.
        seed: For the windows and the transform.
    """

    def __init__(
        self,
        source: Recipe | Recordings | str | os.PathLike[str],
        split: str | None = None,
        *,
        sample_rate: int | None = None,
        hop: Seconds | None = None,
        frames: int | None = None,
        channels: int | None = None,
        duration: Seconds | None = None,
        classes: Sequence[str] | None = None,
        scenes: Sequence[str] | None = None,
        recipe: Recipe | None = None,
        transform: Transform | None = None,
        fresh: bool | None = None,
        seed: int | None = None,
    ) -> None:
        for name, value in (("sample_rate", sample_rate), ("frames", frames), ("channels", channels)):
            if value is not None and not (isinstance(value, int | np.integer) and value > 0):
                raise SynthkitError(f"{name} must be a whole number above 0, not {value!r}")
        self.hop = DEFAULT_HOP if hop is None and frames is None else hop
        self.frames = frames
        if hop is not None and not 0 < hop <= LONGEST_HOP:
            raise SynthkitError(f"the hop must be in seconds, above 0 and up to {LONGEST_HOP:g}, not {hop}")
        options = DatasetOptions(sample_rate, channels, duration, classes, scenes, transform, fresh, seed)
        opened = source if isinstance(source, Recipe | Recordings) else Path(source)
        self.feed = open_feed(opened, split, recipe, options)
        self.split, self.fresh = self.feed.split, self.feed.fresh
        self.classes, self.scenes = self.feed.classes, self.feed.scenes
        self.sample_rate, self.channels = self.feed.sample_rate, self.feed.channels
        self.epoch = Epoch(len(self))

    def __len__(self) -> int:
        return len(self.feed)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch for the next pass, also in persistent workers. A fixed split ignores it."""
        self.epoch.set(epoch)

    def clip(self, index: int, epoch: int | None = None) -> Clip:
        """The clip behind an item, with its events."""
        return self.feed.clip(index, self.epoch.number if epoch is None else epoch)

    def __getitem__(self, key: int | tuple[int, int]) -> Item:
        index, epoch = key if isinstance(key, tuple) else (key, None)
        index = range(len(self))[operator.index(index)]
        if epoch is None and self.feed.varies:
            self.epoch.note_visit(index)
        try:
            return self.item(self.clip(index, epoch), index)
        except SynthkitError as error:
            # torch turns a worker's error into a RuntimeError unless it can be rebuilt from its message.
            raise SynthkitError(str(error)) from None

    def item(self, clip: Clip, index: int = -1) -> Item:
        """Any clip as an item, with this dataset's classes and frames."""
        audio = clip.audio
        if self.frames and self.feed.window:
            # A fixed number of frames asks for a fixed length, which a short recording lacks.
            audio = fitted(audio, max(to_samples(self.feed.window, clip.sample_rate), clip.samples))
        hop = self.hop or audio.shape[1] / clip.sample_rate / (self.frames or 1)
        timed = clip.events if clip.supervision == "strong" else ()
        arrays = {
            "audio": audio if audio.flags.writeable else audio.copy(),
            "targets": frame_targets(timed, self.classes, clip.duration, hop, self.frames),
            "weak": weak_targets(clip.events, self.classes),
            "strong_known": known_frames(clip, hop, self.frames),
            "weak_known": np.array(clip.supervision != "none" and not clip.unreviewed),
            "scene": np.array(self.scenes.index(clip.scene) if clip.scene in self.scenes else -1, np.int64),
            "index": np.array(index, np.int64),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def recipe_datasets(
    recipe: Recipe, split: str = "train", *, data: Path | None = None, **options: Any
) -> list[tuple[SoundscapeDataset, float]]:
    """All that a recipe gives a split, with shares for `endless_batches`: its clips, then its `recordings`.

    `data` is a generated dataset to read in place of fresh clips. Other keywords go to each dataset.
    """
    real = recipe_recordings(recipe, split).values()
    rest = 1 - sum(each.settings.share for each in real)
    if data is not None:
        stored = Stored(data)
        options = {"classes": stored.classes, "scenes": stored.scenes} | options
    has_clips = bool(recipe.scenes and recipe.splits.get(split) if data is None else stored.splits.get(split))
    pairs = []
    if not real or (has_clips and rest > 1e-6):
        synthetic = SoundscapeDataset(data or recipe, split, recipe=recipe, **options)
        options |= {"classes": synthetic.classes, "scenes": synthetic.scenes}
        pairs.append((synthetic, rest))
    elif has_clips and rest < -1e-6:
        with recipe.locating_errors():
            cause = f"the shares of the split {split!r} add up to {1 - rest:g}; they may be at most 1"
            raise SettingError(("recordings",), cause)
    return pairs + [(SoundscapeDataset(each, recipe=recipe, **options), each.settings.share) for each in real]
