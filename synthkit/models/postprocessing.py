"""Post-processing, as the models' modules import it."""

from synthkit.postprocessing import PostProcessing, postprocess, tune

__all__ = ["PostProcessing", "postprocess", "tune"]
