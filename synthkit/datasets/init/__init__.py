"""A first recipe for a folder of sounds, which is tried out before it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import median, median_high

import numpy as np

from synthkit.banks.catalog import Catalog
from synthkit.banks.index import BankIndex
from synthkit.banks.listing import by_key, files_in
from synthkit.banks.settings import BankSettings, BankUse, Role, Selection
from synthkit.banks.sources import Source
from synthkit.datasets.check.listing import borrowed_files, grouped_files, grouping_lines, unused_data
from synthkit.datasets.event_statistics import measure_events
from synthkit.datasets.init import survey
from synthkit.datasets.init.fitting import fit_files, fit_recordings, rounded
from synthkit.datasets.init.scenes import GENERATED_BANKS, features, scenes_of_files, scenes_of_recordings
from synthkit.datasets.init.survey import BankData
from synthkit.datasets.init.writing import YamlBlock, recipe_text
from synthkit.datasets.recordings import Recordings
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.errors import SettingError, SynthkitError, some_of
from synthkit.plan import Seconds
from synthkit.recipe import Recipe
from synthkit.recipe.document import parse_document
from synthkit.recipe.recordings import RecordingsSettings
from synthkit.runtime.files import checked_path, write_whole
from synthkit.runtime.output import check_output_files
from synthkit.runtime.workers import Workers
from synthkit.settings import as_list

__all__ = ["Draft", "init"]

_CLIPS = {"train": 1200, "validate": 300, "test": 300}
_RECIPES = (".yaml", ".yml")
_STEPS, _FOLDS = (250, 750), 3
"""For annotated recordings: the fewest and the most steps. The first models take as long as the most."""
_LEAST_THRESHOLD = 0.7
"""For thresholds from synthetic clips, which have far more events than real audio and fewer unfamiliar sounds."""
_ENOUGH_RECORDINGS = 20
"""With fewer in the middle class, held-out splits would be too small to trust, and too dear to spare."""
_MEASURED_EVENTS, _TOGETHER = 400, 4.0
_LONG_RECORDING: Seconds = 20
"""From here on, the parts of a file make sources of their own."""
_ADVICE = (
    "A class needs three recordings. `split: shared` needs fewer, "
    "but then the scores do not show the performance on new recordings."
)


class _Trial:
    """A bank, opened with some settings."""

    def __init__(
        self, settings: BankData, roles: Sequence[Role], splits: Sequence[str], workers: Workers
    ) -> None:
        self.settings, self._roles, self._workers = settings, roles, workers
        uses = [BankUse(Selection(bank="sounds"), role, ()) for role in roles]
        self.catalog = Catalog({"sounds": BankSettings(**settings)}, uses, splits, workers)
        self.bank = self.catalog.banks["sounds"]

    def changed(self, splits: Sequence[str] | None = None, **settings: object) -> "_Trial":
        return _Trial(self.settings | settings, self._roles, splits or self.catalog.splits, self._workers)

    def sources(self, role: Role) -> list[Source]:
        return self.bank.sources.get(role, [])

    def labels_everywhere(self, role: Role) -> set[str]:
        """Those that every split has."""
        parts = (self.catalog.in_split(self.sources(role), split) for split in self.catalog.splits)
        return set.intersection(*({source.label for source in part} for part in parts))

    def serves_every_split(self, role: Role) -> bool:
        return all(self.catalog.in_split(self.sources(role), split) for split in self.catalog.splits)


def _divided(first: _Trial, stated: BankData | None, notes: list[str]) -> _Trial:
    """The folder's own division if it works; else the way that leaves the fewest classes short of a split."""
    sources, trials = first.sources("events"), [first]
    counts = map(
        first.catalog.count_recordings, by_key((source.label, source) for source in sources).values()
    )
    are_few = first.bank.index.annotated and median(counts) < _ENOUGH_RECORDINGS
    if stated:
        if are_few and "fractions" in stated:
            # Cross-validation takes the place of the fifth that would validate.
            stated = stated | {"fractions": {"train": 1, "test": 0}}
        try:
            parts = stated.get("fractions", stated)
            own = first.changed([split for split in _CLIPS if split in parts], split=YamlBlock(stated))
            if own.labels_everywhere("events"):
                return own
            cause = "no class is in all of its parts"
        except SettingError as error:
            cause = error.cause
        notes.append(f"The folder's own splits are not used: {cause}.")
    if are_few:
        notes.append(
            "There are few recordings, so all of them are used for training, "
            "and cross-validation chooses the thresholds. "
            "For a test score, label other recordings and add them under `recordings` with `split: test`."
        )
        return first.changed(["train"], split="auto")
    if median(source.span.probe.info.duration for source in sources) >= _LONG_RECORDING:
        trials.append(first.changed(split="time"))
    best = max(trials, key=lambda trial: len(trial.labels_everywhere("events")))
    if 2 * len(best.labels_everywhere("events")) >= len({source.label for source in sources}):
        return best
    notes.append(f"Most classes have too few recordings to split, so there is only a train split. {_ADVICE}")
    return first.changed(["train"], split="auto")


