"""The events of a batch, with their directions, on their way through the steps of `WaveformAugment`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from synthkit import augment
from synthkit.augment.arrays import BLANK
from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.editing import WithPartner
from synthkit.augment.event_forms import read_events
from synthkit.augment.rotation import Turning
from synthkit.clip import Clip, events_within
from synthkit.errors import SynthkitError
from synthkit.learn.waveform_kernels import Draws
from synthkit.learn.waveform_labels import judged
from synthkit.spatial import MicrophoneArray


class BatchEvents:
    """Each item's events are in a clip with no channels, which the transforms' own `apply` moves."""

    def __init__(self, events: Any, audio: Tensor, sample_rate: int, array: MicrophoneArray | None) -> None:
        items, _, samples = audio.shape
        if not isinstance(events, Sequence) or len(events) != items:
            raise SynthkitError(f"`events` must have one list of events for each of the {items} items")
        blank = BLANK.changed(audio=np.empty((0, samples), np.float32), sample_rate=sample_rate, array=array)
        read = [read_events(each) for each in events]
        self._clips = [blank.changed(events=events_within(own, blank.duration)) for own, _ in read]
        self._context = Context(partners=list(self._clips))
        # An item with no events takes the form of the others, since it may get some from its partner.
        usual = next((restore for own, restore in read if own), list)
        self._restorers = [restore if own else usual for own, restore in read]

    def clips(self, items: Iterable[int]) -> dict[int, Clip]:
        return {item: self._clips[item] for item in items}

    def keep(self, before: Mapping[int, Clip], after: Mapping[int, Clip]) -> None:
        for item, clip in after.items():
            self._clips[item] = self._clips[item].changed(events=clip.events)

    def follow(self, step: Transform, draws: Draws, before: Tensor, after: Tensor) -> None:
        for item, drawn in draws.items.items():
            clip = self._clips[item]
            if isinstance(step, augment.Shift | WithPartner | Turning):
                changed = step.apply(clip, drawn, self._context)
            else:
                changed = judged(step, drawn, clip, before[item], after[item])
            self._clips[item] = clip.changed(events=changed.events)

    def tensors(self) -> tuple[Any, ...]:
        return ([restore(clip.events) for restore, clip in zip(self._restorers, self._clips, strict=True)],)
