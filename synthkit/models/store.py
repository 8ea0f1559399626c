"""Saving, loading and exporting a model.

A saved model is a folder with `model.json` and `model.safetensors`. Loading one runs none of its content.
"""

import io
import os
import warnings
from pathlib import Path
from typing import Any, TypedDict

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn

import synthkit
from synthkit.clip import to_samples
from synthkit.errors import SynthkitError, check_format_version, first_problem
from synthkit.formats.python_file import Defined
from synthkit.models.causal import CausalStep, is_causal
from synthkit.models.detector import Detector, EncoderFactory, ModelConfig
from synthkit.models.encoders.export import finished_graph
from synthkit.models.encoders.frontend import EncoderFrontend
from synthkit.models.encoders.loading import with_local_copy
from synthkit.models.encoders.timing import noise
from synthkit.models.failures import explaining_failure
from synthkit.models.inference import probabilities
from synthkit.models.windows import OVERLAP
from synthkit.postprocessing import PostProcessing
from synthkit.runtime.extras import require_extra
from synthkit.runtime.files import checked_path, read_json, write_json, write_whole
from synthkit.runtime.output import check_output_files

FORMAT_VERSION = 2
"""Version 2 only added keys, whose defaults are what version 1 did."""
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
_OPSET = 17
"""The first version of ONNX that has an STFT."""


class ModuleFile(Defined):
    """An `EncoderFactory` written as FILE.py:NAME."""

    def __call__(self, channels: int, bands: int) -> nn.Module:
        module: nn.Module = self.load()(channels, bands)
        return module


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as cuDNN's recurrent weights do.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_whole(path, safetensors.torch.save(copies))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise SynthkitError(f"{path}: cannot be read as safetensors: {error}") from None


def describe(model: Detector) -> dict[str, Any]:
    features, network = model.config.features, model.config.network
    # A saved model gives every key, so that it does not change when a preset does.
    resolved = {"features": features.over(features), "network": network and network.over(network)}
    return {
        "format_version": FORMAT_VERSION,
        "synthkit": synthkit.__version__,
        "design": model.config.model_copy(update=resolved).model_dump(mode="json"),
        "hop": model.hop,
        "decisions": {name: each.model_dump() for name, each in model.postprocessing.items()},
    }


