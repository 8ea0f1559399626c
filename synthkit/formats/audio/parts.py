"""Showing libsndfile a part of a file, under a repaired header. The file itself is never changed."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

BLOCK = 1 << 20


class WrongLengthError(Exception):
    """Says why a file cannot be read whole."""


@dataclass(frozen=True, slots=True)
class FilePart:
    """The bytes of one stream of audio."""

    start: int
    end: int
    patches: tuple[tuple[int, bytes], ...] = ()
    """What is read in place of the bytes at each position in the file."""
    frames: int | None = None
    """The length, if no header can give it."""
    claimed_size: int = 0
    """A larger size to report, where libsndfile reads no further than it estimates from the size."""


class PartReader(io.RawIOBase):
    """A part, as a file of its own."""

    def __init__(self, file: BinaryIO, part: FilePart) -> None:
        self._file, self._part, self._at = file, part, part.start
        self._failure: BaseException | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        start = self._part.start
        origin = (start, self._at, max(self._part.end, start + self._part.claimed_size))[whence]
        self._at = max(origin + offset, start)
        return self._at - start

    def readinto(self, buffer: memoryview, /) -> int:  # type: ignore[override]
        try:
            data = self._bytes(len(buffer))
        except BaseException as failure:  # libsndfile, which calls this, would take it for the file's end.
            self._failure, data = failure, bytearray()
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _bytes(self, count: int) -> bytearray:
        at, part = self._at, self._part
        if at >= part.end:
            # The MP3 decoder must be able to look for a tag in the last bytes.
            return bytearray(count if 0 < part.start + part.claimed_size - at <= 128 else 0)
        data = bytearray(read_at(self._file, at, min(count, part.end - at)))
        for place, patch in part.patches:
            if (first := max(place, at)) < (stop := min(place + len(patch), at + len(data))):
                data[first - at : stop - at] = patch[first - place : stop - place]
        return data


def read_at(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def places_of(file: BinaryIO, pattern: re.Pattern[bytes], start: int, end: int) -> Iterator[int]:
    """Where a pattern of up to 32 bytes starts."""
    size = 1 << 14
    while start < end:
        block = read_at(file, start, min(size + 32, end - start))
        yield from (start + found.start() for found in pattern.finditer(block) if found.start() < size)
        start, size = start + size, min(2 * size, BLOCK)


def past_id3(file: BinaryIO, at: int) -> int:
    """The end of any ID3v2 tags that start here."""
    while len(tag := read_at(file, at, 10)) == 10 and tag[:3] == b"ID3" and max(tag[6:]) < 128:
        at += (20 if tag[5] & 16 else 10) + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
    return at


def before_tags(file: BinaryIO, end: int) -> int:
    """The start of any ID3v1 and APE tags that end here."""
    while end > 128:
        tail = read_at(file, end - 128, 128)
        if tail[96:104] == b"APETAGEX":
            size = int.from_bytes(tail[108:112], "little") + 32 * (tail[119] >> 7)
        else:
            size = 128 * tail.startswith(b"TAG")
        if not 0 < size < end:
            break
        end -= size
    return end
