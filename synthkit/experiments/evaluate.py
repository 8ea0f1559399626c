"""Scoring a system from its files."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import basename
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from synthkit import __version__, metrics
from synthkit.clip import Event
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import ColumnChoice, ColumnMap, mapping_columns
from synthkit.formats.directions import MOST_CLASSES
from synthkit.formats.labels import match_recordings, read_durations, read_label_files
from synthkit.formats.labels.other_columns import AUDIO_ENDING
from synthkit.formats.labels.rows import LIKELY, UNNAMED_CLASS, Annotation, Annotations, detections
from synthkit.formats.scores import FrameScores, read_scores
from synthkit.formats.tables import read_table
from synthkit.metrics.counts import DCASE, Criteria, psds_presets, require_within
from synthkit.metrics.intersection import is_covered, overlap
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, AudioKind, Json, Provenance, sources_by_class
from synthkit.metrics.psd_roc import psds_of_operating_points
from synthkit.metrics.results import Evaluation
from synthkit.metrics.seld import DCASE_SELD, SeldCriteria
from synthkit.metrics.spans import Flags, Spans
from synthkit.metrics.truth import Labels, labels_in, require_names
from synthkit.plan import Seconds, clip_id

if TYPE_CHECKING:
    from synthkit.datasets import Dataset

_ON_UNKNOWN = 0.3
"""The share of a detection that must lie on unknown spans; DCASE's few-shot task asks for this much overlap."""


class _References:
    """The true events, and the rules that bring a system's output in line with them. `notes` say what they did."""

    def __init__(self, annotations: Annotations) -> None:
        self.notes: list[str] = []
        rows = _rows(annotations)
        self._is_soft = any(row.weight < 1 for row in rows)
        likely = {name: detections(own, LIKELY) for name, own in annotations.items()}
        self.events = self._events(likely, "references")
        self._unknown = {name: [row for row in own if row.unknown] for name, own in annotations.items()}
        unlikely = [row for row in rows if row.weight < LIKELY]
        self._note(unlikely, f"references have a weight below {LIKELY}, so they are not counted as events")

    def estimates(self, annotations: Annotations, threshold: float | None) -> Labels:
        """Beside soft references, a detector's confidence is held to their threshold too."""
        threshold = LIKELY if threshold is None and self._is_soft else threshold
        kept = {name: detections(own, threshold) for name, own in annotations.items()}
        least = LIKELY if threshold is None else threshold
        weak, counted = ([row for row in _rows(side) if row.weight < least] for side in (annotations, kept))
        if counted:
            self._note(
                counted,
                f"estimates have a score below {least:g} and count as detections, unless --threshold is set",
            )
        else:
            self._note(
                weak,
                f"estimates have a weight below the threshold, {least:g}, so they are not counted as detections",
            )
        classes = labels_in(self.events)
        if len(classes) == 1 and {row.label for row in _rows(kept)} == {UNNAMED_CLASS} != classes:
            (label,) = classes
            kept = {name: [replace(row, label=label) for row in own] for name, own in kept.items()}
            self.notes.append(
                f"The estimates name no class, so they are assigned to the only class, {label!r}."
            )
        events = self._events(kept, "estimates")
        if not any(self._unknown.values()):
            return events
        names = sorted(labels_in(events, self.events))
        spans = Spans.of(events.values(), names)
        forgiven = self._on_unknown(spans, list(events), names)
        what = "estimates lie where the references say unknown, and are not scored"
        self._note([row for row, out in zip(_rows(kept), forgiven, strict=True) if out], what)
        is_out = iter(forgiven)
        return {name: [event for event in own if not next(is_out)] for name, own in events.items()}

    def scores(self, scores: Mapping[str, FrameScores]) -> Mapping[str, FrameScores]:
        """With the lowest score of all in the frames that are unknown, so that they raise no false alarm."""
        if not any(self._unknown.values()):
            return scores
        self.notes.append("Frames where the references say unknown are given the lowest score.")
        lowest, masked = min(each.values.min() for each in scores.values()), dict(scores)
        for name, own in scores.items():
            if self._unknown.get(name):
                classes = list(dict.fromkeys([*own.classes, *labels_in({name: self.events[name]})]))
                frame, label = np.indices(own.values.shape).reshape(2, -1)
                frames = Spans(np.zeros_like(frame), label, own.edges[frame], own.edges[frame + 1])
                unknown = self._on_unknown(frames, [name], classes).reshape(own.values.shape)
                masked[name] = replace(own, values=np.where(unknown, lowest, own.values))
        return masked

    def _on_unknown(self, spans: Spans, clips: list[str], classes: list[str]) -> Flags:
        """Which lie on unknown spans of their class, and on no true event of it."""

        def unknown_in(clip: str) -> list[Event]:
            rows = self._unknown.get(clip, ())
            pairs = ((row, label) for row in rows for label in classes if row.label in (label, UNNAMED_CLASS))
            return [_event(replace(row, label=label)) for row, label in pairs]

        unknown = Spans.of(map(unknown_in, clips), classes).merged()
        true = Spans.of((self.events.get(clip, ()) for clip in clips), classes).merged()
        on_nothing: Flags = overlap(spans, true) == 0
        return is_covered(spans, unknown, _ON_UNKNOWN) & on_nothing

    def _events(self, annotations: Annotations, side: str) -> Labels:
        points = [row for row in _rows(annotations) if row.onset == row.offset]
        self._note(points, f"{side} have no length, and count in all scores but intersection and PSDS")
        return {name: list(map(_event, rows)) for name, rows in annotations.items()}

    def _note(self, rows: list[Annotation], what: str) -> None:
        if rows:
            self.notes.append(f"{len(rows):,} of the {what}: {some_of((row.where for row in rows), 3)}.")


