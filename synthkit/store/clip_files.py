"""Writing clips as files or into a tar, and making their rows of the split's tables."""

import io
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import orjson

from synthkit.clip import Clip, table_events
from synthkit.formats.audio import encoded_audio, write_audio, write_stem
from synthkit.formats.directions import direction_table
from synthkit.formats.jams import jams_bytes
from synthkit.formats.labels.writing import label_lines, strong_rows, tsv_row, weak_row
from synthkit.plan import Plan
from synthkit.runtime.files import write_whole, writing
from synthkit.store.layout import FORMAT_VERSION, OFFSETS, PLANS, Layout, stem_names

Rows = dict[str, bytes]
"""By the ending of their table's name."""


def write_clips(
    clips: Iterable[Clip],
    recordings_in: Callable[[Plan], list[tuple[str, str]]],
    layout: Layout,
    stems: bool,
    files: list[Path] | None = None,
) -> list[tuple[Clip, Rows]]:
    """Each file's path is added to `files`. The clips come back with their rows, and without their sound.

    The labels are written last, in one go, since each rendering pushes their code out of the CPU's cache.
    """
    files, rendered, written = [] if files is None else files, [], []
    for clip in clips:
        plan, names = clip.plan, None
        assert plan
        if stems:
            (folder := layout.stems(plan.split, plan.index)).mkdir(parents=True, exist_ok=True)
            names = write_stems(clip, folder)
            files += (folder / name for name in names)
        files.append(path := layout.audio(plan.split, plan.index))
        write_audio(path, clip.audio, clip.sample_rate, layout.bit_depth)
        rendered.append((plan, _without_sound(clip), names))
    for plan, clip, names in rendered:
        text, jams, rows = label_files(clip, plan, layout, recordings_in(plan), names)
        for suffix, content in (".txt", text), (".jams", jams):
            write_whole(path := layout.annotation(plan.split, plan.index, suffix), content)
            files.append(path)
        if (classes := layout.spatial_classes) is not None:
            files.append(path := layout.directions(plan.split, plan.index))
            write_whole(path, direction_table(clip.events, classes, clip.duration, plan.array))
        written.append((clip, rows))
    return written


def write_stems(clip: Clip, folder: Path) -> list[str]:
    """Returns the names of their files."""
    for name, stem in zip(names := stem_names(clip.stems), clip.stems, strict=True):
        write_stem(folder / name, stem, clip.samples, clip.sample_rate)
    return names


def _without_sound(clip: Clip) -> Clip:
    return clip.changed(audio=np.empty((0, clip.samples), np.float32), stems=())


def write_tar(
    clips: Iterable[Clip],
    recordings_in: Callable[[Plan], list[tuple[str, str]]],
    layout: Layout,
    stems: bool,
    path: Path,
) -> list[tuple[Clip, Rows]]:
    """A WebDataset shard: a clip's members follow each other, and their names agree up to the first dot."""
    written = []
    with writing(path) as file, tarfile.open(fileobj=file, mode="w") as tar:

        def add(name: str, content: bytes) -> None:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

        for clip in clips:
            plan, names = clip.plan, stem_names(clip.stems) if stems else None
            assert plan
            text, jams, rows = label_files(clip, plan, layout, recordings_in(plan), names)
            audio = encoded_audio(clip.audio, clip.sample_rate, layout.audio_format, layout.bit_depth)
            add(name := f"{plan.id}.{layout.audio_format}", audio)
            offset = file.tell() - len(audio) - -len(audio) % tarfile.BLOCKSIZE
            add(f"{plan.id}.txt", text)
            add(f"{plan.id}.json", rows[PLANS])
            add(f"{plan.id}.jams", jams)
            if (classes := layout.spatial_classes) is not None:
                add(f"{plan.id}.csv", direction_table(clip.events, classes, clip.duration, plan.array))
            for ending, stem in zip(names or (), clip.stems, strict=False):
                alone = stem.padded(clip.samples)
                add(f"{plan.id}.{ending}", encoded_audio(alone, clip.sample_rate, "wav", "float"))
            rows[OFFSETS] = f"{name}\t{path.name}\t{offset}\t{len(audio)}\n".encode()
            written.append((_without_sound(clip), rows))
    return written


def label_files(
    clip: Clip, plan: Plan, layout: Layout, recordings: list[tuple[str, str]], stems: list[str] | None
) -> tuple[bytes, bytes, Rows]:
    """A clip's label file, its JAMS and its rows. Its record is the plan, and what rendering that gave."""
    record = {
        "format_version": FORMAT_VERSION,
        "id": plan.id,
        **{name: getattr(plan, name) for name in plan.__slots__ if name != "array" or plan.array},
        "gain": clip.gain,
        "erased": clip.erased,
        "labels": [event.to_data() for event in clip.events],
        "recordings": recordings,
        "scene_label": clip.scene,
        **({} if stems is None else {"stems": stems}),
    }
    name, events, line = f"{plan.id}.{layout.audio_format}", table_events(clip.events), orjson.dumps(record)
    rows = {
        ".tsv": strong_rows(name, events).encode(),
        "_weak.tsv": weak_row(name, sorted({event.label for event in events})).encode(),
        "_durations.tsv": tsv_row(name, clip.duration).encode(),
        "_scenes.tsv": tsv_row(name, clip.scene).encode(),
        PLANS: line + b"\n",
    }
    return label_lines(events).encode(), jams_bytes(clip, line), rows
