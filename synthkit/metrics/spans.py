"""Events of many clips as four arrays, the form that all counting works on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Self

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Event
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError, unknown
from synthkit.plan import Seconds

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def require_type(kind: type, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, kind):
            raise SynthkitError(f"{name} must be of the type {kind.__name__}, not {type(value).__name__}")


def require_mapping(kind: type | UnionType, **tables: object) -> None:
    """Refuse an argument that does not map the names of clips to values of this kind."""
    for name, table in tables.items():
        if not isinstance(table, Mapping):
            raise SynthkitError(f"{name} must be a mapping by clip name, not a {type(table).__name__}")
        for own in set(map(type, table.values())):
            if not issubclass(own, kind) or (own is str and kind in (Collection, Sequence)):
                wanted = getattr(kind, "__name__", kind)
                raise SynthkitError(f"{name} must give a {wanted} for each clip, not a {own.__name__}")


@dataclass(frozen=True, slots=True, eq=False)
class Spans:
    """Events of many clips as four arrays of one length. Row `i` is one event.

    Args:
        clip: The number of each event's clip, from 0.
        label: The number of its class, from 0.
        onset: Its start in seconds.
        offset: Its end in seconds.

    Raises:
        SynthkitError: If the arrays differ in shape, or an event does not end after it starts.

    Example:
        >>> active = np.array([[False, True, True, False, True]])  # (clips, frames)
        >>> spans = sk.metrics.Spans.from_frames(active, hop=0.5).merged(gap=0.6)
        >>> spans.onset.tolist(), spans.offset.tolist()
        ([0.5], [2.5])
    """

    clip: Integers
    label: Integers
    onset: Floats
    offset: Floats

    def __post_init__(self) -> None:
        for name, kind in ("clip", np.int64), ("label", np.int64), ("onset", float), ("offset", float):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), kind))
        if not self.clip.shape == self.label.shape == self.onset.shape == self.offset.shape == (len(self),):
            raise SynthkitError("spans need four one-dimensional arrays of one length")
        if not np.all((self.clip >= 0) & (self.label >= 0) & (self.onset < self.offset)):
            raise SynthkitError("spans must end after they start, and number their clips and classes from 0")

    def __len__(self) -> int:
        return int(self.clip.size)

    @classmethod
    def of(cls, clips: Iterable[Sequence[Event]], classes: Sequence[str]) -> Self:
        """Number the clips and the classes in the order given."""
        per_clip = list(clips)
        events = [event for clip in per_clip for event in clip]
        return cls(
            np.repeat(np.arange(len(per_clip)), [len(clip) for clip in per_clip]),
            class_numbers(labels_of(events), classes),
            np.array([event.onset for event in events]),
            np.array([event.offset for event in events]),
        )

    @classmethod
    def from_frames(cls, active: Flags, hop: Seconds, label: int = 0) -> Self:
        """The runs of one class in a boolean (clips, frames) array. Pad shorter clips with False."""
        require_type(np.ndarray, active=active)
        if active.ndim != 2 or active.dtype != np.bool_:
            raise SynthkitError(f"frames must be boolean (clips, frames), not {active.dtype} {active.shape}")
        changes = np.flatnonzero(np.diff(active, axis=1, prepend=False, append=False))
        clip, frame = np.divmod(changes, active.shape[1] + 1)
        return cls(clip[::2], np.full(len(clip) // 2, label), frame[::2] * hop, frame[1::2] * hop)

    def events(self, clips: int, classes: Sequence[str]) -> list[list[Event]]:
        """The reverse of `of`."""
        events: list[list[Event]] = [[] for _ in range(clips)]
        rows = zip(self.clip, self.label, self.onset.tolist(), self.offset.tolist(), strict=True)
        for clip, label, onset, offset in rows:
            events[clip].append(Event(classes[label], onset, offset))
        return events

    @classmethod
    def joined(cls, parts: Iterable["Spans"]) -> Self:
        """The rows of one or more, end to end."""
        columns = zip(*((s.clip, s.label, s.onset, s.offset) for s in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def duration(self) -> Floats:
        return self.offset - self.onset

    @property
    def is_point(self) -> Flags:
        """A label with no length is held as the shortest span that floats allow."""
        return self.offset <= np.nextafter(self.onset, np.inf)

    def take(self, rows: Flags | Integers) -> "Spans":
        return Spans(self.clip[rows], self.label[rows], self.onset[rows], self.offset[rows])

    def sorted(self) -> "Spans":
        return self.take(np.lexsort((self.onset, self.label, self.clip)))

    def merged(self, gap: Seconds = 0.0) -> "Spans":
        """Join spans of one class that overlap or are less than `gap` apart; sort by clip, class and time."""
        spans = self.sorted()
        opens, offset = _join(spans.clip, spans.label, spans.onset, spans.offset, float(gap))
        return Spans(spans.clip[opens], spans.label[opens], spans.onset[opens], offset[opens])


def labels_of(events: Iterable[Event]) -> list[str]:
    """Also reports what is no `Event`. Checking each one beforehand would cost a tenth of the scoring."""
    try:
        return [event.label for event in events]
    except AttributeError as error:
        raise SynthkitError(f"each event must be an Event(label, onset, offset), not {error.obj!r}") from None


def class_numbers(labels: Iterable[str], classes: Sequence[str]) -> Integers:
    numbers = {label: number for number, label in enumerate(classes)}
    try:
        return np.array([numbers[label] for label in labels], np.int64)
    except KeyError as error:
        raise SynthkitError(unknown("class", error.args[0], classes)) from None


@kernel
def _join(clip: Integers, label: Integers, onset: Floats, offset: Floats, gap: float) -> tuple[Flags, Floats]:
    opens = np.ones(len(clip), np.bool_)
    ends = offset.copy()
    head = 0
    for row in range(1, len(clip)):
        if clip[row] == clip[head] and label[row] == label[head] and onset[row] < ends[head] + gap:
            opens[row] = False
            ends[head] = max(ends[head], offset[row])
        else:
            head = row
    return opens, ends
