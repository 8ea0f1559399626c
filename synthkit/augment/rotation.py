"""Transforms that turn or mirror a spatial clip by mixing its channels, and its direction labels with it."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.stems import each_stem
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution, Within, between
from synthkit.dsp.panning import mix_channels
from synthkit.errors import SynthkitError
from synthkit.plan import Drawn
from synthkit.spatial import Floats, MicrophoneArray, microphones_of

_LEFT_AND_RIGHT = np.array([[0, 1, 0], [0, -1, 0]])
_SAME_PLACE = 0.001
"""Metres."""


class Turn(NamedTuple):
    """The arguments of `Direction.turned`."""

    degrees: float
    mirror: bool = False
    flip: bool = False

    @property
    def in_space(self) -> Floats:
        """What it does to a point (x, y, z)."""
        cosine, sine = (round(part(math.radians(self.degrees)), 15) for part in (math.cos, math.sin))
        signs = 1, -1 if self.mirror else 1, -1 if self.flip else 1
        matrix: Floats = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) * signs
        return matrix

    @property
    def in_ambisonics(self) -> Audio:
        """What it does to the channels W, Y, Z and X."""
        matrix = np.eye(4, dtype=np.float32)
        matrix[1:, 1:] = self.in_space[np.ix_([1, 2, 0], [1, 2, 0])]
        return matrix


@lru_cache
def symmetries(array: MicrophoneArray) -> list[tuple[Turn, Audio]]:
    """The quarter turns and mirrorings that only exchange the array's channels, each with its matrix."""
    both = False, True
    turns = [Turn(turn, mirror, flip) for flip, turn, mirror in product(both, (0, 90, 180, 270), both)]
    if array == "foa":
        return [(turn, turn.in_ambisonics) for turn in turns]
    microphones = _LEFT_AND_RIGHT if array in ("stereo", "binaural") else microphones_of(array)
    found: dict[bytes, tuple[Turn, Audio]] = {}
    for turn in turns:
        lands_on = np.linalg.norm(microphones[:, None] - microphones @ turn.in_space.T, axis=2) < _SAME_PLACE
        # A flat array cannot tell up from down. Of the turns that give the same audio, only the simplest is kept.
        if (lands_on.sum(axis=0) == 1).all():
            found.setdefault(lands_on.tobytes(), (turn, lands_on.astype(np.float32)))
    return list(found.values())


class Turning(Transform):
    keeps_directions = True

    @abstractmethod
    def turn(self, array: MicrophoneArray, drawn: Drawn) -> tuple[Turn, Audio]:
        """What happens to the directions, and the matrix that mixes the channels."""

    def _unsuited_to(self, array: MicrophoneArray | None) -> str:
        return (
            "" if array else "needs spatial audio: set `audio.array` in a recipe, or give `array=` in Python"
        )

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        if (cause := self._unsuited_to(clip.array)) or not clip.array:
            raise SynthkitError(f"{self.name}: {cause}")
        turn, matrix = self.turn(clip.array, drawn)
        return clip.changed(
            audio=mix_channels(clip.audio.copy(), matrix),
            stems=each_stem(clip.stems, lambda stem: (mix_channels(stem.audio.copy(), matrix), stem.start)),
            events=[
                replace(e, direction=e.direction.turned(*turn)) if e.direction else e for e in clip.events
            ],
        )


class Rotate(Turning):
    """Turn an ambisonic clip around the vertical axis by any angle. The direction labels turn with it.

    Example:
        >>> dog = sk.Event("dog", 0, 1, direction=sk.Direction(170))
        >>> clip = sk.Clip(np.zeros((4, 8000)), 8000, [dog], array="foa")
        >>> sk.augment.Rotate(degrees=30)(clip).events[0].direction.azimuth
        (-160.0,)
    """

    degrees: Annotated[Distribution, Within(-360, 360)] = between(-180, 180)
    """The angle in degrees that is added to every azimuth."""

    def _unsuited_to(self, array: MicrophoneArray | None) -> str:
        if array and array != "foa":
            return "only ambisonics (`foa`) can be turned by any angle; use `channel_swap`"
        return super()._unsuited_to(array)

    def turn(self, array: MicrophoneArray, drawn: Drawn) -> tuple[Turn, Audio]:
        return (turn := Turn(drawn["degrees"])), turn.in_ambisonics


class ChannelSwap(Turning):
    """Exchange the channels of a spatial clip so that the scene is turned or mirrored, with its direction labels.

    One of the array's symmetries is drawn, which may be no change. Ambisonics has 16 (the azimuth becomes plus or
    minus itself, plus a multiple of 90 degrees, and the elevation may change its sign). The tetrahedron has 8 of
    these. Stereo and binaural audio have 2. For your own microphones, they are found from their positions.

    Example:
        >>> dog = sk.Event("dog", 0, 1, direction=sk.Direction(30))
        >>> clip = sk.Clip(np.zeros((2, 8000)), 8000, [dog], array="stereo")
        >>> sk.augment.ChannelSwap()(clip, np.random.default_rng(1)).events[0].direction.azimuth
        (-30.0,)
    """

    def _unsuited_to(self, array: MicrophoneArray | None) -> str:
        if array and len(symmetries(array)) < 2:
            return "no quarter turn or mirroring moves these microphones onto each other"
        return super()._unsuited_to(array)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        # A fraction, since the number of symmetries depends on the clip's array.
        return {"which": rng.random()}

    def turn(self, array: MicrophoneArray, drawn: Drawn) -> tuple[Turn, Audio]:
        return symmetries(array)[int(drawn["which"] * len(symmetries(array)))]
