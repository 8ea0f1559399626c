"""`dataset.json`: what a dataset is, and so what a folder still lacks of the one that is asked for."""

from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import orjson

from synthkit import __version__
from synthkit.banks.cache import entry_name
from synthkit.clip import Event, table_events
from synthkit.datasets.augmenter import NEIGHBOURS
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.formats.labels.writing import label_lines
from synthkit.recipe import Recipe
from synthkit.runtime.files import write_json
from synthkit.store.layout import FORMAT_VERSION, INDEX, RECIPE, STEM_NAME, Layout, read_index, stem_names
from synthkit.store.output import (
    half_written,
    is_damaged,
    refuse_different,
    refuse_losing_inputs,
    refuse_losses,
    refuse_to_cover,
    remove_own,
)
from synthkit.store.parts import Parts
from synthkit.store.recipes import deciding_settings, is_own_recipe

Index = dict[str, Any]


def describe(clips: Soundscapes) -> Index:
    """The index of the dataset that these clips are a split of."""
    recipe = clips.recipe
    return {
        "generator": "synthkit",
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "name": recipe.name,
        "sample_rate": recipe.audio.sample_rate,
        "channels": recipe.audio.channels,
        "audio_format": recipe.output.format,
        "classes": clips.classes,
        "scenes": clips.scenes,
        "counts": {split: recipe.clips_in(split) for split in recipe.splits},
        "bank_fingerprints": clips.catalog.fingerprints,
        "settings": deciding_settings(recipe),
    }


def write_index(folder: Path, index: Index) -> None:
    write_json(folder / INDEX, index)


def layout_of(folder: Path, index: Index) -> Layout:
    return Layout.of(folder, index["settings"]["output"])


def parts_of(folder: Path, index: Index) -> Parts:
    identity = orjson.dumps(_identity(index), option=orjson.OPT_SORT_KEYS)
    return Parts(layout_of(folder, index), entry_name(identity))


def prepare_output_dir(
    folder: Path, index: Index, splits: Mapping[str, Soundscapes], overwrite: bool
) -> Index:
    """Make the claimed folder ready for the dataset of these splits, and give its index as it stands there.

    An incomplete one has `kept`: the counts, the summary and the table sizes from before a count was raised.
    """
    parts, clips = parts_of(folder, index), next(iter(splits.values()))
    recipe = clips.recipe
    kept: dict[str, Any] = {}
    if (folder / INDEX).exists():
        old = read_index(folder)
        if overwrite:
            spared = folder / RECIPE if is_own_recipe(folder / RECIPE, recipe) else None
            sources = (each.path for bank in clips.catalog.banks.values() for each in bank.probes)
            refuse_losing_inputs(folder, _paths(folder, old), chain(recipe.paths(), sources))
            _spare_the_users_files(folder, old, index, splits)
            parts.stop_writers()
            parts.remove()
            write_index(folder, {key: old[key] for key in index} | {"complete": False})
            remove_own(half_written(folder))
            remove_own(path for path in _paths(folder, old) if path != spared)
        else:
            _refuse_all_but_more_clips(folder, old, index, recipe)
            if old["complete"]:
                _refuse_losses(folder, old)
                parts.remove()
            if old["counts"] == index["counts"]:
                return old
            _spare_the_users_files(folder, old, index, splits)
            parts.stop_writers()
            kept = _kept(parts.layout, old) if old["complete"] else old.get("kept", {})
    else:
        parts.stop_writers()
        parts.remove()
    started = index | {"kept": kept, "complete": False}
    write_index(folder, started)
    return started


def refuse_another(folder: Path, old: Index, new: Index) -> None:
    refuse_different(folder, "dataset", _identity(old), _identity(new))


