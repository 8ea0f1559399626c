from typing import Annotated

from synthkit.augment.base import Context, Transform, register
from synthkit.augment.stems import about_offset, shaped
from synthkit.clip import Clip
from synthkit.distributions import Distribution, Within, between, fixed
from synthkit.dsp.compressor import compressor_gains
from synthkit.plan import Drawn


@register
class Compress(Transform):
    """Dynamic range compression that looks ahead, so it adds no delay. Stems take the mix's gain curve."""

    threshold: Annotated[Distribution, Within(-120, 0)] = between(-30, -10)
    """Decibels from the clip's loudest moment, so that the step does the same at any overall level."""
    ratio: Annotated[Distribution, Within(1, 1000)] = between(2, 6)
    """Decibels in for each decibel out, above the threshold."""
    attack: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.005)
    """Seconds: the time constant with which the gain falls ahead of a sound."""
    release: Annotated[Distribution, Within(0.0001, 10)] = fixed(0.1)
    """Seconds: the time constant with which the gain recovers."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return about_offset(clip, lambda c: shaped(c, compressor_gains(c.audio, c.sample_rate, **drawn)))
