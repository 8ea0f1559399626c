"""Directions measured on audio, by code that shares nothing with synthkit."""

from itertools import combinations

import numpy as np

SOUND = 343.0


def vector(azimuth, elevation=0.0):
    azimuth, elevation = np.radians(azimuth), np.radians(elevation)
    return np.array(
        [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    )


TETRA = 0.042 * np.array([vector(45, 35), vector(-45, -35), vector(135, -35), vector(-135, 35)])


def degrees_between(one, other):
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(one, other)), np.dot(one, other))))


def by_intensity(audio):
    """The active intensity of ambisonics in the order W, Y, Z, X."""
    w, y, z, x = np.asarray(audio, float)
    return np.array([w @ x, w @ y, w @ z])


def lag(first, second, rate, finer=64):
    """The seconds by which `second` is later, from the peak of their interpolated cross-correlation."""
    size, window = 2 * len(first), np.hanning(len(first))
    cross = np.fft.rfft(second * window, size) * np.fft.rfft(first * window, size).conj()
    whole = (np.fft.irfft(cross).argmax() + size // 2) % size - size // 2
    lags = whole + np.arange(-finer, finer + 1) / finer
    bins = np.linspace(0, len(cross), 65).astype(int)
    aligned = cross * np.exp(2j * np.pi * np.arange(len(cross)) * whole / size)
    bands, centres = np.add.reduceat(aligned, bins[:-1]), (bins[:-1] + bins[1:] - 1) / 2
    return lags[(np.exp(2j * np.pi * np.outer(lags - whole, centres) / size) @ bands).real.argmax()] / rate


def by_time_differences(audio, microphones, rate):
    pairs = list(combinations(range(len(microphones)), 2))
    spans = np.array([np.subtract(microphones[a], microphones[b]) for a, b in pairs])
    return np.linalg.lstsq(spans, [lag(audio[a], audio[b], rate) * SOUND for a, b in pairs])[0]


def measured(audio, array, rate):
    if isinstance(array, str) and array == "foa":
        return by_intensity(audio)
    return by_time_differences(audio, TETRA if isinstance(array, str) else array, rate)


def label_errors(audio, event, array, rate, window=0.05, count=5):
    """Degrees from an event's label to the sound, in a few windows along it."""
    window = min(window, (event.offset - event.onset) / 2)
    errors = []
    for middle in np.linspace(event.onset + window, event.offset - window, count):
        part = audio[:, round((middle - window / 2) * rate) : round((middle + window / 2) * rate)]
        errors.append(degrees_between(measured(part, array, rate), vector(*event.direction_at(middle)[:2])))
    return errors


def artefacts(audio, frequency, rate, width=50):
    """Decibels of all that lies over `width` hertz from a tone, in the worst channel, against the strongest."""
    power = np.abs(np.fft.rfft(audio * np.kaiser(audio.shape[1], 14))) ** 2
    away = np.abs(np.fft.rfftfreq(audio.shape[1], 1 / rate) - frequency) > width
    return float(10 * np.log10(power[:, away].sum(axis=1).max() / power.sum(axis=1).max()))


def simulated(size, centre, source, array, rate, absorption=0.3, order=0):
    """The response that pyroomacoustics gives, from the moment at which the source sounds."""
    import pyroomacoustics as pra
    from pyroomacoustics.directivities import FigureEight, Omnidirectional

    room = pra.ShoeBox(size, fs=rate, materials=pra.Material(absorption), max_order=order)
    room.add_source(source)
    if array == "foa":
        patterns = [Omnidirectional(), *(FigureEight(np.eye(3)[axis]) for axis in (1, 2, 0))]
        room.add_microphone_array(np.tile(centre, (4, 1)).T, directivity=patterns)
    else:
        room.add_microphone_array((TETRA + centre).T)
    room.compute_rir()
    length = min(len(response) for (response,) in room.rir)
    return np.array(
        [response[pra.constants.get("frac_delay_length") // 2 : length] for (response,) in room.rir]
    )
