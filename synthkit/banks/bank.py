"""A bank, scanned and cut into the sources of each role: whole files, regions, free stretches and decoys."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from synthkit.banks.cache import entry_name
from synthkit.banks.index import BankFile, BankIndex, Columns
from synthkit.banks.listing import composed
from synthkit.banks.phrases import WINDOW_MARGIN, Interval, runs_of
from synthkit.banks.scan import SILENT, Depth, Probe, Scan, Span, probe_files, scan_regions
from synthkit.banks.settings import Role
from synthkit.banks.sources import Source
from synthkit.clip import END_TOLERANCE, Event, to_samples
from synthkit.distributions import Weighted, random_stream
from synthkit.errors import SettingError, unknown
from synthkit.formats.labels import Annotation
from synthkit.plan import Hertz, Seconds, SourceRef
from synthkit.runtime.workers import Workers

_CLEARANCE: Seconds = 0.1
"""Kept between an annotation and a background, since boxes are drawn tightly and sounds ring on."""
_POINT_CLEARANCE: Seconds = 1.0
"""A point says where a sound is, but not how long."""
_LONGER_PAUSE = 1.5
"""How much longer than a recording's longest pause between labels its unlabelled end may be."""
_PAUSE_OF_ONE_LABEL: Seconds = 10.0
_ANY_PAUSE: Seconds = 2.0
"""Few labels say little about a recording's pauses. So the first of these, divided by their number, always passes."""
_SHORTEST_BACKGROUND: Seconds = 1.0
_FEWEST_SAMPLES = 16
"""Of a sound. A click of 0.4 ms at 44.1 kHz is longer."""


class _Region(NamedTuple):
    span: Span
    label: str
    columns: Columns
    name: str | None = None
    """How to name it if it is unusable; None for a stretch that nobody chose, which is just passed over."""
    co_labels: tuple[tuple[str, Seconds, Seconds], ...] = ()
    lowest: tuple[Hertz, ...] = ()


