"""From a saved model and recordings to tables of events."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from numbers import Real
from pathlib import Path
from posixpath import splitext
from typing import Literal, TextIO, cast

from synthkit import __version__
from synthkit.banks.listing import audio_files
from synthkit.banks.manifest import checksum
from synthkit.errors import SynthkitError, check_choice
from synthkit.experiments.detect.journal import Journal, stamp
from synthkit.experiments.detect.results import (
    ENDINGS,
    HEADERS,
    Format,
    RecordingResult,
    UnreadableRecordingsError,
    table_text,
)
from synthkit.experiments.detect.work import Job, Task, outcomes
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.store import model_files
from synthkit.runtime.files import checked_path, checked_paths, is_damaged, write_whole
from synthkit.runtime.fingerprint import fingerprint
from synthkit.runtime.output import UNFINISHED, OutputDir, check_output_files, explaining_a_full_disk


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
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, RecordingResult]:
    """Find events in recordings of any length, and write them as tables. This is `synthkit detect`.

    If it writes files and is stopped, the same call goes on from where it was. For arrays, use `sk.learn.detect`.

    Args:
        model: The folder of a model, or of a run.
        audio: A recording or a folder of them, or a list of those.
        out: The table to write, or an open text stream. For "audacity", "raven" and "dcase" it is a folder, with a
            table for each recording. By default no table is written.
        format: The kind of table. "dcase" has the directions of a model that localises, as DCASE's task 3 does.
        scores: A folder for each recording's frame scores.
        threshold: One threshold from 0 to 1, in place of the model's own.
        module: The model's encoder, if it is one of your own: the class, or "FILE.py:NAME".
        device: Where the model runs. "auto" takes CUDA if there is any.
        jobs: The number of cores to use. By default, all.
        overwrite: Whether to replace files that exist. A recording or a file of the model is never replaced.
        progress: Whether to show a progress bar.

    Returns:
        The `duration`, `scene` and `events` of each recording, by its name. A recording that was found in a folder
        is named by its path within that folder.

    Raises:
        SynthkitError: If the model cannot be read, or a file to write exists. Also if a recording cannot be read, but
            only once the others are done; the error then has their `results`, and the `failures` by name.

    Example:
        >>> import soundfile
        >>> soundfile.write("quiet.wav", np.zeros(8000), 8000)
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> sk.models.save_model(model, "model")
        >>> sk.detect("model", "quiet.wav", "events.tsv")
        {'quiet.wav': {'duration': 1.0, 'scene': None, 'events': []}}
    """
    check_threshold(threshold)
    job = Job(checked_path(model), module, device, threshold, with_bands=format == "raven")
    detector, files = job.load(), named_files(audio)
    stream = cast(TextIO, out) if hasattr(out, "write") else None
    path = None if stream or out is None else checked_path(out)
    _check_format(format, detector, bool(out), bool(scores))
    if format in ENDINGS and len(files) > 1 and stream:
        raise SynthkitError(
            f"--format {format} has a table for each recording; name a folder for them with -o"
        )
    score_folder = checked_path(scores) if scores else None
    own_tables = files_for(files, path, ENDINGS[format]) if path and format in ENDINGS else {}
    score_files = files_for(files, score_folder, ".tsv") if score_folder else {}
    one_table = None if own_tables else path
    written = [*filter(None, [one_table]), *own_tables.values(), *score_files.values()]
    folders = [each for each in (path if own_tables else None, score_folder) if each]
    journal = None
    if written:
        place = one_table.parent / f".{one_table.name}{UNFINISHED}" if one_table else folders[0] / UNFINISHED
        journal = Journal(place, _settings(job) | {"scores": bool(scores)}, overwrite)
    # Files from before a kill may be replaced unasked, but still never one of the inputs.
    inputs = [*files.values(), *model_files(model, module)]
    new = [each for each in written if not (journal and journal.may_replace(each))]
    check_output_files(new, overwrite, inputs=inputs)
    check_output_files(set(written).difference(new), True, inputs=inputs)

    results: dict[str, RecordingResult] = {}
    failures: dict[str, str] = {}
    text_of = partial(table_text, format, config=detector.config)
    stamps = {name: stamp(file) for name, file in files.items()}

    def take(done: Mapping[str, RecordingResult]) -> None:
        for name, result in done.items():
            if own_tables:
                write_whole(own_tables[name], text_of(name, result).encode())
            elif stream:
                stream.write(("" if results else HEADERS.get(format, "")) + text_of(name, result))
            results[name] = result

    with ExitStack() as stack:
        if journal:
            stack.enter_context(journal.writing(written))
            stack.enter_context(explaining_a_full_disk(written[0].parent))
            for folder in {file.parent for file in written}:
                folder.mkdir(parents=True, exist_ok=True)
            for folder in folders if journal.claimed else ():
                OutputDir(folder, "").remove_half_written()
            noted = {
                name: result for name, (seen, result) in journal.results().items() if seen == stamps.get(name)
            }
            take({name: noted[name] for name in noted if not (score_files and is_damaged(score_files[name]))})
        tasks = [
            Task(name, file, score_files.get(name)) for name, file in files.items() if name not in results
        ]
        # A bar would garble a table that goes to the same terminal.
        shown = progress and not (stream and stream.isatty())
        for bundle in outcomes(job, detector, tasks, jobs, shown):
            failures |= {name: cause for name, cause in bundle if isinstance(cause, str)}
            take(done := {name: result for name, result in bundle if not isinstance(result, str)})
            if journal:
                journal.note((name, stamps[name], result) for name, result in done.items())
        results = {name: results[name] for name in files if name in results}
        if one_table and results:
            rows = (text_of(*each) for each in results.items())
            write_whole(one_table, "".join([HEADERS[format], *rows]).encode(errors="surrogateescape"))
        if journal:
            journal.finish(keep_results=bool(failures and results))
    if failures:
        raise UnreadableRecordingsError({name: failures[name] for name in files if name in failures}, results)
    return results


def check_threshold(threshold: object) -> None:
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise SynthkitError(f"--threshold is {threshold!r}; it must be a number from 0 to 1")


def _check_format(format: Format, detector: Detector, writes_table: bool, writes_scores: bool) -> None:
    check_choice("format", format, Format)
    if format == "scenes" and not detector.config.scenes:
        raise SynthkitError("the model does not classify scenes; train it with `tasks: both`")
    if format == "dcase" and not detector.config.array:
        raise SynthkitError("the model finds no directions; train it with `train.model: seld`")
    if not detector.config.classes and (writes_scores or (writes_table and format != "scenes")):
        raise SynthkitError("the model only classifies scenes; use --format scenes, without --scores")


def _settings(job: Job) -> dict[str, object]:
    """All that decides a recording's result."""
    return {
        "version": __version__,
        "model": {file.name: checksum(file) for file in model_files(job.model, job.module)},
        "module": fingerprint(job.module),
        "threshold": None if job.threshold is None else float(job.threshold),
        "raven": job.with_bands,
    }


