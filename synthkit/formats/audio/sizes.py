"""Where the samples of a WAV, RF64, W64, AIFF, CAF or AU file really end.

A recorder writes the size last. After a power cut it is 0 or stale, past 4 GB it wraps, and some count the
header in. So it is believed only if nothing but metadata follows the samples that it covers.

Metadata after the samples, such as LIST, GUANO, ID3 or APE, is not audio. After a WAV's stated end, up to 128 KiB
of zeros count as padding, and any other 256 bytes or more that are not metadata count as samples.
"""

import re
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Literal

from synthkit.formats.audio.parts import FilePart, WrongLengthError, before_tags, past_id3, places_of, read_at

_NAME = re.compile(rb"[!-~][ -~]{3}")
_MAYBE_CHUNK = re.compile(rb"[A-Za-z_](?=[\w ]{3}(?:...\0|\0|\xf3\xac|/\x91))", re.DOTALL)
_ID3 = re.compile(rb"ID3")
_METADATA = re.compile(
    rb"LIST|JUNK|guan|GUANO|iXML|bext|cue |smpl|wamd|id3 |ID3[ \2-\4]|APETAGEX|LYRICS|<\?xml"
)
"""These are metadata even if their own sizes are wrong."""
_LONGEST_CHUNK, _LONGEST_ID3 = 1 << 16, 1 << 23
"""Bytes of metadata that are looked for at the end of a file. Only ID3 holds pictures."""
_LONGEST_PADDING = 1 << 17
"""Bytes of zeros, with which some recorders fill the disk's last cluster."""
_STRAY = 256
"""Fewer bytes than this after the samples are left unread."""
_MOST_CHUNKS = 10_000


@dataclass(frozen=True, slots=True)
class Container:
    """How a format lays out its chunks. Sizes are in bytes."""

    order: Literal["little", "big"]
    first_chunk: int = 12
    samples: bytes = b"data"
    name: int = 4
    size: int = 4
    alignment: int = 2
    counted: int = 0
    """How much of its own header a chunk's size includes."""

    def number(self, data: bytes) -> int:
        return int.from_bytes(data, self.order)

    def chunk(self, file: BinaryIO, at: int) -> tuple[bytes, int, int]:
        """Its name, and the start and end of its content."""
        header, start = read_at(file, at, self.name + self.size), at + self.name + self.size
        return header[:4], start, start + max(self.number(header[self.name :]) - self.counted, 0)


CONTAINERS = {
    b"RIFF": Container("little"),
    b"RIFX": Container("big"),
    b"RF64": Container("little"),
    b"riff": Container("little", first_chunk=40, name=16, size=8, alignment=8, counted=24),
    b"FORM": Container("big", samples=b"SSND"),
    b"caff": Container("big", first_chunk=8, size=8, alignment=1),
    b".snd": Container("big"),
    b"dns.": Container("little"),
}


def sized_parts(file: BinaryIO, first: int, size: int) -> list[FilePart] | None:
    """The recordings in a file of `size` bytes whose header is at `first`; None if libsndfile reads it rightly."""
    parts: list[FilePart] = []
    while first < size:
        magic = read_at(file, first, 4)
        form = CONTAINERS[magic]
        if not (samples := _samples(file, magic, first, size)):
            return parts or None
        field, width, start, stated = samples
        end, following = (
            (size, size) if stated == size else _true_end(file, magic, first, start, stated, size)
        )
        # Where libsndfile stops. It takes all the rest of a W64 file for samples, and refuses a short CAF file.
        stop = size if magic == b"riff" else stated if magic == b"caff" else min(stated, size)
        if not parts and following == size and 0 <= stop - end < form.alignment:
            return None
        patches = {field: end - start + form.counted}
        if width == 4 and end - start >= 2**31 - 2**16:
            # To libsndfile, each of these means "as far as the file goes".
            patches = {b"FORM": {field: 0}, b"RIFF": {field: 0, first + 4: 8}}.get(magic, {field: 2**32 - 1})
        elif magic in (b"RIFF", b"RIFX", b"FORM"):
            patches[first + 4] = end - first - 8
        encoded = tuple((at, value.to_bytes(width, form.order)) for at, value in patches.items())
        parts.append(FilePart(first, end, encoded))
        first = following
    return parts


