"""Detectors: front ends, networks, post-processing, inference and export. They need the `train` extra."""

# ruff: noqa: E402 - the check must come before anything imports torch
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

from synthkit.models import constant_q  # noqa: F401 - registers it
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.frontends import Frontend, register
from synthkit.models.store import export, load_model, save_model
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.training import FeatureSettings

__all__ = [
    "Detector",
    "FeatureSettings",
    "Frontend",
    "ModelConfig",
    "PostProcessing",
    "export",
    "load_model",
    "register",
    "save_model",
]
