"""Calling a transform on what the user already holds: an array or a tensor, with events or frame targets."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from synthkit.augment import frames
from synthkit.augment.event_forms import read_events
from synthkit.clip import Audio, Clip, NotFiniteError, events_within
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds
from synthkit.spatial import MicrophoneArray, checked_array

if TYPE_CHECKING:
    from synthkit.augment.chain import Chain, Context

MOST_CHANNELS = 64
"""More rows than this are a batch, or samples that come before their channels."""
BLANK = Clip(np.zeros(1, np.float32), 1, ())
"""`BLANK.changed(...)` makes a clip from parts that have been checked already."""


def as_numpy(value: Any, what: str) -> NDArray[Any]:
    """An array, a list or a tensor as an array, which shares its memory if it can."""
    if type(value) is np.ndarray:
        return value
    if not ((torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor)):
        if isinstance(value, np.ndarray | list):
            return np.asarray(value)
        raise SynthkitError(f"{what} must be a NumPy array or a tensor, not {type(value).__name__}")
    if value.requires_grad:
        raise SynthkitError(f"a transform cannot pass gradients; detach the {what}")
    value = value if value.is_cpu else value.cpu()
    array: NDArray[Any] = (value.float() if value.dtype is torch.bfloat16 else value).numpy()
    return array


def like(given: Any, array: NDArray[Any]) -> Any:
    """As a tensor of the same type and device, if `given` is one."""
    if isinstance(given, np.ndarray | list):
        return array
    tensor = sys.modules["torch"].from_numpy(array)
    return tensor if given.is_cpu and given.dtype is tensor.dtype else tensor.to(given.device, given.dtype)


def checked_rate(sample_rate: Any) -> int:
    if type(sample_rate) is int and sample_rate > 0:
        return sample_rate
    rate = sample_rate.item() if getattr(sample_rate, "shape", None) == () else sample_rate
    if type(rate) not in (int, float) or not 0 < rate < math.inf or rate % 1:
        raise SynthkitError(f"give `sample_rate=`, a whole number of hertz above 0, not {sample_rate!r:.60}")
    return int(rate)


def finite(audio: Audio) -> Audio:
    if not peak(audio) < math.inf:
        raise NotFiniteError("the audio holds NaN or infinite samples")
    return audio


def _audio(array: NDArray[Any]) -> Audio:
    if array.dtype.kind != "f":
        raise SynthkitError(f"samples must be floating point with full scale at 1, not {array.dtype}")
    audio = array[None] if array.ndim == 1 else array
    if audio.ndim != 2 or not 0 < len(audio) <= min(audio.shape[1], MOST_CHANNELS):
        raise SynthkitError(
            f"samples must be shaped (samples,) or (channels, samples), not {array.shape}. Transpose audio "
            "whose channels come last, and give a batch to `synthkit.learn.WaveformAugment`"
        )
    return finite(np.ascontiguousarray(audio, np.float32))


def augmented_arrays(
    chain: "Chain",
    samples: Any,
    sample_rate: Any,
    rng: np.random.Generator,
    context: "Context",
    events: Any,
    targets: Any,
    hop: Seconds | None,
    classes: Sequence[str] | None,
    microphones: MicrophoneArray | None = None,
) -> Any:
    """See `Transform.__call__`."""
    array, rate = as_numpy(samples, "samples"), checked_rate(sample_rate)
    audio = _audio(array)
    duration, steps = audio.shape[1] / rate, chain.plan(rng, context)
    if targets is not None:
        if events is not None:
            raise SynthkitError("give `events` or `targets`, not both")
        if (given := as_numpy(targets, "targets")).ndim != 2:
            raise SynthkitError(
                f"targets must be shaped (frames, classes), not {given.shape}. Labels of the whole clip need "
                "not be given; the frames of one class are shaped (frames, 1)"
            )
        classes = None if classes is None else list(classes)
        hop = frames.checked_hop(given.shape, duration, hop, None if classes is None else len(classes))
        divided = frames.sound_parts if chain.follows_sounds else frames.whole_parts
        parts, sources = divided(frames.checked_matrices(given[None]), hop, duration)
        labels = frames.events_of(parts.tolist())
    elif hop is not None or classes is not None:
        raise SynthkitError("`hop` and `classes` can only be given together with `targets`")
    elif events is not None:
        labels, restore = read_events(events)
        for event in labels:
            if event.offset > duration:
                labels = events_within(labels, duration)
                break
        if len(audio) > 1 and microphones is None and any(event.direction for event in labels):
            chain.refuse_for("foa")  # what damages ambisonics damages every array
    else:
        labels = []

    before = BLANK.changed(audio=audio, sample_rate=rate, events=labels)
    if microphones is not None:
        before = before.changed(array=checked_array(microphones, len(audio)))
    after = chain.replay_to_length(before, steps, context) if steps else before
    result = after.audio[0] if array.ndim == 1 else after.audio
    samples = like(samples, array if after.audio is audio else result.astype(array.dtype, copy=False))
    if events is not None:
        return samples, restore(after.events)
    if targets is None or hop is None:
        return samples
    if frames.are_unchanged(before, after):
        return samples, given if isinstance(targets, list) else targets
    parts = np.array(frames.rows_of(after.events, 0, classes), frames.PART)
    count = frames.frames_after(len(given), hop, duration, new_duration := after.audio.shape[1] / rate)
    moved = frames.targets_of(parts, sources, 1, count, hop, new_duration)
    return samples, like(targets, frames.in_type(moved, given.dtype)[0])
