"""The state of a training, in one safetensors file that is replaced whole."""

import csv
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
import torch
from torch import Tensor

from synthkit.formats.tables import write_csv
from synthkit.models.detector import Detector
from synthkit.models.store import read_tensors, write_tensors
from synthkit.runtime.files import read_text

if TYPE_CHECKING:
    from lightning.fabric.plugins.precision.precision import Precision

CHECKPOINT, LOG = "checkpoint.safetensors", "log.csv"
Row = dict[str, float]
"""One line of the log, written at a check."""


@dataclass
class State:
    student: Detector
    optimiser: torch.optim.Optimizer
    precision: "Precision"
    """Holds float16's loss scale."""
    average: Detector = field(init=False)
    """The moving average of the student: its teacher, and what is validated."""
    best: dict[str, Tensor] = field(default_factory=dict)
    log: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        # `to` packs a copied recurrent layer's weights together again, as cuDNN wants them.
        self.average = deepcopy(self.student).to(self.student.head.weight.device).eval().requires_grad_(False)

    @property
    def step(self) -> int:
        return int(self.log[-1]["step"]) if self.log else 0

    @property
    def checks_without_gain(self) -> int:
        merits = [row["validation"] for row in self.log]
        # Scores of 0 mean that the validate split has nothing to find, so it cannot tell when to stop.
        return len(merits) - 1 - merits.index(max(merits)) if any(merits) else 0

    def update_average(self, decay: float) -> None:
        pairs = zip(self.average.state_dict().values(), self.student.state_dict().values(), strict=True)
        for average, new in pairs:
            if average.is_floating_point():
                average.lerp_(new, 1 - decay)
            else:
                average.copy_(new)

    def record(self, row: Row) -> None:
        self.log.append(row)
        if best_row(self.log) is row:
            self.best = {name: value.cpu().clone() for name, value in self.average.state_dict().items()}

    def save(self, folder: Path) -> None:
        parts = {
            "student": self.student.state_dict(),
            "average": self.average.state_dict(),
            "best": self.best,
        }
        parts |= {str(number): moments for number, moments in self.optimiser.state_dict()["state"].items()}
        parts["json"] = {"log": _as_bytes(self.log), "loss_scale": _as_bytes(self.precision.state_dict())}
        flat = {f"{part}/{name}": value for part, tensors in parts.items() for name, value in tensors.items()}
        write_tensors(folder / CHECKPOINT, flat)
        write_log(folder, self.log)

    def resume(self, folder: Path) -> None:
        if not (folder / CHECKPOINT).exists():
            return
        parts, self.log = read_checkpoint(folder)
        self.student.load_state_dict(parts.pop("student"))
        self.average.load_state_dict(parts.pop("average"))
        self.best = parts.pop("best")
        # There is none if the training began on a device that took another precision.
        if loss_scale := _from_bytes(parts.pop("json")["loss_scale"]):
            self.precision.load_state_dict(loss_scale)
        moments = {int(number): tensors for number, tensors in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _as_bytes(data: object) -> Tensor:
    return torch.frombuffer(bytearray(orjson.dumps(data)), dtype=torch.uint8)


def _from_bytes(encoded: Tensor) -> Any:
    return orjson.loads(encoded.numpy().tobytes())


def best_row(log: list[Row]) -> Row:
    """Of equals, the one that has trained longest."""
    return max(reversed(log), key=lambda row: row["validation"])


def write_log(folder: Path, log: list[Row]) -> None:
    write_csv(folder / LOG, list(log[0]), (list(row.values()) for row in log))


def read_log(folder: Path) -> list[Row]:
    rows = csv.DictReader(read_text(folder / LOG).splitlines())
    return [{name: float(cell) for name, cell in row.items()} for row in rows]


def read_checkpoint(folder: Path) -> tuple[dict[str, dict[str, Tensor]], list[Row]]:
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in read_tensors(folder / CHECKPOINT).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = value
    return parts, _from_bytes(parts["json"]["log"])
