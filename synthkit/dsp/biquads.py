"""Second-order sections: their design, and a vectorised way to run them.

Sections are rows of `b0 b1 b2 1 a1 a2`, as in SciPy, whose `signal` module takes over a second to import.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, load, picking, splat, store
from synthkit.plan import Band, Decibels, Hertz

Sections = NDArray[np.float64]
Shape = Literal["low_pass", "high_pass", "peak", "low_shelf", "high_shelf"]

_SECTIONS = 2
_STATES = 2 * _SECTIONS
"""Two sections are run at a time, a step of sixteen samples at once. Each quarter of the lanes holds the states."""
_CHUNK = 24 * WIDTH


def biquad(shape: Shape, frequency: Hertz, sample_rate: int, q: float, gain: Decibels = 0.0) -> Sections:
    """One section, by the formulas of Bristow-Johnson's Audio EQ Cookbook. `frequency` is below Nyquist."""
    angle = 2 * math.pi * frequency / sample_rate
    cosine, alpha, root = math.cos(angle), math.sin(angle) / (2 * q), 10 ** (gain / 40)
    # A high-pass or high shelf is its low twin mirrored about half of Nyquist.
    mirror = -1 if shape.startswith("high") else 1
    cosine *= mirror
    if shape == "peak":
        b = [1 + alpha * root, -2 * cosine, 1 - alpha * root]
        a = [1 + alpha / root, -2 * cosine, 1 - alpha / root]
    elif shape.endswith("pass"):
        b = [(1 - cosine) / 2, 1 - cosine, (1 - cosine) / 2]
        a = [1 + alpha, -2 * cosine, 1 - alpha]
    else:
        above, below, width = root + 1, root - 1, 2 * math.sqrt(root) * alpha
        zero, pole = above - below * cosine, above + below * cosine
        b = [root * (zero + width), 2 * root * (below - above * cosine), root * (zero - width)]
        a = [pole + width, -2 * (below + above * cosine), pole - width]
    return np.array([[each / a[0] for each in (b[0], mirror * b[1], b[2], a[0], mirror * a[1], a[2])]])


