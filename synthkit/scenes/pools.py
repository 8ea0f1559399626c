"""Drawing one pool's events for a clip: how many, of which classes, from which excerpts, and in which bouts."""

import math
from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np

from synthkit.augment import Context
from synthkit.banks.catalog import Catalog
from synthkit.banks.sources import Source
from synthkit.clip import to_samples
from synthkit.distributions import Weighted, between, fixed
from synthkit.dsp.stretch import pitch_ratio
from synthkit.errors import SettingError
from synthkit.plan import EventPlan, Seconds
from synthkit.recipe import Recipe
from synthkit.scenes.classes import Ambiences, highest_kept, pool_choices, with_calls
from synthkit.scenes.source_times import excerpt_at, reached_by

Pin = Literal["start", "end", "both"] | None

_DEFAULT_COUNT = fixed(1)
_DEFAULT_SNR = between(6, 30)
_DEFAULT_LOUDNESS = fixed(-30)
_ATTACK_FADE: Seconds = 0.0005
_LEAST_INSIDE: Seconds = 0.25
"""How much of a sound that overhangs the clip is within it."""
ROUNDING = 1e-9
_MIDDLE_SHARE = 0.25
"""Of the sounds that last three clips or more, so many overhang at both ends."""
_KEPT_END: dict[Pin, float] = {"start": 1.0, "end": 0.0}
"""Where the excerpt lies: a sound recorded without its onset keeps its own end, and the other way round."""


class UniformDraws(NamedTuple):
    """One event's uniform draws. Each has its own, so that changing one setting leaves the others' values."""

    source: float
    stretch: float
    pitch: float
    duration: float
    excerpt: float
    level: float
    onset: float
    position: float


class DrawnEvent(NamedTuple):
    """An event that has no onset or position yet."""

    event: EventPlan
    source: Source
    samples: int
    pin: Pin


class EventGroup(NamedTuple):
    """An event, or the events of a bout, to be placed together."""

    planner: "PoolPlanner"
    events: list[tuple[int, DrawnEvent]]
    """Each with its distance in samples from the group's start."""
    drawn: UniformDraws
    label: str
    samples: int
    pin: Pin


