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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import orjson
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss
from torch.optim import AdamW, Optimizer

from synthkit.distributions import stable_hash
from synthkit.errors import SynthkitError
from synthkit.formats.tables import write_csv
from synthkit.learn.answers import known_targets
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
from synthkit.learn.localization import direction_loss
from synthkit.learn.scoring import validation_examples, validation_metric
from synthkit.learn.setup import Hardware, TrainingSetup, torch_threads
from synthkit.models.detector import Detector, Logits
from synthkit.models.frontends import Frontend
from synthkit.models.store import read_tensors, write_tensors
from synthkit.recipe.training import preset
from synthkit.runtime.files import read_text
from synthkit.runtime.progress import progress_bar

if TYPE_CHECKING:
    from lightning.fabric import Fabric

CHECKPOINT, LOG = "checkpoint.safetensors", "log.csv"
LOSSES = ("strong", "weak", "scene", "consistency", "direction")
Row = dict[str, float]
"""One line of the log, written at a validation."""

_WARM_UP, _TEACHER_RAMP = 0.05, 0.25
"""Shares of the steps."""
_MAX_GRADIENT_NORM = 1.0
_OUR_ERROR = re.compile(r".*^synthkit\.[\w.]+Error: (.*)", re.MULTILINE | re.DOTALL)


def fit(
    setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool, title: str = "Training"
) -> None:
    """Train until the checkpoint in `folder` is the last one."""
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
        found = losses(model, self.student(lambda: features), batch, teacher)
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


def _mean_where(values: Tensor, known: Tensor) -> Tensor:
    """The mean of the rows that are known, and 0 if there are none. The host never waits for the device."""
    return (values * known[..., None]).sum() / (known.sum() * values.shape[-1]).clamp_min(1)


def losses(model: Detector, logits: Logits, batch: Batch, teacher: Logits | None = None) -> Tensor:
    """The unweighted values of `LOSSES`."""
    found = dict.fromkeys(LOSSES, logits.events.new_zeros(()))
    mask = batch["mask"]
    if model.config.classes:
        targets, known = known_targets(batch["targets"], len(model.config.classes))
        frames = binary_cross_entropy_with_logits(logits.events, targets, reduction="none") * known
        found["strong"] = _mean_where(frames, batch["strong_known"])
        tags = model.pooled(logits, mask).clamp(1e-6, 1 - 1e-6)
        weak = batch["weak"][:, : tags.shape[1]]
        clips = -(weak * tags.log() + (1 - weak) * (-tags).log1p())
        found["weak"] = _mean_where(clips, batch["weak_known"] & ~batch["strong_known"].any(dim=1))
        if teacher is not None:
            by_frame = _mean_where((logits.events.sigmoid() - teacher.events.sigmoid()).square(), mask)
            found["consistency"] = by_frame + mse_loss(tags, model.pooled(teacher, mask))
    if model.config.array:
        found["direction"] = direction_loss(logits.directions, batch)
    if model.config.scenes:
        scene = batch["scene"][:, None, None].expand(-1, mask.shape[1], 1)
        entropy = -logits.scenes.log_softmax(dim=2).gather(2, scene.clamp_min(0))
        found["scene"] = _mean_where(entropy, mask & (scene[..., 0] >= 0))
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
        higher_terms = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, higher_terms, matrix, beta=linear)
    return matrix


class MuonAdamW(AdamW):
    """Muon, working in `dtype`, for the matrices of the module `muon`, and AdamW for the rest of the model.

    Muon makes each matrix's momentum nearly orthogonal before the step, so that weak directions learn as fast as
    strong ones. That costs a few matrix products and saves many steps. torch's own takes no convolutions.

    Each of `apart` is a group of weights with no decay, and with a `factor` for its learning rate.
    """

    def __init__(
        self,
        model: nn.Module,
        weight_decay: float,
        muon: nn.Module | None,
        dtype: torch.dtype,
        apart: Sequence[tuple[list[nn.Parameter], float]] = (),
    ) -> None:
        matrices = [each for each in (muon.parameters() if muon else ()) if each.ndim > 1]
        hidden = {each for each in matrices if min(len(each), each[0].numel()) >= _SMALLEST_SIDE}
        taken = hidden.union(*(weights for weights, _ in apart))
        rest = [each for each in model.parameters() if each not in taken]
        groups: list[dict[str, Any]] = [
            {"params": [each for each in model.parameters() if each in hidden]},
            {"params": [each for each in rest if each.ndim > 1]},
            {"params": [each for each in rest if each.ndim <= 1], "weight_decay": 0},
            *({"params": weights, "weight_decay": 0, "factor": factor} for weights, factor in apart),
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
            rate = group["lr"] * _ADAM_RMS * math.sqrt(max(update.shape))
            weights.sub_(update.reshape(weights.shape), alpha=rate)
            weights.grad = None  # so that AdamW passes it over
        super().step(closure)
