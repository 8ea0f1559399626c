"""Checking a dataset against its promises, from its files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synthkit.datasets.audit.findings import CHECKS, Audit, Violation
from synthkit.datasets.audit.generated import audit_generated
from synthkit.datasets.audit.scaper import audit_scaper
from synthkit.errors import SynthkitError
from synthkit.runtime.workers import Workers
from synthkit.store.layout import INDEX

__all__ = ["CHECKS", "Audit", "Violation", "audit"]


def audit(
    folder: str | os.PathLike[str],
    *,
    sample: int = 60,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Audit:
    """Audit a dataset that synthkit or Scaper wrote. Nothing in the folder is changed.

    `sample` clips of a synthkit dataset are rendered again; `overrides` can say where its banks are now.
    """
    path, workers = Path(folder), Workers(jobs, progress)
    if not path.is_dir():
        raise SynthkitError(f"{path}: no such folder")
    if sample < 0:
        raise SynthkitError(f"the sample is {sample} clips; it must be 0 or more")
    if (path / "data" / INDEX).is_file() and not (path / INDEX).exists():
        path /= "data"  # where `run` puts it
    if (path / INDEX).exists():
        return audit_generated(path, sample, overrides or {}, workers)
    return audit_scaper(path, workers)
