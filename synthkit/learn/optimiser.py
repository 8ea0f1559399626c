"""The optimiser: Muon for weight matrices, and AdamW for the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW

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
