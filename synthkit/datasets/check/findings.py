from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "bandwidth",
    "event_and_background",
    "overlapped",
    "unreviewed",
    "unread",
    "left_out",
    "spellings",
    "borrowed",
    "channels",
    "unused_times",
    "unused_bank",
    "shared",
    "few_recordings",
    "imbalance",
    "unplaced",
    "erased",
    "recordings",
]


@dataclass(frozen=True)
class Finding:
    """Something that does not stop `generate`, but that the user should know."""

    kind: Kind
    message: str
    subjects: list[str]
    """The classes, files or banks that it is about."""
