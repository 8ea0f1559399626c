"""Reading a clip's stems back from its files or its tar."""

import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import soundfile

from synthkit.clip import Stem
from synthkit.errors import SynthkitError
from synthkit.formats.audio import naming_failures, read_frames
from synthkit.plan import clip_id
from synthkit.store.layout import STEM_NAME, Layout, in_stem_name


def read_stems(
    layout: Layout, split: str, index: int, record: Mapping[str, Any], classes: Sequence[str], after: int
) -> list[Stem]:
    """In a tar, they follow the byte `after`, where the clip's audio ends."""
    labels = {in_stem_name(label): label for label in classes}
    if len(labels) < len(classes):
        raise SynthkitError(
            f"{layout.folder}: the names of two classes' stems are alike; use the recipe instead"
        )
    if layout.clips_per_tar:
        found = _in_tar(layout.tar(split, index), f"{clip_id(split, index)}.", after)
    else:
        found = ((path, path.name, path) for path in layout.stem_files(split, index, record))
    stems = []
    for place, name, content in found:
        with naming_failures(place), soundfile.SoundFile(content) as file:
            audio = read_frames(file, 0, file.frames)
        role: Any = name.partition("_")[0].rstrip("0123456789")
        label = name.partition("_")[2].removesuffix(".wav")
        stems.append(Stem(role, labels.get(label, label), 0, audio))
    if len(stems) < len(record.get("stems", ())):
        raise SynthkitError(f"{layout.folder}: some stems of {clip_id(split, index)} are missing")
    return stems


def _in_tar(path: Path, prefix: str, after: int) -> Iterator[tuple[Path, str, Path | io.BytesIO]]:
    try:
        with path.open("rb") as file:
            file.seek(after + -after % tarfile.BLOCKSIZE)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                for member in takewhile(lambda member: member.name.startswith(prefix), tar):
                    name = member.name.removeprefix(prefix)
                    if STEM_NAME.fullmatch(name) and (content := tar.extractfile(member)):
                        yield path, name, io.BytesIO(content.read())
    except (tarfile.TarError, OSError) as error:
        raise SynthkitError(f"{path}: missing or damaged: {error}") from None
