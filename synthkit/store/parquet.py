"""A Parquet table with one row for each placed event and its parameters."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from synthkit.runtime.files import writing

_ROWS_PER_GROUP = 20_000
_TEXT = "filename scene own_scene label bank source_file labelling level_by room event_steps clip_steps"
_NUMBERS = "onset duration source_time source_duration level pitch stretch fade_in fade_out rt60 drr gain"


def write_events(path: Path, plans: Iterable[dict[str, Any]], audio_format: str) -> None:
    """`plans` are lines of a dataset's table of plans."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    number = arrow.float64()
    label = arrow.struct({"label": arrow.string(), "onset": number, "offset": number, "weight": number})
    schema = arrow.schema(
        dict.fromkeys(_TEXT.split(), arrow.string())
        | dict.fromkeys(("event", "pool"), arrow.int32())
        | dict.fromkeys(_NUMBERS.split(), number)
        | {"position": arrow.list_(number), "labels": arrow.list_(label)}
    )
    rows = (row for plan in plans for row in _rows(plan, audio_format))
    with writing(path) as file, ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROWS_PER_GROUP)):
            writer.write_table(arrow.Table.from_pylist(group, schema))


def _rows(plan: dict[str, Any], audio_format: str) -> Iterator[dict[str, Any]]:
    room, labels = plan["room"] or {}, dict[int, list[Any]]()
    for label in plan["labels"]:
        labels.setdefault(label["origin"], []).append(label)
    clip = {
        "filename": f"{plan['id']}.{audio_format}",
        "scene": plan["scene_label"],
        "own_scene": plan["scene"],
        "room": room.get("kind"),
        "rt60": room.get("rt60"),
        "drr": room.get("drr"),
        "gain": plan["gain"],
        "clip_steps": orjson.dumps(plan["steps"]).decode(),
    }
    for number, event in enumerate(plan["events"]):
        own = {
            "event": number,
            "bank": event["source"]["bank"],
            "source_file": event["source"]["file"],
            "event_steps": orjson.dumps(event["steps"]).decode(),
            "labels": labels.get(number, []),
        }
        yield event | clip | own
