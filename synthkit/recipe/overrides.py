"""Laying one recipe over another, and changing single values."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from synthkit.augment import Transform
from synthkit.distributions import DISTRIBUTIONS
from synthkit.errors import SynthkitError
from synthkit.recipe.document import MOST_NESTING, Items, Mapping, parse_document
from synthkit.settings import REMOVED, Settings, as_text

_NAMED_BY_THE_USER = frozenset(
    {
        "splits",
        "banks",
        "scenes",
        "recordings",
        "rename",
        "where",
        "per_class",
        "labels",
        "cooccurrence",
        "others",
        "factors",
        "conditions",
    }
)
"""Settings whose keys are the user's names, and so may look like ours."""
_ONE_OR_MORE = ("events", "background")
_TEXT_FOR_A_MAPPING = ("clean_up", "cooccurrence")
_ALTERNATIVES: tuple[dict[str, tuple[str, ...]], ...] = (
    {"noise": (), "bank": ("labels", "where"), "rt60": ("drr",), "shoebox": ()},
    {"path": ("table",), "manifest": (), "starter": ()},
    {"column": (), "pattern": ()},
    {"snr": ("snr_by", "snr_band"), "loudness": ()},
    {"onset": (), "pin": ()},
    {"labels": (), "cooccurrence": ()},
)
"""Keys that exclude each other, each with the keys that go when it does."""


def _copied(value: Any) -> Any:
    """One level, as our own container, so that changing it leaves the original and its aliases alone."""
    copy: Any = Mapping() if isinstance(value, dict) else Items()
    (copy.update if isinstance(value, dict) else copy.extend)(value)
    copy.places.update(getattr(value, "places", {}))
    return copy


def _put(mapping: Mapping, key: str, value: Any, place: str | None) -> None:
    if value is None and key in mapping:
        del mapping[key]
        return
    mapping[key] = REMOVED if value is None else value
    if place:
        mapping.places[key] = place


def _displace(mapping: Mapping, coming: Collection[str], mentioned: Collection[str]) -> None:
    # A distribution has one key. Listing them looks through the installed packages, so it is done only then.
    is_displaced = len(mapping) == 1 and any(key not in mapping for key in coming)
    kinds: dict[str, tuple[str, ...]] = dict.fromkeys(DISTRIBUTIONS if is_displaced else (), ())
    for alternatives in (kinds, *_ALTERNATIVES):
        if any(key in alternatives and key not in mapping for key in coming):
            for old in [old for old in alternatives if old in mapping]:
                for gone in {old, *alternatives[old]}.difference(mentioned):
                    mapping.pop(gone, None)


def _spelled_out(value: Any, key: str) -> Any:
    if isinstance(value, Settings):  # as Python code gave it
        data = value.model_dump(mode="json", exclude_none=True)
        return {value.name: data} if isinstance(value, Transform) else data
    return {"by": value} if key == "split" and isinstance(value, str) else value


def merged(base: Any, over: Any, parent: str = "") -> Any:
    """Mappings merge key by key, `null` removes a key, and anything else replaces what it is laid over."""
    if not (isinstance(over, dict) and isinstance(base := _spelled_out(base, parent), dict)):
        return over
    if parent == "split" and over.get("by", base.get("by")) != base.get("by"):
        return over
    result = _copied(base)
    if parent not in _NAMED_BY_THE_USER:
        _displace(result, [key for key, value in over.items() if value is not None], over)
    for key, value in over.items():
        _put(result, key, merged(result.get(key), value, key), getattr(over, "places", {}).get(key))
    return result


def replaced(document: Any, key: str, value: Any) -> Any:
    """With another value at a key, which was not written anywhere in the document."""
    result = _copied(document)
    result[key] = value
    result.places.pop(key, None)
    return result


def overridden(document: Any, dotted: str, value: Any) -> Any:
    """With the value at `a.b.0.c` replaced. List items go by index, and the next index adds one."""
    place, steps = f"--set {dotted}", as_text(dotted).split(".")
    if len(steps) > MOST_NESTING or not all(steps):
        raise SynthkitError(f"{place}: a key is up to {MOST_NESTING} names joined by dots")

    def changed(node: Any, parts: list[str], parent: str) -> Any:
        if not parts:
            return value
        part, *rest = parts
        node = _spelled_out(node, parent)
        if isinstance(node, str) and parent in _TEXT_FOR_A_MAPPING:
            raise SynthkitError(f"{place}: {parent} is {node!r}, which has no keys; set it whole")
        if parent in _ONE_OR_MORE and part.isdecimal() and not isinstance(node, list | tuple):
            node = [node] if isinstance(node, dict) else []
        if isinstance(node, list | tuple):
            if part not in map(str, range(len(node) + 1)):
                raise SynthkitError(
                    f"{place}: {parent} is a list of {len(node)}, counted from 0, not {part!r}"
                )
            items, at = _copied(node), int(part)
            item = changed(items[at] if at < len(items) else None, rest, part)
            items[at : at + 1] = [] if item is None else [item]
            places = [items.places.get(index, "") for index in range(len(node))]
            if not rest or at == len(node):
                places[at : at + 1] = [] if item is None else [place]
            items.places = dict(enumerate(places))
            return items
        mapping = _copied(node if isinstance(node, dict) else {})
        # A name may hold dots itself.
        length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in mapping), 1)
        part, rest = ".".join(parts[:length]), parts[length:]
        if parent not in _NAMED_BY_THE_USER and value is not None:
            _displace(mapping, [part], [part])
        is_new = not rest or part not in mapping
        _put(mapping, part, changed(mapping.get(part), rest, part), place if is_new else None)
        return mapping

    return changed(document, steps, "")


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """From `a.b=VALUE` on a command line, where the value is YAML and a path is relative to the shell's folder."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise SynthkitError(f"--set {assignment}: write KEY=VALUE, as in --set splits.train=100")
        overrides[key.strip()] = parse_document(text, f"--set {key}", Path.cwd())
    return overrides