def _rows(annotations: Mapping[str, Iterable[Annotation]]) -> list[Annotation]:
    return [row for rows in annotations.values() for row in rows]


def _event(row: Annotation) -> Event:
    offset = max(row.offset, math.nextafter(row.onset, math.inf))
    return Event(row.label, row.onset, offset, direction=row.direction)


def _class_names(classes: Sequence[str] | int | None) -> list[str] | None:
    if isinstance(classes, int) and 0 < classes <= MOST_CLASSES:
        return list(map(str, range(classes)))
    if classes is None or (
        isinstance(classes, list | tuple) and all(isinstance(each, str) for each in classes)
    ):
        return list(classes) if classes else None
    raise SynthkitError(
        f"classes must be a list of names, or a count up to {MOST_CLASSES:,}; not {classes!r:.60}"
    )


def _name_classes(annotations: Annotations, classes: Sequence[str]) -> None:
    """Direction tables give each class by its number."""
    names = {str(number): name for number, name in enumerate(classes)}
    for rows in annotations.values():
        for at, row in enumerate(rows):
            if row.direction and row.label.isdecimal():
                if row.label not in names:
                    cause = f"the class is {row.label}, and the {len(names)} classes are numbered from 0"
                    raise SynthkitError(f"{row.where}: {cause}")
                rows[at] = replace(row, label=names[row.label])


