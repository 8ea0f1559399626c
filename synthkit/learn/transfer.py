"""Handing a batch from a DataLoader's worker to the main process.

PyTorch gives each tensor new shared memory, whose pages cost about a third as much as making the clips. Here a whole
batch goes through one buffer, which the worker uses again once the main process has copied the batch out of it.
"""

from multiprocessing.reduction import ForkingPickler
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from synthkit.errors import SynthkitError

_ALIGNMENT = 64
"""Bytes. A buffer's first so many are not data: the very first says whether the buffer is in use."""
Places = dict[str, tuple[int, torch.dtype, torch.Size]]

_buffers: list[Tensor] = []
_lock = Lock()


class WorkerBatch(dict[str, Tensor]):
    """It arrives as a plain dict of tensors in ordinary memory."""


def _sent(batch: WorkerBatch) -> tuple[Any, ...]:
    places: Places = {}
    end = _ALIGNMENT
    # A `collate_fn` of the user's may have added anything.
    for key, value in batch.items():
        if (
            type(value) is Tensor
            and value.is_cpu
            and value.layout == torch.strided
            and not value.requires_grad
        ):
            places[key] = end, value.dtype, value.shape
            end += value.nbytes + -value.nbytes % _ALIGNMENT
    try:
        buffer = _free_buffer(end)
    except RuntimeError as error:
        # This is the queue's thread. An error here would leave the main process waiting for ever.
        return _refused, (str(error),)
    for key, place in places.items():
        _view(buffer, *place).copy_(batch[key])
    return _received, (batch | dict.fromkeys(places), buffer, places)


ForkingPickler.register(WorkerBatch, _sent)


def _refused(cause: str) -> None:
    raise SynthkitError(
        f"a loader's worker has no shared memory for its batch ({cause}). "
        "Use fewer workers, or provide more shared memory (in Docker, with --shm-size)."
    )


def _received(others: dict[str, Any], buffer: Tensor, places: Places) -> dict[str, Any]:
    batch = others | {key: _view(buffer, *place).clone() for key, place in places.items()}
    buffer.numpy()[0] = False
    return batch


def _view(buffer: Tensor, start: int, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    return buffer[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _free_buffer(size: int) -> Tensor:
    """There are never more buffers than batches that were on their way at one time."""
    with _lock:
        at = next((at for at, each in enumerate(_buffers) if not each[0]), len(_buffers))
        if at == len(_buffers) or len(_buffers[at]) < size:
            _buffers[at : at + 1] = [torch.empty(size, dtype=torch.uint8).share_memory_()]
        _buffers[at][0] = True
        return _buffers[at]
