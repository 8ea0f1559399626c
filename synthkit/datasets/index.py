"""`dataset.json`: what a dataset is, and so what a folder still lacks of the one that is asked for."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import orjson

from synthkit import __version__
from synthkit.banks.cache import entry_name
from synthkit.datasets.augmenter import NEIGHBOURS
from synthkit.datasets.identity import deciding_settings, refuse_different
from synthkit.datasets.layout import FORMAT_VERSION, INDEX, Layout, read_index
from synthkit.datasets.output import half_written, refuse_losses, refuse_to_cover, remove_own
from synthkit.datasets.parts import Parts
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.formats.text import write_json
from synthkit.recipe import Recipe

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


def make_room(folder: Path, index: Index, recipe: Recipe, overwrite: bool) -> Index:
    """Make the claimed folder ready for the dataset, and give its index as it stands there.

    An incomplete one has `kept`: the counts, the summary and the table sizes from before a count was raised.
    """
    parts = parts_of(folder, index)
    kept: dict[str, Any] = {}
    if (folder / INDEX).exists():
        old = read_index(folder)
        if overwrite:
            _spare_the_users_files(folder, old, index)
            parts.stop_writers()
            parts.remove()
            write_index(folder, {key: old[key] for key in index} | {"complete": False})
            remove_own(half_written(folder))
            remove_own(_paths(folder, old))
        else:
            _refuse_all_but_more_clips(folder, old, index, recipe)
            if old["complete"]:
                refuse_losses(folder, _paths(folder, old))
                parts.remove()
            if old["counts"] == index["counts"]:
                return old
            _spare_the_users_files(folder, old, index)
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
    mixes = any(transform.needs_partners for transform in recipe.augment.chain.leaves)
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


def _spare_the_users_files(folder: Path, old: Index, new: Index) -> None:
    """A file where only the new dataset has one was put there by the user."""
    # Both list their files in much the same order, so few are held at a time.
    only_old: set[Path | None] = set()
    only_new: set[Path | None] = set()
    for own, wanted in zip_longest(*(filter(Path.is_file, _paths(folder, each)) for each in (old, new))):
        for path, mine, other in ((own, only_old, only_new), (wanted, only_new, only_old)):
            other.remove(path) if path in other else mine.add(path)
    refuse_to_cover(folder, sorted(filter(None, only_new)))


def _identity(index: Index) -> dict[str, Any]:
    # The order of scenes and of splits decides draws, and comparing mappings would miss it.
    orders = {"order of scenes": index["scenes"], "order of splits": list(index["counts"])}
    return {key: index[key] for key in ("version", "bank_fingerprints")} | dict(index["settings"]) | orders
