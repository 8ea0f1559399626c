"""Keeping the user's recordings out of every split but their own."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from synthkit.banks.catalog import Catalog
from synthkit.banks.copies import copy_groups, fingerprinted_files
from synthkit.banks.scan import FingerprintedFile
from synthkit.datasets.recordings import Recordings
from synthkit.errors import SynthkitError
from synthkit.formats.audio import AudioInfo, open_audio, read_frames
from synthkit.runtime.workers import Workers

_GLIMPSE, _BLOCK = 4096, 1 << 20
"""In samples: how much of a file is compared first, and how much of it is held at a time."""


@dataclass(frozen=True, slots=True)
class _Use:
    path: Path
    info: AudioInfo
    split: str
    heard: FingerprintedFile | None
    """None if the recipe exempts it from the search for copies."""
    bank: str | None = None

    def __str__(self) -> str:
        role = f"a source of bank {self.bank!r}" if self.bank else "a recording"
        return f"{self.path} is {role} in the split {self.split!r}"


def _bank_uses(catalog: Catalog) -> Iterator[_Use]:
    heard = fingerprinted_files(catalog.banks.values())
    for name, bank in catalog.banks.items():
        sources = [source for of_role in bank.sources.values() for source in of_role]
        for split in catalog.splits:
            for recording in dict.fromkeys(source.recording for source in catalog.in_split(sources, split)):
                yield _Use(recording.path, bank.probes[recording].info, split, heard.get(recording), name)


def _decoded_hash(path: Path, whole: bool) -> bytes:
    digest = hashlib.sha256()
    with open_audio(path) as file:
        size = _BLOCK if whole else _GLIMPSE
        for start in range(0, file.frames, size) if whole else (0, file.frames // 2):
            digest.update(read_frames(file, start, start + size).data)
    return digest.digest()


def _suspects(groups: Iterable[list[_Use]], key: Callable[[_Use], Hashable]) -> list[list[_Use]]:
    """Divide the groups by a key, and keep the parts that still put a recording beside another split."""
    parts: dict[Hashable, list[_Use]] = {}
    for number, group in enumerate(groups):
        for use in group:
            parts.setdefault((number, key(use)), []).append(use)
    return [part for part in parts.values() if not part[0].bank and len({use.split for use in part}) > 1]


def check_splits(sets: Iterable[Recordings], catalog: Catalog | None = None) -> None:
    """Refuse a recording that another split uses too, itself or as a copy of any part, in a bank or not."""
    uses = [
        _Use(file.path, file.info, each.settings.split, FingerprintedFile.of(str(file.path)))
        for each in sets
        for file in each
    ]
    if uses and catalog:
        uses += _bank_uses(catalog)
    if len({use.split for use in uses}) < 2:
        return
    decoded_hash = cache(_decoded_hash)
    # From the cheapest test to the dearest, so that only true copies are ever decoded whole.
    groups = _suspects([uses], lambda use: use.info)
    groups = _suspects(groups, lambda use: decoded_hash(use.path, False))
    for group in groups:
        for same in _suspects([group], lambda use: decoded_hash(use.path, True)):
            raise _leak(same, "they sound the same sample for sample")
    heard = list(dict.fromkeys(use.heard for use in uses if use.heard))
    family_of: dict[FingerprintedFile | None, int] = {
        heard[at]: family[0] for family in copy_groups(heard, Workers()) for at in family
    }
    for copies in _suspects([[u for u in uses if u.heard in family_of]], lambda use: family_of[use.heard]):
        raise _leak(copies, "one holds a copy of the other's audio")


def _leak(uses: list[_Use], cause: str) -> SynthkitError:
    first = uses[0]
    other = next(use for use in uses if use.split != first.split)
    return SynthkitError(
        f"splits may not share audio, but {first}, and {other}"
        f"{'' if first.path == other.path else f', and {cause}'}; leave it out of one of them"
    )
