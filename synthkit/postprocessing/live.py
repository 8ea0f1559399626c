"""Post-processing scores as they come. The events are those of `postprocess`, and memory does not grow."""

from collections.abc import Mapping

import numpy as np

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.metrics.spans import Floats
from synthkit.postprocessing.boxes import OFFSET, Frames, at_end, earliest_onset, new_state, open_run, scan
from synthkit.postprocessing.events import (
    ROUNDING,
    ClassScores,
    PostProcessing,
    as_event,
    confident,
    joined,
    long_enough,
)


class _ClassTracker:
    def __init__(self, name: str, settings: PostProcessing) -> None:
        self.name, self.settings = name, settings
        self.reach = settings.median // 2 + settings.step
        """The frames on each side that decide whether one is active."""
        self.done = 0
        self._state = new_state()
        self._held: Floats = np.empty((0, 4))
        """The last event, while a later one could still be joined to it."""

    def advance(self, recent: ClassScores, first: int, frames: int, last: bool) -> list[Event]:
        """`recent` has the frames from `first` up to `frames`."""
        own, stop = self.settings, frames if last else max(frames - self.reach, self.done)
        parts = recent.frames(own.median, own.step, own.threshold)
        fresh = Frames(*(part[self.done - first : stop - first] for part in parts))  # type: ignore[arg-type]
        self.done = stop
        boxes = scan(
            fresh._replace(last=np.zeros_like(fresh.last)), self._state, own.interpolate, *own.merging
        )
        boxes = np.concatenate((boxes, at_end(self._state))) if last else boxes
        if not (len(boxes) or len(self._held)):
            return []
        rows = joined(np.concatenate((self._held, confident(boxes, own))), own)
        may_grow = (
            not last and len(rows) and earliest_onset(self._state) < rows[-1, OFFSET] + (own.gap - ROUNDING)
        )
        ended, self._held = np.split(rows, [len(rows) - bool(may_grow)])
        return self._events(ended)

    def active(self) -> list[Event]:
        own, rows = self.settings, self._held
        if not own.step:  # a box's mean score is not known before its end
            rows = joined(np.concatenate((rows, confident(open_run(self._state), own))), own)
        return self._events(rows)

    def _events(self, rows: Floats) -> list[Event]:
        return [as_event(self.name, row) for row in long_enough(rows, self.settings).tolist()]


class EventTracker:
    """Follows one recording. `settings` has the classes in the order of the scores' columns."""

    def __init__(self, settings: Mapping[str, PostProcessing]) -> None:
        self._classes = list(settings)
        self._trackers = [_ClassTracker(*each) for each in settings.items()]
        self._values: Floats = np.empty((0, len(settings)))
        self._edges: Floats = np.zeros(1)
        self._first = 0

    def push(self, values: Floats, offsets: Floats, last: bool) -> list[Event]:
        """The events that end, given the next frames' scores and ends. `last` says that no more will come."""
        self._values, self._edges = np.concatenate((self._values, values)), np.append(self._edges, offsets)
        if not (self._values.size and (last or len(values))):
            return []
        recent, frames = (
            [FrameScores(self._values, self._edges, self._classes)],
            self._first + len(self._values),
        )
        events = [
            event
            for label, tracker in enumerate(self._trackers)
            for event in tracker.advance(ClassScores(recent, label), self._first, frames, last)
        ]
        if (spare := min(each.done - each.reach for each in self._trackers) - 1 - self._first) > 0:
            self._values, self._edges, self._first = (
                self._values[spare:],
                self._edges[spare:],
                self._first + spare,
            )
        return sorted(events, key=lambda event: event.offset)

    def active(self) -> list[Event]:
        """The events that have begun and are sure to be reported, as far as they are known."""
        events = (event for tracker in self._trackers for event in tracker.active())
        return sorted(events, key=lambda event: event.onset)
