"""Reading and writing audio files. Arrays are float32, shaped (channels, samples)."""

import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias

import numpy as np
import soundfile
from numpy.typing import NDArray

from synthkit.clip import Audio, Stem, to_samples
from synthkit.dsp.activity import FRAME_RATE, runs
from synthkit.dsp.mix import from_pcm16, to_pcm16
from synthkit.dsp.offset import recording_offsets
from synthkit.errors import SynthkitError, shell_command, some_of
from synthkit.formats.audio.parts import FilePart, PartReader, WrongLengthError, first_bytes, stream_parts
from synthkit.formats.audio.sizes import CONTAINERS, sized_parts
from synthkit.formats.audio.wav import MOST_BYTES, write_floats, write_pcm16
from synthkit.plan import Seconds
from synthkit.runtime.files import let_go, writing
from synthkit.spatial import MicrophoneArray

AudioFormat = Literal["wav", "flac"]
BitDepth = Literal[16, 24, "float"]
Stamp = tuple[int, int, int]
"""A file's size and times, which change whenever it does."""

_FILES_REMEMBERED = 1 << 15
_LARGE = 50_000
"""Samples. Smaller files are best left for the system to write in bulk."""
_FLAC_LEVEL = 3 / 8
"""Level 3 of 8. The usual 5 takes a tenth longer to save half a percent."""
_CONTEXT: Seconds = 0.25
"""Read on each side of a span, for the resampler's filter and for an MP3 decoder to settle after a seek."""
_CUT_IN_LOG = re.compile(r"lacks an end-of-stream bit.*Junk after|Seems to be a truncated file", re.DOTALL)
_LONGEST_OGG_PAGE = 256 * 2048
"""Frames: a page has up to 255 packets, each half of a block of up to 4096 in libvorbis."""
_PADDING = 32
"""So many samples of zero in a row were never recorded, and have no DC offset."""
_SYSTEM_ERROR = 2
"""libsndfile's SF_ERR_SYSTEM."""


