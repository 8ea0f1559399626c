"""Decoding a bank's files and regions once, for their hashes and envelopes, and keeping those in the cache.

A bank has one of each for every file, so they are not frozen, which would triple the time to make them.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import orjson

from synthkit.banks.cache import Passing, WithExtras, array_path, cached_array, cached_results, entry_name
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
from synthkit.runtime.workers import Workers

PIECE = 60
"""Audio is decoded this many seconds at a time, so memory does not grow with a file's length."""
STEPS_PER_DECIBEL = 2
_FILTER_CONTEXT: Seconds = 0.1


@dataclass(slots=True, eq=False)
class Scan:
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
    envelope: bytes
    """How far each 10 ms frame is below the loudest, in half decibels."""

    @classmethod
    def from_facts(cls, facts: Sequence[Any], envelope: bytes) -> "Scan":
        checksum, content, channel, offsets, peak, calls = facts
        return cls(checksum, content, channel, offsets, peak, calls, envelope)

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
    location: str
    stamp: str
    identity: str
    """A hash of blocks spread through the file, which a copy shares, also in another lossless format."""
    info: AudioInfo
    whole: Scan | str | None = None
    """The scan of all of it, or what is wrong with that; None if only regions of it are used."""

    @property
    def path(self) -> Path:
        return Path(self.location)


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
        audio = read_span(
            self.probe.path, first / sample_rate, count / sample_rate, sample_rate, offsets=offsets
        )
        if self.band:
            audio = band_limited(audio, sample_rate, self.band)
        return np.ascontiguousarray(audio[:, before : before + samples])


Facts = tuple[list[Any], bytes]
"""The fields of a probe or of a scan, in order, and the envelope."""

SILENT = "is silent"
_SAMPLED_BLOCKS, _BLOCK = 32, 1 << 16
_SHORT = _SAMPLED_BLOCKS * _BLOCK
"""In samples. The blocks cover all of such a file, so one decoding and one hash of it serve for everything."""
_LOSSLESS = ("PCM_", "FLOAT", "DOUBLE")
_COMPRESSED = ("FLAC", "OGG", "MP3")


def examine_file(
    task: tuple[str, bool], keep: bool = False, prints: list[bytes] | None = None, calls: bool = False
) -> Facts:
    """Given its location, and whether all of it is to be scanned.

    With `keep`, a short compressed file is left in the cache, to spare its first use the decoding.
    The fingerprints of a scanned file's pieces are added to `prints`. With `calls`, it is searched for those.
    """
    location, whole = task
    path, audio, content = Path(location), None, ""
    with open_audio(path) as file, path.open("rb", buffering=0) as raw:
        info = checked_info(path, file)
        rate, frames = info.sample_rate, info.frames
        keep &= file.format in _COMPRESSED
        if whole and frames <= _SHORT:
            # Checking an MP3 reads near its end, and the decoder would carry some of that back to the start.
            with open_audio(path) if file.tell() else nullcontext(file) as fresh:
                decoded = audio = fitted(read_frames(fresh, 0, frames), frames)
            content = _hash(
                rate, frames, (np.ascontiguousarray(decoded[:, at:][:, :_BLOCK]) for at in _starts(frames))
            )
        if file.subtype.startswith(_LOSSLESS):
            identity = content or _hash(
                rate, frames, (read_frames(file, at, at + _BLOCK) for at in _starts(frames))
            )
        else:
            # Lossy decoders differ between machines in the last bit, so there the bytes stand for the audio.
            size = path.stat().st_size
            identity = _hash(rate, size, (_bytes_at(raw, at) for at in _starts(size)))
            raw.seek(0)
        checksum = hashlib.file_digest(raw, "sha256").hexdigest() if whole else ""
    header = [identity, rate, info.channels, frames]
    if not whole:
        return [*header, None], b""
    span = Span(Probe(location, "", identity, info))
    try:
        if audio is None:
            content, moments = _read(span, prints=prints)
        else:
            moments = frame_moments(audio, rate)
            if prints is not None:
                pieces = range(0, frames, PIECE * rate)
                prints += [_fingerprint(audio[:, at : at + PIECE * rate], rate, at / rate) for at in pieces]
        facts, envelope = _measured(span, moments, audio, calls)
    except UnreadableAudioError:
        raise
    except UnusableAudioError as error:
        return [*header, error.cause], b""
    if keep and audio is not None and span.pieces(rate) == 1:
        # Measuring it has removed its DC offsets, as `Span.read_piece` would.
        scan = Scan.from_facts([checksum, content, *facts], envelope)
        cached_array(span.cache_path(scan, 0, rate, info.channels), info.channels, lambda: decoded)
    return [*header, [checksum, content, *facts]], envelope


