"""From a saved model and recordings to tables of events."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from synthkit.errors import SynthkitError
from synthkit.formats.scores import write_scores
from synthkit.models.detector import Detector
from synthkit.models.inference import (
    ENDINGS,
    HEADERS,
    Detection,
    detect_files,
    files_for,
    named_files,
    table_text,
)
from synthkit.models.store import check_free
from synthkit.runtime.files import refuse_replacing, replacing, write_whole


def set_threshold(detector: Detector, threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise SynthkitError(f"--threshold is {threshold}; it must be from 0 to 1")
    for name, decision in detector.postprocessing.items():
        detector.postprocessing[name] = decision.model_copy(update={"threshold": threshold})


def write_detections(
    detector: Detector,
    audio: Iterable[Path],
    form: str,
    out: Path | TextIO | None,
    *,
    scores: Path | None = None,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    progress: bool = False,
) -> Iterator[tuple[str, Detection]]:
    """Give each recording's detection once it is written. `out` is a folder if the form has a table for each.

    Neither a recording nor one of the other `inputs`, such as the model's files, is ever replaced.
    """
    config, files = detector.config, named_files(audio)
    path, stream = (out, None) if isinstance(out, Path) else (None, out)
    if form == "scenes" and not config.scenes:
        raise SynthkitError("the model knows no scenes; train it with `tasks: both`")
    if not config.classes and (scores or (out and form != "scenes")):
        raise SynthkitError("the model knows only scenes; use --format scenes, without --scores")
    if form in ENDINGS and len(files) > 1 and stream:
        raise SynthkitError(f"--format {form} has a table for each recording; name a folder for them with -o")
    own_tables = files_for(files, path, ENDINGS[form]) if path and form in ENDINGS else {}
    score_files = files_for(files, scores, ".tsv") if scores else {}
    one_table = [path] if path and not own_tables else []
    written = [*one_table, *own_tables.values(), *score_files.values()]
    refuse_replacing(written, [*files.values(), *inputs])
    check_free(written, overwrite)
    for folder in {file.parent for file in written}:
        folder.mkdir(parents=True, exist_ok=True)

    band = float(config.features.low), float(config.features.high or config.sample_rate / 2)
    with ExitStack() as stack:
        for table in one_table:
            partial = stack.enter_context(replacing(table))
            stream = stack.enter_context(partial.open("w", encoding="utf-8", newline=""))
        header = HEADERS.get(form, "")
        # A bar would garble a table that goes to the same terminal.
        for name, found in detect_files(detector, files, progress and not (stream and stream.isatty())):
            text, header = header + table_text(form, name, found, band), ""
            if stream:
                stream.write(text)
            if own_tables:
                write_whole(own_tables[name], text.encode())
            if score_files and found.scores:
                write_scores(score_files[name], found.scores)
            yield name, found
