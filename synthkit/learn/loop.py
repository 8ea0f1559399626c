"""The training loop, on Lightning Fabric.

Muon makes each matrix's momentum nearly orthogonal before the step, so that weak directions learn as fast as
strong ones. That costs a few matrix products and saves many steps. torch's own takes no convolutions.

Clips, augmentations, dropout and the learning rate are functions of the step. So a training that resumes from
its checkpoint ends with the weights that it would have had anyway.
"""

import csv
import gc
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
import torch
from torch import Tensor, nn
from torch.nn import functional

from synthkit.distributions import stable_hash
from synthkit.errors import SynthkitError
from synthkit.formats.tables import write_csv
from synthkit.learn.batch_augment import batch_transforms
from synthkit.learn.batches import Batch, Item, collate
from synthkit.learn.held_out import VALIDATE
from synthkit.learn.loaders import endless_batches
from synthkit.learn.scoring import Predictions, validation_metric, watched_examples
from synthkit.learn.setup import Hardware, TrainingSetup, quiet_lightning, torch_threads
from synthkit.models.detector import Detector, Logits
from synthkit.models.frontends import LogMel
from synthkit.models.store import read_tensors, write_tensors
from synthkit.recipe.training import preset
from synthkit.runtime.files import read_text
from synthkit.runtime.progress import progress_bar

if TYPE_CHECKING:
    from lightning.fabric import Fabric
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


LOSSES = ("strong", "weak", "scene", "consistency")


def _mean_where(values: Tensor, known: Tensor) -> Tensor:
    """The mean of the rows that are known, and 0 if there are none. The host never waits for the device."""
    return (values * known[..., None]).sum() / (known.sum() * values.shape[-1]).clamp_min(1)


def losses(model: Detector, logits: Logits, batch: Batch, teacher: Logits | None = None) -> Tensor:
    """The unweighted values of `LOSSES`."""
    found = dict.fromkeys(LOSSES, logits.events.new_zeros(()))
    mask = batch["mask"]
    if model.config.classes:
        frames = functional.binary_cross_entropy_with_logits(
            logits.events, batch["targets"], reduction="none"
        )
        found["strong"] = _mean_where(frames, batch["strong_known"])
        tags = model.pooled(logits, mask).clamp(1e-6, 1 - 1e-6)
        clips = -(batch["weak"] * tags.log() + (1 - batch["weak"]) * (-tags).log1p())
        found["weak"] = _mean_where(clips, batch["weak_known"] & ~batch["strong_known"].any(dim=1))
        if teacher is not None:
            by_frame = _mean_where((logits.events.sigmoid() - teacher.events.sigmoid()).square(), mask)
            found["consistency"] = by_frame + functional.mse_loss(tags, model.pooled(teacher, mask))
    if model.config.scenes:
        scene = batch["scene"][:, None, None].expand(-1, mask.shape[1], 1)
        surprise = -logits.scenes.log_softmax(dim=2).gather(2, scene.clamp_min(0))
        found["scene"] = _mean_where(surprise, mask & (scene[..., 0] >= 0))
    return torch.stack(list(found.values()))


_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.7750, 2.0315
"""Five rounds of this odd polynomial bring singular values from above 0.002 to between about 0.7 and 1.2."""
_SMALLEST_SIDE = 32
_ADAM_RMS = 0.2
"""The usual size of AdamW's update (Liu et al., 2025). Matching it lets one learning rate serve both."""


def orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix


