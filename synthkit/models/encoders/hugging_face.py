"""Encoders from `transformers`.

The preprocessing of the common families is done in PyTorch, so that it runs on the model's device and can be
exported. Any other audio model gets its own feature extractor.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import to_samples
from synthkit.errors import SettingError
from synthkit.models.encoders import hub
from synthkit.models.encoders.backbone import Backbone, EncoderSource, Timing, as_frames
from synthkit.models.frontends import RANGE_DB, LogMel, spectrum_parts
from synthkit.recipe.presets import FeatureSettings
from synthkit.runtime.extras import require_extra
from synthkit.runtime.files import read_json

_KEY = "train", "encoder"
_WIDEST = 2048
"""An image model's rows are averaged into as many zones of frequency as fit in this width."""
_BLACK_DB = -30.0
"""Relative to the mean level of an image."""
_PIXEL_SECONDS = 0.01


def load(source: EncoderSource, features: FeatureSettings) -> Backbone:
    """`features` are those of the spectrogram that an image model sees."""
    require_extra("transformers", "transformers", source.title)
    folder, revision = hub.fetch(source)
    checksum, model = hub.files_checksum(folder), hub.read_model(folder, source.title)
    backbone: Pretrained
    if model.main_input_name == "pixel_values":
        backbone = Image(model, source, read_json(folder / hub.PREPROCESSOR), features)
    else:
        extractor = _feature_extractor(folder, source)
        family = _FAMILIES.get(model.config.model_type, Extracted)
        backbone = (Waveform if hasattr(model.config, "conv_stride") else family)(model, source, extractor)
    # The families with a known timing are plain stacks of transformer layers. In bfloat16 their embeddings change
    # by about 1%, where a ResNet's change by 10%.
    backbone.mixed_precision = bool(backbone.timing)
    if source.layer is not None and backbone.timing:
        _drop_later_layers(backbone.model, source.layer)
    backbone.checksum, backbone.revision = checksum, revision
    return backbone


def _drop_later_layers(model: Any, layer: int) -> None:
    """One more layer stays, since a model may normalise its last hidden state."""
    for name, part in model.named_modules():
        if isinstance(part, nn.ModuleList) and name in ("layer", "layers", "encoder.layer", "encoder.layers"):
            del part[layer + 1 :]
            return


def _feature_extractor(folder: Path, source: EncoderSource) -> Any:
    from transformers import AutoFeatureExtractor

    if "sampling_rate" not in (given := read_json(folder / hub.PREPROCESSOR)) and "image_mean" in given:
        raise SettingError(_KEY, f"{source.title} takes more than an image; save its image model in a folder")
    return AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)


class Pretrained(Backbone):
    """Runs the model on what `preprocess` gives, in the caller's precision."""

    def __init__(self, model: nn.Module, source: EncoderSource, sample_rate: int) -> None:
        super().__init__()
        if source.sample_rate not in (None, sample_rate):
            raise SettingError((*_KEY, "sample_rate"), f"{source.title} was trained at {sample_rate} Hz")
        self.model, self.layer, self.sample_rate, self.title = model, source.layer, sample_rate, source.title
        self.window = to_samples(source.window, sample_rate) if source.window else None

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        raise NotImplementedError

    def embeddings(self, output: Any) -> Tensor:
        if self.layer is None:
            states: Tensor = output.last_hidden_state
        elif self.layer < len(output.hidden_states):
            states = output.hidden_states[self.layer]
        else:
            raise SettingError((*_KEY, "layer"), f"{self.title} has 0 to {len(output.hidden_states) - 1}")
        return states

    def forward(self, audio: Tensor) -> Tensor:
        with torch.autocast(audio.device.type, enabled=False):
            inputs = self.preprocess(audio)
        output = self.model(**inputs, output_hidden_states=self.layer is not None)
        return as_frames(self.embeddings(output), len(audio), self.title)


