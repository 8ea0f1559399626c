"""What the transforms that mix in another clip share."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator
from pydantic.json_schema import SkipJsonSchema

from synthkit.augment.base import Context, Transform
from synthkit.augment.timeline import fit
from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.plan import Drawn


def _as_clips(value: Any) -> Any:
    # Only the first is looked at, since the sequence may render each clip on demand.
    if value is None or (isinstance(value, Sequence) and value and isinstance(value[0], Clip)):
        return value
    raise ValueError("must be a sequence of clips; a recipe takes them from the clip's own split")


class WithPartner(Transform):
    partners: SkipJsonSchema[Annotated[Sequence[Clip] | None, PlainValidator(_as_clips)]] = Field(
        default=None, exclude=True, repr=False
    )
    """In Python, the clips to draw from. A recipe or a dataset supplies those of the clip's own split."""

    @property
    def needs_partners(self) -> bool:
        return True

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        places = (
            range(len(self.partners))
            if self.partners
            else context.partner_places or range(len(context.partners))
        )
        if not (count := len(places)):
            raise SynthkitError(f"{self.name} needs other clips: pass `partners=[...]`")
        own = None if self.partners or count == 1 else context.own_index
        partner = places.start + int(rng.random() * (count - (own is not None)))
        return {"partner": partner + (own is not None and partner >= own), **super().draw(rng, context)}

    def partner(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        """Cropped or padded at its end to the clip's length."""
        return fit((self.partners or context.partners)[drawn["partner"]], clip.samples)
