"""Transforms that add noise, generated or recorded."""

from typing import Annotated

import numpy as np

from synthkit.augment.base import Transform, register
from synthkit.augment.chain import Context
from synthkit.augment.from_bank import BankOrPath, FromBank, as_json
from synthkit.augment.stems import with_noise
from synthkit.banks.sources import MOSTLY, Source, background_excerpt
from synthkit.clip import Clip, to_samples
from synthkit.distributions import Distribution, Weighted, Within, between, stable_hash
from synthkit.dsp.mix import LOOP_CROSSFADE, looped
from synthkit.dsp.noise import POSITIONS, Colour, noise
from synthkit.errors import Key
from synthkit.plan import Drawn
from synthkit.runtime.workers import Workers
from synthkit.settings import Weights

Snr = Annotated[Distribution, Within(-60, 120)]


@register
class Noise(Transform):
    """Add generated noise."""

    snr: Snr = between(10, 30)
    """Decibels of the whole clip's RMS over the noise's."""
    colour: Weights[Colour] = {"white": 1}  # noqa: RUF012
    """One colour, a list or a mapping to weights: violet, blue, white, pink or brown."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {
            "snr": self.snr.draw(rng),
            "colour": Weighted(self.colour).pick(rng.random()),
            "seed": stable_hash("noise", context.seed, context.split) >> 32,
            "position": int(rng.random() * POSITIONS),
        }

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        audio = noise(
            drawn["colour"], clip.sample_rate, drawn["seed"], drawn["position"], clip.channels, clip.samples
        )
        return with_noise(clip, audio, drawn["snr"], f"{drawn['colour']}_noise")


@register
class RecordedNoise(FromBank):
    """Add an excerpt of a background recording, looped if it is short. Pauses and annotated spans are avoided."""

    role = "backgrounds"
    bank: BankOrPath
    """The bank's name under `banks`. In plain Python, a folder or a file."""
    snr: Snr = between(5, 25)
    """Decibels of the whole clip's RMS over the noise's."""

    def _sources(self, context: Context, key: Key = ()) -> Weighted[Source]:
        def choose() -> Weighted[Source]:
            catalog = self.catalog(context)
            assert catalog
            return catalog.choices(self.uses(key)[0], context.split).weighted()

        return self._cached(context, "sources", choose)

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        self._sources(context, key)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        which = rng.random()
        source = as_json(self._sources(context).pick(which).ref)
        snr, place = self.snr.draw(rng), rng.random()
        return {"snr": snr, "source": source, "which": which, "place": place, "least_sound": MOSTLY}

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        # Picked again, since in a split by time it is the split's part of the file that counts.
        source, rate = self._sources(context).pick(drawn["which"]), clip.sample_rate
        samples = max(min(clip.samples, int(source.duration * rate)), 1)
        # A stored plan that names no share of sound took any excerpt that was not all pause.
        start, length = background_excerpt(
            source, samples / rate, drawn["place"], drawn.get("least_sound", 0)
        )
        samples = max(to_samples(length, rate), 1)
        audio = source.read(start, samples, rate, clip.channels)
        if samples < clip.samples:
            audio = looped(audio, clip.samples, to_samples(LOOP_CROSSFADE, rate), drawn["place"])
        return with_noise(clip, audio, drawn["snr"], source.label)
