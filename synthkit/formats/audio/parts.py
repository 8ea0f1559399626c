"""The parts of a file that libsndfile is shown under a repaired header. The file itself is never changed.

MP3, FLAC and Ogg files may have a wrong length, or several streams joined end to end. Each `*_parts` function
takes a file of `size` bytes whose audio starts at `first`, and gives None if libsndfile reads it rightly as it is.
"""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from synthkit.plan import Seconds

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


def first_bytes(file: BinaryIO) -> tuple[int, bytes]:
    """Where the audio starts, and the four bytes there that tell its format."""
    return (first := past_id3(file, 0)), read_at(file, first, 4)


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


_MPEG_SYNC = re.compile(rb"(?=\xff[\xe2-\xff]|ID3[\2-\4]\0)")
_LONGEST_RESYNC = 1000
"""Bytes between two frames that the MP3 decoder skips by itself."""
_LONGEST_JUNK = 1 << 24
_KILOBITS = {
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
"""Bit rates, by whether it is MPEG-1 and by layer."""
_XING = (b"Xing", b"Info")
_MISCOUNTED = 4
"""Encoders differ by a few frames in what they count."""
_OGG_START = b"OggS\0\2" + bytes(8)
_LONGEST_PAGE = 1 << 16
_FLAC_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_FLAC_BLOCKS = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << power for power in range(8)))


class _Frame(NamedTuple):
    size: int
    tag: int
    """Where a Xing or Info tag would be."""
    form: tuple[int, int, bool]
    """Samples in a frame, the rate, and whether it is mono."""


@cache
def _mpeg_frame(second: int, third: int, mono: bool) -> _Frame | None:
    """From bytes of its header."""
    version, layer, bits, rate = second >> 3 & 3, 4 - (second >> 1 & 3), third >> 4, third >> 2 & 3
    if second < 0xE0 or version == 1 or layer == 4 or bits in (0, 15) or rate == 3:
        return None
    rate, is_first = (44100, 48000, 32000)[rate] >> (2, 0, 1, 0)[version], version == 3
    samples, slot = (384, 4) if layer == 1 else (1152 if is_first or layer == 2 else 576, 1)
    slots = samples * 125 * _KILOBITS[is_first, layer][bits - 1] // slot // rate + (third >> 1 & 1)
    return _Frame(slots * slot, ((21, 13), (36, 21))[is_first][mono], (samples, rate, mono))


def _frame_in(data: bytes, at: int = 0) -> _Frame | None:
    if at + 4 > len(data) or data[at] != 255:
        return None
    return _mpeg_frame(data[at + 1], data[at + 2], data[at + 3] >= 192)


def _next_frame(file: BinaryIO, at: int, end: int) -> int:
    """The first of several frames in a row, since a tag's picture holds single ones by chance; or else `end`."""
    skipped = at
    for start in places_of(file, _MPEG_SYNC, at, min(past_id3(file, at) + _LONGEST_JUNK, end)):
        if start >= skipped and (skipped := past_id3(file, start)) == start:
            forms: list[tuple[int, int, bool]] = []
            place = start
            while len(forms) < 4 and (frame := _frame_in(read_at(file, place, 4))):
                forms.append(frame.form)
                place += frame.size
            if len(set(forms)) == 1 and (len(forms) == 4 or place == end):
                return start
    return end


def _count_frames(file: BinaryIO, like: _Frame, start: int, last: int) -> tuple[int, int]:
    """How many frames of one stream follow each other from here, and where they end."""
    count = 0
    while True:
        block, at = read_at(file, start, min(BLOCK, last - start)), 0
        while (frame := _frame_in(block, at)) and at + frame.size <= len(block):
            if frame.form != like.form or block.startswith(_XING, at + frame.tag):
                break
            count, at = count + 1, at + frame.size
        if not at:
            return count, start
        start += at


def _mpeg_streams(file: BinaryIO, first: int, last: int) -> Iterator[tuple[int, int, int, _Frame]]:
    """The start and end of each, its number of frames, and the first of them."""
    start = _next_frame(file, first, last)
    while start < last and (opening := _frame_in(read_at(file, start, 4))):
        count, end = 1, start + opening.size
        following = end
        while following < last and following - end <= _LONGEST_RESYNC:
            more, reached = _count_frames(file, opening, following, last)
            if more:
                count, end = count + more, reached
            if (found := _next_frame(file, reached, last)) == following:
                break
            following = found
        yield start, end, count, opening
        start = following


