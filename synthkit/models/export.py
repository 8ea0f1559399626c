"""A model as ONNX, with its features inside and its thresholds beside it."""

import io
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from synthkit.clip import to_samples
from synthkit.errors import SynthkitError
from synthkit.models.detector import Detector
from synthkit.models.inference import OVERLAP, probabilities
from synthkit.models.store import check_free, describe
from synthkit.runtime.files import write_json, write_whole

OPSET = 17
"""The first that has an STFT."""


class _Graph(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        self.outputs = {"events": model.design.classes, "scenes": model.design.scenes}

    def forward(self, audio: Tensor) -> tuple[Tensor, ...]:
        both = zip(probabilities(self.model, audio), self.outputs.values(), strict=True)
        return tuple(values for values, names in both if names)


def export_onnx(model: Detector, path: Path, overwrite: bool = False) -> Path:
    """Write `path`, and give the JSON file beside it.

    The graph takes `audio` (batch, channels, samples), and gives `events` and `scenes`, whichever the model
    has, as probabilities shaped (batch, frames, names).
    """
    if find_spec("onnx") is None:
        raise SynthkitError("exporting needs the `export` extra: pip install 'synthkit-sed[export]'")
    beside = path.with_name(f"{path.name}.json")
    check_free([path, beside], overwrite)
    graph, design = _Graph(model).eval(), model.design
    outputs = [kind for kind, names in graph.outputs.items() if names]
    example = torch.ones(1, design.channels, to_samples(design.window, design.sample_rate))
    encoded = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated and says so, but it leaves a recurrent layer's length free.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph,
            (example.to(model.head.weight.device),),
            encoded,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["audio"],
            output_names=outputs,
            dynamic_axes={"audio": {0: "batch", 2: "samples"}}
            | {name: {0: "batch", 1: "frames"} for name in outputs},
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, encoded.getbuffer())
    write_json(beside, describe(model) | {"overlap": OVERLAP})
    return beside
