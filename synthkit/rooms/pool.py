"""Drawing a room for a clip, and finding the response that a plan names."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache

from synthkit.banks.cache import array_path, cached_array, entry_name
from synthkit.banks.catalog import Catalog, Choices
from synthkit.banks.sources import Source
from synthkit.clip import Audio
from synthkit.distributions import Weighted, stable_hash
from synthkit.dsp.convolve import Response
from synthkit.errors import Key, SettingError
from synthkit.formats.audio import read_span
from synthkit.plan import Position, RoomPlan, Seconds
from synthkit.rooms.measured import aligned, direct_sound
from synthkit.rooms.settings import RoomSettings
from synthkit.rooms.shoebox import lay_out, shoebox_response
from synthkit.rooms.statistical import statistical_response
from synthkit.runtime.workers import Workers

_DEFAULT_DRR = 5.0
_TAILS = 8
"""Statistical tails per split: few enough that their spectra stay cached."""
_LONGEST_RESPONSE: Seconds = 60
_MEMORY = 128 << 20
_MOST_KEPT = 256


class RoomPool:
    """The rooms that one split may draw."""

    def __init__(
        self, settings: RoomSettings, key: Key, catalog: Catalog | None, split: str, seed: int, channels: int
    ) -> None:
        self.settings = settings
        self._name = ("room", seed, split)
        self._shoeboxes: list[tuple[RoomPlan, list[Position]]] = []
        if shoebox := settings.shoebox:
            if shoebox.microphones and len(shoebox.microphones) != channels:
                cause = f"lists {len(shoebox.microphones)} microphones for audio of {channels} channel(s)"
                raise SettingError((*key, "shoebox", "microphones"), cause)
            self._shoeboxes = [lay_out(shoebox, channels, *self._name, room) for room in range(shoebox.rooms)]
        elif settings.bank:
            assert catalog
            self._measured = _measured_choices(
                catalog.choices(settings.uses(key)[0], split), key, split, channels
            )

    def draw(self, rng: np.random.Generator) -> tuple[RoomPlan, Sequence[Position]]:
        """A room and, for a shoebox, the positions that a source can take in it."""
        which = rng.random()
        if self._shoeboxes:
            return self._shoeboxes[int(which * len(self._shoeboxes))]
        if self.settings.rt60 is None:
            return RoomPlan("measured", source=self._measured.pick(which).ref), ()
        seed = stable_hash(*self._name, int(which * _TAILS)) >> 32
        rt60 = self.settings.rt60.draw(rng)
        drr = self.settings.drr.draw(rng) if self.settings.drr else _DEFAULT_DRR
        return RoomPlan("statistical", seed, rt60, drr), ()

    def simulate(self, sample_rate: int, workers: Workers) -> None:
        """Fill the cache with the pool's responses, which would else be simulated as clips need them."""
        tasks = [(room, position) for room, positions in self._shoeboxes for position in positions]
        missing = [task for task in tasks if not _shoebox_path(*task, sample_rate).exists()]
        for _ in workers.map("Simulating rooms", partial(_simulate, sample_rate), missing):
            pass


def _measured_choices(offered: Choices, key: Key, split: str, channels: int) -> Weighted[Source]:
    """Those responses that have enough channels."""
    suited: dict[str, list[Source]] = {}
    for label, sources in offered.sources.items():
        for source in sources:
            if source.duration > _LONGEST_RESPONSE:
                cause = f"{source.recording.path} lasts over {_LONGEST_RESPONSE} s, so it is no room response"
                raise SettingError((*key, "bank"), cause)
            if source.span.probe.info.channels >= channels:
                suited.setdefault(label, []).append(source)
    if not suited:
        raise SettingError((*key, "bank"), f"split {split!r} has no response with {channels} channels")
    return Choices(suited, offered.weights).weighted()


def _shoebox_path(room: RoomPlan, position: Position, sample_rate: int) -> Path:
    return array_path("rooms", entry_name(room, position, sample_rate))


def _shoebox(room: RoomPlan, position: Position, sample_rate: int) -> Audio:
    path = _shoebox_path(room, position, sample_rate)
    return cached_array(
        path, len(room.microphones), lambda: shoebox_response(room, position, sample_rate)
    ).copy()


def _simulate(sample_rate: int, task: tuple[RoomPlan, Position]) -> None:
    _shoebox(*task, sample_rate)


def _measured(source: Source, sample_rate: int, channels: int) -> Audio:
    def prepare() -> Audio:
        # Not a mix-down, which would comb-filter; the first channel of a B-format response is its omni.
        first = source.scan.channel if channels == 1 and source.scan.channel else 0
        audio = read_span(source.recording.path, 0, source.duration, sample_rate)[first : first + channels]
        return aligned(audio, direct_sound(audio, sample_rate), sample_rate)

    path = array_path("rooms", entry_name(source.scan.content, sample_rate, channels))
    return cached_array(path, channels, prepare).copy()


# The least size limits their number, and the greatest lets one very large response be kept by itself.
_responses = LRUCache[Hashable, Response](
    _MEMORY, lambda response: min(max(response.nbytes, _MEMORY // _MOST_KEPT), _MEMORY)
)
_lock = Lock()


def _kept(key: Hashable, make: Callable[[], Audio]) -> Response:
    """A response grows as it keeps spectra, so it is stored again at every use, which measures it again."""
    with _lock:
        response = _responses.pop(key, None)
    response = response or Response(make())
    with _lock:
        _responses[key] = response
    return response


def response_for(
    room: RoomPlan, position: Position | None, catalog: Catalog | None, sample_rate: int, channels: int
) -> Response:
    """The response that a plan names. Those used last are kept in memory, with their spectra."""
    if catalog and room.source:
        source = catalog.source(room.source)
        key = (source.scan.content, sample_rate, channels)
        return _kept(key, lambda: _measured(source, sample_rate, channels))
    if position:
        return _kept((room, position, sample_rate), lambda: _shoebox(room, position, sample_rate))
    assert room.rt60 and room.drr is not None
    make = partial(statistical_response, room.rt60, room.drr, room.seed, sample_rate, channels)
    return _kept((room, sample_rate, channels), make)
