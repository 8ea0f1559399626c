"""Detectors: front ends, networks, post-processing, inference and export. They need the `train` extra."""

from importlib.util import find_spec

from synthkit.errors import SynthkitError


class MissingExtraError(SynthkitError, ModuleNotFoundError):
    """Raised on importing anything that needs the `train` extra, if that is not installed."""


if _missing := [
    name for name in ("torch", "lightning", "safetensors", "threadpoolctl") if not find_spec(name)
]:
    raise MissingExtraError(
        f"this needs {', '.join(_missing)}; install the `train` extra: pip install 'synthkit-sed[train]'"
    )
