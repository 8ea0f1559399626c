"""What a run made."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from synthkit.clip import Clip


@dataclass
class Summary:
    clips: int = 0
    seconds: float = 0.0
    events: Counter[str] = field(default_factory=Counter)
    """Labelled sounds per class. One sound can have several labels, with silence between them."""
    unplaced: int = 0
    """Events that were drawn and did not fit."""
    erased: int = 0
    """Events dropped because pitch, resampling or a filter left nothing of them."""
    scaled: int = 0
    """Clips scaled down so as not to clip."""
    skipped_sources: dict[str, str] = field(default_factory=dict)
    """The cause, for each source that `unusable: skip` left out."""

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    def count(self, clip: Clip) -> None:
        self.clips += 1
        self.seconds += clip.duration
        sounds = {
            (event.label, event.onset if event.origin is None else event.origin) for event in clip.events
        }
        self.events.update(label for label, _ in sounds)
        self.unplaced += clip.plan.unplaced if clip.plan else 0
        self.erased += clip.erased
        self.scaled += clip.gain != 1

    def add(self, other: "Summary", sample_rate: int) -> None:
        # In whole samples, so that the sum does not depend on how the clips were grouped.
        self.seconds = round((self.seconds + other.seconds) * sample_rate) / sample_rate
        for name in ("clips", "unplaced", "erased", "scaled"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.events.update(other.events)

    def to_data(self) -> dict[str, Any]:
        seconds = round(self.seconds, 6)
        return vars(self) | {
            "seconds": seconds,
            "hours": seconds / 3600,
            "events": dict(sorted(self.events.items())),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Summary":
        summary = cls(**{name: data[name] for name in vars(cls())})
        summary.events = Counter(summary.events)
        return summary
