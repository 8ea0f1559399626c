"""A generated dataset in the form that another tool loads."""

from dataclasses import dataclass
from functools import partial
from operator import call
from pathlib import Path
from typing import Literal

import orjson

from synthkit.banks.cache import entry_name
from synthkit.datasets.convert import desed_task, huggingface, lhotse
from synthkit.datasets.reader import Dataset
from synthkit.errors import SynthkitError, unknown
from synthkit.runtime.files import checked_path
from synthkit.runtime.workers import Workers
from synthkit.store.layout import read_index
from synthkit.store.listed_output import write_listed

Tool = Literal["huggingface", "lhotse", "desed-task"]
_TOOLS = {"huggingface": huggingface.plan, "lhotse": lhotse.plan, "desed-task": desed_task.plan}


@dataclass(frozen=True)
class Converted:
    """What `convert` wrote."""

    splits: dict[str, int]
    """The number of clips in each split, under the name that the split now has."""
    copied: int
    """How many audio files had to be written again. The others take no more space."""
    notes: list[str]
    """What differs from the dataset, or what the tool will not do as you may expect."""


def convert(
    dataset: str | Path,
    out: str | Path,
    *,
    to: Tool,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Converted:
    """Write a dataset in the form that another tool loads. Audio is not copied where that can be avoided.

    The labels come from the dataset's plans. Audio is copied only out of tars, to another file system, or to
    change its rate or format. A hard link stays if you delete the dataset, but lhotse's manifests point into it.

    - For Hugging Face, a row has `audio`, `id`, `duration`, `scene`, `labels` and `events`. An event has a `label`,
      an `onset`, an `offset` and a `weight`.
    - For lhotse, the files are `cuts_SPLIT.jsonl`, `recordings_SPLIT.jsonl` and `supervisions_SPLIT.jsonl`. A
      supervision has the class as its `text`, and the custom fields `label` and `weight`. A cut has its `scene`.
    - For DESED_task, the audio is in `audio/SPLIT/`. A class that its tables would misread, such as `7` or
      `Speech, child`, is renamed. In `SPLIT_with_negatives.tsv`, a clip with no event has a label of no length.

    Args:
        dataset: A folder that `generate` wrote.
        out: The folder to write.
        to: "huggingface" for the `datasets` library, "lhotse", or "desed-task" for DCASE's baseline system.
        jobs: The number of worker processes. By default, one for each core.
        overwrite: Whether to replace another conversion that the folder holds.
        progress: Whether to show a progress bar.

    Returns:
        The number of clips in each split, how many were copied, and notes on what changed.

    Raises:
        SynthkitError: If the tool is unknown, the dataset is damaged, or the folder holds something else.

    Example:
        >>> _ = sk.generate(sk.load_recipe("demo", {"splits": {"validate": 2}, "audio.duration": 2}), "data", jobs=1)
        >>> sk.convert("data", "hub", to="huggingface", jobs=1).splits
        {'validation': 2}
    """
    if not isinstance(to, str) or to not in _TOOLS:
        raise SynthkitError(unknown("tool", to, _TOOLS))
    data, folder, workers = Dataset(dataset), checked_path(out).absolute(), Workers(jobs, progress)
    job = _TOOLS[to](data, folder)
    if data.array:
        job.notes.append("The events' directions were left out. They are in the dataset's direction tables.")
    settings = {"to": to, "dataset": entry_name(orjson.dumps(read_index(data.folder)))} | job.settings
    work, listing = partial(map, call), folder / "convert.json"
    counts = write_listed(
        listing, settings, job.tables, job.tasks, work, overwrite, workers, inputs=[data.folder]
    )
    return Converted(job.splits, counts.get("copied", 0), job.notes)
