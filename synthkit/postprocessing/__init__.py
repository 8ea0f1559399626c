"""From frame scores to events, for any system. This needs no PyTorch."""

from synthkit.postprocessing.events import PostProcessing, postprocess
from synthkit.postprocessing.tuning import tune

__all__ = ["PostProcessing", "postprocess", "tune"]
