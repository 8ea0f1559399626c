"""What decides an output, and refusing a folder that holds one that was decided otherwise."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synthkit.errors import SynthkitError, some_of
from synthkit.recipe import Recipe

_PLACES = ("path", "table", "annotations", "reviewed", "manifest", "how_to_get")
_NOT_THE_DATA = ("name", "train", "recordings", "benchmark")


def deciding_settings(recipe: Recipe) -> dict[str, Any]:
    """What decides the data. A bank's fingerprint stands for its place, so that it can be moved."""
    data = {key: value for key, value in recipe.to_data().items() if key not in _NOT_THE_DATA}
    banks = {
        name: {key: bank[key] for key in bank if key not in _PLACES} for name, bank in data["banks"].items()
    }
    return data | {"banks": banks}


def refuse_different(folder: Path, what: str, old: Any, new: Any, note: str = "") -> None:
    """`old` and `new` are JSON data, and `what` is what the folder would then hold, such as "dataset"."""
    if differences := list(_differences(old, new, "")):
        lines = some_of(differences, 8, "\n  ")
        raise SynthkitError(
            f"{folder} holds another {what}:\n  {lines}\n{note}Choose another folder, or pass --overwrite"
        )


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for part in {**old, **new}:
            yield from _differences(old.get(part), new.get(part), f"{key}.{part}".lstrip("."))
    elif old != new:
        yield f"{key} was {str(old)[:60]}, and is now {str(new)[:60]}"
