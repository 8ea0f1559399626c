"""The plans in our own JAMS files, and the recipes and banks that they need in order to be rendered."""

from collections.abc import Mapping, Sequence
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
_ALONE = Workers(1)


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


def _moves(recipe: Recipe, role: str, roots: Sequence[Path]) -> dict[str, str]:
    """The overrides that put a role's one bank, and any tables inside it, at its new place."""
    used = {str(use.selection.bank) for use in recipe.uses() if use.role in _ROLES[role]}
    names = sorted(name for name in used if recipe.banks[name].path)
    if not (roots and names):
        return {}
    if len(names) > 1 or len(roots) > 1:
        raise SynthkitError(
            f"--{role} moves one bank to one folder, and the recipe has {some_of(names)}; "
            f"move each with --set banks.{names[0]}.path=FOLDER"
        )
    bank = recipe.banks[names[0]]
    return {
        f"banks.{names[0]}.{key}": str(roots[0].absolute() / place.relative_to(bank.path))
        for key, place in bank
        if isinstance(place, Path) and bank.path and place.is_relative_to(bank.path)
    }


class Origin:
    """The recipe that made some stored plans. Each of its splits is opened once.

    `roots` says where the `foreground` and the `background` bank are now.
    """

    def __init__(self, path: Path, overrides: Mapping[str, Any], roots: Mapping[str, Sequence[Path]]) -> None:
        recipe = stored_recipe(path, overrides)
        moves = {key: place for role in roots for key, place in _moves(recipe, role, roots[role]).items()}
        self.path, self.recipe = path, load_recipe(recipe, moves)
        self._splits: dict[str, Soundscapes] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens the banks from the cache."""
        return self.__dict__ | {"_splits": {}}

    def clips(self, split: str, workers: Workers = _ALONE) -> Soundscapes:
        if split not in self._splits:
            catalog = next((clips.catalog for clips in self._splits.values()), None)
            stored = stored_beside(self.path, split)
            self._splits[split] = Soundscapes(
                self.recipe, split, catalog=catalog, workers=workers, planning=False, stored=stored
            )
        return self._splits[split]

    def check(self, jams: Path, plan: Plan, workers: Workers, version: int = FORMAT_VERSION) -> None:
        """Refuse a plan that the recipe or its banks cannot render. `version` is that of its format."""
        recipe, scene = self.recipe, self.recipe.scenes.get(plan.scene)
        if (
            plan.split not in recipe.splits
            or not scene
            or any(event.pool >= len(scene.events) for event in plan.events)
            or (plan.steps and not recipe.augment.covers(plan.split))
        ):
            raise SynthkitError(f"{jams}: was made by another recipe than {self.path}")
        mixes = any(step.partner is not None for step in plan.steps)
        if mixes and version < FORMAT_VERSION and not stored_beside(self.path, plan.split):
            raise SynthkitError(
                f"{jams}: mixes in another clip, whose plan is in its dataset; give the {RECIPE} of the whole "
                "dataset as --recipe"
            )
        catalog = self.clips(plan.split, workers).catalog
        try:
            list(recipe.augment.chain.resolve(plan.steps))
            for ref in plan.sources():
                catalog.source(ref)
        except SynthkitError as error:
            raise SynthkitError(f"{jams}: {error}") from None

    @property
    def _fingerprints(self) -> dict[str, str]:
        return next(iter(self._splits.values())).catalog.fingerprints

    def identity(self) -> dict[str, Any]:
        """All that decides the clips. A plan must have been checked, which opens the banks."""
        return deciding_settings(self.recipe) | {"bank_fingerprints": self._fingerprints}

    def changed_banks(self) -> set[str]:
        if not (self.path.parent / INDEX).is_file():
            return set()
        then = read_index(self.path.parent)["bank_fingerprints"]
        return {name for name, now in self._fingerprints.items() if then.get(name) != now}
