"""What a recipe says about a room."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from synthkit.banks.settings import BankUse, Selection
from synthkit.distributions import Distribution, Within
from synthkit.errors import Key
from synthkit.plan import Position
from synthkit.settings import BadKeyError, Settings

SPEED_OF_SOUND = 343.0
WALL_CLEARANCE = 0.3
"""Metres between any wall and a microphone or a source."""

Reverberation = Annotated[Distribution, Within(0.02, 20)]
Side = Annotated[Distribution, Within(1.5, 200)]


def sabine_absorption(size: Position, rt60: float) -> float:
    """The share of sound that the walls must absorb for this reverberation time."""
    x, y, z = size
    return 24 * math.log(10) * x * y * z / (SPEED_OF_SOUND * 2 * (x * y + y * z + z * x) * rt60)


class ShoeboxSettings(Settings):
    """A pool of simulated rectangular rooms. Each clip takes one room, and each event a position in it."""

    size: tuple[Side, Side, Side]
    """Length, width and height in metres."""
    rt60: Reverberation
    """Seconds for the sound to fall by 60 dB."""
    microphones: Annotated[tuple[Position, ...], Field(min_length=1)] | None = None
    """Metres from the array's centre, one `[x, y, z]` per channel. By default a level ring, 20 cm across."""
    rooms: Annotated[int, Field(ge=1, le=10_000)] = 16
    """How many rooms each split's pool has."""
    positions: Annotated[int, Field(ge=1, le=1000)] = 6
    """How many source positions each room has."""

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        (x, long), (y, wide), (z, high) = (side.support for side in self.size)
        shortest = sabine_absorption((long, wide, high), 1.0)
        if self.rt60.support[0] < shortest:
            raise BadKeyError(
                "rt60",
                f"a room of {long:g} x {wide:g} x {high:g} m cannot have an RT60 of {self.rt60.support[0]:g} s: "
                f"walls that absorb everything give {math.ceil(shortest * 100) / 100} s",
            )
        for microphone in self.microphones or ():
            if any(
                2 * (abs(at) + WALL_CLEARANCE) > side for at, side in zip(microphone, (x, y, z), strict=True)
            ):
                raise BadKeyError(
                    "microphones", f"{list(microphone)} does not fit a room of {x:g} x {y:g} x {z:g} m"
                )
        return self


class RoomSettings(Selection):
    """A room: statistical (`rt60`), measured (`bank`) or simulated (`shoebox`)."""

    rt60: Reverberation | None = None
    """A statistical room: seconds for the sound to fall by 60 dB."""
    drr: Annotated[Distribution, Within(-30, 40)] | None = None
    """For `rt60`: decibels of direct sound over reverberation. By default 5."""
    shoebox: ShoeboxSettings | None = None
    """A simulated room."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.require_one_of("rt60", "bank", "shoebox")
        self.require_with("rt60", "drr")
        self.require_with("bank", "labels", "where")
        return self

    def uses(self, key: Key) -> list[BankUse]:
        return [BankUse(self, "rooms", key)] if self.bank else []
