"""The recipe's `labels` section."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from synthkit.settings import BadKeyError, Name, Settings, Weight, also_as

Threshold = Annotated[float, Field(gt=0, le=120)]
Ambience = Literal["auto", "labelled", "unlabelled"]


class CleanUp(Settings):
    """Tidying of each class's labels in a finished clip. It may put labels on silence, so it is off by default."""

    merge_gap: Weight = 0
    """Seconds. Merge labels with less than this between them."""
    merge_onsets: Weight = 0
    """Seconds. Merge labels whose onsets are less than this apart."""
    min_duration: Weight = 0
    """Seconds. Extend shorter labels to this."""


def _named_clean_up(value: Any) -> Any:
    return {"merge_gap": 0.15, "merge_onsets": 0.4, "min_duration": 0.25} if value == "desed" else value


CleanUpSetting = Annotated[CleanUp, BeforeValidator(_named_clean_up), also_as({"const": "desed"})]


class ClassLabelSettings(Settings):
    """One class's departures from the `labels` section."""

    mode: Literal["activity", "extent"] | None = None
    """What of an excerpt is labelled. By default as in `labels`."""
    threshold: Threshold | None = None
    """Decibels under the excerpt's loudest frame that still sound. By default as in `labels`."""
    ambience: Ambience | None = None
    """Whether the steady part of a source belongs to the event. By default as in `labels`."""
    min_gap: Weight | None = None
    """Seconds. Shorter silences stay labelled. By default as in `labels`."""
    clean_up: CleanUpSetting | None = None
    """The tidying of its labels. By default as in `labels`."""


class LabelSettings(Settings):
    """How placed sounds become labels."""

    mode: Literal["activity", "extent"] = "activity"
    """`activity` labels where the excerpt sounds; `extent` labels all of it, as Scaper does."""
    threshold: Threshold = 40
    """Decibels. A 10 ms frame sounds if it is within this of the excerpt's loudest."""
    ambience: Ambience = "auto"
    """Whether the steady part of a source belongs to the event. `auto`: only if many files of its label are steady."""
    min_gap: Weight = 0.15
    """Seconds. Shorter silences inside an event stay labelled."""
    clean_up: CleanUpSetting | None = None
    """`desed` for DESED's rules, or settings of your own."""
    per_class: dict[Name, ClassLabelSettings] = Field(default_factory=dict)
    """Any of the above, for single classes."""
    classes: tuple[Name, ...] | None = None
    """The classes in the order used everywhere. By default those of the pools, sorted."""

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
