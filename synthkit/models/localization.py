"""The parts of a model that localises: intensity vectors as features, and the head that makes directions of them.

The head does not regress a direction from the embeddings, which takes hours to learn. It learns which bands and
frames belong to each class, and adds up their intensity vectors. So it treats all directions alike from the start.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from synthkit.errors import SettingError
from synthkit.models.frontends import LogMel, register, spectrum_parts
from synthkit.plan import Seconds
from synthkit.recipe.presets import FeatureSettings, LocatedArray
from synthkit.spatial import SPEED_OF_SOUND, USUAL_DISTANCE, microphones_of

_MIXES = {
    "foa": [[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]],
    "stereo": [[0.5, 0.5], [0.5, -0.5]],
}
"""From an array's channels to the pressure W, and the velocities along x, y and z or only along y."""
_ALIASING = 3500.0
"""Hz. Above it, the phases between the tetrahedron's microphones no longer tell a direction."""
_BANDS_IN_A_CELL, _HIDDEN, _KEY = 4, 24, 12
OUTPUTS = ("distance", "spread", *(f"query {number}" for number in range(_KEY)))
"""What the head needs from the network, for each class and frame."""
_SMOOTHING: Seconds = 0.3
_AGREEMENT = 4.0


@register
class Intensity(LogMel):
    """The log-mel of the pressure, and in the other channels each band's active intensity divided by its energy.

    A single plane wave gives the unit vector towards its source, and a diffuse field gives zero.
    """

    name = "intensity"
    mix: Tensor
    per_bin: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int, array: LocatedArray = "foa") -> None:
        super().__init__(settings, sample_rate)
        self.array, hertz = array, np.fft.rfftfreq(self.size, 1 / sample_rate)
        if array == "tetra":
            if settings.low >= _ALIASING:
                cause = f"the array `tetra` can resolve directions only below {_ALIASING:g} Hz; lower it"
                raise SettingError(("train", "features", "low"), cause)
            # The gradient of the pressure across the microphones is the velocity times j and the wave number.
            mix = np.vstack((np.full(4, 0.25), np.linalg.pinv(microphones_of(array))))
            per_bin = (hertz < _ALIASING) * SPEED_OF_SOUND / (2 * np.pi * hertz.clip(hertz[1]))
        else:
            mix, per_bin = np.array(_MIXES[array]), np.ones(len(hertz))
        self.register_buffer("mix", torch.from_numpy(mix).float(), persistent=False)
        self.register_buffer("per_bin", torch.from_numpy(per_bin[:, None]).float(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        parts = spectrum_parts(self.framed(self.mix @ audio), self.window, self.hop)
        parts = parts.reshape(-1, len(self.mix), parts.shape[1], self.size // 2 + 1, 2)
        pressure, velocity = parts[:, :1], parts[:, 1:]
        if self.array == "tetra":
            velocity = torch.stack((velocity[..., 1], -velocity[..., 0]), dim=4) * self.per_bin
        products = pressure * pressure, (velocity * velocity).sum(dim=1, keepdim=True), pressure * velocity
        power, kinetic, flow = (self.in_bands(each.flatten(3)).transpose(2, 3) for each in products)
        # Stereo has only one of the three velocities, so the pressure alone stands for the energy.
        energy = power if self.array == "stereo" else (power + kinetic) / 2
        floor = 1e-9 * energy.amax(dim=(2, 3), keepdim=True) + 1e-20
        return torch.cat((self.relative_levels(power), (flow / (energy + floor)).clamp(-1, 1)), dim=1)


class DirectionHead(nn.Module):
    """Gives each class's unit vector and the logarithm of its distance, shaped (batch, frames, classes, 4).

    The features are divided into cells of a few bands by one output frame. Each cell has a key, and each class a
    query in each frame, whose product says how much the cell's intensity counts for that class.
    """

    taps: Tensor

    def __init__(self, bands: int, pool: int, hop: Seconds, stereo: bool) -> None:
        super().__init__()
        self.stereo, self.cell, self.spare = stereo, (_BANDS_IN_A_CELL, pool), -bands % _BANDS_IN_A_CELL
        # A key also sees the cells before and after its own, since an onset is the freest of reflections.
        self.hidden = nn.Conv2d(2, _HIDDEN, (_BANDS_IN_A_CELL, 3 * pool), self.cell, (0, pool))
        self.heights = nn.Parameter(0.3 * torch.randn((bands + self.spare) // _BANDS_IN_A_CELL, _HIDDEN))
        self.keys = nn.Linear(_HIDDEN, _KEY + 1)
        reach = math.ceil(2.5 * _SMOOTHING / hop)
        taps = torch.exp(-0.5 * (torch.arange(-reach, reach + 1) * hop / _SMOOTHING) ** 2)
        self.register_buffer("taps", (taps / taps.sum())[None, None], persistent=False)

    def forward(self, features: Tensor, activity: Tensor, outputs: Tensor) -> Tensor:
        """`activity` holds the classes' probabilities, and `outputs` is shaped (batch, frames, classes, OUTPUTS)."""
        features = functional.pad(features, (0, 0, 0, self.spare))
        levels, vectors = features[:, :1] / 20, features[:, 1:]
        lengths = (vectors * vectors).sum(dim=1, keepdim=True).sqrt()
        hidden = self.hidden(torch.cat((levels, lengths), dim=1)).permute(0, 3, 2, 1)
        keys = self.keys((hidden + self.heights).relu()).transpose(2, 3)
        cells = functional.avg_pool2d(vectors, self.cell).permute(0, 3, 2, 1)
        weights = (outputs[..., 2:] @ keys[:, :, 1:] + keys[:, :, :1]).sigmoid() * (
            activity[..., None] + 0.01
        )
        total = self._smoothed(weights @ cells)
        if self.stereo:
            # Reverberation pulls the mean towards the middle, by an amount that the network judges.
            mean = total / self._smoothed(weights.sum(dim=3, keepdim=True)).clamp_min(1e-12)
            left = mean * (1 + outputs[..., 1:2].sigmoid())
            left = 0.9999 * left / (1 + left**8) ** 0.125
            directions = torch.cat(((1 - left * left).sqrt(), left, torch.zeros_like(left)), dim=3)
        else:
            # Cells that point elsewhere are mostly another source's, so a second sum gives them less weight.
            agreement = _unit(total) @ cells.transpose(2, 3) - 1
            weights = weights * (agreement * 2 * _AGREEMENT * outputs[..., 1:2].sigmoid()).exp()
            directions = _unit(self._smoothed(weights @ cells))
        return torch.cat((directions, outputs[..., :1] + math.log(USUAL_DISTANCE)), dim=3)

    def _smoothed(self, values: Tensor) -> Tensor:
        """Over the frames of (batch, frames, classes, width)."""
        rows = values.permute(0, 2, 3, 1)
        smooth = functional.conv1d(
            rows.reshape(-1, 1, rows.shape[3]), self.taps, padding=self.taps.shape[2] // 2
        )
        return smooth.reshape(rows.shape).permute(0, 3, 1, 2)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(dim=3, keepdim=True) + 1e-14).sqrt()
