"""The response of Freeverb as SoX sets it up, which is Scaper's `reverb`.

A tank is eight damped combs side by side, then four all-passes in a row. It is linear, so its response follows
from its transfer function. There are two tanks, of slightly different delays.
"""

import math

import numpy as np

from synthkit.clip import Audio

_COMBS = (1116, 1188, 1277, 1356, 1422, 1491, 1557, 1617)
_ALL_PASSES = (225, 341, 441, 556)
_SPREAD = 12
"""These three are samples at 44.1 kHz."""
_DAMPING, _WET_GAIN = 0.35, 0.015
_LEAST_FEEDBACK, _MOST_FEEDBACK = 0.3, 0.98
_DECAY = 1e-4
_ALL_PASS_RINGING = 0.3


def freeverb_tails(reverberance: float, sample_rate: int) -> Audio:
    """Each tank's response, without the direct sound. `reverberance` is from 0 to 1."""
    feedback = 1 - (1 - _LEAST_FEEDBACK) ** (1 - reverberance) * (1 - _MOST_FEEDBACK) ** reverberance
    seconds = _ALL_PASS_RINGING + max(_COMBS) / 44100 * math.log(_DECAY, feedback)
    samples = 2 * math.ceil(seconds * sample_rate / 2)
    angles = -2j * np.pi * np.fft.rfftfreq(samples)
    loop = feedback * (1 - _DAMPING) / (1 - _DAMPING * np.exp(angles))
    tanks = []
    for spread in (0, _SPREAD):
        delays = [
            np.exp(angles * int((length + spread * (-1) ** number) * sample_rate / 44100 + 0.5))
            for number, length in enumerate(_COMBS + _ALL_PASSES)
        ]
        tank = sum(delay / (1 - loop * delay) for delay in delays[: len(_COMBS)])
        for delay in delays[len(_COMBS) :]:
            tank = tank * (delay / (1 - delay / 2) - 1)
        tanks.append(np.fft.irfft(tank * _WET_GAIN))
    to_come = np.square(tanks).sum(axis=0)[::-1].cumsum()
    return np.array(tanks, np.float32)[:, : np.count_nonzero(to_come > to_come[-1] * _DECAY**2)]
