"""Keeping the user's recordings out of every split but their own."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from synthkit.banks.catalog import Catalog
from synthkit.banks.copies import copy_groups, fingerprinted_files
from synthkit.banks.scan import FingerprintedFile
from synthkit.datasets.reader import Dataset
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SynthkitError
from synthkit.formats.audio import AudioInfo, open_audio, read_frames
from synthkit.plan import BackgroundPlan, EventPlan
from synthkit.recipe import Recipe
from synthkit.runtime.workers import Workers

_GLIMPSE, _BLOCK = 4096, 1 << 20
"""In samples: how much of a file is compared first, and how much of it is held at a time."""
_SAMPLED_PLANS = 500


@dataclass(frozen=True, slots=True)
class _SplitFile:
    path: Path
    info: AudioInfo
    split: str
    fingerprint: FingerprintedFile | None
    """None if the recipe exempts it from the search for copies."""
    bank: str | None = None

    def __str__(self) -> str:
        role = f"a source of bank {self.bank!r}" if self.bank else "a recording"
        return f"{self.path} is {role} in the split {self.split!r}"


def _bank_uses(catalog: Catalog) -> Iterator[_SplitFile]:
    prints = fingerprinted_files(catalog.banks.values())
    for name, bank in catalog.banks.items():
        sources = [source for of_role in bank.sources.values() for source in of_role]
        for split in catalog.splits:
            for recording in dict.fromkeys(source.recording for source in catalog.in_split(sources, split)):
                info = bank.probes[recording].info
                yield _SplitFile(recording.path, info, split, prints.get(recording), name)


def _decoded_hash(path: Path, whole: bool) -> bytes:
    digest = hashlib.sha256()
    with open_audio(path) as file:
        size = _BLOCK if whole else _GLIMPSE
        for start in range(0, file.frames, size) if whole else (0, file.frames // 2):
            digest.update(read_frames(file, start, start + size).data)
    return digest.digest()


def _suspects(
    groups: Iterable[list[_SplitFile]], key: Callable[[_SplitFile], Hashable]
) -> list[list[_SplitFile]]:
    """Divide the groups by a key, and keep the parts that still put a recording beside another split."""
    parts: dict[Hashable, list[_SplitFile]] = {}
    for number, group in enumerate(groups):
        for use in group:
            parts.setdefault((number, key(use)), []).append(use)
    return [part for part in parts.values() if not part[0].bank and len({use.split for use in part}) > 1]


def check_splits(sets: Iterable[Recordings], catalog: Catalog | None = None) -> None:
    """Refuse a recording that another split uses too, itself or as a copy of any part of it.

    Args:
        sets: Recordings from `load_recordings`, each with its own `split`.
        catalog: A recipe's banks, as `Soundscapes.catalog`, if their sources should be compared too.

    Raises:
        SynthkitError: If two splits share audio. It names both files.

    Example:
        >>> import soundfile
        >>> soundfile.write("a.wav", np.sin(np.arange(8000)) / 2, 8000)
        >>> sk.datasets.check_splits(sk.datasets.load_recordings("a.wav", split=name) for name in ("train", "test"))
        Traceback (most recent call last):
        synthkit.errors.SynthkitError: splits may not share audio, but ...
    """
    sets = list(sets)
    if not all(isinstance(each, Recordings) for each in sets):
        raise SynthkitError(f"give a list of what load_recordings returns, not {sets!r:.60}")
    uses = [
        _SplitFile(file.path, file.info, each.split, FingerprintedFile.of(str(file.path)))
        for each in sets
        for file in each.files
    ]
    if uses and catalog:
        uses += _bank_uses(catalog)
    for group, cause in _leaks(uses):
        raise _leak(group, cause)


def infos_of(files: Iterable[Recording]) -> dict[Path, AudioInfo]:
    return {file.path: file.info for file in files}


def sharing_audio(files: Mapping[Path, AudioInfo], others: Mapping[Path, AudioInfo]) -> set[Path]:
    """Those of the `files` that are among the `others`, themselves or as a copy of any part."""
    uses = [
        _SplitFile(path, info, side, FingerprintedFile.of(str(path)))
        for side, own in (("files", files), ("others", others))
        for path, info in own.items()
    ]
    return {use.path for group, _ in _leaks(uses) for use in group if use.split == "files"}


def _leaks(uses: list[_SplitFile]) -> Iterator[tuple[list[_SplitFile], str]]:
    """Each group of files that share audio across splits, and how that shows."""
    if len({use.split for use in uses}) < 2:
        return
    decoded_hash = cache(_decoded_hash)
    # From the cheapest test to the dearest, so that only true copies are ever decoded whole.
    groups = _suspects([uses], lambda use: use.info)
    groups = _suspects(groups, lambda use: decoded_hash(use.path, False))
    for group in groups:
        for same in _suspects([group], lambda use: decoded_hash(use.path, True)):
            yield same, "their samples are identical"
    prints = list(dict.fromkeys(use.fingerprint for use in uses if use.fingerprint))
    family_of: dict[FingerprintedFile | None, int] = {
        prints[at]: family[0] for family in copy_groups(prints, Workers()) for at in family
    }
    copied = [use for use in uses if use.fingerprint in family_of]
    for copies in _suspects([copied], lambda use: family_of[use.fingerprint]):
        yield copies, "one holds a copy of the other's audio"


def recipe_recordings(recipe: Recipe, split: str, *others: Recordings) -> dict[str, Recordings]:
    """The recipe's `recordings` of one split, by name. No two splits may share any of them, or of the `others`."""
    catalog = open_catalog(recipe) if (recipe.recordings or others) and any(recipe.uses()) else None
    sets = open_recordings(recipe, catalog)
    # The catalog has divided its banks' own recordings already.
    check_splits([*others, *(each for each in sets.values() if not each.settings.bank)], catalog)
    return {name: each for name, each in sets.items() if each.split == split}


