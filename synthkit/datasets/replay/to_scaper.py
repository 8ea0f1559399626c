"""A dataset's scenes as JAMS files that `scaper.generate_from_jams` renders with nothing else to go on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from synthkit.banks.cache import entry_name
from synthkit.datasets.reader import Dataset
from synthkit.datasets.replay.stored_plans import Origin
from synthkit.formats.audio import write_audio
from synthkit.formats.jams import background_file, scaper_document
from synthkit.plan import Plan
from synthkit.runtime.files import checked_path, write_whole
from synthkit.runtime.workers import Workers
from synthkit.store.listed_output import Outcome, Task, write_listed

_NUDGE = 1e-7
"""Seconds. Scaper rounds times down to samples, and would often land one early."""


@dataclass(frozen=True)
class Exported:
    """What `to_scaper` wrote."""

    clips: int
    not_reproduced: Counter[str]
    """The number of clips that have each thing that Scaper will leave out, such as "a room"."""


def to_scaper(
    dataset: str | Path,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Exported:
    """Write a dataset's scenes as JAMS files that Scaper can render.

    The JAMS files have this machine's paths, so `scaper.generate_from_jams` needs no further arguments. Each
    background that Scaper cannot make (noise, several layers or a loop) is written to `background/` as a float WAV
    file. A dataset with one bank of each kind, in label folders and with no generated noise, does not need this
    function: pass its own JAMS files to Scaper, with `fg_path` and `bg_path`.

    Scaper cannot reproduce rooms, augmentation of clips or events, an SNR by RMS or by band, a source that is
    isolated or limited to a band, or an event that is looped to fill the clip. It also labels distractors, labels
    whole excerpts, gives all events the longest fade, keeps DC offsets, and has its own time stretching.

    Args:
        dataset: A folder that `generate` wrote.
        out: The folder that gets `annotations/SPLIT/ID.jams`, and the backgrounds that Scaper cannot make.
        overrides: New values for the dataset's recipe, by dotted keys, such as the path of a bank that has moved.
        jobs: The number of worker processes. By default, one for each core.
        overwrite: Whether to replace another export that the folder holds.
        progress: Whether to show progress bars.

    Returns:
        The number of clips, and how many of them have each thing that Scaper will leave out.

    Raises:
        SynthkitError: If the dataset or its banks cannot be read, or the folder holds something else.

    Example:
        >>> _ = sk.generate(sk.load_recipe("demo", {"splits": {"train": 2}, "audio.duration": 2}), "data", jobs=1)
        >>> sk.to_scaper("data", "scenes", jobs=1).clips
        2
    """
    data, folder = Dataset(checked_path(dataset)), checked_path(out).absolute()
    origin, workers, tasks = Origin(data.recipe_path, overrides or {}, {}), Workers(jobs, progress), []
    plans = [clips.plan(index) for clips in map(data.split, data.splits) for index in range(len(clips))]
    for plan in plans:
        origin.check(data.layout.annotation(plan.split, plan.index, ".jams"), plan, workers)
        files = [*filter(None, (_jams_name(plan), _background_name(plan)))]
        tasks.append(Task(plan, files, plan.duration * plan.sample_rate))
    # The files hold the paths of the output and of the banks.
    places = entry_name(folder, [bank.path for bank in origin.recipe.banks.values()])
    settings = {"recipes": [origin.identity()], "plans": entry_name(plans), "places": places}
    work, inputs = partial(map, partial(_write, origin, folder)), origin.recipe.paths()
    write_listed(folder / "to-scaper.json", settings, {}, tasks, work, overwrite, workers, inputs=inputs)
    return Exported(len(plans), Counter(what for plan in plans for what in _beyond_scaper(plan)))


def _beyond_scaper(plan: Plan) -> list[str]:
    has = {
        "a room": plan.room is not None,
        "directions": plan.array is not None,
        "augmentation": bool(plan.steps) or any(event.steps for event in plan.events),
        "an SNR by RMS": any(event.level_by == "rms" for event in plan.events),
        "an SNR by band": any(event.level_by == "band" for event in plan.events),
        "an isolated source": any(event.isolated for event in plan.events),
        "a band-limited source": any(event.source.band for event in plan.events),
        "a looped event": any(event.loop_to for event in plan.events),
        "unlabelled events": any(event.labelling == "none" for event in plan.events),
    }
    return [what for what in has if has[what]]


def _jams_name(plan: Plan) -> str:
    return f"annotations/{plan.split}/{plan.id}.jams"


def _background_name(plan: Plan) -> str | None:
    """None if there is no background, or it is one plain excerpt of a file."""
    if not plan.backgrounds:
        return None
    first, *others = plan.backgrounds
    if first.source and not others and not first.source.band and first.source_duration >= plan.duration:
        return None
    return f"background/{background_file(first, plan) if first.noise else f'recorded/{plan.id}.wav'}"


def _write(origin: Origin, folder: Path, plan: Plan) -> Outcome:
    clips = origin.clips(plan.split)
    document = scaper_document(plan)
    (layer,) = document["annotations"]
    layer["sandbox"]["scaper"] |= {"fg_path": str(folder), "bg_path": str(folder)}
    sources = [each.source for each in plan.backgrounds] + [each.source for each in plan.events]
    for source, each in zip(sources, layer["data"], strict=True):
        each["value"]["source_time"] += _NUDGE
        each["value"]["event_time"] += _NUDGE
        if source:
            each["value"]["source_file"] = str(clips.catalog.source(source).recording.path)
    if name := _background_name(plan):
        alone = clips.render(replace(plan, events=(), steps=()))
        write_audio(folder / name, alone.audio, alone.sample_rate, "float")
        layer["data"][0]["value"] |= {"source_file": str(folder / name), "source_time": 0.0, "snr": 0.0}
        del layer["data"][1 : len(plan.backgrounds)]
    write_whole(folder / _jams_name(plan), orjson.dumps(document))
    return {}, {}
