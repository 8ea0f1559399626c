"""The convolutional recurrent network."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from synthkit.recipe.presets import ConvSettings, NetworkSettings


class Crnn(nn.Module):
    """From features (batch, channels, bands, frames) to embeddings (batch, pooled frames, width).

    The last `embedded` bands are a pretrained encoder's embeddings. They are pooled to the frames of the convolutions,
    joined to those, and projected back to their width, as in DESED_task. Alone, they replace the convolutions.
    """

    heights: Tensor

    def __init__(self, channels: int, bands: int, settings: NetworkSettings, embedded: int = 0) -> None:
        super().__init__()
        self.embedded, bands, embedded_width = embedded, bands - embedded, channels * embedded
        self.flatten = settings.bands == "flatten"
        self.register_buffer("heights", torch.linspace(-1, 1, bands)[:, None], persistent=False)
        channels += not self.flatten
        self.lookahead = settings.lookahead or 0
        self.pool = time_pooling(settings) if bands else 1
        self.blocks = nn.Sequential()
        for block in settings.blocks if bands else ():
            layers = _layers(channels, block, causal=settings.lookahead is not None)
            self.blocks.append(nn.Sequential(*layers, nn.Dropout(settings.block_dropout)))
            channels, bands = block.filters, -(-bands // (block.stride[0] * block.pool[0]))
        self.dropout = nn.Dropout(settings.dropout)
        width = (channels * bands if self.flatten else channels) if bands else embedded_width
        self.join = nn.Linear(width + embedded_width, width) if bands and embedded else None
        self.recurrent = None
        if settings.layers:
            self.recurrent = (nn.GRU if settings.recurrent == "gru" else nn.LSTM)(
                width, settings.units, settings.layers, batch_first=True, bidirectional=settings.bidirectional
            )
            width = settings.units * (1 + settings.bidirectional)
        sizes = pairwise([width, *settings.dense])
        self.dense = nn.Sequential(*(nn.Sequential(nn.Linear(*size), nn.ReLU()) for size in sizes))

    def forward(self, features: Tensor) -> Tensor:
        frames = self._with_embeddings(features) if self.embedded else self._convolved(features)
        if self.recurrent is not None:
            # CUDA's autocast may run these in float16 even when bfloat16 is asked for, with no loss scaling.
            with torch.autocast("cuda", enabled=False):
                frames = self.recurrent(frames.float())[0]
        embeddings: Tensor = self.dropout(self.dense(frames))
        return embeddings[:, self.lookahead :]

    def _convolved(self, features: Tensor) -> Tensor:
        if self.lookahead:
            features = functional.pad(features, (0, self.lookahead * self.pool, 0, 0), mode="replicate")
        # A one-channel input has no layout of its own, so the first block's output is the one to convert.
        maps = self.blocks[0](self.with_heights(features).contiguous(memory_format=torch.channels_last))
        return self.to_frames(self.blocks[1:](maps.contiguous(memory_format=torch.channels_last)))

    def _with_embeddings(self, features: Tensor) -> Tensor:
        pooled = functional.avg_pool1d(
            features[:, :, -self.embedded :].flatten(1, 2), self.pool, ceil_mode=True
        )
        frames: Tensor = self.dropout(pooled.transpose(1, 2))
        if self.join is not None:
            frames = self.join(torch.cat((self._convolved(features[:, :, : -self.embedded]), frames), dim=2))
        return frames

    def with_heights(self, features: Tensor) -> Tensor:
        return features if self.flatten else torch.cat((features, self.heights.expand_as(features[:, :1])), 1)

    def to_frames(self, maps: Tensor) -> Tensor:
        maps = maps.permute(0, 3, 2, 1)
        frames: Tensor = self.dropout(maps.flatten(2) if self.flatten else maps.amax(dim=2))
        return frames


def time_pooling(settings: NetworkSettings) -> int:
    return math.prod(block.stride[1] * block.pool[1] for block in settings.blocks)


def _layers(channels: int, block: ConvSettings, causal: bool) -> Iterator[nn.Module]:
    """Pads so that n inputs give ceil(n / stride) outputs, each centred on the inputs that it stands for.

    If `causal`, each output ends with those inputs instead.
    """
    spare = [kernel - stride for kernel, stride in zip(block.kernel, block.stride, strict=True)]
    before = (max(spare[0], 0) // 2, max(spare[1], 0) // (1 if causal else 2))
    after = [kernel - 1 - pad for kernel, pad in zip(block.kernel, before, strict=True)]
    if causal or tuple(after) != before:
        yield nn.ZeroPad2d((before[1], after[1], before[0], after[0]))
        before = (0, 0)
    yield nn.Conv2d(channels, block.filters, block.kernel, block.stride, before, bias=False)
    if block.pool != (1, 1):
        yield nn.MaxPool2d(block.pool, ceil_mode=True)
    yield nn.BatchNorm2d(block.filters)
    yield nn.ReLU(inplace=True)
