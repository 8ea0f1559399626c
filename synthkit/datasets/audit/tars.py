"""Laying out the clips of tar shards as files, a few at a time, so that the same checks serve both forms."""

import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from synthkit.datasets.audit.findings import Audit, Findings, Violation
from synthkit.errors import SynthkitError
from synthkit.plan import clip_id
from synthkit.runtime.files import read_text
from synthkit.store.layout import OFFSETS, Layout

_CLIPS_AT_A_TIME = 64
_STEM = re.compile(r"[\w-]{1,80}\.wav")


@dataclass(frozen=True)
class Batch:
    layout: Layout
    indices: range
    tar: Path | None = None

    def locate(self, found: Findings) -> None:
        """Name the tar, and not the folder that it was unpacked into."""
        if self.tar:
            unpacked = re.compile(re.escape(str(self.layout.folder)) + r"([/\\][^/\\]+){2}[/\\]")
            found.breaches = [
                replace(each, cause=unpacked.sub(lambda _: f"{self.tar}:", each.cause))
                for each in found.breaches
            ]


def batches(layout: Layout, split: str, count: int, audit: Audit) -> Iterator[Batch]:
    """Each one's files are there until the next is asked for."""
    if not (size := layout.clips_per_tar):
        yield Batch(layout, range(count))
        return
    table = layout.table(split, OFFSETS)
    try:
        offsets = set(read_text(table).splitlines())
    except SynthkitError as error:
        offsets = set()
        audit.breaches.append(Violation("files", table.name, str(error)))
    for first in range(0, count, size):
        path, own = layout.tar(split, first), range(count)[first : first + size]
        with ExitStack() as stack:
            members: dict[str, list[tarfile.TarInfo]] = {}
            try:
                tar = stack.enter_context(tarfile.open(path, "r:"))
                whole = path.stat().st_size
                for member in tar:
                    if member.isfile() and member.offset_data + member.size <= whole:
                        # A split's name may hold dots.
                        number = member.name.removeprefix(f"{split}_").partition(".")[0]
                        members.setdefault(f"{split}_{number}", []).append(member)
            except (OSError, tarfile.TarError) as error:
                audit.breaches.append(Violation("files", path.name, f"missing or damaged: {error}"))
            for start in range(0, len(own), _CLIPS_AT_A_TIME):
                with TemporaryDirectory(prefix="synthkit-audit-") as folder:
                    batch = Batch(
                        Layout(Path(folder), layout.audio_format), own[start:][:_CLIPS_AT_A_TIME], path
                    )
                    for index in batch.indices:
                        name = clip_id(split, index)
                        for member in members.get(name, ()):
                            _unpack(tar, member, batch.layout, split, index)
                            row = f"{member.name}\t{path.name}\t{member.offset_data}\t{member.size}"
                            if (
                                offsets
                                and member.name == layout.audio(split, index).name
                                and row not in offsets
                            ):
                                audit.breaches.append(
                                    Violation("agreement", name, f"{table.name} misplaces it")
                                )
                    yield batch


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, layout: Layout, split: str, index: int) -> None:
    """Only a member with one of our names is written, and never to a path of its own choosing."""
    ending = member.name.removeprefix(f"{clip_id(split, index)}.")
    if ending == layout.audio_format:
        path = layout.audio(split, index)
    elif ending in ("txt", "jams"):
        path = layout.annotation(split, index, f".{ending}")
    elif _STEM.fullmatch(ending):
        path = layout.stems(split, index) / ending
    else:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    content = tar.extractfile(member)
    assert content
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