def save_model(
    model: Detector, path: str | os.PathLike[str], *, training: object = None, overwrite: bool = False
) -> None:
    """Save a model, for example after changing its post-processing.

    Args:
        model: The model.
        path: The folder to write.
        training: A summary of the training, which is stored as JSON.
        overwrite: Whether to replace a model that is there.

    Raises:
        SynthkitError: If the folder holds a model already.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> model.postprocessing["dog"] = sk.models.PostProcessing(threshold=0.8)
        >>> sk.models.save_model(model, "model")
        >>> sk.models.load_model("model").postprocessing["dog"].threshold
        0.8
    """
    folder = checked_path(path)
    check_output_files([folder / DESCRIPTION, folder / WEIGHTS], overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    # The description comes last: a folder that has it is whole.
    write_tensors(folder / WEIGHTS, model.state_dict())
    write_json(folder / DESCRIPTION, describe(model) | {"training": training})


def model_folder(path: str | os.PathLike[str]) -> Path:
    """Accepts the folder of a model, one of its two files, or the folder of a whole run."""
    path = checked_path(path)
    for folder in (path.parent,) if path.name in (DESCRIPTION, WEIGHTS) else (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise SynthkitError(f"{path}: not a trained model, which is a folder with {DESCRIPTION} and {WEIGHTS}")


def model_files(path: str | os.PathLike[str], module: EncoderFactory | str | None) -> list[Path]:
    """The files that loading a model reads."""
    files = [model_folder(path) / name for name in (DESCRIPTION, WEIGHTS)]
    return [*files, factory.file] if isinstance(factory := encoder_factory(module), ModuleFile) else files


def encoder_factory(module: EncoderFactory | str | None) -> EncoderFactory | None:
    return ModuleFile.parse(module) if isinstance(module, str) else module


def load_model(path: str | os.PathLike[str], module: EncoderFactory | str | None = None) -> Detector:
    """Load a saved model.

    Args:
        path: The folder of a model, or of a run.
        module: The model's encoder, if it is one of your own: the class, or "FILE.py:NAME".

    Returns:
        The model, on the CPU and ready to detect.

    Raises:
        SynthkitError: If the folder holds no model, a damaged one, or one whose encoder or front end is missing
            or is not the one that it was trained with.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> sk.models.save_model(model, "model")
        >>> sk.learn.load_model("model").config.classes
        ['dog']
    """
    folder = model_folder(path)
    file = folder / DESCRIPTION
    saved = read_json(file)
    version = saved.get("format_version") if isinstance(saved, dict) else None
    check_format_version(file, version, FORMAT_VERSION)
    try:
        config = ModelConfig.model_validate(saved["design"])
        stored = {name: PostProcessing.model_validate(saved["decisions"][name]) for name in config.classes}
    except ValidationError as error:
        raise SynthkitError(f"{file}: {first_problem(error)}") from None
    except (KeyError, TypeError) as error:
        raise SynthkitError(f"{file}: incomplete or damaged, at {error}") from None
    if config.encoder:
        config = config.model_copy(update={"encoder": with_local_copy(config.encoder, folder)})
    with torch.random.fork_rng(devices=[]):
        model = Detector(config, encoder_factory(module))
    if isinstance(frontend := (model.probe or model).frontend, EncoderFrontend):
        frontend.backbone.eval()  # loads it, so that a missing or another encoder is refused at once
    model.postprocessing = stored
    try:
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise SynthkitError(f"{folder / WEIGHTS}: the weights do not fit the model: {cause}") from None
    return model.eval()


class _Graph(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        self.step = CausalStep(model) if is_causal(model) else None
        self.outputs = {"events": model.config.classes, "scenes": model.config.scenes}

    def forward(self, audio: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        events, scenes, *after = self.step(audio, *state) if self.step else probabilities(self.model, audio)
        both = zip((events, scenes), self.outputs.values(), strict=True)
        return *(values for values, names in both if names), *after


class ExportedFiles(TypedDict):
    """The paths of the graph, `onnx`, and of the file with its thresholds, `json`."""

    onnx: str
    json: str


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    module: EncoderFactory | str | None = None,
    overwrite: bool = False,
) -> ExportedFiles:
    """Write a model as ONNX, with its front end inside and its thresholds beside it.

    The graph takes `audio` (batch, channels, samples). It gives `events` and `scenes`, whichever the model has, as
    probabilities shaped (batch, frames, names). That of a causal model also takes `state` and gives `next_state`.
    One that localises also gives `accdoa` (batch, frames, classes, 3) and `distances` (batch, frames, classes).

    Args:
        model: The folder of a model, or of a run.
        out: The ONNX file. The thresholds go to the same name with ".json" added.
        module: The model's encoder, if it is one of your own: the class, or "FILE.py:NAME".
        overwrite: Whether to replace files that exist.

    Returns:
        The paths of the two files.

    Raises:
        SynthkitError: If the `export` extra is missing, the model cannot be loaded or exported, or a file exists.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000, window=1))
        >>> sk.models.save_model(model, "model")
        >>> sk.models.export("model", "dog.onnx")
        {'onnx': 'dog.onnx', 'json': 'dog.onnx.json'}
    """
    require_extra("export", "onnx", "exporting")
    path = checked_path(out)
    beside = Path(f"{path}.json")
    detector, inputs = load_model(model, module), model_files(model, module)
    if (encoder := detector.config.encoder) and encoder.onnx:
        inputs.append(Path(encoder.local_copy or encoder.onnx))
    check_output_files([path, beside], overwrite, inputs=inputs)
    graph, config = _Graph(detector).eval(), detector.config
    outputs = [kind for kind, names in graph.outputs.items() if names]
    outputs += ["accdoa", "distances"] if config.array else []
    axes = {"audio": {0: "batch", 2: "samples"}} | {name: {0: "batch", 1: "frames"} for name in outputs}
    examples = {"audio": noise(to_samples(config.window, config.sample_rate)).repeat(1, config.channels, 1)}
    usage: dict[str, Any] = {"overlap": OVERLAP}
    if step := graph.step:
        size, frame = sum(step.sizes), detector.hop_samples
        examples = {"audio": noise(2 * frame).repeat(1, config.channels, 1), "state": torch.zeros(1, size)}
        outputs, axes = (
            [*outputs, "next_state"],
            axes | {name: {0: "batch"} for name in ("state", "next_state")},
        )
        usage = {"causal": {"frame_samples": frame, "lookahead": step.network.lookahead, "state_size": size}}
    encoded = io.BytesIO()
    # The tracing exporter is deprecated and says so, but it leaves a recurrent layer's length free.
    with warnings.catch_warnings(action="ignore"), explaining_failure("the export to ONNX"):
        torch.onnx.export(
            graph,
            tuple(examples.values()),
            encoded,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=list(examples),
            output_names=outputs,
            dynamic_axes=axes,
        )
    content = encoded.getvalue()
    if isinstance(frontend := (detector.probe or detector).frontend, EncoderFrontend):
        content = finished_graph(content, graph, frontend, config.channels)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
    write_json(beside, describe(detector) | usage)
    return {"onnx": str(path), "json": str(beside)}
