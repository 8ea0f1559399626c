"""Checking a dataset against its promises, from its files."""

import os
from collections.abc import Mapping
from typing import Any

from synthkit.datasets.audit.findings import CHECKS, Audit, Violation
from synthkit.datasets.audit.generated import audit_generated
from synthkit.datasets.audit.scaper import audit_scaper
from synthkit.errors import SynthkitError
from synthkit.runtime.files import checked_path
from synthkit.runtime.workers import Workers
from synthkit.store.layout import INDEX, read_index

__all__ = ["CHECKS", "Audit", "Violation", "audit"]


def audit(
    folder: str | os.PathLike[str],
    *,
    sample: int = 60,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Audit:
    """Check a dataset's files, levels, labels and splits. Nothing in the folder is changed.

    Args:
        folder: A dataset that synthkit or Scaper wrote, or the folder of a `run`.
        sample: About how many clips of a synthkit dataset to render again and compare.
        overrides: Changes to the dataset's recipe, such as `{"banks.sounds.path": "moved"}`.
        jobs: The number of workers. By default, one for each core.
        progress: Whether to show a progress bar.

    Returns:
        What was checked and found. `passed` is true if every check was made and found no breach.

    Raises:
        SynthkitError: If the folder is no dataset, or `sample` is not a whole number from 0.

    Example:
        >>> recipe = sk.load_recipe("demo", {"splits": {"train": 2, "validate": 0, "test": 0}})
        >>> _ = sk.generate(recipe, "data", jobs=1)
        >>> result = sk.audit("data", jobs=1)
        >>> result.passed, result.breaches
        (True, [])
    """
    path, workers = checked_path(folder), Workers(jobs, progress)
    if not path.is_dir():
        raise SynthkitError(f"{path}: no such folder")
    if not isinstance(sample, int) or sample < 0:
        raise SynthkitError(f"the sample is {sample!r} clips; it must be 0 or more")
    if (path / "data" / INDEX).is_file() and not (path / INDEX).exists():
        path /= "data"  # where `run` puts it
    if (path / INDEX).exists():
        return audit_generated(path, read_index(path), sample, overrides or {}, workers)
    return audit_scaper(path, workers)
