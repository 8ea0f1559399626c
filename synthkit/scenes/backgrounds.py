"""A background layer: drawing it, and rendering what was drawn."""

import math

import numpy as np

from synthkit.banks.sources import Source, background_excerpt
from synthkit.clip import Audio, to_samples
from synthkit.distributions import Weighted
from synthkit.dsp.mix import LOOP_CROSSFADE, looped
from synthkit.dsp.noise import POSITIONS, noise
from synthkit.formats.audio import with_channels
from synthkit.plan import BackgroundPlan, NoiseRef, Seconds
from synthkit.recipe.scenes import Layer
from synthkit.scenes.supply import SourceProvider


class LayerPlanner:
    """One layer, in one split. Without `sources` it is noise."""

    def __init__(
        self, layer: Layer, sources: Weighted[Source] | None, noise_seed: int, sample_rate: int
    ) -> None:
        self.layer, self.sources = layer, sources
        self._noise_seed, self._rate = noise_seed, sample_rate

    def draw(self, duration: Seconds, rng: np.random.Generator) -> BackgroundPlan:
        level, which, where = rng.random(3).tolist()
        loudness, rate = self.layer.loudness.at(level), self._rate
        if self.sources is None:
            drawn = NoiseRef(str(self.layer.noise), self._noise_seed, int(where * POSITIONS))
            return BackgroundPlan(f"{drawn.colour}_noise", loudness, drawn)
        source = self.sources.pick(which)
        length = min(duration, max(math.floor(source.duration * rate), 1) / rate)
        start, length = background_excerpt(source, length, where)
        start = to_samples(start, rate) / rate
        phase = round(where, 6) if length < duration else 0.0
        return BackgroundPlan(source.label, loudness, None, source.ref, start, length, phase)


def layer_audio(
    layer: BackgroundPlan, catalog: SourceProvider, rate: int, channels: int, samples: int
) -> Audio:
    """The layer before its level is set."""
    if drawn := layer.noise:
        return noise(drawn.colour, rate, drawn.seed, drawn.position, channels, samples)
    assert layer.source
    count = to_samples(layer.source_duration, rate)
    audio = catalog.source(layer.source).read(layer.source_time, count, rate, channels)
    if count < samples:
        audio = looped(audio, samples, to_samples(LOOP_CROSSFADE, rate), layer.loop_phase)
    return with_channels(audio, channels)
