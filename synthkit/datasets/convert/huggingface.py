"""An audio folder for Hugging Face `datasets`, with a dataset card."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import orjson

from synthkit.datasets.convert.base import Conversion, filled_splits, place_audio, renamed
from synthkit.datasets.reader import Dataset, StoredLabels
from synthkit.recipe.split_names import VALIDATE, VALIDATION
from synthkit.runtime.extras import require_extra
from synthkit.runtime.files import read_text, writing
from synthkit.store.index import CREDIT_COLUMNS
from synthkit.store.layout import CREDITS, read_index
from synthkit.store.listed_output import Outcome, Task

_FILES_PER_FOLDER = 9000
"""The Hub takes up to 10,000."""
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#!~$]")


def plan(data: Dataset, folder: Path) -> Conversion:
    require_extra("parquet", "pyarrow", "converting for Hugging Face")
    splits = list(filled_splits(data))
    names = renamed("splits", (clips.split for clips in splits), partial(_split_name, data))
    job = Conversion(notes=[f"The split {old!r} is now {new!r}." for old, new in names.items() if old != new])
    for clips in splits:
        own, labels, files = f"data/{names[clips.split]}", list(clips.labels()), []
        for index, clip in enumerate(labels):
            part = f"{index // _FILES_PER_FOLDER:04d}/" * (len(labels) > _FILES_PER_FOLDER)
            files.append(name := f"{part}{clip.id}.{data.layout.audio_format}")
            job.tasks.append(
                Task(partial(place_audio, clips, index, folder / own / name), [f"{own}/{name}"], 0)
            )
        table = f"{own}/metadata.parquet"
        job.tasks.append(Task(partial(_write_metadata, folder / table, files, labels), [table], 0))
        job.splits[names[clips.split]] = len(labels)
    credits = read_text(data.folder / CREDITS)
    job.tables = {"README.md": "\n".join(_card(data, job.splits, credits)), CREDITS: "\N{BOM}" + credits}
    return job


def _split_name(data: Dataset, split: str) -> str:
    """`datasets` takes only words joined by dots, and keeps `all` for itself."""
    if split == VALIDATE and VALIDATION not in data.splits:
        return VALIDATION
    return re.sub(r"-|\.(?!\w)", "_", split) + "_clips" * (split.lower() == "all")


def _write_metadata(path: Path, files: Sequence[str], clips: Sequence[StoredLabels]) -> Outcome:
    """Parquet states its types. In JSON, a split with no event would have other columns than the rest."""
    import pyarrow as arrow
    from pyarrow.parquet import write_table

    text, number = arrow.string(), arrow.float64()
    event = {"label": text, "onset": number, "offset": number, "weight": number}
    events = [[{key: getattr(each, key) for key in event} for each in clip.events] for clip in clips]
    columns = {
        "file_name": arrow.array(files, text),
        "id": arrow.array([clip.id for clip in clips], text),
        "duration": arrow.array([clip.duration for clip in clips], number),
        "scene": arrow.array([clip.scene for clip in clips], text),
        "labels": arrow.array([clip.classes for clip in clips], arrow.list_(text)),
        "events": arrow.array(events, arrow.list_(arrow.struct(event))),
    }
    with writing(path) as file:
        write_table(arrow.table(columns), file, row_group_size=_FILES_PER_FOLDER)
    return {}, {}


def _card(data: Dataset, splits: dict[str, int], credits: str) -> Iterator[str]:
    index = read_index(data.folder)
    patterns = [{"split": split, "path": f"data/{split}/**"} for split in splits]
    about = {
        "license": "other",
        "task_categories": ["audio-classification"],
        "tags": ["audio", "sound-event-detection", "synthetic", "synthkit"],
        "configs": [{"config_name": "default", "data_files": patterns}],
    }
    yield from ("---", *(f"{key}: {orjson.dumps(value).decode()}" for key, value in about.items()), "---")
    yield "\n# Synthetic soundscapes for sound event detection\n"
    yield (
        f"{index['summary']['hours']:.2f} hours at {data.sample_rate:,} Hz, in {data.channels} channel(s), "
        f"mixed by synthkit {index['version']}. Scores on synthetic mixtures are higher than on real recordings.\n"
    )
    yield _table(("Split", "Clips"), splits.items())
    yield _table(("Class", "Events"), index["summary"]["events"].items())
    yield (
        "Each row has the `audio`, its `id`, `duration` and `scene`, the `labels` that sound in it, and its `events`. "
        "An event has a `label`, an `onset` and an `offset` in seconds, and a `weight`, which is below 1 after mixup.\n"
    )
    yield "## Credits\n"
    rows = [
        tuple(row.get(key) or "" for key in CREDIT_COLUMNS) for row in csv.DictReader(io.StringIO(credits))
    ]
    yield f"The clips hold parts of {len(rows):,} recordings, whose licences apply. {CREDITS} lists each file.\n"
    if unknown := sum(not licence for _, licence, *_ in rows):
        yield f"No licence is on record for {unknown:,} of them.\n"
    if named := sorted(filter(any, set(rows))):
        yield _table(("Author", "Licence", "Source", "URL"), named)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown, where a name stays plain text."""
    cells = ([_MARKDOWN.sub(r"\\\g<0>", " ".join(str(cell).split())) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *cells))
