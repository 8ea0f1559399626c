"""Second-order sections: their design, and a vectorised way to run them.

Sections are rows of `b0 b1 b2 1 a1 a2`, as in SciPy, whose `signal` module takes over a second to import.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import dot
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, load, picking, splat, store
from synthkit.plan import Band, Decibels, Hertz

Sections = NDArray[np.float64]
Shape = Literal["low_pass", "high_pass", "peak", "low_shelf", "high_shelf"]

_SECTIONS = 2
_STEP = WIDTH - 2 * _SECTIONS
"""Two sections are run at a time, twelve samples a step: with their four states, that fills the lanes."""
_CHUNK = 32 * _STEP
_SPAN = 10 * _CHUNK
"""So many samples stay in the fastest cache."""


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
        matrix = step_matrix(sections[first : first + _SECTIONS])
        for source, target in zip(out if first else audio, out, strict=True):
            _filter_span(source, target, matrix, np.zeros(WIDTH, np.float32))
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
def step_matrix(sections: Sections) -> NDArray[np.float32]:
    """What each of a step's inputs and states, by row, adds to its outputs and to the states after it.

    Four more rows say what each state adds a step later.

    A section's two states nearly cancel when its poles are near 0 Hz or Nyquist, which float32 cannot bear,
    so the second is kept as their small sum or difference.
    """
    matrix = np.zeros((WIDTH + 2 * _SECTIONS, WIDTH), np.float32)
    exact = np.zeros(matrix.shape)
    for cause in range(len(matrix)):
        values = exact[cause]
        if cause < WIDTH:
            values[cause] = 1
        else:
            for state in range(_STEP, WIDTH):
                values[state] = exact[cause - 2 * _SECTIONS, state]
        for section in range(len(sections)):
            b0, b1, b2, _, a1, a2 = sections[section]
            sign, state = 1.0 if a1 < 0 else -1.0, _STEP + 2 * section
            first, second = values[state], values[state + 1] - sign * values[state]
            for at in range(_STEP):
                value = values[at]
                values[at] = b0 * value + first
                first = b1 * value - a1 * values[at] + second
                second = b2 * value - a2 * values[at]
            values[state], values[state + 1] = first, second + sign * first
        for effect in range(WIDTH):
            matrix[cause, effect] = values[effect]
    return matrix


_state_0, _state_1, _state_2, _state_3 = (picking([lane] * WIDTH) for lane in range(_STEP, WIDTH))


@inlined
def _four_rows(matrix: NDArray[np.float32], first: int) -> tuple[Lanes, ...]:
    at = first * WIDTH
    return (
        load(matrix, at),
        load(matrix, at + WIDTH),
        load(matrix, at + 2 * WIDTH),
        load(matrix, at + 3 * WIDTH),
    )


@inlined
def _from_four(samples: Audio, start: int, rows: tuple[Lanes, ...]) -> Lanes:
    first = splat(samples[np.uint64(start)]) * rows[0] + splat(samples[np.uint64(start + 1)]) * rows[1]
    second = splat(samples[np.uint64(start + 2)]) * rows[2] + splat(samples[np.uint64(start + 3)]) * rows[3]
    return first + second


@inlined
def _from_states(last: Lanes, rows: tuple[Lanes, ...]) -> Lanes:
    first = _state_0(last, last) * rows[0] + _state_1(last, last) * rows[1]
    return first + (_state_2(last, last) * rows[2] + _state_3(last, last) * rows[3])


@kernel
def _filter_span(source: Audio, out: Audio, matrix: NDArray[np.float32], state: Audio) -> None:
    """Go on from `state`, the last step's result. A span that is not the last must hold whole pairs of steps.

    `out` may be `source` itself.
    """
    # Loaded once, so that they stay in registers.
    early, middle, late = _four_rows(matrix, 0), _four_rows(matrix, 4), _four_rows(matrix, 8)
    held, held_twice, lanes = _four_rows(matrix, _STEP), _four_rows(matrix, WIDTH), load(state, 0)
    results, last = np.empty(_CHUNK + WIDTH, np.float32), np.zeros(_CHUNK, np.float32)
    for chunk in range(0, len(source), _CHUNK):
        count, samples, first = min(len(source) - chunk, _CHUNK), source, chunk
        if count < _CHUNK:
            for at in range(count):
                last[at] = source[chunk + at]
            samples, first = last, 0
        for start in range(0, count, 2 * _STEP):
            at, later = first + start, first + start + _STEP
            one = _from_four(samples, at, early) + _from_four(samples, at + 4, middle)
            one = one + _from_four(samples, at + 8, late)
            two = _from_four(samples, later, early) + _from_four(samples, later + 4, middle)
            two = two + _from_four(samples, later + 8, late) + _from_states(one, held)
            # Both steps start from the same states, so that the second need not wait for the first.
            store(results, start, one + _from_states(lanes, held))
            lanes = two + _from_states(lanes, held_twice)
            store(results, start + _STEP, lanes)
        for start in range(0, count - WIDTH + 1, WIDTH):
            store(out, chunk + start, load(results, start))
        for at in range(count - count % WIDTH, count):
            out[chunk + at] = results[at]
        # States would decay through silence into denormals, which are slow. This rounds them to zero.
        lanes = lanes + splat(1e-12) - splat(1e-12)
    store(state, 0, lanes)


@kernel
def filtered_energy(
    audio: Audio, samples: int, matrix: NDArray[np.float32], hop: float
) -> NDArray[np.float64]:
    """`frame_energy` of the first `samples` after a `step_matrix`, without holding the filtered audio."""
    energy = np.zeros(math.ceil((samples - 0.5) / hop))
    filtered = np.empty(_SPAN, np.float32)
    for channel in range(len(audio)):
        state, frame = np.zeros(WIDTH, np.float32), 0
        for first in range(0, samples, _SPAN):
            start, last = first, min(first + _SPAN, samples)
            _filter_span(audio[channel][first:last], filtered, matrix, state)
            while start < last:
                edge = int((frame + 1) * hop + 0.5)
                end = min(edge, last)
                energy[frame] += dot(filtered, start - first, start - first, end - start)
                start, frame = end, frame + (end == edge)
    return energy
