"""What a model was trained on, which is never asked about. Its labelled sounds are shown beside the candidates."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankSettings, BankUse, Selection
from synthkit.clip import Event
from synthkit.datasets.answers import Answer, AnswerLog, read_marker
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info
from synthkit.formats.tables import records, table_text
from synthkit.learn.training import SETTINGS
from synthkit.learn.unlabelled import TABLE
from synthkit.plan import Seconds
from synthkit.runtime.files import read_json
from synthkit.runtime.workers import Workers

_LONGEST: Seconds = 3
_NO_CLASS = "unlabelled (background)"


class Sound(NamedTuple):
    path: Path
    event: Event


def training_sounds(model: Path) -> list[Sound]:
    """None if the model or its banks have been moved. Only the recipe's banks are read, so none of its code runs."""
    sounds = []
    with suppress(SynthkitError, ValidationError, KeyError):
        recipe = read_json(model / SETTINGS)
        pools = [pool for scene in recipe["scenes"].values() for pool in scene["events"]]
        renames = {pool["bank"]: pool["rename"] for pool in pools if pool["labelled"] and not pool["decoys"]}
        banks = {name: BankSettings(**recipe["banks"][name]) for name in renames}
        uses = [BankUse(Selection(bank=name), "events", ()) for name in banks]
        catalog = Catalog(banks, uses, list(recipe["splits"]), Workers())
        for name, bank in catalog.banks.items():
            for source in catalog.in_split(bank.sources["events"], "train"):
                length = source.duration if source.ref.region else min(source.duration, _LONGEST)
                start = source.start if source.ref.region else source.excerpt_start(length, 0.5)
                event = Event(renames[name].get(source.label, source.label), start, start + length)
                sounds.append(Sound(source.recording.path, event))
    return sounds


def training_answers(model: Path) -> list[tuple[Path, Answer]]:
    """Each with its recording. A review that has been moved gives none."""
    answers: list[tuple[Path, Answer]] = []
    with suppress(SynthkitError, KeyError):
        for folder in map(Path, read_json(model / SETTINGS)["train"]["review"]):
            places = read_marker(folder)
            answers += ((places[each.recording][0], each) for each in AnswerLog(folder).answers.values())
    return answers


def training_backgrounds(model: Path) -> list[Sound]:
    """The recordings of `train.unlabelled`, each as one sound of no class. The model learnt to be quiet in them."""
    sounds = []
    with suppress(SynthkitError, KeyError, TypeError):
        folder = Path(read_json(model / SETTINGS)["train"]["unlabelled"]["audio"])
        _, *rows = records(model / TABLE, table_text(model / TABLE), "\t")
        for path in filter(Path.is_file, {folder / cells[0] for _, cells in rows}):
            sounds.append(Sound(path, Event(_NO_CLASS, 0, audio_info(path).duration)))
    return sounds
