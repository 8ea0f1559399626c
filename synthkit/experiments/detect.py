"""From a saved model and recordings to tables of events."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from posixpath import splitext
from typing import Literal, TextIO, TypedDict, cast, get_args

from synthkit.banks.listing import audio_files
from synthkit.errors import SynthkitError, unknown
from synthkit.formats.labels.writing import STRONG_HEADER, label_lines, strong_rows, tsv_row
from synthkit.formats.scores import write_scores
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.inference import AudioReader, Detection, detect_each, device_named
from synthkit.models.store import load_model, model_files
from synthkit.plan import Seconds
from synthkit.runtime.files import checked_path, replacing, write_whole
from synthkit.runtime.output import check_output_files
from synthkit.runtime.progress import progress_bar

Format = Literal["desed", "audacity", "raven", "scenes"]

_HEADERS = {"desed": STRONG_HEADER, "scenes": tsv_row("filename", "scene_label")}
"""Of the formats that list all recordings in one table."""
_ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
"""Of the formats that have a file for each recording."""
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score"),
)


class DetectedEvent(TypedDict):
    """An event, with its times in seconds and the highest frame score within it."""

    label: str
    onset: Seconds
    offset: Seconds
    score: float


class RecordingResult(TypedDict):
    """A recording's length in seconds, its scene if the model names one, and its events in order of onset."""

    duration: Seconds
    scene: str | None
    events: list[DetectedEvent]


def detect(
    model: str | os.PathLike[str],
    audio: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str] | TextIO | None = None,
    *,
    format: Format = "desed",
    scores: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    module: EncoderFactory | str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, RecordingResult]:
    """Find events in recordings of any length, and write them as tables. This is `synthkit detect`.

    Args:
        model: The folder of a model, or of a run.
        audio: A recording or a folder of them, or a list of those.
        out: The table to write, or an open text stream. For "audacity" and "raven" it is a folder, which gets a
            table for each recording. By default no table is written.
        format: The kind of table.
        scores: A folder for each recording's frame scores.
        threshold: One threshold from 0 to 1, in place of the model's own.
        module: The model's encoder, if it is one of your own: the class, or "FILE.py:NAME".
        device: Where the model runs. "auto" takes CUDA if there is any.
        overwrite: Whether to replace files that exist. A recording or a file of the model is never replaced.
        progress: Whether to show a progress bar.

    Returns:
        The `duration`, `scene` and `events` of each recording, by its name. A recording that was found in a folder
        is named by its path within that folder.

    Raises:
        SynthkitError: If the model or a recording cannot be read, or a file to write exists.

    Example:
        >>> import soundfile
        >>> soundfile.write("quiet.wav", np.zeros(8000), 8000)
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> sk.models.save_model(model, "model")
        >>> sk.detect("model", "quiet.wav", "events.tsv")
        {'quiet.wav': {'duration': 1.0, 'scene': None, 'events': []}}
    """
    detector, files = load_model(model, module).to(device_named(device)), _named_files(audio)
    if threshold is not None:
        if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
            raise SynthkitError(f"--threshold is {threshold!r}; it must be a number from 0 to 1")
        for name, settings in detector.postprocessing.items():
            detector.postprocessing[name] = settings.model_copy(update={"threshold": threshold})
    stream = cast(TextIO, out) if hasattr(out, "write") else None
    path = None if stream or out is None else checked_path(out)
    if format not in get_args(Format):
        raise SynthkitError(unknown("format", format, get_args(Format)))
    if format == "scenes" and not detector.config.scenes:
        raise SynthkitError("the model knows no scenes; train it with `tasks: both`")
    if not detector.config.classes and (scores or (out and format != "scenes")):
        raise SynthkitError("the model knows only scenes; use --format scenes, without --scores")
    if format in _ENDINGS and len(files) > 1 and stream:
        raise SynthkitError(
            f"--format {format} has a table for each recording; name a folder for them with -o"
        )
    own_tables = _files_for(files, path, _ENDINGS[format]) if path and format in _ENDINGS else {}
    score_files = _files_for(files, checked_path(scores), ".tsv") if scores else {}
    one_table = [path] if path and not own_tables else []
    written = [*one_table, *own_tables.values(), *score_files.values()]
    check_output_files(written, overwrite, inputs=[*files.values(), *model_files(model, module)])
    # Every file's header is checked before the first is scored.
    readers = [AudioReader.of_file(file, detector.config) for file in files.values()]
    for folder in {file.parent for file in written}:
        folder.mkdir(parents=True, exist_ok=True)

    results: dict[str, RecordingResult] = {}
    with ExitStack() as stack:
        for table in one_table:
            partial = stack.enter_context(replacing(table))
            stream = stack.enter_context(partial.open("w", encoding="utf-8", newline=""))
        # A bar would garble a table that goes to the same terminal.
        shown = progress and not (stream and stream.isatty())
        advance = stack.enter_context(progress_bar("Seconds scored", sum(r.duration for r in readers), shown))
        for name, found in zip(files, detect_each(detector, readers, advance), strict=True):
            text = ("" if results else _HEADERS.get(format, "")) + _table_text(format, name, found, detector)
            if stream:
                stream.write(text)
            if own_tables:
                write_whole(own_tables[name], text.encode())
            if score_files and found.scores:
                write_scores(score_files[name], found.scores)
            events: list[DetectedEvent] = [
                {
                    "label": each.label,
                    "onset": each.onset,
                    "offset": each.offset,
                    "score": each.attributes["score"],
                }
                for each in found.events
            ]
            results[name] = {"duration": found.duration, "scene": found.scene, "events": events}
    return results


def _named_files(audio: object) -> dict[str, Path]:
    """A file goes by its name, and one found in a folder by its path within that folder."""
    files: dict[str, Path] = {}
    for given in audio if isinstance(audio, Iterable) and not isinstance(audio, str) else [audio]:
        if not (path := checked_path(given)).exists():
            raise SynthkitError(f"{path}: no such recording or folder")
        found = {path.name: path}
        if path.is_dir():
            found = {name: path / name for name in audio_files(path, outputs=True)}
        if not found:
            raise SynthkitError(f"{path}: holds no audio files")
        for name, file in found.items():
            if not files.setdefault(name, file).samefile(file):
                raise SynthkitError(
                    f"{files[name]} and {file} would both be listed as {name!r}; name a folder that holds both"
                )
    return files


def _files_for(names: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """Where each recording's own table goes."""
    if folder.is_file():
        raise SynthkitError(f"{folder}: is a file; name a folder, which gets a table for each recording")
    owners: dict[Path, str] = {}
    for name in names:
        path = folder / (splitext(name)[0] + ending)
        if owners.setdefault(path, name) != name:
            raise SynthkitError(f"{owners[path]!r} and {name!r} would both be written to {path}; rename one")
    return {name: path for path, name in owners.items()}


def _table_text(format: Format, name: str, found: Detection, detector: Detector) -> str:
    """One recording's part of a table."""
    if format == "desed":
        return strong_rows(name, found.events)
    if format == "scenes":
        return tsv_row(name, found.scene or "")
    if format == "audacity":
        return label_lines(found.events)
    # A model does not say where in its frequency range a sound lies, so Raven's boxes span all of it.
    band = detector.frontend.frequency_range
    rows = (
        tsv_row(
            number,
            "Spectrogram 1",
            1,
            event.onset,
            event.offset,
            *band,
            event.label,
            event.attributes["score"],
        )
        for number, event in enumerate(found.events, 1)
    )
    return tsv_row(*_RAVEN_COLUMNS) + "".join(rows)
