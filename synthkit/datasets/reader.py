"""Reading a generated dataset back."""

import io
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import soundfile
from pydantic import TypeAdapter

from synthkit.clip import Audio, Clip, Event, table_events
from synthkit.datasets.soundscapes import SyntheticClips
from synthkit.errors import SynthkitError, shell_command, unknown
from synthkit.formats.audio import naming_failures, open_audio, read_frames
from synthkit.plan import Plan, Seconds
from synthkit.recipe.schema import AugmentSettings
from synthkit.recipe.split_names import spelled_as_in
from synthkit.runtime.files import checked_path, read_text, taking_apart
from synthkit.spatial import checked_array
from synthkit.store.layout import INDEX, OFFSETS, PLANS, RECIPE, Layout, read_index, refuse_newer
from synthkit.store.stem_files import read_stems

plan_in = TypeAdapter(Plan).validate_python
"""Makes a plan from a line of a table of plans."""


class Dataset:
    """A folder that `generate` wrote. It has `classes`, `scenes`, `splits`, `sample_rate` and `channels`.

    Datasets and plans have `format_version` 2. Earlier versions open too, and a later one is refused. Version 2
    added an event's `calls`, a label's `band`, and a plan's `scene_label` and `stems`.

    `dataset.json` holds the synthkit `version`, `classes`, `scenes`, `counts` for each split, `bank_fingerprints`,
    the `settings` that decide the data, the `summary`, and `complete`. `CREDITS.csv` has the columns `bank`,
    `file`, `author`, `licence`, `source` and `url`.

    Each line of `metadata/SPLIT_plans.jsonl` is a `Plan`, without the events that rendering erased, and with these
    further keys:

    - `id`: the clip's name.
    - `erased`, `gain`: the number of erased events, and the factor that kept the clip from clipping.
    - `labels`: each label's `label`, `onset`, `offset` and `weight`, the event that made the sound (`origin`), and
      which of the mixed clips it came from (`layer`).
    - `recordings`: the class and the independent recording of each labelled event, then of each annotation that
      overlaps one.
    - `scene_label`: the scene of the finished clip. It differs from `scene` if mixup gave a partner more weight.
    - `stems`: with `output.stems`, the names of the clip's stem files.

    Each JAMS file is valid JAMS 0.3.5, and has the plan under `sandbox.synthkit`. Its `scaper` annotation has one
    observation for each background layer and event, before the clip's augmentation. The values have Scaper's keys,
    and also `bank`, `labelled` for an event, and `source_duration` for a background. `source_file` is relative to
    its bank or, for generated noise, to the folder that `to_scaper` writes it in. The `tag_open` annotation has the
    labels of the finished audio, with the mixup weight as `confidence`.

    Stems are named `background0_LABEL.wav`, `foreground0_LABEL.wav` and so on, in the order of the JAMS file. After
    a non-linear step such as clipping, a `residual` stem holds what the step changed. Silence around a stem takes
    no space on a file system with sparse files.

    With `output.clips_per_tar`, `metadata/SPLIT_offsets.tsv` gives each clip's `filename`, its `tar`, and the
    `offset` and `bytes` of its audio. The tar files are `shards/SPLIT/SPLIT-000000.tar` and so on.
    In them, `ID.json` has the plan and the labels, and stems have names such as `ID.foreground0_dog.wav`.

    With `output.parquet`, `metadata/SPLIT_events.parquet` has a row for each event that a clip places. The events
    of a partner that a step mixes in have no row. The columns are:

    - `filename`, `scene`, `gain`, `room`, `rt60`, `drr`: the clip and its room.
    - `own_scene`: the scene that placed the event. After mixup, `scene` may be a partner's.
    - `event`, `pool`, `label`, `labelling`: which event this is. `labelling` is `none` for a distractor.
    - `bank`, `source_file`, `source_time`, `source_duration`: the excerpt.
    - `onset`, `duration`, `pitch`, `stretch`, `fade_in`, `fade_out`, `position`: how it was placed, before the
      clip's steps.
    - `level`, `level_by`: its SNR in dB, or its loudness in LUFS if `level_by` is `absolute`.
    - `event_steps`, `clip_steps`: the transforms and what they drew, as JSON.
    - `labels`: its labels in the finished audio, as a list of `label`, `onset`, `offset` and `weight`.

    Args:
        folder: The dataset's folder.

    Raises:
        SynthkitError: If the folder holds no dataset, or one that is unfinished or damaged.

    Example:
        >>> _ = sk.generate(sk.load_recipe("demo", {"splits": {"train": 2}, "audio.duration": 4}), "out", jobs=1)
        >>> [clip.duration for clip in sk.Dataset("out").split("train")]
        [4.0, 4.0]
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = checked_path(folder).absolute()
        self.recipe_path = self.folder / RECIPE
        index = read_index(self.folder)
        if not index.get("complete"):
            command = shell_command("synthkit", "generate", self.recipe_path, "-o", folder)
            raise SynthkitError(
                f"{folder} is incomplete; to finish it, run the original command again, or: {command}"
            )
        with taking_apart(self.folder / INDEX, "a whole index"):
            self.classes: list[str] = index["classes"]
            self.scenes: list[str] = index["scenes"]
            self.splits: dict[str, int] = index["counts"]
            self.originals: dict[str, int] = index["settings"]["splits"]
            """The counts without augmented copies."""
            self.sample_rate: int = index["sample_rate"]
            self.channels: int = index["channels"]
            # Not validated, since the steps may be the user's own, and need not be importable here.
            self.augment = AugmentSettings.model_construct(**index["settings"].get("augment", {}))
            self.has_stems: bool = index["settings"]["output"]["stems"]
            self.layout = Layout.of_dataset(self.folder, index)
            array = index["settings"]["audio"].get("array")
            self.array = checked_array(array) if array else None

    def split(self, name: str, *, stems: bool = False) -> "StoredClips":
        """The clips of one split, as a `ClipSource` that reads each from disk when it is asked for.

        With `stems`, each clip also has the stems that `output.stems` wrote.
        """
        if stems and not self.has_stems:
            raise SynthkitError(f"{self.folder} has no stems; generate it with --set output.stems=true")
        if (name := spelled_as_in(self.splits, name)) not in self.splits:
            raise SynthkitError(f"{self.folder}: {unknown('split', name, self.splits)}")
        return StoredClips(self, name, stems)


class StoredLabels(NamedTuple):
    """What is known about a clip without reading its audio."""

    id: str
    duration: Seconds
    scene: str
    events: Sequence[Event]

    @property
    def classes(self) -> list[str]:
        """Those that can be heard."""
        return sorted({event.label for event in table_events(self.events)})


class StoredClips(SyntheticClips):
    """One split of a dataset, with every label instance and its mixup weight."""

    def __init__(self, dataset: Dataset, split: str, stems: bool = False) -> None:
        self._stems = stems
        self.classes, self.scenes, self.split = dataset.classes, dataset.scenes, split
        self.sample_rate, self.channels = dataset.sample_rate, dataset.channels
        self.bit_depth, self.array = dataset.layout.bit_depth, dataset.array
        self.augmented = dataset.augment.covers(split)
        self._layout, self._table = dataset.layout, dataset.layout.table(split, PLANS)
        count = dataset.splits[split]
        self._copies = count // dataset.originals[split] - 1 if count else 0
        self._line_starts = array("Q", [0])
        if count and self._table.is_file():
            with self._table.open("rb") as lines:
                self._line_starts.extend(accumulate(map(len, lines)))
        if len(self) != count:
            raise SynthkitError(f"{self._table}: lists {len(self)} clips, and the dataset has {count}")
        self._places = array("Q")
        """The offset and the size of each clip's audio in its tar."""
        if self._layout.clips_per_tar and len(self):
            self._read_places(self._layout.table(split, OFFSETS))

    def _read_places(self, table: Path) -> None:
        try:
            with table.open("rb") as lines:
                for line in islice(lines, 1, None):
                    self._places.extend(map(int, line.split(b"\t")[2:]))
        except (OSError, ValueError) as error:
            raise SynthkitError(f"{table}: missing or damaged: {error}") from None
        if len(self._places) != 2 * len(self):
            raise SynthkitError(f"{table}: does not list the {len(self)} clips that the dataset has")

    def __len__(self) -> int:
        return len(self._line_starts) - 1

    def _record(self, index: int) -> Any:
        index = self.checked(index)
        with self._table.open("rb") as lines:
            lines.seek(self._line_starts[index])
            try:
                record = orjson.loads(lines.readline())
            except orjson.JSONDecodeError as error:
                raise SynthkitError(f"{self._table}:{index + 1}: damaged: {error.msg}") from None
        refuse_newer(f"{self._table}:{index + 1}", record.get("format_version"))
        return record

    def plan(self, index: int) -> Plan:
        return plan_in(self._record(index))

    def _placed_recordings(self, index: int) -> list[tuple[str, str]]:
        return [(label, recording) for label, recording in self._record(index)["recordings"]]

    def labels(self) -> Iterator[StoredLabels]:
        """Of every clip, in order."""
        table = self._layout.table(self.split, "_durations.tsv")
        with taking_apart(table, "a table of durations"):
            durations = dict(line.split("\t") for line in read_text(table).splitlines())
        for index in range(len(self)):
            record = self._record(index)
            with taking_apart(table, "a complete table of durations"):
                duration = float(durations[f"{record['id']}.{self._layout.audio_format}"])
            events = [Event(**label) for label in record["labels"]]
            scene = record.get("scene_label") or self.scene_plan(plan_in(record)).scene  # in format 1
            yield StoredLabels(record["id"], duration, scene, events)

    def audio_file(self, index: int) -> Path | None:
        """None if the clips are in tars."""
        return None if self._places else self._layout.audio(self.split, index)

    def encoded_audio(self, index: int) -> bytes:
        """The audio file of a clip that is in a tar."""
        path, (offset, size) = self._layout.tar(self.split, index), self._places[2 * index : 2 * index + 2]
        with naming_failures(path), path.open("rb") as tar:
            tar.seek(offset)
            if len(encoded := tar.read(size)) < size:
                raise SynthkitError(f"{path}: truncated: it ends before clip {index} does")
        return encoded

    def _audio(self, index: int) -> tuple[Audio, int]:
        if path := self.audio_file(index):
            with open_audio(path) as file:
                return read_frames(file, 0, file.frames), file.samplerate
        encoded = io.BytesIO(self.encoded_audio(index))
        with naming_failures(self._layout.tar(self.split, index)), soundfile.SoundFile(encoded) as file:
            return read_frames(file, 0, file.frames), file.samplerate

    def clip(self, index: int, epoch: int = 0) -> Clip:
        record, (audio, rate) = self._record(index), self._audio(self.checked(index))
        plan, events = plan_in(record), [Event(**label) for label in record["labels"]]
        scene, gain, erased = self.scene_plan(plan).scene, record["gain"], record["erased"]
        clip = Clip(
            audio,
            rate,
            events,
            scene,
            steps=plan.steps,
            gain=gain,
            erased=erased,
            plan=plan,
            array=plan.array,
        )
        if not self._stems:
            return clip
        end = sum(self._places[2 * plan.index : 2 * plan.index + 2])
        return clip.changed(stems=read_stems(self._layout, self.split, plan.index, record, self.classes, end))
