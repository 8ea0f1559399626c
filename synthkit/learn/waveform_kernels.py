"""The audio of each transform for a whole batch, in PyTorch, so that it runs on any device.

Batches are float32, and shaped (batch, channels, samples). Filters, noises and rooms are designed by the transforms
themselves. No value is read back from the device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from synthkit import augment
from synthkit.augment.chain import NO_CONTEXT
from synthkit.augment.filters import Filter
from synthkit.augment.rotation import Turning
from synthkit.augment.timeline import shift_pieces
from synthkit.clip import Audio, to_gain, to_samples
from synthkit.dsp.biquads import Sections, ringing
from synthkit.dsp.jit import kernel
from synthkit.plan import Drawn
from synthkit.spatial import MicrophoneArray

_LONGEST_RINGING = 4
"""Seconds."""
_PHASE_BITS, _FRACTION_BITS = 10, 32
_REACH, _KAISER_BETA, _CUTOFF = 24, 6.76, 0.905
"""A resampling filter that is flat to about 80% of the lower Nyquist frequency, and 70 dB down from that on."""


class Draws:
    """What one step drew for each item that it changes, in rising order.

    `originals` is the batch before any step, from which partners are taken.
    """

    def __init__(
        self, items: Mapping[int, Drawn], sample_rate: int, originals: Tensor, array: MicrophoneArray | None
    ) -> None:
        self.items, self.sample_rate, self.originals, self.array = items, sample_rate, originals, array

    def column(self, key: str, otherwise: float) -> list[Any]:
        """One value for each item of the batch."""
        values = [otherwise] * self.originals.shape[0]
        for item, drawn in self.items.items():
            values[item] = drawn.get(key, otherwise)
        return values

    @cached_property
    def shifts(self) -> NDArray[np.int64]:
        """In samples."""
        return np.array([to_samples(seconds, self.sample_rate) for seconds in self.column("seconds", 0)])

    @cached_property
    def partners(self) -> NDArray[np.int64]:
        """-1 for an item that is not mixed."""
        return np.array(self.column("partner", -1))

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        return np.array(self.column("weight", 1.0), np.float64)


def tensor_on(values: ArrayLike, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values as a tensor on the device of `tensor`."""
    # Only a copy to CUDA may be left to finish by itself. On Apple's MPS it would read freed memory.
    return torch.as_tensor(np.asarray(values)).to(dtype).to(tensor.device, non_blocking=tensor.is_cuda)


@singledispatch
def process(step: augment.Transform, audio: Tensor, draws: Draws) -> Tensor:
    """The batch after a step, at the same length."""
    raise NotImplementedError


def is_plain_memory(audio: Tensor) -> bool:
    """Whether compiled loops can work on it. On a CPU they are faster than PyTorch."""
    return audio.is_cpu and not audio.requires_grad


def has_kernel(step: augment.Transform) -> bool:
    return process.dispatch(type(step)) is not process.dispatch(object)


def _on_items(audio: Tensor, draws: Draws, change: Callable[[Tensor], Tensor]) -> Tensor:
    if len(draws.items) == len(audio):
        return change(audio).contiguous()
    items = tensor_on(list(draws.items), audio, torch.int64)
    return audio.index_copy(0, items, change(audio.index_select(0, items)))


@process.register
def _gain(step: augment.Gain, audio: Tensor, draws: Draws) -> Tensor:
    gains = np.array([to_gain(db) for db in draws.column("db", 0)], np.float32)
    return audio * tensor_on(gains[:, None, None], audio)


@process.register
def _turn(step: Turning, audio: Tensor, draws: Draws) -> Tensor:
    assert draws.array
    matrices = tensor_on([step.turn(draws.array, drawn)[1] for drawn in draws.items.values()], audio)
    return _on_items(audio, draws, matrices.matmul)


@process.register
def _shift(step: augment.Shift, audio: Tensor, draws: Draws) -> Tensor:
    """One concatenation of the pieces of all rows, and of the silence around them."""
    if is_plain_memory(audio):
        return torch.from_numpy(_shifted(audio.contiguous().numpy(), draws.shifts, step.wrap))
    _, channels, samples = audio.shape
    moves = [shift_pieces(shift, samples, step.wrap)[1] for shift in draws.shifts.repeat(channels).tolist()]
    cuts = [start or end for start, end, _ in moves]
    parts = list(audio.reshape(-1).split_with_sizes([size for cut in cuts for size in (cut, samples - cut)]))
    parts[::2], parts[1::2] = parts[1::2], parts[::2]
    if not step.wrap:
        silence = audio.new_zeros(samples)
        for row, (start, _, to) in enumerate(moves):
            parts[2 * row + (start > 0)] = silence[: start + to]
    return torch.cat(parts).view(audio.shape)


