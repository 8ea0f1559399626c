"""Transforms that change the level: gain, compression and clipping."""

from abc import abstractmethod
from typing import Annotated

import numpy as np

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.stems import each_stem, scaled, with_residual, without_offset
from synthkit.clip import Clip, to_gain
from synthkit.distributions import Distribution, Within, between, fixed
from synthkit.dsp.mix import compressor_gains, peak
from synthkit.plan import Drawn


class Gain(Transform):
    """Change the level. In a recipe, a clip that would then clip is scaled back.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Gain(db=-6)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -6
    """

    db: Annotated[Distribution, Within(-120, 120)] = between(-12, 12)
    """Decibels."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return scaled(clip, to_gain(drawn["db"]))


class _LevelDependent(Transform):
    @abstractmethod
    def _changed(self, clip: Clip, drawn: Drawn) -> Clip:
        """`clip` has no DC offset, which is put back afterwards."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        if (audio := without_offset(clip)) is clip.audio:
            return self._changed(clip, drawn)
        changed = self._changed(with_residual(clip, audio, "offset"), drawn)
        return with_residual(changed, changed.audio + (clip.audio - audio), "offset")


class Compress(_LevelDependent):
    """Dynamic range compression that looks ahead, so it adds no delay. Stems take the mix's gain curve.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Compress(threshold=-20, ratio=4)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -15
    """

    threshold: Annotated[Distribution, Within(-120, 0)] = between(-30, -10)
    """Decibels from the clip's loudest moment, so that the step does the same at any overall level."""
    ratio: Annotated[Distribution, Within(1, 1000)] = between(2, 6)
    """Decibels in for each decibel out, above the threshold."""
    attack: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.005)
    """Seconds: the time constant with which the gain falls ahead of a sound."""
    release: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.1)
    """Seconds: the time constant with which the gain recovers."""

    def _changed(self, clip: Clip, drawn: Drawn) -> Clip:
        gains = compressor_gains(clip.audio, clip.sample_rate, **drawn)
        stems = each_stem(clip.stems, lambda stem: (stem.audio * gains[stem.start : stem.end], stem.start))
        # A mono result takes over the array of the gains.
        audio = np.multiply(clip.audio, gains, gains[None] if clip.channels == 1 else None)
        return clip.changed(audio=audio, stems=stems)


class Clipping(_LevelDependent):
    """Overload. It is not linear, so stems stay as they were, and a residual stem holds the distortion.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Clipping(level=-6)
        >>> round(float(step(clip, np.random.default_rng(0)).audio.max()), 2)
        0.5
    """

    level: Annotated[Distribution, Within(-60, 0)] = between(-12, 0)
    """Decibels from the clip's peak at which the waveform is cut."""
    soft: bool = False
    """Bend the waveform towards that level along a tanh."""

    def _changed(self, clip: Clip, drawn: Drawn) -> Clip:
        ceiling = np.float32(peak(clip.audio) * to_gain(drawn["level"]))
        if not self.soft or not ceiling:
            return with_residual(clip, clip.audio.clip(-ceiling, ceiling), self.name)
        audio = clip.audio / ceiling
        np.tanh(audio, out=audio)
        audio *= ceiling
        return with_residual(clip, audio, self.name)
