"""The keys of the results, which are plain dictionaries ready for JSON. An undefined value is None."""

from typing import Any, NotRequired, TypedDict


class Estimate(TypedDict):
    """A value, and its 95% interval as `[low, high]`."""

    value: float | None
    interval: list[float] | None


class Score(Estimate):
    """An overall value, and each class's own."""

    per_class: dict[str, Estimate]


class _ClassRates(TypedDict):
    f1: float | None
    precision: float | None
    recall: float | None
    hits: int
    misses: int
    false_alarms: int
    intervals: dict[str, list[float] | None]
    error_rate: NotRequired[float | None]
    deletion_rate: NotRequired[float | None]
    insertion_rate: NotRequired[float | None]
    always_on_f1: NotRequired[float | None]
    false_alarms_per_hour: NotRequired[float]


class Rates(_ClassRates):
    """One way of counting, over all classes together. Which optional keys it has depends on the way."""

    macro_f1: float | None
    macro_precision: float | None
    macro_recall: float | None
    per_class: dict[str, _ClassRates]
    substitutions: NotRequired[int]
    substitution_rate: NotRequired[float | None]
    macro_error_rate: NotRequired[float | None]
    macro_deletion_rate: NotRequired[float | None]
    macro_insertion_rate: NotRequired[float | None]
    always_on_macro_f1: NotRequired[float | None]
    accuracy: NotRequired[float | None]
    specificity: NotRequired[float | None]
    balanced_accuracy: NotRequired[float | None]
    roc_area: NotRequired[Score]
    average_precision: NotRequired[Score]


class Basis(TypedDict):
    """What the scores rest on, and how they were computed."""

    audio: str
    clips: int
    hours: float | None
    classes: dict[str, dict[str, int | None]]
    resampling: dict[str, Any]
    notes: list[str]


class Psds(Score):
    """`curve` has the effective rates `efpr` and `etpr` at 101 points."""

    settings: dict[str, Any]
    curve: dict[str, list[float]]
    always_on: NotRequired[float]
    operating_points: NotRequired[int]


class PsdsResult(Psds, Basis):
    """The result of `psds` and `psds_of_operating_points`."""


class SeldScore(Score):
    """`value` is the mean over the classes, which DCASE ranks by. `micro` counts all classes together."""

    micro: float | None


class SeldScores(TypedDict):
    """Detection with localisation. The counts are of sources in frames of 100 ms.

    Attributes:
        f1: A hit needs the class, the direction and, if both sides have distances, the distance.
        f1_by_angle: The same, whatever the distance.
        localization_error: The mean angle between a source and the estimate that it is paired with, in degrees.
        localization_recall: The share of the sources that are paired with an estimate, however far off.
        distance_error: The mean error of the pairs in metres, if both sides have distances.
        relative_distance_error: The same, as a share of the true distance.
        error_rate: Substitutions, deletions and insertions for each source.
        mislocated: The pairs that are no hits.
        settings: The `SeldCriteria`.
    """

    f1: SeldScore
    f1_by_angle: SeldScore
    localization_error: SeldScore
    localization_recall: SeldScore
    distance_error: NotRequired[SeldScore]
    relative_distance_error: NotRequired[SeldScore]
    error_rate: float | None
    hits: int
    mislocated: int
    misses: int
    false_alarms: int
    settings: dict[str, Any]


class TaggingResult(Basis):
    """The result of `evaluate_tags`."""

    tagging: Rates
    settings: dict[str, Any]


class Evaluation(TaggingResult):
    """The result of `evaluate`. Scoring files adds `inputs` and `version`."""

    segment: Rates
    event: Rates
    intersection: Rates
    psds1: NotRequired[Psds]
    psds2: NotRequired[Psds]
    seld: NotRequired[SeldScores]
    inputs: NotRequired[dict[str, Any]]
    version: NotRequired[str]


class SceneResult(Basis):
    """The result of `evaluate_scenes`. `confusion[true][estimated]` is a number of clips."""

    accuracy: Score
    macro_accuracy: Estimate
    confusion: dict[str, dict[str, int]]
    undecided: dict[str, int]


class RecallResult(Estimate, Basis):
    """The result of `recall_at_false_alarms`. Each class also has its `threshold` and its false alarms."""

    per_class: dict[str, dict[str, Any]]
    target_free: dict[str, float]
    settings: dict[str, Any]
