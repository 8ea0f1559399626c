"""What pitch and stretch do to clicks and to tones."""

import numpy as np
from scipy.signal.windows import blackmanharris

from .workshop import WARPED, bank, foreground, rendered, runs, tone


def clicks(folder, rate, clips):
    """The share of 5 ms clicks that are lost or doubled, and the share within 10 ms of their place."""
    rng, sounds, times = np.random.default_rng(0), {}, {}
    length = round(0.005 * rate)
    for kind in range(12):
        shape = rng.normal(0, 0.2, length) if kind % 2 else tone(rng.uniform(800, 4000), 0.005, rate)
        # A third lie on digital silence; the others on a floor that the splices can match instead.
        audio = rng.normal(0, (0, 1e-4, 2e-3)[kind % 3], 3 * rate)
        starts = np.round(np.cumsum(rng.uniform(0.16, 0.28, 10)) * rate).astype(int)
        for start in starts:
            audio[start : start + length] += shape * np.hanning(length)
        sounds[f"c{kind}"], times[f"c{kind}"] = audio, starts / rate + 0.0025
    verdicts = []
    for clip in rendered(bank(folder, rate, sounds), {"events": WARPED}, rate=rate, duration=4, clips=clips):
        ((event, (audio,), _),) = foreground(clip)
        verdicts += judge_clicks(audio, times[event.label] * event.stretch, rate)
    faults, errors = np.array(verdicts).T
    return {"faults": faults.mean(), "in_place": np.mean(errors <= 0.01), "count": len(faults)}


def judge_clicks(audio, places, rate):
    """For each place in seconds: whether its click is lost or doubled, and how far off it is."""
    power = np.convolve(audio**2, np.ones(round(0.0025 * rate)), "same")
    reach = round(0.06 * rate)
    around = [power[at - reach : at + reach] for at in np.round(places * rate).astype(int)]
    usual_peak, usual_energy = np.median([(each.max(), each.sum()) for each in around], axis=0)
    for each in around:
        heard = each > usual_peak / 10
        centre = np.average(np.arange(len(each)), weights=each * heard) if heard.any() else np.inf
        yield len(runs(heard)) != 1 or not 0.4 < each.sum() / usual_energy < 1.7, abs(centre - reach) / rate


def _spectrum(event, audio, rate):
    """Power in tenths of a hertz, of the event's middle second."""
    start = round((event.duration - 1) / 2 * rate)
    return np.abs(np.fft.rfft(audio[0, start : start + rate] * blackmanharris(rate), 10 * rate)) ** 2


def tones(folder, rate, clips):
    """Decibels of power within 5 Hz of the tone over the rest, and the worst error of pitch in cents."""
    sounds = {f"{hertz:.2f}": tone(round(hertz, 2), 2, rate) for hertz in np.geomspace(150, 4000, 40)}
    purities, cents = [], []
    for clip in rendered(bank(folder, rate, sounds), {"events": WARPED}, rate=rate, duration=3, clips=clips):
        ((event, audio, _),) = foreground(clip)
        power, wanted = _spectrum(event, audio, rate), float(event.label) * 2 ** (event.pitch / 12)
        hertz = np.arange(len(power)) / 10
        near = np.abs(hertz - wanted) <= 5
        purities.append(10 * np.log10(power[near].sum() / power[~near].sum()))
        cents.append(abs(1200 * np.log2(np.average(hertz[near], weights=power[near]) / wanted)))
    return {"median": np.median(purities), "worst": min(purities), "cents": max(cents)}


def aliasing(folder, rate, clips):
    """The most that is left, in decibels, of a tone shifted past Nyquist.

    Alone it would be dropped as erased, so an equally strong low tone goes with it, and gives the reference.
    """
    sounds = {
        f"{part}": tone(200, 2, rate) + tone(part * rate / 2, 2, rate) for part in (0.8, 0.86, 0.92, 0.97)
    }
    pool = WARPED | {"pitch": {"uniform": [0.6, 6]}}
    levels = []
    for clip in rendered(bank(folder, rate, sounds), {"events": pool}, rate=rate, duration=3, clips=clips):
        ((event, audio, _),) = foreground(clip)
        if float(event.label) * 2 ** (event.pitch / 12) > 1:
            power = _spectrum(event, audio, rate)
            upper = len(power) // 2
            levels.append(10 * np.log10(power[upper:].sum() / power[:upper].sum()))
    return max(levels)