Value = TypeVar("Value")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def evaluate(
    reference: str | Path,
    estimate: str | Path,
    *,
    durations: str | Path | None = None,
    scores: str | Path | None = None,
    operating_points: Sequence[str | Path] = (),
    recordings: str | Path | None = None,
    audio: AudioKind | None = None,
    segment: Seconds = DCASE.segment,
    collar: Seconds = DCASE.collar,
    offset_share: float = 0.2,
    onsets_only: bool = False,
    dtc: float = DCASE.dtc,
    gtc: float = DCASE.gtc,
    keep_overlaps: bool = False,
    resamples: int = RESAMPLES,
    threshold: float | None = None,
    columns: ColumnChoice = None,
    classes: Sequence[str] | int | None = None,
    angle: float = DCASE_SELD.angle,
    baseline_frames: bool = False,
) -> Evaluation:
    """Score a system's events against the true ones, from files. For events in memory, see `synthkit.metrics`.

    The clips are those that the references or the durations name. Two tables must spell their names in the same
    way, while a label file in a folder matches with or without the audio's extension. If only one side has absolute
    paths, as Raven and BirdNET write them, they are matched to the other side's names. Two single label files may
    have any names. Estimates that name no class get the class of the references, if those have only one.

    These rules apply to special rows, and a note in the result says how many rows each affected:

    - A reference with a weight is an event if it weighs 0.5 or more. Neighbouring rows are not joined.
    - An estimate with a soft label's weight is a detection from 0.5, or from `threshold`.
    - An estimate with a `score` or `confidence`, such as BirdNET's, is always a detection, because the detector has
      applied its own threshold. With `threshold`, or if the references have weights, it is treated as a soft label.
    - An unknown span (`UNK`) is not an event. A detection of its class is not scored if 30% of it lies on such
      spans and none of it on a true event. Frame scores there are set to the lowest score, which raises the ROC
      area a little.
    - A point counts in `event` and `tagging`, and in the segment that it lies in, as in sed_eval. On the edge of
      two segments it is in neither. `intersection` and PSDS leave it out, as psds_eval does.

    In the table of `recordings`, a row with an `event_label` names a source recording of that class. After `mixup`
    or `block_mix`, the sources of a generated clip are those of every mixed clip that is loud enough to be
    labelled.

    Args:
        reference: The true events: a table, or a folder of label files. Those of a generated dataset bring
            their sources with them, for the intervals.
        estimate: The system's events, in either form.
        durations: A table of `filename` and `duration` in seconds.
        scores: A folder with one table of frame scores for each clip. It adds PSDS, ROC area and mAP.
        operating_points: The system's events at several thresholds, for PSDS without scores. Needs `durations`.
        recordings: A table of `filename` and the `recording` that each clip comes from.
        audio: "real" or "synthetic", which marks the result.
        segment: The length of a segment in seconds.
        collar: How far off an onset or an offset may be, in seconds.
        offset_share: An offset may also be off by this share of the event's length.
        onsets_only: Whether to match events by their onsets alone.
        dtc: The share of a detection that must lie on references, for intersection.
        gtc: The share of a reference that must be found, for intersection.
        keep_overlaps: Whether intersection and PSDS count overlapping references of one class apart.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.
        threshold: The weight or score from which an estimate counts. By default a soft label counts from 0.5,
            and a detector's row always.
        columns: What the tables' columns hold, as in `{"path": "clip"}`.
        classes: All the classes, in the order of their numbers in direction tables; or only their count. By default,
            those of the dataset that the tables lie in, or else those that occur.
        angle: With DCASE's direction tables on both sides, how far off a direction may be, in degrees.
        baseline_frames: Whether to score directions only before each clip's last reference frame, as the scripts
            of DCASE's baselines do.

    Returns:
        The same as `synthkit.metrics.evaluate`, with `inputs` and `version`.

    Raises:
        SynthkitError: If a file is missing or malformed, the files name different clips, or a value is out of range.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("true.txt").write_text("1.0 3.0 dog"), Path("found.txt").write_text("1.1 3.0 dog")
        >>> sk.evaluate("true.txt", "found.txt")["event"]["f1"]
        1.0
    """
    criteria = Criteria(segment, collar, None if onsets_only else offset_share, dtc, gtc, not keep_overlaps)
    require_within(0, 1, threshold=threshold or 0)
    if isinstance(operating_points, str | Path):
        raise SynthkitError("operating_points must be a list of paths")
    if operating_points and (scores or not durations):
        raise SynthkitError("PSDS comes either from frame scores, or from operating points with durations")
    given = {"reference": reference, "estimate": estimate, "durations": durations, "scores": scores}
    paths = {name: _path(name, path) for name, path in (given | {"recordings": recordings}).items() if path}
    reference, estimate = _path("reference", reference), _path("estimate", estimate)
    points = [_path("an operating point", path) for path in operating_points]
    with mapping_columns(columns, reference) as mapping:
        files = {path: read_label_files(path, mapping) for path in (reference, estimate, *points)}
        annotations, seconds, dataset = files[reference].labels, None, _dataset_around(reference)
        directed = [row for own in files.values() for row in _rows(own.labels) if row.direction]
        names = _class_names(classes) or (dataset.classes if dataset and directed else None)
        for own in files.values() if names else ():
            _name_classes(own.labels, names or ())
        truth = _References(annotations)
        references = truth.events
        if path := paths.get("durations"):
            seconds = _respelled(read_durations(path, mapping), path, references, reference)
        clips = list({**references, **(seconds or {})})
        known = _dataset_provenance(dataset, references) if dataset else UNSTATED
        provenance = replace(known, audio=audio or known.audio)
        if path := paths.get("recordings"):
            provenance = _read_provenance(path, provenance.audio, clips, reference, mapping)

    def read_estimates(path: Path) -> Labels:
        found = files[path].labels
        unnamed = _is_one_unnamed(path, found)
        one_each = len(found) == len(references) == 1 and not path.is_dir()
        if one_each and (unnamed or _is_one_unnamed(reference, annotations)):
            found = dict(zip(references, found.values(), strict=True))
        elif unnamed and not any(found.values()):
            found = {}
        elif unnamed or path.is_dir() or reference.is_dir() or _one_has_whole_paths(found, clips):
            # Where a label file's name stands for its recording, the audio's ending is not part of it.
            found = match_recordings(found, clips, path)
        require_names(found, f"estimates in {path}", set(clips), f"references in {reference}")
        return truth.estimates(found, threshold)

    estimates, frames = read_estimates(estimate), None
    if path := paths.get("scores"):
        frames = truth.scores(_respelled(read_scores(path), path, clips, reference))
    resampling: Json = {"provenance": provenance, "resamples": resamples}
    seld = SeldCriteria(
        angle, front_only=any(row.front_only for row in directed), baseline_frames=baseline_frames
    )
    scored = metrics.evaluate(
        references,
        estimates,
        seconds,
        scores=frames,
        classes=names,
        criteria=criteria,
        seld=seld,
        **resampling,
    )
    result: Json = dict(scored)
    if seconds and (thresholded := list(map(read_estimates, points))):
        for name, settings in psds_presets(criteria).items():
            found = psds_of_operating_points(references, thresholded, seconds, settings, **resampling)
            result[name] = {key: value for key, value in found.items() if key not in result}
    unread = (f"Not read in {path}: {some_of(own.unread, 3)}." for path, own in files.items() if own.unread)
    result["notes"] += [*dict.fromkeys(truth.notes), *unread]
    result["inputs"] = {name: str(path) for name, path in paths.items()}
    result["inputs"]["operating_points"] = list(map(str, points))
    return cast(Evaluation, result | {"version": __version__})


