"""Scoring a system from its files."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import basename
from typing import TypeVar

from synthkit import __version__
from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.formats.annotations import AUDIO_ENDING
from synthkit.formats.labels import Annotation, match_recordings, read_durations, read_labels
from synthkit.formats.scores import read_scores
from synthkit.formats.tables import read_table
from synthkit.metrics.criteria import DCASE, Criteria, psds_presets
from synthkit.metrics.evaluation import evaluate
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, AudioKind, Json, Provenance, sources_by_class
from synthkit.metrics.psd_roc import psds_of_operating_points
from synthkit.metrics.truth import Labels, labels_in, require_names
from synthkit.plan import clip_id

Value = TypeVar("Value")
Annotations = dict[str, list[Annotation]]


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
) -> Json:
    """`evaluate` for tables or folders. A generated dataset's references bring their sources with them."""
    if operating_points and (scores or not durations):
        raise SynthkitError("PSDS comes either from frame scores, or from operating points with durations")
    annotations = read_labels(reference)
    references = _events(annotations)
    seconds = _respelled(read_durations(durations), durations, references, reference) if durations else None
    clips = list({**references, **(seconds or {})})

    def read_estimates(path: Path) -> Labels:
        found = read_labels(path)
        unnamed = _is_one_unnamed(path, found)
        one_each = len(found) == len(references) == 1 and not path.is_dir()
        if one_each and (unnamed or _is_one_unnamed(reference, annotations)):
            found = dict(zip(references, found.values(), strict=True))
        elif unnamed and not any(found.values()):
            found = {}
        elif unnamed or path.is_dir() or reference.is_dir():
            # Where a label file's name stands for its recording, the audio's ending is not part of it.
            found = match_recordings(found, clips, path)
        require_names(found, f"estimates in {path}", set(clips), f"references in {reference}")
        return _events(found)

    known = _dataset_provenance(reference, references)
    provenance = replace(known, audio=audio or known.audio)
    if recordings:
        provenance = _read_provenance(recordings, provenance.audio, clips, reference)
    result = evaluate(
        references,
        read_estimates(estimate),
        seconds,
        scores=_respelled(read_scores(scores), scores, clips, reference) if scores else None,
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


def _events(annotations: Annotations) -> Labels:
    return {
        name: [Event(row.label, row.onset, row.offset) for row in rows] for name, rows in annotations.items()
    }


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


def _read_provenance(path: Path, audio: AudioKind, clips: Collection[str], reference: Path) -> Provenance:
    """A row says which recording a clip was cut from or, with a label, where that class's sound came from."""
    table = read_table(path, ("path", "recording"))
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
