"""The measured room: a response from a bank, with no delay before the direct sound and no silent tail."""

from collections.abc import Hashable, Sequence

import numpy as np

from synthkit.banks.cache import array_path, cached_array, entry_name
from synthkit.banks.catalog import Choices
from synthkit.banks.settings import BankUse, Selection
from synthkit.banks.sources import Source
from synthkit.clip import Audio, to_gain, to_samples
from synthkit.distributions import Weighted
from synthkit.dsp.panning import add_crossfaded
from synthkit.errors import SettingError
from synthkit.formats.audio import read_span
from synthkit.plan import Position, RoomPlan, Seconds, SourceRef, Trajectory
from synthkit.rooms.base import RenderContext, RoomPool, SpatialRoom, register
from synthkit.rooms.directional import ResponseSet
from synthkit.spatial import MicrophoneArray

_ONSET = -20
"""As in ISO 3382, sound has arrived once it is within this many decibels of the peak, which may be a reflection."""
_LEAD: Seconds = 0.0005
"""Kept before the direct sound, which is band-limited and so starts before its peak."""
_TAIL = -60
_LONGEST: Seconds = 60


@register
class Measured(SpatialRoom):
    """A recipe writes it as `room: {bank: ..., labels: ..., where: ...}`."""

    name = "measured"
    selection: Selection

    def candidates(self, pool: RoomPool) -> tuple[Weighted[Source], dict[SourceRef, ResponseSet]]:
        """Those responses that have enough channels. With an array, each label is a room, for which one stands."""
        assert pool.catalog
        offered = pool.catalog.choices(use := BankUse(self.selection, "rooms", pool.key), pool.split)
        suited: dict[str, list[Source]] = {}
        for label, sources in offered.sources.items():
            for source in sources:
                if source.duration > _LONGEST:
                    cause = (
                        f"{source.recording.path} lasts over {_LONGEST} s, "
                        "which is too long for an impulse response"
                    )
                    raise SettingError((*pool.key, "bank"), cause)
                if (own := source.span.probe.info.channels) != pool.channels and pool.array:
                    cause = f"{source.recording.path} has {own} channel(s), and the array has {pool.channels}"
                    raise SettingError((*pool.key, "bank"), cause)
                if own >= pool.channels:
                    suited.setdefault(label, []).append(source)
        if not suited:
            cause = f"split {pool.split!r} has no response with {pool.channels} channels"
            raise SettingError((*pool.key, "bank"), cause)
        if not pool.array:
            return Choices(suited, offered.weights).weighted(), {}
        table = pool.catalog.banks[self.selection.bank or ""].index.table
        if table is None or "azimuth" not in table.columns:
            raise SettingError(
                (*pool.key, "bank"),
                "has no directions. With `audio.array`, the bank must be a SOFA file, or have a `table` with the "
                "column `azimuth` in degrees, and if known `elevation` in degrees and `distance` in metres",
            )
        for label, sources in pool.catalog.selected(use).items():
            if 0 < len(suited.get(label, ())) < len(sources):
                raise SettingError(
                    ("banks", sources[0].ref.bank, "split"),
                    f"divides the directions of the room {label!r} between splits. Set `group: label` to keep each "
                    "room in one split, or `split: shared` to let all splits use all rooms",
                )
        rooms = {sources[0].ref: ResponseSet(sources, table) for sources in suited.values()}
        return Weighted((sources[0], offered.weights[label]) for label, sources in suited.items()), rooms

    def draw(self, rng: np.random.Generator, pool: RoomPool) -> tuple[RoomPlan, Sequence[Position]]:
        return RoomPlan(self.name, source=pool.candidates[0].pick(rng.random()).ref), ()

    def admit(
        self, path: Trajectory, duration: Seconds, plan: RoomPlan, pool: RoomPool
    ) -> tuple[Trajectory, RoomPlan] | None:
        nearest = pool.candidates[1][plan.source].nearest(path, duration)
        return (nearest, plan) if nearest else None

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
        plans = [RoomPlan(cls.name, source=each.source) for each in path.waypoints]
        responses = [cls.response(each, None, context) for each in plans]
        tail = max(each.audio.shape[1] for each in responses) - 1
        wet = np.zeros((context.channels, min(audio.shape[1] + tail, samples)), np.float32)
        places = [to_samples(each.time, context.sample_rate) for each in path.waypoints]
        # The first response of a bout's later event may hold before its onset.
        lead = max(-places[0], 0)
        wet, audio = (np.pad(each, ((0, 0), (lead, 0))) for each in (wet, audio))
        add_crossfaded(wet, audio, [place + lead for place in places], responses.__getitem__)
        return np.ascontiguousarray(wet[:, lead:])

    @classmethod
    def cache_key(cls, plan: RoomPlan, context: RenderContext) -> Hashable:
        """The file's content, since two recipes may give one name to different files."""
        assert context.catalog and plan.source
        return context.catalog.source(plan.source).scan.content

    @classmethod
    def impulse_response(cls, plan: RoomPlan, position: Position | None, context: RenderContext) -> Audio:
        rate, channels, catalog = context
        assert catalog and plan.source
        source = catalog.source(plan.source)

        def read() -> Audio:
            # Not a mix-down, which would comb-filter; the first channel of a B-format response is its omni.
            first = source.scan.channel if channels == 1 and source.scan.channel else 0
            audio = read_span(source.recording.path, 0, source.duration, rate)[first : first + channels]
            return aligned(audio, _direct_sound(audio, rate), rate)

        path = array_path("rooms", entry_name(source.scan.content, rate, channels))
        return cached_array(path, channels, read).copy()


def _direct_sound(response: Audio, sample_rate: int) -> int:
    """The sample at which it peaks, in the channel that it reaches first."""
    magnitude = np.abs(response).max(axis=0)
    rising = int(np.argmax(magnitude >= magnitude.max() * to_gain(_ONSET)))
    return rising + int(magnitude[rising : rising + 2 * to_samples(_LEAD, sample_rate) + 1].argmax())


def aligned(response: Audio, direct: int, sample_rate: int) -> Audio:
    """Trim a response and scale it to unit energy. Delays between channels stay."""
    response = response[:, max(direct - to_samples(_LEAD, sample_rate), 0) :]
    left = np.cumsum(np.square(response, dtype=np.float64).sum(axis=0)[::-1])[::-1]
    length = int(np.count_nonzero(left >= left[0] * to_gain(_TAIL) ** 2))
    return np.ascontiguousarray(response[:, :length] * np.float32(np.sqrt(len(response) / left[0])))
