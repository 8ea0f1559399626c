"""Which classes come with which: written in the recipe, or in DESED's JSON."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationError

from synthkit.banks.listing import FolderLabel
from synthkit.distributions import Distribution, Within
from synthkit.recipe.mistakes import described
from synthkit.runtime.files import read_json
from synthkit.settings import BadKeyError, Name, Settings, Weight, Weights, also_as, as_path

MOST_EVENTS = 100_000
Count = Annotated[Distribution, Within(0, MOST_EVENTS, whole_numbers=True)]
_DESED_KEY = "co-occurences"  # spelled so
_DESED_NAMES = {"weight": "proba", "others": "classes and probas", "count": "max_events"}


class Lead(Settings):
    """A class that leads a clip, and those that come with it."""

    weight: Weight = 1
    """How often this class leads."""
    others: Weights[Name] | None = None
    """The classes of the clip's other events, as a list or a mapping to weights. By default its own."""
    count: Count | None = None
    """Events in such a clip, the lead included, unless the pool gives `count`."""


def _from_desed(row: dict[str, Any]) -> dict[str, Any]:
    inner = row[_DESED_KEY]
    if not isinstance(inner["classes"], list):
        raise TypeError
    others = dict(zip(inner["classes"], inner["probas"], strict=True))
    lead = {"weight": row["proba"], "others": others if any(others.values()) else None}
    if most := inner.get("max_events"):
        # DESED's files also give `mean_events`, which its generator never reads.
        lead["count"] = {"integers": [1, most]}
    return lead


def _without_edge_endings(leads: dict[str, Lead]) -> dict[str, Lead]:
    """DESED lists `Frying_nOff` beside `Frying`, and a bank has them as one label. The likelier gives the count."""
    by_label: dict[str, list[Lead]] = defaultdict(list)
    for name, lead in leads.items():
        by_label[FolderLabel.of(name).label].append(lead)
    merged = {}
    for label, own in sorted(by_label.items()):
        total = sum(lead.weight for lead in own)
        others: dict[str, float] = defaultdict(float)
        for lead in own if total else ():
            for name, weight in (weights := lead.others or {}).items():
                others[FolderLabel.of(name).label] += lead.weight / total * weight / sum(weights.values())
        count = max(own, key=lambda lead: lead.weight).count
        merged[label] = Lead(
            weight=total, others=dict(sorted(others.items())) if any(others.values()) else None, count=count
        )
    return merged


def _as_leads(value: Any) -> Any:
    origin = ""
    if isinstance(value, str | Path):
        path = Path(as_path(value))
        value, origin = read_json(path), f"{path}: "
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{origin}must map each lead class to its settings")
    leads = {}
    for label, row in value.items():
        if isinstance(row, dict) and (_DESED_KEY in row or origin):
            try:
                row = Lead.model_validate(_from_desed(row))
            except ValidationError as error:
                key, cause = described(error.errors()[0])
                raise BadKeyError(
                    label, f"{origin}class {label!r}: {_DESED_NAMES[str(key[0])]}: {cause}"
                ) from None
            except (KeyError, TypeError, ValueError, AttributeError):
                form = f"`proba`, and `{_DESED_KEY}` with `classes` and as many `probas`"
                raise BadKeyError(label, f"{origin}in DESED's form, class {label!r} needs {form}") from None
        elif isinstance(row, list) or (isinstance(row, dict) and row.keys().isdisjoint(Lead.model_fields)):
            row = {"others": row or None}
        leads[label] = row
    return _without_edge_endings(leads) if origin else leads


def _some_lead(leads: dict[str, Lead]) -> dict[str, Lead]:
    if not any(lead.weight for lead in leads.values()):
        raise ValueError("needs a lead class with a weight above 0")
    return leads


Cooccurrence = Annotated[
    dict[Name, Lead],
    BeforeValidator(_as_leads),
    AfterValidator(_some_lead),
    also_as({"type": "string"}, {"type": "object"}),
]