class UnusableAudioError(SynthkitError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class UnreadableAudioError(UnusableAudioError):
    """The system failed to read the file. The file may be sound, and another try may work."""


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    channels: int
    frames: int

    @property
    def duration(self) -> Seconds:
        return self.frames / self.sample_rate


@dataclass(frozen=True, slots=True)
class RepairedFile:
    """Stands for an open file that libsndfile would not read whole: its streams, each under a true header."""

    path: Path
    parts: list[FilePart]
    edges: list[int]
    """The first frame of each part, and then the end of the last."""
    samplerate: int
    channels: int
    format: str
    subtype: str

    @property
    def frames(self) -> int:
        return self.edges[-1]

    def tell(self) -> int:
        return 0

    def read(self, start: int, stop: int) -> Audio:
        pieces = [np.empty((self.channels, 0), np.float32)]
        with self.path.open("rb") as raw:
            for part, (first, end) in zip(self.parts, pairwise(self.edges), strict=True):
                if (count := min(stop, end) - (begin := max(start, first))) > 0:
                    with soundfile.SoundFile(view := PartReader(raw, part)) as file:
                        pieces.append(fitted(read_frames(file, begin - first, begin - first + count), count))
                    view.raise_failure()
        return np.concatenate(pieces, axis=1)


AudioFile: TypeAlias = soundfile.SoundFile | RepairedFile


@contextmanager
def open_audio(path: Path) -> Iterator[AudioFile]:
    """Open a file for `read_frames`. Failures, also those while it is read, name the file and the cause."""
    with naming_failures(path):
        if repaired := _repaired(os.fspath(path), _stamp(path)):
            yield repaired
        else:
            with _opened(path) as file:
                yield file


def _opened(path: Path) -> soundfile.SoundFile:
    return soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(_FILES_REMEMBERED)
def _repaired(location: str, stamp: Stamp) -> RepairedFile | None:
    """None for an ordinary file."""
    if not (size := stamp[0]):
        raise UnusableAudioError(Path(location), "the file is empty")
    with open(location, "rb") as raw:  # noqa: PTH123 - a Path costs more than the call
        first, magic = first_bytes(raw)
        if magic in CONTAINERS:
            parts = sized_parts(raw, first, size)
        else:
            parts = stream_parts(raw, location, magic, first, size)
        if not parts or _is_guessed_well(path := Path(location), parts):
            return None
        forms, edges = [], [0]
        for part in parts:
            with soundfile.SoundFile(view := PartReader(raw, part)) as file:
                view.raise_failure()
                _refuse_unusable(path, file)
                forms.append((file.samplerate, file.channels, file.format, file.subtype))
                edges.append(edges[-1] + (file.frames if part.frames is None else part.frames))
    if len(kinds := dict.fromkeys(f"{form[1]} channel(s) at {form[0]:,} Hz" for form in forms)) > 1:
        cause = f"it joins recordings of different kinds: {some_of(list(kinds), 3, '; ')}"
        raise UnusableAudioError(path, f"{cause}; {_conversion(path, 'to give them one form')}")
    return RepairedFile(path, parts, edges, *forms[0])


def _is_guessed_well(path: Path, parts: list[FilePart]) -> bool:
    """For an MP3 of constant bit rate, libsndfile's guess is a little long, and the rest is read as silence."""
    if len(parts) > 1 or (frames := parts[0].frames) is None:
        return False
    with suppress(soundfile.LibsndfileError), _opened(path) as file:
        return bool(-1152 <= file.frames - frames <= frames / 200 + file.samplerate / 10)
    return False


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableAudioError(path, f"cannot be read: {error.strerror}") from None
    except WrongLengthError as error:
        raise UnusableAudioError(path, f"{error}; {_conversion(path, 'to keep what is there')}") from None
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:
            raise UnreadableAudioError(path, "cannot be read: the operating system refused access") from None
        cause = f"damaged, or not a format that libsndfile reads ({error.error_string.strip(' .')})"
        advice = f"WAV, FLAC, Ogg, Opus, MP3 and AIFF work; {_conversion(path, 'to convert another format')}"
        raise UnusableAudioError(path, f"{cause}; {advice}") from None


def _conversion(path: Path, purpose: str) -> str:
    """An absolute path cannot be taken for an option or a protocol. Floats keep every sample as it is."""
    source = path.absolute()
    repaired = f"{source.with_suffix('')}-repaired.wav"
    words = ["ffmpeg", "-i", str(source), "-c:a", "pcm_f32le", "-rf64", "auto", repaired]
    return f"{purpose}, replace it with the result of: {shell_command(*words)}"


def audio_info(path: Path) -> AudioInfo:
    with open_audio(path) as file:
        return checked_info(path, file)


def checked_info(path: Path, file: AudioFile) -> AudioInfo:
    """The form of an open file. A file that cannot be used is refused."""
    if not isinstance(file, RepairedFile):
        _refuse_unusable(path, file)
    if file.frames == 0:
        raise UnusableAudioError(path, "holds no audio")
    return AudioInfo(file.samplerate, file.channels, file.frames)


def _refuse_unusable(path: Path, file: soundfile.SoundFile) -> None:
    if not file.seekable():
        advice = _conversion(path, "to convert it to PCM")
        raise UnusableAudioError(path, f"its encoding, {file.subtype}, does not support seeking; {advice}")
    if file.samplerate < FRAME_RATE:
        raise UnusableAudioError(path, f"damaged: its sample rate is {file.samplerate} Hz")
    if file.frames >= 2**62 or _is_cut(path, file):
        raise WrongLengthError("truncated: the file ends before its audio does")


def _is_cut(path: Path, file: soundfile.SoundFile) -> bool:
    """libsndfile reads what is left of these formats, and mentions the cut only in its log, if at all."""
    if (kind := file.format) == "NIST":
        with path.open("rb") as raw:
            stated = re.search(rb"sample_count -i (\d+)", raw.read(1024))
        return bool(stated and int(stated[1]) > file.frames)
    return kind in ("OGG", "VOC") and bool(_CUT_IN_LOG.search(file.extra_info))


def read_frames(file: AudioFile, start: int, stop: int) -> Audio:
    """Seek and read at the file's own rate. The result is shorter if the file ends first."""
    if isinstance(file, RepairedFile):
        return file.read(start, stop)
    # A seek into the last page of an Ogg Vorbis file lands in the wrong place, so that page is reached by reading.
    first = min(start, max(file.frames - _LONGEST_OGG_PAGE, 0)) if file.subtype == "VORBIS" else start
    if file.tell() != first:
        file.seek(first)
    # We scale 16-bit samples several times faster than libsndfile does, to the same values.
    as_integers = file.subtype == "PCM_16"
    frames = file.read(stop - first, dtype="int16" if as_integers else "float32", always_2d=True)
    return from_pcm16(frames) if as_integers else np.ascontiguousarray(frames[start - first :].T)


def resampled(audio: Audio, old_rate: int, new_rate: int) -> Audio:
    if old_rate == new_rate:
        return audio
    import soxr

    return np.ascontiguousarray(soxr.resample(audio.T, old_rate, new_rate).T)


def fitted(audio: Audio, samples: int) -> Audio:
    """Cut to a length, or padded to it with silence."""
    missing = samples - audio.shape[1]
    return np.pad(audio, ((0, 0), (0, missing))) if missing > 0 else np.ascontiguousarray(audio[:, :samples])


def with_channels(audio: Audio, channels: int, array: MicrophoneArray | None = None) -> Audio:
    """As it is if the count is right; else mixed down, and the same in every channel."""
    if len(audio) == channels:
        return audio
    mono = audio
    if array == "foa":
        # The mean of W, Y, Z and X is deaf to the back and to the right. W hears all directions alike.
        mono = audio[:1].copy()
    elif len(audio) > 1:
        mono = sum(audio[2:], audio[:1] + audio[1])
        mono /= len(audio)
        energies = np.vecdot(audio, audio)
        if channels_cancel(float(np.vecdot(mono[0], mono[0])), float(energies.mean())):
            mono = audio[None, energies.argmax()].copy()
    return mono if channels == 1 else np.repeat(mono, channels, axis=0)


def channels_cancel(mixed_energy: float, channel_energy: float) -> bool:
    """Whether a mix-down loses so much that the loudest channel must stand for the recording."""
    return mixed_energy < 0.1 * channel_energy


def remove_offsets(audio: Audio, offsets: Sequence[float]) -> None:
    """Take each channel's DC offset away, in place."""
    for row, offset in zip(audio, offsets, strict=False):
        if offset:
            shift = np.full(len(row), offset, np.float32)
            for start, end in runs(np.abs(row) < abs(offset) / 100, 1.0):
                if end - start >= _PADDING:
                    shift[start:end] = 0
            row -= shift


def without_offsets(audio: Audio, sample_rate: int) -> Audio:
    """A whole recording less its DC offsets; the same array if it has none."""
    offsets = recording_offsets(lambda start, stop: audio[:, start:stop], audio.shape[1], sample_rate)
    if not any(offsets):
        return audio
    remove_offsets(centred := audio.copy(), offsets)
    return centred


@lru_cache(_FILES_REMEMBERED)
def _file_offsets(path: Path, stamp: Stamp) -> list[float]:
    with open_audio(path) as file:
        return recording_offsets(partial(read_frames, file), file.frames, file.samplerate)


def read_span(
    path: Path,
    start: Seconds,
    duration: Seconds,
    sample_rate: int,
    channels: int | None = None,
    offsets: Sequence[float] | Literal["measured"] = (),
) -> Audio:
    """Part of a file, found by seeking, and silent past the file's end. `channels` defaults to the file's.

    Each channel's DC offset is removed before resampling, which would make a click of it at the file's edges.
    "measured" offsets are those of the whole recording, which a process finds once for each file.
    """
    first, samples = to_samples(start, sample_rate), to_samples(duration, sample_rate)
    with open_audio(path) as file:
        rate = file.samplerate
        context = 0.0 if rate == sample_rate and file.format != "MP3" else _CONTEXT
        # Reading starts on an instant that both rates share, so neighbouring spans join exactly.
        ticks_per_second = math.gcd(rate, sample_rate)
        tick = max(first - to_samples(context, sample_rate), 0) * ticks_per_second // sample_rate
        stop = min(math.ceil(((first + samples) / sample_rate + context) * rate), file.frames)
        begin = min(tick * rate // ticks_per_second, stop)
        # An MP3 may end before its estimated length. Padding it first gives what resampling a cached copy does.
        audio = fitted(read_frames(file, begin, stop), stop - begin)
        if isinstance(offsets, str):
            if stop - begin == file.frames:
                audio, offsets = without_offsets(audio, rate), ()
            else:
                offsets = _file_offsets(path, _stamp(path))
    if audio.size == 0:
        return np.zeros((channels or len(audio), samples), np.float32)
    remove_offsets(audio, offsets)
    audio = resampled(with_channels(audio, channels or len(audio)), rate, sample_rate)
    return fitted(audio[:, first - tick * sample_rate // ticks_per_second :], samples)


def why_unwritable(audio_format: str, sample_rate: int, channels: int) -> str | None:
    """What keeps a format from holding such audio, if anything does."""
    if channels > (most := 8 if audio_format == "flac" else 1024):
        return f"{audio_format.upper()} holds at most {most:,} channels, not {channels:,}"
    # Each frame gives the rate in 16 bits, as hertz or as tens of hertz.
    if audio_format == "flac" and sample_rate > 65_535 and (sample_rate % 10 or sample_rate > 655_350):
        return (
            f"FLAC cannot hold a rate of {sample_rate:,} Hz: above 65,535 Hz, it has only "
            "multiples of 10 up to 655,350"
        )
    return None


def write_audio(path: Path, audio: Audio, sample_rate: int, bit_depth: BitDepth = 16) -> None:
    """Write WAV or FLAC, by the path's ending. The bytes depend only on the audio."""
    with writing(path) as file:
        _encode(file, audio, sample_rate, path.suffix[1:], bit_depth)
        if audio.size >= _LARGE:
            let_go(file, path)


def write_stem(path: Path, stem: Stem, samples: int, sample_rate: int) -> None:
    """A float WAV of so many samples. On most file systems, the silence around the stem takes no space."""
    with writing(path) as file:
        write_floats(file, stem.audio, sample_rate, stem.start, samples - stem.end)
        if stem.audio.size >= _LARGE:
            let_go(file, path)


def encoded_audio(audio: Audio, sample_rate: int, audio_format: str, bit_depth: BitDepth) -> bytes:
    """What `write_audio` would put in a file."""
    _encode(file := io.BytesIO(), audio, sample_rate, audio_format, bit_depth)
    return file.getvalue()


def _encode(file: BinaryIO, audio: Audio, sample_rate: int, audio_format: str, bit_depth: BitDepth) -> None:
    if cause := why_unwritable(audio_format, sample_rate, len(audio)):
        raise SynthkitError(cause)
    is_huge = audio.size * (4 if bit_depth == "float" else bit_depth // 8) > MOST_BYTES
    if audio_format != "flac" and bit_depth != 24 and not is_huge:
        (write_pcm16 if bit_depth == 16 else write_floats)(file, audio, sample_rate)
        return
    samples: NDArray[Any]
    if bit_depth == 24:
        # libsndfile takes the top 24 bits of 32.
        samples = np.clip(np.rint(audio.T * np.float32(2**23)), -(2**23), 2**23 - 1).astype(np.int32) << 8
    else:
        samples = to_pcm16(audio) if bit_depth == 16 else audio.T
    container, level = (
        ("FLAC", _FLAC_LEVEL) if audio_format == "flac" else ("RF64" if is_huge else "WAV", None)
    )
    # Through memory, since soundfile would swallow the error of a full disk.
    encoded, subtype = io.BytesIO(), "FLOAT" if bit_depth == "float" else f"PCM_{bit_depth}"
    soundfile.write(encoded, samples, sample_rate, subtype, format=container, compression_level=level)
    file.write(encoded.getbuffer())
