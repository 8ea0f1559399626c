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
from synthkit.distributions import Distribution, Within, between, fixed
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
from synthkit.spatial import USUAL_DISTANCE, MicrophoneArray, radius_of

MOST_EVENTS = 100_000
Count = Annotated[Distribution, Within(0, MOST_EVENTS, whole_numbers=True)]
_DESED_KEY = "co-occurences"  # spelled so
_DESED_NAMES = {"weight": "proba", "others": "classes and probas", "count": "max_events"}


class Lead(Settings):
    """The first class that is drawn for a clip, and the classes that occur together with it."""

    weight: Weight = 1
    """How often this class is drawn first, relative to the other classes."""
    others: Weights[Name] | None = None
    """The classes of the clip's other events, as a list or as a mapping from class to weight. By default, the same
    class."""
    count: Count | None = None
    """The number of events in such a clip, including the first. The pool's own `count` takes priority."""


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
    """One layer of background: recordings from a `bank`, or generated `noise`.

    An excerpt may start anywhere in its recording, as long as at least three quarters of it are not silent. If the
    bank has `annotations`, the annotated spans are avoided, so that a background holds no unlabelled target.
    """

    noise: Colour | None = None
    """Instead of `bank`, the colour of generated noise. `varied` draws a new spectrum for each clip, often with hum
    or gusts, and sometimes as faint as a recorder's last bit."""
    loudness: Loudness = fixed(-50)
    """The loudness of the layer in LUFS, measured over the whole clip."""
    source_time: Annotated[Distribution, Within(0)] | None = None
    """Where the excerpt starts in its recording, in seconds. By default, anywhere that is not silent."""
    fill: Literal["loop", "noise"] = "loop"
    """How a recording that is too short fills the clip. `loop` repeats it with a crossfade. `noise` plays it once,
    and fills the rest with new noise of the same spectrum."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.require_one_of("bank", "noise")
        self.require_with("bank", "labels", "where", "files", "source_time")
        return self

    def use(self, scene: Key, number: int) -> BankUse:
        return BankUse(self, "backgrounds", (*scene, "background", number))


class Bout(Settings):
    """A series of repeats of one event, such as footsteps.

    A bout is placed as a whole, and has one position in a room. For `max_polyphony` and the gaps, it counts as one
    continuous event. Repeats that would pass the end of the clip are counted as `unplaced`.
    """

    repeats: Annotated[Distribution, Within(1, 10_000, whole_numbers=True)]
    """The total number of times that the event is played."""
    interval: Length
    """The time in seconds from one onset to the next, drawn again for each repeat. A longer sound is cut to this
    length."""
    vary: bool = False
    """Whether each repeat draws its own source, pitch, stretch and level. The class stays the same."""


class PositionSettings(Settings):
    """Where a pool's sounds are, seen from the array. A bout keeps to one path."""

    azimuth: Annotated[Distribution, Within(-360, 360)] = between(-180, 180)
    """Degrees at the onset. 0 is ahead and 90 is to the left. A range may pass 180, as 150 to 210 does."""
    elevation: Annotated[Distribution, Within(-90, 90)] = fixed(0)
    """The elevation in degrees. A positive value is above the array."""
    distance: Annotated[Distribution, Within(0.1, 1000)] = fixed(USUAL_DISTANCE)
    """The distance in metres. A farther source has more reverberation, but `snr` or `loudness` still sets its level."""
    speed: Annotated[Distribution, Within(-720, 720)] = fixed(0)
    """The change of azimuth in degrees a second. A positive value moves anticlockwise, seen from above."""


def _all_or_some(value: Any) -> Any:
    if isinstance(value, bool) or value in ("yes", "no"):
        return value
    if not all(isinstance(label, str | int | float) for label in as_list(value)):
        raise ValueError("must be true, false or a list of labels")
    return tuple(map(as_text, as_list(value)))


_ROLES: dict[str, Role] = {"event": "events", "phrase": "phrases", "window": "windows"}


