"""Saving, loading and exporting a model."""

import io
import os
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn

import synthkit
from synthkit.clip import to_samples
from synthkit.errors import SynthkitError, first_problem
from synthkit.formats.python_file import Defined
from synthkit.models.detector import Detector, EncoderFactory, ModelConfig
from synthkit.models.inference import OVERLAP, probabilities
from synthkit.models.postprocessing import PostProcessing
from synthkit.runtime.files import read_json, write_json, write_whole

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


def check_free(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse to write over anything unasked, and over a folder at all."""
    for path in paths:
        if path.is_dir():
            raise SynthkitError(f"{path}: is a folder; name a file to write")
        if path.exists() and not overwrite:
            raise SynthkitError(f"{path}: already exists; choose another name, or add --overwrite")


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
    config = model.config
    resolved = {
        "features": config.features.over(config.features),
        "network": config.network and config.network.over(config.network),
    }
    return {
        "format_version": FORMAT_VERSION,
        "synthkit": synthkit.__version__,
        "design": config.model_copy(update=resolved).model_dump(mode="json"),
        "hop": model.hop,
        "decisions": {name: decision.model_dump() for name, decision in model.postprocessing.items()},
    }


def save_model(model: Detector, folder: Path, training: dict[str, Any] | None = None) -> None:
    """The description comes last: a folder that has it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS, model.state_dict())
    write_json(folder / DESCRIPTION, describe(model) | {"training": training})


def model_folder(path: str | os.PathLike[str]) -> Path:
    """Accepts the folder of a model, one of its two files, or the folder of a whole run."""
    path = Path(path)
    for folder in (path.parent,) if path.name in (DESCRIPTION, WEIGHTS) else (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise SynthkitError(f"{path}: not a trained model, which is a folder with {DESCRIPTION} and {WEIGHTS}")


def model_files(path: str | os.PathLike[str], module: Defined | None = None) -> list[Path]:
    """The files that loading a model reads."""
    folder = model_folder(path)
    return [folder / DESCRIPTION, folder / WEIGHTS, *([module.file] if module else [])]


def load_model(path: str | os.PathLike[str], module: EncoderFactory | None = None) -> Detector:
    """A saved model, on the CPU and ready to detect. One with the user's own encoder needs `module`."""
    folder = model_folder(path)
    file = folder / DESCRIPTION
    saved = read_json(file)
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if version != FORMAT_VERSION:
        advice = "upgrade it" if isinstance(version, int) and version > FORMAT_VERSION else "is it a model?"
        raise SynthkitError(
            f"{file}: format version {version}; this synthkit reads version {FORMAT_VERSION}; {advice}"
        )
    try:
        config = ModelConfig.model_validate(saved["design"])
        decisions = {name: PostProcessing.model_validate(saved["decisions"][name]) for name in config.classes}
    except ValidationError as error:
        raise SynthkitError(f"{file}: {first_problem(error)}") from None
    except (KeyError, TypeError) as error:
        raise SynthkitError(f"{file}: incomplete or damaged, at {error}") from None
    with torch.random.fork_rng(devices=[]):
        model = Detector(config, module)
    model.postprocessing = decisions
    try:
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise SynthkitError(f"{folder / WEIGHTS}: the weights do not fit the model: {cause}") from None
    return model.eval()


class ModuleFile(Defined):
    """An `EncoderFactory` written as FILE.py:NAME."""

    def __call__(self, channels: int, bands: int) -> nn.Module:
        module: nn.Module = self.load()(channels, bands)
        return module


OPSET = 17
"""The first that has an STFT."""


class _Graph(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        self.outputs = {"events": model.config.classes, "scenes": model.config.scenes}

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
    graph, config = _Graph(model).eval(), model.config
    outputs = [kind for kind, names in graph.outputs.items() if names]
    example = torch.ones(1, config.channels, to_samples(config.window, config.sample_rate))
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
