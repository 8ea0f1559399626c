"""The training loop, on Lightning Fabric, and its checkpoint.

Clips, augmentations, dropout and the learning rate are functions of the step. So a training that resumes from
its checkpoint ends with the weights that it would have had anyway.
"""

import csv
import gc
import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import orjson
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from synthkit.distributions import stable_hash
from synthkit.errors import SynthkitError
from synthkit.formats.tables import write_csv
from synthkit.learn.batch_augment import batch_transforms
from synthkit.learn.batches import Batch, Item, collate
from synthkit.learn.encoders import (
    collate_embedded,
    embedded_sources,
    fitted_preset,
    fitted_transforms,
    own_rates,
    uses_cache,
)
from synthkit.learn.loaders import endless_batches
from synthkit.learn.losses import LOSSES, losses
from synthkit.learn.optimiser import MuonAdamW
from synthkit.learn.scoring import validation_examples, validation_metric
from synthkit.learn.setup import Hardware, TrainingSetup
from synthkit.models.detector import Detector, Logits
from synthkit.models.frontends import Frontend
from synthkit.models.inference import torch_threads
from synthkit.models.store import read_tensors, write_tensors
from synthkit.recipe.presets import preset
from synthkit.runtime.files import read_text
from synthkit.runtime.output import UNFINISHED
from synthkit.runtime.progress import progress_bar

if TYPE_CHECKING:
    from lightning.fabric import Fabric

CHECKPOINT, LOG = "checkpoint.safetensors", "log.csv"
_PROBE = Path(UNFINISHED, "probe")
Row = dict[str, float]
"""One line of the log, written at a validation."""

_WARM_UP, _TEACHER_RAMP = 0.05, 0.25
"""Shares of the steps."""
_MAX_GRADIENT_NORM = 1.0
_OUR_ERROR = re.compile(r".*^synthkit\.[\w.]+Error: (.*)", re.MULTILINE | re.DOTALL)