def references_for(
    scores: Mapping[str, FrameScores], folder: Path, reference: Path, columns: ColumnChoice
) -> tuple[Labels, Mapping[str, FrameScores]]:
    """The true events of the recordings that a folder of scores is for, and those scores under the same names."""
    with mapping_columns(columns, reference) as mapping:
        truth = _References(read_label_files(reference, mapping).labels)
    scores = _respelled(scores, folder, truth.events, reference)
    return {name: truth.events.get(name, ()) for name in scores}, truth.scores(scores)


def _path(name: str, given: object) -> Path:
    if not isinstance(given, str | Path):
        raise SynthkitError(
            f"{name} must be a path; to score events in memory, use synthkit.metrics.evaluate"
        )
    return Path(given)


def _one_has_whole_paths(*sides: Collection[str]) -> bool:
    """Raven and BirdNET write them, where a person's table has only the files' names."""
    return sum(all(map(_ABSOLUTE.match, names)) for names in sides if names) == 1


def _is_one_unnamed(path: Path, annotations: Annotations) -> bool:
    """Whether this is the label file of a single recording, known only by the file's own name."""
    if path.is_dir() or len(annotations) != 1:
        return False
    ((name, rows),) = annotations.items()
    return unicodedata.normalize("NFC", path.name).startswith(name) and not any(row.file for row in rows)


def _respelled(
    table: Mapping[str, Value], path: Path, clips: Collection[str], reference: Path
) -> dict[str, Value]:
    """Rename the rows of a table that must cover every clip to the references' spelling."""
    try:
        spellings = match_recordings({clip: [clip] for clip in clips}, list(table), reference)
    except SynthkitError as error:
        raise SynthkitError(f"{path} must name every clip once. {error}") from None
    return {spellings.get(name, [name])[0]: value for name, value in table.items()}


def _dataset_around(reference: Path) -> "Dataset | None":
    folders = [each for each in reference.absolute().parents[:3] if (each / "dataset.json").is_file()]
    if not folders:
        return None
    from synthkit.datasets import Dataset

    try:
        return Dataset(folders[0])
    except SynthkitError:  # other programs use that name too
        return None


def _dataset_provenance(dataset: "Dataset", references: Labels) -> Provenance:
    """From the plans, if the references are all clips of the dataset."""
    clips_of, classes, sources = cache(dataset.split), labels_in(references), {}
    places = {clip_id(split, at): (split, at) for split, size in dataset.splits.items() for at in range(size)}
    for name in references:
        if not (place := places.get(AUDIO_ENDING.sub("", basename(name)))):
            return UNSTATED
        uses = clips_of(place[0]).recordings(place[1])
        sources[name] = sources_by_class(use for use in uses if use[0] in classes)
    return Provenance("synthetic", sources=sources)


def _read_provenance(
    path: Path, audio: AudioKind, clips: Collection[str], reference: Path, columns: ColumnMap
) -> Provenance:
    """A row says which recording a clip was cut from or, with a label, where that class's sound came from."""
    table = read_table(path, ("path", "recording"), columns)
    rows: dict[str, dict[str, set[str]]] = {}
    for row in table.rows:
        name, label, recording = row.cells["path"], row.cells.get("label", ""), row.cells["recording"]
        if not (name and recording):
            raise table.error(row, "the row needs both a file name and a recording")
        found = rows.setdefault(name, {}).setdefault(label, set())
        found.add(recording)
        if not label and len(found) > 1:
            raise table.error(row, f"an earlier row lists {name!r} from another recording")
    if any("" in own for own in rows.values()):
        sources = _respelled(rows, path, clips, reference)
    else:  # A clip with no events has no sources, and so no row.
        matched = match_recordings({name: [own] for name, own in rows.items()}, list(clips), path)
        sources = {clip: own for clip, (own,) in matched.items()}
    recordings = {name: own.pop("").pop() for name, own in sources.items() if "" in own}
    return Provenance(audio, recordings, sources if any(sources.values()) else {})
