"""The recipe's `scenes` section."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from synthkit.augment import Compose
from synthkit.augment.base import Steps
from synthkit.augment.chain import Chain
from synthkit.augment.warping import Semitones, Stretch
from synthkit.banks.listing import FolderLabel
from synthkit.banks.settings import BankUse, CooccurringSelection, Role, Selection
from synthkit.distributions import Distribution, Within, fixed
from synthkit.dsp.noise import Colour
from synthkit.errors import Key
from synthkit.rooms.settings import RoomSettings
from synthkit.runtime.files import read_json
from synthkit.settings import (
    BadKeyError,
    BandSetting,
    Name,
    OneOrMore,
    Probability,
    Settings,
    Weight,
    Weights,
    also_as,
    as_list,
    as_path,
    as_text,
    described,
)

MOST_EVENTS = 100_000
Count = Annotated[Distribution, Within(0, MOST_EVENTS, whole_numbers=True)]
_DESED_KEY = "co-occurences"  # spelled so
_DESED_NAMES = {"weight": "proba", "others": "classes and probas", "count": "max_events"}


class Lead(Settings):
    """A class that leads a clip, and those that come with it."""

    weight: Weight = 1
    """How often this class leads."""
    others: Weights[Name] | None = None
    """The classes of the clip's other events, as a list or a mapping to weights. By default its own."""
    count: Count | None = None
    """Events in such a clip, the lead included, unless the pool gives `count`."""


def _from_desed(row: dict[str, Any]) -> dict[str, Any]:
    inner = row[_DESED_KEY]
    if not isinstance(inner["classes"], list):
        raise TypeError
    others = dict(zip(inner["classes"], inner["probas"], strict=True))
    lead = {"weight": row["proba"], "others": others if any(others.values()) else None}
    if most := inner.get("max_events"):
        # DESED's files also give `mean_events`, which its generator never reads.
        lead["count"] = {"integers": [1, most]}
    return lead


def _without_edge_endings(leads: dict[str, Lead]) -> dict[str, Lead]:
    """DESED lists `Frying_nOff` beside `Frying`, and a bank has them as one label. The likelier gives the count."""
    by_label: dict[str, list[Lead]] = defaultdict(list)
    for name, lead in leads.items():
        by_label[FolderLabel.of(name).label].append(lead)
    merged = {}
    for label, own in sorted(by_label.items()):
        total = sum(lead.weight for lead in own)
        others: dict[str, float] = defaultdict(float)
        for lead in own if total else ():
            for name, weight in (weights := lead.others or {}).items():
                others[FolderLabel.of(name).label] += lead.weight / total * weight / sum(weights.values())
        count = max(own, key=lambda lead: lead.weight).count
        ordered = dict(sorted(others.items())) if any(others.values()) else None
        merged[label] = Lead(weight=total, others=ordered, count=count)
    return merged


def _as_leads(value: Any) -> Any:
    origin = ""
    if isinstance(value, str | Path):
        path = Path(as_path(value))
        value, origin = read_json(path), f"{path}: "
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{origin}must map each lead class to its settings")
    leads = {}
    for label, row in value.items():
        if isinstance(row, dict) and (_DESED_KEY in row or origin):
            try:
                row = Lead.model_validate(_from_desed(row))
            except ValidationError as error:
                key, cause = described(error.errors()[0])
                cause = f"{origin}class {label!r}: {_DESED_NAMES[str(key[0])]}: {cause}"
                raise BadKeyError(label, cause) from None
            except (KeyError, TypeError, ValueError, AttributeError):
                form = f"`proba`, and `{_DESED_KEY}` with `classes` and as many `probas`"
                raise BadKeyError(label, f"{origin}in DESED's form, class {label!r} needs {form}") from None
        elif isinstance(row, list) or (isinstance(row, dict) and row.keys().isdisjoint(Lead.model_fields)):
            row = {"others": row or None}
        leads[label] = row
    return _without_edge_endings(leads) if origin else leads


def _some_lead(leads: dict[str, Lead]) -> dict[str, Lead]:
    if not any(lead.weight for lead in leads.values()):
        raise ValueError("needs a lead class with a weight above 0")
    return leads


Cooccurrence = Annotated[
    dict[Name, Lead],
    BeforeValidator(_as_leads),
    AfterValidator(_some_lead),
    also_as({"type": "string"}, {"type": "object"}),
]


LONGEST_CLIP = 4 * 3600
ClipDuration = Annotated[Distribution, Within(0.01, LONGEST_CLIP)]
Length = Annotated[Distribution, Within(0.001, LONGEST_CLIP)]
Loudness = Annotated[Distribution, Within(-120, 0)]


