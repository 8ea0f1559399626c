"""Where a bank's folder and its table are."""

import os
from pathlib import Path

from synthkit.banks.settings import BankSettings
from synthkit.cache_place import cache_folder
from synthkit.errors import Key, SettingError, SynthkitError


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
    if not (finished := folder / "finished").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not finished.exists():
                write_starter_bank(folder)
                finished.touch()
    return folder
