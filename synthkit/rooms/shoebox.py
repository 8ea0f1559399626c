"""Rectangular rooms: pyroomacoustics' image sources for the early part, then a diffuse tail.

Image sources alone miss the asked RT60 by a third in a flat room, since the paths that run along it outlive
the rest, and they take seconds to compute for a long one. Real walls scatter those paths, so after the first
reflections the field is diffuse, and its decay can be set.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from synthkit.banks.cache import array_path, cached_array, entry_name
from synthkit.clip import Audio, to_samples
from synthkit.distributions import Distribution, Within, random_stream, stable_hash
from synthkit.dsp.convolve import Response
from synthkit.dsp.diffuse import diffuse_tail
from synthkit.dsp.panning import add_crossfaded, with_direct_sound
from synthkit.errors import SettingError
from synthkit.plan import Position, RoomPlan, Seconds, Trajectory
from synthkit.rooms.base import RenderContext, RoomPool, SpatialRoom, kept_response, register
from synthkit.rooms.measured import aligned
from synthkit.rooms.reflections import handover, reflections
from synthkit.rooms.statistical import Reverberation, decay
from synthkit.runtime.workers import Workers
from synthkit.settings import BadKeyError
from synthkit.spatial import SPEED_OF_SOUND, MicrophoneArray, microphones_of

_EARLY: Seconds = 0.05
_EARLY_DECIBELS = 6
"""The early part ends sooner in a dry room, so that it has no say in the reverberation time."""
_DIRECTIONS = 32
_RING_RADIUS = 0.1
_NEAREST_SOURCE = 0.5
_WALL_CLEARANCE = 0.3
"""Metres between any wall and a microphone or a source."""
_REFLECTION_STEP, _SHORTEST_STEP = 10, 0.1
"""The degrees, and the fewest seconds, after which a moving source's reflections are worked out again."""

Side = Annotated[Distribution, Within(1.5, 200)]


def _sabine_absorption(size: Position, rt60: float) -> float:
    """The share of sound that the walls must absorb for this reverberation time."""
    x, y, z = size
    return 24 * math.log(10) * x * y * z / (SPEED_OF_SOUND * 2 * (x * y + y * z + z * x) * rt60)


