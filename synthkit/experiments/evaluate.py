"""Scoring a system from its files."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import basename
from typing import TypeVar

import numpy as np

from synthkit import __version__, metrics
from synthkit.clip import Event
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import ColumnChoice, ColumnMap, mapping_columns
from synthkit.formats.labels import match_recordings, read_durations, read_label_files
from synthkit.formats.labels.other_columns import AUDIO_ENDING
from synthkit.formats.labels.rows import LIKELY, UNNAMED_CLASS, Annotation, Annotations, detections
from synthkit.formats.scores import FrameScores, read_scores
from synthkit.formats.tables import read_table
from synthkit.metrics.counts import DCASE, Criteria, psds_presets
from synthkit.metrics.intersection import is_covered, overlap
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, AudioKind, Json, Provenance, sources_by_class
from synthkit.metrics.psd_roc import psds_of_operating_points
from synthkit.metrics.spans import Flags, Spans
from synthkit.metrics.truth import Labels, labels_in, require_names
from synthkit.plan import clip_id

_ON_UNKNOWN = 0.3
"""The share of a detection that must lie on unknown spans; DCASE's few-shot task asks for this much overlap."""


class Reference:
    """The true events, and the rules that bring a system's output in line with them. `notes` say what they did."""

    def __init__(self, annotations: Annotations) -> None:
        self.notes: list[str] = []
        rows = _rows(annotations)
        self._is_soft = any(row.weight < 1 for row in rows)
        self.events = self._events(
            {name: detections(own, LIKELY) for name, own in annotations.items()}, "references"
        )
        self._unknown = {name: [row for row in own if row.unknown] for name, own in annotations.items()}
        self._note(
            [row for row in rows if row.weight < LIKELY],
            f"references weigh under {LIKELY}, and are no events",
        )

    def estimates(self, annotations: Annotations, threshold: float | None) -> Labels:
        """Beside soft references, a detector's confidence is held to their threshold too."""
        threshold = LIKELY if threshold is None and self._is_soft else threshold
        kept = {name: detections(own, threshold) for name, own in annotations.items()}
        least = LIKELY if threshold is None else threshold
        weak, counted = ([row for row in _rows(side) if row.weight < least] for side in (annotations, kept))
        self._note(
            counted, f"estimates score under {least:g} and count as detections, unless --threshold is set"
        )
        self._note(
            [] if counted else weak, f"estimates weigh under the threshold, {least:g}, and are no detections"
        )
        classes = labels_in(self.events)
        if len(classes) == 1 and {row.label for row in _rows(kept)} == {UNNAMED_CLASS} != classes:
            (label,) = classes
            kept = {name: [replace(row, label=label) for row in own] for name, own in kept.items()}
            self.notes.append(f"The estimates name no class, and are taken to be of the only one, {label!r}.")
        events = self._events(kept, "estimates")
        if not any(self._unknown.values()):
            return events
        names = sorted(labels_in(events, self.events))
        spans = Spans.of(events.values(), names)
        forgiven = self._on_unknown(spans, list(events), names)
        what = "estimates lie where the references say unknown, and are not scored"
        self._note([row for row, out in zip(_rows(kept), forgiven, strict=True) if out], what)
        return dict(zip(events, spans.take(~forgiven).events(len(events), names), strict=True))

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
    return Event(row.label, row.onset, max(row.offset, math.nextafter(row.onset, math.inf)))


