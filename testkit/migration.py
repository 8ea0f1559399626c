"""How close `replay` comes to Scaper's own render."""

from pathlib import Path

import numpy as np
import pyloudnorm
import soundfile

from synthkit.formats.scaper import scaper_scene
from synthkit.runtime.files import read_json
from synthkit.scenes.from_scaper import scaper_clip


def error_level(ours, theirs):
    """Decibels of the difference between two files, relative to the second."""
    (mine, rate), (reference, its_rate) = soundfile.read(ours), soundfile.read(theirs)
    assert (rate, mine.shape) == (its_rate, reference.shape)
    return 10 * np.log10(np.sum((mine - reference) ** 2) / np.sum(reference**2) + 1e-30)


def label_rows(path):
    rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    return sorted((float(onset), float(offset), label) for onset, offset, label in rows)


def label_error(ours, theirs):
    """The largest difference of an edge, in seconds."""
    pairs = list(zip(label_rows(ours), label_rows(theirs), strict=True))
    assert all(mine[2] == reference[2] for mine, reference in pairs)
    return max(abs(mine[edge] - reference[edge]) for mine, reference in pairs for edge in (0, 1))


def lufs(audio, rate):
    """Of audio shaped (samples, channels), repeated to half a second if it is shorter."""
    return pyloudnorm.Meter(rate).integrated_loudness(np.tile(audio, (-(-rate // 2 // len(audio)), 1)))


def loudness_errors(jams):
    """For each event that sounds, its loudness in our stem less that in Scaper's, saved beside the JAMS."""
    scene = scaper_scene(jams, read_json(jams))
    clip = scaper_clip(scene, [Path(each.source_file) for each in scene.placed], "all")
    ours = {stem.start: stem for stem in clip.stems if stem.role == "foreground"}
    errors = []
    for each, theirs in zip(scene.placed, np.load(jams.with_suffix(".npy")), strict=True):
        if each.role == "foreground" and theirs.any():
            stem = ours[int(each.event_time * scene.sr)]
            span = slice(stem.start, min(stem.end, clip.samples))
            mine = stem.audio.T[: span.stop - span.start]
            errors.append(lufs(mine, scene.sr) - lufs(theirs[span], scene.sr))
    return errors