def _samples(file: BinaryIO, magic: bytes, first: int, size: int) -> tuple[int, int, int, int] | None:
    """The place and width of the field that gives their size, where they start, and where it says that they end."""
    form = CONTAINERS[magic]
    if magic in (b".snd", b"dns."):
        header = read_at(file, first + 4, 8)
        start = first + form.number(header[:4])
        return (first + 8, 4, start, start + form.number(header[4:])) if start <= size else None
    at, wide = first + form.first_chunk, 0
    for _ in range(_MOST_CHUNKS):
        name, start, end = form.chunk(file, at)
        if start > size:
            break
        if name == b"ds64" and magic == b"RF64":
            wide = start + 8
        if name == form.samples:
            if wide:
                return wide, 8, start, start + form.number(read_at(file, wide, 8))
            return at + form.name, form.size, start, end
        if (at := end + (start - end) % form.alignment) >= size:
            break
    return None


def _true_end(
    file: BinaryIO, magic: bytes, first: int, start: int, stated: int, size: int
) -> tuple[int, int]:
    """Of the samples; and the start of a recording that is joined on, or else `size`."""
    form, last = CONTAINERS[magic], before_tags(file, size)
    for end in range(stated, last + 1, 2**32):
        if (reached := _past_metadata(file, form, end, last)) >= last:
            return end, size
        if (name := read_at(file, reached, 4)) in CONTAINERS and _samples(file, name, reached, last):
            return end, reached
    # An empty data chunk of AIFF or CAF still has a few bytes of its own.
    unfinished = stated <= start + 8
    if stated < last:
        tail = read_at(file, stated, _LONGEST_PADDING + 8)[: last - stated]
        rest = tail.lstrip(b"\0")
        is_padding = not rest and len(tail) <= _LONGEST_PADDING
        has_chunks = _past_metadata(file, form, stated, last) >= max(stated + 8, last - _LONGEST_PADDING)
        if has_chunks or _METADATA.match(tail if unfinished else rest) or (is_padding and not unfinished):
            return stated, size
    end = _before_metadata(file, form, start, last)
    if stated <= end:
        return end if unfinished or end - stated >= _STRAY else stated, size
    claimed, header = stated - start + form.counted, start - first
    # What programs write while they do not know the size, as when they write to a pipe.
    unknown = any(0 <= mark - claimed <= 2**16 + 2**12 for mark in (2**31, 2**32, 2**63, 2**64))
    unknown |= magic == b"FORM" and abs(claimed - 0x7F000000) <= 2**12
    is_whole = stated <= size or form.number(read_at(file, first + 4, 4)) == size - first - 8
    if unknown or is_whole or stated - end in (1, 36, 44, header - 8, header):
        return end, size
    raise WrongLengthError(
        f"truncated: its header states {stated - start:,} bytes of audio, but it contains {end - start:,}"
    )


def _before_metadata(file: BinaryIO, form: Container, start: int, last: int) -> int:
    """The start of the chunks and tags that end at `last`, after samples that begin at `start`."""
    end = max(last, start)
    while True:
        places = chain(
            places_of(file, _MAYBE_CHUNK, max(end - _LONGEST_CHUNK, start), end),
            places_of(file, _ID3, max(end - _LONGEST_ID3, start), end),
        )
        if (found := next((at for at in places if _past_metadata(file, form, at, last) >= last), end)) == end:
            return end
        end = found


def _past_metadata(file: BinaryIO, form: Container, at: int, last: int) -> int:
    """How far whole chunks and tags go on from here, short of `last` and of another recording."""
    for _ in range(_MOST_CHUNKS):
        # Not every writer pads a chunk.
        padding = read_at(file, at, form.alignment - 1)
        if (at := at + len(padding) - len(padding.lstrip(b"\0"))) >= last:
            break
        name, _start, end = form.chunk(file, at)
        if name.startswith(b"ID3") and not _NAME.match(name):
            end = past_id3(file, at)
        elif name in CONTAINERS or not _NAME.match(name):
            break
        if not at < end <= last:
            break
        at = end
    return at
