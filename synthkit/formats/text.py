"""The one place where a user's file becomes text or JSON, and data becomes a JSON file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from synthkit.errors import SynthkitError
from synthkit.formats.files import write_whole


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte-order mark. Every line ends in a plain newline."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SynthkitError(
            f"{path}:{line}: not UTF-8 text; save it again with the encoding UTF-8 (in Excel, 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise SynthkitError(f"{path}: cannot be read: {error.strerror}") from None


def read_json(path: Path) -> Any:
    """Read JSON as Python writes it, which for an unknown confidence in JAMS may be NaN."""
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise SynthkitError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise SynthkitError(f"{path}: not valid JSON: {error}") from None


@contextmanager
def taking_apart(path: Path, kind: str) -> Iterator[None]:
    """Within this, a document that is not shaped as `kind` should be is the file's fault."""
    try:
        yield
    except SynthkitError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SynthkitError(f"{path}: not {kind}: {cause}") from None


def write_json(path: Path, data: object) -> None:
    """Indented, for people to read."""
    write_whole(path, orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