class PoolPlanner:
    """One pool of a scene, in one split."""

    def __init__(
        self, recipe: Recipe, scene: str, number: int, classes: list[str], catalog: Catalog, context: Context
    ) -> None:
        self.pool = pool = recipe.scenes[scene].events[number]
        self.number, self.key = number, ("scenes", scene, "events", number)
        self._classes, self._context, self._rate = set(classes), context, recipe.audio.sample_rate
        choices = pool_choices(pool, self.key, catalog, context.split, classes)
        self._ambiences = Ambiences(catalog.banks[pool.bank], recipe.labels)
        self.sources = self._ambiences.usable(choices.sources, pool, self.key, context.split)
        self.sources = reached_by(pool.source_time, self.sources, self.key)
        relative = recipe.scenes[scene].background and pool.loudness is None
        self._level = (pool.snr or _DEFAULT_SNR) if relative else (pool.loudness or _DEFAULT_LOUDNESS)
        self._level_by: Literal["loudness", "rms", "band", "absolute"]
        self._level_by = pool.snr_by if relative else "absolute"
        self.earliest: Seconds = pool.onset.support[0] if pool.onset else 0.0
        # Sorted, so that the order in which a recipe lists them does not decide the draws.
        leads = sorted((pool.cooccurrence or {}).items())
        self._leads = {label: lead for label, lead in leads if label in self.sources and lead.weight}
        weights = {label: lead.weight for label, lead in self._leads.items()}
        self._labels = Weighted(weights or choices.weights)
        self._others = {
            label: Weighted(sorted(each for each in (lead.others or {}).items() if each[0] in self.sources))
            for label, lead in self._leads.items()
        }

    def class_of(self, label: str) -> str:
        return "decoy" if self.pool.decoys else self.pool.rename.get(label, label)

    def plays_whole(self, label: str) -> bool:
        whole = self.pool.whole
        return whole if isinstance(whole, bool) else label in whole or self.class_of(label) in whole

    def draw_labels(self, rng: np.random.Generator, empty: bool) -> list[str]:
        """The bank's label for each event of a clip. An `empty` clip has no labelled event."""
        if empty and self.pool.gives_labels:
            return []
        how_many = rng.random()
        if not self._leads:
            count = int((self.pool.count or _DEFAULT_COUNT).at(how_many))
            return [self._labels.pick(each) for each in rng.random(count).tolist()]
        lead = self._labels.pick(rng.random())
        count = int((self.pool.count or self._leads[lead].count or _DEFAULT_COUNT).at(how_many))
        others, fractions = self._others[lead], rng.random(max(count - 1, 0)).tolist()
        return [lead, *(others.pick(each) if others.items else lead for each in fractions)][:count]

    def draw_groups(
        self,
        labels: Sequence[str],
        turns: Sequence[Source] | None,
        samples: int,
        used: set[Source],
        rng: np.random.Generator,
    ) -> tuple[list[EventGroup], int]:
        """The groups that could fit the clip, and how many events were drawn in all. `turns` fixes their sources."""
        groups, wanted, bout = [], 0, self.pool.bout
        space = samples - to_samples(self.earliest, self._rate)
        rows = rng.random((len(labels), len(UniformDraws._fields) + 1)).tolist()
        for at, (label, (*row, own_seed)) in enumerate(zip(labels, rows, strict=True)):
            drawn = UniformDraws(*row)
            # Bouts and steps draw a varying amount, so each event has a stream to itself for them.
            own = np.random.default_rng(int(own_seed * 2**53)) if bout or self.pool.steps else rng
            # An event by itself is a bout of one, which may take all the space.
            intervals = [space]
            if bout:
                repeats = range(int(bout.repeats.draw(own)))
                intervals = [to_samples(bout.interval.draw(own), self._rate) for _ in repeats]
            varies = bout and bout.vary
            within = min(space, intervals[0] if varies else min(intervals))
            event = self._event(label, turns[at] if turns else None, drawn, within, used, own)
            events: list[tuple[int, DrawnEvent]] = []
            after = 0
            for interval in intervals:
                if events and varies:
                    anew = UniformDraws(*own.random(len(drawn)).tolist())
                    event = self._event(label, None, anew, min(space, interval), used, own)
                if not event or after + event.samples > space:
                    break
                used.add(event.source)
                events.append((after, event))
                after += interval
            wanted += len(intervals)
            if events:
                first, end = events[0][1], events[-1][0] + events[-1][1].samples
                groups.append(EventGroup(self, events, drawn, first.event.label, end, first.pin))
        return groups, wanted

    def _event(
        self,
        label: str,
        turn: Source | None,
        drawn: UniformDraws,
        within: int,
        used: Collection[Source],
        rng: np.random.Generator,
    ) -> DrawnEvent | None:
        """An event of at most `within` samples, if there can be one. `turn` is the source to prefer."""
        pool, rate = self.pool, self._rate
        steps = tuple(pool.chain.plan(rng, self._context)) if pool.steps else ()
        growth = stretch = pool.stretch.at(drawn.stretch)
        if steps:
            scaling = [step for step in steps if not pool.chain.leaves[step.slot].sets_duration]
            growth *= pool.chain.duration_after_steps(1.0, scaling)
        longest = (within + 0.49) / growth / rate
        if within < 1 or not (source := self._source(label, turn, drawn.source, longest, used)):
            return None
        edge, whole, duration = _edge_of(source), self.plays_whole(label), source.duration
        if pool.overhang and not whole:
            edge, duration = _overhanging(source, drawn, longest)
        if fills := "both" in (pool.pin, edge) and not whole:
            duration = source.duration
        elif pool.duration and not whole:
            # In a bout, the next repeat cuts the sound short; elsewhere the bound truncates the draw.
            high = longest if duration > longest and not pool.bout else math.inf
            if not pool.duration.mass(0, high):
                return None
            duration = min(duration, pool.duration.at(drawn.duration, high=high))
        if pool.source_time:
            start, duration = excerpt_at(
                pool.source_time, source, min(duration, longest + 1 / rate), drawn.excerpt
            )

        # One that fills the clip takes a sample too many, since a stretch can skip the exact length.
        most = max(math.floor(longest * rate) + fills, 1)
        excerpt = min(max(to_samples(duration, rate), 1), most)
        # A loop would repeat the sounds that overlap a region, and not their labels.
        loops = fills and excerpt < most and not source.co_labels
        samples = max(to_samples(most if loops else excerpt, stretch), 1)
        if steps:
            samples = to_samples(pool.chain.duration_after_steps(samples / rate, steps), rate)
        # A crop may start after the end of a short event.
        if not samples or samples > within + fills * math.ceil(growth):
            return None
        samples, duration = min(samples, within), excerpt / rate

        name = self.class_of(label)
        on_call = self._ambiences.left_out(source, name)
        if pool.excerpt == "start":
            start = source.excerpt_start(duration, 0.0, on_call) if on_call else source.start
        elif not pool.source_time:
            start = source.excerpt_start(duration, _KEPT_END.get(edge, drawn.excerpt), on_call)
        mode = "extent" if source.ref.region else self._ambiences.labelling.of(name).mode
        pitch, band = pool.pitch.at(drawn.pitch), pool.snr_band
        co_labels = self._co_labels(source, start, duration, pitch) if source.co_labels else ()
        if source.is_run and not co_labels:
            return None
        fade = min(pool.fade, samples / rate / 4)
        # Steps may move or filter the box, so after them the band is measured.
        if pool.snr_by == "band" and (box := source.ref.band) and not (band or steps):
            band = (box[0] * pitch_ratio(pitch), box[1] * pitch_ratio(pitch))
        event = EventPlan(
            label=name,
            source=source.ref,
            source_time=to_samples(start, rate) / rate,
            source_duration=duration,
            onset=0.0,
            duration=samples / rate,
            level=self._level.at(drawn.level),
            level_by=self._level_by,
            snr_band=band,
            pitch=pitch,
            stretch=stretch,
            fade_in=min(fade, _ATTACK_FADE) if _opens_on_attack(source, start, rate) else fade,
            fade_out=fade,
            labelling="inner" if source.is_run else mode if pool.gives_labels else "none",
            co_labels=co_labels,
            pool=self.number,
            steps=steps,
            loop_to=most / rate if loops else 0.0,
            isolated=pool.isolate and bool(on_call or source.ref.region),
        )
        if on_call:
            event = with_calls(event, source, rate)
        return DrawnEvent(event, source, samples, pool.pin or edge)

    def _source(
        self, label: str, turn: Source | None, fraction: float, longest: Seconds, used: Collection[Source]
    ) -> Source | None:
        sources, whole = self.sources[label], self.plays_whole(label)

        def suits(source: Source) -> bool:
            too_long = whole and source.duration > longest
            return not too_long and (self.pool.repeat_sources or source not in used)

        point = fraction * len(sources)
        if suits(first := turn or sources[int(point)]):
            return first
        suited = [source for source in sources if suits(source)]
        return suited[int(point % 1 * len(suited))] if suited else None

    def _co_labels(
        self, source: Source, start: Seconds, duration: Seconds, pitch: float
    ) -> tuple[tuple[str, Seconds, Seconds], ...]:
        highest = highest_kept(pitch, self._rate)
        spans = (
            (self.class_of(label), round(max(onset - start, 0), 6), round(min(offset - start, duration), 6))
            for (label, onset, offset), lowest in zip(
                source.co_labels, source.lowest or repeat(0.0), strict=False
            )
            if lowest < highest
        )
        return tuple(span for span in spans if span[0] in self._classes and span[1] < span[2])

    def least_length(self, duration: Seconds) -> Seconds:
        """The shortest that one of the pool's events or bouts can be. Every class must be able to fit."""
        pool, key, space = self.pool, self.key, duration - self.earliest
        if space <= 0:
            raise SettingError((*key, "onset"), f"is never before the end of a clip of {duration:g} s")
        lengths = []
        for label, sources in self.sources.items():
            length = min(source.duration for source in sources)
            setting = "whole" if self.plays_whole(label) else "duration"
            if setting == "duration" and pool.overhang:
                length = min(length, _LEAST_INSIDE)
            elif setting == "duration" and pool.duration:
                length = min(length, pool.duration.support[0])
            length *= pool.stretch.support[0]
            if pool.steps:
                pool.chain.refuse_late_crops(min(self._longest(label), space), key)
                length = 1e-3  # steps may change it in any way
            elif setting == "duration" and (pool.bout or pool.pin == "both" or not pool.duration):
                length = min(length, pool.bout.interval.support[0] if pool.bout else space, space)
            if length > space + ROUNDING:
                since = f" from an onset of {self.earliest:g} s" if self.earliest else ""
                cause = f"{label!r} lasts at least {length:g} s, which does not fit a clip of {duration:g} s{since}"
                raise SettingError((*key, setting), cause)
            if pool.bout and length > pool.bout.interval.support[1] + ROUNDING:
                cause = f"{label!r} must play whole, and lasts at least {length:g} s"
                raise SettingError((*key, "bout", "interval"), cause)
            lengths.append(length)
        if not pool.bout:
            return min(lengths)
        length = min(lengths) + (pool.bout.repeats.support[0] - 1) * pool.bout.interval.support[0]
        if length > space + ROUNDING:
            cause = f"lasts at least {length:g} s, which does not fit a clip of {duration:g} s"
            raise SettingError((*key, "bout"), cause)
        return length

    def _longest(self, label: str) -> Seconds:
        """Of one of a class's events, before its steps."""
        pool, sources = self.pool, self.sources[label]
        if "both" in (pool.pin, *map(_edge_of, sources)):
            return math.inf
        length = max(source.duration for source in sources)
        if pool.duration and not self.plays_whole(label):
            length = min(length, pool.duration.support[1])
        return length * pool.stretch.support[1]


