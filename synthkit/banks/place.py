"""Where a bank's folder and its table are."""

import os
import zlib
from pathlib import Path

from synthkit.banks.cache import naming_the_cache
from synthkit.banks.settings import BankSettings
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.runtime.cache_place import cache_folder
from synthkit.runtime.files import write_whole


def locate_bank(settings: BankSettings, key: Key) -> tuple[Path, Path | None]:
    if settings.starter:
        folder = _starter_folder()
        return folder / settings.starter, folder / f"{settings.starter}.csv"
    if settings.manifest:
        from synthkit.banks.manifest import locate

        try:
            location = locate(settings.manifest)
        except SynthkitError as error:
            raise SettingError((*key, "manifest"), str(error)) from None
        return location.folder, settings.table or location.table
    for name in ("path", "table", "annotations"):
        if (path := getattr(settings, name)) and not os.path.exists(path):  # noqa: PTH110 - never raises
            raise SettingError((*key, name), f"{path} does not exist. {settings.how_to_get or ''}".strip())
    if settings.table and settings.table.is_dir():
        raise SettingError((*key, "table"), f"{settings.table} is a folder, not a table")
    folder = settings.path or Path(settings.table or "").parent
    if not folder.is_dir():
        raise SettingError((*key, "path"), f"{folder} is a file; give the folder that holds it")
    return folder, settings.table


def _starter_folder() -> Path:
    from filelock import FileLock

    from synthkit.banks.starter import STARTER_VERSION, write_starter_bank

    folder = cache_folder() / f"starter-{STARTER_VERSION}"
    if not _is_whole(folder):
        with naming_the_cache():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not _is_whole(folder):
                    write_starter_bank(folder)
                    write_whole(folder / "finished", _checksum(folder))
    return folder


def _is_whole(starter: Path) -> bool:
    try:
        return (starter / "finished").read_bytes() == _checksum(starter)
    except OSError:
        return False


def _checksum(starter: Path) -> bytes:
    crc = 0
    for path in sorted([*starter.glob("*.csv"), *starter.glob("*/*/*.wav")]):
        crc = zlib.crc32(path.read_bytes(), crc)
    return b"%08x" % crc
