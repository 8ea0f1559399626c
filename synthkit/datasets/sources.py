"""`ClipSource`, which every supply of clips becomes, and the wrappers that resample, select and augment one."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from synthkit.augment import Context
from synthkit.augment.erasure import after_resampling
from synthkit.augment.stems import below_full_scale
from synthkit.augment.timeline import fit
from synthkit.banks.catalog import Catalog
from synthkit.clip import Audio, Clip, Supervision
from synthkit.datasets.targets import check_whole_numbers
from synthkit.distributions import random_stream
from synthkit.errors import SynthkitError
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Seconds, Step
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.workers import Workers
from synthkit.spatial import MicrophoneArray

NEIGHBOURS = 100
"""A generated clip's partner is among so many: those that end with it, or else the split's first.

Clips are drawn independently, so these are as good as any, and a split can grow without changing the old ones.
"""
ClipTransform = Callable[[Clip, np.random.Generator, Context], Clip]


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
    array: MicrophoneArray | None = None
    """What recorded its clips, if they are spatial."""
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
            raise SynthkitError(f"expected a sequence of one or more Clips, not {clips!r:.60}")
        self.clips = clips
        first = self.clip(0)
        self.sample_rate, self.channels, self.array = first.sample_rate, first.channels, first.array
        labels = [(clip.events, clip.scene) for clip in self] if classes is None else []
        self.classes = classes or sorted({event.label for events, _ in labels for event in events})
        self.scenes = sorted({scene for _, scene in labels if scene})

    def __len__(self) -> int:
        return len(self.clips)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        if not isinstance(clip := self.clips[index], Clip):
            raise SynthkitError(f"each item must be a Clip(audio, sample_rate, events), not {clip!r:.60}")
        # A read-only view, so that a training loop that works in place cannot change the user's own array.
        return clip.changed(audio=np.broadcast_to(clip.audio, clip.audio.shape))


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
        if self.channels != self.source.channels:
            self.array = None

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip = self.source.clip(index, epoch)
        if (clip.sample_rate, clip.channels) == (self.sample_rate, self.channels):
            return clip
        array = clip.array

        def convert(audio: Audio) -> Audio:
            return resampled(with_channels(audio, self.channels, array), clip.sample_rate, self.sample_rate)

        if clip.channels != self.channels:  # nothing is left of a spatial image
            clip = clip.changed(array=None, events=[replace(event, direction=None) for event in clip.events])
        converted = replace(clip, audio=convert(clip.audio), sample_rate=self.sample_rate, stems=())
        stems = [replace(stem, start=0, audio=convert(stem.padded(clip.samples))) for stem in clip.stems]
        return after_resampling(converted, clip.sample_rate, lambda: clip).changed(stems=stems or ())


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


class Partners(ClipSource):
    """The clips that a mixing step may add to another. Each is made only if it is drawn."""

    def __init__(self, count: int, make: Callable[[int], Clip]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def clip(self, index: int, epoch: int = 0) -> Clip:
        return self._make(index)


class Augmenter:
    """Draws and applies a recipe's steps. Banks that they name are used in their part for `split`.

    `form` is the sample rate and channel count of the clips that it will be given, and `durations` the shortest
    and the longest of them. By default, both are those of the recipe's own clips.
    """

    def __init__(
        self,
        recipe: Recipe,
        split: str,
        catalog: Catalog | None = None,
        workers: Workers | None = None,
        form: tuple[int, int] | None = None,
        durations: tuple[Seconds, Seconds] | None = None,
    ) -> None:
        self.chain, self.copies = recipe.augment.chain, recipe.augment.copies
        key, workers = ("augment",), workers or Workers()
        rate, channels = form or (recipe.audio.sample_rate, recipe.audio.channels)
        own = [scene.duration or recipe.audio.duration for scene in recipe.scenes.values() if scene.weight]
        ends = durations or [end for each in own or [recipe.audio.duration] for end in each.support]
        with recipe.locating_errors():
            self.chain.refuse_late_crops(min(ends), key)
            self.chain.refuse_huge_clips(max(ends), rate * channels, key, rendered=not durations)
            if catalog is None and self.chain.uses(key):
                # With all the recipe's banks, since they decide each other's splits.
                catalog = Catalog(recipe.banks, recipe.uses(), list(recipe.splits), workers)
                catalog.refuse_unusable()
            self.context = Context(catalog=catalog, split=split, seed=recipe.seed, channels=channels)
            self.chain.prepare(key, self.context, rate, workers)

    def plan(
        self, rng: np.random.Generator, partners: Partners, index: int, copy: int, nearby: bool = False
    ) -> list[Step]:
        """The draws for a changed copy of the clip at `index`. If `nearby`, partners are among its neighbours."""
        end = max(index + 1, NEIGHBOURS)
        places = range(end - NEIGHBOURS, min(end, len(partners))) if nearby else None
        context = replace(self.context, partners=partners, partner_places=places, own_index=index, copy=copy)
        return self.chain.plan(rng, context)

    def apply(self, clip: Clip, steps: Sequence[Step], partners: Partners, samples: int | None) -> Clip:
        """The changed clip, below full scale. It is fitted to `samples`, unless a step crops or pads it."""
        clip = self.chain.replay(clip, steps, replace(self.context, partners=partners))
        if samples is not None and not self.chain.sets_duration(steps):
            clip = fit(clip, samples)
        return below_full_scale(clip)


class Augmented(SourceWrapper):
    """A source's clips, changed in another way in each epoch. Mixing steps take partners from the same source.

    Args:
        source: A `ClipSource`, or any sequence of clips.
        transform: Any transform of `synthkit.augment`. It is applied last.
        recipe: Its `augment.steps` are applied, if they cover the split and the source is not augmented already.
            The clips keep their length. With n `copies`, one clip in n + 1 is left as it is.
        split: By default the source's. It chooses the random streams, and the part of any bank that a step uses.
        seed: Another seed gives other draws.

    Raises:
        SynthkitError: If `transform` cannot be called, or the recipe has a mistake.

    Example:
        >>> clip = sk.Clip(np.full(8000, 0.1), 8000)
        >>> varied = sk.datasets.Augmented([clip], sk.augment.Gain())
        >>> varied.clip(0, epoch=0).steps != varied.clip(0, epoch=1).steps
        True
    """

    def __init__(
        self,
        source: Sequence[Clip],
        transform: ClipTransform | None = None,
        *,
        recipe: RecipeLike | None = None,
        split: str | None = None,
        seed: int = 0,
    ) -> None:
        if transform is not None and not callable(transform):
            raise SynthkitError(f"the transform must be one of synthkit.augment, not {transform!r:.60}")
        super().__init__(source, split=split)
        self.transform, self._augmenter = transform, None
        self._context = Context(split=self.split, seed=seed)
        recipe = None if recipe is None else load_recipe(recipe)
        if recipe and recipe.augment.covers(self.split) and not self.augmented:
            self._augmenter = Augmenter(recipe, self.split, form=(self.sample_rate, self.channels))
            self.augmented = True
        self.varies = self.varies or self._augmenter is not None or transform is not None

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip, seed = self.source.clip(index, epoch), self._context.seed
        partners = Partners(len(self), lambda other: self.source.clip(other, epoch))
        if augmenter := self._augmenter:
            rng = random_stream(seed, "outside steps", self.split, epoch, index)
            copy = int(rng.random() * (1 + augmenter.copies))
            if copy or not augmenter.copies:
                steps = augmenter.plan(rng, partners, index, max(copy - 1, 0))
                clip = augmenter.apply(clip, steps, partners, clip.samples)
        if self.transform is None:
            return clip
        rng = random_stream(seed, "transform", self.split, epoch, index)
        return self.transform(clip, rng, replace(self._context, partners=partners, own_index=index))