def _edge_of(source: Source) -> Pin:
    """The edge of the clip that hides the onset or the offset which a recording lacks."""
    recording = source.recording
    if recording.lacks_onset:
        return "both" if recording.lacks_offset else "start"
    return "end" if recording.lacks_offset else None


def _overhanging(source: Source, drawn: UniformDraws, longest: Seconds) -> tuple[Pin, Seconds]:
    """The edge of the clip that cuts a sound off, if any, and the seconds of source that are left inside."""
    edge, length = _edge_of(source), source.duration
    most = min(length, longest) if edge else longest
    inside = min(_LEAST_INSIDE + drawn.duration * (most - _LEAST_INSIDE), most)
    if edge:
        return edge, inside
    if length <= longest:
        return ("end", inside) if inside < length else (None, length)
    # An edge fixes its onset, so that draw is free to choose the edge.
    middle = _MIDDLE_SHARE * (length >= 3 * longest)
    return ("both" if drawn.onset < middle else "start" if drawn.onset < (1 + middle) / 2 else "end"), inside


def _opens_on_attack(source: Source, start: Seconds, sample_rate: int) -> bool:
    """Whether the excerpt starts where its source does, on a sound that is already dying away."""
    if (start - source.span.start) * sample_rate >= 1:
        return False
    powers = source.scan.powers(0, 3)
    return len(powers) < 3 or bool(powers[0] > 1.5 * powers[2])
