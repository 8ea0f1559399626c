"""Detectors: front ends, networks, post-processing, inference and export. They need the `train` extra."""

# ruff: noqa: E402 - the check must come before anything imports torch
from synthkit.runtime.extras import require_extra

for _module in "torch", "lightning", "safetensors", "threadpoolctl":
    require_extra("train", _module, "training or using a model")

from synthkit.models import constant_q  # noqa: F401 - registers it
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.frontends import Frontend, register
from synthkit.models.store import export, load_model, save_model
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.presets import FeatureSettings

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
