"""The transforms of `synthkit.augment` on a batch of waveforms, on the device that holds it.

Draws and labels are the transforms' own work, on the CPU. Labels follow in clips that have no channels, which cost
nothing to move or mix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from synthkit import augment
from synthkit.augment import frames
from synthkit.augment.arrays import BLANK, MOST_CHANNELS, as_numpy, checked_rate, finite, like
from synthkit.augment.base import Transform
from synthkit.augment.chain import NO_CONTEXT, Chain, Context
from synthkit.augment.editing import WithPartner
from synthkit.augment.erasure import without_erased
from synthkit.augment.filters import Filter
from synthkit.augment.randomness import default_rng
from synthkit.augment.timeline import fit, rescaled
from synthkit.augment.warping import after_warp
from synthkit.clip import Audio, Clip, to_samples
from synthkit.datasets.targets import known_frames
from synthkit.errors import SynthkitError
from synthkit.learn.waveform_kernels import Draws, has_kernel, process
from synthkit.plan import Drawn, Seconds
from synthkit.runtime.registry import is_built_in

_ONE_PASS = (augment.Gain, augment.Shift, augment.BlockMix, augment.Mixup)
"""For these, PyTorch is the faster way on a CPU too. The others have compiled loops that beat it there."""
_KEEPING_LABELS = (augment.Gain, augment.Noise, augment.RecordedNoise, augment.Reverb)


class WaveformAugment(nn.Module):
    """Augment a batch of waveforms and its targets on their device, with draws of its own for each item.

    It takes gain, shift, speed, every filter, distance, noise, recorded noise, reverb, microphone, block mix and
    mixup, and any combination of them. Partners are other items of the batch, as they were before any step.
    The length never changes. In evaluation mode the module does nothing.

    Args:
        steps: A transform of `synthkit.augment`, or a list of them.
        sample_rate: Of the audio, in hertz.
        hop: Seconds from one frame of the targets to the next. By default they divide the audio evenly.
        drop_erased: Whether an event that a filter or a change of speed removes loses its targets. This is judged
            on the CPU, so on another device it costs a copy of the audio before and after each such step.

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
    ) -> None:
        super().__init__()
        self.transform = steps if isinstance(steps, Transform) else augment.Compose(steps=steps)
        self.sample_rate, self.hop, self.drop_erased = checked_rate(sample_rate), hop, drop_erased
        self._chain = Chain(self.transform)
        for step in self._chain.leaves:
            if step.sets_duration or not (is_built_in(type(step)) and has_kernel(step)):
                raise SynthkitError(
                    f"{step!r:.60} cannot be applied to a batch; call it on each item in your Dataset"
                )
            if isinstance(step, WithPartner) and step.partners is not None:
                raise SynthkitError(f"{step.name}: partners come from the batch, so give none")
        self._mixes = bool(self._chain.needing_partners())

    def extra_repr(self) -> str:
        return f"{self.transform!r}, sample_rate={self.sample_rate}"

    def forward(
        self,
        audio: Tensor,
        targets: Tensor | None = None,
        known: Tensor | None = None,
        *,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Augment a batch. Nothing is changed in place, and gradients pass through to the audio.

        Args:
            audio: Shaped (batch, channels, samples).
            targets: Values from 0 to 1, shaped (batch, frames, classes). They are moved on the CPU, and come back
                on the device that they were on.
            known: Which frames of the targets count in the loss, shaped (batch, frames).
            rng: The source of the draws. By default they follow from PyTorch's global generator and the rank.

        Returns:
            The audio alone, or a tuple of the audio, the targets and `known`, as far as they were given.

        Raises:
            SynthkitError: If a shape is wrong or ambiguous.
        """
        _check_shapes(audio, targets, known)
        labels = None if targets is None else _Labels(self, audio.shape[2], targets, known)
        if self.training:
            audio = self._augmented(audio.float(), labels, rng or default_rng()).to(audio.dtype)
        return audio if labels is None else (audio, *labels.tensors())

    def _augmented(self, audio: Tensor, labels: "_Labels | None", rng: np.random.Generator) -> Tensor:
        originals, places = audio, range(len(audio))
        by_slot: list[dict[int, Drawn]] = [{} for _ in self._chain.leaves]
        for item in places:
            context = Context(partner_places=places, own_index=item) if self._mixes else NO_CONTEXT
            for planned in self._chain.plan(rng, context):
                by_slot[planned.slot][item] = planned.drawn
        is_plain_memory = audio.is_cpu and not audio.requires_grad
        for step, items in zip(self._chain.leaves, by_slot, strict=True):
            own = None if isinstance(step, _KEEPING_LABELS) else labels
            if items and is_plain_memory and not isinstance(step, _ONE_PASS):
                audio = self._one_by_one(step, audio, items, own)
            elif items:
                before, audio = audio, process(step, audio, Draws(items, self.sample_rate, originals))
                if own:
                    own.follow(step, items, before, audio)
        return audio

    def _one_by_one(
        self, step: Transform, audio: Tensor, items: dict[int, Drawn], labels: "_Labels | None"
    ) -> Tensor:
        result, blank = (
            torch.empty(audio.shape, dtype=audio.dtype, device="cpu"),
            BLANK.changed(sample_rate=self.sample_rate),
        )
        for item, (old, new) in enumerate(zip(audio.contiguous().numpy(), result.numpy(), strict=True)):
            if item not in items:
                new[:] = old
                continue
            clip = (labels.clip(item) if labels else blank).changed(audio=finite(old))
            clip = fit(step.apply(clip, items[item], NO_CONTEXT), old.shape[1])
            new[:] = clip.audio
            if labels:
                labels.keep(item, clip)
        return result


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


class _Labels:
    """Each item's targets, on their way through the steps."""

    def __init__(self, module: WaveformAugment, samples: int, targets: Tensor, known: Tensor | None) -> None:
        self._targets, self._known, self._rate = targets, known, module.sample_rate
        self._silence: Audio = np.empty((0, samples), np.float32)
        duration, self._given = samples / self._rate, as_numpy(targets, "targets")
        self._hop = frames.checked_hop(targets.shape, duration, module.hop, None)
        self._matrices = frames.checked_matrix(self._given)
        self._by_sound = module.drop_erased and module._chain.follows_sounds
        self._changed: dict[int, Clip] = {}

    @cached_property
    def _originals(self) -> list[Clip]:
        """Made only if a step can change labels."""
        blank, clips = BLANK.changed(audio=self._silence, sample_rate=self._rate), []
        unknown: list[list[tuple[Seconds, Seconds]]] = [[] for _ in self._matrices]
        if self._known is not None:
            items, edges = np.nonzero(np.diff(~as_numpy(self._known, "known"), prepend=False, append=False))
            for item, (onset, offset) in zip(
                items[::2], (edges * self._hop).reshape(-1, 2).tolist(), strict=True
            ):
                unknown[item].append((onset, offset))
        for matrix, spans in zip(self._matrices, unknown, strict=True):
            events = frames.events_of(matrix, self._hop, blank.duration, self._by_sound)
            clips.append(blank.changed(events=events, unreviewed=spans))
        return clips

    def clip(self, item: int) -> Clip:
        return self._changed.get(item) or self._originals[item]

    def keep(self, item: int, clip: Clip) -> None:
        self._changed[item] = clip.changed(audio=self._silence)

    def follow(self, step: Transform, items: dict[int, Drawn], before: Tensor, after: Tensor) -> None:
        """Do to the labels what a step has done to the audio."""
        if isinstance(step, augment.Shift | WithPartner):
            context = Context(partners=self._originals)
            for item, drawn in items.items():
                self._changed[item] = step.apply(self.clip(item), drawn, context)
            return
        for item, drawn in items.items():
            clip = self.clip(item)
            is_judged = step._may_erase(drawn) and any(map(frames.is_sound, clip.events))
            if isinstance(step, augment.Speed):
                stretch, ratio = step.stretch_and_ratio(drawn)
                samples = max(to_samples(clip.samples, stretch), 1)
                if is_judged and ratio > 1:
                    warped = after_warp(
                        _heard(clip, before[item]), _on_cpu(after[item, :, :samples]), (), ratio
                    )
                else:
                    warped = rescaled(clip, np.empty((0, samples), np.float32), (), ratio)
                self.keep(item, fit(warped.changed(audio=warped.audio[:0]), clip.samples))
            elif is_judged:
                gains = step.gains(drawn, self._rate) if isinstance(step, Filter | augment.Distance) else None
                self.keep(
                    item, without_erased(_heard(clip, before[item]), _heard(clip, after[item]), gains=gains)
                )

    def tensors(self) -> tuple[Tensor, ...]:
        """The targets, and `known` if it was given."""
        targets, known = self._targets, self._known
        pairs = [(item, (self._originals[item], clip)) for item, clip in self._changed.items()]
        if moved := [item for item, (old, new) in pairs if not frames.are_unchanged(old, new)]:
            matrices = self._matrices.copy()
            matrices[moved] = 0
            for item in moved:
                frames.write_targets(matrices[item], self._changed[item], self._hop)
            targets = like(targets, frames.in_type(matrices, self._given.dtype))
        if known is None:
            return (targets,)
        mask = as_numpy(known, "known").copy()
        for item, (old, new) in pairs:
            if list(old.unreviewed) != list(new.unreviewed):
                mask[item] = known_frames(new, self._hop, mask.shape[1])
        return targets, like(known, mask)


def _on_cpu(audio: Tensor) -> Audio:
    return finite(np.ascontiguousarray(audio.numpy(force=True)))


def _heard(clip: Clip, audio: Tensor) -> Clip:
    return clip.changed(audio=_on_cpu(audio))
