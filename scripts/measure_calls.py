"""Print the figures of docs/quality.md for calls over an ambience.

The detector was designed on other recordings than those used here.
"""

import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
import soxr

from testkit.calls import call_truth, coloured, recorded_call_truth
from testkit.data import esc10_rows, real_data, skipping
from testkit.workshop import rendered

RATE, FILES = 32000, 60
PLAIN = {
    "rain": ["rain/muges_heavy-rain.ogg", "rain/blanket_storm.ogg"],
    "stream and wind": ["stream/muges_stream.ogg", "wind/muges_wind.ogg"],
    "waves": ["beach/jtg_waves.mp3"],
    "field recorder": [f"field_recorder/S4A03895_20190522_{at}.wav" for at in ("040000", "053000", "210000")],
}
BUSY = {"building site, boat": ["construction/construction.ogg", "boat/blanket_boat.ogg"]}
STEADY = ("rain", "sea_waves", "helicopter", "chainsaw", "fire_crackling")


def read(path: Path) -> np.ndarray:
    audio, rate = soundfile.read(path, always_2d=True)
    return soxr.resample(audio.mean(axis=1) - audio.mean(), rate, RATE)


def show(name: str, found: Counter) -> None:
    print(
        f"{name:42} {found['near'] / found['edges']:6.1%} of {found['edges']} edges; "
        f"{found['false']} of {found['labels']} labels and {found['empty']} of {found['excerpts']} excerpts astray",
        flush=True,
    )


def print_steady() -> None:
    sounds = {
        "path": str(real_data("esc10")),
        "table": str(real_data("esc10/clips.csv")),
        "where": {"fold": [4, 5]},
        "split": "shared",
    }
    for label in STEADY:
        scene = {"events": {"labels": [label], "coverage": "even"}}
        lengths = [
            sum(
                e.offset - e.onset
                for clip in rendered(sounds, scene, clips=16, labels=rules)
                for e in clip.events
            )
            for rules in ({}, {"ambience": "labelled"}, {"ambience": "unlabelled"})
        ]
        print(
            f"{label}: {lengths[0] / lengths[1]:.1%} stays labelled; {lengths[2] / lengths[1]:.1%} file by file"
        )


def esc10(*labels: str) -> list[np.ndarray]:
    rows = (row for row in esc10_rows() if row["fold"] in "45" and row["label"] in labels)
    return [read(real_data("esc10") / row["path"]) for row in rows]


def main() -> None:
    noises = [coloured(colour, 30, RATE, np.random.default_rng(9)) for colour in ("white", "pink", "brown")]
    ambiences = {"coloured noise": noises}
    with skipping("ESC-10's ambiences"):
        unpadded = [each for each in esc10("rain", "helicopter") if np.abs(each[-4000:]).max() > 1e-3]
        ambiences["ESC-10 rain, helicopter"] = unpadded
    for name, files in (PLAIN | BUSY).items():
        with skipping(name):
            ambiences[name] = [read(real_data(f"backgrounds/{file}")) for file in files]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYNTHKIT_CACHE"] = f"{folder}/cache"
        for in_band in (False, True):
            total = Counter()
            for name, own in ambiences.items():
                show(
                    name, found := call_truth(Path(folder, f"{name}{in_band}"), own, RATE, FILES, in_band, 7)
                )
                total += found
            show("ALL, 15 dB or more in " + ("the call's band" if in_band else "all bands together"), total)
        with skipping("recorded calls and steady sounds"):
            plain = [each for name in ("coloured noise", *PLAIN) for each in ambiences.get(name, ())]
            calls = esc10("dog_bark", "rooster", "person_sneeze")
            show("recorded calls", recorded_call_truth(Path(folder, "recorded"), calls, plain, RATE))
            print_steady()


if __name__ == "__main__":
    main()
