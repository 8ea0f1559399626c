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
    """A room: statistical (`rt60`), measured (`bank`), simulated (`shoebox`), or another kind under its name."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_list_outside_kinds)

    rt60: OrNone[Reverberation] = None
    """A statistical room: seconds for the sound to fall by 60 dB."""
    drr: OrNone[Annotated[Distribution, Within(-30, 40)]] = None
    """For `rt60`: decibels of direct sound over reverberation. By default 5."""
    shoebox: Shoebox | None = None
    """A simulated room."""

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
