"""From a file or a built-in name to a validated recipe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synthkit.errors import SynthkitError, nearest, unknown
from synthkit.formats.bundled import bundled
from synthkit.recipe.document import parse_document, place_of, read_document
from synthkit.recipe.overrides import merged
from synthkit.recipe.schema import Recipe
from synthkit.runtime.files import read_text
from synthkit.settings import at_home

MOST_EXTENDS = 10


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("recipes").glob("*.yaml"))}


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Load a YAML file, or a built-in recipe by name. `overrides` maps keys such as `splits.train` to values."""
    files: list[Path] = []
    document = _document(str(recipe), Path(), files, "")
    document.setdefault("name", Path(recipe).stem[:200])
    return Recipe.from_document(document, str(recipe), overrides, files)


def _document(name: str, folder: Path, chain: list[Path], blame: str) -> Any:
    """Each file that is read is added to `chain`."""
    path, built_in = folder / at_home(name), built_in_recipes()
    if os.path.isfile(path):  # noqa: PTH113 - never raises
        document = read_document(path)
    elif name in built_in:
        # Its banks are the user's, so they are looked for where the user is.
        path = built_in[name]
        document = parse_document(read_text(path), f"{path}:{{line}}", folder.resolve())
    elif os.path.exists(path):  # noqa: PTH110
        raise SynthkitError(
            f"{blame}{path}: is not a recipe file; `synthkit init FOLDER` writes one for a folder of sounds"
        )
    elif path.suffix:
        beside = (each.name for each in path.parent.glob("*.y*ml")) if os.path.isdir(path.parent) else ()  # noqa: PTH112
        meant = nearest(path.name, beside)
        raise SynthkitError(
            f"{blame}{path}: no such recipe file" + (f"; did you mean {meant!r}?" if meant else "")
        )
    else:
        raise SynthkitError(f"{blame}no file {path}, and an {unknown('built-in recipe', name, built_in)}")
    if not isinstance(document, dict):
        raise SynthkitError(f"{path}:1: a recipe is a mapping, with keys such as `banks` and `scenes`")
    chain.append(path.resolve())
    if chain[-1] in chain[:-1]:
        raise SynthkitError(
            f"{blame}the recipes extend each other in a circle: {' -> '.join(map(str, chain))}"
        )
    if "extends" not in document:
        return document
    blame = f"{place_of(document, ('extends',))[0]}: extends: "
    if len(chain) > MOST_EXTENDS:
        raise SynthkitError(f"{blame}more than {MOST_EXTENDS} recipes extend one another")
    if not isinstance(parent := document.pop("extends"), str):
        raise SynthkitError(f"{blame}must be one recipe's name or path")
    base = _document(parent.replace("\\", "/"), getattr(parent, "folder", path.parent), chain, blame)
    return merged(base, document)