class Bank:
    def __init__(self, index: BankIndex, roles: Collection[Role], workers: Workers) -> None:
        self.index, self.name, self.settings = index, index.name, index.settings
        self.problems: dict[str, str] = {}
        """The cause, by file or table row, of everything that cannot be used."""
        self.overlapped = 0
        """How many regions or files were left out because another label overlaps them."""
        self.probes: dict[BankFile, Probe] = {}
        depth: Depth = "calls" if "events" in roles else "envelope"
        files: list[tuple[str, Depth]] = [
            (each.location, depth if any(self._is_whole(role, each) for role in roles) else "header")
            for each in index.recordings
        ]
        for recording, probe in zip(index.recordings, probe_files(files, workers), strict=True):
            if isinstance(probe, str):
                self.problems[_printable(recording.path)] = probe
            elif not recording.file.isascii() and _printable(recording.file) != recording.file:
                self.problems[_printable(recording.path)] = "its name is not UTF-8 text; rename it"
            else:
                self.probes[recording] = probe
                for each, _ in recording.annotations:
                    if _is_late(each, probe.info.duration) and each not in recording.unwanted:
                        cause = f"runs past the end of the recording, which lasts {probe.info.duration:g} s"
                        self.problems[_name_of(each, recording)] = cause
        self.sources = {role: self._sources(role, workers) for role in sorted(roles)}

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any source's audio, name, label or columns, but not with the bank's location."""
        facts = [
            (role, composed(s.ref.file), s.ref.region, s.ref.band, s.label, s.scan.checksum, _cells(s))
            for role, sources in self.sources.items()
            for s in sources
        ]
        return entry_name(facts)

    @cached_property
    def avoided(self) -> dict[BankFile, list[Interval]]:
        """The spans that the setting `avoid` withholds, in order."""
        files = {composed(each.file): each for each in self.index.recordings}
        for name in self.settings.avoid:
            if composed(name) not in files:
                raise SettingError((*self.index.key, "avoid", name), unknown("file", name, files))
        return {files[composed(name)]: merge_intervals(own) for name, own in self.settings.avoid.items()}

    def reviewed(self, recording: BankFile) -> list[Interval]:
        """The spans of a usable recording in which every target is known to be annotated."""
        duration = self.probes[recording].info.duration
        if self._all_reviewed(recording):
            return [(0.0, duration)]
        if isinstance(self.settings.reviewed, Path) or not recording.annotations:
            return within(recording.reviewed or (), duration)
        return [labelled_stretch([annotation for annotation, _ in recording.annotations], duration)]

    def unreviewed(self) -> dict[str, Seconds]:
        """By file, how much of it may hold targets with no label. Empty if the recipe says what was reviewed."""
        lengths = {
            each.file: probe.info.duration - sum(end - start for start, end in self.reviewed(each))
            for each, probe in self.probes.items()
            if self.index.annotated and self.settings.reviewed is None
        }
        return {file: seconds for file, seconds in lengths.items() if seconds > 0}

    def _all_reviewed(self, recording: BankFile) -> bool:
        if recording.file in self.index.unread and not recording.has_label_file:
            return False
        if self.settings.reviewed == "all" or not (self.index.annotated or self.settings.reviewed):
            return True
        return recording.has_label_file and not recording.annotations and not recording.reviewed

    def cut(self, ref: SourceRef) -> Source | None:
        """Any part of a usable recording, also one that no role offers. None if there is no such sound."""
        if not (recording := self._by_file.get(ref.file)):
            return None
        probe = self.probes[recording]
        span = Span(probe, ref.region, ref.band)
        if ref.region is None:
            (whole,) = probe_files([(recording.location, "envelope")], Workers(1))
            scan = whole.whole if isinstance(whole, Probe) else None
        elif 0 <= ref.region[0] < ref.region[1] <= probe.info.duration + END_TOLERANCE:
            (scan,) = scan_regions([span], Workers(1))
        else:
            return None
        region = _Region(span, recording.label, recording.columns)
        return self._source(recording, region, scan) if isinstance(scan, Scan) else None

    @cached_property
    def _by_file(self) -> dict[str, BankFile]:
        return {recording.file: recording for recording in self.probes}

    def _is_whole(self, role: Role, recording: BankFile) -> bool:
        """Whether a recording is one source, or else is cut into regions."""
        if role == "backgrounds":
            return not recording.annotations and self._all_reviewed(recording)
        return role == "rooms" or (role == "events" and not self.index.annotated)

    def _source(self, recording: BankFile, region: _Region, scan: Scan) -> Source:
        span, label, columns, _, co_labels, lowest = region
        ref = SourceRef(self.name, recording.file, span.region, span.band)
        end = span.start + span.duration
        return Source(ref, label, recording, columns, span, scan, span.start, end, co_labels, lowest)

    def _sources(self, role: Role, workers: Workers) -> list[Source]:
        finders: dict[Role, Callable[[BankFile, Probe], Iterator[_Region]]] = {
            "events": self._events,
            "phrases": partial(self._runs, self.settings.phrase_gap, _CLEARANCE),
            "windows": partial(self._runs, 2 * WINDOW_MARGIN, WINDOW_MARGIN),
            "decoys": self._decoys,
        }
        find = finders.get(role, self._backgrounds)
        cut = {r: list(find(r, probe)) for r, probe in self.probes.items() if not self._is_whole(role, r)}
        scans = iter(scan_regions([each.span for regions in cut.values() for each in regions], workers))
        sources = []
        for recording, probe in self.probes.items():
            if recording in cut:
                for region in cut[recording]:
                    scan = next(scans)
                    if region.name and (cause := _too_short(region.span)):
                        self.problems[region.name] = cause
                    elif isinstance(scan, Scan):
                        sources.append(self._source(recording, region, scan))
                    elif region.name or scan != SILENT:
                        self.problems[region.name or str(recording.path)] = scan
            elif not isinstance(probe.whole, Scan):
                self.problems[recording.location] = str(probe.whole)
            elif role != "rooms" and probe.info.frames < _FEWEST_SAMPLES:
                self.problems[recording.location] = _too_short(Span(probe))
            elif role == "events" and recording.other_labels:
                sources += [self._source(recording, each, probe.whole) for each in self._labels(recording)]
            else:
                whole = SourceRef(self.name, recording.file), recording.label, recording, recording.columns
                sources.append(Source(*whole, Span(probe), probe.whole, 0.0, probe.info.duration))
        return sources

    def _labels(self, recording: BankFile) -> Iterator[_Region]:
        """A file with several labels is an event of each, which the others overlap throughout."""
        if self.settings.overlaps == "skip":
            self.overlapped += 1
            return
        span, labels = Span(self.probes[recording]), (recording.label, *recording.other_labels)
        for label in labels:
            others = tuple((other, 0.0, span.duration) for other in labels if other != label)
            yield _Region(span, label, recording.columns, None, others)

    def _free(self, recording: BankFile) -> list[Interval]:
        return list(free_stretches([each for each, _ in recording.annotations], self.reviewed(recording)))

    def _backgrounds(self, recording: BankFile, probe: Probe) -> Iterator[_Region]:
        for start, end in self._free(recording):
            if end - start >= _SHORTEST_BACKGROUND:
                yield _Region(Span(probe, (start, end)), recording.label, recording.columns)

    def _decoys(self, recording: BankFile, probe: Probe) -> Iterator[_Region]:
        annotations = [each for each, _ in recording.annotations]
        regions = decoy_regions(annotations, self._free(recording), probe.identity)
        for (own, columns), region in zip(recording.annotations, regions, strict=True):
            if region and own not in recording.unwanted:
                yield _Region(Span(probe, region, own.band), self.index.label_of(columns), columns)

    def _runs(self, gap: Seconds, margin: Seconds, recording: BankFile, probe: Probe) -> Iterator[_Region]:
        """A phrase or a window is a source of each class that it holds, so that classes can be drawn evenly."""
        rows = sorted(recording.annotations, key=lambda row: row[0].onset)
        doubts = [each for each, _ in rows if not each.is_sure]
        sure = [(self.index.label_of(row), each, row) for each, row in rows if each.is_sure]
        wanted = {(label, each.onset): row for label, each, row in sure if each not in recording.unwanted}
        boxes = {(label, each.onset): each.band[0] for label, each, _ in sure if each.band}
        labels = [(label, each.onset, each.offset) for label, each, _ in sure]
        for region, run in runs_of(
            labels, list(free_stretches(doubts, self.reviewed(recording))), gap, margin
        ):
            leads = {label: wanted[label, onset] for label, onset, _ in run if (label, onset) in wanted}
            lowest = tuple(boxes.get((label, onset), 0.0) for label, onset, _ in run)
            for label, row in leads.items():
                yield _Region(Span(probe, region), label, row, None, run, lowest)

    def _events(self, recording: BankFile, probe: Probe) -> Iterator[_Region]:
        duration = probe.info.duration
        overlaps = overlapping([annotation for annotation, _ in recording.annotations])
        for (own, columns), others in zip(recording.annotations, overlaps, strict=True):
            if own in recording.unwanted or _is_late(own, duration):
                continue
            neighbours = [recording.annotations[other] for other in others]
            # What may or may not sound can neither be labelled nor go without a label.
            if others and (self.settings.overlaps == "skip" or not all(n.is_sure for n, _ in neighbours)):
                self.overlapped += 1
            else:
                co_labels = tuple((self.index.label_of(row), n.onset, n.offset) for n, row in neighbours)
                span = Span(probe, (own.onset, min(own.offset, duration)), own.band)
                label, name = self.index.label_of(columns), _name_of(own, recording)
                yield _Region(span, label, columns, name, co_labels)


def _too_short(span: Span) -> str:
    samples = to_samples(span.duration, span.probe.info.sample_rate)
    return f"is too short to be a sound: it has {samples} sample(s)" if samples < _FEWEST_SAMPLES else ""


def _is_late(annotation: Annotation, duration: Seconds) -> bool:
    return annotation.offset > duration + END_TOLERANCE or annotation.onset >= duration


def _name_of(annotation: Annotation, recording: BankFile) -> str:
    return f"{annotation.where} ({recording.file}, {annotation.onset:g} to {annotation.offset:g} s)"


def _printable(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _cells(source: Source) -> list[tuple[str, str]]:
    """Without those that only say where the file is."""
    return sorted(cell for cell in source.columns.items() if cell[0] not in ("path", "label"))


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """In order, with those that overlap or touch made one. A point is an interval too."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def gaps_between(spans: Iterable[Interval], start: Seconds, end: Seconds) -> list[Interval]:
    """The parts from `start` to `end` that none of the spans covers. They must be in order, and not overlap."""
    edges = [start, *(min(max(time, start), end) for span in spans for time in span), end]
    return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if last - first > 1e-6]


