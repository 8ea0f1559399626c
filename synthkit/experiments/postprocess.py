"""From any system's files of frame scores to a table of events."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO, TypedDict, cast

from pydantic import ValidationError

from synthkit import postprocessing
from synthkit.errors import SynthkitError, first_problem, some_of
from synthkit.experiments.evaluate import references_for
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.labels.other_columns import AUDIO_ENDING
from synthkit.formats.labels.writing import SCORED_HEADER, DetectedEvent, detection_data, scored_rows
from synthkit.formats.scores import FrameScores, read_scores, write_scores
from synthkit.metrics.truth import score_classes
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.training import TuneSettings
from synthkit.runtime.files import checked_path, read_json, taking_apart, write_json, write_whole
from synthkit.runtime.output import check_output_files

PathLike = str | os.PathLike[str]


class PostProcessed(TypedDict):
    """Each class's settings as `decisions`, and each recording's `events`."""

    decisions: dict[str, dict[str, Any]]
    events: dict[str, list[DetectedEvent]]


def postprocess(
    scores: PathLike,
    out: PathLike | TextIO | None = None,
    *,
    validate_scores: PathLike | None = None,
    validate_labels: PathLike | None = None,
    tune: Mapping[str, Any] | None = None,
    settings: PathLike | None = None,
    save_settings: PathLike | None = None,
    save_scores: PathLike | None = None,
    ending: str = ".wav",
    columns: ColumnChoice = None,
    overwrite: bool = False,
) -> PostProcessed:
    """Turn any system's frame scores into events. This is `synthkit postprocess`, and needs no PyTorch.

    The post-processing is tuned on validation data, or read from `settings`.

    Args:
        scores: A folder with one table of frame scores from 0 to 1 for each recording, in sed_scores_eval's form.
        out: The table of events to write, or an open text stream. By default none is written.
        validate_scores: Such a folder for the validation recordings.
        validate_labels: Their true events: a table, or a folder of label files.
        tune: What to tune for, with the keys of the recipe's `train.tune`, as in `{"f1": "event"}`.
        settings: A file from `save_settings`, or a model's `model.json`, in place of tuning.
        save_settings: A JSON file to write each class's settings to.
        save_scores: A folder for the scores after post-processing, from which `evaluate` computes PSDS.
        ending: What the table adds to the name of a file of scores, to name its recording.
        columns: What the columns of the labels hold, as in `{"path": "clip"}`.
        overwrite: Whether to replace files that exist. An input is never replaced.

    Returns:
        The settings as `decisions`, and the `events` of each recording.

    Raises:
        SynthkitError: If a file is missing or malformed, the inputs do not agree, or a file to write exists.

    Example:
        >>> from pathlib import Path
        >>> Path("scores").mkdir()
        >>> _ = Path("scores/a.tsv").write_text("onset\\toffset\\tdog\\n0\\t1\\t0.1\\n1\\t2\\t0.9\\n")
        >>> _ = Path("settings.json").write_text('{"decisions": {"dog": {"step": 1}}}')
        >>> sk.postprocess("scores", settings="settings.json")["events"]
        {'a.wav': [{'label': 'dog', 'onset': 1.0, 'offset': 2.0, 'score': 0.9}]}
    """
    if not bool(validate_scores) == bool(validate_labels) != bool(settings) or (settings and tune):
        raise SynthkitError("give either --validate-scores and --validate-labels to tune on, or --settings")
    try:
        wishes = TuneSettings.model_validate(tune or {})
    except ValidationError as error:
        raise SynthkitError(f"tune: {first_problem(error)}") from None
    frames = _probabilities(checked_path(scores))
    stream = cast(TextIO, out) if hasattr(out, "write") else None
    table, saved = (checked_path(each) if each else None for each in (None if stream else out, save_settings))
    score_files = {name: checked_path(save_scores) / f"{name}.tsv" for name in frames} if save_scores else {}
    written = [*filter(None, (table, saved)), *score_files.values()]
    given = [checked_path(each) for each in (scores, validate_scores, validate_labels, settings) if each]
    inputs = (file for path in given for file in (path.rglob("*") if path.is_dir() else [path]))
    check_output_files(written, overwrite, inputs=inputs)

    if validate_scores and validate_labels:
        known = _probabilities(folder := checked_path(validate_scores))
        references, known = references_for(known, folder, checked_path(validate_labels), columns)
        decisions = postprocessing.tune(
            [known[name] for name in references], [*references.values()], None, wishes
        )
    else:
        decisions = _read_settings(checked_path(settings))
    found, processed = postprocessing.postprocess(list(frames.values()), decisions)
    names = (name if AUDIO_ENDING.search(name) else name + ending for name in frames)
    events = dict(zip(names, found, strict=True))
    dumped = {name: each.model_dump() for name, each in decisions.items()}

    for parent in {path.parent for path in written}:
        parent.mkdir(parents=True, exist_ok=True)
    text = SCORED_HEADER + "".join(scored_rows(*each) for each in events.items())
    if stream:
        stream.write(text)
    if table:
        write_whole(table, text.encode(errors="surrogateescape"))
    if saved:
        write_json(saved, {"decisions": dumped})
    for path, each in zip(score_files.values(), processed, strict=False):
        write_scores(path, each)
    return {
        "decisions": dumped,
        "events": {name: [*map(detection_data, own)] for name, own in events.items()},
    }


def _probabilities(folder: Path) -> Mapping[str, FrameScores]:
    score_classes(frames := read_scores(folder))
    if wrong := [
        name for name, each in frames.items() if not 0 <= each.values.min() <= each.values.max() <= 1
    ]:
        raise SynthkitError(
            f"{folder}: the scores of {some_of(map(repr, wrong), 3)} do not lie from 0 to 1; "
            "if they are logits, apply a sigmoid first"
        )
    return frames


def _read_settings(path: Path) -> dict[str, PostProcessing]:
    with taking_apart(path, "the settings of a post-processing"):
        try:
            return {
                name: PostProcessing.model_validate(own) for name, own in read_json(path)["decisions"].items()
            }
        except ValidationError as error:
            raise SynthkitError(f"{path}: {first_problem(error)}") from None
