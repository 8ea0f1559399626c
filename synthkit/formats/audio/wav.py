"""Writing WAV in 16 bits and as floats.

soundfile waits for the disk after each file, and stamps float files with the time. SciPy cannot leave holes in one.
"""

import os
import struct
from typing import BinaryIO

import numpy as np

from synthkit.clip import Audio
from synthkit.dsp.mix import round_into

MOST_BYTES = 2**32 - 64
"""Of samples. The header counts in 32 bits."""
_PCM, _FLOAT = 1, 3


def _header(kind: int, channels: int, samples: int, sample_rate: int) -> bytes:
    bits = 16 if kind == _PCM else 32
    frame = channels * bits // 8
    form = struct.pack("<HHIIHH", kind, channels, sample_rate, sample_rate * frame, frame, bits)
    if kind == _PCM:
        chunks = struct.pack("<4sI16s", b"fmt ", 16, form)
    else:
        chunks = struct.pack("<4sI18s4sII", b"fmt ", 18, form, b"fact", 4, samples)
    start = struct.pack("<4sI4s", b"RIFF", 12 + len(chunks) + samples * frame, b"WAVE")
    return start + chunks + struct.pack("<4sI", b"data", samples * frame)


def write_pcm16(file: BinaryIO, audio: Audio, sample_rate: int) -> None:
    """In one piece, which the system takes faster than a header and then the samples."""
    header = np.frombuffer(_header(_PCM, len(audio), audio.shape[1], sample_rate), np.int16)
    content = np.empty(len(header) + audio.size, np.int16)
    content[: len(header)] = header
    round_into(content[len(header) :], audio)
    file.write(content.data)


def write_floats(file: BinaryIO, audio: Audio, sample_rate: int, before: int = 0, after: int = 0) -> None:
    """With so many silent samples on each side. Those are skipped, so most file systems do not store them."""
    channels, samples = audio.shape
    file.write(_header(_FLOAT, channels, before + samples + after, sample_rate))
    file.seek(4 * channels * before, os.SEEK_CUR)
    frames = np.stack(list(audio), axis=1) if channels > 1 else audio
    file.write(np.ascontiguousarray(frames, np.float32).reshape(-1).data)
    file.truncate(file.tell() + 4 * channels * after)
