"""Audio from a pipe, which cannot seek and may never end: WAV, or raw samples with no header."""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import soundfile

from synthkit.clip import Audio
from synthkit.errors import SynthkitError

Encoding = Literal["u8", "s16le", "s24le", "s32le", "f32le", "f64le", "alaw", "mulaw"]
"""As ffmpeg names them."""

_ENCODINGS: dict[Encoding, tuple[str, int, int]] = {
    "u8": ("PCM_U8", 1, 1),
    "s16le": ("PCM_16", 1, 2),
    "s24le": ("PCM_24", 1, 3),
    "s32le": ("PCM_32", 1, 4),
    "f32le": ("FLOAT", 3, 4),
    "f64le": ("DOUBLE", 3, 8),
    "alaw": ("ALAW", 6, 1),
    "mulaw": ("ULAW", 7, 1),
}
"""libsndfile's name, WAV's number, and the bytes of a sample."""
_EXTENSIBLE = 0xFFFE
_OTHER_FORMATS = (b"fLaC", b"OggS", b"ID3", b"FORM", b"caff", b".snd", b"RIFX", b"riff")
_UNKNOWN_SIZE = 0x7FFF0000
"""Whoever writes to a pipe cannot know the size, and states 0 or at least this."""
_LONGEST_HEADER = 1 << 24
_READ = 1 << 18
_MOST_CHANNELS = 64
_ADVICE = "convert it in the pipe, as in: ffmpeg -i INPUT -f wav - | synthkit detect MODEL -"


@dataclass(frozen=True)
class AudioPipe:
    """Iterating gives pieces shaped (channels, samples), each as soon as it has come."""

    file: io.BufferedIOBase
    sample_rate: int
    channels: int
    encoding: Encoding
    size: float = math.inf
    start: bytes = b""
    """The bytes of samples that were read to look for a header."""

    @classmethod
    def open(
        cls, file: io.BufferedIOBase, sample_rate: int | None, channels: int, encoding: Encoding
    ) -> Self:
        """The arguments describe raw samples. A WAV header takes their place."""
        if not (start := file.read(12)):
            raise _error("is empty; did the program before it fail?")
        if start[:4] in (b"RIFF", b"RF64") and start[8:] == b"WAVE":
            pipe = cls(file, *_wav_header(file))
        elif start.startswith(_OTHER_FORMATS):
            raise _error(f"is neither WAV nor raw samples; {_ADVICE}")
        elif sample_rate is None:
            raise _error(f"has no WAV header; for raw samples give --sample-rate, or else {_ADVICE}")
        else:
            pipe = cls(file, sample_rate, channels, encoding, start=start)
        if not 1 <= pipe.channels <= _MOST_CHANNELS:
            raise _error(f"has {pipe.channels} channels; it must have from 1 to {_MOST_CHANNELS}")
        return pipe

    def __iter__(self) -> Iterator[Audio]:
        subtype, _, width = _ENCODINGS[self.encoding]
        form = {
            "samplerate": self.sample_rate,
            "channels": self.channels,
            "subtype": subtype,
            "endian": "LITTLE",
        }
        held, left = self.start, self.size
        while True:
            if whole := len(held) - len(held) % (width * self.channels):
                samples = soundfile.read(io.BytesIO(held[:whole]), dtype="float32", format="RAW", **form)[0]
                yield np.atleast_2d(samples.T)
            if not (fresh := self.file.read1(int(min(_READ, left)))):
                return
            held, left = held[whole:] + fresh, left - len(fresh)


def _wav_header(file: io.BufferedIOBase) -> tuple[int, int, Encoding, float]:
    form, read = b"", 0
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        if name == b"data" and len(form) >= 16:
            kind, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", form)
            kind = int.from_bytes(form[24:26], "little") if kind == _EXTENSIBLE else kind
            for encoding, (_, *layout) in _ENCODINGS.items():
                if layout == [kind, math.ceil(bits / 8)]:
                    return rate, channels, encoding, size if 0 < size < _UNKNOWN_SIZE else math.inf
            raise _error(
                f"is WAV of the encoding {kind:#x} with {bits} bits, which is not supported; {_ADVICE}"
            )
        if name == b"data" or (read := read + 8 + size) > _LONGEST_HEADER:
            break
        content = file.read(size + size % 2)
        form = content if name == b"fmt " else form
    raise _error("has a WAV header that is damaged or cut short")


def _error(cause: str) -> SynthkitError:
    return SynthkitError(f"standard input {cause}")
