"""Seeded random test sets and systems, for the tests and the benchmark."""

from dataclasses import dataclass

import numpy as np

from synthkit.clip import Event, merge_overlaps
from synthkit.metrics import FrameScores


@dataclass
class Case:
    references: dict
    scores: dict
    durations: dict
    classes: list

    def detect(self, threshold):
        """The events whose scores are above a threshold, found the slow and obvious way."""
        return {name: runs_above(clip, threshold) for name, clip in self.scores.items()}

    def for_peers(self, **more):
        scores = {name: (clip.values.tolist(), clip.edges.tolist()) for name, clip in self.scores.items()}
        plain = {"references": rows(self.references), "durations": self.durations, "classes": self.classes}
        return plain | {"scores": scores} | more


def rows(labels):
    return {name: [(e.onset, e.offset, e.label) for e in events] for name, events in labels.items()}


def runs_above(scores, threshold):
    events = []
    for label, column in zip(scores.classes, scores.values.T, strict=True):
        changes = scores.edges[np.flatnonzero(np.diff(np.r_[False, column > threshold, False]))].tolist()
        events += [Event(label, *times) for times in zip(changes[::2], changes[1::2], strict=True)]
    return events


def random_events(rng, classes, count, duration, longest=4.0, decimals=None):
    events = []
    for _ in range(count):
        onset = rng.uniform(0, duration - 0.3)
        times = np.array([onset, min(onset + rng.uniform(0.15, longest), duration)])
        events.append(
            Event(str(rng.choice(classes)), *(times.round(decimals) if decimals else times).tolist())
        )
    return events


def random_case(seed, clips=20, classes=3, hop=0.064, levels=None, ragged=True, noise=0.2):
    """References, and smooth noisy scores that follow them and leak into the next class.

    `levels` rounds the scores to that many steps, which makes ties.
    """
    rng = np.random.default_rng(seed)
    case = Case({}, {}, {}, [f"class{index}" for index in range(classes)])
    for index in range(clips):
        name = f"clip{index:05}"
        edges = np.arange(int((rng.uniform(4, 14) if ragged else 10) / hop) + 1) * hop
        duration = float(edges[-1])
        events = merge_overlaps(random_events(rng, case.classes, rng.integers(0, 9), duration), gap=0.01)
        values = rng.normal(0, noise * 3, (len(edges) + 7, classes))
        values = np.lib.stride_tricks.sliding_window_view(values, 9, axis=0).mean(axis=2) + 0.2
        for event in events:
            frames = (edges[1:] > event.onset + rng.normal(0, 0.1)) & (edges[:-1] < event.offset)
            label = case.classes.index(event.label)
            values[frames, label] += rng.uniform(0.2, 0.8)
            values[frames, (label + 1) % classes] += rng.uniform(0, 0.3)
        values = 1 / (1 + np.exp(2 - 4 * values))
        case.references[name], case.durations[name] = events, duration
        case.scores[name] = FrameScores(
            (values * levels).round() / levels if levels else values, edges, case.classes
        )
    return case


def crowded_events(seed, clips=12, decimals=None):
    """Overlapping references and near misses in no order, so that matching has choices to make."""
    rng = np.random.default_rng(seed)
    classes = ["a", "b", "c"]
    references, estimates = {}, {}
    for index in range(clips):
        references[f"clip{index}"], estimates[f"clip{index}"] = (
            random_events(rng, classes, rng.integers(0, 14), 2.5, longest=0.7, decimals=decimals)
            for _ in "re"
        )
    return references, estimates, classes
