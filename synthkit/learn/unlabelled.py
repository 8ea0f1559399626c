"""Unlabelled audio as negatives: first models set aside what may be a target, and the rest joins the scenes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from synthkit.banks.catalog import Catalog
from synthkit.banks.index import BankFile
from synthkit.banks.listing import audio_files
from synthkit.banks.settings import BankSettings, BankUse, Selection
from synthkit.clip import Event, merge_overlaps
from synthkit.datasets.answers import read_reviews
from synthkit.datasets.leaks import infos_of, open_recordings, sharing_audio
from synthkit.datasets.soundscapes import open_catalog
from synthkit.dsp.activity import runs
from synthkit.errors import SettingError
from synthkit.formats.audio import AudioInfo, UnusableAudioError, audio_info
from synthkit.formats.labels.writing import STRONG_HEADER, strong_rows
from synthkit.formats.scores import FrameScores
from synthkit.metrics.spans import Floats
from synthkit.models.detector import Detector
from synthkit.models.inference import AudioReader, predict_frames
from synthkit.plan import Seconds
from synthkit.postprocessing.tuning import segment_peaks
from synthkit.recipe import Recipe
from synthkit.recipe.scenes import Pool
from synthkit.recipe.training import UnlabelledSettings
from synthkit.runtime.files import write_whole
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers

TABLE = "unlabelled.tsv"
SET_ASIDE, HARD_NEGATIVE = "set_aside", "hard_negative"
_BANK = "unlabelled audio"
_KEY = ("train", "unlabelled", "audio")
_MARGIN: Seconds = 0.5
"""Around a high score. Faint parts of a target often lie just beside the part that was found."""
_LEVELS = (-12, 6)
"""Decibels from a scene's first background layer: sometimes hidden by it, and sometimes in its place."""
_HARD = 0.2
"""The lowest score of a hard negative, as a share of the score from which audio is set aside."""


def chosen_files(recipe: Recipe) -> dict[str, AudioInfo]:
    """An even sample of the usable unlabelled files, without any that the recipe has labels for."""
    if not (settings := recipe.train.unlabelled):
        return {}
    if not settings.audio.is_dir() or not (names := audio_files(settings.audio)):
        raise SettingError(_KEY, f"{settings.audio} is not a folder with audio files")
    catalog = open_catalog(recipe)
    sets = (each for each in open_recordings(recipe, catalog).values() if not each.settings.bank)
    labelled = infos_of(file for each in sets for file in each.files if file.supervision != "none")
    known = {path.resolve() for path in (*labelled, *(each.path for each in _labelled_in_banks(catalog)))}
    infos, seconds = {}, 0.0
    # In this order, the first files of any number are spread over the whole folder.
    for at in np.argsort(np.arange(len(names)) * (5**0.5 - 1) / 2 % 1).tolist():
        if (path := settings.audio / names[at]).resolve() in known:
            continue
        try:
            infos[names[at]] = info = audio_info(path)
        except UnusableAudioError:  # a recorder leaves such files when its battery ends
            continue
        if (seconds := seconds + info.duration) >= settings.hours * 3600:
            break
    new = _new_to_banks(recipe, settings, sorted(infos)) if infos else []
    copies = sharing_audio({settings.audio / name: infos[name] for name in new}, labelled)
    if not (infos := {name: infos[name] for name in new if settings.audio / name not in copies}):
        cause = f"{settings.audio} contains no usable recording that is not already in a bank"
        raise SettingError(_KEY, cause + ", or `recordings`" * bool(labelled))
    return infos


def _labelled_in_banks(catalog: Catalog) -> set[BankFile]:
    """A bank of annotated recordings also lists those with no label file, and takes nothing from them."""
    banks = (bank for name, bank in catalog.banks.items() if name != _BANK)
    return {each for bank in banks for each in bank.probes if each.annotations or bank.reviewed(each)}


def _new_to_banks(recipe: Recipe, settings: UnlabelledSettings, names: Sequence[str]) -> list[str]:
    """Those that can be read whole, and are not one recording with a labelled file of a bank."""
    uses = [*recipe.uses(), BankUse(Selection(bank=_BANK), "backgrounds", _KEY)]
    banks = recipe.banks | {_BANK: BankSettings(**_bank(settings, names))}
    catalog = Catalog(banks, uses, list(recipe.splits), Workers())
    labelled = _labelled_in_banks(catalog)
    # A copy of a recording that is divided by time is not in its unit.
    labelled |= {file for copy in catalog.copies if not labelled.isdisjoint(copy[:2]) for file in copy[:2]}
    usable = (source.recording for source in catalog.banks[_BANK].sources["backgrounds"])
    units = ((each.file, catalog.units.get(each)) for each in usable)
    return sorted(name for name, unit in units if unit and labelled.isdisjoint(unit.recordings))


