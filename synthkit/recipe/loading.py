"""From a file, a built-in name or a mapping to a validated recipe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synthkit.errors import SynthkitError, nearest, unknown
from synthkit.recipe.document import merged, place_of, read_document
from synthkit.recipe.schema import Recipe
from synthkit.runtime.files import bundled
from synthkit.settings import at_home

MOST_EXTENDS = 10
RecipeLike = Recipe | Mapping[str, Any] | str | os.PathLike[str]
"""Whatever `load_recipe` takes. So does every function that needs a recipe."""


def built_in_recipes() -> dict[str, Path]:
    """List the recipes that come with synthkit.

    Returns:
        The file of each, by the name that `load_recipe` and the commands take.

    Example:
        >>> sk.recipe.built_in_recipes()["demo"].name
        'demo.yaml'
    """
    return {path.stem: path for path in sorted(bundled("recipes").glob("*.yaml"))}


def load_recipe(recipe: RecipeLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read and validate a recipe. No bank is opened, and none of your code is run.

    Anchors, aliases and `<<` merge keys work. Tags such as `!!python`, duplicate keys, tabs, NaN and infinity are
    refused. Names stay as typed, so `no`, `007` and `1e-3` can be classes; only `true`, `false` and `null` need
    quotes. Paths may use `~` and backslashes.

    In a recipe that `extends` another, a key also replaces its alternative: `bank` replaces `noise`, `manifest`
    replaces `path`, `loudness` replaces `snr`, and `pin` replaces `onset`. The same holds for another kind of
    distribution, or another `split.by`. In `overrides`, the index after a list's last adds an item, and None
    removes one.

    Up to 20 mistakes in keys and values are reported together. Conflicts between settings are then reported one at
    a time. A recipe file may have up to 200,000 bytes, 100,000 values with every alias expanded, and 40 levels of
    nesting. A chain of `extends` may have up to 10 recipes.

    Args:
        recipe: A YAML file, the name of a built-in recipe, a mapping with the keys of such a file, or a `Recipe`.
            Paths in a file are relative to that file, and paths in a mapping to the working folder.
        overrides: New values, by dotted keys such as `splits.train`. None removes a key.

    Returns:
        The recipe, with every default filled in.

    Raises:
        SynthkitError: If the recipe cannot be read, or has mistakes. It lists each with its file and line.

    Example:
        >>> sk.load_recipe("demo", {"splits.train": 5}).splits["train"]
        5
        >>> sk.load_recipe({"extends": "demo", "audio": {"sample_rate": 8000}}).audio.sample_rate
        8000
    """
    if not isinstance(overrides or {}, Mapping) or not all(isinstance(key, str) for key in overrides or ()):
        raise SynthkitError(
            f"overrides must map keys such as 'splits.train' to values, not {overrides!r:.60}"
        )
    files: list[Path] = []
    if isinstance(recipe, Recipe):
        return recipe.with_overrides(overrides) if overrides else recipe
    if isinstance(recipe, Mapping):
        return Recipe.from_document(_extended(dict(recipe), Path(), files), "recipe", overrides, files)
    if not isinstance(recipe, str | os.PathLike):
        raise SynthkitError(f"a recipe is a file, a built-in name, a mapping or a Recipe, not {recipe!r:.60}")
    document = _document(os.fspath(recipe), Path(), files, "")
    document.setdefault("name", Path(recipe).stem[:200])
    return Recipe.from_document(document, os.fspath(recipe), overrides, files)


def _document(name: str, folder: Path, chain: list[Path], blame: str) -> Any:
    """Each file that is read is added to `chain`."""
    path, built_in = folder / at_home(name), built_in_recipes()
    if os.path.isfile(path):  # noqa: PTH113 - never raises
        document = read_document(path, path.resolve().parent)
    elif name in built_in:
        # Its banks are the user's, so they are looked for where the user is.
        document = read_document(path := built_in[name], folder.resolve())
    elif os.path.exists(path):  # noqa: PTH110
        raise SynthkitError(
            f"{blame}{path}: is not a recipe file; `synthkit init FOLDER` writes one for a folder of sounds"
        )
    elif path.suffix:
        beside = (each.name for each in path.parent.glob("*.y*ml")) if os.path.isdir(path.parent) else ()  # noqa: PTH112
        advice = f"; did you mean {meant!r}?" if (meant := nearest(path.name, beside)) else ""
        raise SynthkitError(f"{blame}{path}: no such recipe file{advice}")
    else:
        raise SynthkitError(f"{blame}no file {path}, and an {unknown('built-in recipe', name, built_in)}")
    if not isinstance(document, dict):
        raise SynthkitError(f"{path}:1: a recipe is a mapping, with keys such as `banks` and `scenes`")
    chain.append(path.resolve())
    if chain[-1] in chain[:-1]:
        circle = " -> ".join(map(str, chain))
        raise SynthkitError(f"{blame}the recipes extend each other in a circle: {circle}")
    return _extended(document, path.parent, chain)


def _extended(document: Any, folder: Path, chain: list[Path]) -> Any:
    """The document, laid over the recipe that it extends."""
    if "extends" not in document:
        return document
    blame = f"{place_of(document, ('extends',))[0] or 'recipe'}: extends: "
    if len(chain) > MOST_EXTENDS:
        raise SynthkitError(f"{blame}more than {MOST_EXTENDS} recipes extend one another")
    if not isinstance(parent := document.pop("extends"), str | Path):
        raise SynthkitError(f"{blame}must be one recipe's name or path")
    base = _document(str(parent).replace("\\", "/"), getattr(parent, "folder", folder), chain, blame)
    return merged(base, document)
