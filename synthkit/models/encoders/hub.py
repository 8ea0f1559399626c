"""The files of a `transformers` model, from the Hugging Face Hub or from a folder."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from synthkit.banks.manifest import checksum
from synthkit.errors import SynthkitError, shell_command, some_of
from synthkit.models.encoders.backbone import LOCAL_COPY, EncoderSource

PREPROCESSOR = "preprocessor_config.json"
_CONFIGS = "config.json", PREPROCESSOR
_WEIGHTS = (
    ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)
"""In order of preference. The older kind is read as plain tensors, so it cannot run code either."""
_UNUSED = re.compile(r"pooler\.|masked_spec_embed|^decoder\.|num_batches_tracked")
"""Weights that a checkpoint may lack, since no embedding depends on them."""


def _weights(folder: Path) -> list[Path]:
    kinds = (sorted(file for pattern in patterns for file in folder.glob(pattern)) for patterns in _WEIGHTS)
    return next(filter(None, kinds), [])


def _missing(folder: Path) -> list[str]:
    configs = [name for name in _CONFIGS if not (folder / name).is_file()]
    return configs if _weights(folder) else [*configs, _WEIGHTS[0][0]]


def fetch(source: EncoderSource) -> tuple[Path, str | None]:
    """The model's folder, and its commit if it is from the hub. Files are downloaded once."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    name = source.local_copy or source.transformers
    assert name
    if Path(name).is_dir():
        return Path(name), None
    if Path(name).is_absolute() or name.startswith((".", "~")):
        raise SynthkitError(
            f"{name}: no such folder. A saved model also finds it in its own, as {LOCAL_COPY}/"
        )
    # A commit never changes, so a saved model does not wait for the network.
    if re.fullmatch("[0-9a-f]{40}", source.revision or ""):
        cached = try_to_load_from_cache(name, _CONFIGS[0], revision=source.revision)
        if isinstance(cached, str) and not _missing(folder := Path(cached).parent):
            return folder, source.revision
    try:
        for patterns in _WEIGHTS:
            wanted = [*_CONFIGS, *patterns]
            folder = Path(snapshot_download(name, revision=source.revision, allow_patterns=wanted))
            if _weights(folder):
                break
    except Exception as error:  # the client's errors, and those of its HTTP library, share no other base
        revision = ["--revision", source.revision] if source.revision else []
        command = shell_command("hf", "download", name, *revision, "--local-dir", LOCAL_COPY)
        cause = next(iter(str(error).strip().splitlines()), "")
        raise SynthkitError(
            f"{source.title} is not a folder, and cannot be downloaded ({type(error).__name__}: {cause})\n"
            f"Check its name. If this machine has no network, run this on one that has:\n  {command}\n"
            f"To train, put the folder {LOCAL_COPY} beside the recipe, and write `transformers: {LOCAL_COPY}`. "
            "To use a saved model, put it in the model's folder."
        ) from None
    return folder, folder.name


def files_checksum(folder: Path) -> str:
    """Of the weights and the settings, and so the same for a model on the hub and for a copy of it."""
    if missing := _missing(folder):
        raise SynthkitError(
            f"{folder}: lacks {some_of(missing)}, so it is not an audio or image model for transformers"
        )
    sums = [checksum(file) for file in (*map(folder.joinpath, _CONFIGS), *_weights(folder))]
    return f"sha256:{hashlib.sha256(' '.join(sums).encode()).hexdigest()}"


@contextmanager
def _quietly() -> Iterator[None]:
    """Loading reports every weight of a classifier that is left out. Missing weights are checked here instead."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def read_model(folder: Path, title: str) -> Any:
    from transformers import AutoModel

    try:
        with _quietly(), torch.random.fork_rng(devices=[]):
            model, report = AutoModel.from_pretrained(
                folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
    except Exception as error:
        if "trust_remote_code" in str(error):
            cause = "it needs code from its repository, which is never run; load it in a module of your own"
            raise SynthkitError(f"{title}: {cause}") from None
        raise SynthkitError(f"{title}: cannot be loaded from {folder}: {error}") from None
    if missing := sorted(name for name in report["missing_keys"] if not _UNUSED.search(name)):
        raise SynthkitError(f"{title}: its files lack the weights {some_of(missing)}")
    return model
