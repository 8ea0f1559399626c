"""Which frames an event fills. Frame k covers `[k * hop, (k + 1) * hop)`."""

import math

from synthkit.plan import Seconds

ROUNDING = 1e-6
"""In frames: 0.14 s holds 7 frames of 0.02 s, though the quotient is a little more."""


def frame_count(duration: Seconds, hop: Seconds) -> int:
    """How many frames it takes to cover a duration."""
    return max(math.ceil(duration / hop - ROUNDING), 1)


def covered_frames(onset: Seconds, offset: Seconds, duration: Seconds, hop: Seconds) -> slice:
    """Those whose centre the event covers, or else the one that it lies in.

    A last frame that the audio only partly fills is centred on that part.
    """
    if onset >= duration:
        return slice(0, 0)
    last = frame_count(duration, hop) - 1
    last_centre = (last * hop + duration) / 2

    def centres_before(time: Seconds) -> int:
        return last + 1 if time > last_centre else min(math.ceil(time / hop - 0.5 - ROUNDING), last)

    first, stop = centres_before(onset), centres_before(offset)
    if first == stop:
        first = min(math.floor((onset + offset) / 2 / hop), last)
        stop = first + 1
    return slice(first, stop)


def touched_frames(onset: Seconds, offset: Seconds, duration: Seconds, hop: Seconds) -> slice:
    first = math.floor(onset / hop + ROUNDING)
    return slice(first, max(frame_count(min(offset, duration), hop), first + 1) if onset < duration else 0)
