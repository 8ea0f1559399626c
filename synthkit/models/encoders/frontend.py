"""The front end of a model that has a pretrained encoder."""

import hashlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from synthkit import __version__
from synthkit.banks.cache import array_path, cached_array, entry_name
from synthkit.clip import Audio
from synthkit.errors import SynthkitError
from synthkit.models.encoders.backbone import Backbone, EncoderConfig, OwnEncoder
from synthkit.models.encoders.loading import load_recorded
from synthkit.models.encoders.timing import embed_on_grid, noise
from synthkit.models.failures import explaining_failure
from synthkit.models.frontends import Frontend
from synthkit.recipe.presets import FeatureSettings


class _Frozen:
    """Keeps a frozen encoder out of the model's weights. It is loaded when first needed, and copies share it."""

    def __init__(self, load: Callable[[], Backbone]) -> None:
        self.load = load

    @cached_property
    def backbone(self) -> Backbone:
        return self.load()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Frozen, (self.load,)


class EncoderFrontend(Frontend):
    """Its bands are those of `spectral`, if the encoder is joined to a CRNN, and then the embeddings.

    If the encoder is fine-tuned, `forward` gives each frame's samples in place of its embedding, and `embed` runs the
    encoder. So mixup and frame shifts treat both kinds alike, and only the last step needs gradients.

    Args:
        config: The encoder.
        features: The model's features, of which an image model's spectrogram is made too.
        code: The encoder, if it is the user's own.
        spectral: The front end of the CRNN that it is joined to.
        shortest_hop: In samples. Alone, an encoder with finer frames is pooled to this.
    """

    name = "encoder"

    def __init__(
        self,
        config: EncoderConfig,
        features: FeatureSettings,
        code: OwnEncoder | None,
        spectral: Frontend | None,
        shortest_hop: int,
    ) -> None:
        assert config.sample_rate
        super().__init__(features, config.sample_rate)
        self.config, self.features, self.spectral = config, features, spectral
        self.spectral_bands = spectral.bands if spectral else 0
        self.hop = spectral.hop if spectral else max(round(config.step), shortest_hop)
        self.bands = self.spectral_bands + config.width
        self.frequency_range = 0.0, config.sample_rate / 2
        self._frozen = _Frozen(partial(load_recorded, config, features, code))
        self.tuned = self._frozen.load() if config.fine_tuned else None
        self._cache_name: str | None = None
        self._bfloat16 = False

    @property
    def backbone(self) -> Backbone:
        return self.tuned or self._frozen.backbone

    def use_cache(self, code: object, bfloat16: bool) -> None:
        """Keep a frozen encoder's embeddings on disk, by their audio. `code` identifies the user's code.

        With `bfloat16`, they are made in mixed precision if the encoder is known to bear that.
        """
        self._bfloat16 = bfloat16
        encoder = self.config.model_dump(exclude={"transformers", "revision", "onnx"})
        self._cache_name = entry_name(__version__, encoder, dict(self.features), self.hop, code, bfloat16)

    def unfreeze(self) -> None:
        """Let the weights learn that the embeddings depend on. DDP would wait for the others' gradients."""
        assert self.tuned
        weights = [each.requires_grad_() for each in self.tuned.parameters() if each.is_floating_point()]
        with explaining_failure(f"fine-tuning {self.config.title}"), torch.enable_grad():
            embeddings = self.tuned(noise(self.tuned.window or self.sample_rate * 4))
            gradients = torch.autograd.grad(embeddings.sum(), weights, allow_unused=True)
        for each, gradient in zip(weights, gradients, strict=True):
            each.requires_grad_(gradient is not None)

    def forward(self, audio: Tensor) -> Tensor:
        if self.tuned:
            rows = audio.reshape(audio.shape[0], audio.shape[1], -1, self.hop).transpose(2, 3)
        elif self._cache_name:
            rows = torch.stack([self._cached(item) for item in audio])
        else:
            rows = self._embeddings(audio)
        return torch.cat((self.spectral(audio), rows), dim=2) if self.spectral else rows

    def embed(self, features: Tensor) -> Tensor:
        if not self.tuned:
            return features
        audio = features[:, :, self.spectral_bands :].transpose(2, 3).flatten(2)
        # Training needs the whole batch's activations anyway. Detection does not.
        whole = torch.is_grad_enabled() or audio.is_cuda or torch.onnx.is_in_onnx_export()
        embeddings = torch.cat([self._embeddings(part) for part in ([audio] if whole else audio.split(1))])
        return torch.cat((features[:, :, : self.spectral_bands], embeddings), dim=2)

    def encoder_input(self, features: Tensor) -> Tensor:
        if not self.spectral:
            return features
        spectra = self.spectral.encoder_input(features[:, :, : self.spectral_bands])
        copies = int(spectra.shape[1]) // int(features.shape[1])
        return torch.cat((spectra, features[:, :, self.spectral_bands :].repeat(1, copies, 1, 1)), dim=2)

    def _embeddings(self, audio: Tensor) -> Tensor:
        """Each channel is embedded by itself."""
        with explaining_failure(self.config.title):
            frames = embed_on_grid(self.backbone.to(audio.device), self.config, audio.flatten(0, 1), self.hop)
        if not self.tuned and not frames.isfinite().all():
            raise SynthkitError(
                f"{self.config.title} gives NaN or infinite values; it must also accept digital silence"
            )
        return frames.reshape(audio.shape[0], audio.shape[1], -1, self.config.width).transpose(2, 3)

    def _cached(self, audio: Tensor) -> Tensor:
        digest = hashlib.sha256(audio.contiguous().numpy(force=True).data).hexdigest()
        path = array_path("embeddings", entry_name(self._cache_name, len(audio), digest))
        rows = len(audio) * self.config.width

        def embedded() -> Audio:
            with torch.autocast(
                audio.device.type, torch.bfloat16, self._bfloat16 and self.backbone.mixed_precision
            ):
                return self._embeddings(audio[None]).reshape(rows, -1).numpy(force=True)

        found = cached_array(path, rows, embedded)
        return torch.tensor(found, device=audio.device).view(len(audio), self.config.width, -1)