def examine_region(span: Span) -> Facts:
    if span.band and span.band[0] >= (highest := span.probe.info.sample_rate / 2):
        cause = f"its box lies above the {highest:g} Hz that the recording can hold"
        raise UnusableAudioError(span.probe.path, cause)
    content, moments = _read(span)
    facts, envelope = _measured(span, moments)
    return [content, content, *facts], envelope


def fingerprint_parts(path: Path, parts: Sequence[tuple[Seconds, Seconds]]) -> bytes:
    """Of some stretches of a file, in order. Of a damaged file, as far as it can be read."""
    prints = []
    try:
        info = audio_info(path)
        for start, end in parts:
            while (left := min(end, info.duration) - start) > 0:
                audio = read_span(path, start, min(left, PIECE), info.sample_rate)
                prints.append(_fingerprint(audio, info.sample_rate, start))
                start += PIECE
    except UnreadableAudioError:
        raise
    except UnusableAudioError:
        pass
    return b"".join(prints)


def _fingerprint(audio: Audio, rate: int, start: Seconds) -> bytes:
    with np.errstate(invalid="ignore", over="ignore"):
        mono = with_channels(audio, 1) if len(audio) > 1 else audio
    return fingerprint(mono[0], rate, start)


def _starts(size: int) -> range:
    return range(0, size, max(size // _SAMPLED_BLOCKS, _BLOCK))


def _bytes_at(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(_BLOCK)


def _hash(rate: int, size: int, blocks: Iterable[Any]) -> str:
    digest = hashlib.sha256(f"{rate} {size}".encode())
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def _read(
    span: Span, offsets: Sequence[float] = (), prints: list[bytes] | None = None
) -> tuple[str, Moments]:
    """The hash of its samples, and their moments."""
    rate = span.probe.info.sample_rate
    content, moments = hashlib.sha256(str(rate).encode()), []
    for piece in range(span.pieces(rate)):
        audio = span.read_piece(piece, rate, offsets)
        content.update(audio.data)
        moments.append(frame_moments(audio, rate))
        if prints is not None:
            prints.append(_fingerprint(audio, rate, piece * PIECE))
    return content.hexdigest(), np.concatenate(moments, axis=2)


def _measured(span: Span, moments: Moments, audio: Audio | None = None, calls: bool = False) -> Facts:
    """A scan's fields from `channel` on. `audio` is the whole span, if it is at hand, and may be changed."""
    channels, powers, means = span.probe.info.channels, moments[0], moments[1]
    totals = powers.sum(axis=1).tolist()
    if not math.isfinite(sum(totals)):
        raise UnusableAudioError(span.probe.path, "holds NaN or infinite samples")
    offsets = [dc_offset(powers[channel], means[channel]) for channel in range(channels)]
    if any(offsets):
        if audio is None:
            powers = _read(span, offsets)[1][0]
        else:
            remove_offsets(audio, offsets)
            powers = frame_moments(audio, span.probe.info.sample_rate)[0]
        totals = powers.sum(axis=1).tolist()
    apart = totals[:channels]
    channel = apart.index(max(apart)) if channels_cancel(totals[-1], sum(apart) / channels) else None
    heard = powers[-1 if channel is None else channel]
    peak = float(heard.max())
    if peak <= 1e-8 * max(map(abs, offsets)) ** 2:
        raise UnusableAudioError(span.probe.path, SILENT)
    below = -10 * STEPS_PER_DECIBEL * np.log10(np.maximum(heard / peak, 1e-20))
    facts = [channel, offsets, peak, _calls(span, audio, channel, offsets) if calls else []]
    return facts, np.minimum(np.rint(below), 255).astype(np.uint8).tobytes()


def _calls(span: Span, audio: Audio | None, channel: int | None, offsets: Sequence[float]) -> Calls | None:
    rate = span.probe.info.sample_rate
    pieces = (
        (span.read_piece(at, rate, offsets) for at in range(span.pieces(rate))) if audio is None else [audio]
    )
    heard = (
        each.mean(axis=0) if channel is None and len(each) > 1 else each[channel or 0] for each in pieces
    )
    return find_calls(np.concatenate([band_envelopes(each, rate) for each in heard]), rate)


Task = TypeVar("Task")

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


def probe_files(
    files: Sequence[tuple[str, bool]], workers: Workers, calls: bool = False
) -> list[Probe | str]:
    """For each file's location, and whether to scan all of it: its probe, or what is wrong with it.

    With `calls`, the scans tell the calls from the ambience.
    """
    stamps = [file_stamp(location) for location, _ in files]
    names = [
        f"scan {location} {stamp} {whole} {whole and calls}".encode("utf-8", "surrogatepass")
        for (location, whole), stamp in zip(files, stamps, strict=True)
    ]
    keep = sum(int(stamp.partition(" ")[0] or 0) for stamp in stamps) <= _SMALL_BANK
    results = cached_results("Scanning files", partial(_stored_file, keep, calls), files, names, workers)
    probes: list[Probe | str] = []
    info_of = cache(AudioInfo)
    for (location, _), stamp, stored in zip(files, stamps, results, strict=True):
        text, _, envelope = stored.partition(b"\n")
        if isinstance(facts := orjson.loads(text), str):
            probes.append(facts)
        else:
            identity, rate, channels, frames, whole = facts
            info = info_of(rate, channels, frames)
            probes.append(Probe(location, stamp, identity, info, whole and _scan(whole, envelope)))
    return probes


def scan_regions(spans: Sequence[Span], workers: Workers) -> list[Scan | str]:
    """For each span, its scan or what is wrong with it."""
    names = [os.fsencode(f"part {s.probe.location} {s.probe.stamp} {s.region} {s.band}") for s in spans]
    results = cached_results("Scanning regions", partial(_stored, examine_region), spans, names, workers)
    parts = (stored.partition(b"\n") for stored in results)
    return [_scan(orjson.loads(text), envelope) for text, _, envelope in parts]


def fingerprints(files: Sequence[FingerprintedFile], workers: Workers) -> list[bytes]:
    """Those of scanned files are in the cache already, in rows of their own that a warm start need not load."""
    return cached_results(
        "Taking fingerprints", _fingerprint_of_file, files, list(map(_name_of, files)), workers
    )


def _name_of(file: FingerprintedFile) -> bytes:
    return f"fingerprint {file.location} {file.stamp} {file.parts}".encode("utf-8", "surrogatepass")


def _fingerprint_of_file(file: FingerprintedFile) -> bytes:
    return fingerprint_parts(Path(file.location), file.parts or [(0.0, math.inf)])


def _stored_file(keep: bool, calls: bool, file: tuple[str, bool]) -> bytes:
    heard, prints = FingerprintedFile.of(file[0]), list[bytes]()
    stored = _stored(partial(examine_file, keep=keep, prints=prints, calls=calls), file)
    if not prints or isinstance(stored, Passing):
        return stored
    result = WithExtras(stored)
    result.extras = {_name_of(heard): b"".join(prints)}
    return result


def _stored(examine: Callable[[Task], Facts], task: Task) -> bytes:
    """A line of JSON, with the facts or the cause that there are none, and then the envelope."""
    try:
        facts, envelope = examine(task)
    except UnusableAudioError as error:
        kind = Passing if isinstance(error, UnreadableAudioError) else bytes
        return kind(orjson.dumps(error.cause) + b"\n")
    return orjson.dumps(facts) + b"\n" + envelope


def _scan(facts: Any, envelope: bytes) -> Scan | str:
    return facts if isinstance(facts, str) else Scan.from_facts(facts, envelope)
