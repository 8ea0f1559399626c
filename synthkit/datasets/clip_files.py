"""Writing clips as files or into a tar, and making their rows of the split's tables."""

import io
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import orjson

from synthkit.clip import Audio, Clip, Event, table_events
from synthkit.datasets.layout import FORMAT_VERSION, OFFSETS, PLANS, Layout, stem_name
from synthkit.formats.audio import encoded_audio, write_audio
from synthkit.formats.files import write_whole, writing
from synthkit.formats.jams import jams_bytes
from synthkit.formats.labels import label_lines, strong_rows, tsv_row, weak_row
from synthkit.plan import Plan

Rows = dict[str, bytes]
"""By the ending of their table's name."""
Recordings = list[tuple[str, str]]


def write_clips(
    clips: Iterable[Clip], recordings_in: Callable[[Plan], Recordings], layout: Layout, stems: bool
) -> Iterator[tuple[Clip, Rows]]:
    """Files that are there are left untouched. The clips come back with their rows, and without their sound.

    The labels are written last, in one go, since each rendering pushes their code out of the CPU's cache.
    """
    for clip in [_write_sound(clip, layout, stems) for clip in clips]:
        plan = clip.plan
        assert plan
        record, events = _record(clip, plan, recordings_in(plan)), table_events(clip.events)
        for suffix, content in ((".txt", label_lines(events).encode()), (".jams", jams_bytes(clip, record))):
            if not (path := layout.annotation(plan.split, plan.index, suffix)).exists():
                write_whole(path, content)
        yield clip, _rows(f"{plan.id}.{layout.audio_format}", clip, events, record)


def _write_sound(clip: Clip, layout: Layout, stems: bool) -> Clip:
    """The mix comes after its stems, so that one look tells. If they were deleted, it is written again too."""
    assert clip.plan
    place = clip.plan.split, clip.plan.index
    path = layout.audio(*place)
    if stems and not layout.stems(*place).exists():
        path.unlink(missing_ok=True)
    if not path.exists():
        if stems:
            _write_stems(clip, layout.stems(*place))
        write_audio(path, clip.audio, clip.sample_rate, layout.bit_depth)
    return clip.changed(audio=np.empty((0, clip.samples), np.float32), stems=())


def _write_stems(clip: Clip, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, audio in _named_stems(clip):
        write_audio(folder / name, audio, clip.sample_rate, "float", sparse=True)


def write_tar(
    clips: Iterable[Clip],
    recordings_in: Callable[[Plan], Recordings],
    layout: Layout,
    stems: bool,
    path: Path,
) -> Iterator[tuple[Clip, Rows]]:
    """A WebDataset shard: a clip's members follow each other, and their names agree up to the first dot."""
    with writing(path) as file, tarfile.open(fileobj=file, mode="w") as tar:

        def add(name: str, content: bytes) -> None:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

        for clip in clips:
            plan = clip.plan
            assert plan
            record, events = _record(clip, plan, recordings_in(plan)), table_events(clip.events)
            name = f"{plan.id}.{layout.audio_format}"
            rows = _rows(name, clip, events, record)
            audio = encoded_audio(clip.audio, clip.sample_rate, layout.audio_format, layout.bit_depth)
            add(name, audio)
            offset = file.tell() - len(audio) - -len(audio) % tarfile.BLOCKSIZE
            add(f"{plan.id}.txt", label_lines(events).encode())
            add(f"{plan.id}.json", rows[PLANS])
            add(f"{plan.id}.jams", jams_bytes(clip, record))
            for stem, alone in _named_stems(clip) if stems else ():
                add(f"{plan.id}.{stem}", encoded_audio(alone, clip.sample_rate, "wav", "float"))
            yield clip, rows | {OFFSETS: f"{name}\t{path.name}\t{offset}\t{len(audio)}\n".encode()}


def _named_stems(clip: Clip) -> Iterator[tuple[str, Audio]]:
    numbers: Counter[str] = Counter()
    for stem in clip.stems:
        yield stem_name(stem, numbers[stem.role]), stem.padded(clip.samples)
        numbers[stem.role] += 1


def _rows(name: str, clip: Clip, events: list[Event], record: bytes) -> Rows:
    return {
        ".tsv": strong_rows(name, events).encode(),
        "_weak.tsv": weak_row(name, sorted({event.label for event in events})).encode(),
        "_durations.tsv": tsv_row(name, clip.duration).encode(),
        "_scenes.tsv": tsv_row(name, clip.scene).encode(),
        PLANS: record + b"\n",
    }


def _record(clip: Clip, plan: Plan, recordings: Recordings) -> bytes:
    """The plan, and what rendering it gave, as JSON."""
    record = {
        "format_version": FORMAT_VERSION,
        "id": plan.id,
        **{name: getattr(plan, name) for name in plan.__slots__},
        "gain": clip.gain,
        "erased": clip.erased,
        "labels": clip.events,
        "recordings": recordings,
    }
    return orjson.dumps(record)
