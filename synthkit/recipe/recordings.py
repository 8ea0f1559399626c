"""The recipe's `recordings` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from synthkit.banks.settings import ColumnsSetting
from synthkit.clip import Supervision
from synthkit.errors import SynthkitError
from synthkit.formats.cuts import is_cuts
from synthkit.settings import BadKeyError, Name, PathSetting, Settings
from synthkit.spatial import MicrophoneArray, checked_array

_OF_FILES = ("labels", "columns", "reviewed", "unreviewed_labels", "unlisted", "past_end")


def _as_array(value: Any) -> MicrophoneArray:
    try:
        return checked_array(str(value) if isinstance(value, str) else value)
    except SynthkitError as error:
        raise ValueError(str(error)) from None


ArraySetting = Annotated[MicrophoneArray, BeforeValidator(_as_array)]


class RecordingsSettings(Settings):
    """Your own real recordings, of any length, for training or for scoring."""

    audio: PathSetting | None = None
    """A recording, a folder of recordings, or a lhotse manifest of cuts. A manifest also gives the `labels`."""
    bank: Name | None = None
    """Instead of `audio` and `labels`, the name of an annotated bank. Its reviewed spans in `split` are used
    unchanged."""
    labels: PathSetting | None = None
    """A table of events, or a folder with one label file for each recording. For weak labels, a table of classes."""
    columns: ColumnsSetting = Field(default_factory=dict)
    """What the columns of the label tables hold, as in `{path: clip, label: name, ignore: [site], unit: ms}`."""
    supervision: Supervision = "none"
    """The kind of labels. `strong` labels have times, and `weak` labels only say which classes occur. By default,
    `strong` if there are `labels`, and otherwise `none`."""
    split: Name = "train"
    """The split that these recordings belong to."""
    share: float = Field(default=0.25, ge=1e-6, le=1)
    """The share of each training batch that comes from these recordings. Synthetic clips fill the rest."""
    reviewed: Literal["all"] | PathSetting | None = None
    """The spans in which every target has a label: `all`, or a table or folder of label files. Training and scoring
    ignore the rest. If this key is left out, training ignores audio that is far from a recording's labels. By
    default, everything is scored."""
    unreviewed_labels: tuple[Name, ...] = ()
    """Labels, such as `unsure`, that mark a span for training and scoring to ignore. They are not events."""
    unlisted: Literal["error", "empty", "skip"] = "error"
    """What to do with a recording that the labels never name: stop with an `error`, treat it as `empty` of events,
    or `skip` it."""
    past_end: Literal["error", "cut"] = "error"
    """What to do with labels that go past the end of their audio: stop with an `error`, or `cut` them there."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """New class names for labels. Several labels may get the same class."""
    ignore: tuple[Name, ...] = ()
    """Labels of sounds that are not targets. These sounds count as background."""
    on_events: float = Field(default=0, ge=0, le=1)
    """The share of training windows that are chosen to include an event. Raise it if events are rare."""
    scene: Name | None = None
    """The scene label of these recordings. By default, the one in the label table, if any."""
    array: ArraySetting | None = None
    """What recorded them, if they are spatial, as in `audio.array`. By default the recipe's."""

    @model_validator(mode="before")
    @classmethod
    def _strong_if_labelled(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if is_cuts(data.get("audio")) and data.get("supervision", "strong") == "strong":
            data = {"reviewed": "all"} | data | {"labels": data.get("labels") or data["audio"]}
        return {"supervision": "strong"} | data if data.get("labels") or data.get("bank") else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("audio", "bank")
        for key in _OF_FILES if self.bank else ():
            if getattr(self, key) != (type(self).model_fields[key].get_default(call_default_factory=True)):
                raise BadKeyError(key, "has no meaning with `bank`, whose own settings say how it is read")
        if self.bank and self.supervision != "strong":
            raise BadKeyError("supervision", "a bank's recordings have strong labels")
        if self.supervision != "none" and not (self.labels or self.bank):
            raise BadKeyError("supervision", f"{self.supervision} supervision needs `labels`")
        for key in ("reviewed", "unreviewed_labels", "on_events"):
            if self.supervision != "strong" and getattr(self, key):
                raise BadKeyError(key, f"`{key}` needs strong labels, but supervision is {self.supervision}")
        return self