@register
class Shoebox(SpatialRoom):
    """A pool of simulated rectangular rooms. Each clip takes one room, and each event a position in it."""

    name = "shoebox"
    size: tuple[Side, Side, Side]
    """Length, width and height in metres."""
    rt60: Reverberation
    """Seconds for the sound to fall by 60 dB."""
    microphones: Annotated[tuple[Position, ...], Field(min_length=1)] | None = None
    """Metres from the array's centre, one `[x, y, z]` per channel. By default a level ring, 20 cm across."""
    rooms: Annotated[int, Field(ge=1, le=10_000)] = 16
    """How many rooms each split's pool has."""
    positions: Annotated[int, Field(ge=1, le=1000)] = 6
    """How many source positions each room has. With `audio.array`, pools give the positions instead."""

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        (x, long), (y, wide), (z, high) = (side.support for side in self.size)
        shortest = _sabine_absorption((long, wide, high), 1.0)
        if self.rt60.support[0] < shortest:
            raise BadKeyError(
                "rt60",
                f"a room of {long:g} x {wide:g} x {high:g} m cannot have an RT60 of {self.rt60.support[0]:g} s: "
                f"walls that absorb everything give {math.ceil(shortest * 100) / 100} s",
            )
        for microphone in self.microphones or ():
            if (2 * (np.abs(microphone) + _WALL_CLEARANCE) > (x, y, z)).any():
                cause = f"{list(microphone)} does not fit a room of {x:g} x {y:g} x {z:g} m"
                raise BadKeyError("microphones", cause)
        return self

    @property
    def longest_distance(self) -> float:
        """Metres from a microphone to a source, in the largest room."""
        return math.hypot(*(side.support[1] - 2 * _WALL_CLEARANCE for side in self.size))

    def candidates(self, pool: RoomPool) -> list[tuple[RoomPlan, list[Position]]]:
        """The split's rooms, each with its source positions. Nothing is simulated yet."""
        if pool.array:
            return [(self._around(pool.array, pool, room), []) for room in range(self.rooms)]
        angles = 2 * np.pi * np.arange(pool.channels) / pool.channels
        radius = _RING_RADIUS if pool.channels > 1 else 0.0
        ring = np.stack([radius * np.cos(angles), radius * np.sin(angles), np.zeros(pool.channels)], axis=1)
        offsets = np.array(self.microphones or ring)
        if len(offsets) != pool.channels:
            cause = f"lists {len(offsets)} microphones for audio of {pool.channels} channel(s)"
            raise SettingError((*pool.key, self.name, "microphones"), cause)
        return [self._lay_out(offsets, "room", pool.seed, pool.split, room) for room in range(self.rooms)]

    def _lay_out(self, offsets: NDArray[np.float64], *stream: object) -> tuple[RoomPlan, list[Position]]:
        rng = random_stream(*stream)
        size = np.array([side.draw(rng) for side in self.size])
        rt60 = self.rt60.draw(rng)
        low = _WALL_CLEARANCE - offsets.min(axis=0)
        microphones = offsets + low + rng.random(3) * (size - _WALL_CLEARANCE - offsets.max(axis=0) - low)
        positions = []
        for _ in range(self.positions):
            tried = _WALL_CLEARANCE + rng.random((32, 3)) * (size - 2 * _WALL_CLEARANCE)
            nearest = np.linalg.norm(tried[:, None] - microphones, axis=2).min(axis=1)
            positions.append(_position(tried[np.minimum(nearest, _NEAREST_SOURCE).argmax()]))
        seed, array = stable_hash(*stream) >> 32, tuple(map(_position, microphones))
        return RoomPlan(self.name, seed, rt60, size=_position(size), microphones=array), positions

    def _around(self, array: MicrophoneArray, pool: RoomPool, number: int) -> RoomPlan:
        """A room that holds only the array so far."""
        key, stream = (*pool.key, self.name), ("room", pool.seed, pool.split, number)
        if self.microphones:
            raise SettingError((*key, "microphones"), "cannot be given together with `audio.array`")
        rng = random_stream(*stream)
        size = _position(np.array([side.draw(rng) for side in self.size]))
        empty = RoomPlan(self.name, stable_hash(*stream) >> 32, self.rt60.draw(rng), size=size)
        if not (room := _holding(empty, np.vstack([microphones_of(array), np.zeros(3)]))):
            raise SettingError((*key, "size"), f"the array does not fit a room of {list(size)} m")
        return room

    def admit(
        self, path: Trajectory, duration: Seconds, plan: RoomPlan, pool: RoomPool
    ) -> tuple[Trajectory, RoomPlan] | None:
        # The ends of an arc, and its points on the axes, are its farthest in each direction.
        low, high = sorted([0, float(np.clip(path.speed * duration, -360, 360))])
        turns = np.clip([low, high, *(np.arange(-4, 5) * 90 - path.azimuth % 90)], low, high)
        room = _holding(plan, replace(path, speed=1).points(turns))
        return (path, room) if room else None

    @classmethod
    def render_path(
        cls,
        audio: Audio,
        plan: RoomPlan,
        path: Trajectory,
        array: MicrophoneArray,
        context: RenderContext,
        samples: int,
    ) -> Audio:
        assert plan.size and plan.rt60
        size, rt60, rate, centre = plan.size, plan.rt60, context.sample_rate, plan.microphones[-1]
        early = _early_part(rt60)

        def tail() -> Audio:
            length = to_samples(early + rt60, rate)
            amplitude = decay(length, rt60, rate) * np.sin(handover(np.arange(length) / rate, early))
            return diffuse_tail(plan.seed, amplitude.astype(np.float32), array, rate)

        # All is scaled and timed by the direct sound.
        gain = _tail_level(size, rate) * path.distance * 1000 ** (-path.distance / SPEED_OF_SOUND / rt60)
        wet = kept_response((plan.seed, rt60, array, rate), tail).convolve(audio * np.float32(gain), samples)
        step = max(_REFLECTION_STEP / abs(path.speed), _SHORTEST_STEP) if path.speed else math.inf
        places = np.linspace(0, audio.shape[1], math.ceil(audio.shape[1] / rate / step) + 1).astype(int)
        points, wall = path.points(places / rate), math.sqrt(1 - _absorption(size, rt60))
        add_crossfaded(
            wet,
            audio,
            places.tolist(),
            lambda at: Response(reflections(size, centre, points[at], wall, early, array, rate)),
        )
        return with_direct_sound(wet, audio, array, path, rate, samples)

    def prepare(self, pool: RoomPool, sample_rate: int, workers: Workers) -> None:
        """Fill the cache with the pool's responses, which would otherwise be simulated as clips need them."""
        tasks = [(room, place, sample_rate) for room, positions in pool.candidates for place in positions]
        missing = [task for task in tasks if not array_path("rooms", entry_name(*task)).exists()]
        for _ in workers.map("Simulating rooms", _fill_cache, missing):
            pass

    def draw(self, rng: np.random.Generator, pool: RoomPool) -> tuple[RoomPlan, Sequence[Position]]:
        room, positions = pool.candidates[int(rng.random() * self.rooms)]
        return room, positions

    @classmethod
    def impulse_response(cls, plan: RoomPlan, position: Position | None, context: RenderContext) -> Audio:
        assert position
        task = (plan, position, context.sample_rate)
        path = array_path("rooms", entry_name(*task))
        return cached_array(path, len(plan.microphones), lambda: _simulate(*task)).copy()


