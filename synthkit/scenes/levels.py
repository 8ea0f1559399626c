"""Setting an event's level against the background."""

import math

from synthkit.clip import ERASED, Audio, to_gain
from synthkit.dsp.loudness import Meter, rms
from synthkit.plan import Band, Decibels, EventPlan, Plan


class BackgroundLevels:
    """The background as events are measured against it, taken before any of them joins the mix.

    `background` has the factor `scale`, as the whole clip does, and then measures `loudness`.
    """

    def __init__(self, plan: Plan, background: Audio, loudness: Decibels, scale: float) -> None:
        self._rate = rate = plan.sample_rate
        self._shift: Decibels = 20 * math.log10(scale)
        self._loudness = loudness if math.isfinite(loudness) else plan.background_loudness + self._shift
        bands = {event.snr_band for event in plan.events if event.level_by == "rms"}
        self._rms: dict[Band | None, float] = {band: rms(background, rate, band) for band in bands}

    def gain_for(self, event: EventPlan, sound: Meter) -> float:
        """The factor that gives the event its level; 0 if there is nothing of it to measure."""
        if event.level_by == "gain":
            return to_gain(event.level + self._shift)
        if event.level_by == "absolute":
            return sound.gain_to(event.level + self._shift)
        if event.level_by == "loudness":
            return sound.gain_to(self._loudness + event.level)
        own = rms(sound.audio, self._rate, event.snr_band)
        if own <= rms(sound.audio, self._rate) * to_gain(ERASED):
            return 0.0
        return to_gain(event.level) * self._rms[event.snr_band] / own