class Pool(Selection):
    """A set of events that are drawn from one bank. For each event, the pool draws a label, then a source, then an
    excerpt.

    **Placement.** Events are placed one at a time. If one does not fit, all are placed again together. A recipe
    whose events could never fit is refused. If they only sometimes do not fit, the events that are left out are
    counted as `unplaced`. The search is limited, so in a nearly full clip it can miss a perfect arrangement. Where
    a limit on overlaps applies, the onsets no longer follow their distribution exactly.

    **Level.** An event is measured after pitch shift, stretch and room, over its whole length. For loudness, an
    event under 0.5 s is repeated to that length. The background is measured over the whole clip. The source's own
    level has no effect, and all channels count equally. If the clip would exceed full scale, all of it is scaled
    down by one factor, which is recorded as `gain`.

    **Erased events.** An event is dropped, and counted as `erased`, if it has lost 25 dB to pitch shift, resampling
    or a step, or if its `snr_band` is that much weaker than the whole event. It is never amplified to make up for
    the loss.

    **The event's own band,** for `snr_by: band`, holds the middle 90% of the rendered event's energy, and is at
    least a third of an octave wide. If the pool has an `snr_band`, that is used instead. So is the frequency range
    of an annotated region, moved with the pitch, unless the event has `steps`. An event with no label is measured
    while it is within 30 dB of its peak.

    **Isolation** lowers the ambience by 26 dB, and by more in bands where it would be stronger than the event. For
    a region, phrase, window or decoy, the ambience is measured in the nearest 2 s or more that have no label. For a
    whole file, or if there is almost no such audio, it is measured between the calls. Other sounds that stand out
    at the same time are kept, and a call that is no stronger than the ambience in its band may be lowered with it.
    Each source is isolated once, and then read from the cache.
    """

    bank: Name
    """The name of a bank under `banks`."""
    unit: Literal["event", "phrase", "window"] = "event"
    """What is cut from annotated recordings. An `event` is one annotation. A `phrase` is a series of annotations
    with no pause longer than the bank's `phrase_gap`. A `window` is the reviewed audio around an annotation, up to
    the length of the clip. Phrases and windows keep their timing and all their labels, never touch an unknown span,
    and count as one event. A loud window can mask a faint call in another window, which keeps its label."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """New class names for the bank's labels, in this pool only. Labels that get the same name are merged. `labels`
    still uses the bank's own names."""
    cooccurrence: Cooccurrence | None = None
    """Instead of `labels`, the classes that occur together. Each clip draws one class first, and its other events
    from that class's `others`. This can also be the path of DESED's co-occurrence JSON file."""
    count: Count | None = None
    """The number of events in each clip. By default, 1."""
    duration: Length | None = None
    """The length of the excerpt in seconds, before stretch. A shorter source is played whole. By default, the whole
    sound."""
    whole: Annotated[bool | tuple[Name, ...], BeforeValidator(_all_or_some), also_as({"type": "string"})] = (
        False
    )
    """Sounds that must never be cut: `true` for all, or a list of labels. Sources that are too long for the clip
    are not drawn."""
    excerpt: Literal["anywhere", "start"] = "anywhere"
    """Where an excerpt begins in its source. `anywhere` chooses a part that is not silent. `start` begins at the
    start, as URBAN-SED does, or as early as possible while still including a call. A silent excerpt gets no label."""
    source_time: Annotated[Distribution, Within(0)] | None = None
    """Instead of `excerpt`, the time in seconds at which the excerpt begins in its file or region. Shorter sources
    are not drawn."""
    overhang: bool = False
    """Whether the edges of the clip may cut events off, as in DESED. At least 0.25 s of each event stays inside. A
    source that is longer than the clip shows its onset or its offset. One that is three times as long shows neither
    in a quarter of the draws."""
    onset: Annotated[Distribution, Within(0)] | None = None
    """The start of the event in the clip, in seconds. The distribution is truncated to the times at which the event
    fits. By default, anywhere."""
    pin: Literal["start", "end", "both"] | None = None
    """Instead of `onset`, the edge of the clip that the event touches. With `both` it fills the clip, and a shorter
    source is looped. Files in a folder whose name ends in `_nOn`, `_nOff` or `_nOn_nOff` (DESED's sounds with no
    onset or no offset) are pinned to the start, the end or both."""
    snr: Annotated[Distribution, Within(-100, 100)] | None = None
    """The level of the event in decibels above the sum of the background layers. By default, uniform from 6 to 30."""
    snr_by: Literal["loudness", "rms", "band"] = "loudness"
    """What `snr` compares. `loudness` is ITU-R BS.1770, which weights frequencies for human hearing. `rms` weights
    all frequencies equally. `band` compares power in the event's own frequency band, while the event is labelled."""
    snr_band: BandSetting | None = None
    """With `snr_by: rms` or `band`, compare only these frequencies. Give `[low, high]` in hertz."""
    loudness: Loudness | None = None
    """Instead of `snr`, the loudness of the event in LUFS. By default, -30 in a scene with no background."""
    isolate: bool = False
    """Whether to reduce the ambience that was recorded with each source. A steady sound that fills its file, and a
    file with no ambience, are left unchanged."""
    pitch: Semitones = fixed(0)
    """The pitch shift in semitones. A positive value raises the pitch."""
    stretch: Stretch = fixed(1)
    """The factor by which the length changes. A value above 1 makes the event longer."""
    fade: Weight = 0.01
    """The length of the fade-in and of the fade-out in seconds, and at most a quarter of the event. If a recording
    begins with a sharp attack, the attack is kept."""
    steps: Steps = ()
    """Transforms that are applied to each event separately, before its room and its level."""
    bout: Bout | None = None
    """Repeat each event several times, like footsteps."""
    position: PositionSettings | None = None
    """Where the events are and how they move. It needs `audio.array`. By default, they are still, at any azimuth."""
    same_class_overlap: bool = True
    """Whether an event may overlap another event of its class, from any pool."""
    same_class_gap: Weight = 0
    """The shortest time in seconds between two events of one class. A value above 0 also forbids their overlap."""
    min_gap: Weight | None = None
    """The shortest time in seconds between any two events of this pool. Any value, even 0, forbids their overlap."""
    repeat_sources: bool = True
    """Whether one source may be used more than once in a clip."""
    coverage: Literal["random", "even"] = "random"
    """How sources are chosen. `even` takes the sources of each class in turn, so that over the split their uses
    differ by at most one. A source that `whole` or `repeat_sources` rules out loses its turn."""
    labelled: bool = True
    """Set this to `false` for distractors: sounds that are mixed in but get no label. A label that is one of the
    recipe's classes is never drawn as a distractor."""
    decoys: bool = False
    """Whether to draw decoys instead of events. A decoy is a stretch of an annotated recording that holds no
    target, with the length and band of a real region. It gets no label, so the model cannot learn to detect mixing
    artefacts instead of the sound."""

    @model_validator(mode="after")
    def _has_no_conflict(self) -> Self:
        for first, second in (("snr", "loudness"), ("onset", "pin"), ("labels", "cooccurrence")):
            if getattr(self, first) is not None:
                self.require_one_of(first, second)
        if self.source_time and (self.whole or self.excerpt == "start"):
            raise BadKeyError(
                "source_time",
                "decides where an excerpt begins, so it cannot be combined with `whole` or `excerpt`",
            )
        for other in ("duration", "onset", "pin", "bout", "source_time") if self.overhang else ():
            if getattr(self, other) is not None:
                raise BadKeyError("overhang", f"decides each event's length and place, so `{other}` cannot")
        if self.unit != "event" and not self.gives_labels:
            raise BadKeyError("unit", f"a {self.unit} contains target sounds, so it must be labelled")
        if self.snr_band and self.snr_by == "loudness":
            raise BadKeyError("snr_band", "needs `snr_by: rms` or `band`")
        if self.snr_by != "loudness" and self.loudness:
            raise BadKeyError("snr_by", "has no meaning with `loudness`")
        if self.pin == "both" and (self.bout or self.whole):
            cause = (
                "an event that fills the clip cannot be a bout, and cannot be guaranteed to play completely"
            )
            raise BadKeyError("pin", cause)
        for transform, _ in self.chain.needing_partners():
            raise BadKeyError("steps", f"{transform.name} mixes whole clips, so it belongs under `augment`")
        for key, _ in self.chain.unsuited_to(None):
            raise BadKeyError(key, "turns whole spatial clips, so it belongs under `augment`")
        return self

    @cached_property
    def chain(self) -> Chain:
        return Chain(Compose(steps=self.steps))

    @property
    def gives_labels(self) -> bool:
        return self.labelled and not self.decoys

    def use(self, key: Key) -> BankUse:
        return BankUse(self._selection, "decoys" if self.decoys else _ROLES[self.unit], key)

    @cached_property
    def _selection(self) -> Selection:
        if not self.cooccurrence:
            return Selection(bank=self.bank, labels=self.labels, where=self.where, files=self.files)
        leads = {label: lead for label, lead in self.cooccurrence.items() if lead.weight}
        others = (label for lead in leads.values() for label, weight in (lead.others or {}).items() if weight)
        labels = dict.fromkeys((*leads, *others), 1.0)
        return CooccurringSelection(bank=self.bank, labels=labels, where=self.where, files=self.files)


