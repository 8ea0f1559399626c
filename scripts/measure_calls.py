"""Print the figures of docs/quality.md for calls over an ambience.

    .venv/bin/python scripts/measure_calls.py path/to/data

The folder holds `backgrounds/` and `esc10/`. The detector was designed on other recordings than those used here.
"""

import argparse
import csv
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
import soxr

from testkit.calls import call_truth, coloured, recorded_call_truth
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


def print_steady(esc10: Path) -> None:
    sounds = {
        "path": str(esc10),
        "table": str(esc10 / "clips.csv"),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.absolute()
    with (data / "esc10/clips.csv").open() as table:
        held_out = [row for row in csv.DictReader(table) if row["fold"] in "45"]

    def esc10(*labels: str) -> list[np.ndarray]:
        return [read(data / "esc10" / row["path"]) for row in held_out if row["label"] in labels]

    ambiences = {
        "coloured noise": [
            coloured(c, 30, RATE, np.random.default_rng(9)) for c in ("white", "pink", "brown")
        ],
        "ESC-10 rain, helicopter": [a for a in esc10("rain", "helicopter") if np.abs(a[-4000:]).max() > 1e-3],
    } | {
        name: [read(data / "backgrounds" / file) for file in files] for name, files in (PLAIN | BUSY).items()
    }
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
        plain = [each for name in ("coloured noise", *PLAIN) for each in ambiences[name]]
        calls = esc10("dog_bark", "rooster", "person_sneeze")
        show("recorded calls", recorded_call_truth(Path(folder, "recorded"), calls, plain, RATE))
        print_steady(data / "esc10")


if __name__ == "__main__":
    main()
