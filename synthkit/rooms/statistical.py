"""The statistical room: a direct impulse, then noise that decays exponentially."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from synthkit.clip import Audio, to_gain, to_samples
from synthkit.distributions import Distribution, Value, Within, stable_hash
from synthkit.dsp.diffuse import diffuse_tail
from synthkit.dsp.panning import with_direct_sound
from synthkit.plan import Decibels, Position, RoomPlan, Seconds, Trajectory
from synthkit.rooms.base import RenderContext, RoomPool, SpatialRoom, kept_response, register
from synthkit.spatial import USUAL_DISTANCE, MicrophoneArray

_FIRST_REFLECTION: Seconds = 0.003
_DEFAULT_DRR: Decibels = 5.0
_TAILS = 8
"""Noise seeds per split: few enough that their spectra stay cached."""

Reverberation = Annotated[Distribution, Within(0.02, 20)]


@register
class Statistical(SpatialRoom):
    """A recipe writes it as `room: {rt60: ..., drr: ...}`."""

    name = "statistical"
    rt60: Reverberation
    drr: Value | None = None

    def draw(self, rng: np.random.Generator, pool: RoomPool) -> tuple[RoomPlan, Sequence[Position]]:
        seed = stable_hash("room", pool.seed, pool.split, int(rng.random() * _TAILS)) >> 32
        rt60 = self.rt60.draw(rng)
        return RoomPlan(self.name, seed, rt60, self.drr.draw(rng) if self.drr else _DEFAULT_DRR), ()

    @classmethod
    def impulse_response(cls, plan: RoomPlan, position: Position | None, context: RenderContext) -> Audio:
        assert plan.rt60 and plan.drr is not None
        return statistical_response(plan.rt60, plan.drr, plan.seed, context.sample_rate, context.channels)

    @classmethod
    def render_path(
        cls,
        audio: Audio,
        plan: RoomPlan,
        path: Trajectory,
        array: MicrophoneArray,
        context: RenderContext,
        samples: int,
    ) -> Audio:
        assert plan.rt60 and plan.drr is not None
        rt60, rate = plan.rt60, context.sample_rate

        def tail() -> Audio:
            amplitude = decay(to_samples(rt60, rate), rt60, rate)
            amplitude[: to_samples(_FIRST_REFLECTION, rate)] = 0
            amplitude /= math.sqrt(np.square(amplitude).sum(dtype=np.float64))
            return diffuse_tail(plan.seed, amplitude, array, rate)

        # The direct sound falls with distance, and the reverberation does not.
        gain = np.float32(to_gain(-plan.drr) * path.distance / USUAL_DISTANCE)
        wet = kept_response((plan, array, rate), tail).convolve(audio * gain, samples)
        return with_direct_sound(wet, audio, array, path, rate, samples)


def decay(samples: int, rt60: Seconds, sample_rate: int) -> Audio:
    """An amplitude that starts at 1 and falls by 60 dB in `rt60`."""
    slope = np.float32(-math.log(1000) / (rt60 * sample_rate))
    amplitude: Audio = np.exp(np.arange(samples, dtype=np.float32) * slope)
    return amplitude


def statistical_response(rt60: Seconds, drr: Decibels, seed: int, sample_rate: int, channels: int) -> Audio:
    samples = to_samples(rt60, sample_rate)
    response = np.random.default_rng(seed).standard_normal((channels, samples), np.float32)
    response *= decay(samples, rt60, sample_rate)
    response[:, : to_samples(_FIRST_REFLECTION, sample_rate)] = 0
    response *= to_gain(-drr) / np.sqrt(np.square(response).sum(axis=1, keepdims=True))
    response[:, 0] = 1
    return response
