"""The one configurable CRNN."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from synthkit.recipe.models import ConvSettings, NetworkSettings


class Crnn(nn.Module):
    """From features (batch, channels, bands, frames) to embeddings (batch, pooled frames, width)."""

    heights: Tensor

    def __init__(self, channels: int, bands: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.flatten = settings.bands == "flatten"
        self.register_buffer("heights", torch.linspace(-1, 1, bands)[:, None], persistent=False)
        channels += not self.flatten
        self.blocks = nn.Sequential()
        for block in settings.blocks:
            self.blocks.append(nn.Sequential(*_layers(channels, block), nn.Dropout(settings.block_dropout)))
            channels, bands = block.filters, -(-bands // (block.stride[0] * block.pool[0]))
        self.dropout = nn.Dropout(settings.dropout)
        width = channels * bands if self.flatten else channels
        self.recurrent = None
        if settings.layers:
            self.recurrent = (nn.GRU if settings.recurrent == "gru" else nn.LSTM)(
                width, settings.units, settings.layers, batch_first=True, bidirectional=settings.bidirectional
            )
            width = settings.units * (1 + settings.bidirectional)
        sizes = pairwise([width, *settings.dense])
        self.dense = nn.Sequential(*(nn.Sequential(nn.Linear(*size), nn.ReLU()) for size in sizes))

    def forward(self, features: Tensor) -> Tensor:
        if not self.flatten:
            features = torch.cat((features, self.heights.expand_as(features[:, :1])), dim=1)
        # A one-channel input has no layout of its own, so the first block's output is the one to convert.
        maps = self.blocks[0](features.contiguous(memory_format=torch.channels_last))
        maps = self.blocks[1:](maps.contiguous(memory_format=torch.channels_last)).permute(0, 3, 2, 1)
        frames = self.dropout(maps.flatten(2) if self.flatten else maps.amax(dim=2))
        if self.recurrent is not None:
            # CUDA's autocast may run these in float16 even when bfloat16 is asked for, with no loss scaling.
            with torch.autocast("cuda", enabled=False):
                frames = self.recurrent(frames.float())[0]
        embeddings: Tensor = self.dropout(self.dense(frames))
        return embeddings


def _layers(channels: int, block: ConvSettings) -> Iterator[nn.Module]:
    """Pads so that n inputs give ceil(n / stride) outputs, each centred on the inputs that it stands for."""
    spare = [kernel - stride for kernel, stride in zip(block.kernel, block.stride, strict=True)]
    before = (max(spare[0], 0) // 2, max(spare[1], 0) // 2)
    after = [kernel - 1 - pad for kernel, pad in zip(block.kernel, before, strict=True)]
    if tuple(after) != before:
        yield nn.ZeroPad2d((before[1], after[1], before[0], after[0]))
        before = (0, 0)
    yield nn.Conv2d(channels, block.filters, block.kernel, block.stride, before, bias=False)
    if block.pool != (1, 1):
        yield nn.MaxPool2d(block.pool, ceil_mode=True)
    yield nn.BatchNorm2d(block.filters)
    yield nn.ReLU(inplace=True)
