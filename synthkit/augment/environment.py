"""Transforms that put a clip in an environment: noise, a room or a microphone, drawn or recorded."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
import orjson
from pydantic import BeforeValidator, TypeAdapter

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.erasure import Gains
from synthkit.augment.filters import Boost, Filter, Frequency, band_controls, octaves
from synthkit.augment.stems import filtered, with_noise
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankSettings, BankUse, Role, Selection
from synthkit.banks.sources import MOSTLY, Source, background_excerpt
from synthkit.clip import Audio, Clip, to_samples
from synthkit.distributions import Distribution, Weighted, Within, between, stable_hash
from synthkit.dsp.biquads import Sections, butterworth
from synthkit.dsp.convolve import Response
from synthkit.dsp.diffuse import diffuse_recording, diffused
from synthkit.dsp.mix import LOOP_CROSSFADE, looped
from synthkit.dsp.noise import POSITIONS, Colour, noise
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Drawn, RoomPlan
from synthkit.rooms import ROOMS, CustomRoomPlan, RenderContext, RoomPool
from synthkit.rooms.settings import RoomSettings
from synthkit.runtime.workers import Workers
from synthkit.settings import Weights, as_text
from synthkit.spatial import MicrophoneArray


def _as_json(part_of_plan: object) -> Any:
    """As it will be read back from a stored plan."""
    return orjson.loads(orjson.dumps(part_of_plan))


def _as_name(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else as_text(value)


Resource = TypeVar("Resource")
BankOrPath = Annotated[str, BeforeValidator(_as_name)]


class FromBank(Transform, Selection):
    role: ClassVar[Role]
    bank: BankOrPath | None = None
    """A bank of measured impulse responses, by its name under `banks`. Outside a recipe, give a folder or a file."""

    def _uses(self, key: Key) -> list[BankUse]:
        return [BankUse(self, self.role, key)] if self.bank else []

    def catalog(self, context: Context) -> Catalog | None:
        """The recipe's banks or, outside a recipe, the one folder."""
        if not self.bank or (context.catalog and self.bank in context.catalog.banks):
            return context.catalog
        return self._cached(context, "catalog", lambda: self._open(str(self.bank), context.split))

    def _cached(self, context: Context, kind: str, build: Callable[[], Resource]) -> Resource:
        """Something that is built once for a split, such as a pool of rooms."""
        key = (kind, context.split, context.seed, context.channels)
        # A recipe's banks belong to its context. A folder belongs to the transform that names it.
        resources = context.resources.setdefault(self._identity, {}) if context.catalog else self._resources
        if key not in resources:
            resources[key] = build()
        return cast(Resource, resources[key])

    @cached_property
    def _identity(self) -> str:
        """Equal for transforms of equal settings, in any process."""
        return f"{self.name} {self.model_dump_json()}"

    @cached_property
    def _resources(self) -> dict[object, Any]:
        return {}

    def _open(self, bank: str, split: str) -> Catalog:
        path = Path(bank).expanduser()
        place = {"path": path.parent, "include": path.name} if path.is_file() else {"path": path}
        banks = {bank: BankSettings.model_validate(place | {"split": "shared"})}
        try:
            catalog = Catalog(banks, self._uses(()), [split], Workers())
        except SettingError as error:
            raise SynthkitError(f"{self.name}: {error.cause}") from None
        catalog.refuse_unusable()
        return catalog


Snr = Annotated[Distribution, Within(-60, 120)]