def butterworth(band: Band, sample_rate: int, order: int) -> Sections:
    """A high-pass and a low-pass of an even order. An edge at 0, or at or past Nyquist, is left open."""
    qualities = [0.5 / math.sin(math.pi * (2 * pair + 1) / (2 * order)) for pair in range(order // 2)]
    edges: list[tuple[Shape, Hertz]] = [("high_pass", band[0]), ("low_pass", band[1])]
    sections = [
        biquad(shape, edge, sample_rate, q)
        for shape, edge in edges
        if 0 < edge < sample_rate / 2
        for q in qualities
    ]
    passes = float(band[0] < sample_rate / 2)
    return np.concatenate(sections) if sections and passes else np.array([[passes, 0, 0, 1, 0, 0]])


def ringing(sections: Sections) -> int:
    """The samples after which a cascade's response has died away, to well below one 16-bit step."""
    a1, a2 = sections[:, 4], sections[:, 5]
    radius = max(np.abs((np.abs(a1) + np.sqrt(a1**2 - 4 * a2 + 0j)) / 2).max(), 0.5)
    return math.ceil(math.log(1e-8) / math.log(radius))


def filter_causal(audio: Audio, sections: Sections) -> Audio:
    """What `scipy.signal.sosfilt` gives."""
    return _filter_into(np.empty(audio.shape, np.float32), np.ascontiguousarray(audio), sections)


def filter_zero_phase(audio: Audio, sections: Sections) -> Audio:
    """Filter forwards, then backwards: no delay at any frequency, and twice the decibels."""
    filtered = _reversed(filter_causal(audio, sections))
    return _reversed(_filter_into(filtered, filtered, sections))


def _filter_into(out: Audio, audio: Audio, sections: Sections) -> Audio:
    """Later passes work in place, since a long clip's fresh array costs more in page faults than a pass does."""
    for first in range(0, len(sections), _SECTIONS):
        matrix = _step_matrix(sections[first : first + _SECTIONS])
        for source, target in zip(out if first else audio, out, strict=True):
            _filter_channel(source, target, matrix)
    return out


_flipped = picking(list(reversed(range(WIDTH))))


@kernel
def _reversed(audio: Audio) -> Audio:
    """In place."""
    for channel in range(len(audio)):
        row, low, high = audio[channel], 0, audio.shape[1]
        while high - low >= 2 * WIDTH:
            first, last = load(row, low), load(row, high - WIDTH)
            store(row, low, _flipped(last, last))
            store(row, high - WIDTH, _flipped(first, first))
            low, high = low + WIDTH, high - WIDTH
        for at in range((high - low) // 2):
            row[low + at], row[high - 1 - at] = row[high - 1 - at], row[low + at]
    return audio


@kernel
def _step_matrix(sections: Sections) -> NDArray[np.float32]:
    """What each of a step's inputs and states, by row, adds to its outputs.

    Eight more rows say what they add to the states after it. There, a quarter of a row stands for one input,
    and those of the states repeat.

    A section's two states nearly cancel when its poles are near 0 Hz or Nyquist, which float32 cannot bear,
    so the second is kept as their small sum or difference.
    """
    matrix = np.zeros((WIDTH + 3 * _STATES, WIDTH), np.float32)
    for cause in range(WIDTH + _STATES):
        values = np.zeros(WIDTH + _STATES)
        values[cause] = 1
        for section in range(len(sections)):
            b0, b1, b2, _, a1, a2 = sections[section]
            sign, state = 1.0 if a1 < 0 else -1.0, WIDTH + 2 * section
            first, second = values[state], values[state + 1] - sign * values[state]
            for at in range(WIDTH):
                value = values[at]
                values[at] = b0 * value + first
                first = b1 * value - a1 * values[at] + second
                second = b2 * value - a2 * values[at]
            values[state], values[state + 1] = first, second + sign * first
        for lane in range(WIDTH):
            matrix[cause, lane] = values[lane]
            if cause >= WIDTH:
                matrix[cause + 2 * _STATES, lane] = values[WIDTH + lane % _STATES]
            elif lane // _STATES == cause // _STATES:
                matrix[WIDTH + _STATES + cause % _STATES, lane] = values[WIDTH + lane % _STATES]
    return matrix


# Moves within a quarter take far less time than those between quarters.
_firsts, _seconds, _thirds, _fourths = (
    picking([lane - lane % _STATES + place for lane in range(WIDTH)]) for place in range(_STATES)
)
_swapped_quarters, _swapped_halves = (picking([lane ^ by for lane in range(WIDTH)]) for by in (4, 8))


@inlined
def _four_rows(matrix: NDArray[np.float32], first: int) -> tuple[Lanes, ...]:
    at = first * WIDTH
    first, second = load(matrix, at), load(matrix, at + WIDTH)
    return first, second, load(matrix, at + 2 * WIDTH), load(matrix, at + 3 * WIDTH)


@inlined
def _from_four(samples: Audio, start: int, rows: tuple[Lanes, ...]) -> Lanes:
    first = splat(samples[np.uint64(start)]) * rows[0] + splat(samples[np.uint64(start + 1)]) * rows[1]
    second = splat(samples[np.uint64(start + 2)]) * rows[2] + splat(samples[np.uint64(start + 3)]) * rows[3]
    return first + second


@inlined
def _from_quarters(lanes: Lanes, rows: tuple[Lanes, ...]) -> Lanes:
    first = _firsts(lanes, lanes) * rows[0] + _seconds(lanes, lanes) * rows[1]
    return first + (_thirds(lanes, lanes) * rows[2] + _fourths(lanes, lanes) * rows[3])


@kernel
def _filter_channel(source: Audio, out: Audio, matrix: NDArray[np.float32]) -> None:
    """`out` may be `source` itself."""
    # Loaded once, so that they stay in registers.
    first, second, third = _four_rows(matrix, 0), _four_rows(matrix, 4), _four_rows(matrix, 8)
    fourth, held = _four_rows(matrix, 12), _four_rows(matrix, WIDTH)
    stored, kept = _four_rows(matrix, WIDTH + _STATES), _four_rows(matrix, WIDTH + 2 * _STATES)
    states, whole = splat(0.0), len(source) - len(source) % WIDTH
    last = np.zeros(WIDTH, np.float32)
    for at in range(whole, len(source)):
        last[at - whole] = source[at]
    for is_last in range(2):
        samples, results, count = source, out, whole
        if is_last:
            samples, results, count = last, last, len(source) - whole
        for chunk in range(0, count, _CHUNK):
            for at in range(chunk, min(chunk + _CHUNK, count), WIDTH):
                early = _from_four(samples, at, first) + _from_four(samples, at + 4, second)
                late = _from_four(samples, at + 8, third) + _from_four(samples, at + 12, fourth)
                added = _from_quarters(load(samples, at), stored)
                added = added + _swapped_quarters(added, added)
                store(results, at, early + late + _from_quarters(states, held))
                states = added + _swapped_halves(added, added) + _from_quarters(states, kept)
            # States would decay through silence into denormals, which are slow. This rounds them to zero.
            states = states + splat(1e-12) - splat(1e-12)
    for at in range(whole, len(source)):
        out[at] = last[at - whole]
