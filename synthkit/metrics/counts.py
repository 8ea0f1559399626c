"""What it takes for a detection to be right; hits and errors; and the rates that follow from them.

A rate that the counts do not define is NaN here and null in JSON.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from synthkit.errors import SynthkitError
from synthkit.metrics.intervals import Resampler
from synthkit.metrics.spans import Floats, Integers, Spans
from synthkit.plan import Seconds


def require_within(low: float, high: float = math.inf, *, above: bool = False, **values: object) -> None:
    """Refuse what is no finite number from `low` to `high`. With `above`, `low` itself is refused too."""
    for name, value in values.items():
        number = float(value) if isinstance(value, Real) else math.nan
        if not (low <= number <= high and number < math.inf) or (above and number == low):
            lower = f"above {low:g}" if above else f"from {low:g}"
            upper = f", up to {high:g}" if high < math.inf else ""
            raise SynthkitError(f"{name} is {value!r}; it must be a number {lower}{upper}")


@dataclass(frozen=True, slots=True)
class Criteria:
    """What it takes for a detection to be right. The defaults are those of DCASE task 4.

    Args:
        segment: The length of a segment in seconds, from 0.001.
        collar: How far an onset or an offset may be from the reference's, in seconds.
        offset_share: An offset may also be off by this share of the reference's length. None ignores offsets.
        dtc: The share of a detection that must lie on references of its class.
        gtc: The share of a reference that such detections must cover.
        merge_references: For intersections. If False, time under overlapping references of one class counts twice.

    Raises:
        SynthkitError: If a value is out of range.

    Example:
        >>> true, late = {"a": [sk.Event("dog", 1, 3)]}, {"a": [sk.Event("dog", 1.4, 3)]}
        >>> sk.metrics.evaluate(true, late, criteria=sk.metrics.Criteria(collar=0.5))["event"]["f1"]
        1.0
    """

    segment: Seconds = 1.0
    collar: Seconds = 0.2
    offset_share: float | None = 0.2
    dtc: float = 0.5
    gtc: float = 0.5
    merge_references: bool = True

    def __post_init__(self) -> None:
        require_within(0.001, segment=self.segment)
        require_within(0, above=True, collar=self.collar)
        require_within(0, 1, above=True, dtc=self.dtc, gtc=self.gtc)
        require_within(0, 1, offset_share=self.offset_share or 0)


@dataclass(frozen=True, slots=True)
class PsdsSettings:
    """The parameters of PSDS, under their names in Bilen et al. (2020). `PSDS1` and `PSDS2` are DCASE's.

    `PSDS1` has `dtc` and `gtc` of 0.7, and `alpha_st` 1. `PSDS2` has `dtc` and `gtc` of 0.1, `cttc` 0.3, `alpha_ct`
    0.5 and `alpha_st` 1. Both stop at 100 effective false alarms an hour.

    psds_eval's published values for DCASE 2019 count the 12 overlaps in those labels separately. Its example has a
    PSDS of 0.40813 with `merge_references=False`, and 0.40914 with them merged.

    Args:
        dtc: The share of a detection that must lie on references of its class.
        gtc: The share of a reference that such detections must cover.
        cttc: The share of a false alarm that must lie on another class for it to be a cross-trigger.
        alpha_ct: The cost of cross-triggers, from 0 to 1.
        alpha_st: The cost of differences in recall between classes.
        max_efpr: The effective false alarms an hour at which the area stops.
        merge_references: False counts overlapping references of one class apart, as psds_eval's examples do.

    Raises:
        SynthkitError: If a value is out of range.

    Example:
        >>> sk.metrics.PsdsSettings(dtc=0.7, gtc=0.7, alpha_st=1) == sk.metrics.PSDS1
        True
    """

    dtc: float
    gtc: float
    cttc: float = 0.3
    alpha_ct: float = 0.0
    alpha_st: float = 0.0
    max_efpr: float = 100.0
    merge_references: bool = True

    def __post_init__(self) -> None:
        require_within(0, 1, above=True, dtc=self.dtc, gtc=self.gtc, cttc=self.cttc)
        require_within(0, above=True, max_efpr=self.max_efpr)
        require_within(0, 1, alpha_ct=self.alpha_ct)
        require_within(0, alpha_st=self.alpha_st)


DCASE = Criteria()
PSDS1 = PsdsSettings(dtc=0.7, gtc=0.7, alpha_st=1.0)
PSDS2 = PsdsSettings(dtc=0.1, gtc=0.1, cttc=0.3, alpha_ct=0.5, alpha_st=1.0)


def psds_presets(criteria: Criteria) -> dict[str, PsdsSettings]:
    """PSDS1 and PSDS2, treating overlapping references as the criteria do."""
    presets = {"psds1": PSDS1, "psds2": PSDS2}
    return {name: replace(own, merge_references=criteria.merge_references) for name, own in presets.items()}


HITS, MISSES, FALSE_ALARMS, SUBSTITUTIONS = range(4)


@dataclass(frozen=True, slots=True, eq=False)
class Counts:
    """What the `count_*` functions give. Read `f1`, or `total` for the four counts.

    There is one row per span, so that intervals can weigh each by its recording.
    The columns of `table` are hits, misses, false alarms and substitutions. A substitution is a miss and a
    false alarm at one time, and is also counted as both.
    """

    clip: Integers
    label: Integers
    table: Floats

    @classmethod
    def of(
        cls,
        reference: Spans,
        estimate: Spans,
        hits: ArrayLike,
        misses: ArrayLike,
        false_alarms: ArrayLike,
        substitutions: ArrayLike = 0,
    ) -> Self:
        """False alarms are given per estimate, the rest per reference."""
        table = np.zeros((len(reference) + len(estimate), 4))
        for column, values in (HITS, hits), (MISSES, misses), (SUBSTITUTIONS, substitutions):
            table[: len(reference), column] = values
        table[len(reference) :, FALSE_ALARMS] = false_alarms
        clip = np.concatenate((reference.clip, estimate.clip))
        return cls(clip, np.concatenate((reference.label, estimate.label)), table)

    @property
    def total(self) -> Floats:
        """The four counts over all clips and classes."""
        return np.asarray(np.einsum("rc->c", self.table))

    @property
    def f1(self) -> float:
        """Micro F1, and 0 where there is nothing to count."""
        return float(np.nan_to_num(rates(self.total)["f1"]))


def resampled_totals(counts: Sequence[Counts], classes: int, resampler: Resampler) -> Floats:
    """The totals of several metrics over the same resamples, shaped (metrics, replicates, classes, 4)."""
    keys = [resampler.cells(own.clip, own.label) + own.label * len(resampler.whole) for own in counts]
    distinct, rows = np.unique(np.concatenate(keys), return_inverse=True)
    # With one row per class and cell, and the metrics side by side, a resample is a single short pass.
    rows = rows * len(counts) + np.repeat(np.arange(len(counts)), [len(own) for own in keys])
    columns = np.concatenate([own.table for own in counts]).T
    table = np.stack([np.bincount(rows, column, len(distinct) * len(counts)) for column in columns], axis=1)
    side_by_side = table.reshape(len(distinct), len(counts) * 4).astype(np.float64, copy=False)
    label, cell = np.divmod(distinct, len(resampler.whole))
    ends = np.searchsorted(label, np.arange(classes + 1)).tolist()

    def weighted(weights: Floats) -> Floats:
        own = weights[cell]
        # einsum, unlike @, starts no threads for what is a few microseconds of work.
        return np.array([np.einsum("r,rc", own[a:b], side_by_side[a:b]) for a, b in pairwise(ends)])

    totals = resampler.replicate(weighted)
    return np.moveaxis(totals.reshape(len(totals), classes, len(counts), 4), 2, 0)


def ratio(part: ArrayLike, whole: ArrayLike) -> Floats:
    divisor = np.asarray(whole, float)
    return np.asarray(np.asarray(part, float) / np.where(divisor > 0, divisor, np.nan))


def always_on_f1(active: Floats, segments: float) -> Floats:
    """The F1 of calling a class active in all `segments`, for each count of those in which it truly is.

    Over several classes it is that of their mean count. A class that is never active has none.
    """
    return np.where(active > 0, ratio(2 * active, active + segments), np.nan)


def class_mean(values: Floats) -> Floats:
    """The mean over the last axis, of the classes for which the value is defined."""
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def rates(totals: Floats) -> dict[str, Floats]:
    """Every rate, from counts shaped (..., 4)."""
    hits, misses, false_alarms, substitutions = np.moveaxis(totals, -1, 0)
    references, estimates = hits + misses, hits + false_alarms
    return {
        "f1": ratio(2 * hits, references + estimates),
        # Finding nothing where there was something to find earns 0, so that it cannot drop out of a mean.
        "precision": ratio(hits, np.where(estimates > 0, estimates, references)),
        "recall": ratio(hits, references),
        "error_rate": ratio(misses + false_alarms - substitutions, references),
        "substitution_rate": ratio(substitutions, references),
        "deletion_rate": ratio(misses - substitutions, references),
        "insertion_rate": ratio(false_alarms - substitutions, references),
    }
