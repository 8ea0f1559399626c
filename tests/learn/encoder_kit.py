"""Small encoders, and models that have them."""

import torch

from synthkit.models import Detector, FeatureSettings, ModelConfig
from synthkit.models.encoders.loading import resolve
from synthkit.recipe.encoders import EncoderSettings

CODE = """
import numpy as np
import torch

def spectra(audio):
    frames = np.lib.stride_tricks.sliding_window_view(audio.numpy(), 256, axis=1)[:, ::160]
    power = abs(np.fft.rfft(frames * np.hanning(256))[..., 1:]) ** 2
    return np.log(power.reshape(*power.shape[:2], 16, 8).sum(3) + 1e-8)

def summary(audio):
    return spectra(audio).mean(1)

class Filters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.unused = torch.nn.Conv1d(1, 24, 9, bias=False), torch.nn.Linear(1, 1)
        self.dropout = torch.nn.Dropout()

    def forward(self, audio):
        power = torch.nn.functional.avg_pool1d(self.filters(audio[:, None]).square(), 240, 160)
        return self.dropout((power + 1e-8).log()).transpose(1, 2)
"""


def defined(name):
    exec(CODE, names := {})
    return names[name]


def detector(code=None, network=None, **settings):
    features = FeatureSettings(bands=32, sample_rate=16000)
    encoder = resolve(EncoderSettings(**settings), features, code)
    config = {"features": features, "network": network or {"units": 8}, "encoder": encoder}
    return Detector(
        ModelConfig(classes=["a"], sample_rate=encoder.sample_rate, window=2, **config), code
    ).eval()


def noise(*shape, seed=1):
    return 0.003 * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def click_time(model, seconds, click, size=0.8):
    """When the embeddings change, on the axis of the labels, if a click is added at that time."""
    frontend, rate = model.frontend, model.config.sample_rate
    audio = noise(1, 1, round(seconds * rate)).repeat(2, 1, 1)
    audio[1, 0, round(click * rate)] = size
    with torch.no_grad():
        quiet, clicked = frontend.embed(model.extract_features(audio))[:, 0, frontend.spectral_bands :]
    change = (clicked - quiet).norm(dim=0)
    weights = (change - (change.median() + change.max()) / 2).clamp_min(0)
    return float(((torch.arange(len(change)) + 0.5) * weights).sum() / weights.sum()) * frontend.hop / rate


def write_onnx(path, module, shape, free=(), opset=17, outputs=("embeddings",)):
    axes = {"waveform": {axis: f"axis{axis}" for axis in free}}
    options = {"input_names": ["waveform"], "output_names": list(outputs), "dynamic_axes": axes}
    torch.onnx.export(module.eval(), (noise(*shape),), path, dynamo=False, opset_version=opset, **options)
    return path


def assert_exports(model, folder, code=None, seconds=(0.3, 2.9)):
    import onnxruntime

    from synthkit.models import export, save_model
    from synthkit.models.inference import probabilities

    save_model(model, folder / "saved")
    session = onnxruntime.InferenceSession(export(folder / "saved", folder / "out.onnx", module=code)["onnx"])
    for batch, length in zip((1, 2), seconds, strict=True):
        audio = noise(batch, 1, round(length * model.config.sample_rate), seed=5) * 9
        audio[..., 1000:2000] *= 8
        with torch.no_grad():
            expected = probabilities(model, audio)[0]
        found = torch.from_numpy(session.run(None, {"audio": audio.numpy()})[0])
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
