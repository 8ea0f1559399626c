"""Decoding a bank's files and regions once, for their hashes and envelopes, and keeping those in the cache.

A bank has one of each for every file, so they are not frozen, which would triple the time to make them.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
import orjson

from synthkit.banks.cache import Computed, array_path, cached_array, cached_results, entry_name
from synthkit.clip import Audio, to_samples
from synthkit.dsp.activity import Envelope
from synthkit.dsp.calls import Calls, band_envelopes, find_calls
from synthkit.dsp.fingerprint import fingerprint
from synthkit.dsp.jit import kernel
from synthkit.dsp.loudness import band_limited
from synthkit.dsp.offset import Moments, dc_offset, frame_moments
from synthkit.formats.audio import (
    AudioInfo,
    UnreadableAudioError,
    UnusableAudioError,
    audio_info,
    channels_cancel,
    checked_info,
    fitted,
    open_audio,
    read_frames,
    read_span,
    remove_offsets,
    with_channels,
)
from synthkit.plan import Band, Seconds
from synthkit.runtime.workers import Task, Workers

PIECE = 60
"""Audio is decoded this many seconds at a time, so memory does not grow with a file's length."""
STEPS_PER_DECIBEL = 2
_FILTER_CONTEXT: Seconds = 0.1


@dataclass(slots=True, eq=False)
class Scan:
    """What decoding a whole file, or a region of one, has shown."""

    envelope: bytes
    """How far each 10 ms frame is below the loudest, in half decibels."""
    checksum: str
    """SHA-256 of a whole file's bytes; for a region, its `content`."""
    content: str
    """A hash of the decoded samples, which a copy in another lossless format shares."""
    channel: int | None
    """The channel that stands for the recording, if mixing down would cancel it."""
    offsets: list[float]
    """The DC offset of each channel."""
    peak: float
    """The power of the loudest frame."""
    calls: Calls | None
    """As `find_calls` gives them. Only whole files of events are searched."""

    def powers(self, start: int, end: int) -> Envelope:
        return _powers(self.envelope[start:end], self.peak)


_POWERS: Envelope = np.append(10 ** (-np.arange(255) / (10 * STEPS_PER_DECIBEL)), 0)


@kernel
def _powers(steps: bytes, peak: float) -> Envelope:
    powers = np.empty(len(steps))
    for at in range(len(steps)):
        powers[at] = _POWERS[steps[at]] * peak
    return powers


@dataclass(slots=True, eq=False)
class Probe:
    """A file's header and identity."""

    location: str
    stamp: str
    identity: str
    """A hash of blocks spread through the file, which a copy shares, also in another lossless format."""
    info: AudioInfo
    whole: Scan | str | None = None
    """The scan of all of it, or what is wrong with that; None if only regions of it are used."""


@dataclass(slots=True, eq=False)
class Span:
    """A whole recording, or a region of one."""

    probe: Probe
    region: tuple[Seconds, Seconds] | None = None
    band: Band | None = None

    @property
    def start(self) -> Seconds:
        return self.region[0] if self.region else 0.0

    @property
    def duration(self) -> Seconds:
        return self.region[1] - self.region[0] if self.region else self.probe.info.duration

    def pieces(self, sample_rate: int) -> int:
        return max(math.ceil(to_samples(self.duration, sample_rate) / (PIECE * sample_rate)), 1)

    def cache_path(self, scan: Scan, piece: int, sample_rate: int, channels: int) -> Path:
        """Of a decoded piece."""
        name = scan.content, scan.offsets, self.probe.identity, self.region, piece, sample_rate, channels
        return array_path("audio", entry_name(*name))

    def read_piece(self, piece: int, sample_rate: int, offsets: Sequence[float] = ()) -> Audio:
        start = to_samples(self.start, sample_rate) + piece * PIECE * sample_rate
        left = max(to_samples(self.duration, sample_rate), 1) - piece * PIECE * sample_rate
        samples = min(left, PIECE * sample_rate)
        after = to_samples(_FILTER_CONTEXT, sample_rate) if self.band else 0
        before = min(after, start)
        first, count = start - before, before + samples + after
        path = Path(self.probe.location)
        audio = read_span(path, first / sample_rate, count / sample_rate, sample_rate, offsets=offsets)
        if self.band:
            audio = band_limited(audio, sample_rate, self.band)
        return np.ascontiguousarray(audio[:, before : before + samples])


Depth = Literal["header", "envelope", "calls"]
"""How much of a file is scanned: only its header and identity, all of it, or all of it with a search for calls."""

SILENT = "is silent"
_SAMPLED_BLOCKS, _BLOCK = 32, 1 << 16
_SHORT = _SAMPLED_BLOCKS * _BLOCK
"""In samples. The blocks cover all of such a file, so one decoding and one hash of it serve for everything."""
_LOSSLESS = ("PCM_", "FLOAT", "DOUBLE")
_COMPRESSED = ("FLAC", "OGG", "MP3")
_SMALL_BANK = 100_000_000
"""Bytes of files. Of a larger bank, a run may use too little for its decoded audio to be worth keeping."""


