"""Something that the user names as FILE.py:NAME. The file is run, so no stored data may name one."""

import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

from synthkit.errors import SynthkitError, unknown


@dataclass(frozen=True)
class Defined:
    """A function or a class in a Python file."""

    file: Path
    name: str

    def __post_init__(self) -> None:
        if not os.path.isfile(self.file):  # noqa: PTH113 - never raises
            raise SynthkitError(
                f"{self.file}: no such Python file; name a function or a class as FILE.py:NAME"
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        file, _, name = text.rpartition(":")
        return cls(Path(file or name), name)

    def load(self) -> Callable[..., Any]:
        found = {name: each for name, each in runpy.run_path(str(self.file)).items() if callable(each)}
        if self.name not in found:
            raise SynthkitError(f"{self.file}: {unknown('function or class', self.name, found)}")
        return cast(Callable[..., Any], found[self.name])
