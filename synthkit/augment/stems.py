"""Changing a clip's sound but not its timing, with its stems kept in step.

Stems always sum to the mix. They follow a linear step. A non-linear one, such as clipping, has no share per
source, so it leaves them as they entered it, and what it added or took away becomes a `residual` stem.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from synthkit.augment.erasure import Gains, without_erased
from synthkit.clip import Audio, Clip, Stem, to_gain
from synthkit.dsp.jit import kernel
from synthkit.dsp.loudness import rms
from synthkit.dsp.mix import peak
from synthkit.plan import Decibels

CEILING = 0.99
_BLOCKS, _PROBES = 8, 512


def scaled(clip: Clip, gain: float) -> Clip:
    stems = clip.stems and each_stem(clip.stems, lambda stem: (stem.audio * gain, stem.start))
    return clip.changed(audio=clip.audio * gain, stems=stems)


def below_full_scale(clip: Clip) -> Clip:
    """Scaled down, if it would clip, with the factor recorded."""
    highest = peak(clip.audio)
    if highest <= CEILING:
        return clip
    gain = CEILING / highest
    return scaled(clip, gain).changed(gain=clip.gain * gain)


def without_offset(clip: Clip) -> Audio:
    """The audio without its DC offset, which is no sound and must not count in a level. Mostly the audio itself."""
    if clip.plan or clip.isolated or not _may_have_offset(clip.audio):
        return clip.audio
    blocks = clip.audio[:, : clip.samples - clip.samples % _BLOCKS].reshape(clip.channels, _BLOCKS, -1)
    means = blocks.mean(axis=2, dtype=np.float64)
    offsets = np.median(means, axis=1, keepdims=True)
    # A thump has a mean too, but not the same one all through.
    is_steady = (np.abs(means - offsets) < np.abs(offsets) / 2).all(axis=1, keepdims=True)
    return clip.audio - (offsets * is_steady).astype(np.float32) if is_steady.any() else clip.audio


@kernel
def _may_have_offset(audio: Audio) -> bool:
    """Whether, by a few samples from all over it, a channel's mean is a hundredth of its power or more."""
    for channel in audio:
        total = energy = 0.0
        for at in range(_PROBES):
            value = channel[int((at * 40503 & 65535) / 65536 * len(channel))]
            total, energy = total + value, energy + value * value
        if total * total > 0.01 * _PROBES * energy and len(channel) >= _BLOCKS:
            return True
    return False


def with_noise(clip: Clip, noise: Audio, snr: Decibels, label: str) -> Clip:
    """With more background, whose RMS is `snr` below the clip's. Mono noise goes to every channel."""
    level = rms(noise, clip.sample_rate)
    gain = level and to_gain(-snr) * rms(without_offset(clip), clip.sample_rate) / level
    audio = gain * (noise if len(noise) == clip.channels else noise.repeat(clip.channels, axis=0))
    stems = [*clip.stems, Stem("background", label, 0, audio.copy())] if clip.stems else []
    audio += clip.audio
    return clip.changed(audio=audio, stems=stems)


def with_residual(clip: Clip, audio: Audio, label: str) -> Clip:
    stems = [*clip.stems, Stem("residual", label, 0, audio - clip.audio)] if clip.stems else []
    return clip.changed(audio=audio, stems=stems)


def each_stem(stems: Iterable[Stem], change: Callable[[Stem], tuple[Audio, int]]) -> list[Stem]:
    """New audio and a new start for each stem. One with nothing left stays, so that their order holds."""
    changed = []
    for stem in stems:
        audio, start = change(stem) if stem.audio.size else (stem.audio, 0)
        changed.append(replace(stem, audio=audio, start=start if audio.size else 0))
    return changed


def filtered(
    clip: Clip,
    process: Callable[[Audio], Audio],
    ringing: int,
    *,
    causal: bool = False,
    may_erase: bool = True,
    gains: Gains | None = None,
) -> Clip:
    """After a linear, time-invariant step, which spreads a sound by at most `ringing` samples."""

    def follow(stem: Stem) -> tuple[Audio, int]:
        before, after = 0 if causal else min(ringing, stem.start), min(ringing, clip.samples - stem.end)
        return process(np.pad(stem.audio, ((0, 0), (before, after)))), stem.start - before

    changed = clip.changed(audio=process(clip.audio), stems=each_stem(clip.stems, follow))
    return without_erased(clip, changed, gains=gains) if may_erase else changed
