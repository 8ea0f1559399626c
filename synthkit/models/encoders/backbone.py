"""What every kind of pretrained encoder is to the rest: a module from waveforms to embeddings, and its record."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from synthkit.errors import SynthkitError
from synthkit.settings import Settings

OwnEncoder = Callable[..., Any]
"""A function or a module from audio to embeddings, the class of one, or a `Defined` that names one."""
LOCAL_COPY = "encoder"
"""In a model's folder, a copy of its encoder is this folder, or this name with ".onnx"."""


class EncoderSource(Settings):
    """Where an encoder comes from, and how it is called. With neither `transformers` nor `onnx`, it is the user's."""

    transformers: str | None = None
    """A name on the hub, or a folder."""
    revision: str | None = None
    """On the hub. In a saved model it is a commit."""
    layer: int | None = None
    """The hidden state that is taken, in place of the output."""
    onnx: str | None = None
    """A file."""
    output: str | None = None
    """The name of the ONNX output."""
    sample_rate: int | None = Field(default=None, gt=0)
    """Hz."""
    window: float | None = Field(default=None, gt=0)
    """Seconds that it takes at a time. In a saved model, None stands for any length."""
    local_copy: str | None = Field(default=None, exclude=True)
    """Read in place of `transformers` or `onnx`. It is found when a model is loaded, and never saved."""

    @property
    def title(self) -> str:
        name = self.transformers or self.onnx
        return f"the encoder {name}" if name else "your encoder"


class Timing(NamedTuple):
    """In samples: an encoder's frame j is centred on `first + j * step`."""

    step: float
    first: float


class EncoderConfig(EncoderSource):
    """A pretrained encoder as a saved model records it."""

    checksum: str | None = None
    """Of its files, or of a module's weights."""
    response: list[float] = Field(default=[])
    """A summary of its embedding of a fixed sound, since a function may load weights from anywhere."""
    width: int = Field(gt=0)
    """The size of an embedding."""
    step: float = Field(gt=0)
    """Samples from one embedding to the next."""
    first: float
    """The sample on which the first embedding is centred."""
    frames: int | None = Field(default=None, gt=0)
    """Embeddings in a window."""
    join: bool | Literal["scores"] = False
    """As in the recipe."""
    fine_tuned: bool = False
    """Whether its weights are saved with the model."""


class Backbone(nn.Module):
    """From mono audio (batch, samples) to embeddings (batch, frames, width), with its own preprocessing.

    Attributes:
        sample_rate: Hz.
        window: The only length of audio that it takes, in samples. None if it takes any.
        timing: Where its frames lie, if that is known without measuring.
        checksum: Identifies its weights.
        revision: Its commit on the hub.
        mixed_precision: Whether its embeddings are known to stay nearly the same in bfloat16.
    """

    sample_rate: int
    window: int | None = None
    timing: Timing | None = None
    checksum: str | None = None
    revision: str | None = None
    mixed_precision = False


def as_frames(embeddings: Tensor, batch: int, title: str) -> Tensor:
    """One vector for each item is one frame. Further axes, such as frequency, become part of the width."""
    if embeddings.ndim < 2 or len(embeddings) != batch or not embeddings.numel():
        raise SynthkitError(
            f"{title} turns a batch of {batch} into {tuple(embeddings.shape)}; "
            "it must return (batch, frames, width) or (batch, width)"
        )
    return (embeddings[:, None] if embeddings.ndim == 2 else embeddings.flatten(2)).float()
