"""The transforms of `synthkit.augment` on a batch of waveforms, on the device that holds it.

Draws and labels are made on the CPU, by the transforms' own rules.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from synthkit import augment
from synthkit.augment.arrays import BLANK, MOST_CHANNELS, checked_rate, finite
from synthkit.augment.base import Transform
from synthkit.augment.chain import NO_CONTEXT, Chain, Context
from synthkit.augment.editing import WithPartner
from synthkit.augment.randomness import default_rng
from synthkit.augment.timeline import fit
from synthkit.errors import SynthkitError
from synthkit.learn.waveform_events import BatchEvents
from synthkit.learn.waveform_kernels import Draws, has_kernel, is_plain_memory, process
from synthkit.learn.waveform_labels import BatchLabels
from synthkit.plan import Drawn, Seconds
from synthkit.runtime.registry import is_built_in
from synthkit.spatial import MicrophoneArray, checked_array

_ONE_PASS = (
    augment.Gain,
    augment.Shift,
    augment.BlockMix,
    augment.Mixup,
    augment.Rotate,
    augment.ChannelSwap,
)
"""On a CPU, the other steps are applied to one item at a time, since their compiled loops beat PyTorch there."""
_KEEPING_LABELS = (augment.Gain, augment.Noise, augment.RecordedNoise, augment.Reverb)


class WaveformAugment(nn.Module):
    """Augment a batch of waveforms and its targets on their device, with draws of its own for each item.

    It takes gain, shift, speed, every filter, distance, noise, recorded noise, reverb, microphone, block mix, mixup,
    rotate and channel swap, and any combination of them.
    Partners are other items of the batch, as they were before any step.
    The length never changes. In evaluation mode the module does nothing.

    Args:
        steps: A transform of `synthkit.augment`, or a list of them.
        sample_rate: Of the audio, in hertz.
        hop: Seconds from one frame of the targets to the next. By default they divide the audio evenly.
        drop_erased: Whether an event that a filter or a change of speed removes loses its targets. This is judged
            on the CPU, so on another device it costs a copy of the audio before and after each such step.
        array: The microphone array of spatial audio, as in a recipe's `audio.array`. Steps that would damage its
            directions are refused.

    Raises:
        SynthkitError: If a step cannot be applied to a batch.

    Example:
        >>> import torch
        >>> module = sk.learn.WaveformAugment([sk.augment.Gain(), sk.augment.Shift(seconds=0.25)], 8000)
        >>> audio, targets = module(torch.zeros(2, 1, 8000), torch.tensor([0.5, 1, 0, 0]).expand(2, 4)[..., None])
        >>> targets[0, :, 0].tolist()
        [0.0, 0.5, 1.0, 0.0]
    """

    def __init__(
        self,
        steps: Transform | Sequence[Transform],
        sample_rate: int,
        *,
        hop: Seconds | None = None,
        drop_erased: bool = True,
        array: MicrophoneArray | None = None,
    ) -> None:
        super().__init__()
        self.transform = steps if isinstance(steps, Transform) else augment.Compose(steps=steps)
        self.sample_rate, self.hop, self.drop_erased = checked_rate(sample_rate), hop, drop_erased
        self._chain = Chain(self.transform)
        self.array = None if array is None else checked_array(array)
        self._chain.refuse_for(self.array)
        for step in self._chain.transforms:
            if step.sets_duration or not (
                is_built_in(type(step)) and (step._combination or has_kernel(step))
            ):
                raise SynthkitError(
                    f"{step!r:.60} cannot be applied to a batch; call it on each item in your Dataset"
                )
            if isinstance(step, WithPartner) and step.partners is not None:
                raise SynthkitError(f"{step.name}: do not pass `partners`; they are taken from the batch")

    def extra_repr(self) -> str:
        return f"{self.transform!r}, sample_rate={self.sample_rate}"

    def forward(
        self,
        audio: Tensor,
        targets: Tensor | None = None,
        known: Tensor | None = None,
        *,
        events: Sequence[Any] | None = None,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Augment a batch. Nothing is changed in place, and gradients pass through to the audio.

        Args:
            audio: Shaped (batch, channels, samples).
            targets: Values from 0 to 1, shaped (batch, frames, classes). They are moved on the CPU, and come back
                on the device that they were on.
            known: Which frames of the targets count in the loss, shaped (batch, frames).
            events: Instead of `targets`, a list of events for each item, in any form that a transform takes. Their
                directions follow the audio. Make direction targets from them afterwards.
            rng: The source of the draws. By default they follow from PyTorch's global generator and the rank.

        Returns:
            The audio alone, or a tuple of the audio, the targets and `known` or the events, as far as given.

        Raises:
            SynthkitError: If a shape is wrong or ambiguous.
        """
        _check_shapes(audio, targets, known)
        if self.array:
            checked_array(self.array, audio.shape[1])
        labels: BatchLabels | BatchEvents | None = None
        if events is not None:
            if targets is not None:
                raise SynthkitError("give `events` or `targets`, not both")
            labels = BatchEvents(events, audio, self.sample_rate, self.array)
        elif targets is not None:
            by_sound = self.drop_erased and self._chain.follows_sounds
            labels = BatchLabels(targets, known, audio.shape[2], self.sample_rate, self.hop, by_sound)
        if self.training:
            audio = self._augmented(audio.float(), labels, rng or default_rng()).to(audio.dtype)
        return audio if labels is None else (audio, *labels.tensors())

    def _augmented(
        self, audio: Tensor, labels: BatchLabels | BatchEvents | None, rng: np.random.Generator
    ) -> Tensor:
        originals, by_slot = audio, self._chain.plan_batch(rng, _contexts(audio.shape[0]))
        for step, items in zip(self._chain.leaves, by_slot, strict=True):
            own = None if type(step) in _KEEPING_LABELS else labels
            if items and type(step) not in _ONE_PASS and is_plain_memory(audio):
                audio = self._one_by_one(step, audio, items, own)
            elif items:
                draws = Draws(items, self.sample_rate, originals, self.array)
                before, audio = audio, process(step, audio, draws)
                if own:
                    own.follow(step, draws, before, audio)
        return audio

    def _one_by_one(
        self,
        step: Transform,
        audio: Tensor,
        items: dict[int, Drawn],
        labels: BatchLabels | BatchEvents | None,
    ) -> Tensor:
        result, blank = np.empty(audio.shape, np.float32), BLANK.changed(sample_rate=self.sample_rate)
        clips, changed = labels.clips(items) if labels else {}, {}
        for item, (old, new) in enumerate(zip(audio.contiguous().numpy(), result, strict=True)):
            if item not in items:
                new[:] = old
                continue
            clip = clips.get(item, blank).changed(audio=finite(old), array=self.array)
            clip = fit(step.apply(clip, items[item], NO_CONTEXT), old.shape[1])
            new[:], changed[item] = clip.audio, clip.changed(audio=new)
        if labels:
            labels.keep(clips, changed)
        return torch.from_numpy(result)


