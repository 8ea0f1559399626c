"""Writing JAMS: a rendered clip, or a user's file taken through augmentation."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from synthkit.clip import END_TOLERANCE, ERASED, Clip, Event, Mark, to_gain
from synthkit.formats.labels.kinds import TAG_NAMESPACES
from synthkit.formats.labels.rows import UNKNOWN
from synthkit.plan import BackgroundPlan, EventPlan, Plan, Seconds
from synthkit.runtime.files import read_json, taking_apart

Document = dict[str, Any]
JAMS_VERSION = "0.3.5"
_NOTE = re.compile(r"([A-G])([b#]*)")
_NOTES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")


def jams_bytes(clip: Clip, record: bytes) -> bytes:
    """First the scene as Scaper describes one, before any augmentation; then the labels, weights as confidence."""
    plan = clip.plan
    assert plan
    document = scaper_document(plan, clip.gain)
    document["annotations"].append(events_annotation(clip))
    document["file_metadata"]["duration"] = clip.duration
    return orjson.dumps(document | {"sandbox": {"synthkit": orjson.Fragment(record)}})


def scaper_document(plan: Plan, gain: float = 1.0) -> Document:
    placed = [_background(layer, plan) for layer in plan.backgrounds]
    placed += [_event(each, plan) for each in plan.events]
    scaper = {
        "duration": plan.duration,
        "original_duration": plan.duration,
        "fg_path": "",
        "bg_path": "",
        "protected_labels": [],
        "sr": plan.sample_rate,
        "ref_db": plan.background_loudness,
        "n_channels": plan.channels,
        "fade_in_len": max((event.fade_in for event in plan.events), default=0.0),
        "fade_out_len": max((event.fade_out for event in plan.events), default=0.0),
        "reverb": None,
        "fix_clipping": True,
        "peak_normalization": False,
        "peak_normalization_scale_factor": gain,
        "quick_pitch_time": False,
        "n_events": len(plan.events),
        "polyphony_max": plan.polyphony,
    }
    return {
        "annotations": [_annotation("scaper", placed, plan.duration, {"scaper": scaper})],
        "file_metadata": {"title": plan.id, "duration": plan.duration, "jams_version": JAMS_VERSION},
    }


def background_file(layer: BackgroundPlan, plan: Plan) -> str:
    """Relative to its bank or, for noise, to the folder that `to_scaper` writes it in."""
    return layer.source.file if layer.source else f"{layer.label}/{plan.id}.wav"


def events_annotation(clip: Clip) -> Document:
    labels = [observation(e.onset, e.offset - e.onset, e.label, e.weight) for e in clip.events]
    return _annotation("tag_open", labels, clip.duration, {"content": "events"})


def _annotation(namespace: str, data: list[Document], duration: Seconds, sandbox: Document) -> Document:
    content = {"namespace": namespace, "data": data, "time": 0.0, "duration": duration}
    return content | {"annotation_metadata": {"annotation_tools": "synthkit"}, "sandbox": sandbox}


def observation(time: Seconds, duration: Seconds, value: Any, confidence: Any = 1.0) -> Document:
    return {"time": time, "duration": duration, "value": value, "confidence": confidence}


def _background(layer: BackgroundPlan, plan: Plan) -> Document:
    value = {
        "role": "background",
        "label": layer.label,
        "bank": layer.source and layer.source.bank,
        "source_file": background_file(layer, plan),
        "source_time": layer.source_time,
        "source_duration": layer.source_duration or plan.duration,
        "event_time": 0.0,
        "event_duration": plan.duration,
        "snr": layer.loudness - plan.background_loudness,
        "pitch_shift": None,
        "time_stretch": None,
    }
    return observation(0.0, plan.duration, value)


def _event(event: EventPlan, plan: Plan) -> Document:
    value = {
        "role": "foreground",
        "label": event.label,
        "labelled": event.labelling != "none",
        "bank": event.source.bank,
        "source_file": event.source.file,
        "source_time": event.source_time,
        "event_time": event.onset,
        "event_duration": event.source_duration,
        "snr": event.level - (event.level_by == "absolute") * plan.background_loudness,
        "pitch_shift": event.pitch,
        "time_stretch": event.stretch,
    }
    return observation(event.onset, event.duration, value)


def jams_files_in(folder: Path) -> list[Path]:
    """At any depth, in order, and without hidden files."""
    return [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() == ".jams"]


def read_marks(path: Path, duration: Seconds) -> tuple[Document, list[Mark]]:
    """The file, and a mark for each observation within the audio. A mark's note is its layer and itself.

    A layer that covers only part of the audio also has a mark for that part, with no observation.
    """
    document, marks = read_json(path), []
    with taking_apart(path, "a valid JAMS file"):
        for key in ("file_metadata", "sandbox"):
            document[key] = dict(document.get(key) or {})
        for number, layer in enumerate(document["annotations"]):
            start = float(layer.get("time") or 0)
            end = min(start + float(layer.get("duration") or duration), duration)
            if start < end < start + duration - END_TOLERANCE:
                marks.append(Mark(start, end, (number, None)))
            for each in _observations(layer["data"]):
                onset = float(each["time"])
                offset = min(onset + float(each["duration"]), duration)
                # Tried now, so that a value of the wrong form does not stop the work halfway.
                _changed_value(layer["namespace"], each["value"], Mark(0, 0, None, 2, 2))
                if 0 <= onset <= offset:
                    marks.append(Mark(onset, offset, (number, each)))
    return document, marks


def _observations(data: Any) -> Iterator[Document]:
    """Dense namespaces, such as `pitch_contour`, are stored by column."""
    if isinstance(data, dict):
        yield from (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))
    else:
        yield from data


def marked_document(
    original: Document, clip: Clip, own_labels: set[str], record: Document, unknown: Sequence[Event]
) -> Document:
    """`original`, which may be empty, as it describes the augmented clip."""
    given = original.get("annotations", ())
    layers = [layer | {"data": [], "time": 0.0, "duration": clip.duration} for layer in given]
    covered: dict[int, Seconds] = {}
    for mark in sorted((each for each in clip.marks if isinstance(each.note, tuple)), key=lambda m: m.onset):
        number, each = mark.note
        layer = layers[number]
        if each is None:
            start = covered.setdefault(number, mark.onset)
            layer.update(time=start, duration=mark.offset - start)
            continue
        value = _changed_value(layer["namespace"], each["value"], mark)
        layer["data"].append(observation(mark.onset, mark.offset - mark.onset, value, each.get("confidence")))
    at = _events_layer(given, own_labels)
    if at is None:
        layers.insert(0, events_annotation(clip))
    else:
        layers[at] = _with_events(layers[at], clip, own_labels, 0 if record.get("soft") else to_gain(ERASED))
    layers[at or 0]["data"] += [observation(e.onset, e.offset - e.onset, e.label, UNKNOWN) for e in unknown]
    metadata = {"jams_version": JAMS_VERSION} | original.get("file_metadata", {})
    return {
        "annotations": layers,
        "file_metadata": metadata | {"duration": clip.duration},
        "sandbox": original.get("sandbox", {}) | {"synthkit": record},
    }


def _events_layer(layers: Sequence[Document], labels: set[str]) -> int | None:
    """The first layer of tags, if it is the one that the recording's events were read from."""
    for number, layer in enumerate(layers):
        if layer["namespace"].startswith(TAG_NAMESPACES):
            return number if labels <= {str(each["value"]) for each in _observations(layer["data"])} else None
    return None


