"""The recipe's `recordings` section."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from synthkit.banks.settings import ColumnsSetting
from synthkit.clip import Supervision
from synthkit.formats.cuts import is_cuts
from synthkit.settings import BadKeyError, Name, PathSetting, Settings

_OF_FILES = ("labels", "columns", "reviewed", "unreviewed_labels", "unlisted", "past_end")


class RecordingsSettings(Settings):
    """Real recordings of your own, of any length, to train on or to be scored on."""

    audio: PathSetting | None = None
    """A recording, a folder of them, or lhotse's cuts, which are then also the `labels`."""
    bank: Name | None = None
    """Instead of `audio` and `labels`: an annotated bank. These are its reviewed spans in `split`, as they are."""
    labels: PathSetting | None = None
    """A table of events or a folder of one label file per recording; for weak labels, a table of classes."""
    columns: ColumnsSetting = Field(default_factory=dict)
    """What the columns of the label tables hold, as in `{path: clip, label: name, ignore: [site], unit: ms}`."""
    supervision: Supervision = "none"
    """`strong` labels tell times, and `weak` ones only classes. By default `strong` with `labels`, else `none`."""
    split: Name = "train"
    """The split that they belong to."""
    share: float = Field(default=0.25, ge=1e-6, le=1)
    """Their share of each training batch; synthetic clips fill the rest."""
    reviewed: Literal["all"] | PathSetting | None = None
    """The spans that were labelled, in any form of strong labels, or `all`; the rest is masked. By default
    everything is scored, and training masks audio that is far from a recording's labels."""
    unreviewed_labels: tuple[Name, ...] = ()
    """Labels, such as `unsure`, that mark a span to be masked rather than an event."""
    unlisted: Literal["error", "empty", "skip"] = "error"
    """What a recording that the labels never name is: a mistake, one without events, or one to leave out."""
    past_end: Literal["error", "cut"] = "error"
    """What labels past the end of their audio are: a mistake, or those of a longer take, to be cut."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """From a label as written to its class; several labels may share a class."""
    ignore: tuple[Name, ...] = ()
    """Labels of sounds that are not targets, which count as background."""
    on_events: float = Field(default=0, ge=0, le=1)
    """The share of training windows that is moved onto an event; for rare events."""
    scene: Name | None = None
    """Their scene label. By default the one in the label table, if any."""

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
