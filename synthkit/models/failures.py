"""Errors for the parts of a model that may be the user's code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb

from synthkit.errors import SynthkitError

_LIBRARY_FILE = re.compile(
    r"^<frozen|contextlib\.py$|[/\\](torch|synthkit[/\\](models|formats|runtime))[/\\]"
)


@contextmanager
def explaining_failure(part: str) -> Iterator[None]:
    """A part of the model may be the user's code, so its failure is a mistake that the user can fix."""
    try:
        yield
    except SynthkitError:
        raise
    except Exception as error:
        frames = (each for each in extract_tb(error.__traceback__) if not _LIBRARY_FILE.search(each.filename))
        place = next((f"{each.filename}:{each.lineno}: " for each in frames), "")
        raise SynthkitError(f"{place}{part} fails with {type(error).__name__}: {error}") from error
