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

    These are the checks, with the problems that each reports:

    - `files`: a missing or unreadable file or plan; audio that is cut, or has the wrong length, rate or channels; a
      table row for no clip; an interrupted dataset. Tar files are unpacked one clip at a time into a temporary
      folder, and their offsets are checked. Parquet tables are looked for, but not read.
    - `agreement`: a table, text file or JAMS file that differs from the clip's plan. Times may differ by 0.1 ms.
    - `clipping`: a sample at full scale.
    - `splits`: a file, a recording, a group, a clip's audio or (if the banks are still there) a copy of a source in
      two splits. Under `split: time`, parts of a file that interleave. A bank with `split: shared` is exempt.
    - `stems`: stems whose sum is more than four 16-bit steps from the mix.
    - `snr`: an SNR or a background's loudness more than 0.5 dB from the plan's. Loudness under -70 LUFS is not
      defined, and so not measured. Nor is an SNR by band in a class with `clean_up`, which moves its labels.
    - `polyphony`: more sources at once than `max_polyphony`. Reverberation does not count.
    - `labels`: a label on silence, a label over a longer pause than `labels.min_gap`, or sound with no label. If
      the banks are there, also a label on a source's own ambience, in clips that have no steps.
    - `replay`: audio or labels that differ from what the stored plan gives when it is rendered again.

    Each label is judged on its own stem against `labels.threshold`, with a margin of 10 dB on either side. In a
    room the margin is 35 dB, and sound within one RT60 after a label counts as its reverberation; in a measured
    room, any later sound does. So `labels` finds the labels that are clearly wrong, and `replay` finds the rest.
    `mode: extent` and `clean_up` label silence on purpose, so there only a label with no sound at all is a problem.
    The reported share of silent labelled time counts 0.25 s or more that is 45 dB below the source's loudest 10 ms.

    In spatial audio, `agreement` covers the direction tables, and `labels` also finds a sound that fits a direction
    more than 10 degrees from its label much better. This is measured on the direct sound: on the stems in free
    field, and else by rendering the sampled clips again without their room. The direct sound of a measured response
    must be within 30 degrees of its listed direction, or for binaural audio on the right side.

    Augmentation changes levels on purpose, so SNR and polyphony are measured before a clip's steps, on the clips
    that are rendered again. The finished clip's stems must add up to it, and its labels may hold no long silence.
    Sound with no label is left to `replay`, also for an event with its own `steps`, because a filter or a cut may
    rightly leave some. If a step of your own left a `residual` stem, the mix is compared with the sources, and a
    delay, reversal or stretch that the labels did not follow is a problem.

    In a folder that Scaper wrote, each `.jams` file is a clip. Its audio, its `.txt` file and its `NAME_events`
    folder are found by name, beside it or in a parallel tree such as URBAN-SED's. The checks differ as follows:

    - `splits`: a clip's split is the last of `train`, `val`, `dev`, `test` or `eval` in its path, or a longer form
      such as `validation`. Sources are compared by bytes and fingerprints if they still exist, and else by path.
    - `clipping`: a mix that Scaper normalised may touch full scale, but not stay there.
    - `snr`, `polyphony`: compared with the file's `snr`, over the sum of the backgrounds, and its `polyphony_max`.
    - `labels`: more than 0.5 s of a label 50 dB below its event's peak, or sound within 30 dB outside the label.
    - `replay` does not apply, nor does `agreement` without text files. `stems` does not apply to a mix with
      `reverb`, which Scaper leaves out of its isolated events.

    Args:
        folder: A dataset that synthkit or Scaper wrote, or the folder of a `run`.
        sample: About how many clips of a synthkit dataset to render again and compare.
        overrides: Changes to the dataset's recipe, such as `{"banks.sounds.path": "moved"}`.
        jobs: The number of workers. By default, one for each core.
        progress: Whether to show a progress bar.

    Returns:
        What was checked and found. `passed` is true if every check was made and found no problem.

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
