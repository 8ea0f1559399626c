"""What a recipe says about a room, and which kind that is."""

from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import ConfigDict, TypeAdapter, model_validator

from synthkit.banks.settings import BankUse, Selection
from synthkit.distributions import Distribution, OrNone, Within
from synthkit.errors import Key, unknown
from synthkit.rooms.base import ROOMS, Room
from synthkit.rooms.measured import Measured
from synthkit.rooms.shoebox import Shoebox
from synthkit.rooms.statistical import Reverberation, Statistical
from synthkit.settings import REMOVED, BadKeyError


def _outside_kinds() -> list[str]:
    return [name for name in ROOMS if name not in (Statistical.name, Measured.name, Shoebox.name)]


def _list_outside_kinds(schema: dict[str, Any]) -> None:
    for name in _outside_kinds():
        summary = (ROOMS[name].__doc__ or "").partition("\n\n")[0]
        schema["properties"][name] = {"type": "object", "description": summary}
    schema["additionalProperties"] = False


class RoomSettings(Selection):
    """The room of a clip: statistical (`rt60`), measured (`bank`), simulated (`shoebox`), or another kind under its
    name.

    Events are mixed down to mono before they enter the room. The direct sound stays at the time of its label.

    - A statistical room is an impulse followed by decaying noise. All channels have the same direct sound, and each
      has its own reverberation.
    - A measured room is an impulse response of up to 60 s from a bank, which is divided between the splits like any
      other. The delay before the direct sound is removed. The direct sound is the first that comes within 20 dB of
      the peak, even if a reflection is louder. A clip with N channels uses the first N channels of the response,
      with the delays between them, and responses with fewer channels are not drawn.
    - A simulated room is rectangular. Up to the first 50 ms are image sources from pyroomacoustics. The rest is
      diffuse, and decays at the requested rate at all frequencies. Each split has its own rooms, which are
      simulated once and cached. An RT60 that the room could not have, even with fully absorbing walls, is refused.

    With `audio.array`, each event sounds from its pool's `position`, and reverberation comes from all directions.

    - In a simulated room, the array stands wherever all the clip's sources stay 0.3 m from the walls. A position
      that does not fit is drawn again, up to 64 times. The reflections of a moving source are computed every 10
      degrees, at most ten times a second, and crossfaded.
    - A measured bank is made of SOFA files, or has a table with the columns `azimuth`, and if known `elevation` and
      `distance`. Its responses have exactly the array's channels, and each label is one room or one head. An event
      takes the response nearest to its position, and its label has that response's direction. A moving source
      crossfades between responses, and never across a gap of more than 45 degrees. SOFA files may have up to 100,000
      responses each, and their delays are rounded to whole samples.
    """

    model_config = ConfigDict(extra="allow", json_schema_extra=_list_outside_kinds)

    rt60: OrNone[Reverberation] = None
    """The reverberation time of a statistical room: the seconds in which sound decays by 60 dB."""
    drr: OrNone[Annotated[Distribution, Within(-30, 40)]] = None
    """The direct-to-reverberant ratio of a statistical room, in decibels. With `audio.array`, it holds for a
    source 2 m away, and is 6 dB lower at twice the distance. By default, 5."""
    shoebox: Shoebox | None = None
    """A simulated rectangular room."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        others = self.model_extra or {}
        for name, settings in list(others.items()):
            if name not in _outside_kinds():
                raise BadKeyError(name, unknown("key", name, [*type(self).model_fields, *_outside_kinds()]))
            if settings is None or settings == REMOVED:
                del others[name]
            else:
                # Under its name, so that a mistake in it has its whole key.
                kind: Any = ROOMS[name]
                others.update(TypeAdapter(dict[str, kind]).validate_python({name: settings}))
        self.require_one_of("rt60", "bank", "shoebox", *others)
        self.require_with("rt60", "drr")
        self.require_with("bank", "labels", "where", "files")
        return self

    @cached_property
    def room(self) -> Room:
        """The first two kinds have their settings directly under `room`, and all others under their names."""
        if self.rt60:
            return Statistical(rt60=self.rt60, drr=self.drr)
        if self.bank:
            return Measured(selection=self)
        return self.shoebox or next(iter((self.model_extra or {}).values()))

    def uses(self, key: Key) -> list[BankUse]:
        return [BankUse(self, "rooms", key)] if self.bank else []
