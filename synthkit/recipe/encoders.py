"""The recipe's `train.encoder`: a pretrained model that turns audio into embeddings."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from synthkit.settings import BadKeyError, Name, PathSetting, Settings, Written, as_path, as_text


def _folder_or_name(value: Any) -> Any:
    """A folder is made absolute. Anything else names a model on the hub."""
    path = as_path(value) if isinstance(value, Written) else value
    if isinstance(path, str | os.PathLike) and os.path.isdir(path := os.path.expanduser(path)):  # noqa: PTH111, PTH112
        return os.path.realpath(path)
    return os.fspath(value) if isinstance(value, os.PathLike) else as_text(value)


class EncoderSettings(Settings):
    """A pretrained encoder. Give one of `transformers`, `onnx` and `file`."""

    transformers: Annotated[str, Field(min_length=1), BeforeValidator(_folder_or_name)] | None = None
    """An audio or image model: its name on the Hugging Face Hub, or its folder."""
    revision: Name | None = None
    """The branch, tag or commit on the hub. Default: `main`."""
    layer: int | None = Field(default=None, ge=0, le=1000)
    """Which hidden state of a `transformers` model is taken; 0 is the first layer's input. Default: its output."""
    onnx: PathSetting | None = None
    """An ONNX file that takes a waveform."""
    output: Name | None = None
    """The ONNX output that holds the embeddings. Default: the only one."""
    file: PathSetting | None = None
    """A Python file that defines your own encoder. It is run when the model is built."""
    name: Name | None = None
    """The name of a function or a `torch.nn.Module` in `file`. It takes (batch, samples), and returns (batch,
    frames, width) or (batch, width)."""
    sample_rate: int | None = Field(default=None, ge=1000, le=1_000_000)
    """The rate in Hz that an ONNX file or your own encoder was trained with."""
    window: float | None = Field(default=None, ge=0.001, le=600)
    """Seconds of audio that the encoder takes at a time. Default: its own window, or else the whole clip."""
    hop: float | None = Field(default=None, ge=0.0001, le=600)
    """Seconds from one embedding to the next. Default: measured, or a quarter of a window that gives one vector."""
    join: bool | Literal["scores"] = False
    """How the encoder works with the CRNN. With `false`, the embeddings replace the output of its convolutions, and
    with `true` they are concatenated with that output. With `scores`, the CRNN and a linear layer on the embeddings
    learn separately, and their logits are averaged with weights of 1 and 2."""
    learning_rate: float = Field(default=0, ge=0, le=1)
    """The highest learning rate of the encoder itself, such as 0.00003. With 0, the encoder is frozen."""
    cache: bool = True
    """Whether a frozen encoder computes the embeddings of a fixed set of clips only once. If it is false, every
    step uses new clips."""
    clips: int | None = Field(default=None, ge=1, le=100_000_000)
    """The number of clips in that fixed set, taken in whole passes over each source. By default, the size of the
    largest source, but at least 500."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # With none of the three, the encoder is passed to `train` as `module`.
        if self.transformers or self.onnx or self.file:
            self.require_one_of("transformers", "onnx", "file")
        self.require_with("transformers", "revision")
        self.require_with("onnx", "output")
        self.require_with("file", "name")
        self.require_with("name", "file")
        if self.layer is not None and not self.transformers:
            raise BadKeyError("layer", "has no meaning without `transformers`")
        if not self.transformers and not self.sample_rate:
            raise ValueError(
                "needs `transformers`, or else the `sample_rate` that the encoder was trained with"
            )
        if self.onnx and self.learning_rate:
            raise BadKeyError("learning_rate", "an ONNX file cannot be fine-tuned")
        return self
