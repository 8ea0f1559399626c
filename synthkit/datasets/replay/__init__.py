"""Rendering JAMS files again: Scaper's through a plan that is read from them, and ours from the plan they hold."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from synthkit.datasets.replay.stored_plans import Origin, stored_plan
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio import UnusableAudioError, audio_info, why_unwritable, write_audio
from synthkit.formats.directions import direction_table
from synthkit.formats.jams import jams_files_in
from synthkit.formats.labels import events_within
from synthkit.formats.labels.kinds import jams_events
from synthkit.formats.labels.writing import STRONG_HEADER, label_lines, strong_rows
from synthkit.formats.scaper import ScaperScene, scaper_scene
from synthkit.plan import Plan, Seconds
from synthkit.recipe.labels import LabelSettings
from synthkit.recipe.schema import OutputSettings
from synthkit.runtime.files import checked_path, checked_paths, read_json, write_whole
from synthkit.runtime.workers import Workers
from synthkit.scenes.from_scaper import scaper_clip
from synthkit.scenes.render import cleaned_up
from synthkit.store.layout import INDEX, RECIPE
from synthkit.store.listed_output import Outcome, Task, refuse_clashes, write_listed

_TABLE = "labels.tsv"
_FULL_SCALE = 1.0001
Paths = str | Path | Sequence[str | Path]


@dataclass
class Replayed:
    """What `replay` wrote: the number of `clips`, and their total duration in `seconds`."""

    clips: int = 0
    seconds: Seconds = 0.0
    silent_events: int = 0
    """Labelled by Scaper, though their excerpts hold no sound."""
    clipped: int = 0
    """Clips that pass full scale, as they did in Scaper."""
    changed_banks: list[str] = field(default_factory=list)
    """Banks that are not as they were when the dataset was made, so that its clips may differ."""


@dataclass(frozen=True)
class _Scene:
    """One JAMS file, read and checked."""

    name: str
    output: OutputSettings
    samples: float
    render: Callable[[], tuple[Clip, list[Event], int]]
    """Gives the clip, the events for its label file, and the number of silent events."""
    excerpts: Sequence[tuple[Path, Seconds, str]] = ()
    """The file, the start and the role of each of Scaper's sources."""
    spatial_classes: Sequence[str] | None = None
    """The classes that its direction table numbers, if it is spatial."""

    @property
    def files(self) -> list[str]:
        endings = self.output.format, "txt", *["csv"] * (self.spatial_classes is not None)
        return [f"{self.name}.{ending}" for ending in endings]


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
    """Render JAMS files to audio and labels. They may be Scaper's, URBAN-SED's, DESED's or synthkit's.

    Folders are searched at any depth, and the output keeps their structure. Every missing source is reported before
    anything is rendered. A source is looked for as `BANK/LABEL_FOLDER/FILE`, or at its old place below the bank,
    and Windows paths work. If several banks are given, the first that has the file is used. `replay.json` lists the
    files that were written, and only those are ever replaced. The default output, 16-bit WAV, has a noise floor
    near -100 dBFS.

    Files from Scaper 0.1 onwards are read, under either namespace, and rendered as Scaper 1.6.5 would render them,
    including its peak normalisation, trims and SoX reverb. Their labels are kept, without DESED's endings `_nOn`
    and `_nOff`. Two things differ from Scaper. An event with pitch shift or stretch has the same place, length,
    pitch and loudness, but another waveform. And if a mix past full scale enters the reverb, its samples are
    clipped, where Scaper's wrap around.

    synthkit's own files give the same bytes again, including rooms and augmentation. That needs the banks, and the
    dataset's `recipe.yaml`, which is found if the files are still in their dataset. A bank that has changed causes
    a warning.

    Args:
        jams: JAMS files, or folders of them.
        out: The folder that gets `STEM.wav` and `STEM.txt` for each file, and `labels.tsv`. A spatial clip
            also gets its direction table, `STEM.csv`.
        foreground: Where the foreground bank is now: the folder that holds its label folders, or several.
        background: The same for the background bank.
        recipe: For synthkit's own JAMS outside their dataset, that dataset's `recipe.yaml`.
        overrides: New values for that recipe, by dotted keys.
        desed_labels: Whether to merge and extend Scaper's labels, as DESED does.
        as_float: Whether to write float WAV.
        jobs: The number of worker processes. By default, one for each core.
        overwrite: Whether to replace another replay that the folder holds.
        progress: Whether to show progress bars.

    Returns:
        The number of clips, their duration, and what is worth a warning.

    Raises:
        SynthkitError: If a JAMS file or a source cannot be used, or the folder holds something else.

    Example:
        >>> _ = sk.generate(sk.load_recipe("demo", {"splits": {"train": 2}, "audio.duration": 2}), "data", jobs=1)
        >>> sk.replay("data/annotations", "again", jobs=1).clips
        2
    """
    roots = {"foreground": checked_paths(foreground), "background": checked_paths(background)}
    for root in (*roots["foreground"], *roots["background"]):
        if not root.is_dir():
            raise SynthkitError(f"{root}: no such folder")
    workers, named = Workers(jobs, progress), list(_jams_files(checked_paths(jams)))
    if not named:
        raise SynthkitError("give at least one JAMS file, or a folder of them")
    refuse_clashes(named)
    labels = LabelSettings.model_validate({"clean_up": "desed" if desed_labels else None})
    folder, origins, scenes = checked_path(out).absolute(), dict[Path, Origin](), list[_Scene]()
    for name, path in (paths := dict(named)).items():
        document = read_json(path)
        if plan := stored_plan(path, document):
            file = checked_path(recipe) if recipe else _recipe_beside(path)
            origin = origins[file] = origins.get(file) or Origin(file, overrides or {}, roots)
            origin.check(path, plan, workers, document["sandbox"]["synthkit"]["format_version"])
            samples = plan.duration * plan.sample_rate * plan.channels
            classes = origin.clips(plan.split).classes if plan.array else None
            scene = _Scene(
                name, origin.recipe.output, samples, partial(_render_plan, origin, plan), (), classes
            )
        else:
            scene = _read_scaper(name, path, document, roots, labels)
        scenes.append(replace(scene, output=OutputSettings(bit_depth="float")) if as_float else scene)
    _refuse_unusable_sources(scenes)
    read = list({*paths.values(), *(file for scene in scenes for file, _, _ in scene.excerpts)})
    checksums = dict(zip(read, workers.map("Reading", checksum, read, threads=True), strict=True))
    clips = {}
    for scene in scenes:
        sources = entry_name(*(checksums[file] for file, _, _ in scene.excerpts))
        clips[scene.name] = {"jams": checksums[paths[scene.name]], "sources": sources}
    recipes = [origin.identity() for origin in origins.values()]
    settings = {"desed_labels": desed_labels, "float": as_float, "recipes": recipes, "clips": clips}
    tasks = [Task(scene, scene.files, scene.samples) for scene in scenes]
    work, tables = partial(map, partial(_write, folder)), {_TABLE: STRONG_HEADER}
    listing, inputs = folder / "replay.json", chain(read, *(each.recipe.paths() for each in origins.values()))
    counts = write_listed(listing, settings, tables, tasks, work, overwrite, workers, inputs=inputs)
    changed = {bank for origin in origins.values() for bank in origin.changed_banks()}
    return Replayed(**counts, changed_banks=sorted(changed))