def _refuse_all_but_more_clips(folder: Path, old: Index, new: Index, recipe: Recipe) -> None:
    """A clip does not depend on its split's count, unless the split is so small that it draws partners from all."""
    mixes = bool(recipe.augment.chain.needing_partners())
    counts, note = dict(old["settings"]["splits"]), ""
    for split, count in counts.items():
        if (wanted := new["settings"]["splits"].get(split, 0)) > count:
            if mixes and recipe.augment.covers(split) and 0 < count < NEIGHBOURS:
                note = (
                    f"A split of under {NEIGHBOURS} clips cannot grow if a step mixes them with each other. "
                )
            else:
                counts[split] = wanted
    refuse_different(folder, "dataset", _identity(old) | {"splits": counts}, _identity(new), note)


def _kept(layout: Layout, old: Index) -> dict[str, Any]:
    sizes = {
        split: {ending: layout.table(split, ending).stat().st_size for ending in layout.table_headers}
        for split, count in old["counts"].items()
        if count
    }
    return {"counts": old["counts"], "summary": old["summary"], "table_bytes": sizes}


def _paths(folder: Path, index: Index) -> Iterator[Path]:
    return layout_of(folder, index).paths(index["counts"], index["settings"]["output"]["stems"])


def _refuse_losses(folder: Path, index: Index) -> None:
    layout = layout_of(folder, index)
    cut = {
        path
        for split, count in (index["counts"].items() if not layout.clips_per_tar else ())
        for at, record in enumerate(layout.known_records(split, count))
        if record and _is_cut(path := layout.annotation(split, at, ".txt"), record)
    }

    def is_lost(path: Path) -> bool:
        return path in cut or is_damaged(path, 0 if path.suffix == ".txt" else None)

    refuse_losses(folder, _paths(folder, index), is_lost)


def _is_cut(labels: Path, record: Mapping[str, Any]) -> bool:
    """Whether a label file holds only the start of what was written, and not whole lines as a correction would."""
    if not labels.is_file() or (content := labels.read_bytes()).endswith(b"\n"):
        return False
    written = label_lines(table_events([Event(**each) for each in record["labels"]])).encode()
    return written.startswith(content) and len(content) < len(written) - 1


def _spare_the_users_files(folder: Path, old: Index, new: Index, splits: Mapping[str, Soundscapes]) -> None:
    """A file where only the new dataset has one was put there by the user."""
    # Both list their files in much the same order, so few are held at a time.
    only_old: set[Path | None] = set()
    only_new: set[Path | None] = set()
    for own, wanted in zip_longest(*(filter(Path.is_file, _paths(folder, each)) for each in (old, new))):
        for path, mine, other in ((own, only_old, only_new), (wanted, only_new, only_old)):
            other.remove(path) if path in other else mine.add(path)
    refuse_to_cover(folder, sorted({*filter(None, only_new), *_in_place_of_stems(folder, old, new, splits)}))


def _in_place_of_stems(
    folder: Path, old: Index, new: Index, splits: Mapping[str, Soundscapes]
) -> Iterator[Path]:
    """The user's files that have a new stem's name, which only rendering its clip can tell."""
    layout, had_stems = layout_of(folder, new), _has_stem_files(old)
    for split, clips in splits.items() if _has_stem_files(new) else ():
        for at, record in enumerate(layout.known_records(split, len(clips))):
            is_ours = had_stems and at < old["counts"].get(split, 0)
            own = layout.stem_files(split, at, record) if is_ours else []
            found = layout.stems(split, at).glob("*.wav")
            if theirs := [path for path in found if STEM_NAME.fullmatch(path.name) and path not in own]:
                names = stem_names(clips[at].stems)
                yield from (path for path in theirs if path.name in names)


def _has_stem_files(index: Index) -> bool:
    return index["settings"]["output"]["stems"] and not index["settings"]["output"].get("clips_per_tar")


def _identity(index: Index) -> dict[str, Any]:
    # The order of scenes and of splits decides draws, and comparing mappings would miss it.
    orders = {"order of scenes": index["scenes"], "order of splits": list(index["counts"])}
    return {key: index[key] for key in ("version", "bank_fingerprints")} | dict(index["settings"]) | orders