def _fill_cache(task: tuple[RoomPlan, Position, int]) -> None:
    room, position, sample_rate = task
    Shoebox.impulse_response(room, position, RenderContext(sample_rate, len(room.microphones)))


def _position(point: NDArray[np.float64]) -> Position:
    return round(float(point[0]), 4), round(float(point[1]), 4), round(float(point[2]), 4)


def _holding(room: RoomPlan, points: NDArray[np.float64]) -> RoomPlan | None:
    """The room with its array moved so that it also holds these points around the array, if it can."""
    assert room.size
    points = np.vstack([points, *room.microphones[:2]])
    low, high = points.min(axis=0), points.max(axis=0)
    if ((spare := np.array(room.size) - 2 * _WALL_CLEARANCE - (high - low)) < -1e-3).any():
        return None
    centre = _WALL_CLEARANCE - low + spare * np.random.default_rng(room.seed).random(3)
    return replace(room, microphones=(_position(low), _position(high), _position(centre)))


def _early_part(rt60: Seconds) -> Seconds:
    return min(_EARLY, rt60 * _EARLY_DECIBELS / 60)


def _absorption(size: Position, rt60: Seconds) -> float:
    """By Eyring's formula."""
    return 1 - math.exp(-_sabine_absorption(size, rt60))


def _tail_level(size: Position, sample_rate: int) -> float:
    """Image sources arrive at 4 pi c^3 t^2 / V a second, each with power 1 / (c t)^2 as pyroomacoustics scales it."""
    return math.sqrt(4 * math.pi * SPEED_OF_SOUND / (math.prod(size) * sample_rate))


def _simulate(room: RoomPlan, position: Position, sample_rate: int) -> Audio:
    assert room.size and room.rt60
    early = _early_part(room.rt60)
    arrivals = [math.dist(position, microphone) / SPEED_OF_SOUND for microphone in room.microphones]
    response = _image_sources(room, position, sample_rate, max(arrivals) + early)
    samples = response.shape[1]
    noise = _diffuse_noise(room, position, sample_rate, samples)
    tail = noise * decay(samples, room.rt60, sample_rate) * _tail_level(room.size, sample_rate)
    times = np.arange(samples) / sample_rate - np.array(arrivals)[:, None]
    angles = handover(times, early)
    mixed = response * np.cos(angles) + tail * np.sin(angles)
    return aligned(mixed.astype(np.float32), to_samples(min(arrivals), sample_rate), sample_rate)


def _image_sources(room: RoomPlan, position: Position, sample_rate: int, reach: Seconds) -> Audio:
    """The first `reach` seconds, in an array long enough for the whole response."""
    import pyroomacoustics

    assert room.size and room.rt60
    order = math.ceil(reach * SPEED_OF_SOUND * math.hypot(*(1 / side for side in room.size))) + 2
    absorption = _absorption(room.size, room.rt60)
    box = pyroomacoustics.ShoeBox(
        room.size, fs=sample_rate, materials=pyroomacoustics.Material(absorption), max_order=order
    )
    box.add_source(position)
    box.add_microphone_array(np.array(room.microphones).T)
    box.compute_rir()
    delay = pyroomacoustics.constants.get("frac_delay_length") // 2
    response = np.zeros((len(room.microphones), to_samples(reach + room.rt60, sample_rate)), np.float32)
    for row, (simulated,) in zip(response, box.rir, strict=True):
        kept = simulated[delay : delay + len(row)]
        row[: len(kept)] = kept
    return response


def _diffuse_noise(room: RoomPlan, position: Position, sample_rate: int, samples: int) -> Audio:
    """Noise of power 1 from all directions, so that near microphones agree at low frequencies."""
    from scipy import fft

    rng = random_stream(room.seed, position)
    size = fft.next_fast_len(samples, real=True)
    wavenumbers = (2 * np.pi / SPEED_OF_SOUND * fft.rfftfreq(size, 1 / sample_rate)).astype(np.float32)
    offsets = np.array(room.microphones) - room.microphones[0]
    count = _DIRECTIONS if len(offsets) > 1 else 1
    spectra = np.zeros((len(offsets), len(wavenumbers)), np.complex64)
    for direction in rng.standard_normal((count, 3)):
        paths = (offsets @ direction / np.linalg.norm(direction)).astype(np.float32)
        spectra += fft.rfft(rng.standard_normal(size, np.float32)) * np.exp(1j * np.outer(paths, wavenumbers))
    noise: Audio = fft.irfft(spectra, size)[:, :samples] / math.sqrt(count)
    return noise
