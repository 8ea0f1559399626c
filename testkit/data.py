"""Where the tests and the scripts find real recordings. docs/contributing.md says what the folder holds."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import synthkit as sk
from synthkit.banks.manifest import locate
from synthkit.formats.tables import read_table

ROOT = Path(__file__).resolve().parents[1]


class MissingDataError(Exception):
    """A test skips for this, and a script leaves out the measurement."""


@contextmanager
def skipping(what: str) -> Iterator[None]:
    """In a script, leave out a measurement whose recordings are missing, and say why."""
    try:
        yield
    except MissingDataError as error:
        print(f"Skipped {what}: it {error}")


def real_data(name: str) -> Path:
    """A file or a folder under SYNTHKIT_TEST_DATA. ESC-10 may also be where `synthkit fetch esc10` put it."""
    if (path := _data_folder() / name).exists():
        return path
    top, _, rest = name.partition("/")
    if top != "esc10":
        raise MissingDataError(
            f"needs {name} in the folder that SYNTHKIT_TEST_DATA names, which is {_data_folder()}"
        )
    try:
        fetched = locate("esc10")
    except sk.SynthkitError:
        raise MissingDataError("needs ESC-10: run `synthkit fetch esc10`") from None
    return fetched.table if rest == "clips.csv" else fetched.folder / rest


def esc10_rows() -> list[dict[str, str]]:
    """The rows of ESC-10's table."""
    return [row.cells for row in read_table(real_data("esc10/clips.csv"), ["path"]).rows]


def benchmark_recipe(name: str, overrides: Mapping[str, Any] | None = None) -> sk.Recipe:
    """One of the recipes in benchmarks/, on the recordings that are at hand."""
    places = {"banks.sounds.path": real_data("esc10"), "banks.sounds.table": real_data("esc10/clips.csv")}
    if name == "esc10-scenes":
        places["banks.places.path"] = real_data("backgrounds")
    return sk.load_recipe(ROOT / f"benchmarks/{name}.yaml", places).with_overrides(overrides or {})


def _data_folder() -> Path:
    return Path(os.environ.get("SYNTHKIT_TEST_DATA") or ROOT.parent / "shared/data").absolute()
