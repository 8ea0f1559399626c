"""YAML as plain data that remembers where each value was written. Nothing in a file can run code."""

import math
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from synthkit.errors import Key, SynthkitError
from synthkit.runtime.files import read_text
from synthkit.settings import Written, as_text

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


class Mapping(dict[Any, Any]):
    """With the place of each key, such as `recipe.yaml:12`."""

    def __init__(self) -> None:
        self.places: dict[Hashable, str] = {}


class Items(list[Any]):
    def __init__(self) -> None:
        self.places: dict[Hashable, str] = {}


def read_document(path: Path) -> Any:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise SynthkitError(
            f"{path}: a recipe may have at most {MOST_BYTES:,} bytes; put long lists in a table"
        )
    return parse_document(read_text(path), f"{path}:{{line}}", path.resolve().parent)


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
            cause = "this line or the last has a no-break space, as pasted text may; type a plain space"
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
            raise self._error(node, "holds an escape that is no character; type the character itself")
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, SequenceNode):
            items = Items()
            for index, item in enumerate(node.value):
                items.append(self.value(item, depth + 1))
                items.places[index] = self.place(item.start_mark.line)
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
