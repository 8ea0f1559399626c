"""Scores for sound event detection, tagging and scenes.

References and estimates map a clip's name to its events, and results are plain data for JSON. For a search
over thresholds, `Spans` and the `count_*` functions do the same counting on arrays.
"""

from synthkit.formats.scores import FrameScores
from synthkit.metrics.collar import count_events
from synthkit.metrics.counts import PSDS1, PSDS2, Counts, Criteria, PsdsSettings
from synthkit.metrics.evaluation import evaluate, evaluate_scenes, evaluate_tags
from synthkit.metrics.false_alarms import recall_at_false_alarms
from synthkit.metrics.intersection import count_intersections
from synthkit.metrics.intervals import Provenance
from synthkit.metrics.psd_roc import psds, psds_of_operating_points
from synthkit.metrics.results import (
    Evaluation,
    PsdsResult,
    Rates,
    RecallResult,
    SceneResult,
    SeldScores,
    TaggingResult,
)
from synthkit.metrics.segments import count_segments
from synthkit.metrics.seld import SeldCriteria
from synthkit.metrics.spans import Spans

__all__ = [
    "PSDS1",
    "PSDS2",
    "Counts",
    "Criteria",
    "Evaluation",
    "FrameScores",
    "Provenance",
    "PsdsResult",
    "PsdsSettings",
    "Rates",
    "RecallResult",
    "SceneResult",
    "SeldCriteria",
    "SeldScores",
    "Spans",
    "TaggingResult",
    "count_events",
    "count_intersections",
    "count_segments",
    "evaluate",
    "evaluate_scenes",
    "evaluate_tags",
    "psds",
    "psds_of_operating_points",
    "recall_at_false_alarms",
]
