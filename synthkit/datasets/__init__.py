"""Sources of clips: made from a recipe, read from a dataset, or cut from your own recordings."""

from synthkit.datasets.augmenter import Augmented
from synthkit.datasets.generation import generate
from synthkit.datasets.leaks import check_splits
from synthkit.datasets.reader import Dataset
from synthkit.datasets.recordings import Recordings, load_recordings
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.datasets.sources import ClipList, ClipSource, Resampled, Subset
from synthkit.datasets.targets import events_from_frames, frame_targets, known_frames, weak_targets
from synthkit.datasets.windows import RecordingWindows
from synthkit.store.parts import Summary

__all__ = [
    "Augmented",
    "ClipList",
    "ClipSource",
    "Dataset",
    "RecordingWindows",
    "Recordings",
    "Resampled",
    "Soundscapes",
    "Subset",
    "Summary",
    "check_splits",
    "events_from_frames",
    "frame_targets",
    "generate",
    "known_frames",
    "load_recordings",
    "weak_targets",
]
