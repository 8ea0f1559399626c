"""The last steps of exporting a model that has a pretrained encoder."""

import numpy as np
import torch
from torch import nn

from synthkit.errors import SynthkitError
from synthkit.models.encoders.frontend import EncoderFrontend
from synthkit.models.encoders.onnx_file import OnnxFile, new_session
from synthkit.models.encoders.timing import noise
from synthkit.runtime.extras import require_extra

_CHECKED_SECONDS = 1.37


def finished_graph(traced: bytes, model: nn.Module, frontend: EncoderFrontend, channels: int) -> bytes:
    """Put an ONNX encoder in, and run the graph on new audio.

    Tracing records whatever is computed outside PyTorch as a constant, and gives no error for it.
    """
    require_extra("export", "onnxruntime", "exporting a pretrained encoder")
    samples = round(_CHECKED_SECONDS * frontend.sample_rate)
    audio = noise(2 * channels * samples).view(2, channels, samples) * torch.linspace(1, 30, samples)
    with torch.no_grad():
        expected = model(audio)
    try:
        graph = frontend.backbone.inserted_into(traced) if isinstance(frontend.backbone, OnnxFile) else traced
        found = new_session(graph).run(None, {"audio": audio.numpy()})
        for ours, theirs in zip(expected, found, strict=True):
            np.testing.assert_allclose(theirs, ours, rtol=0.02, atol=1e-6)
    except Exception as error:  # those of onnx and onnxruntime share no other base
        cause = "gives other scores" if isinstance(error, AssertionError) else f"fails ({error})"
        raise SynthkitError(
            f"{frontend.config.title} cannot be exported: on new audio, the graph {cause}. "
            "All of its preprocessing must be in PyTorch or ONNX, and take batches of any size"
        ) from None
    return graph
