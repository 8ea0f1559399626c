"""Rooms, as an impulse that is placed in them shows them."""

import numpy as np

from .workshop import bank, foreground, rendered

SHAPES = [[7, 5, 3], [3, 2.5, 2.2], [12, 2, 2.5], [10, 9, 2.5], [5, 5, 5]]
"""A living room, a cubicle, a corridor, a flat hall and a cube."""
_LEAD = 0.05


def impulses(folder, rate, room, *, clips, duration=2, **settings):
    """Each clip, its one stem, and the sample of that stem at which the label starts."""
    impulse = np.zeros(round(2 * _LEAD * rate))
    impulse[round(_LEAD * rate)] = 0.5
    scene = {"events": {"onset": 0.1, "loudness": -50}, "room": room}
    sounds = bank(folder / "impulse", rate, {"impulse": impulse})
    for clip in rendered(sounds, scene, rate=rate, duration=duration, clips=clips, **settings):
        ((event, audio, (label,)),) = foreground(clip)
        yield clip, audio, round((label.onset - event.onset) * rate)


def arrival_error(audio, labelled, rate):
    """Seconds between the label and the first sound, whether that is taken as 30 or 15 dB under the peak."""
    magnitude = np.abs(audio).max(axis=0)
    arrivals = (np.argmax(magnitude > magnitude.max() * 10 ** (level / 20)) for level in (-30, -15))
    return max(abs(arrival - labelled) for arrival in arrivals) / rate


def schroeder(response, rate, decibels):
    """The reverberation time from the backward integral's slope, over so many decibels from -5 on."""
    left = np.cumsum(response[::-1] ** 2)[::-1]
    level = 10 * np.log10(left / left[0] + 1e-30)
    fitted = np.flatnonzero((level <= -5) & (level >= -5 - decibels))
    return -60 / np.polyfit(fitted / rate, level[fitted], 1)[0]


def simulated(folder, rate, size, rt60, clips):
    """The worst relative errors of T20 and T30, and of arrival. Without a `size` the room is statistical."""
    room = (
        {"shoebox": {"size": size, "rt60": rt60, "rooms": clips, "positions": 1}} if size else {"rt60": rt60}
    )
    errors = [
        [abs(schroeder(audio[0], rate, span) / rt60 - 1) for span in (20, 30)]
        + [arrival_error(audio, at, rate)]
        for _, audio, at in impulses(folder, rate, room, clips=clips)
    ]
    return dict(zip(("t20", "t30", "arrival"), np.max(errors, axis=0), strict=True))


def measured(folder, rate, responses):
    """The error of arrival for each file in a folder of responses."""
    banks = {"rooms": {"path": str(responses), "split": "shared"}}
    return {
        clip.plan.room.source.file: arrival_error(audio, at, rate)
        for clip, audio, at in impulses(folder, rate, {"bank": "rooms"}, clips=100, duration=0.5, banks=banks)
    }
