"""A measurement, and what it is held to."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Target(NamedTuple):
    """The least ratios to a peer or, for a figure that has none, the most seconds."""

    required: float
    goal: float


HEADLINE = Target(22, 30)
HEADLINE_ON_AVX2 = Target(20, 30)
OTHER_GENERATION = Target(15, 25)
FLAC_OR_COLD = Target(10, 15)
TWO_WORKERS = Target(1.85, 1.95)
HELP = Target(0.3, 0.15)
FIRST_CLIP = Target(1.5, 1)
FIRST_CLIP_EVER = Target(20, 10)
DEMO = Target(90, 45)
REAL_TIME = Target(1000, 2000)
ROOM_KIND = Target(1 / 1.5, 1 / 1.5)
METRICS = Target(10, 10)
PSDS_FROM_SCORES = Target(3, 3)
ANY_PEER = Target(2, 2)


@dataclass(frozen=True)
class Figure:
    """One cell of a group's table."""

    row: str
    column: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: Target | None = None
    megabytes: float | None = None

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Figure":
        return cls(**data | {"target": data["target"] and Target(*data["target"])})

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds and self.peer_seconds / self.seconds

    def gap(self, bound: float) -> float:
        """How many times faster we must be to reach a bound. At 1 or less, it is reached."""
        return bound / self.ratio if self.ratio else self.seconds / bound

    @property
    def falls_short(self) -> bool:
        return bool(self.target) and self.gap(self.target.required) > 1
