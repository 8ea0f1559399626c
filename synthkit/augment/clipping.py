from typing import Annotated

import numpy as np

from synthkit.augment.base import Context, Transform, register
from synthkit.augment.stems import about_offset, with_residual
from synthkit.clip import Clip, to_gain
from synthkit.distributions import Distribution, Within, between
from synthkit.dsp.mix import peak
from synthkit.plan import Drawn


@register
class Clipping(Transform):
    """Overload. It is not linear, so stems stay as they were, and a residual stem holds the distortion."""

    level: Annotated[Distribution, Within(-60, 0)] = between(-12, 0)
    """Decibels from the clip's peak at which the waveform is cut."""
    soft: bool = False
    """Bend the waveform towards that level along a tanh."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return about_offset(clip, lambda sound: self._clipped(sound, drawn))

    def _clipped(self, clip: Clip, drawn: Drawn) -> Clip:
        ceiling = np.float32(peak(clip.audio) * to_gain(drawn["level"]))
        if not self.soft or not ceiling:
            return with_residual(clip, clip.audio.clip(-ceiling, ceiling), self.name)
        audio = clip.audio / ceiling
        np.tanh(audio, out=audio)
        audio *= ceiling
        return with_residual(clip, audio, self.name)
