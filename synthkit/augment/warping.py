"""Time stretch, pitch shift and speed. Next to each other in a chain, they are one pass."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.erasure import without_erased
from synthkit.augment.stems import each_stem, with_residual
from synthkit.augment.timeline import rescaled
from synthkit.clip import Audio, Clip, Stem
from synthkit.distributions import Distribution, Within, between
from synthkit.dsp.stretch import pitch_ratio, spectral_warp, warp
from synthkit.plan import Drawn, Seconds
from synthkit.runtime.extras import require_extra
from synthkit.spatial import MicrophoneArray

_MOST = 16


def after_warp(clip: Clip, audio: Audio, stems: Sequence[Stem], ratio: float) -> Clip:
    """With its audio at another pace and `ratio` times its frequencies, less the events that passed Nyquist."""
    warped = rescaled(clip, audio, stems, ratio)
    if ratio == 1:
        return warped
    highest, scale = clip.sample_rate / 2 / ratio, warped.samples / clip.samples
    return without_erased(clip, warped, scale, ratio, lambda hz: np.where(hz > highest, 0.0, 1.0))


class Warping(Transform):
    keeps_directions = True
    method: Literal["splice", "spectral"] = "splice"
    """`splice` keeps attacks sharp. `spectral` suits chords and choruses; it needs the `spectral` extra."""

    @model_validator(mode="after")
    def _has_its_library(self) -> Self:
        if self.method == "spectral":
            require_extra("spectral", "python_stretch", "`method: spectral`")
        return self

    @abstractmethod
    def stretch_and_ratio(self, drawn: Drawn) -> tuple[float, float]:
        """The factors of length and of frequency."""

    def _factors(self, drawn: Drawn) -> tuple[float, float]:
        return drawn.get("joined") or self.stretch_and_ratio(drawn)

    def _joined(self, drawn: Drawn, following: Transform, its_drawn: Drawn) -> Drawn | None:
        if not isinstance(following, Warping) or following.method != self.method:
            return None
        pairs = zip(self._factors(drawn), following._factors(its_drawn), strict=True)
        both = [own * its for own, its in pairs]
        return {"joined": both} if all(1 / _MOST <= factor <= _MOST for factor in both) else None

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        return duration * self._factors(drawn)[0]

    @property
    def _treats_sounds_alike(self) -> bool:
        return False

    def _unsuited_to(self, array: MicrophoneArray | None) -> str:
        if array and self.method == "spectral":
            return "`method: spectral` changes the phases between the channels; use `splice` on spatial audio"
        if array not in (None, "foa", "stereo") and not isinstance(self, TimeStretch):
            return (
                "would scale the time differences between the microphones, so that the direction labels would be "
                "false; use a pool's `pitch` and `stretch`"
            )
        return ""

    def _may_erase(self, drawn: Drawn) -> bool:
        return self._factors(drawn)[1] != 1

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        stretch, ratio = self._factors(drawn)
        if stretch == ratio == 1:
            return clip
        audio, mapping = warp(clip.audio, clip.sample_rate, stretch, ratio)
        stems = each_stem(clip.stems, lambda stem: mapping.follow(stem.audio, stem.start))
        warped = after_warp(clip, audio, stems, ratio)
        if self.method == "splice":
            return warped
        # A phase vocoder is not linear, so the stems are those of the splice method.
        audio = spectral_warp(clip.audio, clip.sample_rate, warped.samples, ratio)
        return with_residual(warped, audio, "spectral")


Stretch = Annotated[Distribution, Within(0.1, 10)]


class TimeStretch(Warping):
    """Change the length and keep the pitch. In a recipe, the clip keeps its duration.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.TimeStretch(factor=1.5)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=0.75, offset=2.25, weight=1.0)]
    """

    factor: Stretch = between(0.8, 1.25)
    """The factor by which the length changes. A value above 1 makes the sound longer."""

    def stretch_and_ratio(self, drawn: Drawn) -> tuple[float, float]:
        return drawn["factor"], 1.0


Semitones = Annotated[Distribution, Within(-36, 36)]


class PitchShift(Warping):
    """Change the pitch and keep the length. An event that moves above half the sample rate loses its label.

    Example:
        >>> tone = np.sin(2 * np.pi * 500 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(tone, 8000, [sk.Event("beep", 0, 1, band=(400, 600))])
        >>> step = sk.augment.PitchShift(semitones=12)
        >>> step(clip, np.random.default_rng(0)).events[0].band
        (800.0, 1200.0)
    """

    semitones: Semitones = between(-2, 2)
    """The pitch shift in semitones. A positive value raises the pitch."""

    def stretch_and_ratio(self, drawn: Drawn) -> tuple[float, float]:
        return 1.0, pitch_ratio(drawn["semitones"])


class Speed(Warping):
    """Play faster or slower, as a tape does: length and pitch change together.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Speed(factor=2)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=0.25, offset=0.75, weight=1.0)]
    """

    factor: Stretch = between(0.9, 1.1)
    """The playback speed. A value above 1 makes the sound shorter and higher."""

    def stretch_and_ratio(self, drawn: Drawn) -> tuple[float, float]:
        return 1 / drawn["factor"], drawn["factor"]
