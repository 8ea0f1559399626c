"""Scoring a system from its files."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import basename
from typing import TypeVar

from synthkit import __version__
from synthkit.errors import SynthkitError, some_of
from synthkit.experiments.evaluated_labels import Reference
from synthkit.formats.annotations import AUDIO_ENDING
from synthkit.formats.columns import ColumnChoice, ColumnMap, mapping_columns
from synthkit.formats.label_rows import Annotations
from synthkit.formats.labels import match_recordings, read_durations, read_label_files
from synthkit.formats.scores import read_scores
from synthkit.formats.tables import read_table
from synthkit.metrics.criteria import DCASE, Criteria, psds_presets
from synthkit.metrics.evaluation import evaluate
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, AudioKind, Json, Provenance, sources_by_class
from synthkit.metrics.psd_roc import psds_of_operating_points
from synthkit.metrics.truth import Labels, labels_in, require_names
from synthkit.plan import clip_id

Value = TypeVar("Value")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def evaluate_files(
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

    result = evaluate(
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
