"""The preview of a recipe: a few clips to see and hear, and a forecast of the rest."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from synthkit.clip import Clip
from synthkit.datasets import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.plan import Plan, Seconds
from synthkit.recipe import RecipeLike, load_recipe
from synthkit.report.clips import Player, setting_of
from synthkit.report.comparison import Comparison
from synthkit.report.isolation import isolated_examples, isolation_players
from synthkit.report.page import render
from synthkit.report.statistics import Statistics
from synthkit.runtime.files import checked_path, write_whole
from synthkit.runtime.output import check_output_files
from synthkit.runtime.workers import Workers, worker_count

MOST_CLIPS = 100
_LONGEST: Seconds = 60
_MOST_PLANS, _PLANNED_SECONDS = 1000, 30_000
_SIGNATURE = b'<meta name="generator" content="synthkit '


def preview(
    recipe: RecipeLike,
    out: str | os.PathLike[str] = ".",
    *,
    split: str | None = None,
    clips: int = 12,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Write a page on which to see and hear a recipe's first clips, with a forecast of the rest.

    It also shows what `isolate` keeps, and compares the clips with the split's real audio if that has strong labels.

    The clips are the first that `generate` would write, and only their first 60 s are shown. With `augment.copies`,
    one changed copy of each is shown. A pool's own `steps` are in the clip both before and after augmentation, and
    are listed with the event.

    Real audio comes from the split's `recordings` with strong labels, or else from an annotated bank. Up to four
    real windows are each shown beside a clip with the same class. Tables compare density, overlap and gaps, and
    each class's length, SNR in its band, band and dominant frequency. They use the first 300 seconds or 200 clips,
    and spectra use up to 300 events of each side. An SNR under -10 dB is shown as -10. Isolation is shown for up to
    two sources of each class, and 24 in all.

    The forecast is counted from the plans of the first 1,000 clips, or 30,000 seconds if that is fewer, and scaled
    to the split. It describes the draws, before augmentation and before any event is erased.

    Args:
        recipe: A `Recipe`, a path, a built-in name or a mapping.
        out: The folder for `preview.html`. An earlier preview there is replaced.
        split: By default `train`, or else the first split that has clips.
        clips: How many clips to show, from 1 to 100.
        jobs: How many workers to use. By default one for each core.
        overwrite: Whether to replace a `preview.html` that synthkit did not write.
        progress: Whether to show progress bars.

    Returns:
        The path of the page.

    Raises:
        SynthkitError: If the recipe has a mistake, the split has no clips, or another file is in the way.

    Example:
        >>> from synthkit.report.preview import preview
        >>> recipe = {"splits": {"train": 2}, "scenes": {"hiss": {"background": {"noise": "pink"}}}}
        >>> preview(recipe, "look", clips=1).name
        'preview.html'
    """
    recipe, path = load_recipe(recipe), checked_path(out) / "preview.html"
    if clips not in range(1, MOST_CLIPS + 1):
        raise SynthkitError(f"a preview shows from 1 to {MOST_CLIPS} clips, not {clips!r}")
    check_output_files([path], overwrite, signature=_SIGNATURE)
    split = split or max(recipe.splits, key=lambda name: (recipe.splits[name] > 0, name == "train"))
    soundscapes = Soundscapes(recipe, split, stems=False, workers=Workers(jobs, progress))
    if not len(soundscapes):
        raise SynthkitError(f"the split {split!r} has 0 clips, so there is nothing to preview")
    with ThreadPoolExecutor(worker_count(jobs)) as encoders:
        shown = (_versions(soundscapes, number) for number in range(min(int(clips), recipe.splits[split])))
        encoded = encoders.map(partial(_players, soundscapes.classes), shown)
        statistics = Statistics(_first_plans(soundscapes), soundscapes.classes, len(soundscapes))
        compare = partial(
            isolation_players, soundscapes.catalog, soundscapes.sample_rate, soundscapes.classes
        )
        isolated = encoders.map(compare, isolated_examples(statistics.plans))
        parts = {"comparison": Comparison.of(soundscapes), "shown": list(encoded), "isolated": list(isolated)}
        page = render("preview.html", recipe=recipe, split=split, statistics=statistics, **parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, page.encode())
    return path


def _versions(clips: Soundscapes, original: int) -> dict[str, Clip]:
    """A clip, or if steps change it, the clip before and after them, each under its title."""
    versions = len(clips) // clips.recipe.splits[clips.split]
    copy = 1 + original % (versions - 1) if versions > 1 else 0
    plan = clips.plan(original * versions + copy)
    clip = clips.render(plan)
    if not plan.steps:
        return {plan.id: clip}
    return {"Before": clips.render(replace(plan, steps=())), f"After: {plan.id}": clip}


def _players(classes: list[str], versions: dict[str, Clip]) -> list[Player]:
    """The setting is the same in all versions, so only the first names it."""
    players = [
        Player(title, clip, _LONGEST, () if number else setting_of(clip), classes)
        for number, (title, clip) in enumerate(versions.items())
    ]
    return [player.encode(*players) for player in players]


def _first_plans(clips: Soundscapes) -> list[Plan]:
    """Of the originals, since a clip's copies place the same events."""
    plans, seconds = [], 0.0
    for index in range(min(clips.recipe.splits[clips.split], _MOST_PLANS)):
        plans.append(clips.planner.plan(index, 0))
        if (seconds := seconds + plans[-1].duration) >= _PLANNED_SECONDS:
            break
    return plans