@lru_cache(4)
def _contexts(items: int) -> dict[int, Context]:
    return {item: Context(partner_places=range(items), own_index=item) for item in range(items)}


def _check_shapes(audio: Any, targets: Any, known: Any) -> None:
    def form(value: Any) -> str:
        return (
            f"{value.dtype} shaped {tuple(value.shape)}"
            if isinstance(value, Tensor)
            else type(value).__name__
        )

    is_batch = isinstance(audio, Tensor) and audio.ndim == 3 and audio.is_floating_point() and audio.numel()
    if not is_batch or audio.shape[1] > min(audio.shape[2], MOST_CHANNELS):
        raise SynthkitError(
            f"audio must be a floating-point tensor shaped (batch, channels, samples), not {form(audio)}. "
            "A batch of mono audio is `audio[:, None]`"
        )
    if targets is not None and not (isinstance(targets, Tensor) and targets.shape[:-2] == (len(audio),)):
        raise SynthkitError(
            f"targets must be a tensor shaped ({len(audio)}, frames, classes), not {form(targets)}"
        )
    is_mask = isinstance(known, Tensor) and known.dtype == torch.bool
    if known is not None and (targets is None or not is_mask or known.shape != targets.shape[:2]):
        raise SynthkitError(
            f"`known` must be a bool tensor shaped as the targets' (batch, frames), not {form(known)}"
        )
