"""What an output records of its recipe: the settings that decide it, and the file `recipe.yaml`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from synthkit.errors import SynthkitError
from synthkit.recipe import Recipe, load_recipe
from synthkit.runtime.files import write_whole
from synthkit.runtime.fingerprint import fingerprint
from synthkit.runtime.registry import is_built_in
from synthkit.settings import Settings
from synthkit.store.layout import RECIPE

_PLACES = ("path", "table", "annotations", "reviewed", "manifest", "how_to_get")
_NOT_THE_DATA = ("name", "train", "recordings", "benchmark")


def user_code(recipe: Recipe) -> dict[str, dict[str, str]]:
    """Under `code`, the fingerprints of the user's own classes and functions in a recipe. Empty if it has none."""
    found = dict(_code_in(recipe, ""))
    return {"code": found} if found else {}


def _code_in(value: object, key: str) -> Iterator[tuple[str, str]]:
    kind = type(value)
    if not is_built_in(kind) and (callable(value) or any(map(is_built_in, kind.__mro__))):
        # The settings are in the recipe's data already.
        yield key, fingerprint(kind if isinstance(value, Settings) else value)
    if isinstance(value, Settings):
        value = {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    if isinstance(value, dict | tuple | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _code_in(part, f"{key}.{name}".lstrip("."))


def deciding_settings(recipe: Recipe) -> dict[str, Any]:
    """What decides the data. A bank's fingerprint stands for its place, so that it can be moved."""
    data = {key: value for key, value in recipe.to_data().items() if key not in _NOT_THE_DATA}
    banks = {
        name: {key: bank[key] for key in bank if key not in _PLACES} for name, bank in data["banks"].items()
    }
    return data | {"banks": banks} | user_code(recipe)


def own_recipe_file(folder: Path, recipe: Recipe) -> list[Path]:
    """The folder's `recipe.yaml`, if the recipe was read from it. That file must then stay as it is.

    Raises `SynthkitError` if it was, and has been changed since, for the file would no longer describe the output.
    """
    path = folder / RECIPE
    if not path.is_file() or not any(file.exists() and path.samefile(file) for file in recipe.files):
        return []
    with suppress(SynthkitError):
        if load_recipe(path) == recipe:
            return [path]
    raise SynthkitError(
        f"{path} is an input of this command, and the changed recipe would replace it; "
        f"copy it out of {folder} and use the copy, or choose another folder"
    )


def write_recipe(folder: Path, recipe: Recipe) -> None:
    if not own_recipe_file(folder, recipe):
        write_whole(folder / RECIPE, recipe.to_yaml().encode())
