"""What every kind of room does, and the registry of kinds."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache

from synthkit.banks.catalog import Catalog
from synthkit.clip import Audio
from synthkit.dsp.convolve import Response
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Position, RoomPlan, Seconds, Trajectory
from synthkit.runtime.registry import Registry
from synthkit.runtime.workers import Workers
from synthkit.settings import Settings
from synthkit.spatial import MicrophoneArray

_MEMORY, _MOST_KEPT = 128 << 20, 256
# A response grows as it keeps spectra, so each is stored with its last known size in bytes.
# The least size limits their number, and the greatest lets one very large response be kept by itself.
_responses = LRUCache[Hashable, tuple[Response, int]](
    _MEMORY, getsizeof=lambda kept: min(max(kept[1], _MEMORY // _MOST_KEPT), _MEMORY)
)
_lock = Lock()


def kept_response(key: Hashable, make: Callable[[], Audio]) -> Response:
    """The response that `make` gives, unless the one with this key is still in memory."""
    with _lock:
        response, size = _responses.get(key, (None, 0))
    response = response or Response(make())
    if response.nbytes != size:
        with _lock:
            _responses[key] = response, response.nbytes
    return response


class RenderContext(NamedTuple):
    """The audio that a room is to make.

    Args:
        sample_rate: In hertz.
        channels: How many channels the clip has.
        catalog: The recipe's banks.
    """

    sample_rate: int
    channels: int
    catalog: Catalog | None = None


class Room(Settings):
    """A kind of room, whose fields are its settings in a recipe.

    Subclass it, give it a `name`, and write `draw` and `impulse_response`. The methods that render are class
    methods, because a stored plan must be enough to render its clip again.

    Example:
        >>> from synthkit.rooms import CustomRoomPlan, RenderContext, Room
        >>> class Echo(Room):
        ...     name = "echo"
        ...     def draw(self, rng, pool):
        ...         return CustomRoomPlan(self.name, values={"delay": 2}), ()
        ...     @classmethod
        ...     def impulse_response(cls, plan, position, context):
        ...         return np.array([1] + [0] * (plan.values["delay"] - 1) + [0.5])
        >>> plan, _ = Echo().draw(np.random.default_rng(0), None)
        >>> wet = Echo.render(np.ones((1, 1), np.float32), plan, None, RenderContext(8000, 1), 3)
        >>> np.allclose(wet, [[1, 0, 0.5]], atol=1e-6)
        True
    """

    name: ClassVar[str]
    """Its key under a recipe's `room`, and the `kind` of its plans."""

    def candidates(self, pool: "RoomPool") -> Any:
        """Whatever one split's rooms are drawn from. It is built once, and `draw` finds it as `pool.candidates`."""

    def prepare(self, pool: "RoomPool", sample_rate: int, workers: Workers) -> None:
        """Do slow work before the first clip is made, such as filling a cache."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, pool: "RoomPool") -> tuple[RoomPlan, Sequence[Position]]:
        """One clip's room, and the positions in metres of which each event takes one. There may be none."""

    @classmethod
    @abstractmethod
    def impulse_response(cls, plan: RoomPlan, position: Position | None, context: RenderContext) -> Audio:
        """The response at a position, shaped (channels, samples) or mono, with its direct sound at time zero."""

    @classmethod
    def cache_key(cls, plan: RoomPlan, context: RenderContext) -> Hashable:
        """Rooms with equal keys have the same responses."""
        return plan

    @classmethod
    def response(cls, plan: RoomPlan, position: Position | None, context: RenderContext) -> Response:
        """The impulse response, ready for convolution. The most recently used ones are kept in memory."""

        def checked() -> Audio:
            audio = np.atleast_2d(cls.impulse_response(plan, position, context))
            if audio.dtype.kind not in "fi":
                raise SynthkitError(f"the room {cls.name!r} gave a response that is not an array of numbers")
            fits = audio.shape[:-1] in ((1,), (context.channels,))
            if not (fits and 0 < np.abs(audio).max(initial=0) < math.inf):
                raise SynthkitError(
                    f"the room {cls.name!r} gave a response of shape {audio.shape}; it must be finite, "
                    f"not silent, and mono or shaped ({context.channels}, samples)"
                )
            return audio

        return kept_response(
            (cls.cache_key(plan, context), position, context.sample_rate, context.channels), checked
        )

    @classmethod
    def render(
        cls, audio: Audio, plan: RoomPlan, position: Position | None, context: RenderContext, samples: int
    ) -> Audio:
        """A dry event as it sounds from its position, with the room's tail, and at most `samples` long."""
        return cls.response(plan, position, context).convolve(audio, samples)


class SpatialRoom(Room):
    """A kind of room that also works with `audio.array`. Write `render_path`, and `admit` if it has walls."""

    def admit(
        self, path: Trajectory, duration: Seconds, plan: RoomPlan, pool: "RoomPool"
    ) -> tuple[Trajectory, RoomPlan] | None:
        """The path as the room will render it, and the room with that source in it. None asks for another path."""
        return path, plan

    @classmethod
    @abstractmethod
    def render_path(
        cls,
        audio: Audio,
        plan: RoomPlan,
        path: Trajectory,
        array: MicrophoneArray,
        context: RenderContext,
        samples: int,
    ) -> Audio:
        """A dry event as the array records it along its path, with the room's tail, and at most `samples` long."""


@dataclass
class RoomPool:
    """The rooms that one split may draw. Making it calls `Room.candidates`, so mistakes show before any work.

    Args:
        room: The kind, with its settings.
        key: Where the recipe has the room, for error messages.
        catalog: The recipe's banks.
        split: The split's name. Splits must not share rooms.
        seed: The recipe's seed.
        channels: How many channels the clips have.
        array: The microphone array, in spatial audio.
    """

    room: Room
    key: Key
    catalog: Catalog | None
    split: str
    seed: int
    channels: int
    array: MicrophoneArray | None = None
    candidates: Any = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.array and not isinstance(self.room, SpatialRoom):
            cause = (
                f"the room {self.room.name!r} is not a SpatialRoom, so it cannot be used with `audio.array`"
            )
            raise SettingError(self.key, cause)
        self.candidates = self.room.candidates(self)

    def draw(self, rng: np.random.Generator) -> tuple[RoomPlan, Sequence[Position]]:
        return self.room.draw(rng, self)

    def prepare(self, sample_rate: int, workers: Workers) -> None:
        self.room.prepare(self, sample_rate, workers)


ROOMS = Registry[Room]("room", "synthkit.rooms")
Kind = TypeVar("Kind", bound=type[Room])


def register(kind: Kind) -> Kind:
    """Let recipes and stored plans name a kind of room. An installed package uses an entry point instead.

    Args:
        kind: A subclass of `Room` with a `name`.

    Returns:
        The same class, so that this serves as a decorator.

    Raises:
        SynthkitError: If it is not such a class, or has the name of a built-in kind.

    Example:
        >>> from synthkit.rooms import ROOMS
        >>> sk.rooms.register(ROOMS["shoebox"]).name
        'shoebox'
    """
    if not (isinstance(kind, type) and issubclass(kind, Room)):
        raise SynthkitError(f"a room must be a subclass of Room, and {kind!r} is not")
    return ROOMS.register(kind)
