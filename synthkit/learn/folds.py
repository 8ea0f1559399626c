"""The folds of a recipe's real training audio: what each holds out, and what its model must avoid."""

from dataclasses import dataclass

from synthkit.banks.bank import gaps_between
from synthkit.banks.phrases import Interval
from synthkit.datasets.folds import divide
from synthkit.datasets.leaks import infos_of, open_recordings, sharing_audio
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SettingError
from synthkit.learn.scoring import TRAIN, Span, thinned
from synthkit.plan import Seconds
from synthkit.recipe import Recipe

_SCORED: Seconds = 3600
"""The most audio that one fold is scored on."""


@dataclass(frozen=True)
class Fold:
    spans: list[Span]
    avoided: dict[str, dict[str, list[Interval]]]
    """By bank and file."""
    left_out: list[str]
    """The recipe's other `recordings` that hold some of its audio."""


def recipe_folds(recipe: Recipe) -> list[Fold]:
    """Fewer than `train.folds`, or none, if the classes have too few examples to hold some out."""
    names = {each.bank: name for name, each in recipe.recordings.items() if each.bank and each.split == TRAIN}
    if not names:
        cause = "cross-validation needs real audio to hold out; add `recordings: {real: {bank: NAME}}`"
        raise SettingError(("train", "folds"), cause)
    catalog = open_catalog(recipe)
    sets = open_recordings(recipe, catalog)
    files = {(bank, file.name): file for bank, name in names.items() for file in sets[name].files}
    others = {
        name: each.files for name, each in sets.items() if each.split == TRAIN and not each.settings.bank
    }
    folds = []
    for parts in divide(catalog, list(names), TRAIN, recipe.train.folds):
        fold = Fold([], {}, [])
        for file, start, end in parts:
            fold.avoided.setdefault(file.bank, {}).setdefault(file.file, []).append((start, end))
            if real := files.get((file.bank, file.file)):
                name = f"{names[file.bank]}/{file.file}"
                fold.spans.extend((name, real, *span) for span in gaps_between(real.unreviewed, start, end))
        if any(file.events_in(start, end - start) for _, file, start, end in fold.spans):
            scored = infos_of(file for _, file, _, _ in fold.spans)
            left_out = [name for name, own in others.items() if sharing_audio(infos_of(own), scored)]
            folds.append(Fold(thinned(fold.spans, _SCORED), fold.avoided, left_out))
    return folds