def _bank(settings: UnlabelledSettings, files: Sequence[str]) -> dict[str, Any]:
    return {"path": settings.audio, "include": files, "split": "shared", "unusable": "skip"}


def screen(
    settings: UnlabelledSettings,
    files: Sequence[str],
    models: Sequence[Detector],
    table: Path,
    progress: bool,
) -> Floats:
    """Write the table of what the models, on average, take for targets or nearly so. Gives their `segment_peaks`."""
    rows, peaks = [STRONG_HEADER], list[Floats]()
    with progress_bar("Screening unlabelled audio", len(files), progress) as advance:
        for name in files:
            reader = AudioReader.of_file(settings.audio / name, models[0].config)
            scores = [
                found.scores for model in models for found in predict_frames(model, [reader]) if found.scores
            ]
            mean = FrameScores(
                np.mean([each.values for each in scores], 0), scores[0].edges, scores[0].classes
            )
            rows.append(strong_rows(name, marked(mean, settings.set_aside)))
            peaks += map(segment_peaks, scores)
            advance(1)
    # A training that resumes keeps its table, since other hardware could round a score the other way.
    if not table.exists():
        write_whole(table, "".join(rows).encode())
    return np.concatenate(peaks)


def marked(scores: FrameScores, threshold: float) -> list[Event]:
    """The spans to set aside, and the hard negatives that are clear of them."""
    highest, edges = scores.values.max(axis=1), scores.edges.tolist()

    def above(least: float) -> list[Event]:
        def widened() -> Iterator[Event]:
            for first, stop in runs(highest > least, 1.0):
                yield Event(
                    SET_ASIDE, max(edges[int(first)] - _MARGIN, 0), min(edges[int(stop)] + _MARGIN, edges[-1])
                )

        return merge_overlaps(widened())

    def is_clear(span: Event) -> bool:
        first, stop = scores.edges.searchsorted([span.onset, span.offset])
        return bool(highest[first:stop].max(initial=0) <= threshold)

    hard = [
        Event(HARD_NEGATIVE, span.onset, span.offset) for span in above(_HARD * threshold) if is_clear(span)
    ]
    return sorted(above(threshold) + hard, key=lambda event: event.onset)


def with_negatives(recipe: Recipe, files: Sequence[str], table: Path) -> Recipe:
    """The recipe with the screened audio in each scene that has a background: as a layer, and as distractors."""
    settings = recipe.train.unlabelled
    assert settings
    bank = _bank(settings, files) | {"annotations": table.resolve(), "reviewed": "all"}
    # The models may have missed a target that a person has heard.
    answers = read_reviews(recipe.train.review)
    heard = {name: answers.get((settings.audio / name).resolve()) for name in files}
    bank["avoid"] = {
        name: [(max(each.onset - _MARGIN, 0), each.offset + _MARGIN) for each in known.present + known.unsure]
        for name, known in heard.items()
        if known
    }
    uses = [BankUse(Selection(bank=_BANK), role, _KEY) for role in ("backgrounds", "events")]
    catalog = Catalog({_BANK: BankSettings(**bank)}, uses, ["train"], Workers())
    sources = {role: catalog.in_split(own, "train") for role, own in catalog.banks[_BANK].sources.items()}
    changes: dict[str, Any] = {"banks": dict(recipe.banks) | {_BANK: BankSettings(**bank)}, "scenes": {}}
    for name, scene in recipe.scenes.items():
        layers, pools = list[Any](scene.background), list[Any](scene.events)
        if layers and sources["backgrounds"]:
            level = scene.background[0].loudness.at(0.5)
            low, high = (min(max(level + by, -120), 0) for by in _LEVELS)
            layers.append({"bank": _BANK, "loudness": {"uniform": [low, high]}, "fill": "noise"})
        if layers and any(source.label == HARD_NEGATIVE for source in sources["events"]):
            pools.append(_hard_negatives(recipe, name))
        changes["scenes"][name] = dict(scene) | {"background": layers, "events": pools}
    return recipe.with_overrides(changes)


def pasted_like(pool: Pool) -> dict[str, Any]:
    """The keys of a pool that decide how its events sound."""
    shared = ("snr", "snr_by", "snr_band", "loudness", "isolate", "pitch", "stretch", "fade")
    return {key: getattr(pool, key) for key in shared}


def _hard_negatives(recipe: Recipe, scene: str) -> dict[str, Any]:
    """They are pasted as the scene's first pool of targets is, so that only their sound tells them apart."""
    pools = [pool for pool in recipe.scenes[scene].events if pool.gives_labels]
    like = pasted_like(pools[0]) if pools else {}
    return like | {"bank": _BANK, "labels": [HARD_NEGATIVE], "labelled": False, "count": {"integers": [0, 1]}}
