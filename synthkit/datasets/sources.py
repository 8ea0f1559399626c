"""`ClipSource`, which every supply of clips becomes, and the kinds of it that need no recipe."""

import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from synthkit.augment.erasure import after_resampling
from synthkit.clip import Clip, Supervision
from synthkit.errors import SynthkitError
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Seconds


def check_whole_numbers(least: int, **values: object) -> None:
    """Refuse an argument that is not None and not a whole number from `least` up."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise SynthkitError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_seconds(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | float | np.floating | np.integer) and 0 < value < math.inf):
            raise SynthkitError(f"the {name} must be a positive number of seconds, not {value!r}")


class ClipSource(Sequence[Clip]):
    """A sequence of clips that are made or read when they are asked for.

    For a source of your own, set `classes` and `sample_rate`, and write `__len__` and `clip`. A clip must depend
    only on its index and epoch, so that every worker makes the same one. `source[index]` is the clip of epoch 0.

    Example:
        >>> class Beeps(sk.datasets.ClipSource):
        ...     classes, sample_rate = ["beep"], 8000
        ...     def __len__(self):
        ...         return 3
        ...     def clip(self, index, epoch=0):
        ...         return sk.Clip(np.sin(np.arange(8000) * (index + 1) / 10), 8000, [sk.Event("beep", 0, 1)])
        >>> [clip.duration for clip in Beeps()]
        [1.0, 1.0, 1.0]
    """

    classes: Sequence[str]
    """The labels that its events may have."""
    sample_rate: int
    """In hertz."""
    channels: int = 1
    scenes: Sequence[str] = ()
    """The scene labels that its clips may have."""
    split: str = "train"
    varies: bool = False
    """Whether another epoch gives other clips."""
    augmented: bool = False
    """Whether a recipe's `augment.steps` have been applied, so that they are not applied again."""
    window_duration: Seconds | None = None
    """If the clips are windows of longer audio, the length of a full window."""

    @abstractmethod
    def clip(self, index: int, epoch: int = 0) -> Clip:
        """The clip at an index, in an epoch. Both count from 0."""

    def checked(self, index: int) -> int:
        """The index counted from the start. Raises `IndexError` if there is no such clip."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no clip {index}; there are {len(self)}")
        return operator.index(index) % len(self)

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> list[Clip]: ...
    def __getitem__(self, index: int | slice) -> Clip | list[Clip]:
        if isinstance(index, slice):
            return [self.clip(at) for at in range(len(self))[index]]
        return self.clip(self.checked(index))


class ClipList(ClipSource):
    """Your own clips as a source. Its sample rate and channel count are those of the first clip.

    Args:
        clips: A list of `Clip`s, or any object with `len` and indexing that gives them.
        classes: The labels that events may have. By default, every clip is read once to find the classes and the
            scenes, which are then sorted. If you give them, only the first clip is read.

    Raises:
        SynthkitError: If `clips` is empty, or holds anything but clips.

    Example:
        >>> clip = sk.Clip(np.zeros(8000), 8000, [sk.Event("dog", 0.2, 0.5)])
        >>> sk.datasets.ClipList([clip]).classes
        ['dog']
    """

    def __init__(self, clips: Sequence[Clip], classes: Sequence[str] | None = None) -> None:
        if not (hasattr(clips, "__len__") and hasattr(clips, "__getitem__") and len(clips)):
            raise SynthkitError(f"give a sequence of one or more Clips, not {clips!r:.60}")
        self.clips, first = clips, self._as_clip(clips[0])
        self.sample_rate, self.channels = first.sample_rate, first.channels
        labels = [(clip.events, clip.scene) for clip in self] if classes is None else []
        self.classes = classes or sorted({event.label for events, _ in labels for event in events})
        self.scenes = sorted({scene for _, scene in labels if scene})

    def __len__(self) -> int:
        return len(self.clips)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip = self._as_clip(self.clips[index])
        # A read-only view, so that a training loop that works in place cannot change the user's own array.
        return clip.changed(audio=np.broadcast_to(clip.audio, clip.audio.shape))

    @staticmethod
    def _as_clip(item: object) -> Clip:
        if not isinstance(item, Clip):
            raise SynthkitError(f"each item must be a Clip(audio, sample_rate, events), not {item!r:.60}")
        return item


class SourceWrapper(ClipSource):
    """A source that changes the clips of another. It has that one's attributes, except for the `changed` ones."""

    def __init__(self, source: Sequence[Clip], **changed: Any) -> None:
        self.source = source if isinstance(source, ClipSource) else ClipList(source)
        for name in ClipSource.__annotations__:
            value = changed.get(name)
            setattr(self, name, getattr(self.source, name) if value is None else value)

    def __len__(self) -> int:
        return len(self.source)


class Resampled(SourceWrapper):
    """A source's clips at one sample rate and channel count.

    An event that lies above the new Nyquist frequency loses its label.

    Args:
        source: A `ClipSource`, or any sequence of clips.
        sample_rate: In hertz. By default the source's.
        channels: By default the source's. A clip with another count is mixed down, and copied to every channel.

    Example:
        >>> sk.datasets.Resampled([sk.Clip(np.zeros(8000), 8000)], 16000, channels=2)[0].audio.shape
        (2, 16000)
    """

    def __init__(
        self, source: Sequence[Clip], sample_rate: int | None = None, channels: int | None = None
    ) -> None:
        check_whole_numbers(1, sample_rate=sample_rate, channels=channels)
        super().__init__(source, sample_rate=sample_rate, channels=channels)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip = self.source.clip(index, epoch)
        if (clip.sample_rate, clip.channels) == (self.sample_rate, self.channels):
            return clip
        audio = resampled(with_channels(clip.audio, self.channels), clip.sample_rate, self.sample_rate)
        converted = replace(clip, audio=audio, sample_rate=self.sample_rate, stems=())
        return after_resampling(converted, clip.sample_rate, lambda: clip)


class Subset(SourceWrapper):
    """Some of a source's clips.

    Args:
        source: A `ClipSource`, or any sequence of clips.
        indices: The clips to keep, in their new order.
        supervision: "weak" withholds the times of their events from training, and "none" all their labels.

    Example:
        >>> clips = [sk.Clip(np.zeros(samples), 8000) for samples in (100, 200, 300)]
        >>> [clip.samples for clip in sk.datasets.Subset(clips, [2, 0])]
        [300, 100]
    """

    def __init__(
        self, source: Sequence[Clip], indices: Sequence[int], supervision: Supervision | None = None
    ) -> None:
        super().__init__(source)
        self.indices, self.supervision = indices, supervision
        try:
            for index in min(indices), max(indices):
                self.source.checked(index)
        except (IndexError, TypeError, ValueError) as error:
            raise SynthkitError(f"the indices must be those of one or more clips: {error}") from None

    def __len__(self) -> int:
        return len(self.indices)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip = self.source.clip(self.source.checked(self.indices[index]), epoch)
        return replace(clip, supervision=self.supervision) if self.supervision else clip