@kernel
def _shifted(audio: Audio, shifts: NDArray[np.int64], wrap: bool) -> Audio:
    out = np.empty(audio.shape, np.float32) if wrap else np.zeros(audio.shape, np.float32)
    for item in range(len(audio)):
        for start, end, to in shift_pieces(shifts[item], audio.shape[2], wrap):
            for channel in range(audio.shape[1]):
                old, new = audio[item, channel, start:end], out[item, channel, to:]
                for at in range(len(old)):
                    new[at] = old[at]
    return out


@process.register
def _mix(step: augment.Mixup | augment.BlockMix, audio: Tensor, draws: Draws) -> Tensor:
    own = draws.weights.astype(np.float32)
    added = 1 - own if isinstance(step, augment.Mixup) else (draws.partners >= 0).astype(np.float32)
    if is_plain_memory(audio):
        batches = audio.contiguous().numpy(), draws.originals.contiguous().numpy()
        return torch.from_numpy(_mixed(*batches, draws.partners, own, added))
    partners = draws.originals.index_select(0, tensor_on(draws.partners.clip(0), audio, torch.int64))
    weights = tensor_on(np.stack([own, added])[..., None, None], audio)
    return partners.mul_(weights[1]).addcmul_(audio, weights[0])


@kernel
def _mixed(audio: Audio, originals: Audio, partners: NDArray[np.int64], own: Audio, added: Audio) -> Audio:
    out = np.empty(audio.shape, np.float32)
    for item in range(len(audio)):
        first, new, weight, rest = audio[item].ravel(), out[item].ravel(), own[item], added[item]
        second = originals[partners[item]].ravel() if partners[item] >= 0 else first
        for at in range(len(new)):
            new[at] = weight * first[at] + rest * second[at]
    return out