Value = TypeVar("Value")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def evaluate(
    reference: Path,
    estimate: Path,
    *,
    durations: Path | None = None,
    scores: Path | None = None,
    operating_points: Sequence[Path] = (),
    recordings: Path | None = None,
    audio: AudioKind | None = None,
    criteria: Criteria = DCASE,
    resamples: int = RESAMPLES,
    columns: ColumnChoice = None,
    threshold: float | None = None,
) -> Json:
    """`evaluate` for tables or folders. A generated dataset's references bring their sources with them.

    `columns` says what the tables' columns hold, as in `{"path": "clip"}`. An estimate with a weight or a score
    counts from `threshold`; by default a soft label does from 0.5, and a detector's row always.
    """
    if operating_points and (scores or not durations):
        raise SynthkitError("PSDS comes either from frame scores, or from operating points with durations")
    if threshold is not None and not 0 <= threshold <= 1:
        raise SynthkitError(f"the threshold must be from 0 to 1, not {threshold}")
    with mapping_columns(columns, reference) as mapping:
        files = {path: read_label_files(path, mapping) for path in (reference, estimate, *operating_points)}
        annotations = files[reference].labels
        truth = Reference(annotations)
        references = truth.events
        seconds = (
            _respelled(read_durations(durations, mapping), durations, references, reference)
            if durations
            else None
        )
        clips = list({**references, **(seconds or {})})
        known = _dataset_provenance(reference, references)
        provenance = replace(known, audio=audio or known.audio)
        if recordings:
            provenance = _read_provenance(recordings, provenance.audio, clips, reference, mapping)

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

    result = metrics.evaluate(
        references,
        read_estimates(estimate),
        seconds,
        scores=truth.scores(_respelled(read_scores(scores), scores, clips, reference)) if scores else None,
        criteria=criteria,
        provenance=provenance,
        resamples=resamples,
    )
    if seconds and (points := [read_estimates(path) for path in operating_points]):
        for name, settings in psds_presets(criteria).items():
            found = psds_of_operating_points(
                references, points, seconds, settings, provenance=provenance, resamples=resamples
            )
            result[name] = {key: value for key, value in found.items() if key not in result}
    unread = (f"Not read in {path}: {some_of(own.unread, 3)}." for path, own in files.items() if own.unread)
    result["notes"] += [*dict.fromkeys(truth.notes), *unread]
    paths = {
        "reference": reference,
        "estimate": estimate,
        "durations": durations,
        "scores": scores,
        "recordings": recordings,
    }
    result["inputs"] = {name: str(path) for name, path in paths.items() if path}
    result["inputs"]["operating_points"] = [str(path) for path in operating_points]
    return result | {"version": __version__}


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


def _dataset_provenance(reference: Path, references: Labels) -> Provenance:
    """From the plans, if the references lie in a generated dataset and are all of its clips."""
    folders = [each for each in reference.absolute().parents[:3] if (each / "dataset.json").is_file()]
    if not folders:
        return UNSTATED
    from synthkit.datasets import Dataset

    try:
        dataset = Dataset(folders[0])
    except SynthkitError:  # other programs use that name too
        return UNSTATED
    places = {
        clip_id(split, at): (split, at) for split, count in dataset.splits.items() for at in range(count)
    }
    own = {name: places.get(AUDIO_ENDING.sub("", basename(name))) for name in references}
    if not all(own.values()):
        return UNSTATED
    clips_of, classes = cache(dataset.split), labels_in(references)
    sources = {
        name: sources_by_class(pair for pair in clips_of(place[0]).recordings(place[1]) if pair[0] in classes)
        for name, place in own.items()
        if place
    }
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
            raise SynthkitError(f"{table.where(row)}: the row needs both a file name and a recording")
        found = rows.setdefault(name, {}).setdefault(label, set())
        found.add(recording)
        if not label and len(found) > 1:
            raise SynthkitError(f"{table.where(row)}: an earlier row cuts {name!r} from another recording")
    if any("" in own for own in rows.values()):
        sources = _respelled(rows, path, clips, reference)
    else:  # A clip with no events has no sources, and so no row.
        matched = match_recordings({name: [own] for name, own in rows.items()}, list(clips), path)
        sources = {clip: own for clip, (own,) in matched.items()}
    recordings = {name: own.pop("").pop() for name, own in sources.items() if "" in own}
    return Provenance(audio, recordings, sources if any(sources.values()) else {})