def labelled_stretch(labels: Sequence[Annotation | Event], duration: Seconds) -> Interval:
    """The part of a recording that its labels show to have been reviewed; all of it, if it has none.

    That is from the first label to the last, and on to each end of the file that is no further than a pause.
    If an end is further, work may have stopped just before the next target, so none of it is trusted.
    """
    if not (spans := merge_intervals((label.onset, label.offset) for label in labels)):
        return 0.0, duration
    longest = max((after[0] - before[1] for before, after in pairwise(spans)), default=0)
    pause = max(_LONGER_PAUSE * longest, _PAUSE_OF_ONE_LABEL / len(spans), _ANY_PAUSE)
    first, last = min(spans[0][0], duration), spans[-1][1]
    return first if first > pause else 0.0, last if duration - last > pause else duration


def within(spans: Iterable[Annotation], duration: Seconds) -> list[Interval]:
    """In order, without overlaps, and cut at the recording's end."""
    cut = ((span.onset, min(span.offset, duration)) for span in spans)
    return merge_intervals((start, end) for start, end in cut if start < end)


def overlapping(annotations: Sequence[Annotation]) -> list[list[int]]:
    """For each annotation, the others that share its time and, where both have a box, its frequencies."""
    others: list[list[int]] = [[] for _ in annotations]
    sounding: list[int] = []
    for index in sorted(range(len(annotations)), key=lambda index: annotations[index].onset):
        own = annotations[index]
        sounding = [other for other in sounding if annotations[other].offset > own.onset]
        for other in sounding:
            band = annotations[other].band
            if not (band and own.band) or (band[0] < own.band[1] and own.band[0] < band[1]):
                others[index].append(other)
                others[other].append(index)
        sounding.append(index)
    return others


