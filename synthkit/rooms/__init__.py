"""Rooms: statistical, measured and simulated impulse responses, and the way to add another kind."""

from synthkit.plan import CustomRoomPlan, RoomPlan
from synthkit.rooms import measured, shoebox, statistical  # noqa: F401 - each registers its kind
from synthkit.rooms.base import ROOMS, RenderContext, Room, RoomPool, SpatialRoom, register

__all__ = [
    "ROOMS",
    "CustomRoomPlan",
    "RenderContext",
    "Room",
    "RoomPlan",
    "RoomPool",
    "SpatialRoom",
    "register",
]