class Optimiser(torch.optim.AdamW):
    """`muon` is the module whose matrices Muon steps, working in `dtype`."""

    def __init__(
        self,
        model: nn.Module,
        weight_decay: float,
        muon: nn.Module | None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        hidden = {
            each
            for each in (muon.parameters() if muon else ())
            if each.ndim > 1 and min(len(each), each[0].numel()) >= _SMALLEST_SIDE
        }
        rest = [each for each in model.parameters() if each not in hidden]
        groups: list[dict[str, Any]] = [
            {"params": [each for each in model.parameters() if each in hidden]},
            {"params": [each for each in rest if each.ndim > 1]},
            {"params": [each for each in rest if each.ndim <= 1], "weight_decay": 0},
        ]
        super().__init__(groups, betas=(0.9, 0.99), weight_decay=weight_decay, foreach=True)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weights in (each for each in group["params"] if each.grad is not None):
            state = self.state[weights]
            if not state:  # AdamW expects a count in any state that it loads.
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weights))
            ahead = weights.grad.lerp(state["momentum"].lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM)
            update = orthogonalised(ahead.flatten(1).to(self.dtype))
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(
                update.reshape(weights.shape), alpha=group["lr"] * _ADAM_RMS * math.sqrt(max(update.shape))
            )
            weights.grad = None  # so that AdamW passes it over
        super().step(closure)


_WARM_UP, _TEACHER_RAMP = 0.05, 0.25
"""Shares of the steps."""
_LONGEST_GRADIENT = 1.0
_OUR_ERROR = re.compile(r".*^synthkit\.[\w.]+Error: (.*)", re.MULTILINE | re.DOTALL)


class _Unrounded:
    """Hides log-mels from Fabric, which would round any tensor that it saw to half precision."""

    def __init__(self, levels: Tensor) -> None:
        self.levels = levels


class _Student(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, heard: _Unrounded) -> Logits:
        return self.model.from_log_mel(heard.levels)