def _mpeg_parts(file: BinaryIO, first: int, size: int) -> list[FilePart] | None:
    """libsndfile stops where the first Xing frame says, or where it guesses from the first frame's bit rate."""
    streams, parts = list(_mpeg_streams(file, first, before_tags(file, size))), []
    left = sum(count for _, _, count, _ in streams)
    for start, end, count, opening in streams:
        (samples, rate, _), tag = opening.form, read_at(file, start + opening.tag, 12)
        is_tag = tag.startswith(_XING)
        stated, found = int.from_bytes(tag[8:]) if is_tag and tag[7] & 1 else 0, count - is_tag
        if stated > left + _MISCOUNTED:
            raise _cut_short(stated * samples / rate, (left - 1) * samples / rate)
        left -= count
        if not stated:
            parts.append(
                FilePart(start, end, frames=found * samples, claimed_size=2 * opening.size * (count + 4))
            )
        elif len(streams) == 1 and found <= stated + 1:
            return None
        else:
            counts = found.to_bytes(4) + min(end - start, 2**32 - 1).to_bytes(4) * (tag[7] >> 1 & 1)
            parts.append(FilePart(start, end, ((start + opening.tag + 8, counts),)))
    return parts or None


def _cut_short(promised: Seconds, held: Seconds) -> WrongLengthError:
    return WrongLengthError(
        f"truncated: its header states {promised:.2f} s of audio, but it contains {held:.2f} s"
    )


def _stream_starts(
    file: BinaryIO, signature: bytes, first: int, size: int, count_at: Callable[[int], int | None] | None
) -> list[int]:
    """`count_at` numbers the next page or frame. If those numbers only rise, a large file need not be searched."""
    if count_at and size > BLOCK:
        # The numbers start again at a join, and steps that grow so slowly cannot miss that.
        places = (first + int(4096 * 1.4**step) for step in range(int(math.log((size - first) / 4096, 1.4))))
        counts = [count for at in (*places, size - _LONGEST_PAGE) if (count := count_at(at)) is not None]
        if counts == sorted(counts):
            return [first]
    return [first, *places_of(file, re.compile(re.escape(signature)), first + 1, size)]


def _ogg_parts(file: BinaryIO, first: int, size: int) -> list[FilePart] | None:
    """libsndfile reads only the first stream of a chain."""
    serial, last = read_at(file, first + 14, 4), before_tags(file, size)

    def page_at(at: int) -> int | None:
        block = read_at(file, at, _LONGEST_PAGE)
        if (page := block.find(b"OggS\0")) < 0 or page + 22 > len(block):
            return None
        is_own = block.startswith(serial, page + 14)
        return int.from_bytes(block[page + 18 : page + 22], "little") if is_own else -at

    starts = [first]
    for before, at in pairwise(_stream_starts(file, _OGG_START, first, last, page_at)):
        # Streams that play at the same time have their first pages side by side.
        if b"OggS" in read_at(file, before + 4, min(at - before - 4, 4096)):
            starts.append(at)
    if len(starts) == 1 and last == size:
        return None
    return [FilePart(start, before_tags(file, end)) for start, end in pairwise([*starts, last])]


@cache
def _crc_table(width: int, polynomial: int) -> list[int]:
    table = [byte << width - 8 for byte in range(256)]
    for _ in range(8):
        table = [(value << 1 ^ polynomial * (value >> width - 1)) % 2**width for value in table]
    return table


def _crc_holds(data: bytes, width: int) -> bool:
    """For bytes that end in FLAC's checksum of 8 or 16 bits."""
    table, crc = _crc_table(width, 0x07 if width == 8 else 0x8005), 0
    for byte in data:
        crc = table[crc >> width - 8 ^ byte] ^ (crc << 8) % 2**width
    return not crc


