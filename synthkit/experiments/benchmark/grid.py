"""From a recipe's factors to its conditions: for each, a recipe to train on and the clips to be scored on."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

from synthkit import __version__
from synthkit.datasets import Soundscapes
from synthkit.datasets.generation import describe
from synthkit.datasets.leaks import recipe_recordings
from synthkit.errors import SettingError, SynthkitError, unknown
from synthkit.experiments.benchmark.real import RealClips
from synthkit.recipe import Recipe
from synthkit.recipe.benchmark import SYNTHETIC, BenchmarkSettings
from synthkit.runtime.workers import Workers

TRAINING_SPLITS = ("train", "validate", "validation")
Overrides = dict[str, Any]


def digest(*parts: object) -> str:
    """Names a piece of work by all that decides it, so that finished work is found and stale work is not."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Condition:
    factor: str
    levels: tuple[str, ...]
    """One for each factor that is crossed."""
    is_baseline: bool
    training: Recipe
    clips: Soundscapes | RealClips
    clips_digest: str
    overrides: dict[str, Overrides]
    """Under `train` and `test`."""

    @property
    def name(self) -> str:
        return ", ".join(self.levels)

    @property
    def file_name(self) -> str:
        """Of its exported clips. The digest keeps tables from being scored against clips that have changed."""
        words = re.sub(r"[^A-Za-z0-9.-]+", "_", f"{self.factor}={self.name}").strip("_.-")[:60]
        return f"{words or 'clips'}_{self.clips_digest[:8]}"


def settings_of(recipe: Recipe) -> BenchmarkSettings:
    if not (settings := recipe.benchmark):
        raise SettingError(
            ("benchmark",), "is required; see the built-in recipes `robustness` and `ablation`"
        )
    if not recipe.splits.get(settings.split):
        with_clips = [split for split, count in recipe.splits.items() if count]
        raise SettingError(("benchmark", "split"), unknown("split with clips", settings.split, with_clips))
    return settings


@contextmanager
def blaming(factor: str, name: str) -> Iterator[None]:
    try:
        yield
    except SynthkitError as error:
        cause = str(error).replace("--set ", "")
        raise SettingError(("benchmark", "factors", factor), f"in the condition {name!r}: {cause}") from None


def conditions_of(recipe: Recipe, workers: Workers) -> list[Condition]:
    """Opens the banks of every condition, so that all mistakes in them surface now."""
    settings, base = settings_of(recipe), recipe.with_overrides({"benchmark": None})
    split, conditions = settings.split, []
    # First without any condition, so that none is blamed for a mistake of the recipe's own.
    own, opened = _only(base, (split,)), dict[str, Soundscapes | RealClips]()
    if recipe.scenes:
        opened[digest(own.to_data(), None)] = _open(own, split, None, workers)
    for factor in settings.factors:
        parts = list(settings.parts_of(factor))
        baseline = tuple(part.baseline or next(iter(part.levels)) for part in parts)
        seen: dict[str, str] = {}
        for levels in product(*(part.levels for part in parts)):
            name = ", ".join(levels)
            overrides: dict[str, Overrides] = {"train": {}, "test": {}}
            real = None
            for part, level in zip(parts, levels, strict=True):
                overrides[part.changes] |= part.levels[level]
                real = level if part.recordings and level != SYNTHETIC else real
            with blaming(factor, name):
                training = _only(_changed(base, overrides["train"]), TRAINING_SPLITS)
                testing = _only(_changed(base, overrides["test"]), (split,))
                if not testing.splits.get(split):
                    raise SynthkitError(f"the split {split!r} has no clips")
                if (key := digest(testing.to_data(), real)) not in opened:
                    opened[key] = _open(testing, split, real, workers)
                clips, clips_digest = opened[key], _clips_digest(opened[key])
                if (twin := seen.setdefault(digest(training.to_data(), clips_digest), name)) != name:
                    augments = any(key.startswith("augment") for key in overrides["test"])
                    advice = f"; to augment the test clips, add `given: {{augment.splits: [{split}]}}`"
                    raise SynthkitError(f"nothing differs from the condition {twin!r}{advice * augments}")
            conditions.append(
                Condition(factor, levels, levels == baseline, training, clips, clips_digest, overrides)
            )
    return conditions


def _open(recipe: Recipe, split: str, real: str | None, workers: Workers) -> Soundscapes | RealClips:
    if real is None:
        return Soundscapes(recipe, split, stems=False, workers=workers)
    if not (settings := recipe.recordings.get(real)):
        raise SynthkitError(unknown("set of recordings", real, [*recipe.recordings, SYNTHETIC]))
    if (settings.split, settings.supervision) != (split, "strong"):
        raise SynthkitError(f"to be scored, `recordings.{real}` needs strong `labels` and `split: {split}`")
    return RealClips(recipe, recipe_recordings(recipe, split)[real])


def _clips_digest(clips: Soundscapes | RealClips) -> str:
    if isinstance(clips, RealClips):
        return digest(__version__, clips.fingerprint)
    index = describe(clips)
    unused = ("output", *(() if clips.recipe.augment.covers(clips.split) else ("augment",)))
    settings = {key: value for key, value in index["settings"].items() if key not in unused}
    return digest(index["version"], index["bank_fingerprints"], settings)


def _only(recipe: Recipe, splits: tuple[str, ...]) -> Recipe:
    """The other splits stay, with no clips, since their names decide how the banks are divided."""
    counts = {name: count * (name in splits) for name, count in recipe.splits.items()}
    return recipe.with_overrides({"splits": counts})


def _changed(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    data = recipe.to_data()
    spelled_out: Overrides = {}
    for key, value in overrides.items():
        if not (keys := list(_matching(data, key.split(".")))):
            raise SynthkitError(f"{key} matches nothing in the recipe")
        spelled_out |= dict.fromkeys(keys, value)
    return recipe.with_overrides(spelled_out)


def _matching(node: Any, parts: list[str]) -> Iterator[str]:
    """The keys that one with `*` stands for."""
    if "*" not in parts:
        yield ".".join(parts)
        return
    entries = {str(at): each for at, each in enumerate(node)} if isinstance(node, list) else node
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        if parts[0] in ("*", name):
            yield from (f"{name}.{rest}".removesuffix(".") for rest in _matching(entry, parts[1:]))
