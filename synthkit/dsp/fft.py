"""A Fourier transform for convolution alone, which can therefore skip much of what a library's must do.

The first and second halves of a real signal are taken as real and imaginary parts. Read as a polynomial, that is
the signal's remainder modulo x^N - i. Each step splits a remainder modulo x^4M - w^4 into those modulo x^M - w,
x^M - iw, x^M + w and x^M + iw, until single values are left. They are never sorted, since they are only multiplied
and joined again. Sums are taken in a fixed order, so every CPU gives the same bits.
"""

import math
from functools import lru_cache

import numpy as np

from synthkit.clip import Audio
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, aligned, load, picking, splat, store, transposing

Halves = Audio
"""Shaped (2, N + GAP): real parts, and imaginary parts."""
Pair = tuple[Lanes, Lanes]
Four = tuple[Pair, Pair, Pair, Pair]

GAP = 9 * WIDTH
"""Rows that lie a power of two apart would compete for the same places in the CPU's cache."""
_RUN = 1024
"""So many values go through all their remaining steps together, while they are in the fastest cache."""
_LEAF = 4 * WIDTH
"""So many go through their last three steps in registers."""
SMALLEST = 2 * _RUN
"""Samples. A transform's size is this times a power of two."""
_DIAGONAL = np.float32(math.sqrt(0.5))


@lru_cache
def roots_for(size: int) -> Halves:
    """The `w` of each remainder. That of `span` values from `start` is at `(N + start) // span`."""
    count = size // 2
    angles = np.array([1 / 2] if count.bit_length() % 2 else [1 / 4, 5 / 4]) * np.pi
    roots = aligned(count).reshape(2, -1)
    while len(angles) < count:
        roots[:, len(angles) : 2 * len(angles)] = np.cos(angles / 4), np.sin(angles / 4)
        angles = np.add.outer(angles / 4, np.arange(4) * np.pi / 2).ravel()
    return roots


@inlined
def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def _turned(values: Four, root: Pair) -> Four:
    square = _times(root, root)
    return (
        values[0],
        _times(values[1], root),
        _times(values[2], square),
        _times(values[3], _times(square, root)),
    )


@inlined
def _at_roots(values: Four) -> Four:
    """A cubic with these coefficients, at 1, i, -1 and -i."""
    a, b, c, d = values
    even, odd = (a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])
    level, turned = (a[0] - c[0], a[1] - c[1]), (d[1] - b[1], b[0] - d[0])
    return (
        (even[0] + odd[0], even[1] + odd[1]),
        (level[0] + turned[0], level[1] + turned[1]),
        (even[0] - odd[0], even[1] - odd[1]),
        (level[0] - turned[0], level[1] - turned[1]),
    )


@inlined
def _read(halves: Halves, at: int, step: int) -> Four:
    b, c, d, row = at + step, at + 2 * step, at + 3 * step, halves.shape[1]
    return (
        (load(halves, at), load(halves, row + at)),
        (load(halves, b), load(halves, row + b)),
        (load(halves, c), load(halves, row + c)),
        (load(halves, d), load(halves, row + d)),
    )


@inlined
def _write(halves: Halves, at: int, step: int, values: Four) -> None:
    for number in range(4):
        store(halves, at + number * step, values[number][0])
        store(halves, halves.shape[1] + at + number * step, values[number][1])


@inlined
def _root(roots: Halves, at: int) -> Pair:
    return splat(roots[0, np.uint64(at)]), splat(roots[1, np.uint64(at)])


_spread = picking([lane // 4 for lane in range(WIDTH)])
_by_quarters, _within_quarters = transposing(4), transposing(1)


@inlined
def _leaf_roots(roots: Halves, leaf: int) -> tuple[Pair, Pair, Pair]:
    """For a leaf's three steps: one root, one in each quarter of the lanes, and one in each lane."""
    cosines, sines = load(roots, 4 * leaf), load(roots, roots.shape[1] + 4 * leaf)
    own = load(roots, WIDTH * leaf), load(roots, roots.shape[1] + WIDTH * leaf)
    return _root(roots, leaf), (_spread(cosines, cosines), _spread(sines, sines)), own


@inlined
def _widest(count: int) -> int:
    """The greatest power of four within `count`."""
    return count if count & 0x5555555555555555 else count // 2


@kernel
def transform(halves: Halves, roots: Halves) -> None:
    """Turn a signal into its spectrum, in place."""
    count, row = 2 * roots.shape[1], halves.shape[1]
    half = _widest(count)
    for at in range(0, count - half, WIDTH):
        a, b = load(halves, at), load(halves, row + at)
        c, d = load(halves, half + at), load(halves, row + half + at)
        c, d = (c - d) * splat(_DIAGONAL), (c + d) * splat(_DIAGONAL)
        store(halves, at, a + c)
        store(halves, row + at, b + d)
        store(halves, half + at, a - c)
        store(halves, row + half + at, b - d)
    for run in range(0, count, _RUN):
        span = half
        while span > _LEAF:
            step, node = span // 4, (count + run) // span
            for start in range(run, run if run & span - 1 else run + _RUN, span):
                root, node = _root(roots, node), node + 1
                for at in range(start, start + step, WIDTH):
                    _write(halves, at, step, _at_roots(_turned(_read(halves, at, step), root)))
            span = step
        for at in range(run, run + _RUN, _LEAF):
            first, second, third = _leaf_roots(roots, (count + at) // _LEAF)
            values = _by_quarters(_at_roots(_turned(_read(halves, at, WIDTH), first)))
            values = _within_quarters(_at_roots(_turned(values, second)))
            _write(halves, at, WIDTH, _at_roots(_turned(values, third)))


@kernel
def inverse_of_product(first: Halves, second: Halves, roots: Halves, out: Halves) -> None:
    """N times the convolution of two signals, from their spectra. `out` may be `first`, and has its rows exchanged.

    With real and imaginary parts exchanged, every turn of `transform` goes the other way.
    """
    count, row = 2 * roots.shape[1], out.shape[1]
    half = _widest(count)
    for run in range(0, count, _RUN):
        for at in range(run, run + _RUN, _LEAF):
            x, y = _read(first, at, WIDTH), _read(second, at, WIDTH)
            a, b, c, d = _times(x[0], y[0]), _times(x[1], y[1]), _times(x[2], y[2]), _times(x[3], y[3])
            values = (a[1], a[0]), (b[1], b[0]), (c[1], c[0]), (d[1], d[0])
            one, quarters, own = _leaf_roots(roots, (count + at) // _LEAF)
            values = _within_quarters(_turned(_at_roots(values), own))
            values = _by_quarters(_turned(_at_roots(values), quarters))
            _write(out, at, WIDTH, _turned(_at_roots(values), one))
        span, end = 4 * _LEAF, run + _RUN
        while span <= half and not end & span - 1:
            begin, step = min(run, end - span), span // 4
            node = (count + begin) // span
            for start in range(begin, end, span):
                root, node = _root(roots, node), node + 1
                for at in range(start, start + step, WIDTH):
                    _write(out, at, step, _turned(_at_roots(_read(out, at, step)), root))
            span *= 4
    for at in range(0, count - half, WIDTH):
        a, b = load(out, at), load(out, row + at)
        c, d = load(out, half + at), load(out, row + half + at)
        store(out, at, a + c)
        store(out, row + at, b + d)
        c, d = a - c, b - d
        store(out, half + at, (c - d) * splat(_DIAGONAL))
        store(out, row + half + at, (c + d) * splat(_DIAGONAL))