def _flac_frames(data: bytes, block: int) -> Iterator[tuple[int, int, int]]:
    """Where each frame starts in `data`, its first sample, and its number of samples, which is at most `block`."""
    for found in _FLAC_SYNC.finditer(data):
        header = data[found.start() : found.start() + 16].ljust(16, b"\0")
        # The number is coded as UTF-8 codes a character, but in up to 7 bytes.
        ones, code = 8 - (header[4] ^ 255).bit_length(), header[2] >> 4
        number, at = header[4] & 127 >> ones, 4 + max(ones, 1)
        for byte in header[5:at]:
            number = number << 6 | byte & 63
        spelled = {6: 1, 7: 2}.get(code, 0)
        samples = int.from_bytes(header[at : at + spelled]) + 1 if spelled else _FLAC_BLOCKS[code]
        at += spelled + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
        if code and ones not in (1, 8) and samples <= block and _crc_holds(header[: at + 1], 8):
            yield found.start(), number if header[1] & 1 else number * block, samples


def _flac_parts(file: BinaryIO, first: int, size: int) -> list[FilePart] | None:
    """Each frame holds its own position, so the last one tells the length, whatever the header says."""
    header, last = read_at(file, first, 26), before_tags(file, size)
    if len(header) < 26:
        return None

    def sample_at(at: int) -> int | None:
        frames = _flac_frames(read_at(file, at, _longest_frame(header)), int.from_bytes(header[10:12]))
        return next((sample for _, sample, _ in frames), None)

    if len(_stream_starts(file, header[:8], first, last, sample_at)) == 1:
        with suppress(WrongLengthError):
            if not _flac_part(file, first, last).patches:
                return None
    starts = _stream_starts(file, header[:8], first, last, None)
    return [_flac_part(file, start, before_tags(file, end)) for start, end in pairwise([*starts, last])]


def _longest_frame(header: bytes) -> int:
    return int.from_bytes(header[15:18]) or int.from_bytes(header[10:12]) * (1 + (header[20] >> 1 & 7)) * 5


def _flac_part(file: BinaryIO, start: int, end: int) -> FilePart:
    header = read_at(file, start, 26).ljust(26, b"\0")
    block, packed = int.from_bytes(header[10:12]), int.from_bytes(header[18:])
    rate, stated = max(packed >> 44, 1), packed % 2**36
    if opening := _first_sample(file, start, block):
        raise WrongLengthError(
            f"its frames are numbered from {opening / rate:.2f} s, as if it was cut from a longer file without decoding"
        )
    at = max(end - _longest_frame(header) - 16, start)
    frames = list(_flac_frames(tail := read_at(file, at, end - at), block))
    if not frames or sum(frames[-1][1:]) == stated:
        return FilePart(start, end)
    whole = next((frame for frame in reversed(frames[-8:]) if _crc_holds(tail[frame[0] :], 16)), None)
    _, sample, samples = whole or frames[-1]
    if stated in (sum(frame[1:]) for frame in ([whole] if whole else frames)):
        return FilePart(start, end)
    # Only the last frame of a stream is short.
    if stated > sample + samples and (not whole or samples >= int.from_bytes(header[8:10])):
        raise _cut_short(stated / rate, (sample + samples * bool(whole)) / rate)
    if not whole:
        raise WrongLengthError(
            f"truncated: it was never finished, and ends within a frame after {sample / rate:.2f} s"
        )
    return FilePart(start, end, ((start + 18, (packed - stated + (sample + samples) % 2**36).to_bytes(8)),))


def _first_sample(file: BinaryIO, start: int, block: int) -> int:
    at = start + 4
    while len(metadata := read_at(file, at, 4)) == 4:
        at += 4 + int.from_bytes(metadata[1:])
        if metadata[0] > 127:
            break
    return next((sample for _, sample, _ in _flac_frames(read_at(file, at, 16), block)), 0)


def stream_parts(file: BinaryIO, name: str, magic: bytes, first: int, size: int) -> list[FilePart] | None:
    """Of an Ogg, FLAC or MP3 file, told by its first bytes or else by its name."""
    if magic in (b"OggS", b"fLaC"):
        return (_ogg_parts if magic == b"OggS" else _flac_parts)(file, first, size)
    is_mpeg = magic.startswith(b"\xff") or name.lower().endswith((".mp3", ".mp2"))
    return _mpeg_parts(file, first, size) if is_mpeg else None
