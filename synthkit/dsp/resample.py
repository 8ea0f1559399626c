"""Reading a signal at evenly spaced fractional positions, through a polyphase windowed sinc."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import dot
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, evens, load, load_integers, odds, splat, store

FRACTION_BITS = 32
"""Positions are fixed point, so that a stem is read at exactly the same places as its mix."""
ONE = 1 << FRACTION_BITS

_PHASE_BITS = 9
_PHASES = 1 << _PHASE_BITS
_FEWEST_TAPS = 3 * WIDTH
_STOPBAND = 70.0
_FULL_SCALE = -32768
"""Negative, so that a tap of exactly 1 fits. Longer filters have smaller taps, and a multiple of this scale."""
Taps = NDArray[np.int16]
"""Fetching them is what takes the time, and 16 bits are far finer than the phases."""


def taps_for(ratio: float) -> Taps:
    """The filter for reading `ratio` input samples per output sample, shaped (phases, taps).

    The phases span two outputs, so that both of a pair can be made from one load of the signal.
    It is flat to about 80% of the lower Nyquist frequency, and about 70 dB down from that frequency on.
    """
    return _taps(math.ceil(24 * math.log2(ratio)) if ratio > 1 else 0, only_delays=ratio == 1)


@lru_cache(maxsize=64)
def _taps(quarter_tones: int, only_delays: bool) -> Taps:
    from scipy.special import i0

    ratio = 2 ** (quarter_tones / 24)
    count = WIDTH * math.ceil(2.5 * ratio)
    phases = 2 * math.ceil((1 + ratio) * _PHASES / 2 + 1)
    length = count + 1 - phases / _PHASES
    transition = (_STOPBAND - 7.95) / (2.285 * length * math.pi)
    # A fractional delay cannot alias, so it keeps the whole band.
    cutoff = 1.0 if only_delays else 1 / ratio - transition / 2
    distance = np.arange(1 - phases, count * _PHASES) / _PHASES - (length / 2 - 1)
    beta, inside = 0.1102 * (_STOPBAND - 8.7), 1 - (2 * distance / length) ** 2
    window = np.where(inside > 0, i0(beta * np.sqrt(np.abs(inside))) / i0(beta), 0)
    curve = np.rint(cutoff * np.sinc(cutoff * distance) * window * _FULL_SCALE * (count // _FEWEST_TAPS))
    # Loads that keep within cache lines take half the time.
    buffer = np.empty(phases * count + WIDTH, np.int16)
    taps = buffer[-buffer.ctypes.data // 2 % WIDTH :][: phases * count].reshape(phases, count)
    taps[:] = curve[np.arange(count) * _PHASES + np.arange(phases)[::-1, None]]
    return taps


def margin_for(taps: Taps, ratio: float) -> int:
    """How many zeros `read_at` needs on each side of a signal."""
    return int(taps.shape[1]) + math.ceil(WIDTH * ratio) + 2


@inlined
def _fold(first: Lanes, second: Lanes) -> Lanes:
    """The sums of neighbouring lanes. Four levels of it total sixteen values at once."""
    return evens(first, second) + odds(first, second)


@inlined
def _products(padded: Audio, taps: Taps, width: int, start: int, position: int) -> Lanes:
    """One output, still spread over the lanes."""
    row = ((position >> FRACTION_BITS - _PHASE_BITS) - (start << _PHASE_BITS)) * width
    lanes = load(padded, start) * load_integers(taps, row)
    lanes = lanes + load(padded, start + WIDTH) * load_integers(taps, row + WIDTH)
    lanes = lanes + load(padded, start + 2 * WIDTH) * load_integers(taps, row + 2 * WIDTH)
    tap = _FEWEST_TAPS
    while tap < width:
        lanes, tap = lanes + load(padded, start + tap) * load_integers(taps, row + tap), tap + WIDTH
    return lanes


@inlined
def _pair(padded: Audio, taps: Taps, width: int, at: int, step: int) -> Lanes:
    start = at >> FRACTION_BITS
    return _fold(_products(padded, taps, width, start, at), _products(padded, taps, width, start, at + step))


@inlined
def _four(padded: Audio, taps: Taps, width: int, at: int, step: int) -> Lanes:
    return _fold(_pair(padded, taps, width, at, step), _pair(padded, taps, width, at + 2 * step, step))


@inlined
def _sixteen(padded: Audio, taps: Taps, width: int, at: int, step: int) -> Lanes:
    first = _fold(_four(padded, taps, width, at, step), _four(padded, taps, width, at + 4 * step, step))
    at += 8 * step
    return _fold(
        first, _fold(_four(padded, taps, width, at, step), _four(padded, taps, width, at + 4 * step, step))
    )


@kernel
def read_at(padded: Audio, margin: int, taps: Taps, position: int, step: int, out: Audio, count: int) -> None:
    """Fill `out[:count]` from `position`, `position + step` and so on; up to 15 more values are overwritten.

    `padded` is one channel between two margins of zeros. Positions count from its first real sample.
    """
    half_phase = 1 << (FRACTION_BITS - _PHASE_BITS - 1)
    # Back from the middle of the filter to its first tap, and on by half a phase, to round to the nearest.
    position += (margin << FRACTION_BITS) + (len(taps) + 1 - (taps.shape[1] - 1) * _PHASES) * half_phase
    unit = splat(1 / (_FULL_SCALE * (taps.shape[1] // _FEWEST_TAPS)))
    limit = (len(padded) - taps.shape[1] << FRACTION_BITS) - WIDTH * step
    # Many banks pad their clips with digital silence.
    low = max(position >> FRACTION_BITS, 0)
    high = min((position + count * step >> FRACTION_BITS) + taps.shape[1], len(padded))
    if low < high and padded[low] == 0 and not dot(padded, low, low, high - low):
        limit = -1
    for done in range(0, count, WIDTH):
        at = position + done * step
        if not 0 <= at <= limit:
            store(out, done, splat(0.0))
        elif taps.shape[1] == _FEWEST_TAPS:  # As most filters have. A constant spares them a loop.
            store(out, done, _sixteen(padded, taps, _FEWEST_TAPS, at, step) * unit)
        else:
            store(out, done, _sixteen(padded, taps, taps.shape[1], at, step) * unit)
