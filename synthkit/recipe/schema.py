"""The recipe as a whole."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML

from synthkit.augment import Compose
from synthkit.augment.base import Steps
from synthkit.augment.chain import Chain
from synthkit.banks.settings import BankSettings, BankUse, Selection
from synthkit.clip import MOST_SAMPLES
from synthkit.distributions import fixed
from synthkit.errors import Key, SettingError, SynthkitError, nearest, unknown
from synthkit.formats.audio import AudioFormat, BitDepth, why_unwritable
from synthkit.recipe.benchmark import BenchmarkSettings
from synthkit.recipe.document import overridden, place_of, replaced
from synthkit.recipe.labels import LabelSettings
from synthkit.recipe.recordings import ArraySetting, RecordingsSettings
from synthkit.recipe.scenes import ClipDuration, Scene
from synthkit.recipe.split_names import respelled
from synthkit.recipe.training import TrainSettings
from synthkit.settings import (
    ALL_MISTAKES,
    REMOVED,
    REQUIRED,
    BadKeyError,
    Name,
    OneOrMore,
    Settings,
    mistakes_in,
)
from synthkit.spatial import channels_of, checked_array

MOST_CLIPS = 100_000_000
_MISTAKES_SHOWN = 20
_DEFAULT_SPLITS = {"train": 600, "validate": 200, "test": 200}
_SPLIT_NAME = re.compile(r"\w[\w.-]{0,63}")
_TABLE_SUFFIXES = ("_weak", "_durations", "_scenes", "_offsets")


class AudioSettings(Settings):
    """The sample rate, length and channels of the clips."""

    sample_rate: Annotated[int, Field(ge=4000, le=384_000)] = 44100
    """The sample rate of the clips in hertz. Sources are resampled to it."""
    duration: ClipDuration = fixed(10)
    """The length of each clip in seconds. A clip may have at most 10⁹ samples over all its channels."""
    channels: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of channels. An `array` sets it. Without a room or an array, an event is the same in every
    channel, and generated noise is independent between channels. A recorded background keeps its channels if it has
    exactly this many, and is otherwise mixed down."""
    array: ArraySetting | None = None
    """Makes spatial audio, with direction labels: `foa` (first-order ambisonics, ACN and SN3D), `tetra` (DCASE's
    four microphones), `stereo` (DCASE 2025's W + Y and W - Y), `binaural` (which needs measured responses), or
    omnidirectional microphones as a list of `[x, y, z]` in metres: ahead, to the left and up."""

    @model_validator(mode="before")
    @classmethod
    def _has_its_arrays_channels(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("channels", REMOVED) == REMOVED:
            with suppress(SynthkitError):  # there is no array, or its own validator reports it
                return {**data, "channels": channels_of(checked_array(data.get("array")))}
        return data

    @model_validator(mode="after")
    def _channels_agree(self) -> Self:
        if self.array and (own := channels_of(self.array)) != self.channels:
            raise BadKeyError(
                "channels", f"the array has {own} channels, not {self.channels}; leave this key out"
            )
        return self


class AugmentSettings(Settings):
    """Transforms that are applied to each clip after it is mixed."""

    splits: OneOrMore[Name] | None = None
    """The splits that are augmented. By default, `train`."""
    copies: Annotated[int, Field(ge=0, le=1000)] = 0
    """The number of augmented copies that follow each original clip. With 0, the clip itself is augmented and the
    original is not kept."""
    steps: Steps = ()
    """The transforms, in the order in which they are applied."""

    @cached_property
    def chain(self) -> Chain:
        return Chain(Compose(steps=self.steps))

    def covers(self, split: str) -> bool:
        return bool(self.steps) and split in (("train",) if self.splits is None else self.splits)


class OutputSettings(Settings):
    """The files that `generate` writes."""

    format: AudioFormat = "wav"
    """The format of the audio files. FLAC holds up to 8 channels. Above 65,535 Hz, its sample rate must be a
    multiple of 10."""
    bit_depth: BitDepth = 16
    """The number of bits in a sample. `float` is 32-bit floating point, which only WAV can hold."""
    stems: bool = False
    """Whether to write each event and background layer as a separate float WAV file too. These stems have the
    clip's full length, and add up to the mix."""
    clips_per_tar: Annotated[int, Field(ge=1, le=20_000)] | None = None
    """Write WebDataset tar files with this many clips each, instead of single files. A dataset may have up to
    1,000,000 of them."""
    parquet: bool = False
    """Whether to write a Parquet table too, with one row for each event and its parameters. This needs the
    `parquet` extra."""


class Recipe(Settings):
    """All the settings of a dataset, and of the detector that is trained on it.

    In Python, `load_recipe` returns a recipe as an immutable object, which has one attribute for each key.

    Example:
        >>> recipe = sk.load_recipe("demo").with_overrides({"audio.sample_rate": 8000})
        >>> recipe.audio.sample_rate
        8000
    """

    name: Name = "recipe"
    """The title of the preview and of the reports. By default, the file's name."""
    seed: int = 0
    """The random seed. Another seed gives other clips, but each source stays in its split."""
    audio: AudioSettings = Field(default_factory=AudioSettings)
    """The sample rate, length and channels of the clips."""
    splits: Annotated[dict[Name, Annotated[int, Field(ge=0, le=10**9)]], Field(min_length=1)] = Field(
        default_factory=lambda: dict(_DEFAULT_SPLITS)
    )
    """The number of clips in each split. You choose the names, and `validation` is another name for `validate`. A
    dataset or a training may have up to 100,000,000 clips in all."""
    banks: dict[Name, BankSettings] = Field(default_factory=dict)
    """The collections of source recordings, each under a name of your choice."""
    scenes: dict[Name, Scene] = Field(default_factory=dict)
    """The kinds of clip. The name of a scene is the scene label of its clips."""
    labels: LabelSettings = Field(default_factory=LabelSettings)
    """How the labels of a clip are made from its events."""
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    """Transforms that are applied to each clip after it is mixed."""
    output: OutputSettings = Field(default_factory=OutputSettings)
    """The files that `generate` writes."""
    recordings: dict[Name, RecordingsSettings] = Field(default_factory=dict)
    """Your own labelled recordings, for training or scoring."""
    train: TrainSettings = Field(default_factory=TrainSettings)
    """How the detector is trained."""
    benchmark: BenchmarkSettings | None = None
    """The conditions that `synthkit benchmark` compares."""

    _document: Any = PrivateAttr(None)
    _origin: str = PrivateAttr("recipe")
    _files: tuple[Path, ...] = PrivateAttr(())

    @classmethod
    def from_document(
        cls,
        document: Any,
        origin: str,
        overrides: Mapping[str, Any] | None = None,
        files: Iterable[Path] = (),
    ) -> Self:
        """Validate plain data. Every mistake is reported with its place, or else with `origin`."""
        written_banks = document.get("banks")
        for key, value in (overrides or {}).items():
            if key.startswith("splits.") and "splits" not in document:
                document = overridden(document, "splits", _DEFAULT_SPLITS)
            document = overridden(document, key, value)
        try:
            recipe = cls.model_validate(document, context=ALL_MISTAKES)
        except ValidationError as error:
            found = islice(mistakes_in(error.errors(include_url=False)), _MISTAKES_SHOWN + 1)
            lines = [_located(document, origin, *mistake) for mistake in found]
            lines[_MISTAKES_SHOWN:] = ["and more"] * (len(lines) > _MISTAKES_SHOWN)
            raise SynthkitError("\n".join(dict.fromkeys(lines))) from None
        recipe._document, recipe._origin, recipe._files = document, origin, tuple(files)
        if overrides and isinstance(written_banks, dict):
            # A slip in a bank's name would add a bank, and leave the intended one as it was.
            used = {use.selection.bank for use in recipe.uses()}
            for name in sorted(recipe.banks.keys() - written_banks.keys() - used):
                if nearest(name, written_banks):
                    cause = unknown("bank", name, written_banks)
                    raise SynthkitError(_located(document, origin, ("banks", name), cause))
        return recipe

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with new values at dotted keys such as `splits.train`. Raises `SynthkitError` for a bad one."""
        return self.from_document(self._present_document(), self._origin, overrides, self._files)

    def refuse_mistakes(self) -> None:
        """Before all its clips are written or trained on.

        Raises `SynthkitError` for too many of them, and for a bad value from `model_copy`, which checks none.
        """
        if self._document and (document := self._present_document()) is not self._document:
            self.from_document(document, self._origin)
        if (clips := sum(map(self.clips_in, self.splits))) > MOST_CLIPS:
            cause = (
                f"a dataset may have at most {MOST_CLIPS:,} clips, and this one has {clips:,}; "
                "write several with other seeds. Training needs fewer, since each pass draws new clips"
            )
            with self.locating_errors():
                raise SettingError(("splits", max(self.splits, key=self.clips_in)), cause)

    def _present_document(self) -> Any:
        """The document as it was written, but for the keys whose values a copy or an assignment has changed."""
        try:
            document, written = self._document, self.model_validate(self._document)
        except ValidationError:  # there is none, since the recipe was built in Python
            return dict(self)
        then, now = written.to_data(), self.to_data()
        for key, value in self:
            # Data lacks a step's Python function, and values do not compare the order of their keys.
            if value != getattr(written, key) or json.dumps(then.get(key)) != json.dumps(now.get(key)):
                document = replaced(document, key, value)
        return document

    @property
    def files(self) -> tuple[Path, ...]:
        """The file that the recipe was read from, and those that it extends."""
        return self._files

    def paths(self) -> Iterator[Path]:
        """Every file and folder that the recipe names."""
        return _paths_in(self)

    def __eq__(self, other: object) -> bool:
        # As text, because the order of folds and of scenes decides what is drawn.
        return isinstance(other, Recipe) and json.dumps(self.to_data()) == json.dumps(other.to_data())

    def to_data(self) -> dict[str, Any]:
        """As JSON's types, which `load_recipe` takes back."""
        return self.model_dump(mode="json", exclude_none=True)

    def to_yaml(self) -> str:
        """With every default filled in and every path absolute."""
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.width = 110
        yaml.dump(self.to_data(), text)
        return text.getvalue()

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give a file and a line to mistakes that only show once the banks are read."""
        try:
            yield
        except SettingError as error:
            document = self._present_document()
            raise SynthkitError(_located(document, self._origin, error.key, error.cause)) from None

    def uses(self) -> Iterator[BankUse]:
        """Every part of a bank that the recipe draws from."""
        for name, scene in self.scenes.items():
            yield from scene.uses(("scenes", name))
        yield from self.augment.chain.uses(("augment",))
        for name, each in self.recordings.items():
            if each.bank:
                yield BankUse(Selection(bank=each.bank), "events", ("recordings", name))

    def clips_in(self, split: str) -> int:
        """With the augmented copies."""
        return self.splits[split] * (1 + self.augment.copies * self.augment.covers(split))

    @field_validator("banks", "augment", "recordings", "benchmark")
    @classmethod
    def _spelled_as_in_splits(cls, value: Any, info: ValidationInfo) -> Any:
        return respelled(info.data.get("splits", ()), str(info.field_name), value)

    @field_validator("recordings")
    @classmethod
    def _from_the_same_array(cls, sets: dict[str, RecordingsSettings], info: ValidationInfo) -> Any:
        array = info.data["audio"].array if "audio" in info.data else None
        for name, each in sets.items() if array else ():
            if each.array not in (None, array):
                raise BadKeyError((name, "array"), "must be the same as `audio.array`; leave this key out")
            sets[name] = each.model_copy(update={"array": array})
        return sets

    @model_validator(mode="after")
    def _splits_can_name_files(self) -> Self:
        taken: set[str] = set()
        for split in self.splits:
            key, own = ("splits", split), {split.lower() + suffix for suffix in ("", *_TABLE_SUFFIXES)}
            if not _SPLIT_NAME.fullmatch(split):
                raise BadKeyError(key, "names folders, so use only letters, digits, `_`, `-` and `.`")
            if "." in split and self.output.clips_per_tar:
                raise BadKeyError(key, "WebDataset cuts a clip's name at its first dot; rename it")
            if own & taken:
                raise BadKeyError(key, "its files would have the names of another split's; rename it")
            taken |= own
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for selection, _, key in self.uses():
            if selection.bank not in self.banks:
                raise BadKeyError((*key, "bank"), unknown("bank", selection.bank, self.banks))
        known = {*self.splits, "train", "validate", "validation", "test"}
        for split in self.augment.splits or ():
            if split not in known:
                raise BadKeyError(("augment", "splits"), unknown("split", split, self.splits))
        rate, channels = self.audio.sample_rate, self.audio.channels
        if cause := why_unwritable(self.output.format, rate, channels):
            raise BadKeyError(("output", "format"), f"{cause}; use wav")
        if self.output.format == "flac" and self.output.bit_depth == "float":
            raise BadKeyError(
                ("output", "bit_depth"), "FLAC cannot store floating-point samples; use 24, or wav"
            )
        if self.augment.copies and not self.augment.steps:
            raise BadKeyError(("augment", "copies"), "needs `steps`, or the copies would be the same")
        if self.scenes and not any(scene.weight for scene in self.scenes.values()):
            raise BadKeyError("scenes", "every scene has weight 0")
        for name, scene in self.scenes.items():
            longest = (scene.duration or self.audio.duration).support[1]
            if longest * rate * channels > MOST_SAMPLES:
                cause = f"a clip of up to {longest:g} s would have over {MOST_SAMPLES:,} samples"
                owner = ("scenes", name) if scene.duration else ("audio",)
                raise BadKeyError((*owner, "duration"), cause)
            for at, pool in enumerate(scene.events):
                if pool.snr_band and pool.snr_band[0] >= rate / 2:
                    cause = f"lies above the {rate / 2:g} Hz that `audio.sample_rate` can hold"
                    raise BadKeyError(("scenes", name, "events", at, "snr_band"), cause)
        return self

    @model_validator(mode="after")
    def _suits_its_array(self) -> Self:
        for name, scene in self.scenes.items():
            scene.check_array(self.audio.array, ("scenes", name))
        arrays = [self.audio.array, *(each.array for each in self.recordings.values())]
        for array in [each for each in arrays if each or not any(arrays)]:
            for key, cause in self.augment.chain.unsuited_to(array, ("augment",)):
                raise BadKeyError(key, cause)
        return self


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Settings | dict | tuple):
        for part in value if isinstance(value, tuple) else dict(value).values():
            yield from _paths_in(part)


def _located(document: Any, origin: str, key: Key, cause: str) -> str:
    place, spelled = place_of(document, key) if document else (None, key)
    if cause == REQUIRED and spelled[-1:] != key[-1:]:
        spelled = (*spelled, key[-1])  # a name with nothing under it, such as `- band_pass`
    dotted = ".".join(map(str, spelled))
    return ": ".join(filter(None, (place or origin, dotted * (place != f"--set {dotted}"), cause)))
