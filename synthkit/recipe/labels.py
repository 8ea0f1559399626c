"""The recipe's `labels` section."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from synthkit.settings import BadKeyError, Name, Settings, Weight, also_as

Threshold = Annotated[float, Field(gt=0, le=120)]
Ambience = Literal["auto", "labelled", "unlabelled"]


class CleanUp(Settings):
    """Rules that merge and extend the labels of each class in a finished clip. They can put labels on silence, so
    they are off by default."""

    merge_gap: Weight = 0
    """Labels are merged if the gap between them is shorter than this many seconds."""
    merge_onsets: Weight = 0
    """Labels are merged if their onsets are less than this many seconds apart."""
    min_duration: Weight = 0
    """Shorter labels are extended to this many seconds."""


def _named_clean_up(value: Any) -> Any:
    return {"merge_gap": 0.15, "merge_onsets": 0.4, "min_duration": 0.25} if value == "desed" else value


CleanUpSetting = Annotated[CleanUp, BeforeValidator(_named_clean_up), also_as({"const": "desed"})]


class ClassLabelSettings(Settings):
    """The label settings of one class, where they differ from the `labels` section."""

    mode: Literal["activity", "extent"] | None = None
    """Whether only the audible parts of an excerpt are labelled, or all of it. By default, as in `labels`."""
    threshold: Threshold | None = None
    """A frame is labelled if it is within this many decibels of the excerpt's loudest frame. By default, as in
    `labels`."""
    ambience: Ambience | None = None
    """Whether the steady sound between the calls of a source is labelled too. By default, as in `labels`."""
    min_gap: Weight | None = None
    """A silence inside an event stays labelled if it is shorter than this many seconds. By default, as in `labels`."""
    clean_up: CleanUpSetting | None = None
    """The rules that merge and extend the labels of this class. By default, as in `labels`."""


class LabelSettings(Settings):
    """How the labels of a clip are made from its events.

    Labels are measured on each event before its room, so reverberation is not labelled. An annotated region keeps
    the start and end that it was given.

    Many sources hold calls over an ambience, such as a bark over traffic. The scan finds the noise floor of each
    frequency band, and the calls that are about 13 dB or more above it. Only the calls are labelled, and each
    excerpt holds nearly all of a call or is filled by one. The ambience is still audible and counts towards the
    event's level, unless the pool has `isolate: true`. Clear sounds of the ambience, such as crickets, are labelled
    too unless the call is much louder.

    A file in which nothing stands out, such as rain, is labelled throughout. Rain with one loud drop cannot be told
    from a knock over rain, so `ambience: auto` looks at the other files of the label. It labels the steady part if
    at least two of them are steady, and at least half. A third is enough if calls fill much of the others, as when
    an engine revs. Files under 2 s, and files with no ambience, are not counted.
    """

    mode: Literal["activity", "extent"] = "activity"
    """`activity` labels only the audible parts of an excerpt, so one event can have several labels. `extent` labels
    the whole excerpt, as Scaper does."""
    threshold: Threshold = 40
    """A 10 ms frame is labelled if it is within this many decibels of the excerpt's loudest frame."""
    ambience: Ambience = "auto"
    """Whether the steady sound between the calls of a source is labelled too. `auto` labels it if many files of the
    label are steady. Use `labelled` for a steady sound of which you have only one or two recordings. Use
    `unlabelled` if the calls in most files are too faint to be found."""
    min_gap: Weight = 0.15
    """A silence inside an event stays labelled if it is shorter than this many seconds."""
    clean_up: CleanUpSetting | None = None
    """Rules that merge and extend labels. `desed` extends labels to 250 ms, and merges those with a gap under 150
    ms or with onsets under 400 ms apart."""
    per_class: dict[Name, ClassLabelSettings] = Field(default_factory=dict)
    """Other values of the keys above for single classes, as in `{footsteps: {min_gap: 1}}`."""
    classes: tuple[Name, ...] | None = None
    """The classes, in the order that targets, scores and tables use. By default, the classes of the pools, sorted."""

    @model_validator(mode="after")
    def _lists_each_class_once(self) -> Self:
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise BadKeyError("classes", "lists a class twice")
        return self

    @cached_property
    def _by_class(self) -> dict[str, Self]:
        return {
            label: self.model_copy(update={key: value for key, value in own if value is not None})
            for label, own in self.per_class.items()
        }

    def of(self, label: str) -> Self:
        """The settings that hold for one class."""
        return self._by_class.get(label, self)