class FingerprintedFile(NamedTuple):
    """A file, and the stretches of it that its fingerprint covers."""

    location: str
    stamp: str
    parts: tuple[tuple[Seconds, Seconds], ...] | None = None
    """By default all of it."""

    @classmethod
    def of(cls, location: str) -> "FingerprintedFile":
        return cls(location, file_stamp(location))


def file_stamp(location: str) -> str:
    """Changes whenever the file does, even if its size and modification time are put back."""
    try:
        status = os.stat(location)  # noqa: PTH116 - a Path costs more than the call
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def probe_files(files: Sequence[tuple[str, Depth]], workers: Workers) -> list[Probe | str]:
    """For each file's location and depth, its probe or what is wrong with it."""
    stamps = [file_stamp(location) for location, _ in files]
    names = [_name(depth, location, stamp) for (location, depth), stamp in zip(files, stamps, strict=True)]
    is_small = sum(int(stamp.partition(" ")[0] or 0) for stamp in stamps) <= _SMALL_BANK
    results = _cached_scans("Scanning files", partial(_scan_file, is_small), files, names, workers)
    info_of = cache(AudioInfo)
    return [
        Probe(location, stamp, header[0], info_of(*header[1:]), scan) if header else scan
        for (location, _), stamp, (header, scan) in zip(files, stamps, results, strict=True)
    ]


def scan_regions(spans: Sequence[Span], workers: Workers) -> list[Scan | str]:
    """For each span, its scan or what is wrong with it."""
    names = [_name("region", s.probe.location, s.probe.stamp, (s.region, s.band)) for s in spans]
    return [scan for _, scan in _cached_scans("Scanning regions", _scan_region, spans, names, workers)]


def fingerprints(files: Sequence[FingerprintedFile], workers: Workers) -> list[bytes]:
    """Those of scanned files are in the cache already, in rows of their own that a warm start need not load."""
    names = [_name("fingerprint", *file) for file in files]
    return cached_results("Taking fingerprints", _fingerprint_file, files, names, workers)


def _name(kind: str, location: str, stamp: str, part: object = None) -> bytes:
    return f"{kind} {location} {stamp} {part}".encode("utf-8", "surrogatepass")


def _cached_scans(
    title: str, scan: Callable[[Task], Computed], tasks: Sequence[Task], names: list[bytes], workers: Workers
) -> Iterator[tuple[Any, Any]]:
    """For each task, what it gave to `_encoded`: a header, and a scan or the cause that there is none."""
    for stored in cached_results(title, partial(_or_cause, scan), tasks, names, workers):
        text, _, envelope = stored.partition(b"\n")
        header, fields = orjson.loads(text)
        yield header, Scan(envelope, *fields) if isinstance(fields, list) else fields


def _encoded(header: Sequence[object], scan: Scan | str | None) -> bytes:
    """A line of JSON, and then the envelope."""
    if not isinstance(scan, Scan):
        return orjson.dumps([header, scan])
    fields = scan.checksum, scan.content, scan.channel, scan.offsets, scan.peak, scan.calls
    return orjson.dumps([header, fields]) + b"\n" + scan.envelope


def _or_cause(scan: Callable[[Task], Computed], task: Task) -> Computed:
    try:
        return scan(task)
    except UnusableAudioError as error:
        return Computed(_encoded((), error.cause), is_lasting=not isinstance(error, UnreadableAudioError))


def _scan_file(keep_decoded: bool, task: tuple[str, Depth]) -> Computed:
    """With `keep_decoded`, a short compressed file is left in the cache, to spare its first use the decoding."""
    location, depth = task
    path, stamp, audio, content = Path(location), file_stamp(location), None, ""
    with open_audio(path) as file, path.open("rb", buffering=0) as raw:
        info = checked_info(path, file)
        rate, frames = info.sample_rate, info.frames
        keep_decoded &= file.format in _COMPRESSED
        if depth != "header" and frames <= _SHORT:
            # Checking an MP3 reads near its end, and the decoder would carry some of that back to the start.
            with open_audio(path) if file.tell() else nullcontext(file) as fresh:
                decoded = audio = fitted(read_frames(fresh, 0, frames), frames)
            content = _hash(rate, frames, lambda at: np.ascontiguousarray(decoded[:, at : at + _BLOCK]))
        if file.subtype.startswith(_LOSSLESS):
            identity = content or _hash(rate, frames, lambda at: read_frames(file, at, at + _BLOCK))
        else:
            # Lossy decoders differ between machines in the last bit, so there the bytes stand for the audio.
            identity = _hash(rate, path.stat().st_size, partial(_bytes_at, raw))
            raw.seek(0)
        header = identity, rate, info.channels, frames
        if depth == "header":
            return Computed(_encoded(header, None))
        checksum = hashlib.file_digest(raw, "sha256").hexdigest()
    span = Span(Probe(location, stamp, identity, info))
    scan, whole_fingerprint = _scan(span, audio, depth)
    if isinstance(scan, Scan):
        scan.checksum, scan.content = checksum, content or scan.content
        if keep_decoded and audio is not None and span.pieces(rate) == 1:
            # Scanning it has removed its DC offsets, as `Span.read_piece` would.
            cached_array(span.cache_path(scan, 0, rate, info.channels), info.channels, lambda: decoded)
    extra = _name("fingerprint", location, stamp), whole_fingerprint
    return Computed(_encoded(header, scan), extras=(extra,))


