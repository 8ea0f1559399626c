"""A recipe as YAML with comments, for a person to read and edit."""

import io
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from synthkit.recipe.json_schema import schema_file

_WIDTH = 110
_PLAIN = re.compile(r"[\w./-]+")
_COMMENTS = {
    "splits": "clips in each",
    "table": "gives each file's label",
    "annotations": "its regions are the events",
    "reviewed": "where every target is labelled; backgrounds and decoys come from there",
    "columns": "what the columns of the labels hold",
    "unusable": "leave out damaged, silent or mislabelled sources",
    "overlaps": "keep a source that contains two classes, and label both",
    "pin": "these stay in their split, whatever files are added",
    "background": "loudness is in LUFS",
    "phrase_gap": "seconds; annotations that are at most this far apart form a phrase",
    "distractors": "generated sounds that belong to no class",
    "textures": "generated backgrounds",
    "unit": "it keeps its timing and all its labels",
    "isolate": "remove the ambience of the source recording",
    "count": "per clip",
    "duration": "seconds cut from a source",
    "snr": "dB above the background",
    "snr_by": "`band` is in the event's own band; `loudness` would weigh frequencies for human ears",
    "same_class_gap": "seconds",
    "min_gap": "seconds; in the recordings, the classes do not overlap",
    "steps": "a different timbre for each event, as if from another distance or microphone",
    "fade": "seconds",
    "pitch": "semitones",
    "stretch": "above 1 is longer",
    "decoys": "unlabelled excerpts, mixed in like events, so that a model cannot learn mixing artefacts",
    "empty": "the share of clips with no event, which help to reduce false alarms",
    "max_polyphony": "the maximum number of events at the same time",
    "recordings": "the real audio as it is; `share` is its part of each training batch",
    "features": "in seconds and hertz; an output frame is four hops",
    "tasks": "the scenes above are ways of mixing, not places, so no model should learn their names",
    "tune": "how scores become events; a higher threshold gives fewer false alarms",
    "augment": "every class is broadband, so masking some bands hides no event",
    "folds": "cross-validation chooses the thresholds, and the final model trains on everything",
    "unlabelled": "gives backgrounds and hard negatives, after the parts that probably contain targets are removed",
}
_WAYS_TO_SPLIT = {
    "auto": "by recording; set `group` to keep a site or a speaker together",
    "time": "too few recordings, so each file is divided",
}


class YamlBlock(dict[str, Any]):
    """A mapping that is written with one key a line."""


def recipe_text(recipe: YamlBlock, notes: list[str], folder: Path) -> str:
    """Commented YAML, in which the user's names stay text however they are spelled. Paths are seen from `folder`."""
    lines = [f"# yaml-language-server: $schema={schema_file().as_uri()}"]
    for note in ("A first recipe. After each change, `synthkit check` shows what it would make.", *notes):
        legible = "".join(letter if letter.isprintable() else " " for letter in note)
        lines += textwrap.wrap(legible, _WIDTH, initial_indent="# ", subsequent_indent="#   ")
    return "\n".join([*lines, *_lines(recipe, folder), ""])


def _lines(block: YamlBlock, folder: Path) -> Iterator[str]:
    for key, value in block.items():
        comment = _WAYS_TO_SPLIT.get(str(value)) if key in ("split", "by") else _COMMENTS.get(key)
        comment = "of the optimiser" if key == "steps" and isinstance(value, int) else comment
        comment = f"  # {comment}" if comment else ""
        if isinstance(value, YamlBlock):
            yield f"{key}:{comment}"
            yield from (f"  {line}" for line in _lines(value, folder))
        elif key == "events":
            yield f"{key}:"
            for pool in value:
                yield from (f"  {' ' if at else '-'} {line}" for at, line in enumerate(_lines(pool, folder)))
        elif key == "background":
            yield f"{key}:{comment}"
            yield from (f"  - {_one_line(layer, folder)}" for layer in value)
        else:
            yield f"{key}: {_one_line(value, folder)}{comment}"


def _one_line(value: Any, folder: Path) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 10**9
    yaml.dump({"_": _quoted(value, folder)}, text)
    return text.getvalue().strip().removeprefix("{_: ").removesuffix("}")


def _quoted(value: Any, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {_quoted(key, folder): _quoted(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item, folder) for item in value]
    if isinstance(value, Path):
        # Relative if they share more than the root, so that both can be moved together.
        is_near = value.parts[:2] == folder.parts[:2]
        if is_near and not (own := os.path.relpath(value, folder)).startswith("~"):
            value = Path(own)
        value = value.as_posix()
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 6)
    needs_quotes = isinstance(value, str) and not _PLAIN.fullmatch(value)
    return DoubleQuotedScalarString(value) if needs_quotes else value
