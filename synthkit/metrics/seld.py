"""Scores for detection with localisation (SELD), as DCASE's task 3 has them since 2024.

In each frame of 100 ms, the sources of a class are paired with its estimates so that the angles add up to the least
(Politis et al., 2020). Each pair counts towards the errors, and is a hit if it is near enough.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from synthkit.errors import SynthkitError
from synthkit.formats.directions import direction_rows, folded
from synthkit.metrics.counts import Counts, class_mean, ratio, require_within, resampled_totals
from synthkit.metrics.intervals import Json, number
from synthkit.metrics.spans import Flags, Floats, Integers
from synthkit.metrics.truth import GroundTruth, Labels
from synthkit.spatial import angle_between, unit_vectors

_DIGITS = 6
_MOST_AT_ONCE = 100
"""Sources of one class in one frame."""


@dataclass(frozen=True, slots=True)
class SeldCriteria:
    """What it takes for a direction to be right. The defaults are those of DCASE 2024's task 3.

    Args:
        angle: How far off a direction may be, in degrees.
        relative_distance: How far off a distance may be, as a share of the true one. It applies only if both sides
            have distances.
        front_only: For stereo, as in DCASE 2025: elevation is ignored, and the rear is mirrored to the front.
        baseline_frames: Whether to score only the frames before each clip's last reference frame. The scripts of
            DCASE's baselines do that, so they never count a false alarm after it.

    Raises:
        SynthkitError: If a value is out of range.

    Example:
        >>> true, found = ({"a": [sk.Event("dog", 0, 1, direction=sk.Direction(at))]} for at in (30, 150))
        >>> stereo = sk.metrics.SeldCriteria(front_only=True)
        >>> sk.metrics.evaluate(true, found, seld=stereo)["seld"]["f1"]["value"]
        1.0
    """

    angle: float = 20.0
    relative_distance: float = 1.0
    front_only: bool = False
    baseline_frames: bool = False

    def __post_init__(self) -> None:
        require_within(0, 180, above=True, angle=self.angle)
        require_within(0, above=True, relative_distance=self.relative_distance)


DCASE_SELD = SeldCriteria()


class _Rows(NamedTuple):
    """The sources of all frames, in order of clip, frame and class."""

    clip: Integers
    frame: Integers
    label: Integers
    points: Floats

    def take(self, kept: Flags) -> "_Rows":
        return _Rows(self.clip[kept], self.frame[kept], self.label[kept], self.points[kept])


def has_directions(references: Labels, estimates: Labels) -> bool:
    """Whether directions can be scored: the references have some, and so have the estimates, unless they are none."""
    true, found = ([event for own in side.values() for event in own] for side in (references, estimates))
    return any(event.direction for event in true) and (not found or any(event.direction for event in found))


def _rows(truth: GroundTruth, side: Labels, name: str) -> _Rows:
    if lacking := sum(event.direction is None for own in side.values() for event in own):
        truth.notes.append(
            f"{lacking:,} of the {name} have no direction, and are left out of the SELD scores."
        )
    durations = [None] * len(truth.names) if truth.durations is None else truth.durations.tolist()
    clips = zip(truth.names, durations, strict=True)
    tables = [direction_rows(side.get(clip, ()), truth.classes, duration) for clip, duration in clips]
    frame, label, _, points, _ = map(np.concatenate, zip(*tables, strict=True))
    return _Rows(np.repeat(np.arange(len(tables)), [len(own.frame) for own in tables]), frame, label, points)


def _angles(true: Floats, found: Floats, front_only: bool) -> Floats:
    if front_only:
        return np.abs(folded(true[:, 0]) - folded(found[:, 0])).round(_DIGITS)
    return angle_between(*(unit_vectors(side[:, 0], side[:, 1]) for side in (true, found))).round(_DIGITS)


def _paired(true: _Rows, found: _Rows, keys: Sequence[Integers], front_only: bool) -> tuple[Integers, ...]:
    """The rows of each pair. `keys` tell, for each side, which rows may be paired."""
    shared = np.intersect1d(keys[0], keys[1])
    starts = [np.searchsorted(own, shared) for own in keys]
    height, width = (np.searchsorted(own, shared, "right") - at for own, at in zip(keys, starts, strict=True))
    if (most := max(height.max(initial=0), width.max(initial=0))) > _MOST_AT_ONCE:
        raise SynthkitError(f"a frame has {most:,} sources of one class; at most {_MOST_AT_ONCE} are scored")
    sizes = height * width
    first, group = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)
    row, column = np.divmod(np.arange(len(group)) - first[group], width[group])
    row, column, chosen = row + starts[0][group], column + starts[1][group], [first[sizes == 1]]
    if len(several := np.flatnonzero(sizes > 1)):
        from scipy.optimize import linear_sum_assignment

        angles = _angles(true.points[row], found.points[column], front_only)
        for at, size, across in zip(*(each[several].tolist() for each in (first, sizes, width)), strict=True):
            rows, columns = linear_sum_assignment(angles[at : at + size].reshape(-1, across))
            chosen.append(at + rows * across + columns)
    return row[np.concatenate(chosen)], column[np.concatenate(chosen)]


def seld_scores(truth: GroundTruth, references: Labels, estimates: Labels, criteria: SeldCriteria) -> Json:
    """The section `seld` of a result. Its notes are added to those of `truth`."""
    true, found = _rows(truth, references, "references"), _rows(truth, estimates, "estimates")
    if criteria.baseline_frames:
        last = np.zeros(len(truth.names), np.int64)
        np.maximum.at(last, true.clip, true.frame)
        true, found = (side.take(side.frame < last[side.clip]) for side in (true, found))
    classes, frames = len(truth.classes), max(true.frame.max(initial=0), found.frame.max(initial=0)) + 1
    keys = [(side.clip * frames + side.frame) * classes + side.label for side in (true, found)]
    row, column = _paired(true, found, keys, criteria.front_only)
    angles = _angles(true.points[row], found.points[column], criteria.front_only)
    # Exactly at the limit, 2025's baseline counts a hit. That of 2024 adds a trace to each angle, and does not.
    near = angles <= criteria.angle if criteria.front_only else angles < criteria.angle
    has_distances = bool((true.points[:, 2] > 0).all() and np.isfinite(found.points[:, 2]).all())
    metres = np.abs(true.points[row, 2] - found.points[column, 2]) if has_distances else 0 * angles
    shares = metres / true.points[row, 2] if has_distances else metres
    hits = near & (shares.round(_DIGITS) <= criteria.relative_distance)

    table = np.zeros((len(true.clip) + len(found.clip), 8))
    table[: len(true.clip), 0] = table[len(true.clip) :, 1] = 1
    table[row, 2:] = np.column_stack((np.ones(len(row)), hits, near, angles, metres, shares))
    clip, label = np.concatenate((true.clip, found.clip)), np.concatenate((true.label, found.label))
    halves = [Counts(clip, label, table[:, :4]), Counts(clip, label, table[:, 4:])]
    totals = np.concatenate(list(resampled_totals(halves, classes, truth.resampler)), axis=2)
    if absent := int((totals[0, :, :2].sum(axis=1) == 0).sum()):
        truth.notes.append(f"{absent} class(es) never occur. As in DCASE, they count as 0 in the SELD F1.")

    section: Json = {}
    pooled = _measures(totals[0].sum(axis=0), has_distances)
    for name, values in _measures(totals, has_distances).items():
        mean = class_mean(values if name.endswith("error") else np.nan_to_num(values))
        section[name] = truth.summary(mean, values) | {"micro": number(pooled[name])}
    # In a frame, a miss and a false alarm make one substitution, and a pair that is no hit is a false alarm.
    moments, place = np.unique(np.concatenate(keys) // classes, return_inverse=True)
    missed = np.bincount(place, table[:, 0] - table[:, 2], len(moments))
    false = np.bincount(place, table[:, 1] - table[:, 3], len(moments))
    return section | {
        "error_rate": number(ratio(np.maximum(missed, false).sum(), len(true.clip))),
        "hits": int(hits.sum()),
        "mislocated": int((~hits).sum()),
        "misses": len(true.clip) - len(row),
        "false_alarms": len(found.clip) - len(row),
        "settings": asdict(criteria),
    }


def titles(section: Json) -> dict[str, str]:
    """What tables call each score that the section has."""
    angle, share = (section["settings"][key] for key in ("angle", "relative_distance"))
    names = {
        "f1_by_angle": f"F1 within {angle:g} degrees",
        "localization_error": "Localisation error (degrees)",
        "localization_recall": "Localisation recall",
    }
    with_distance = {
        "f1": f"F1 also within {share:.0%} in distance",
        "relative_distance_error": "Relative distance error",
    }
    return names | with_distance if "distance_error" in section else names


def _measures(totals: Floats, has_distances: bool) -> dict[str, Floats]:
    references, estimates, pairs, hits, near, angles, metres, shares = np.moveaxis(totals, -1, 0)
    measures = {
        "f1": ratio(2 * hits, references + estimates),
        "f1_by_angle": ratio(2 * near, references + estimates),
        "localization_error": ratio(angles, pairs),
        "localization_recall": ratio(pairs, references),
    }
    distances = {"distance_error": ratio(metres, pairs), "relative_distance_error": ratio(shares, pairs)}
    return measures | distances if has_distances else measures
