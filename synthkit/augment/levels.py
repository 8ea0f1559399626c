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
    """Change the level. In a recipe, a clip that would then exceed full scale is scaled down again.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Gain(db=-6)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -6
    """

    keeps_directions = True
    db: Annotated[Distribution, Within(-120, 120)] = between(-12, 12)
    """The gain in decibels."""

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
    """Compress the dynamic range, without adding a delay. The stems get the same changes of gain as the mix.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Compress(threshold=-20, ratio=4)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -15
    """

    keeps_directions = True
    threshold: Annotated[Distribution, Within(-120, 0)] = between(-30, -10)
    """The level above which compression begins, in decibels relative to the clip's loudest moment. So the effect
    does not depend on the overall level."""
    ratio: Annotated[Distribution, Within(1, 1000)] = between(2, 6)
    """The compression ratio above the threshold: decibels in for each decibel out."""
    attack: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.005)
    """The time constant, in seconds, with which the gain falls before a loud sound."""
    release: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.1)
    """The time constant, in seconds, with which the gain recovers."""

    def _changed(self, clip: Clip, drawn: Drawn) -> Clip:
        gains = compressor_gains(clip.audio, clip.sample_rate, **drawn)
        stems = each_stem(clip.stems, lambda stem: (stem.audio * gains[stem.start : stem.end], stem.start))
        # A mono result takes over the array of the gains.
        audio = np.multiply(clip.audio, gains, gains[None] if clip.channels == 1 else None)
        return clip.changed(audio=audio, stems=stems)


class Clipping(_LevelDependent):
    """Distort the audio like an overloaded recorder. The stems are not changed, and a `residual` stem holds the
    distortion.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Clipping(level=-6)
        >>> round(float(step(clip, np.random.default_rng(0)).audio.max()), 2)
        0.5
    """

    level: Annotated[Distribution, Within(-60, 0)] = between(-12, 0)
    """The level at which the waveform is cut, in decibels relative to the clip's peak."""
    soft: bool = False
    """Whether to limit the waveform smoothly, with a tanh curve, instead of cutting it."""

    def _changed(self, clip: Clip, drawn: Drawn) -> Clip:
        ceiling = np.float32(peak(clip.audio) * to_gain(drawn["level"]))
        if not self.soft or not ceiling:
            return with_residual(clip, clip.audio.clip(-ceiling, ceiling), self.name)
        audio = clip.audio / ceiling
        np.tanh(audio, out=audio)
        audio *= ceiling
        return with_residual(clip, audio, self.name)