def _with_events(layer: Document, clip: Clip, own_labels: set[str], faintest: float) -> Document:
    """Events know more than marks do: which were erased, and which a partner brought."""
    confidences = {(each["value"], round(each["time"], 6)): each["confidence"] for each in layer["data"]}
    data = []
    for event in clip.events:
        if event.weight > faintest:
            given = confidences.get((event.label, round(event.onset, 6)), 1.0)
            confidence = given if event.weight == 1 and given != UNKNOWN else event.weight
            data.append(observation(event.onset, event.offset - event.onset, event.label, confidence))
    # A partner's class may be outside a closed vocabulary.
    is_own = all(each["value"] in own_labels for each in data)
    return layer | {"data": data, "namespace": layer["namespace"] if is_own else "tag_open"}


def _changed_value(namespace: str, value: Any, mark: Mark) -> Any:
    if namespace == "tempo":
        return value / mark.stretch
    if mark.ratio == 1:
        return value
    semitones = round(12 * math.log2(mark.ratio), 9)
    match namespace:
        case "pitch_hz" | "note_hz":
            return value * mark.ratio
        case "pitch_midi" | "note_midi":
            return value + semitones
        case "pitch_contour":
            return value | {"frequency": value["frequency"] * mark.ratio}
        case "key_mode" | "chord" | "chord_harte":
            return _transposed(value, round(semitones))
        case "chord_roman" | "pitch_class":
            return value | {"tonic": _transposed(value["tonic"], round(semitones))}
    return value


def _transposed(name: str, semitones: int) -> str:
    """A chord, key or note such as `Bb:min7`. `N` and `X`, for none and unknown, stay."""
    if not (note := _NOTE.match(name)) or not semitones % 12:
        return name
    pitch = _NOTES.index(note[1]) + note[2].count("#") - note[2].count("b")
    return _NOTES[(pitch + semitones) % 12] + name[note.end() :]