def _fft_size(samples: int, tail: int) -> int:
    """Even, and one of few, since a GPU keeps a plan for each size."""
    from scipy.fft import next_fast_len

    return 2 * int(next_fast_len((samples + (1 << max(tail, 1).bit_length()) + 1) // 2, real=True))


def _zero_phase_gains(cascades: Sequence[Sections], size: int, like: Tensor) -> Tensor:
    """Each cascade's factor at each bin, when it is run both ways."""
    sections = np.tile([1.0, 0, 0, 1, 0, 0], (max(map(len, cascades)), len(cascades), 1))
    for item, cascade in enumerate(cascades):
        sections[: len(cascade), item] = cascade
    # Values at 0 Hz and at Nyquist are small differences of the coefficients, so they are taken in float64.
    terms = sections.reshape(len(sections), -1, 2, 3) @ np.array([[1, 1, 2], [1, -1, 0], [1, 1, -2]])
    rising = torch.linspace(0, math.pi / 2, size // 2 + 1, device=like.device).sin()
    falling = rising.flip(0)
    low, high, between = falling.square(), rising.square(), falling * rising
    gains = like.new_ones(len(cascades), len(rising))
    for section in tensor_on(terms, like):
        at_zero, at_nyquist, odd = section[..., None].unbind(2)
        powers = (at_zero * low - at_nyquist * high).square() + (odd * between).square()
        gains *= powers[:, 0] / powers[:, 1]
    return gains


@process.register
def _filter(step: Filter, audio: Tensor, draws: Draws) -> Tensor:
    designs, samples = (
        [step.branches(drawn, draws.sample_rate) for drawn in draws.items.values()],
        audio.shape[2],
    )
    tail = ringing(np.concatenate([cascade for design in designs for cascade in design]))
    size = _fft_size(samples, min(tail, _LONGEST_RINGING * draws.sample_rate))
    gains = torch.stack(
        [_zero_phase_gains(branch, size, audio) for branch in zip(*designs, strict=True)]
    ).sum(0)

    def filtered(items: Tensor) -> Tensor:
        result: Tensor = torch.fft.irfft(torch.fft.rfft(items, size) * gains[:, None], size)
        return result[..., :samples]

    return _on_items(audio, draws, filtered)


def _convolved(audio: Tensor, draws: Draws, responses: Sequence[Audio], delay: int = 0) -> Tensor:
    samples = audio.shape[2]
    taps = min(max(response.shape[1] for response in responses), samples + delay)
    stacked = np.zeros((len(responses), max(map(len, responses)), taps), np.float32)
    for row, response in zip(stacked, responses, strict=True):
        row[:, : response.shape[1]] = response[:, :taps]
    size = _fft_size(samples, taps)

    def convolved(items: Tensor) -> Tensor:
        spectra = torch.fft.rfft(items, size) * torch.fft.rfft(tensor_on(stacked, audio), size)
        result: Tensor = torch.fft.irfft(spectra, size)
        return result[..., delay : delay + samples]

    return _on_items(audio, draws, convolved)


@process.register
def _reverb(step: augment.Reverb, audio: Tensor, draws: Draws) -> Tensor:
    form = draws.sample_rate, audio.shape[1]
    rooms = [step.response(*form, drawn, NO_CONTEXT) for drawn in draws.items.values()]
    return _convolved(audio, draws, [room.audio * np.float32(room.level_keeping_gain) for room in rooms])


@process.register
def _microphone(step: augment.Microphone, audio: Tensor, draws: Draws) -> Tensor:
    return _reverb(step.measured, audio, draws) if step.bank else _filter(step, audio, draws)


@process.register
def _distance(step: augment.Distance, audio: Tensor, draws: Draws) -> Tensor:
    filters = [step.taps(drawn, draws.sample_rate) for drawn in draws.items.values()]
    return _convolved(audio, draws, filters, filters[0].shape[1] // 2)


def _with_noise(audio: Tensor, draws: Draws, noises: Sequence[Audio]) -> Tensor:
    added = tensor_on(np.stack(np.broadcast_arrays(*noises)), audio)
    gains = tensor_on([to_gain(-drawn["snr"]) for drawn in draws.items.values()], audio)
    powers = added.square().mean((1, 2))
    gains = torch.where(powers > 0, gains * powers.rsqrt(), 0)

    def noisy(items: Tensor) -> Tensor:
        # A DC offset is no sound. The norm, unlike a root, has a gradient at silence.
        levels = torch.linalg.vector_norm(items - items.mean(2, keepdim=True), dim=(1, 2))
        return items.addcmul(added, (gains * levels / math.sqrt(items[0].numel())).view(-1, 1, 1))

    return _on_items(audio, draws, noisy)


@process.register
def _noise(step: augment.Noise, audio: Tensor, draws: Draws) -> Tensor:
    form = draws.sample_rate, audio.shape[1], audio.shape[2]
    return _with_noise(
        audio, draws, [step.generated(*form, each, draws.array) for each in draws.items.values()]
    )


@process.register
def _recorded_noise(step: augment.RecordedNoise, audio: Tensor, draws: Draws) -> Tensor:
    form = draws.sample_rate, audio.shape[1], audio.shape[2]
    excerpts = [step.excerpt(*form, drawn, NO_CONTEXT, draws.array)[0] for drawn in draws.items.values()]
    return _with_noise(audio, draws, excerpts)


@process.register
def _speed(step: augment.Speed, audio: Tensor, draws: Draws) -> Tensor:
    """Each output is a sum of the inputs around its place, with the taps of the nearest phase."""
    factors, samples = np.array([drawn["factor"] for drawn in draws.items.values()]), audio.shape[2]
    widening = np.maximum(factors, 1)
    reach, phases = math.ceil(_REACH * widening.max()), 1 << _PHASE_BITS
    distances = torch.arange(1 - reach, reach + 1, device=audio.device)[:, None, None] - (
        torch.arange(phases, device=audio.device) / phases
    )
    scales = tensor_on(1 / widening[:, None], audio)
    cutoffs = scales * tensor_on(np.where(factors == 1, 1, _CUTOFF)[:, None], audio)
    inside = 1 - (distances * scales / _REACH).square()
    window = torch.i0(_KAISER_BETA * inside.clamp(min=0).sqrt()) * (inside > 0) / float(np.i0(_KAISER_BETA))
    filters = cutoffs * torch.sinc(cutoffs * distances) * window

    # Fixed point, since float32 is too coarse for a place in a long clip, and not every device has float64.
    outputs, spare_bits = torch.arange(samples, device=audio.device), _FRACTION_BITS - _PHASE_BITS
    steps = tensor_on(np.rint(factors * 2**_FRACTION_BITS).astype(np.int64)[:, None], audio, torch.int64)
    lengths = tensor_on([[max(to_samples(samples, 1 / factor), 1)] for factor in factors], audio, torch.int64)
    places = (outputs.minimum(lengths) * steps + (1 << spare_bits - 1)) >> spare_bits
    starts, phase = (places >> _PHASE_BITS).clamp(max=samples)[:, None], places % phases

    def resampled(items: Tensor) -> Tensor:
        padded, result = torch.nn.functional.pad(items, (reach - 1, reach + 1)), torch.zeros_like(items)
        for tap, weights in enumerate(filters):
            result.addcmul_(
                padded[..., tap:].gather(2, starts.expand_as(items)), weights.gather(1, phase)[:, None]
            )
        return result * (outputs < lengths)[:, None]

    return _on_items(audio, draws, resampled)