class Waveform(Pretrained):
    """wav2vec 2.0, HuBERT, WavLM and their kin, which begin with convolutions that have no padding."""

    def __init__(self, model: Any, source: EncoderSource, extractor: Any) -> None:
        super().__init__(model, source, extractor.sampling_rate)
        self.normalise, step, field = extractor.do_normalize, 1, 1
        for kernel, stride in zip(model.config.conv_kernel, model.config.conv_stride, strict=True):
            field, step = field + (kernel - 1) * step, step * stride
        self.timing = Timing(step, field / 2)

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        if self.normalise:
            audio = audio - audio.mean(1, keepdim=True)
            audio = audio / (audio.square().mean(1, keepdim=True) + 1e-7).sqrt()
        return {"input_values": audio}


class Whisper(Pretrained):
    """It was trained on 30 s. For a shorter window, the later positions are dropped."""

    filters: Tensor
    taper: Tensor

    def __init__(self, model: Any, source: EncoderSource, extractor: Any) -> None:
        super().__init__(encoder := model.encoder, source, extractor.sampling_rate)
        self.hop, step = extractor.hop_length, 2 * extractor.hop_length
        frames = math.ceil((self.window or extractor.n_samples) / step)
        if frames > encoder.config.max_source_positions:
            raise SettingError((*_KEY, "window"), f"{self.title} takes at most {extractor.chunk_length} s")
        encoder.config.max_source_positions = frames
        encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frames])
        self.window, self.timing = frames * step, Timing(step, 0)
        self.register_buffer("filters", torch.tensor(extractor.mel_filters).float(), persistent=False)
        self.register_buffer("taper", torch.hann_window(extractor.n_fft), persistent=False)

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        padded = functional.pad(audio[:, None], [len(self.taper) // 2] * 2, mode="reflect")[:, 0]
        power = spectrum_parts(padded, self.taper, self.hop)[:, :-1].square().sum(3)
        levels = (power @ self.filters).clamp_min(1e-10).log10().transpose(1, 2)
        levels = torch.maximum(levels, levels.amax(dim=(1, 2), keepdim=True) - 8)
        return {"input_features": (levels + 4) / 4}


class SpectrogramTransformer(Pretrained):
    """AST, on Kaldi's filter bank. The patches of one time are averaged."""

    LENGTH, HOP, SIZE = 400, 160, 512
    filters: Tensor
    basis: Tensor
    mean: float
    spread: float

    def __init__(self, model: Any, source: EncoderSource, extractor: Any) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__(model, source, rate := extractor.sampling_rate)
        config, self.rows = model.config, extractor.max_length
        longest = (self.rows - 1) * self.HOP + self.LENGTH
        if not self.LENGTH <= (window := self.window or longest) <= longest:
            raise SettingError((*_KEY, "window"), f"{self.title} takes from 0.025 to {longest / rate:g} s")
        self.window, self.used = window, (window - self.LENGTH) // self.HOP + 1
        self.mean, self.spread = (extractor.mean, 2 * extractor.std) if extractor.do_normalize else (0, 1)
        self.heights = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        patch = (config.patch_size - 1) * self.HOP + self.LENGTH
        self.timing = Timing(config.time_stride * self.HOP, patch / 2)
        bins, bands = self.SIZE // 2 + 1, config.num_mel_bins
        filters = mel_filter_bank(bins, bands, 20, rate // 2, rate, None, "kaldi", True)
        self.register_buffer("filters", torch.tensor(filters).float().repeat(2, 1), persistent=False)
        # Removing a frame's mean, pre-emphasis, the window and the DFT are all linear, so they are one matrix.
        centred = torch.eye(self.LENGTH, dtype=torch.float64) - 1 / self.LENGTH
        emphasised = centred - 0.97 * torch.cat((centred[:, :1], centred[:, :-1]), dim=1)
        spectra = torch.fft.rfft(emphasised * torch.hann_window(self.LENGTH, periodic=False), self.SIZE)
        basis = torch.cat((spectra.real, spectra.imag), dim=1).T[:, None]
        self.register_buffer("basis", basis.float().contiguous(), persistent=False)

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        squares = functional.conv1d(audio[:, None], self.basis, stride=self.HOP).square().transpose(1, 2)
        levels = (squares @ self.filters).clamp_min(torch.finfo(torch.float32).eps).log()
        return {
            "input_values": (functional.pad(levels, (0, 0, 0, self.rows - self.used)) - self.mean)
            / self.spread
        }

    def embeddings(self, output: Any) -> Tensor:
        return torch.unflatten(super().embeddings(output)[:, 2:], 1, (self.heights, -1)).mean(1)


class Extracted(Pretrained):
    """Any other audio model. One that gives no row of frames, such as CLAP, gives its pooled vector."""

    def __init__(self, model: Any, source: EncoderSource, extractor: Any) -> None:
        part = (
            model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "audio_model", model)
        )
        super().__init__(part, source, extractor.sampling_rate)
        # CLAP crops longer audio at random.
        self.extractor, longest = extractor, getattr(extractor, "nb_max_samples", None)
        self.window = self.window or longest
        if longest and self.window and self.window > longest:
            raise SettingError(
                (*_KEY, "window"), f"{self.title} takes at most {longest / self.sample_rate:g} s"
            )

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        # One by one, since an extractor may treat an item differently according to the rest of its batch.
        options = {"sampling_rate": self.sample_rate, "return_tensors": "pt"}
        items = [self.extractor(each, **options) for each in audio.numpy(force=True)]
        inputs = {name: torch.cat([item[name] for item in items]).to(audio.device) for name in items[0]}
        return {name: value.float() if value.is_floating_point() else value for name, value in inputs.items()}

    def embeddings(self, output: Any) -> Tensor:
        states = super().embeddings(output)
        return states if states.ndim == 3 else states.flatten(2).mean(2)


_FAMILIES = {"whisper": Whisper, "audio-spectrogram-transformer": SpectrogramTransformer}


class Image(Pretrained):
    """An image model sees a grey log-mel spectrogram of its usual size, with high frequencies at the top."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self, model: Any, source: EncoderSource, preprocessor: Any, features: FeatureSettings
    ) -> None:
        rate = source.sample_rate or features.sample_rate
        assert rate
        super().__init__(model, source, rate)
        size = preprocessor.get("crop_size") or preprocessor.get("size") or 224
        self.side: int = size if isinstance(size, int) else min(filter(None, size.values()))
        hop = max(round(self.window / self.side) if self.window else to_samples(_PIXEL_SECONDS, rate), 1)
        self.window = hop * self.side
        changes = {"hop": hop / rate, "window": max(features.window, hop / rate), "bands": self.side}
        features = features.model_copy(update=changes)
        self.spectrogram = LogMel(
            features.model_copy(update={"bands": LogMel.default_bands(features, rate)}), rate
        )
        channels, normalises = (
            getattr(model.config, "num_channels", 3),
            preprocessor.get("do_normalize", True),
        )
        for name, key, plain in ("mean", "image_mean", 0.0), ("spread", "image_std", 1.0):
            values = torch.tensor(preprocessor.get(key, plain) if normalises else plain).float().view(-1)
            self.register_buffer(
                name, values[:channels].expand(channels).reshape(-1, 1, 1).clone(), persistent=False
            )
        self.patch: int | None = getattr(model.config, "patch_size", None)
        if self.patch and not hasattr(model.config, "depths"):  # a plain vision transformer keeps its patches
            self.timing = Timing(self.patch * hop, self.patch * hop / 2)

    def preprocess(self, audio: Tensor) -> dict[str, Any]:
        grey = ((self.spectrogram(audio[:, None]) - _BLACK_DB) / RANGE_DB).clamp(0, 1).flip(2)
        grey = functional.interpolate(grey, (self.side, self.side), mode="bilinear")
        pixels = (grey - self.mean) / self.spread
        return {"pixel_values": pixels.contiguous(memory_format=torch.channels_last)}

    def embeddings(self, output: Any) -> Tensor:
        maps = super().embeddings(output)
        if maps.ndim == 3:  # tokens, row by row, after any that stand for the whole image
            side = self.side // self.patch if self.timing and self.patch else math.isqrt(int(maps.shape[1]))
            maps = maps[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        width, rows = int(maps.shape[1]), int(maps.shape[2])
        zones = max(count for count in range(1, max(_WIDEST // width, 1) + 1) if rows % count == 0)
        return functional.avg_pool2d(maps, (rows // zones, 1)).permute(0, 3, 2, 1)