class Layer(Selection):
    """One layer of background: recordings from a `bank`, or generated `noise`."""

    noise: Colour | None = None
    """Instead of `bank`: the colour of the noise. `varied` is another rumble, hiss or hum in each clip."""
    loudness: Loudness = fixed(-50)
    """LUFS, over the whole clip."""
    source_time: Annotated[Distribution, Within(0)] | None = None
    """Seconds into the recording at which the layer starts. By default anywhere that holds sound."""
    fill: Literal["loop", "noise"] = "loop"
    """What a recording that is shorter than the clip does: repeat, or go on as new noise of the same spectrum."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.require_one_of("bank", "noise")
        self.require_with("bank", "labels", "where", "files", "source_time")
        return self

    def use(self, scene: Key, number: int) -> BankUse:
        return BankUse(self, "backgrounds", (*scene, "background", number))


class Bout(Settings):
    """Each event is repeated, like footsteps. A bout is placed as a whole, and counts as sounding throughout."""

    repeats: Annotated[Distribution, Within(1, 10_000, whole_numbers=True)]
    """How many times the event sounds in all."""
    interval: Length
    """Seconds from one onset to the next, drawn anew each time. A longer sound is cut to it."""
    vary: bool = False
    """Draw each repeat's source, pitch, stretch and level anew, within the class."""


def _all_or_some(value: Any) -> Any:
    if isinstance(value, bool) or value in ("yes", "no"):
        return value
    if not all(isinstance(label, str | int | float) for label in as_list(value)):
        raise ValueError("must be true, false or a list of labels")
    return tuple(map(as_text, as_list(value)))


_ROLES: dict[str, Role] = {"event": "events", "phrase": "phrases", "window": "windows"}


