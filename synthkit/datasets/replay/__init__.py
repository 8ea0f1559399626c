"""Rendering JAMS files again: Scaper's through a plan that is read from them, and ours from the plan they hold."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from posixpath import splitext
from typing import Any

from synthkit.banks.cache import entry_name
from synthkit.banks.listing import FolderLabel
from synthkit.banks.manifest import checksum
from synthkit.clip import MOST_SAMPLES, Clip, Event, table_events
from synthkit.datasets.replay.stored_plans import Origins, stored_plan
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio import UnusableAudioError, audio_info, why_unwritable, write_audio
from synthkit.formats.labels import events_within
from synthkit.formats.labels.kinds import jams_events
from synthkit.formats.labels.writing import STRONG_HEADER, label_lines, strong_rows
from synthkit.formats.scaper import ScaperScene, scaper_scene
from synthkit.plan import Plan, Seconds
from synthkit.recipe.labels import LabelSettings
from synthkit.recipe.schema import OutputSettings
from synthkit.runtime.files import read_json, write_whole
from synthkit.runtime.workers import Workers
from synthkit.scenes.from_scaper import scaper_clip
from synthkit.scenes.render import cleaned_up
from synthkit.store.listed_output import Outcome, Task, refuse_clashes, write_listed

_TABLE = "labels.tsv"
_FULL_SCALE = 1.0001
Paths = str | Path | Sequence[str | Path]


@dataclass
class Replayed:
    """What `replay` wrote."""

    clips: int = 0
    seconds: Seconds = 0.0
    silent_events: int = 0
    """Labelled by Scaper, though their excerpts hold no sound."""
    clipped: int = 0
    """Clips that pass full scale, as they did in Scaper."""
    changed_banks: list[str] = field(default_factory=list)
    """Banks that are not as they were when the dataset was made, so that its clips may differ."""


@dataclass(frozen=True)
class _Theirs:
    name: str
    scene: ScaperScene
    files: list[Path]
    events: list[Event]


@dataclass(frozen=True)
class _Ours:
    name: str
    plan: Plan
    recipe: Path


@dataclass(frozen=True)
class _Job:
    folder: Path
    origins: Origins
    labels: LabelSettings
    as_float: bool

    def output(self, task: _Theirs | _Ours) -> OutputSettings:
        if self.as_float or isinstance(task, _Theirs):
            return OutputSettings(bit_depth="float" if self.as_float else 16)
        return self.origins.recipe(task.recipe).output

    def audio_name(self, task: _Theirs | _Ours) -> str:
        return f"{task.name}.{self.output(task).format}"


def replay(
    jams: Paths,
    out: str | Path,
    *,
    foreground: Paths = (),
    background: Paths = (),
    recipe: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    desed_labels: bool = False,
    as_float: bool = False,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Replayed:
    """Render JAMS files, or folders of them, to `out/STEM.wav` and `.txt`.

    `foreground` and `background` are where the banks are now. Our own JAMS need the recipe that made them:
    by default their dataset's, with `overrides`.
    """
    roots = {"foreground": _paths(foreground), "background": _paths(background)}
    for root in (*roots["foreground"], *roots["background"]):
        if not root.is_dir():
            raise SynthkitError(f"{root}: no such folder")
    workers, named = Workers(jobs, progress), list(_jams_files(_paths(jams)))
    refuse_clashes(named)
    origins = Origins(Path(recipe) if recipe else None, dict(overrides or {}), roots)
    labels = LabelSettings.model_validate({"clean_up": "desed" if desed_labels else None})
    job, paths = _Job(Path(out).absolute(), origins, labels, as_float), dict(named)
    scenes = [_read(name, path, origins, workers) for name, path in paths.items()]
    _refuse_unusable_sources([each for each in scenes if isinstance(each, _Theirs)])
    settings = {"desed_labels": desed_labels, "float": as_float, "recipes": origins.identity()}
    settings["clips"] = _fingerprints(scenes, paths, workers)
    tasks = [Task(each, (job.audio_name(each), f"{each.name}.txt"), _samples(each)) for each in scenes]
    tables, work = {_TABLE: STRONG_HEADER}, partial(_render, job)
    sources = {file for each in scenes if isinstance(each, _Theirs) for file in each.files}
    recipes = map(origins.recipe, {each.recipe for each in scenes if isinstance(each, _Ours)})
    inputs = chain(paths.values(), sources, *(each.paths() for each in recipes))
    counts = write_listed(
        job.folder / "replay.json", settings, tables, tasks, work, overwrite, workers, inputs=inputs
    )
    return Replayed(**counts, changed_banks=origins.changed_banks())


def _paths(given: Paths) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | Path) else given)]


def _jams_files(given: list[Path]) -> Iterator[tuple[str, Path]]:
    """Each with the name of its output. Those in a folder keep their place in it."""
    for path in given:
        if not path.is_dir():
            yield path.stem, path
            continue
        if not (found := [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() == ".jams"]):
            raise SynthkitError(f"{path}: holds no .jams files")
        yield from ((splitext(file.relative_to(path).as_posix())[0], file) for file in found)


def _read(name: str, path: Path, origins: Origins, workers: Workers) -> _Theirs | _Ours:
    document = read_json(path)
    if plan := stored_plan(path, document):
        task = _Ours(name, plan, origins.recipe_for(path))
        origins.check(path, plan, task.recipe, workers, document["sandbox"]["synthkit"]["format_version"])
        return task
    scene, files = scaper_scene(path, document), []
    if scene.duration * scene.sr * scene.n_channels > MOST_SAMPLES:
        raise SynthkitError(
            f"{path}: a clip of {scene.duration:g} s would have over {MOST_SAMPLES:,} samples"
        )
    if cause := why_unwritable("wav", scene.sr, scene.n_channels):
        raise SynthkitError(f"{path}: {cause}")
    for each in scene.placed:
        places = list(scene.places(each, path, origins.roots[each.role]))
        files.append(next(filter(os.path.isfile, places), places[0]))
    events = events_within(jams_events(path, document), scene.kept[1] - scene.kept[0], cut=True)
    return _Theirs(name, scene, files, [replace(e, label=FolderLabel.of(e.label).label) for e in events])


def _refuse_unusable_sources(tasks: list[_Theirs]) -> None:
    latest: dict[Path, Seconds] = {}
    users: dict[Path, str] = {}
    for task in tasks:
        for each, file in zip(task.scene.placed, task.files, strict=True):
            if each.source_time >= latest.get(file, 0):
                latest[file], users[file] = each.source_time, f"{each.role} of {task.name}"
    problems = []
    for file, start in latest.items():
        try:
            if not os.path.isfile(file):  # noqa: PTH113 - never raises
                raise UnusableAudioError(file, "no such file")
            if start >= audio_info(file).duration:
                raise UnusableAudioError(file, f"ends before {start:g} s, where an excerpt starts")
        except UnusableAudioError as error:
            problems.append(f"{error} ({users[file]})")
    if problems:
        lines = some_of(problems, 12, "\n  ")
        raise SynthkitError(
            f"these sources cannot be used:\n  {lines}\n"
            "If the banks have moved, give --foreground and --background the folders that hold the label folders"
        )


def _fingerprints(tasks: list[_Theirs | _Ours], jams: dict[str, Path], workers: Workers) -> dict[str, Any]:
    sources = {task.name: task.files if isinstance(task, _Theirs) else [] for task in tasks}
    paths = list({*jams.values(), *(file for files in sources.values() for file in files)})
    checksums = dict(zip(paths, workers.map("Reading", checksum, paths, threads=True), strict=True))
    return {
        name: {"jams": checksums[jams[name]], "sources": entry_name(*map(checksums.get, files))}
        for name, files in sources.items()
    }


def _samples(task: _Theirs | _Ours) -> float:
    if isinstance(task, _Ours):
        return task.plan.duration * task.plan.sample_rate * task.plan.channels
    return task.scene.duration * task.scene.sr * task.scene.n_channels


def _render(job: _Job, tasks: Sequence[_Theirs | _Ours]) -> Iterator[Outcome]:
    return (_write(job, task) for task in tasks)


def _write(job: _Job, task: _Theirs | _Ours) -> Outcome:
    clip: Clip
    if isinstance(task, _Ours):
        clip = job.origins.clips(task.recipe, task.plan.split, Workers(1)).render(task.plan)
        own, silent = table_events(clip.events), 0
    else:
        clip = cleaned_up(scaper_clip(task.scene, task.files).changed(events=task.events), job.labels)
        assert clip.plan
        own, silent = list(clip.events), clip.plan.unplaced + clip.erased
    name = job.audio_name(task)
    write_audio(job.folder / name, clip.audio, clip.sample_rate, job.output(task).bit_depth)
    write_whole(job.folder / f"{task.name}.txt", label_lines(own).encode())
    clipped = int(peak(clip.audio) > _FULL_SCALE)
    counts = {"clips": 1, "seconds": clip.duration, "silent_events": silent, "clipped": clipped}
    return {_TABLE: strong_rows(name, table_events(clip.events))}, counts
