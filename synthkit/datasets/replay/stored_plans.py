"""The plans in our own JAMS files, and the recipes and banks that they need in order to be rendered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from synthkit.datasets.reader import Dataset, StoredClips, plan_in
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.errors import SynthkitError, first_problem, some_of
from synthkit.plan import Plan
from synthkit.recipe import Recipe, load_recipe
from synthkit.runtime.workers import Workers
from synthkit.store.layout import FORMAT_VERSION, INDEX, RECIPE, read_index, refuse_newer
from synthkit.store.recipes import deciding_settings

_ROLES = {"foreground": ("events", "decoys"), "background": ("backgrounds",)}


def stored_plan(path: Path, document: Any) -> Plan | None:
    """None if the file is not one of ours."""
    sandbox = document.get("sandbox") if isinstance(document, dict) else None
    if not isinstance(sandbox, dict) or not isinstance(record := sandbox.get("synthkit"), dict):
        return None
    if "recording" in record:
        raise SynthkitError(
            f"{path}: describes a recording that `synthkit augment` changed; "
            f"run that again, with the {RECIPE} in its output"
        )
    refuse_newer(path, record.get("format_version"))
    try:
        return plan_in(record)
    except ValidationError as error:
        raise SynthkitError(f"{path}: its plan is damaged: {first_problem(error)}") from None


def stored_beside(recipe: Path, split: str) -> StoredClips | None:
    """A split of the dataset that a recipe lies in, if it lies in a whole one."""
    try:
        return Dataset(recipe.parent).split(split)
    except SynthkitError:
        return None


def stored_recipe(path: Path, overrides: Mapping[str, Any]) -> Recipe:
    """A dataset's recipe, with the meaning that it had. In format 1, all of a bank counted as reviewed."""
    recipe = load_recipe(path, overrides)
    if not (path.parent / INDEX).is_file() or read_index(path.parent)["format_version"] > 1:
        return recipe
    banks = {name: bank.model_copy(update={"reviewed": "all"}) for name, bank in recipe.banks.items()}
    return recipe.model_copy(update={"banks": banks})


@dataclass
class Origins:
    """Recipes and their splits, opened once each."""

    given: Path | None
    overrides: dict[str, Any]
    roots: dict[str, list[Path]]
    """Where the `foreground` and the `background` bank are now."""
    _recipes: dict[Path, Recipe] = field(default_factory=dict)
    _splits: dict[tuple[Path, str], Soundscapes] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens the banks from the cache."""
        return self.__dict__ | {"_splits": {}}

    def recipe_for(self, jams: Path) -> Path:
        found = (folder / RECIPE for folder in jams.absolute().parents[:3] if (folder / INDEX).is_file())
        if path := self.given or next(found, None):
            return path
        raise SynthkitError(f"{jams}: is not in its dataset; give that dataset's {RECIPE} as --recipe")

    def recipe(self, path: Path) -> Recipe:
        if path not in self._recipes:
            recipe = stored_recipe(path, self.overrides)
            moves = {key: place for role in _ROLES for key, place in self._moves(recipe, role).items()}
            self._recipes[path] = recipe.with_overrides(moves) if moves else recipe
        return self._recipes[path]

    def _moves(self, recipe: Recipe, role: str) -> dict[str, str]:
        """The overrides that put a role's one bank, and any tables inside it, at its new place."""
        used = {str(use.selection.bank) for use in recipe.uses() if use.role in _ROLES[role]}
        names = sorted(name for name in used if recipe.banks[name].path)
        if not (self.roots[role] and names):
            return {}
        if len(names) > 1 or len(self.roots[role]) > 1:
            raise SynthkitError(
                f"--{role} moves one bank to one folder, and the recipe has {some_of(names)}; "
                f"move each with --set banks.{names[0]}.path=FOLDER"
            )
        bank, root = recipe.banks[names[0]], self.roots[role][0].absolute()
        places = {
            "path": bank.path,
            "table": bank.table,
            "annotations": bank.annotations,
            "reviewed": bank.reviewed,
        }
        return {
            f"banks.{names[0]}.{key}": str(root / place.relative_to(bank.path))
            for key, place in places.items()
            if isinstance(place, Path) and bank.path and place.is_relative_to(bank.path)
        }

    def clips(self, path: Path, split: str, workers: Workers) -> Soundscapes:
        if (path, split) not in self._splits:
            catalog = next((clips.catalog for (own, _), clips in self._splits.items() if own == path), None)
            self._splits[path, split] = Soundscapes(
                self.recipe(path),
                split,
                catalog=catalog,
                workers=workers,
                planning=False,
                stored=stored_beside(path, split),
            )
        return self._splits[path, split]

    def check(
        self, jams: Path, plan: Plan, path: Path, workers: Workers, version: int = FORMAT_VERSION
    ) -> None:
        """Refuse a plan that the recipe or its banks cannot render. `version` is that of its format."""
        recipe = self.recipe(path)
        scene = recipe.scenes.get(plan.scene)
        if (
            plan.split not in recipe.splits
            or not scene
            or any(event.pool >= len(scene.events) for event in plan.events)
            or (plan.steps and not recipe.augment.covers(plan.split))
        ):
            raise SynthkitError(f"{jams}: was made by another recipe than {path}")
        mixes = any("partner" in step.drawn for step in plan.steps)
        if mixes and version < FORMAT_VERSION and not stored_beside(path, plan.split):
            raise SynthkitError(
                f"{jams}: mixes in another clip, whose plan is in its dataset; give the {RECIPE} of the whole "
                "dataset as --recipe"
            )
        catalog = self.clips(path, plan.split, workers).catalog
        try:
            list(recipe.augment.chain.resolve(plan.steps))
            for ref in plan.sources():
                catalog.source(ref)
        except SynthkitError as error:
            raise SynthkitError(f"{jams}: {error}") from None

    def identity(self) -> list[dict[str, Any]]:
        """Of each recipe that has been opened, all that decides its clips."""
        opened = {path: clips for (path, _), clips in self._splits.items()}
        return [
            deciding_settings(clips.recipe) | {"bank_fingerprints": clips.catalog.fingerprints}
            for clips in opened.values()
        ]

    def changed_banks(self) -> list[str]:
        changed = set()
        for (path, _), clips in self._splits.items():
            if (path.parent / INDEX).is_file():
                then = read_index(path.parent)["bank_fingerprints"]
                changed |= {name for name, now in clips.catalog.fingerprints.items() if then.get(name) != now}
        return sorted(changed)
