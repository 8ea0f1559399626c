"""A recipe as plain data that remembers where each value was written: read, merged over another, and overridden.

Nothing in a file can run code.
"""

import math
import re
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from synthkit.augment import Transform
from synthkit.distributions import DISTRIBUTIONS
from synthkit.errors import Key, SynthkitError
from synthkit.recipe.split_names import spelled_as_in
from synthkit.runtime.files import read_text
from synthkit.settings import REMOVED, Settings, Written, as_text

MOST_BYTES = 200_000
MOST_VALUES = 100_000
"""Counted with every alias expanded."""
MOST_NESTING = 40
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_DEEP_BRACKETS = re.compile(rf"(?:[\[{{] *){{{MOST_NESTING + 1}}}")
_TAG = "tag:yaml.org,2002:"


class Text(Written, str):
    pass


class Whole(Written, int):
    pass


class Real(Written, float):
    pass


class _WithPlaces:
    """Knows where each entry was written, such as `recipe.yaml:12`.

    One that is made from another is a shallow copy, so changing it leaves the original and its aliases alone.
    """

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        super().__init__(entries)  # type: ignore[call-arg]
        self.places: dict[Hashable, str] = dict(getattr(entries, "places", {}))


class Mapping(_WithPlaces, dict[Any, Any]):
    pass


class Items(_WithPlaces, list[Any]):
    pass


def read_document(path: Path, folder: Path) -> Any:
    """Paths in it will be relative to `folder`."""
    if path.stat().st_size > MOST_BYTES:
        cause = f"a recipe may have at most {MOST_BYTES:,} bytes; put long lists in a table"
        raise SynthkitError(f"{path}: {cause}")
    return parse_document(read_text(path), f"{path}:{{line}}", folder)


def parse_document(text: str, place: str, folder: Path) -> Any:
    """`place` names a line, through a final `{line}` if it has one. Paths will be relative to `folder`."""
    reader = _Reader(place, folder)
    if len(text) > MOST_BYTES:
        raise SynthkitError(f"{reader.place(0)}: may have at most {MOST_BYTES:,} characters")
    if run := _DEEP_BRACKETS.search(text):  # the parser takes a second to give up on these
        line = text.count("\n", 0, run.start())
        raise SynthkitError(f"{reader.place(line)}: nested over {MOST_NESTING} deep")
    try:
        node = reader.yaml.compose(text)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line
        if "\t" in "".join(text.split("\n")[line : line + 1]):
            cause = "YAML does not allow tabs; use spaces"
        elif "\xa0" in "".join(text.split("\n")[max(line - 1, 0) : line + 1]):
            cause = (
                "this line or the one before has a no-break space, "
                "perhaps from pasted text; replace it with a normal space"
            )
        else:
            cause = f"not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}"
            if "alias" in cause:
                cause += "; put quotes around a pattern that starts with *"
    except ReaderError as error:
        line, cause = text.count("\n", 0, error.position), f"not valid YAML: {error.reason}"
    except RecursionError:
        line, cause = 0, f"nested over {MOST_NESTING} deep"
    except (ValueError, OverflowError, AssertionError) as error:  # a bad escape, or an unknown %YAML version
        line = text.count("\n", 0, max(text.find("\\U"), 0))
        cause = f"not valid YAML: {error}"
    else:
        return None if node is None else reader.value(node, 0)
    raise SynthkitError(f"{reader.place(line)}: {cause}")


