"""Writing a rendered clip as JAMS. The JSON is built here, since the jams library takes longer than a render."""

from typing import Any

import orjson

from synthkit.clip import Clip
from synthkit.plan import BackgroundPlan, EventPlan, Plan, Seconds

JAMS_VERSION = "0.3.5"
_TOOL = {"annotation_tools": "synthkit"}


def jams_bytes(clip: Clip, record: bytes) -> bytes:
    """First the scene as Scaper describes one, before any augmentation; then the labels, weights as confidence."""
    plan = clip.plan
    assert plan
    document = scaper_document(plan, clip.gain)
    document["annotations"].append(events_annotation(clip))
    document["file_metadata"]["duration"] = clip.duration
    return orjson.dumps(document | {"sandbox": {"synthkit": orjson.Fragment(record)}})


def scaper_document(plan: Plan, gain: float = 1.0) -> dict[str, Any]:
    placed = [_background(layer, plan) for layer in plan.backgrounds] + [
        _event(each, plan) for each in plan.events
    ]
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


def events_annotation(clip: Clip) -> dict[str, Any]:
    labels = [observation(e.onset, e.offset - e.onset, e.label, e.weight) for e in clip.events]
    return _annotation("tag_open", labels, clip.duration, {"content": "events"})


def _annotation(
    namespace: str, data: list[dict[str, Any]], duration: Seconds, sandbox: dict[str, Any]
) -> dict[str, Any]:
    return {
        "namespace": namespace,
        "data": data,
        "time": 0.0,
        "duration": duration,
        "annotation_metadata": _TOOL,
        "sandbox": sandbox,
    }


def observation(time: Seconds, duration: Seconds, value: Any, confidence: Any = 1.0) -> dict[str, Any]:
    return {"time": time, "duration": duration, "value": value, "confidence": confidence}


def _background(layer: BackgroundPlan, plan: Plan) -> dict[str, Any]:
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


def _event(event: EventPlan, plan: Plan) -> dict[str, Any]:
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