def _bytes_at(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(_BLOCK)


def _hash(rate: int, size: int, block_at: Callable[[int], Any]) -> str:
    """Of blocks that are spread through so many samples or bytes."""
    digest = hashlib.sha256(f"{rate} {size}".encode())
    for start in range(0, size, max(size // _SAMPLED_BLOCKS, _BLOCK)):
        digest.update(block_at(start))
    return digest.hexdigest()


def _scan_region(span: Span) -> Computed:
    if span.band and span.band[0] >= (highest := span.probe.info.sample_rate / 2):
        return Computed(
            _encoded((), f"its frequency band lies above the {highest:g} Hz that the recording can hold")
        )
    return Computed(_encoded((), _scan(span, None, "envelope")[0]))


def _scan(span: Span, audio: Audio | None, depth: Depth) -> tuple[Scan | str, bytes]:
    """A span's scan or what is wrong with it, and its fingerprint if it is a whole file.

    `audio` is the whole span, if it is decoded already. Its DC offsets are removed in place.
    """
    rate = span.probe.info.sample_rate
    content, moments, prints = hashlib.sha256(str(rate).encode()), [], []
    try:
        for at, piece in enumerate(_pieces(span, audio)):
            if audio is None:
                content.update(piece.data)
            moments.append(frame_moments(piece, rate))
            for start in () if span.region else range(0, piece.shape[1], PIECE * rate):
                part = piece[:, start : start + PIECE * rate]
                prints.append(_fingerprint(part, rate, at * PIECE + start / rate))
        scan = _measured(span, audio, depth, content.hexdigest(), np.concatenate(moments, axis=2))
    except UnreadableAudioError:
        raise
    except UnusableAudioError as error:
        scan = error.cause
    return scan, b"".join(prints)


def _pieces(span: Span, audio: Audio | None, offsets: Sequence[float] = ()) -> Iterable[Audio]:
    rate = span.probe.info.sample_rate
    return (
        (span.read_piece(at, rate, offsets) for at in range(span.pieces(rate))) if audio is None else [audio]
    )


def _measured(span: Span, audio: Audio | None, depth: Depth, content: str, moments: Moments) -> Scan | str:
    channels, rate, powers = span.probe.info.channels, span.probe.info.sample_rate, moments[0]
    totals = powers.sum(axis=1).tolist()
    if not math.isfinite(sum(totals)):
        return "holds NaN or infinite samples"
    offsets = [dc_offset(powers[channel], moments[1][channel]) for channel in range(channels)]
    if any(offsets):
        if audio is not None:
            remove_offsets(audio, offsets)
        powers = np.hstack([frame_moments(piece, rate)[0] for piece in _pieces(span, audio, offsets)])
        totals = powers.sum(axis=1).tolist()
    apart = totals[:channels]
    channel = apart.index(max(apart)) if channels_cancel(totals[-1], sum(apart) / channels) else None
    mono_powers = powers[-1 if channel is None else channel]
    peak = float(mono_powers.max())
    if peak <= 1e-8 * max(map(abs, offsets)) ** 2:
        return SILENT
    below = -10 * STEPS_PER_DECIBEL * np.log10(np.maximum(mono_powers / peak, 1e-20))
    envelope = np.minimum(np.rint(below), 255).astype(np.uint8).tobytes()
    scan = Scan(envelope, content, content, channel, offsets, peak, [])
    if depth == "calls":
        mono = (
            piece.mean(axis=0) if channel is None and channels > 1 else piece[channel or 0]
            for piece in _pieces(span, audio, offsets)
        )
        scan.calls = find_calls(np.concatenate([band_envelopes(piece, rate) for piece in mono]), rate)
    return scan


def _fingerprint_file(file: FingerprintedFile) -> Computed:
    """Of its parts, in order. Of a damaged file, as far as it can be read."""
    path, prints = Path(file.location), []
    try:
        info = audio_info(path)
        for start, end in file.parts or [(0.0, math.inf)]:
            while (left := min(end, info.duration) - start) > 0:
                audio = read_span(path, start, min(left, PIECE), info.sample_rate)
                prints.append(_fingerprint(audio, info.sample_rate, start))
                start += PIECE
    except UnreadableAudioError:
        raise
    except UnusableAudioError:
        pass
    return Computed(b"".join(prints))


def _fingerprint(audio: Audio, rate: int, start: Seconds) -> bytes:
    with np.errstate(invalid="ignore", over="ignore"):
        mono = with_channels(audio, 1) if len(audio) > 1 else audio
    return fingerprint(mono[0], rate, start)
