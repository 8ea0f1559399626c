"""Print the table of docs/spatial.md: directions and artefacts, measured on the audio by testkit/directions.py."""

import tempfile
from pathlib import Path

import numpy as np

from testkit.directions import artefacts, degrees_between, label_errors, measured, simulated, vector
from testkit.workshop import bank, hiss, rendered, tone

RATE, CLIPS, TONES = 24000, 50, (200, 1000, 4000, 9000)
ANYWHERE = {"elevation": {"uniform": [-80, 80]}}
SHOEBOX = {"shoebox": {"size": [7, 6, 3], "rt60": 0.4}}


def scenes(sounds, array, position, room=None, clips=CLIPS, **pool):
    scene = {"events": {"position": position} | pool, "room": room}
    return rendered(sounds, scene, rate=RATE, duration=2, clips=clips, array=array)


def in_free_field(sounds, array, speed):
    clips = scenes(sounds, array, ANYWHERE | {"speed": speed})
    return max(max(label_errors(clip.audio, clip.events[0], array, RATE)) for clip in clips)


def against_pyroomacoustics(click, array):
    """On the first millisecond of the direct sound, which the first reflection may overlap."""

    def direct(audio):
        peak = np.flatnonzero(np.abs(audio[0]) > np.abs(audio[0]).max() / 2)[0]
        return measured(audio[:, peak - 12 : peak + 12], array, RATE)

    errors = []
    for clip in scenes(click, array, {"elevation": {"uniform": [-30, 30]}}, SHOEBOX, fade=0, excerpt="start"):
        room, path = clip.plan.room, clip.plan.events[0].position
        centre = np.array(room.microphones[-1])
        theirs = simulated(
            room.size, centre, centre + path.distance * vector(path.azimuth, path.elevation), array, RATE
        )
        errors.append(degrees_between(direct(clip.audio), direct(theirs)))
    return max(errors)


def on_tones(tones, array, rooms):
    clips = (
        (hertz, clip)
        for room in rooms
        for hertz in TONES
        for clip in scenes(tones, array, {"speed": 60}, room, clips=4, labels=[hertz])
    )
    return max(artefacts(clip.audio[:, RATE // 2 : -RATE // 10], hertz, RATE) for hertz, clip in clips)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        noise = bank(Path(folder, "noise"), RATE, {"noise": hiss(2, RATE)})
        click = bank(Path(folder, "click"), RATE, {"click": np.eye(1, RATE // 2, 100)[0] / 2})
        tones = bank(Path(folder, "tones"), RATE, {str(hertz): tone(hertz, 2, RATE) for hertz in TONES})
        rows = {
            "A still source": lambda array: f"{in_free_field(noise, array, 0):.2f}°",
            "A moving source": lambda array: f"{in_free_field(noise, array, 60):.2f}°",
            "Against pyroomacoustics": lambda array: f"{against_pyroomacoustics(click, array):.2f}°",
            "Artefacts in free field": lambda array: f"{on_tones(tones, array, [None]):.0f} dB",
            "Artefacts in rooms": lambda array: f"{on_tones(tones, array, [{'rt60': 0.4}, SHOEBOX]):.0f} dB",
        }
        print("| Worst case | `foa` | `tetra` |\n|---|---|---|")
        for title, cell in rows.items():
            print(f"| {title} | {cell('foa')} | {cell('tetra')} |")