def free_stretches(annotations: Sequence[Annotation], reviewed: Sequence[Interval]) -> Iterator[Interval]:
    """The parts of the reviewed spans, which are in order, that are clear of every annotation."""
    margins = (_CLEARANCE if each.offset > each.onset else _POINT_CLEARANCE for each in annotations)
    taken = sorted((a.onset - by, a.offset + by) for a, by in zip(annotations, margins, strict=True))
    at, busy_until = 0, 0.0
    for start, end in reviewed:
        while at < len(taken) and taken[at][0] < end:
            if (first := max(start, busy_until)) < taken[at][0]:
                yield round(first, 6), round(taken[at][0], 6)
            at, busy_until = at + 1, max(busy_until, taken[at][1])
        if (first := max(start, busy_until)) < end:
            yield round(first, 6), end


def decoy_regions(
    annotations: Sequence[Annotation], free: Sequence[Interval], seed: str
) -> list[Interval | None]:
    """For each annotation, a part of a free stretch with the same length, if the recording has one."""
    anywhere = Weighted((stretch, stretch[1] - stretch[0]) for stretch in free)
    longest = max(free, key=lambda stretch: stretch[1] - stretch[0], default=(0.0, 0.0))
    decoys: list[Interval | None] = []
    for each in annotations:
        length, rng = each.offset - each.onset, random_stream(seed, each.onset, each.offset)
        if not 0 < length <= longest[1] - longest[0]:
            decoys.append(None)
            continue
        tried = (anywhere.pick(fraction) for fraction in rng.random(16))
        start, end = next((stretch for stretch in tried if stretch[1] - stretch[0] >= length), longest)
        onset = round(start + rng.random() * (end - start - length), 6)
        decoys.append((onset, min(round(onset + length, 6), end)))
    return decoys
