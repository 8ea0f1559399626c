"""What a split holds, counted from its plans. Both the preview and the report of a run show it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from synthkit.plan import Plan
from synthkit.report.charts import Bars, Histogram, Matrix
from synthkit.report.page import Component, short

_MOST_PAIRED = 50
"""Classes in the co-occurrence matrix, which grows with their square."""


@dataclass(frozen=True)
class Statistics(Component):
    template = "statistics.html"

    plans: Sequence[Plan]
    classes: Sequence[str]
    clips: int
    """How many the plans stand for."""

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(label for plan in self.plans for event in plan.events for label in event.classes)

    def scaled(self, count: int) -> int:
        return round(count * self.clips / len(self.plans))

    @property
    def events(self) -> int:
        return self.scaled(sum(self._counts[label] for label in self.classes))

    @property
    def balance(self) -> Bars:
        counts = {label: self.scaled(self._counts[label]) for label in self.classes}
        return Bars("Class balance", counts, "Placed events of each class.")

    @property
    def scenes(self) -> Bars:
        counts = Counter(plan.scene for plan in self.plans)
        return Bars("Scenes", {name: self.scaled(counts[name]) for name in sorted(counts)}, "Clips of each.")

    @cached_property
    def _draws(self) -> list[tuple[str, str, str, list[float]]]:
        """The title, the unit, what is counted and the values."""
        placed = [(event, plan.snr(event)) for plan in self.plans for event in plan.events if event.classes]
        events = [event for event, _ in placed]
        rooms = [plan.room.rt60 for plan in self.plans if plan.room and plan.room.rt60]
        return [
            ("Duration", "seconds", "events", [event.duration for event in events]),
            ("SNR", "dB", "events", [snr for _, snr in placed if snr is not None]),
            ("Loudness", "LUFS", "events", [event.level for event, snr in placed if snr is None]),
            ("Polyphony", "at once, at most", "clips", [plan.polyphony for plan in self.plans]),
            ("Onset", "seconds", "events", [event.onset for event in events]),
            ("Pitch", "semitones", "events", [event.pitch for event in events]),
            ("Stretch", "times as long", "events", [event.stretch for event in events]),
            ("RT60", "seconds", "rooms", rooms),
        ]

    def histograms(self) -> Iterator[Histogram]:
        for title, unit, counted, values in self._draws:
            if len(set(values)) > 1:
                caption = f"Per cent of {counted}. The median is {short(round(median(values), 2))}."
                yield Histogram(title, values, unit, caption)

    @property
    def constants(self) -> dict[str, str]:
        """What never varies needs no histogram."""
        return {
            title: f"{short(each[0])} {unit}" for title, unit, _, each in self._draws if len(set(each)) == 1
        }

    @property
    def cooccurrence(self) -> Matrix:
        commonest = set(sorted(self.classes, key=lambda label: -self._counts[label])[:_MOST_PAIRED])
        shown = [label for label in self.classes if label in commonest]
        together: dict[str, Counter[str]] = {label: Counter() for label in shown}
        for plan in self.plans:
            held = {label for event in plan.events for label in event.classes} & commonest
            for label in held:
                together[label].update(held)
        shares = [
            [own[column] / own[row] if row != column and own else None for column in shown]
            for row, own in together.items()
        ]
        caption = "Of the clips with the row's class, the per cent that also have the column's."
        if len(shown) < len(self.classes):
            caption += f" Only the {len(shown)} commonest classes are shown."
        return Matrix("Co-occurrence", shown, shown, shares, caption)
