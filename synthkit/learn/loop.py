"""The training loop, on Lightning Fabric.

Clips, augmentations, dropout and the learning rate are functions of the step. So a training that resumes from
its checkpoint ends with the weights that it would have had anyway.
"""

import gc
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from torch import Tensor, nn

from synthkit.distributions import stable_hash
from synthkit.errors import SynthkitError
from synthkit.learn.batch_augment import batch_transforms
from synthkit.learn.batches import Batch, Item, collate
from synthkit.learn.checkpoint import State
from synthkit.learn.course import Course
from synthkit.learn.detector import Detector, Logits
from synthkit.learn.devices import Hardware, quiet_lightning, torch_threads
from synthkit.learn.endless import endless_batches
from synthkit.learn.features import LogMel
from synthkit.learn.held_out import VALIDATE
from synthkit.learn.losses import LOSSES, losses
from synthkit.learn.optimiser import Optimiser
from synthkit.learn.scoring import Heard, merit, watched_examples
from synthkit.progress import progress_bar
from synthkit.recipe.models import preset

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


def fit(course: Course, folder: Path, hardware: Hardware, progress: bool) -> None:
    """Train until the checkpoint in `folder` is the last one."""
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
            partial(_fit_and_leave, course=course, folder=folder, hardware=hardware, progress=progress)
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


def _fit_and_leave(fabric: Fabric, course: Course, folder: Path, hardware: Hardware, progress: bool) -> None:
    _fit_on_device(fabric, course, folder, hardware, progress)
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


def _fit_on_device(fabric: Fabric, course: Course, folder: Path, hardware: Hardware, progress: bool) -> None:
    settings, leads = course.recipe.train, fabric.is_global_zero
    lessons = _Lessons(fabric, course, hardware)
    state = lessons.state
    state.resume(folder)
    watched = watched_examples(course.held_out[VALIDATE], course.design) if leads else []
    model, on_cpu = state.student, hardware.accelerator == "cpu"
    loader = endless_batches(
        course.sources,
        settings.batch_size,
        state.step,
        hardware.workers,
        seed=stable_hash(course.recipe.seed, settings.seed),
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
                total += lessons.teach(step, fabric.to_device(batch))
                advance(1)
                ready = time.perf_counter()
            if not total.isfinite().all():
                raise SynthkitError(
                    f"the loss is no longer finite by step {first + count}; lower train.learning_rate"
                )
            validation = merit(state.average, Heard.of(state.average, watched)) if leads else 0.0
            state.record(
                {
                    "step": first + count,
                    "seconds": (state.log[-1]["seconds"] if state.log else 0) + time.perf_counter() - began,
                    "validation": fabric.broadcast(validation),
                    **{
                        f"{name}_loss": loss / count
                        for name, loss in zip(LOSSES, total.tolist(), strict=True)
                    },
                    "learning_rate": lessons.learning_rate(first + count - 1),
                    "clips_per_second": count * settings.batch_size * fabric.world_size / (ready - began),
                    "waiting_share": waited / (ready - began),
                }
            )
            if leads:
                state.save(folder)


class _Lessons:
    def __init__(self, fabric: Fabric, course: Course, hardware: Hardware) -> None:
        self.fabric, self.course, self.settings = fabric, course, course.recipe.train
        chosen = preset(self.settings.model)
        self.peak_rate = self.settings.learning_rate or chosen.learning_rate
        self.transforms = batch_transforms(course.batch_steps)
        model = course.new_model().to(fabric.device)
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

    def teach(self, step: int, batch: Batch) -> Tensor:
        """Take one step, and give its losses."""
        fabric, settings, model = self.fabric, self.settings, self.state.student
        torch.manual_seed(
            stable_hash("step", self.course.recipe.seed, settings.seed, step, fabric.global_rank)
        )
        teacher = None
        with torch.no_grad():
            levels = batch["levels"] if "levels" in batch else model.listen(batch["audio"])
            for transform in (each for each in self.transforms if each.moves_targets):
                levels, batch = transform(levels, batch)
            if self.course.has_teacher:
                with fabric.autocast():
                    teacher = self.state.average.from_log_mel(levels)
            for transform in (each for each in self.transforms if not each.moves_targets):
                levels, batch = transform(levels, batch)
        found = losses(model, self.student(_Unrounded(levels)), batch, teacher)
        strong, weak, scene, consistency = found
        ramp = math.exp(-5 * (1 - min(step / settings.steps / _TEACHER_RAMP, 1)) ** 2)
        scene_weight = settings.scene_weight if model.design.classes else 1.0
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