def named_files(audio: object) -> dict[str, Path]:
    """A file goes by its name, and one found in a folder by its path within that folder."""
    files: dict[str, Path] = {}
    if hasattr(audio, "shape"):
        raise SynthkitError("for an array or a tensor, use sk.learn.detect(model, samples, sample_rate=...)")
    for path in checked_paths(audio):
        if not path.exists():
            raise SynthkitError(f"{path}: no such recording or folder")
        found = {path.name: path}
        if path.is_dir():
            found = {name: path / name for name in audio_files(path, outputs=True)}
        if not found:
            raise SynthkitError(f"{path}: holds no audio files")
        for name, file in found.items():
            if files.setdefault(name, file) is not file and not files[name].samefile(file):
                raise SynthkitError(
                    f"{files[name]} and {file} would both be listed as {name!r}; name a folder that holds both"
                )
    return files


def files_for(names: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """Where each recording's own table goes."""
    if folder.is_file():
        raise SynthkitError(f"{folder}: is a file; name a folder, which gets a table for each recording")
    owners: dict[Path, str] = {}
    for name in names:
        path = folder / (splitext(name)[0] + ending)
        if owners.setdefault(path, name) != name:
            raise SynthkitError(f"{owners[path]!r} and {name!r} would both be written to {path}; rename one")
    return {name: path for path, name in owners.items()}
