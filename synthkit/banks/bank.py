"""A bank, scanned: its sources for each role, and what in it cannot be used."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from synthkit.banks.cache import entry_name
from synthkit.banks.examine import SILENT
from synthkit.banks.index import BankIndex, Columns, Recording
from synthkit.banks.listing import composed
from synthkit.banks.regions import background_stretches, decoy_regions, overlapping
from synthkit.banks.scan import probe_files, scan_regions
from synthkit.banks.settings import BankSettings, Role
from synthkit.banks.sources import Source
from synthkit.banks.spans import Probe, Scan, Span
from synthkit.clip import END_TOLERANCE
from synthkit.formats.labels import Annotation
from synthkit.plan import Seconds, SourceRef
from synthkit.workers import Workers


class _Region(NamedTuple):
    span: Span
    label: str
    columns: Columns
    name: str | None
    """How to name it if it is unusable; None for a stretch that nobody chose, which is just passed over."""
    co_labels: tuple[tuple[str, Seconds, Seconds], ...] = ()


class Bank:
    def __init__(self, name: str, settings: BankSettings, roles: Collection[Role], workers: Workers) -> None:
        self.index = BankIndex(name, settings)
        self.name, self.settings = name, settings
        self.problems: dict[str, str] = {}
        """The cause, by file or table row, of everything that cannot be used."""
        self.overlapped = 0
        """How many regions were left out because another annotation overlaps them."""
        self.probes: dict[Recording, Probe] = {}
        recordings = self.index.recordings
        wholes = {each: any(self._is_whole(role, each) for role in roles) for each in (False, True)}
        files = [(recording.location, wholes[bool(recording.annotations)]) for recording in recordings]
        for recording, probe in zip(recordings, probe_files(files, workers), strict=True):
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
        self.sources: dict[Role, list[Source]] = {
            role: self._sources(role, workers) for role in sorted(roles)
        }

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any source's audio, name, label or columns, but not with the bank's location."""
        return entry_name(
            [
                (role, composed(s.ref.file), s.ref.region, s.ref.band, s.label, s.scan.checksum, _cells(s))
                for role, sources in self.sources.items()
                for s in sources
            ]
        )

    def _is_whole(self, role: Role, has_annotations: bool) -> bool:
        """Whether a recording is one source, or else is cut into regions."""
        cut = {"events": self.index.annotated, "decoys": True, "backgrounds": has_annotations, "rooms": False}
        return not cut[role]

    def _sources(self, role: Role, workers: Workers) -> list[Source]:
        wholes = {each: self._is_whole(role, each) for each in (False, True)}
        cut = {r: list(self._regions(r, role)) for r in self.probes if not wholes[bool(r.annotations)]}
        scans = iter(scan_regions([each.span for regions in cut.values() for each in regions], workers))
        sources = []
        for recording, probe in self.probes.items():
            if recording in cut:
                for span, label, columns, name, co_labels in cut[recording]:
                    if isinstance(scan := next(scans), Scan):
                        ref = SourceRef(self.name, recording.file, span.region, span.band)
                        extent = span.start, span.start + span.duration
                        sources.append(Source(ref, label, recording, columns, span, scan, *extent, co_labels))
                    elif name or scan != SILENT:
                        self.problems[name or str(recording.path)] = scan
            elif isinstance(probe.whole, Scan):
                ref, label, end = SourceRef(self.name, recording.file), recording.label, probe.info.duration
                sources.append(
                    Source(ref, label, recording, recording.columns, Span(probe), probe.whole, 0.0, end)
                )
            else:
                self.problems[recording.location] = str(probe.whole)
        return sources

    def _regions(self, recording: Recording, role: Role) -> Iterator[_Region]:
        probe = self.probes[recording]
        annotations = [annotation for annotation, _ in recording.annotations]
        if role == "events":
            yield from self._events(recording, probe)
        elif role == "decoys":
            decoys = decoy_regions(annotations, probe.info.duration, probe.identity)
            for (annotation, columns), region in zip(recording.annotations, decoys, strict=True):
                if region and annotation not in recording.unwanted:
                    yield _Region(
                        Span(probe, region, annotation.band), self.index.label_of(columns), columns, None
                    )
        else:
            for region in background_stretches(annotations, probe.info.duration):
                yield _Region(Span(probe, region), recording.label, recording.columns, None)

    def _events(self, recording: Recording, probe: Probe) -> Iterator[_Region]:
        duration = probe.info.duration
        overlaps = overlapping([annotation for annotation, _ in recording.annotations])
        for (own, columns), others in zip(recording.annotations, overlaps, strict=True):
            if own in recording.unwanted or _is_late(own, duration):
                continue
            if others and self.settings.overlaps == "skip":
                self.overlapped += 1
            else:
                neighbours = (recording.annotations[other] for other in others)
                co_labels = tuple(
                    (self.index.label_of(row), each.onset, each.offset) for each, row in neighbours
                )
                span = Span(probe, (own.onset, min(own.offset, duration)), own.band)
                label, name = self.index.label_of(columns), _name_of(own, recording)
                yield _Region(span, label, columns, name, co_labels)


def _is_late(annotation: Annotation, duration: Seconds) -> bool:
    return annotation.offset > duration + END_TOLERANCE or annotation.onset >= duration


def _name_of(annotation: Annotation, recording: Recording) -> str:
    return f"{annotation.where} ({recording.file}, {annotation.onset:g} to {annotation.offset:g} s)"


def _printable(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _cells(source: Source) -> list[tuple[str, str]]:
    """Without those that only say where the file is."""
    return sorted(cell for cell in source.columns.items() if cell[0] not in ("path", "label"))