def fit(setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool) -> None:
    """Train until the checkpoint in `folder` is the last one."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]

    with quiet_lightning(), _errors_of_other_processes(), torch.random.fork_rng(hardware.gpus):
        fabric = Fabric(
            accelerator=hardware.accelerator,
            devices=hardware.devices,
            strategy="ddp_spawn" if hardware.devices > 1 else "auto",
            precision=hardware.precision,
            # The processes are ours to start, also inside a cluster's job.
            plugins=LightningEnvironment(),
        )
        fabric.launch(
            partial(_fit_and_leave, setup=setup, folder=folder, hardware=hardware, progress=progress)
        )


@contextmanager
def _errors_of_other_processes() -> Iterator[None]:
    """torch reports an error in a worker as the text of its traceback."""
    try:
        yield
    except Exception as error:
        if ours := _OUR_ERROR.match(str(error)):
            raise SynthkitError(ours[1].strip()) from None
        raise


def _fit_and_leave(
    fabric: "Fabric", setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool
) -> None:
    _fit_on_device(fabric, setup, folder, hardware, progress)
    if hardware.devices > 1:
        # Gloo's threads abort the process if they still hold tensors when Python exits. They are joined once
        # nothing refers to their group, and the DDP wrapper does, from within a cycle.
        fabric.barrier()
        gc.collect()
        torch.distributed.destroy_process_group()


def _with_levels(log_mel: LogMel, pool: int, items: list[Item]) -> Batch:
    """On a CPU the workers have time to spare, so they turn the audio into log-mels."""
    batch = collate(items)
    batch["levels"] = log_mel(batch.pop("audio"), pool)
    return batch


def _fit_on_device(
    fabric: "Fabric", setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool
) -> None:
    settings, leads = setup.recipe.train, fabric.is_global_zero
    stepper = _Stepper(fabric, setup, hardware)
    state = stepper.state
    state.resume(folder)
    watched = watched_examples(setup.held_out[VALIDATE], setup.config) if leads else []
    model, on_cpu = state.student, hardware.accelerator == "cpu"
    loader = endless_batches(
        setup.sources,
        settings.batch_size,
        state.step,
        hardware.workers,
        seed=stable_hash(setup.recipe.seed, settings.seed),
        pin_memory=not on_cpu,
        persistent_workers=False,
        collate_fn=partial(_with_levels, model.log_mel, model.pool) if on_cpu else collate,
    )
    batches = iter(loader)
    with (
        torch_threads(hardware.threads),
        progress_bar("Training", settings.steps, progress and leads) as advance,
    ):
        advance(state.step)
        while state.step < settings.steps and state.checks_without_gain < (settings.patience or math.inf):
            first, count = state.step, min(settings.steps_per_check, settings.steps - state.step)
            total, waited = torch.zeros(len(LOSSES), device=fabric.device), 0.0
            began = ready = time.perf_counter()
            for step, batch in enumerate(islice(batches, count), first):
                waited += time.perf_counter() - ready
                total += stepper.training_step(step, fabric.to_device(batch))
                advance(1)
                ready = time.perf_counter()
            if not total.isfinite().all():
                raise SynthkitError(
                    f"the loss is no longer finite by step {first + count}; lower train.learning_rate"
                )
            validation = (
                validation_metric(state.average, Predictions.of(state.average, watched)) if leads else 0.0
            )
            state.record(
                {
                    "step": first + count,
                    "seconds": (state.log[-1]["seconds"] if state.log else 0) + time.perf_counter() - began,
                    "validation": fabric.broadcast(validation),
                    **{
                        f"{name}_loss": loss / count
                        for name, loss in zip(LOSSES, total.tolist(), strict=True)
                    },
                    "learning_rate": stepper.learning_rate(first + count - 1),
                    "clips_per_second": count * settings.batch_size * fabric.world_size / (ready - began),
                    "waiting_share": waited / (ready - began),
                }
            )
            if leads:
                state.save(folder)


class _Stepper:
    def __init__(self, fabric: "Fabric", setup: TrainingSetup, hardware: Hardware) -> None:
        self.fabric, self.setup, self.settings = fabric, setup, setup.recipe.train
        chosen = preset(self.settings.model)
        self.peak_rate = self.settings.learning_rate or chosen.learning_rate
        self.transforms = batch_transforms(setup.batch_steps)
        model = setup.new_model().to(fabric.device)
        optimiser = Optimiser(
            model,
            self.settings.weight_decay,
            model.encoder if (self.settings.optimiser or chosen.optimiser) == "muon" else None,
            torch.bfloat16 if hardware.precision == "bf16-mixed" else torch.float32,
        )
        self.state = State(model, optimiser, fabric.strategy.precision)
        self.student = fabric.setup_module(_Student(model).train())
        self.optimiser = fabric.setup_optimizers(optimiser)

    def learning_rate(self, step: int) -> float:
        done = (step + 0.5) / self.settings.steps
        return self.peak_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))

    def training_step(self, step: int, batch: Batch) -> Tensor:
        """Take one step, and give its losses."""
        fabric, settings, model = self.fabric, self.settings, self.state.student
        torch.manual_seed(
            stable_hash("step", self.setup.recipe.seed, settings.seed, step, fabric.global_rank)
        )
        teacher = None
        with torch.no_grad():
            levels = batch["levels"] if "levels" in batch else model.extract_features(batch["audio"])
            for transform in (each for each in self.transforms if each.moves_targets):
                levels, batch = transform(levels, batch)
            if self.setup.has_teacher:
                with fabric.autocast():
                    teacher = self.state.average.from_log_mel(levels)
            for transform in (each for each in self.transforms if not each.moves_targets):
                levels, batch = transform(levels, batch)
        found = losses(model, self.student(_Unrounded(levels)), batch, teacher)
        strong, weak, scene, consistency = found
        ramp = math.exp(-5 * (1 - min(step / settings.steps / _TEACHER_RAMP, 1)) ** 2)
        scene_weight = settings.scene_weight if model.config.classes else 1.0
        fabric.backward(strong + weak + scene_weight * scene + settings.mean_teacher * ramp * consistency)
        assert isinstance(self.optimiser, torch.optim.Optimizer)
        fabric.clip_gradients(
            self.student, self.optimiser, max_norm=_LONGEST_GRADIENT, error_if_nonfinite=False
        )
        for group in self.state.optimiser.param_groups:
            group["lr"] = self.learning_rate(step)
        self.optimiser.step()
        self.optimiser.zero_grad()
        # Early on, the average forgets fast, or the random start would linger in it.
        self.state.update_average(min(settings.averaging, step / (step + 10)))
        return found.detach()
