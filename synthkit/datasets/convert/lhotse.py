"""lhotse's manifests of recordings, supervisions and cuts. They point at the dataset's own audio files."""

from functools import partial
from pathlib import Path
from typing import Any

import orjson

from synthkit.banks.cache import entry_name
from synthkit.clip import to_samples
from synthkit.datasets.convert.base import Conversion, filled_splits, place_audio, whole
from synthkit.datasets.reader import Dataset, StoredLabels
from synthkit.store.listed_output import Task


def plan(data: Dataset, folder: Path) -> Conversion:
    job = Conversion(settings={"places": entry_name(data.folder, folder)})
    for clips in filled_splits(data):
        lines: dict[str, list[bytes]] = {"recordings": [], "supervisions": [], "cuts": []}
        for index, clip in enumerate(clips.labels()):
            if file := clips.audio_file(index):
                whole(file)
            else:
                file = folder / (name := f"audio/{clips.split}/{clip.id}.{data.layout.audio_format}")
                job.tasks.append(Task(partial(place_audio, clips, index, file), [name], 0))
            cut = _cut(data, clip, file)
            for kind, items in zip(lines, ([cut["recording"]], cut["supervisions"], [cut]), strict=True):
                lines[kind] += (orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in items)
        job.tables |= {f"{kind}_{clips.split}.jsonl": b"".join(own).decode() for kind, own in lines.items()}
        job.splits[clips.split] = len(clips)
    return job


def _cut(data: Dataset, clip: StoredLabels, file: Path) -> dict[str, Any]:
    samples, channels = to_samples(clip.duration, data.sample_rate), list(range(data.channels))
    duration, channel = samples / data.sample_rate, channels if data.channels > 1 else 0
    recording = {
        "id": clip.id,
        "sources": [{"type": "file", "channels": channels, "source": str(file)}],
        "sampling_rate": data.sample_rate,
        "num_samples": samples,
        "duration": duration,
        "channel_ids": channels,
    }
    supervisions = [
        {
            "id": f"{clip.id}-{number:03d}",
            "recording_id": clip.id,
            "start": event.onset,
            "duration": round(event.offset - event.onset, 9),
            "channel": channel,
            "text": event.label,
            "custom": {"label": event.label, "weight": event.weight},
        }
        for number, event in enumerate(clip.events)
    ]
    return {
        "id": clip.id,
        "start": 0.0,
        "duration": duration,
        "channel": channel,
        "supervisions": supervisions,
        "recording": recording,
        "custom": {"scene": clip.scene},
        "type": "MultiCut" if data.channels > 1 else "MonoCut",
    }
