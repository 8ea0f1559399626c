"""Transforms that apply the response of a room or of a microphone."""

from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from synthkit.augment.base import register
from synthkit.augment.chain import Context
from synthkit.augment.filters import Boost, Frequency, band_controls, octaves, through
from synthkit.augment.from_bank import BankOrPath, FromBank, as_json
from synthkit.augment.stems import filtered
from synthkit.clip import Audio, Clip
from synthkit.distributions import between
from synthkit.dsp.biquads import butterworth
from synthkit.errors import Key, SynthkitError
from synthkit.plan import Drawn, RoomPlan
from synthkit.rooms import ROOMS, CustomRoomPlan, RenderContext, RoomPool
from synthkit.rooms.settings import RoomSettings
from synthkit.runtime.workers import Workers

_ROOM_PLANS = TypeAdapter[RoomPlan](CustomRoomPlan | RoomPlan)


@register
class Reverb(FromBank, RoomSettings):
    """Put the whole clip in a room, at about the same level. Labels stay on the direct sound."""

    role = "rooms"
    bank: BankOrPath | None = None
    """Measured responses: the bank's name under `banks`. In plain Python, a folder or a file."""

    def _pool(self, context: Context, key: Key = ()) -> RoomPool:
        channels = context.channels or len((self.shoebox and self.shoebox.microphones) or [None])
        return self._cached(
            context,
            "rooms",
            lambda: RoomPool(self.room, key, self.catalog(context), context.split, context.seed, channels),
        )

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        self._pool(context, key).prepare(sample_rate, workers)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        room, positions = self._pool(context).draw(rng)
        drawn = {name: value for name, value in as_json(room).items() if value not in (None, [])}
        return (
            drawn | {"position": list(positions[int(rng.random() * len(positions))])} if positions else drawn
        )

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return self.convolved(clip, drawn, context, may_erase=False)

    def convolved(self, clip: Clip, drawn: Drawn, context: Context, may_erase: bool) -> Clip:
        room, position = _ROOM_PLANS.validate_python(drawn), drawn.get("position")
        # A bank is only known to have as many channels as its pool asked for.
        channels = len(room.microphones) or (
            min(context.channels or 1, clip.channels) if room.source else clip.channels
        )
        if channels not in (1, clip.channels):
            raise SynthkitError(
                f"{self.name}: the room has {channels} channels, and the clip {clip.channels}"
            )
        response = ROOMS.named(room.kind).response(
            room,
            position and tuple(position),
            RenderContext(clip.sample_rate, channels, self.catalog(context)),
        )

        def process(audio: Audio) -> Audio:
            wet = response.convolve(audio, audio.shape[1])
            wet *= response.level_keeping_gain
            return wet

        return filtered(clip, process, response.audio.shape[1], causal=True, may_erase=may_erase)


_RIPPLES = 6


@register
class Microphone(FromBank):
    """Another microphone: a measured response from `bank`, or else a drawn one with a roll-off at each end."""

    role = "rooms"
    bank: BankOrPath | None = None
    """Measured responses: the bank's name under `banks`. In plain Python, a folder or a file."""
    low_cut: Frequency = octaves(20, 200)
    """Hertz. Without `bank`, where the bass rolls off."""
    high_cut: Frequency = octaves(6000, 20_000)
    """Hertz. Without `bank`, where the treble rolls off. Raise it for ultrasound."""
    ripple: Boost = between(-4, 4)
    """Decibels. Without `bank`, drawn for each of six bands between the two."""

    @cached_property
    def _measured(self) -> Reverb:
        return Reverb(bank=self.bank, labels=self.labels, where=self.where)

    def _may_erase(self, drawn: Drawn) -> bool:
        return True

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        if self.bank:
            self._measured.prepare(key, context, sample_rate, workers)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        if self.bank:
            return self._measured.draw(rng, context)
        return super().draw(rng, context) | {"ripple": [self.ripple.draw(rng) for _ in range(_RIPPLES)]}

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        if self.bank:
            return self._measured.convolved(clip, drawn, context, may_erase=True)
        low, high, rate = drawn["low_cut"], drawn["high_cut"], clip.sample_rate
        ripples = band_controls(drawn["ripple"], (low, max(min(high, rate / 2), 2 * low)), rate)
        return through(clip, np.concatenate([butterworth((low, high), rate, order=2), ripples]))
