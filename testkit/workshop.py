"""Small banks of test signals, and recipes around them."""

from pathlib import Path

import numpy as np
import soundfile

from synthkit import Soundscapes
from synthkit.recipe import Recipe

WARPED = {"pitch": {"uniform": [-3, 3]}, "stretch": {"uniform": [0.8, 1.2]}}


def tone(frequency, seconds, rate):
    return 0.3 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)


def hiss(seconds, rate, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * rate))


def bank(folder, rate, sounds):
    """Write sounds, each named `label` or `label/file`, and return the bank's settings."""
    for name, audio in sounds.items():
        path = Path(folder) / f"{name if '/' in name else name + '/0'}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.asarray(audio).T, rate, subtype="FLOAT")
    return {"path": str(folder), "split": "shared"}


def recipe(
    sounds, scene, *, rate=16000, duration=10, clips=100, channels=1, array=None, banks=None, **sections
):
    """One scene and one split. The bank `sounds` is the pools' unless they name another."""
    pools = scene.get("events", [])
    pools = [{"bank": "sounds"} | pool for pool in (pools if isinstance(pools, list) else [pools])]
    document = {
        "audio": {
            "sample_rate": rate,
            "duration": duration,
        }
        | ({"array": array} if array else {"channels": channels}),
        "splits": {"train": clips},
        "banks": {"sounds": sounds} | (banks or {}),
        "scenes": {"place": scene | {"events": pools}},
    }
    return Recipe.from_document(document | sections, "recipe")


def rendered(sounds, scene, **settings):
    return Soundscapes(recipe(sounds, scene, **settings), "train", stems=True)


def foreground(clip):
    """Each placed event's plan, its stem from its onset on, and its labels."""
    stems = [stem for stem in clip.stems if stem.role == "foreground"]
    for origin, (event, stem) in enumerate(zip(clip.plan.events, stems, strict=True)):
        audio = stem.padded(clip.samples)[:, round(event.onset * clip.sample_rate) :].astype(float)
        yield event, audio, [label for label in clip.events if label.origin == origin]


def runs(mask):
    """The start and end of each stretch of true values."""
    return np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2)
