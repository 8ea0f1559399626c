"""Writing clips as files or into a tar, and making their rows of the split's tables."""

import io
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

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


def write_clip(clip: Clip, recordings: Recordings, layout: Layout, stems: bool) -> Rows:
    """A clip whose files are all there is left untouched. Its audio comes last, so that one look tells."""
    plan = clip.plan
    assert plan
    place, record = (plan.split, plan.index), _record(clip, plan, recordings)
    events, path = table_events(clip.events), layout.audio(*place)
    text, jams = layout.annotation(*place, ".txt"), layout.annotation(*place, ".jams")
    if not (path.exists() and text.exists() and jams.exists()):
        if stems:
            write_stems(clip, layout.stems(*place))
        write_whole(text, label_lines(events).encode())
        write_whole(jams, jams_bytes(clip, record))
        write_audio(path, clip.audio, clip.sample_rate, layout.bit_depth)
    return _rows(path.name, clip, events, record)


def write_stems(clip: Clip, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, audio in _named_stems(clip):
        write_audio(folder / name, audio, clip.sample_rate, "float", sparse=True)


@contextmanager
def tar_writer(path: Path, layout: Layout, stems: bool) -> Iterator[Callable[[Clip, Recordings], Rows]]:
    """A WebDataset shard: a clip's members follow each other, and their names agree up to the first dot."""
    with writing(path) as file, tarfile.open(fileobj=file, mode="w") as tar:

        def add(name: str, content: bytes) -> None:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

        def write(clip: Clip, recordings: Recordings) -> Rows:
            plan = clip.plan
            assert plan
            record, events = _record(clip, plan, recordings), table_events(clip.events)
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
            return rows | {OFFSETS: f"{name}\t{path.name}\t{offset}\t{len(audio)}\n".encode()}

        yield write


def _named_stems(clip: Clip) -> Iterator[tuple[str, Audio]]:
    numbers: Counter[str] = Counter()
    for stem in clip.stems:
        yield stem_name(stem, numbers[stem.role]), stem.padded(clip.samples)
        numbers[stem.role] += 1


def _rows(name: str, clip: Clip, events: list[Event], record: bytes) -> Rows:
    assert clip.plan
    return {
        ".tsv": strong_rows(name, events).encode(),
        "_weak.tsv": weak_row(name, sorted({event.label for event in events})).encode(),
        "_durations.tsv": tsv_row(name, clip.duration).encode(),
        "_scenes.tsv": tsv_row(name, clip.plan.scene).encode(),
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
