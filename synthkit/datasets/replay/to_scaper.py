"""A dataset's scenes as JAMS files that `scaper.generate_from_jams` renders with nothing else to go on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from synthkit.banks.cache import entry_name
from synthkit.datasets.reader import Dataset
from synthkit.datasets.replay.stored_plans import Origins
from synthkit.formats.audio import write_audio
from synthkit.formats.jams import background_file, scaper_document
from synthkit.plan import Plan
from synthkit.runtime.files import write_whole
from synthkit.runtime.workers import Workers
from synthkit.store.listed_output import Outcome, Task, write_listed

_NUDGE = 1e-7
"""Seconds. Scaper rounds times down to samples, and would often land one early."""


def to_scaper(
    dataset: str | Path,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, int]:
    """Write `annotations/SPLIT/ID.jams`, and under `background/` those backgrounds that Scaper cannot make.

    Returns the number of `clips`, and how many of them have each thing that Scaper will leave out.
    """
    data, folder, workers = Dataset(dataset), Path(out).absolute(), Workers(jobs, progress)
    origins = Origins(data.recipe_path, dict(overrides or {}), {"foreground": [], "background": []})
    plans = [clips.plan(index) for clips in map(data.split, data.splits) for index in range(len(clips))]
    counts = Counter(clips=len(plans))
    for plan in plans:
        origins.check(
            data.layout.annotation(plan.split, plan.index, ".jams"), plan, data.recipe_path, workers
        )
        counts.update(what for what, has in _beyond_scaper(plan).items() if has)
    tasks = [
        Task(
            plan,
            [*filter(None, (_jams_name(plan), _background_name(plan)))],
            plan.duration * plan.sample_rate,
        )
        for plan in plans
    ]
    # The files hold the paths of the output and of the banks.
    places = entry_name(folder, [bank.path for bank in origins.recipe(data.recipe_path).banks.values()])
    settings = {"recipes": origins.identity(), "plans": entry_name(plans), "places": places}
    write_listed(
        folder / "to-scaper.json",
        settings,
        {},
        tasks,
        partial(_write_all, origins, folder),
        overwrite,
        workers,
        inputs=origins.recipe(data.recipe_path).paths(),
    )
    return dict(counts)


def _beyond_scaper(plan: Plan) -> dict[str, bool]:
    return {
        "a room": plan.room is not None,
        "augmentation": bool(plan.steps) or any(event.steps for event in plan.events),
        "an SNR by RMS": any(event.level_by == "rms" for event in plan.events),
        "a band-limited source": any(event.source.band for event in plan.events),
        "a looped event": any(event.loop_to for event in plan.events),
        "unlabelled events": any(event.labelling == "none" for event in plan.events),
    }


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


def _write_all(origins: Origins, folder: Path, plans: Sequence[Plan]) -> Iterator[Outcome]:
    assert origins.given
    for plan in plans:
        clips = origins.clips(origins.given, plan.split, Workers(1))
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
        yield {}, {}
