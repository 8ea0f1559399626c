"""Where an encoder's frames lie in time, and how they are brought to the frames of the labels."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from synthkit.errors import SettingError
from synthkit.models.encoders.backbone import Backbone, EncoderConfig, Timing

PROBE_SECONDS = 4
_CLICKS = 16
_SCATTER = 0.4
"""In frames. Rounding a click's place to a frame alone gives 0.29."""
_FEW_FRAMES = 32
_SLIDES_IN_A_WINDOW = 4
_SAMPLES_AT_ONCE = 500_000


def noise(samples: int) -> Tensor:
    """Quiet, and the same in every version of NumPy. Shaped (1, samples)."""
    return torch.from_numpy(0.01 * (np.random.default_rng(0).random((1, samples)) - 0.5)).float()


def measure(backbone: Backbone, hop: float | None) -> tuple[Timing, torch.Size]:
    """The timing, and the shape of one window's embeddings. `hop` is in samples, if the user gave it."""
    length = backbone.window or PROBE_SECONDS * backbone.sample_rate
    quiet = backbone(noise(length))[0]
    if not backbone.window and not backbone.timing and len(quiet) < _FEW_FRAMES:
        quiet = backbone(noise(length := 4 * length))[0]
    if len(quiet) == 1:
        if not backbone.window:
            cause = (
                "it gives one vector for any audio, so it needs a sliding window; "
                "give the `window` that it was trained on"
            )
            raise SettingError(("train", "encoder"), cause)
        return Timing(max(round(hop or length / _SLIDES_IN_A_WINDOW), 1), length / 2), quiet.shape
    step = backbone.timing.step if backbone.timing else None
    if not step and not backbone.window:
        step = _step_from_lengths(lambda samples: backbone(noise(samples)).shape[1], length, len(quiet))
    if hop and (abs(hop / step - 1) > 0.01 if step else (len(quiet) - 1) * hop > length):
        seconds = (step or length / len(quiet)) / backbone.sample_rate
        raise SettingError(("train", "encoder", "hop"), f"the encoder's own frames are {seconds:.3g} s apart")
    return backbone.timing or _timing_from_clicks(backbone, len(quiet), length, step or hop), quiet.shape


def _step_from_lengths(count: Callable[[int], int], length: int, frames: int) -> float:
    """From two lengths of audio at which the count of frames has just risen."""
    rises, reach = [], 4 * length // frames
    for start in length, 3 * length // 2:
        rise = start + bisect_left(range(start, start + reach), count(start) + 1, key=count)
        rises.append((rise, count(rise)))
    (early, fewer), (late, more) = rises
    if more <= fewer:
        raise SettingError(
            ("train", "encoder"),
            f"it gives {frames} frames for audio of any length. It must return (batch, frames, width), in that "
            "order; if it takes only one length, give that as `window`",
        )
    return (late - early) / (more - fewer)


def _timing_from_clicks(backbone: Backbone, frames: int, length: int, step: float | None) -> Timing:
    """A click changes the frames around it most. If the clicks disagree, the frames are centred in the window."""
    known = step is not None
    step, numbers = step or length / frames, np.arange(_CLICKS)
    # They spread over the middle half of the audio, and evenly over the places within a frame.
    cells = np.floor((0.25 + 0.5 * (numbers + 0.5) / _CLICKS) * length / step)
    places = ((cells + (numbers * 7 % _CLICKS + 0.5) / _CLICKS) * step).astype(int).clip(0, length - 1)

    def clicked(place: int) -> Tensor:
        audio = noise(length)
        audio[0, place] = 0.9
        embeddings: Tensor = backbone(audio)[0]
        return embeddings

    # An encoder may normalise its whole input, so each click is compared with one at either end, and not with none.
    ends, centres = (
        torch.stack([clicked(length // 50), clicked(length - 1 - length // 50)]),
        np.empty(_CLICKS),
    )
    for number, place in enumerate(places):
        change = (clicked(place) - ends).norm(dim=2).amin(0).numpy()
        weights = np.maximum(change - (change.min() + change.max()) / 2, 0) + 1e-30
        centres[number] = np.average(np.arange(frames), weights=weights)
    (slope, intercept), covariance = np.polyfit(places, centres, 1, cov=True)
    scatter, doubt = np.std(centres - slope * places - intercept), math.sqrt(covariance[0, 0])
    if scatter > max(_SCATTER, 0.03 * frames) or not 0.8 < slope * step < (1.25 if known else math.inf):
        return Timing(step, (length - (frames - 1) * step) / 2)
    # Padding, or the lack of it, makes the count of frames a poor guide to their step.
    if not known and abs(slope - 1 / step) > (1 if length % frames else 4) * doubt:
        step = min(round(1 / slope, 1), length / (frames - 1))
    first = np.median(places - centres * step)
    # Rounded, so that another CPU finds the same.
    return Timing(step, round(first / step * _CLICKS) * step / _CLICKS)


def embed_on_grid(backbone: Backbone, config: EncoderConfig, audio: Tensor, hop: int) -> Tensor:
    """From (batch, samples) to (batch, samples // hop, width), where frame k is centred on (k + 0.5) hops."""
    step, window, samples = config.step, backbone.window, audio.shape[1]
    # Silence is put in front, if the first frame would otherwise lie far from the start.
    lead = round(config.first - step / 2) if config.frames == 1 or config.first > step else 0
    if window and config.frames:
        kept = max(min(config.frames, int(window / step + 1e-6)), 1)
        advance = round(kept * step)
        starts = torch.arange((samples - (hop + 1) // 2) // advance + 1, device=audio.device) * advance
        padded = functional.pad(audio, (lead, window + abs(lead)))
        together = max(_SAMPLES_AT_ONCE // window, 1)
        parts = []
        for some in [starts] if torch.onnx.is_in_onnx_export() else starts.split(together):
            windows = padded[:, some[:, None] + torch.arange(window, device=audio.device)]
            found = backbone(windows.reshape(-1, window))[:, :kept]
            parts.append(found.reshape(audio.shape[0], -1, config.width))
        frames = torch.cat(parts, dim=1)
    else:
        missing = math.ceil(2 * (config.first + step)) - 2 * lead - int(samples)
        frames = backbone(functional.pad(audio, (lead, lead + max(missing, 0))))
    centres = torch.arange(samples // hop, device=audio.device) * (hop / step)
    return frames_at(frames, centres + (hop / 2 + lead - config.first) / step, max(hop / step, 1))


def frames_at(frames: Tensor, centres: Tensor, span: float) -> Tensor:
    """The mean over `span` frames around each centre. With a span of 1, that is linear interpolation."""
    last = torch.arange(frames.shape[1], device=frames.device).float()[-1]
    low = torch.minimum(centres.clamp_min(0), last)[:, None] - (span - 1) / 2
    taps = low.floor() + torch.arange(math.ceil(span) + 1, device=frames.device)
    weights = (torch.minimum(taps + 1, low + span) - torch.maximum(taps, low)).clamp_min(0) / span
    return (frames[:, torch.minimum(taps.clamp_min(0), last).long()] * weights[..., None]).sum(2)