class _Reader:
    def __init__(self, place: str, folder: Path) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.composer.warn_double_anchors = False
        self._place, self._folder = place, folder
        self._values = 0

    def place(self, line: int) -> str:
        name = self._place.removesuffix("{line}")
        return name if name == self._place else f"{name}{line + 1}"

    def _error(self, node: Node, cause: str) -> SynthkitError:
        return SynthkitError(f"{self.place(node.start_mark.line)}: {cause}")

    def value(self, node: Node, depth: int) -> Any:
        self._values += 1
        if self._values > MOST_VALUES:
            raise self._error(node, f"with its aliases expanded, the recipe has over {MOST_VALUES:,} values")
        if depth > MOST_NESTING:
            raise self._error(node, f"nested over {MOST_NESTING} deep; does an alias contain itself?")
        kind = str(node.tag).removeprefix(_TAG)
        if kind not in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value"):
            raise self._error(node, f"a recipe is plain data, and takes no tag such as {kind}")
        if isinstance(node, ScalarNode) and _HALF_A_CHARACTER.search(node.value):
            raise self._error(node, "contains an invalid escape sequence; type the character itself")
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, SequenceNode):
            items = Items([self.value(item, depth + 1) for item in node.value])
            items.places = {at: self.place(item.start_mark.line) for at, item in enumerate(node.value)}
            return items
        return self._scalar(node, kind)

    def _scalar(self, node: Node, kind: str) -> Any:
        if kind in ("bool", "null"):
            return None if kind == "null" else node.value.lower() in ("true", "yes", "y", "on")
        written: Written = Text(node.value)
        if kind in ("int", "float"):
            try:
                number = self.yaml.constructor.construct_object(node)
            except (ValueError, IndexError):
                pass  # such as `-_`, which only looks like a number to YAML
            else:
                huge = kind == "int" and abs(number) >= 1e300
                written = Real(math.inf) if huge else Real(number) if kind == "float" else Whole(number)
        written.text, written.folder = node.value, self._folder
        return written

    def _mapping(self, node: MappingNode, depth: int) -> Mapping:
        mapping, inherited = Mapping(), []
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode) or _HALF_A_CHARACTER.search(key_node.value):
                raise self._error(key_node, "a key must be a word or a number")
            key, value = as_text(key_node.value), self.value(value_node, depth + 1)
            if key_node.tag == f"{_TAG}merge":
                inherited += value if isinstance(value, list) else [value]
                if not all(isinstance(each, Mapping) for each in inherited):
                    raise self._error(key_node, "`<<` takes a mapping, or a list of them")
            elif key in mapping:
                raise self._error(key_node, f"duplicate key {key!r}; it is also at {mapping.places[key]}")
            else:
                mapping[key], mapping.places[key] = value, self.place(key_node.start_mark.line)
        for other in inherited:
            for key in [key for key in other if key not in mapping]:
                mapping[key], mapping.places[key] = other[key], other.places[key]
        return mapping


def place_of(document: Any, key: Key) -> tuple[str | None, Key]:
    """Where the nearest part of a key was written, and the key without the steps that shorthands leave out."""
    place: str | None = None
    spelled: list[str | int] = []
    for at, part in enumerate(key):
        places = getattr(document, "places", {})
        if isinstance(document, list) and isinstance(part, str):
            if part == "steps":
                continue
            # A list stands for a mapping, or one of its items is to blame.
            texts = [getattr(item, "text", item) for item in document]
            return (places.get(texts.index(part)) if part in texts else None) or place, tuple(spelled)
        keys = range(len(document)) if isinstance(document, list) else document
        if isinstance(document, list | dict) and part in keys:
            place = places.get(part) or place
            document = document[part] if isinstance(document, dict) else document[int(part)]
            spelled.append(part)
        elif not (isinstance(part, int) and isinstance(document, dict)):
            return place, (*spelled, *(key[at:] if isinstance(document, dict) else ()))
    return place, tuple(spelled)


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
    {"noise": (), "bank": ("labels", "where", "files", "source_time"), "rt60": ("drr",), "shoebox": ()},
    {"path": ("table",), "manifest": (), "starter": ()},
    {"column": (), "pattern": ()},
    {"snr": ("snr_by", "snr_band"), "loudness": ()},
    {"onset": (), "pin": ()},
    {"excerpt": (), "source_time": ()},
    {"labels": (), "cooccurrence": ()},
)
"""Keys that exclude each other, each with the keys that go when it does."""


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


def _respell(splits: Mapping, coming: Collection[str]) -> None:
    """A count for `validation` replaces that for `validate`, in its place, and the other way round."""
    for old in list(splits):
        new = spelled_as_in(coming, old)
        splits[old if new in splits else new] = splits.pop(old)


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
    result = Mapping(base)
    if parent == "splits":
        _respell(result, over)
    if parent not in _NAMED_BY_THE_USER:
        _displace(result, [key for key, value in over.items() if value is not None], over)
    for key, value in over.items():
        _put(result, key, merged(result.get(key), value, key), getattr(over, "places", {}).get(key))
    return result


def replaced(document: Any, key: str, value: Any) -> Any:
    """With another value at a key, which was not written anywhere in the document."""
    result = Mapping(document)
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
            raise SynthkitError(f"{place}: {parent} is {node!r}, which has no keys; set the whole value")
        if parent in _ONE_OR_MORE and part.isdecimal() and not isinstance(node, list | tuple):
            node = [node] if isinstance(node, dict) else []
        if isinstance(node, list | tuple):
            if part not in map(str, range(len(node) + 1)):
                raise SynthkitError(
                    f"{place}: {parent} is a list of {len(node)}, counted from 0, not {part!r}"
                )
            items, at = Items(node), int(part)
            item = changed(items[at] if at < len(items) else None, rest, part)
            items[at : at + 1] = [] if item is None else [item]
            places = [items.places.get(index, "") for index in range(len(node))]
            if not rest or at == len(node):
                places[at : at + 1] = [] if item is None else [place]
            items.places = dict(enumerate(places))
            return items
        mapping = Mapping(node if isinstance(node, dict) else {})
        # A name may hold dots itself.
        length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in mapping), 1)
        part, rest = ".".join(parts[:length]), parts[length:]
        if parent == "splits":
            _respell(mapping, [part])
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