class Scene(Settings):
    """One kind of clip. Its name is the clip's scene label."""

    weight: Weight = 1
    """How often this scene is drawn, relative to the other scenes."""
    duration: ClipDuration | None = None
    """The length of each clip in seconds. By default, `audio.duration`."""
    background: OneOrMore[Layer] = ()
    """One background layer, or a list of layers. By default, silence."""
    events: OneOrMore[Pool] = ()
    """One pool of events, or a list of pools."""
    empty: Probability = 0
    """The share of clips that have no labelled event. These clips still have distractors and decoys."""
    max_polyphony: Annotated[int, Field(ge=1)] | None = None
    """The largest number of events that may overlap at one time, including distractors. By default, no limit."""
    min_angle: Annotated[float, Field(ge=0, le=180)] | None = None
    """The smallest angle in degrees between two sources that sound at the same time. It needs `audio.array`. An
    event that finds no such position in 64 draws is counted as `unplaced`. By default, no limit."""
    room: RoomSettings | None = None
    """The room that adds reverberation to the events. It does not apply to the background, which was recorded in
    its own space."""

    @model_validator(mode="after")
    def _has_levels_to_go_by(self) -> Self:
        if not self.background and not self.events:
            raise ValueError("needs a `background`, `events` or both")
        for at, pool in enumerate(self.events):
            if (pool.snr or pool.snr_by != "loudness") and not self.background:
                key = "snr" if pool.snr else "snr_by"
                raise BadKeyError(("events", at, key), "needs a background; without one, give `loudness`")
        return self

    def check_array(self, array: MicrophoneArray | None, key: Key) -> None:
        """Raise `BadKeyError` for what the recipe's `audio.array`, or the lack of one, rules out."""
        if not array and self.min_angle is not None:
            raise BadKeyError((*key, "min_angle"), "needs `audio.array`, such as foa")
        if array == "binaural" and self.events and not (self.room and self.room.bank):
            cause = "binaural audio needs measured responses: give `room: {bank: NAME}`, with a SOFA file as that bank"
            raise BadKeyError((*key, "room"), cause)
        box = self.room.shoebox if self.room else None
        for at, pool in enumerate(self.events):
            own = (*key, "events", at, "position")
            if pool.position and not array:
                raise BadKeyError(own, "needs `audio.array`, such as foa")
            nearest = pool.position.distance.support[0] if pool.position else USUAL_DISTANCE
            if array and nearest <= (radius := radius_of(array)):
                cause = f"a source at {nearest:g} m is inside the array, whose radius is {radius:g} m"
                raise BadKeyError((*own, "distance"), cause)
            if array and box and nearest > box.longest_distance:
                cause = (
                    f"{nearest:g} m does not fit the room, which has space for {box.longest_distance:.1f} m"
                )
                raise BadKeyError((*own, "distance"), cause)

    def uses(self, key: Key) -> Iterator[BankUse]:
        yield from (layer.use(key, at) for at, layer in enumerate(self.background) if layer.bank)
        for at, pool in enumerate(self.events):
            yield pool.use((*key, "events", at))
            yield from pool.chain.uses((*key, "events", at))
        if self.room:
            yield from self.room.uses((*key, "room"))