def fit(
    setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool, title: str = "Training"
) -> None:
    """Train until the checkpoint in `folder` is the last one. `read_trained` then gives the result."""
    setup, probe = setup.members()
    if probe:
        (folder / _PROBE).mkdir(parents=True, exist_ok=True)
        fit(probe, folder / _PROBE, hardware, progress, f"{title}: the encoder's probe")
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]

    # With several GPUs, each has a process of its own, and this one's generators are not touched.
    own_gpus = [0] if hardware.accelerator == "cuda" and hardware.devices == 1 else []
    with ExitStack() as stack, torch.random.fork_rng(own_gpus):
        # Hold back Fabric's announcements, but not its warnings.
        for logger in map(logging.getLogger, ("lightning.fabric", "lightning.pytorch")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        fabric = Fabric(
            accelerator=hardware.accelerator,
            devices=hardware.devices,
            strategy="ddp_spawn" if hardware.devices > 1 else "auto",
            precision=hardware.precision,
            # The processes are ours to start, also inside a cluster's job.
            plugins=LightningEnvironment(),
        )
        try:
            # Fabric cannot pass a frozen dataclass as an argument.
            fabric.launch(partial(_fit_rank, setup, folder, hardware, title if progress else ""))
        except Exception as error:
            # torch reports an error in another process as the text of its traceback.
            if ours := _OUR_ERROR.match(str(error)):
                raise SynthkitError(ours[1].strip()) from None
            raise


def _fit_rank(setup: TrainingSetup, folder: Path, hardware: Hardware, title: str, fabric: "Fabric") -> None:
    with torch_threads(hardware.threads):
        _Loop(fabric, setup, hardware).run(folder, title if fabric.is_global_zero else "")
    if hardware.devices > 1:
        # Gloo's threads abort the process if they still hold tensors when Python exits. They are joined once
        # nothing refers to their group, and the DDP wrapper does, from within a cycle.
        fabric.barrier()
        gc.collect()
        torch.distributed.destroy_process_group()


class _Student(nn.Module):
    """Takes the features from a function, because Fabric would round a tensor argument to half precision."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Callable[[], Tensor]) -> Logits:
        return self.model.from_features(features())


def _with_features(frontend: Frontend, pool: int, items: list[Item]) -> Batch:
    """On a CPU the workers have time to spare, so they run the front end."""
    batch = collate(items)
    batch["features"] = frontend.extract(batch.pop("audio"), pool)
    return batch


class _Loop:
    """The training on one device."""

    def __init__(self, fabric: "Fabric", setup: TrainingSetup, hardware: Hardware) -> None:
        self.fabric, self.setup, self.hardware, self.settings = fabric, setup, hardware, setup.recipe.train
        chosen = fitted_preset(setup.config, preset(self.settings.model))
        self.seeds = setup.recipe.seed, self.settings.seed
        self.peak_rate = self.settings.learning_rate or chosen.learning_rate
        self.model = setup.new_model().to(fabric.device)
        self.transforms = fitted_transforms(self.model, batch_transforms(setup.batch_steps))
        # `to` packs a copied recurrent layer's weights together again, as cuDNN wants them.
        self.average = deepcopy(self.model).to(fabric.device).eval().requires_grad_(False)
        """The moving average of the model: its teacher, and what is validated."""
        muon = self.model.encoder if (self.settings.optimiser or chosen.optimiser) == "muon" else None
        dtype = torch.bfloat16 if hardware.precision == "bf16-mixed" else torch.float32
        self.student = fabric.setup_module(_Student(self.model).train())
        optimiser = MuonAdamW(
            self.model,
            self.settings.weight_decay,
            muon,
            dtype,
            own_rates(self.model, self.settings, self.peak_rate),
        )
        self.optimiser = cast(Optimizer, fabric.setup_optimizers(optimiser))
        self.edge_weight = setup.edge_weight
        self.last_step = setup.last_step or self.settings.steps
        checked = setup.checked_on if fabric.is_global_zero else None
        self.examples = validation_examples(checked, setup.config) if checked else []
        self.best: dict[str, Tensor] = {}
        self.log: list[Row] = []

    @property
    def step(self) -> int:
        return int(self.log[-1]["step"]) if self.log else 0

    def is_finished(self) -> bool:
        scores = [row["validation"] for row in self.log]
        # Scores of 0 mean that the validate split has nothing to find, so it cannot tell when to stop.
        without_gain = len(scores) - 1 - scores.index(max(scores)) if any(scores) else 0
        return self.step >= self.last_step or without_gain >= (self.settings.patience or math.inf)

    def run(self, folder: Path, title: str) -> None:
        """Without a `title`, no progress is shown."""
        setup, settings, model, leads = self.setup, self.settings, self.model, self.fabric.is_global_zero
        if (folder / CHECKPOINT).exists():
            self.resume(folder)
        on_cpu = self.hardware.accelerator == "cpu"
        sources, workers = setup.sources, self.hardware.workers
        # A pretrained encoder is too large to run in each worker.
        in_workers = on_cpu and not model.config.encoder
        batched = partial(_with_features, model.frontend, model.pool) if in_workers else collate
        if uses_cache(model, settings):
            sources, workers = embedded_sources(sources, model, settings, self.hardware.devices), 0
            batched = partial(collate_embedded, model.config.channels)
        loader = endless_batches(
            sources,
            settings.batch_size,
            self.step,
            workers,
            seed=stable_hash(*self.seeds),
            pin_memory=not on_cpu,
            persistent_workers=False,
            collate_fn=batched,
        )
        batches = iter(loader)
        with progress_bar(title, self.last_step, bool(title), self.step) as advance:
            while not self.is_finished():
                self.log.append(self.train_and_validate(batches, advance))
                if best_row(self.log) is self.log[-1]:
                    weights = self.average.state_dict()
                    self.best = {name: value.cpu().clone() for name, value in weights.items()}
                if leads:
                    self.save(folder)

    def train_and_validate(self, batches: Iterator[Batch], advance: Callable[[float], None]) -> Row:
        fabric, settings, first = self.fabric, self.settings, self.step
        between_checks = settings.check_every or min(max(math.ceil(settings.steps / 8), 50), 1000)
        count = min(between_checks, self.last_step - first)
        total, waited = torch.zeros(len(LOSSES), device=fabric.device), 0.0
        began = ready = time.perf_counter()
        for step, batch in enumerate(islice(batches, count), first):
            waited += time.perf_counter() - ready
            total += self.training_step(step, fabric.to_device(batch))
            advance(1)
            ready = time.perf_counter()
        if not total.isfinite().all():
            raise SynthkitError(f"the loss is not finite by step {first + count}; lower train.learning_rate")
        validation = validation_metric(self.average, self.examples) if self.examples else 0.0
        return {
            "step": first + count,
            "seconds": (self.log[-1]["seconds"] if self.log else 0) + time.perf_counter() - began,
            "validation": fabric.broadcast(validation),
            **{f"{name}_loss": loss / count for name, loss in zip(LOSSES, total.tolist(), strict=True)},
            "learning_rate": self.learning_rate(first + count - 1),
            "clips_per_second": count * settings.batch_size * fabric.world_size / (ready - began),
            "waiting_share": waited / (ready - began),
        }

    def learning_rate(self, step: int) -> float:
        done = (step + 0.5) / self.settings.steps
        return self.peak_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))

    def training_step(self, step: int, batch: Batch) -> Tensor:
        """Take one step, and give its losses."""
        fabric, settings, model = self.fabric, self.settings, self.model
        torch.manual_seed(stable_hash("step", *self.seeds, step, fabric.global_rank))
        teacher = None
        with torch.no_grad():
            features = batch["features"] if "features" in batch else model.extract_features(batch["audio"])
            for transform in (each for each in self.transforms if each.moves_targets):
                features, batch = transform(features, batch)
            if self.setup.has_teacher:
                with fabric.autocast():
                    teacher = self.average.from_features(features)
            for transform in (each for each in self.transforms if not each.moves_targets):
                features, batch = transform(features, batch)
        found = losses(model, self.student(lambda: features), batch, teacher, self.edge_weight)
        strong, weak, scene, consistency, direction = found
        ramp = math.exp(-5 * (1 - min(step / settings.steps / _TEACHER_RAMP, 1)) ** 2)
        scene_weight = settings.scene_weight if model.config.classes else 1.0
        fabric.backward(
            strong + weak + direction + scene_weight * scene + settings.mean_teacher * ramp * consistency
        )
        fabric.clip_gradients(
            self.student, self.optimiser, max_norm=_MAX_GRADIENT_NORM, error_if_nonfinite=False
        )
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate(step) * group.get("factor", 1)
        self.optimiser.step()
        self.optimiser.zero_grad()
        # Early on, the average forgets fast, or the random start would linger in it. torch's AveragedModel has a
        # fixed decay, and would average batch norm's counters too.
        decay = min(settings.averaging, step / (step + 10))
        for average, new in zip(self.average.state_dict().values(), model.state_dict().values(), strict=True):
            if average.is_floating_point():
                average.lerp_(new, 1 - decay)
            else:
                average.copy_(new)
        return found.detach()

    def save(self, folder: Path) -> None:
        """The checkpoint is one safetensors file, which is replaced whole."""
        parts = {"student": self.model.state_dict(), "average": self.average.state_dict(), "best": self.best}
        parts |= {str(number): moments for number, moments in self.optimiser.state_dict()["state"].items()}
        state = orjson.dumps([self.log, self.fabric.strategy.precision.state_dict()])
        parts["json"] = {"state": torch.frombuffer(bytearray(state), dtype=torch.uint8)}
        flat = {f"{part}/{name}": value for part, tensors in parts.items() for name, value in tensors.items()}
        write_tensors(folder / CHECKPOINT, flat)
        write_log(folder, self.log)

    def resume(self, folder: Path) -> None:
        parts, self.log, loss_scale = read_checkpoint(folder)
        self.model.load_state_dict(parts.pop("student"))
        self.average.load_state_dict(parts.pop("average"))
        self.best = parts.pop("best")
        # There is none if the training began on a device that took another precision.
        if loss_scale:
            self.fabric.strategy.precision.load_state_dict(loss_scale)
        moments = {int(number): tensors for number, tensors in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def best_row(log: list[Row]) -> Row:
    """Of equals, the one that has trained longest."""
    return max(reversed(log), key=lambda row: row["validation"])


def write_log(folder: Path, log: list[Row]) -> None:
    write_csv(folder / LOG, list(log[0]), (list(row.values()) for row in log))


def read_log(folder: Path) -> list[Row]:
    rows = csv.DictReader(read_text(folder / LOG).splitlines())
    return [{name: float(cell) for name, cell in row.items()} for row in rows]


def read_checkpoint(folder: Path) -> tuple[dict[str, dict[str, Tensor]], list[Row], dict[str, Any]]:
    """The tensors of each part, the log, and float16's loss scale."""
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in read_tensors(folder / CHECKPOINT).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = value
    log, loss_scale = orjson.loads(parts.pop("json")["state"].numpy().tobytes())
    return parts, log, loss_scale


def read_trained(folder: Path) -> tuple[dict[str, dict[str, Tensor]], list[Row]]:
    """The "best" and the "average" weights of the whole model, and the log. Both include any linear probe."""
    parts, log, _ = read_checkpoint(folder)
    if (folder / _PROBE).exists():
        probe, earlier, _ = read_checkpoint(folder / _PROBE)
        for kind in "best", "average":
            parts[kind] |= {f"probe.{name}": value for name, value in probe[kind].items()}
        log = [row | {"seconds": row["seconds"] + earlier[-1]["seconds"]} for row in log]
    return parts, log