@dataclass(frozen=True)
class Draft:
    """What `init` wrote and decided."""

    recipe: str
    """The file that was written."""
    classes: list[str]
    files: int
    sample_rate: int
    duration: Seconds
    splits: dict[str, int]
    """Clips in each."""
    notes: list[str]
    """What the user should know about the choices made. The recipe opens with them too."""


def init(
    folder: str | Path,
    out: str | Path = "recipe.yaml",
    *,
    backgrounds: str | Path | None = None,
    unlabelled: str | Path | None = None,
    reviewed: str | Path | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> Draft:
    """Write a first recipe that is fitted to a folder of sounds.

    It makes these choices, and reports each in its notes:

    - The sample rate is the median of the classes' own rates.
    - Unusable files are skipped, and files that lie beside the class folders are left out.
    - Every table, label file or other file that may hold labels is either used or named with the reason. A table
      with no labels is used for its groups or folds, if it lists every file.
    - Labels that differ only in capitals, spaces, hyphens or underscores are one class, unless they have under
      three letters.
    - If there are only train and eval folders, a fifth of train is used for validation.
    - A recording that a split had to borrow is pinned to it, so that adding files later does not move it.
    - If there are too few files of single sounds, long files are divided by time. Otherwise a class with fewer than
      three files is left out or, if most classes are that small, there is only a train split. Splits never share a
      recording.

    For recordings with label files, it measures the train split and writes these values into the recipe:

    - The output frame is at most a third of the median event, and fits into most pauses. A clip has 125 to 250
      frames. The pauses also set `phrase_gap`.
    - The classes' bands set the model's sample rate, lowest frequency and window, with wide margins for weak
      harmonics. If every class is broadband, training also masks bands.
    - `snr` runs from 9 dB under the faint events up to the loud ones, each measured in its own band. It is never
      under 0 dB. `count` follows the number of events per second.
    - `pitch` is from 0.5 to 1 semitone and `stretch` from 10% to 15%, depending on how much a class varies.
    - `train.steps` is from 250 for ten events to 750 for a hundred or more. `unlabelled` doubles it.
    - If classes share recordings but never overlap, `min_gap` keeps them apart in the clips too, and the thresholds
      are tuned for intersection F1.

    For a folder with one sound in each file, it fits only the frame, the clip and the band. The thresholds are then
    tuned on synthetic clips, so it keeps them at 0.7 or more.

    Args:
        folder: Sounds in folders by label, or with a table or label files.
        out: The recipe file to write.
        backgrounds: A folder of recordings without the events, to place them in. By default, noise is used.
        unlabelled: A folder of audio from the same places, in which targets may sound. It gives negatives.
        reviewed: A table or folder of the spans in which every target is labelled, or `all`.
        columns: What the columns of the tables hold, as in `{"path": "recording"}`.
        overwrite: Whether to replace `out` if it exists.
        jobs: The number of workers. By default, all available cores.
        progress: Whether to show progress bars on standard error.

    Returns:
        The classes, the audio settings and the splits that were chosen, and notes on those choices.

    Raises:
        SynthkitError: If `out` exists, or if no recipe would work for the folder.

    Example:
        >>> import os, soundfile
        >>> os.makedirs("sounds/dog")
        >>> for seed in range(3):
        ...     soundfile.write(f"sounds/dog/{seed}.wav", np.random.default_rng(seed).normal(0, 0.1, 4000), 8000)
        >>> draft = sk.init("sounds", "recipe.yaml", jobs=1)
        >>> draft.classes, draft.sample_rate
        (['dog'], 8000)
    """
    out, workers, notes = checked_path(out), Workers(jobs, progress), list[str]()
    folder, files = survey.audio_in(folder)
    spans = checked_path(reviewed).expanduser().resolve() if reviewed and reviewed != "all" else None
    site = survey.audio_in(unlabelled)[0] if unlabelled else None
    given = [folder, *(survey.audio_in(each)[0] for each in (backgrounds, site) if each)]
    inputs = (each / name for each in given for name in files_in(each) if not name.endswith(_RECIPES))
    check_output_files([out], overwrite, inputs=chain(inputs, [spans] if spans else []))
    if not isinstance(columns or {}, Mapping):
        raise SynthkitError(f"`columns` must be a mapping of names to columns, not {columns!r:.60}")
    mapped = {role: [str(name) for name in as_list(own)] for role, own in (columns or {}).items()}
    settings, beside = survey.event_settings(folder, files, mapped, spans or reviewed, given[1:], notes)
    events = _events(settings, workers, notes)
    places = None
    if backgrounds := backgrounds or beside:
        settings = survey.background_settings(backgrounds, mapped, reviewed, notes)
        places = _Trial(settings, ["backgrounds"], events.catalog.splits, workers)
        if not places.serves_every_split("backgrounds"):
            places = places.changed(split="time")
    data = _recipe(folder.name[:100] or "recipe", events, places, site, notes)
    home = out.resolve().parent
    recipe = Recipe.from_document(parse_document(recipe_text(data, notes, home), str(out), home), str(out))
    catalog = open_catalog(recipe, workers)
    clips = [Soundscapes(recipe, split, catalog=catalog) for split in recipe.splits]
    # Only now are the banks open together, which may show a recording that they share.
    for bank in (each for each in catalog.banks.values() if not each.settings.starter):
        unused = (f"{each.message}." for each in unused_data(bank, catalog, negatives=True))
        lines = (*grouping_lines(grouped_files(bank, catalog)), *unused)
        notes += [f"In {bank.index.folder.name!r}, {line}" for line in lines]
    home.mkdir(parents=True, exist_ok=True)
    write_whole(out, recipe_text(data, notes, home).encode())
    count = len(catalog.banks["sounds"].index.recordings)
    return Draft(str(out), clips[0].classes, count, **data["audio"], splits=data["splits"], notes=notes)


def _events(settings: BankData, workers: Workers, notes: list[str]) -> _Trial:
    folder = settings["path"]
    try:
        index = BankIndex("sounds", BankSettings(**settings))
    except SynthkitError as error:
        raise SynthkitError(
            f"{error}\nThe folder must hold one collection, in which each label file is named as its recording, "
            "or a table names them"
        ) from None
    labels = {recording.label for recording in index.recordings}
    if not (index.table or index.annotated) and (len(labels) == 1 or all(map(survey.split_named, labels))):
        name = labels.pop() if len(labels) == 1 else folder.name
        if len(labels) > 1:
            settings["rename"] = dict.fromkeys(sorted(labels), name)
        notes.append(
            f"Every file is of the class {name!r}. For more classes, sort them into folders by label."
        )
    elif spellings := survey.one_spelling(index):
        settings["rename"] = spellings
        pairs = some_of(f"{other!r} as {usual!r}" for other, usual in spellings.items())
        notes.append(f"Labels that differ only in their spelling are one class: {pairs}.")
    if lists := [each for each in index.recordings if each.other_labels]:
        notes.append(
            f"{len(lists):,} file(s) have a list of labels, such as {lists[0].file}, and get each of them wherever "
            "they sound. To use only the files with one label, delete `overlaps: label`."
        )
    roles: list[Role] = ["events", "phrases", "backgrounds", "decoys"] if index.annotated else ["events"]
    trial = _Trial(settings, roles, list(_CLIPS), workers)
    if trial.bank.overlapped:
        trial = trial.changed(overlaps="label")
    if not trial.sources("events"):
        problems = (f"{name}: {cause}" for name, cause in trial.bank.problems.items())
        raise SynthkitError(f"{folder}: no sound in it can be used:\n  " + some_of(problems, 20, "\n  "))
    trial = _divided(trial, survey.stated_split(index), notes)
    if trial.catalog.splits == ["train", "test"] and not index.annotated:
        notes.append(
            "The folder has no validation part. To train, add one to `split` and `splits` as `validate`."
        )
    return trial


def _bank(trial: _Trial, notes: list[str]) -> YamlBlock:
    settings, bank = YamlBlock(trial.settings), trial.bank
    if bank.problems:
        settings["unusable"] = "skip"
        notes.append(
            f"In {bank.index.folder.name!r}, {len(bank.problems)} source(s) cannot be used and are skipped; "
            "`synthkit check` says why."
        )
    if (split := settings.setdefault("split", "auto")) == "time":
        notes.append(
            f"{bank.index.folder.name!r} has too few recordings to split, so each file is divided by time. "
            "The scores will show the performance on other parts of these recordings, not on new recordings."
        )
    if pins := borrowed_files(bank, trial.catalog):
        split = YamlBlock(by=split) if isinstance(split, str) else split
        settings["split"] = YamlBlock(split, pin=split.get("pin", {}) | pins)
    return settings


def _recipe(
    name: str, events: _Trial, places: _Trial | None, unlabelled: Path | None, notes: list[str]
) -> YamlBlock:
    sources, banks = events.sources("events"), YamlBlock(sounds=_bank(events, notes))
    rate, splits, annotated = _sample_rate(sources), events.catalog.splits, events.bank.index.annotated
    labels = sorted(events.labels_everywhere("events"))
    if scarce := sorted({source.label for source in sources} - set(labels)):
        notes.append(f"Left out, with too few recordings to split: {some_of(map(repr, scarce))}. {_ADVICE}")
    backgrounds = None
    if places:
        banks["places"], backgrounds = _bank(places, notes), "places"
    elif annotated and events.serves_every_split("backgrounds"):
        backgrounds = "sounds"
        notes.append(
            "Backgrounds and decoys are cut from between the labels, so every target sound there must be labelled."
        )
    else:
        notes.append(
            "The background is generated noise, so a detector may mistake real wind, traffic or voices for events. "
            "Give recordings of your places, without the events, as `init --backgrounds FOLDER`."
        )
    banks.update(GENERATED_BANKS)
    real, train = YamlBlock(), YamlBlock()
    if annotated:
        measured = measure_events(_recordings(events), _MEASURED_EVENTS, _TOGETHER)
        fit = fit_recordings(measured, rate)
        banks["sounds"]["phrase_gap"] = fit.phrase_gap
        scenes = scenes_of_recordings(
            fit, backgrounds, scarce and labels, bool(events.labels_everywhere("decoys"))
        )
        if not events.labels_everywhere("phrases").issuperset(labels):
            notes.append(
                "At least one class has no label within the reviewed spans, so only single events are mixed in."
            )
            scenes = YamlBlock(single_events=scenes["single_events"])
        own = {"bank": "sounds"} | ({"ignore": scarce} if scarce else {})
        real.update(
            {
                f"real_{split}": own | ({"share": 0.25} if split == "train" else {"split": split})
                for split in splits
            }
        )
        # A model learns a few events by heart if it trains for long. Unlabelled audio is much more to learn from.
        steps = min(max(50 * round(1.5 * len(measured.events) ** 0.5), _STEPS[0]), _STEPS[1])
        train.update(steps=steps * (2 if unlabelled else 1), first_steps=_STEPS[0])
        train["tasks"] = "events"
        train["tune"] = fit.turn_gap is not None and {"f1": "intersection"}
        train["augment"] = fit.is_broadband and {"filter_augment": {}, "spec_augment": {"time_masks": 0}}
        if "validate" not in splits:
            train["folds"] = _FOLDS
    else:
        fit = fit_files(sources, rate)
        long = np.quantile([source.duration for source in sources], 0.9) > 0.6 * fit.clip
        train["tune"] = {"min_threshold": _LEAST_THRESHOLD}
        scenes = scenes_of_files(fit, backgrounds, scarce and labels, bool(long))
    notes.append(
        f"The median event lasts {rounded(fit.length):g} s, so clips last {fit.clip:g} s, and the model gives "
        f"a score every {1000 * fit.frame:g} ms for {fit.low:g} to {fit.rate // 2} Hz."
    )
    train.update(features=features(fit, rate), unlabelled=unlabelled and {"audio": unlabelled})
    recipe = YamlBlock(name=name, seed=1, audio={"sample_rate": rate, "duration": fit.clip})
    recipe.update(splits={split: _CLIPS[split] for split in splits}, banks=banks, scenes=scenes)
    recipe.update(recordings=real, train=YamlBlock({key: value for key, value in train.items() if value}))
    return YamlBlock({key: value for key, value in recipe.items() if value})


def _recordings(trial: _Trial) -> Recordings:
    """Only the train split's, so that nothing is fitted to held-out audio."""
    return Recordings(RecordingsSettings(bank="sounds"), catalog=trial.catalog)


def _sample_rate(sources: list[Source]) -> int:
    """That of the middle class, so that one class with many files does not decide."""
    rates = by_key((source.label, source.span.probe.info.sample_rate) for source in sources)
    return min(max(median_high(map(median_high, rates.values())), 4000), 384_000)
