"""The preview of a recipe: a few clips to see and hear, and a forecast of the rest."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from synthkit.datasets import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.plan import Plan, Seconds
from synthkit.recipe import Recipe
from synthkit.report.page import render
from synthkit.report.player import Take, players, setting_of
from synthkit.report.statistics import Statistics
from synthkit.runtime.files import write_whole
from synthkit.runtime.workers import Workers, worker_count

MOST_CLIPS = 100
_LONGEST: Seconds = 60
_MOST_PLANS, _PLANNED_SECONDS = 1000, 30_000
_SIGNATURE = b'<meta name="generator" content="synthkit '


def preview(
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    clips: int = 12,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Write `preview.html` into the folder `out`, and give its path. An earlier preview is replaced.

    `split` is by default `train`, or else the first that has clips.
    """
    path = Path(out) / "preview.html"
    if not 1 <= clips <= MOST_CLIPS:
        raise SynthkitError(f"a preview shows from 1 to {MOST_CLIPS} clips, not {clips}")
    if path.parent.is_file():
        raise SynthkitError(f"{path.parent} is a file; the output needs a folder")
    if path.exists() and not overwrite and _SIGNATURE not in path.read_bytes():
        raise SynthkitError(f"{path} was not written by synthkit; choose another folder, or pass --overwrite")
    split = split or max(recipe.splits, key=lambda name: (recipe.splits[name] > 0, name == "train"))
    soundscapes = Soundscapes(recipe, split, stems=False, workers=Workers(jobs, progress))
    if not len(soundscapes):
        raise SynthkitError(f"the split {split!r} has 0 clips, so there is nothing to preview")
    with ThreadPoolExecutor(worker_count(jobs)) as encoders:
        encode = partial(players, classes=soundscapes.classes, longest=_LONGEST)
        numbers = range(min(clips, recipe.splits[split]))
        encoded = encoders.map(encode, (_takes(soundscapes, number) for number in numbers))
        census = Statistics(_first_plans(soundscapes), soundscapes.classes, len(soundscapes))
        page = render("preview.html", recipe=recipe, split=split, census=census, shown=list(encoded))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, page.encode())
    return path


def _takes(clips: Soundscapes, original: int) -> list[Take]:
    """A clip, or if steps change it, the clip before and after them."""
    versions = len(clips) // clips.recipe.splits[clips.split]
    copy = 1 + original % (versions - 1) if versions > 1 else 0
    plan = clips.plan(original * versions + copy)
    clip = clips.render(plan)
    if not plan.steps:
        return [Take(plan.id, clip, tags=setting_of(clip))]
    before = clips.render(replace(plan, steps=()))
    return [Take("Before", before, tags=setting_of(before)), Take(f"After: {plan.id}", clip)]


def _first_plans(clips: Soundscapes) -> list[Plan]:
    """Of the originals, since a clip's copies place the same events."""
    plans, seconds = [], 0.0
    for index in range(min(clips.recipe.splits[clips.split], _MOST_PLANS)):
        plans.append(clips.planner.plan(index, 0))
        if (seconds := seconds + plans[-1].duration) >= _PLANNED_SECONDS:
            break
    return plans