class Pool(Selection):
    """Events drawn from one bank."""

    bank: Name
    """The bank's name under `banks`."""
    unit: Literal["event", "phrase", "window"] = "event"
    """What is cut from annotated recordings: one annotation, a run of neighbouring ones, or the audio around one
    too, up to the clip's length. A phrase or a window keeps its timing and all its labels, and counts as one event."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """The class that a bank's label becomes. Giving several the same name merges them."""
    cooccurrence: Cooccurrence | None = None
    """Instead of `labels`: lead classes, each with those that come with it; or the path of DESED's JSON."""
    count: Count | None = None
    """Events per clip. By default 1."""
    duration: Length | None = None
    """Seconds of source, before stretch. A shorter source plays whole. By default the whole sound."""
    whole: Annotated[bool | tuple[Name, ...], BeforeValidator(_all_or_some), also_as({"type": "string"})] = (
        False
    )
    """Never cut these sounds: true, or a list of labels. Sources too long for the clip are not drawn."""
    excerpt: Literal["anywhere", "start"] = "anywhere"
    """Where in its source an excerpt begins: anywhere that holds sound, or at the start, whatever is there."""
    source_time: Annotated[Distribution, Within(0)] | None = None
    """Instead of `excerpt`: seconds into the file or the region at which it begins. Shorter sources are not drawn."""
    overhang: bool = False
    """As in DESED, the clip's edges cut sounds off. A source longer than the clip shows its onset or its offset."""
    onset: Annotated[Distribution, Within(0)] | None = None
    """Seconds, truncated to where the event fits. By default anywhere."""
    pin: Literal["start", "end", "both"] | None = None
    """Instead of `onset`: the edge of the clip that the event touches. `both` fills the clip, looping if need be."""
    snr: Annotated[Distribution, Within(-100, 100)] | None = None
    """Decibels above the background. By default uniform from 6 to 30."""
    snr_by: Literal["loudness", "rms", "band"] = "loudness"
    """What `snr` compares. Loudness weighs frequencies for human ears. `band` takes the event's own band and time."""
    snr_band: BandSetting | None = None
    """Hertz, as `[low, high]`. With `snr_by: rms` or `band`, compare only these frequencies."""
    loudness: Loudness | None = None
    """LUFS, instead of `snr`. By default -30 in a scene with no background."""
    isolate: bool = False
    """Lift each source out of its recording's ambience. A steady sound that fills its file is left as it is."""
    pitch: Semitones = fixed(0)
    """Semitones. Above 0 is higher."""
    stretch: Stretch = fixed(1)
    """Above 1 is longer."""
    fade: Weight = 0.01
    """Seconds at each edge; at most a quarter of the event. A recording's opening attack is spared."""
    steps: Steps = ()
    """Augmentations of each event by itself, before its level is set."""
    bout: Bout | None = None
    """Repeat each event."""
    same_class_overlap: bool = True
    """Whether an event may overlap another of its class, from any pool."""
    same_class_gap: Weight = 0
    """Seconds at least between events of one class. Above 0, it bans their overlap."""
    min_gap: Weight | None = None
    """Seconds at least between any two events of this pool. Even 0 bans their overlap."""
    repeat_sources: bool = True
    """Whether a source may be drawn again in one clip."""
    coverage: Literal["random", "even"] = "random"
    """`even` goes through each class's sources in turn, so that all are used equally often."""
    labelled: bool = True
    """False for distractors, which sound but get no label."""
    decoys: bool = False
    """Draw unannotated stretches, each with the length and box of a region, and give them no label."""

    @model_validator(mode="after")
    def _has_no_conflict(self) -> Self:
        for first, second in (("snr", "loudness"), ("onset", "pin"), ("labels", "cooccurrence")):
            if getattr(self, first) is not None:
                self.require_one_of(first, second)
        if self.source_time and (self.whole or self.excerpt == "start"):
            raise BadKeyError(
                "source_time", "decides where an excerpt begins, so `whole` and `excerpt` cannot"
            )
        for other in ("duration", "onset", "pin", "bout", "source_time") if self.overhang else ():
            if getattr(self, other) is not None:
                raise BadKeyError("overhang", f"decides each event's length and place, so `{other}` cannot")
        if self.unit != "event" and not self.gives_labels:
            raise BadKeyError("unit", f"a {self.unit} holds targets, so it must not sound without its labels")
        if self.snr_band and self.snr_by == "loudness":
            raise BadKeyError("snr_band", "needs `snr_by: rms` or `band`")
        if self.snr_by != "loudness" and self.loudness:
            raise BadKeyError("snr_by", "has no meaning with `loudness`")
        if self.pin == "both" and (self.bout or self.whole):
            cause = "an event that fills the clip cannot be a bout, nor be sure to play whole"
            raise BadKeyError("pin", cause)
        for transform, _ in self.chain.needing_partners():
            raise BadKeyError("steps", f"{transform.name} mixes whole clips, so it belongs under `augment`")
        return self

    @cached_property
    def chain(self) -> Chain:
        return Chain(Compose(steps=self.steps))

    @property
    def gives_labels(self) -> bool:
        return self.labelled and not self.decoys

    def use(self, key: Key) -> BankUse:
        selection = Selection(bank=self.bank, labels=self.labels, where=self.where, files=self.files)
        if self.cooccurrence:
            leads = {label: lead for label, lead in self.cooccurrence.items() if lead.weight}
            others = (
                label for lead in leads.values() for label, weight in (lead.others or {}).items() if weight
            )
            labels = dict.fromkeys((*leads, *others), 1.0)
            selection = CooccurringSelection(
                bank=self.bank, labels=labels, where=self.where, files=self.files
            )
        return BankUse(selection, "decoys" if self.decoys else _ROLES[self.unit], key)


class Scene(Settings):
    """One kind of clip. Its name is the clip's scene label."""

    weight: Weight = 1
    """How often this scene is drawn."""
    duration: ClipDuration | None = None
    """Seconds in each clip. By default `audio.duration`."""
    background: OneOrMore[Layer] = ()
    """A layer, or a list of layers. By default silence."""
    events: OneOrMore[Pool] = ()
    """A pool, or a list of pools."""
    empty: Probability = 0
    """The share of clips that have no labelled event. Distractors and decoys still sound in them."""
    max_polyphony: Annotated[int, Field(ge=1)] | None = None
    """The most placed events at one time, distractors included. By default no limit."""
    room: RoomSettings | None = None
    """The room that the events sound in. Backgrounds already have their own."""

    @model_validator(mode="after")
    def _has_levels_to_go_by(self) -> Self:
        if not self.background and not self.events:
            raise ValueError("needs a `background`, `events` or both")
        for at, pool in enumerate(self.events):
            if (pool.snr or pool.snr_by != "loudness") and not self.background:
                key = "snr" if pool.snr else "snr_by"
                raise BadKeyError(("events", at, key), "needs a background; without one, give `loudness`")
        return self

    def uses(self, key: Key) -> Iterator[BankUse]:
        yield from (layer.use(key, at) for at, layer in enumerate(self.background) if layer.bank)
        for at, pool in enumerate(self.events):
            yield pool.use((*key, "events", at))
            yield from pool.chain.uses((*key, "events", at))
        if self.room:
            yield from self.room.uses((*key, "room"))
