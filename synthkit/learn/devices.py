"""Dividing the machine between making clips and training on them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch

from synthkit.errors import SynthkitError
from synthkit.recipe.training import TrainSettings
from synthkit.runtime.workers import worker_count

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
_MOST_WORKERS = 16


@dataclass(frozen=True, slots=True)
class Hardware:
    """`workers` and `threads` are for each device."""

    accelerator: Literal["cpu", "cuda"]
    devices: int
    precision: Precision
    workers: int
    threads: int

    @classmethod
    def choose(cls, settings: TrainSettings, jobs: int | None = None) -> "Hardware":
        cuda = device_named(settings.accelerator).type == "cuda"
        cores = max(worker_count(jobs) // settings.devices, 1)
        usual = min(cores - 1 if cuda else cores // 2, _MOST_WORKERS)
        workers = usual if settings.workers is None else settings.workers
        precision = _fastest_precision(cuda) if settings.precision == "auto" else settings.precision
        return cls("cuda" if cuda else "cpu", settings.devices, precision, workers, max(cores - workers, 1))

    @property
    def gpus(self) -> list[int]:
        """The GPUs that this very process trains on; with several, each has a process of its own."""
        return [0] if self.accelerator == "cuda" and self.devices == 1 else []


def device_named(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise SynthkitError("torch finds no CUDA device; use the CPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _fastest_precision(cuda: bool) -> Precision:
    if cuda:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    # Without these instructions bfloat16 is emulated, and far slower. Older torch has no public way to ask.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return "bf16-mixed" if native() else "32-true"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Fabric's announcements, but not its warnings."""
    logger = logging.getLogger("lightning.fabric")
    others = logging.getLogger("lightning.pytorch")
    levels = logger.level, others.level
    for each in logger, others:
        each.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for each, level in zip((logger, others), levels, strict=True):
            each.setLevel(level)