def _jams_files(given: list[Path]) -> Iterator[tuple[str, Path]]:
    """Each with the name of its output. Those in a folder keep their place in it."""
    for path in given:
        if not path.is_dir():
            yield path.stem, path
            continue
        if not (found := jams_files_in(path)):
            raise SynthkitError(f"{path}: holds no .jams files")
        yield from ((splitext(file.relative_to(path).as_posix())[0], file) for file in found)


def _recipe_beside(jams: Path) -> Path:
    for folder in jams.absolute().parents[:3]:
        if (folder / INDEX).is_file():
            return folder / RECIPE
    raise SynthkitError(f"{jams}: is not in its dataset; give that dataset's {RECIPE} as --recipe")


def _read_scaper(
    name: str, path: Path, document: Any, roots: dict[str, list[Path]], labels: LabelSettings
) -> _Scene:
    scene, excerpts = scaper_scene(path, document), []
    if (samples := scene.duration * scene.sr * scene.n_channels) > MOST_SAMPLES:
        raise SynthkitError(
            f"{path}: a clip of {scene.duration:g} s would have over {MOST_SAMPLES:,} samples"
        )
    if cause := why_unwritable("wav", scene.sr, scene.n_channels):
        raise SynthkitError(f"{path}: {cause}")
    for each in scene.placed:
        places = list(scene.places(each, path, roots[each.role]))
        excerpts.append((next(filter(os.path.isfile, places), places[0]), each.source_time, each.role))
    events = events_within(jams_events(path, document), scene.kept[1] - scene.kept[0], cut=True)
    events = [replace(event, label=FolderLabel.of(event.label).label) for event in events]
    render = partial(_render_scaper, scene, [file for file, _, _ in excerpts], events, labels)
    return _Scene(name, OutputSettings(), samples, render, excerpts)


def _refuse_unusable_sources(scenes: list[_Scene]) -> None:
    latest: dict[Path, tuple[Seconds, str]] = {}
    for scene in scenes:
        for file, start, role in scene.excerpts:
            if file not in latest or start >= latest[file][0]:
                latest[file] = start, f"{role} of {scene.name}"
    problems = []
    for file, (start, user) in latest.items():
        try:
            if not os.path.isfile(file):  # noqa: PTH113 - never raises
                raise UnusableAudioError(file, "no such file")
            if start >= audio_info(file).duration:
                raise UnusableAudioError(file, f"ends before {start:g} s, where an excerpt starts")
        except UnusableAudioError as error:
            problems.append(f"{error} ({user})")
    if problems:
        lines = some_of(problems, 12, "\n  ")
        raise SynthkitError(
            f"these sources cannot be used:\n  {lines}\n"
            "If the banks have moved, give --foreground and --background the folders that hold the label folders"
        )


def _render_plan(origin: Origin, plan: Plan) -> tuple[Clip, list[Event], int]:
    clip = origin.clips(plan.split).render(plan)
    return clip, table_events(clip.events), 0


def _render_scaper(
    scene: ScaperScene, files: list[Path], events: list[Event], labels: LabelSettings
) -> tuple[Clip, list[Event], int]:
    clip = cleaned_up(scaper_clip(scene, files).changed(events=events), labels)
    assert clip.plan
    return clip, list(clip.events), clip.plan.unplaced + clip.erased


def _write(folder: Path, scene: _Scene) -> Outcome:
    (clip, events, silent), (audio, text, *directions) = scene.render(), scene.files
    write_audio(folder / audio, clip.audio, clip.sample_rate, scene.output.bit_depth)
    write_whole(folder / text, label_lines(events).encode())
    for table in directions:
        content = direction_table(clip.events, scene.spatial_classes or (), clip.duration, clip.array)
        write_whole(folder / table, content)
    clipped = int(peak(clip.audio) > _FULL_SCALE)
    counts = {"clips": 1, "seconds": clip.duration, "silent_events": silent, "clipped": clipped}
    return {_TABLE: strong_rows(audio, table_events(clip.events))}, counts