class Noise(Transform):
    """Add generated noise.

    A DC offset does not count in the clip's level, here or in `recorded_noise`, `compress` and `clipping`.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Noise(snr=20, colour="pink")
        >>> round(20 * np.log10(clip.audio.std() / (step(clip, np.random.default_rng(0)).audio - clip.audio).std()))
        20
    """

    keeps_directions = True
    snr: Snr = between(10, 30)
    """The RMS level of the whole clip above that of the noise, in decibels."""
    colour: Weights[Colour] = {"white": 1}  # noqa: RUF012
    """The colour of the noise: violet, blue, white, pink, brown or varied. Give one, a list, or a mapping from
    colour to weight."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {
            "snr": self.snr.draw(rng),
            "colour": Weighted(self.colour).pick(rng.random()),
            "seed": stable_hash("noise", context.seed, context.split) >> 32,
            "position": int(rng.random() * POSITIONS),
        }

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        audio = self.generated(clip.sample_rate, clip.channels, clip.samples, drawn, clip.array)
        return with_noise(clip, audio, drawn["snr"], f"{drawn['colour']}_noise")

    def generated(
        self, rate: int, channels: int, samples: int, drawn: Drawn, array: MicrophoneArray | None
    ) -> Audio:
        """So many samples of the noise that was drawn. For an array it comes from all directions."""
        audio = noise(drawn["colour"], rate, drawn["seed"], drawn["position"], channels, samples)
        return diffused(audio, array, rate) if array else audio


class RecordedNoise(FromBank):
    """Add an excerpt of a background recording, looped if it is short. Pauses and annotated spans are avoided.

    At least three quarters of the excerpt hold sound. If there is no such excerpt, a shorter one is looped.

    Example:
        >>> import soundfile
        >>> soundfile.write("rain.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 24000), 8000)
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.RecordedNoise(bank="rain.wav", snr=20)
        >>> step(clip, np.random.default_rng(0)).steps[0].drawn["source"]["file"]
        'rain.wav'
    """

    keeps_directions = True
    role = "backgrounds"
    bank: BankOrPath
    """The name of a bank under `banks`. Outside a recipe, give a folder or a file."""
    snr: Snr = between(5, 25)
    """The RMS level of the whole clip above that of the noise, in decibels."""

    def _sources(self, context: Context, key: Key = ()) -> Weighted[Source]:
        def choose() -> Weighted[Source]:
            catalog = self.catalog(context)
            assert catalog
            return catalog.choices(self._uses(key)[0], context.split).weighted()

        return self._cached(context, "sources", choose)

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        self._sources(context, key)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        which = rng.random()
        source = _as_json(self._sources(context).pick(which).ref)
        snr, place = self.snr.draw(rng), rng.random()
        return {"snr": snr, "source": source, "which": which, "place": place, "least_sound": MOSTLY}

    def excerpt(
        self,
        rate: int,
        channels: int,
        samples: int,
        drawn: Drawn,
        context: Context,
        array: MicrophoneArray | None,
    ) -> tuple[Audio, str]:
        """So many samples of the noise that was drawn, and its label."""
        # Picked again, since in a split by time it is the split's part of the file that counts.
        source = self._sources(context).pick(drawn["which"])
        wanted = max(min(samples, int(source.duration * rate)), 1)
        # A stored plan that names no share of sound took any excerpt that was not all pause.
        least_sound = drawn.get("least_sound", 0)
        start, length = background_excerpt(source, wanted / rate, drawn["place"], least_sound)
        found = max(to_samples(length, rate), 1)
        audio = source.read(start, found, rate, channels)
        if found < samples:
            audio = looped(audio, samples, to_samples(LOOP_CROSSFADE, rate), drawn["place"])
        return diffuse_recording(audio, array, rate, found) if array else audio, source.label

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        audio, label = self.excerpt(clip.sample_rate, clip.channels, clip.samples, drawn, context, clip.array)
        return with_noise(clip, audio, drawn["snr"], label)


_ROOM_PLANS = TypeAdapter[RoomPlan](CustomRoomPlan | RoomPlan)


class Reverb(FromBank, RoomSettings):
    """Put the whole clip in a room, at about the same level. Labels stay on the direct sound.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Reverb(rt60=(0.2, 0.8))
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=0.5, offset=1.5, weight=1.0)]
    """

    role = "rooms"

    def _pool(self, context: Context, key: Key = ()) -> RoomPool:
        channels = context.channels or len((self.shoebox and self.shoebox.microphones) or [None])
        return self._cached(
            context,
            "rooms",
            lambda: RoomPool(self.room, key, self.catalog(context), context.split, context.seed, channels),
        )

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        self._pool(context, key).prepare(sample_rate, workers)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        room, positions = self._pool(context).draw(rng)
        drawn = {name: value for name, value in _as_json(room).items() if value not in (None, [])}
        if positions:
            drawn["position"] = list(positions[int(rng.random() * len(positions))])
        return drawn

    def response(self, sample_rate: int, channels: int, drawn: Drawn, context: Context) -> Response:
        """The room that was drawn, for audio with so many channels."""
        room, position = _ROOM_PLANS.validate_python(drawn), drawn.get("position")
        # A bank is only known to have as many channels as its pool asked for.
        asked = min(context.channels or 1, channels) if room.source else channels
        own = len(room.microphones) or asked
        if own not in (1, channels):
            raise SynthkitError(f"{self.name}: the room has {own} channels, and the clip {channels}")
        rendering = RenderContext(sample_rate, own, self.catalog(context))
        return ROOMS.named(room.kind).response(room, position and tuple(position), rendering)

    def apply(self, clip: Clip, drawn: Drawn, context: Context, may_erase: bool = False) -> Clip:
        response = self.response(clip.sample_rate, clip.channels, drawn, context)

        def process(audio: Audio) -> Audio:
            wet = response.convolve(audio, audio.shape[1])
            wet *= response.level_keeping_gain
            return wet

        return filtered(clip, process, response.audio.shape[1], causal=True, may_erase=may_erase)


_RIPPLES = 6


class Microphone(FromBank, Filter):
    """Imitate another microphone. It uses a measured response from `bank`, or else a random frequency response that
    falls off at both ends.

    Example:
        >>> tone = np.sin(2 * np.pi * 100 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Microphone(low_cut=200, ripple=0)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -25
    """

    role = "rooms"
    low_cut: Frequency = octaves(20, 200)
    """Without `bank`, the frequency in hertz below which the response falls off."""
    high_cut: Frequency = octaves(6000, 20_000)
    """Without `bank`, the frequency in hertz above which the response falls off. Raise it for ultrasound."""
    ripple: Boost = between(-4, 4)
    """Without `bank`, the gain in decibels of each of six bands between `low_cut` and `high_cut`. It is drawn
    separately for each band."""

    @property
    def keeps_directions(self) -> bool:  # type: ignore[override]
        return not self.bank

    @cached_property
    def measured(self) -> Reverb:
        return Reverb(bank=self.bank, labels=self.labels, where=self.where)

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        if self.bank:
            self.measured._prepare(key, context, sample_rate, workers)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        if self.bank:
            return self.measured.draw(rng, context)
        return super().draw(rng, context) | {"ripple": [self.ripple.draw(rng) for _ in range(_RIPPLES)]}

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        if self.bank:
            return self.measured.apply(clip, drawn, context, may_erase=True)
        return super().apply(clip, drawn, context)

    def gains(self, drawn: Drawn, sample_rate: int) -> Gains | None:
        return None if self.bank else super().gains(drawn, sample_rate)

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        low, high = drawn["low_cut"], drawn["high_cut"]
        ripples = band_controls(drawn["ripple"], (low, max(min(high, sample_rate / 2), 2 * low)), sample_rate)
        return [np.concatenate([butterworth((low, high), sample_rate, order=2), ripples])]
