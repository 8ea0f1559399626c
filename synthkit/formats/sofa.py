"""Impulse responses with their directions, from a SOFA file (AES69), which is HDF5 inside."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.errors import SynthkitError
from synthkit.runtime.extras import require_extra
from synthkit.spatial import Floats, angles_of, unit_vectors

_MOST_RESPONSES, _MOST_VALUES, _MOST_CHANNELS = 100_000, 500_000_000, 64
_LONGEST_DELAY = 1.0
"""Seconds."""


class SofaResponses(NamedTuple):
    """One row for each measurement. Directions are those that the listener, or the array, sees."""

    audio: NDArray[np.float32]
    """Shaped (measurements, receivers, samples)."""
    sample_rate: int
    delays: NDArray[np.int64]
    """The samples by which each receiver is later than the earliest."""
    azimuth: Floats
    elevation: Floats
    distance: Floats
    listeners: NDArray[np.intp]
    """Numbers the places at which the listener stood."""


def read_sofa(path: Path) -> SofaResponses:
    """Raises `SynthkitError` if it is not a complete SOFA file of impulse responses."""
    require_extra("sofa", "h5py", f"{path}: reading a SOFA file")
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return _responses(file)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise SynthkitError(f"{path}: cannot be read as a SOFA file: {error}") from None


def _responses(file: Any) -> SofaResponses:
    if "Data.IR" not in file:
        raise ValueError(
            "it has no `Data.IR`. Only impulse responses are read, not spectra or filter sections"
        )
    shape = file["Data.IR"].shape
    if len(shape) < 3 or math.prod(shape[3:]) != 1 or not all(shape):
        raise ValueError(
            f"`Data.IR` is shaped {shape}, not (measurements, receivers, samples) for one emitter"
        )
    count, receivers, samples = shape[:3]
    if count > _MOST_RESPONSES or receivers > _MOST_CHANNELS or math.prod(shape) > _MOST_VALUES:
        most = f"{_MOST_RESPONSES:,} measurements, {_MOST_CHANNELS} receivers and {_MOST_VALUES:,} samples in all"
        raise ValueError(f"`Data.IR` is shaped {shape}, and the limits are {most}")
    rates = _values(file, "Data.SamplingRate", count, 1)
    if np.ptp(rates) or not 1000 <= (rate := round(rates[0, 0])) <= 10**6:
        raise ValueError("it needs one `Data.SamplingRate`, from 1,000 to 1,000,000 hertz")
    delays = _values(file, "Data.Delay", count, receivers, np.zeros(receivers))
    if (delays := delays - delays.min(axis=1, keepdims=True)).max() > _LONGEST_DELAY * rate:
        raise ValueError(f"the receivers' `Data.Delay` differ by over {_LONGEST_DELAY:g} s")
    listener = _points(file, "ListenerPosition", count, (0, 0, 0))
    ahead, up = _points(file, "ListenerView", count, (1, 0, 0)), _points(file, "ListenerUp", count, (0, 0, 1))
    axes = np.stack([ahead, left := np.cross(up, ahead), np.cross(ahead, left)], axis=1)
    sources = _points(file, "SourcePosition", count) - listener
    lengths, distances = np.linalg.norm(axes, axis=2), np.linalg.norm(sources, axis=1)
    if not (lengths.all() and distances.all()):
        raise ValueError(
            "a measurement has no direction: see `SourcePosition`, `ListenerView` and `ListenerUp`"
        )
    azimuth, elevation = angles_of(np.einsum("mij,mj->mi", axes, sources) / lengths)
    places = np.unique(listener.round(2) + 0.0, axis=0, return_inverse=True)[1].ravel()
    audio = file["Data.IR"].astype(np.float32)[...].reshape(count, receivers, samples)
    if not np.isfinite(audio).all():
        raise ValueError("`Data.IR` holds NaN or infinite samples")
    return SofaResponses(audio, rate, np.rint(delays).astype(np.int64), azimuth, elevation, distances, places)


def _values(file: Any, name: str, count: int, width: int, default: Any = None) -> Floats:
    """A variable has one row for all measurements, or one for each."""
    if name not in file and default is None:
        raise ValueError(f"it has no `{name}`")
    if name in file and file[name].size not in (width, count * width):
        raise ValueError(f"`{name}` is shaped {file[name].shape}, and there are {count} measurements")
    if not np.isfinite(values := np.asarray(file.get(name, default), np.float64)).all():
        raise ValueError(f"`{name}` holds NaN or infinite values")
    return np.broadcast_to(values.reshape(-1, width), (count, width))


def _points(file: Any, name: str, count: int, default: Any = None) -> Floats:
    """As (x, y, z)."""
    values = _values(file, name, count, 3, default)
    # The up vector is written in the coordinates of the view.
    described = "ListenerView" if name == "ListenerUp" else name
    kind = file[described].attrs.get("Type", "") if name in file and described in file else "cartesian"
    kind = (kind.decode() if isinstance(kind, bytes) else str(kind)).strip().lower()
    if kind not in ("cartesian", "spherical"):
        raise ValueError(f"the `Type` of `{described}` is {kind!r:.40}, not cartesian or spherical")
    return values if kind == "cartesian" else unit_vectors(values[:, 0], values[:, 1]) * values[:, 2:]