def check_stored_clips(recipe: Recipe, data: Path) -> None:
    """Refuse a dataset whose training clips use a bank's audio that the recipe's `recordings` hold out.

    That happens if the bank was divided otherwise when it was generated. A sample of the clips shows it.
    """
    if not any(each.bank and each.split != "train" for each in recipe.recordings.values()):
        return
    held_out = {
        (each.settings.bank, file.name): (each.split, file.reviewed)
        for each in open_recordings(recipe).values()
        if each.settings.bank and each.split != "train"
        for file in each.files
    }
    clips = Dataset(data).split("train")
    for plan in map(clips.plan, range(0, len(clips), len(clips) // _SAMPLED_PLANS + 1)):
        for part in list[EventPlan | BackgroundPlan]((*plan.events, *plan.backgrounds)):
            if part.source and (found := held_out.get((part.source.bank, part.source.file))):
                split, spans = found
                middle = part.source_time + part.source_duration / 2
                if any(start < middle < end for start, end in spans):
                    raise SynthkitError(
                        f"{data}: its training clips use {part.source.file}, which the recipe now has in the split "
                        f"{split!r}; generate the dataset again, or train without it"
                    )


def open_recordings(recipe: Recipe, catalog: Catalog | None = None) -> dict[str, Recordings]:
    """All the recipe's `recordings`, by name, with no check for leaks."""
    if any(each.bank for each in recipe.recordings.values()):
        catalog = catalog or open_catalog(recipe)
    return {name: Recordings(settings, catalog=catalog) for name, settings in recipe.recordings.items()}


def _leak(uses: list[_SplitFile], cause: str) -> SynthkitError:
    first = uses[0]
    other = next(use for use in uses if use.split != first.split)
    return SynthkitError(
        f"splits may not share audio, but {first}, and {other}"
        f"{'' if first.path == other.path else f', and {cause}'}; leave it out of one of them"
    )
