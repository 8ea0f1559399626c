"""The JSON Schema with which editors complete recipes. It follows from the classes of the settings.

Any file may extend another, and so leave keys out or remove them with `null`. The schema therefore catches
wrong keys and values, and leaves missing ones to the loader. A step is never merged, so it must be whole.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, NoDefault, models_json_schema

from synthkit.augment import TRANSFORMS
from synthkit.distributions import DISTRIBUTIONS
from synthkit.recipe.schema import Recipe
from synthkit.runtime.files import bundled
from synthkit.settings import field_descriptions

Schema = dict[str, Any]

_SECTIONS = re.compile(r"^(?:Args|Raises|Example):$", re.MULTILINE)
_NULL = {"type": "null"}
_EXTENDS = {
    "type": "string",
    "default": None,
    "description": "The path of another recipe, or the name of a built-in one. This recipe changes its settings.",
}


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        described, model = super().model_schema(schema), schema["cls"]
        # The sections of a docstring are about Python, and say nothing to a recipe.
        if summary := _SECTIONS.split(described.pop("description", ""))[0].strip():
            described["description"] = summary
        for name, text in field_descriptions(model).items():
            if name in described["properties"]:
                described["properties"][name]["description"] = text
        return described

    def get_default_value(self, schema: Any) -> Any:
        """Also from a factory, unless that makes a section, whose keys have defaults of their own."""
        if "default_factory" not in schema:
            return super().get_default_value(schema)
        return NoDefault if isinstance(made := schema["default_factory"](), BaseModel) else made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        # A name such as 007 is a number to YAML, and text to a recipe.
        return super().str_schema(schema) | {"type": ["string", "number"]}


def schema_file() -> Path:
    """The copy that ships with synthkit, which has the built-in transforms only."""
    return bundled("docs") / "recipe.schema.json"


def schema() -> Schema:
    """Make the JSON Schema of a recipe, with every transform and distribution that is registered or installed.

    Returns:
        The schema as JSON types, ready for `json.dump`.

    Raises:
        SynthkitError: If an installed extension cannot be loaded.

    Example:
        >>> "augment" in sk.schema()["properties"]
        True
    """
    models: list[type[BaseModel]] = [Recipe, *DISTRIBUTIONS.values(), *TRANSFORMS.values()]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    definitions: dict[str, Schema] = whole["$defs"]

    def taken(model: Any) -> Schema:
        return definitions.pop(references[model, "validation"]["$ref"].rpartition("/")[2])

    recipe = taken(Recipe)
    recipe["properties"] = {"extends": _EXTENDS} | recipe["properties"]
    kinds = {name: taken(kind) for name, kind in DISTRIBUTIONS.items()}
    transforms = {name: taken(transform) for name, transform in sorted(TRANSFORMS.items())}
    for mergeable in (recipe, *definitions.values()):
        if required := mergeable.pop("required", None):
            mergeable["x-required"] = required  # for the reference page
        _allow_removals(mergeable)
    named = {
        name: kind["properties"][name] | {"description": kind.get("description", "")}
        for name, kind in kinds.items()
    }
    value = {"description": "A number, or a distribution.", "anyOf": [{"type": "number"}, _one_key(named)]}
    definitions |= {"Value": value, "Step": _step(transforms)}
    text = json.dumps({"$schema": _Generator.schema_dialect, **recipe, "$defs": definitions})
    # Settings leave markers, since Pydantic refuses a reference to a definition that it did not make.
    return dict(json.loads(text.replace('"x-ref": "', '"$ref": "#/$defs/')))


def _one_key(properties: dict[str, Schema]) -> Schema:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | {"minProperties": 1, "maxProperties": 1}


def _step(transforms: dict[str, Schema]) -> Schema:
    named = {}
    for name, transform in transforms.items():
        forms = [transform, *([] if transform.get("required") else [_NULL])]
        if steps := transform["properties"].get("steps"):
            forms.append(steps)
        named[name] = {"description": transform.pop("description", ""), "anyOf": forms}
    bare = [name for name, transform in transforms.items() if not transform.get("required")]
    forms = [{"enum": bare}, _one_key(named)]
    return {"description": "A transform with its settings, or only its name.", "anyOf": forms}


def _allow_removals(mapping: Schema) -> None:
    """Let `null` stand for any value of a mapping, and of those inside it."""
    for value in (*mapping.get("properties", {}).values(), mapping.get("additionalProperties")):
        if not isinstance(value, dict):
            continue
        if "anyOf" not in value:
            form = {key: value.pop(key) for key in list(value) if key not in ("description", "default")}
            value["anyOf"] = [form]
        for form in value["anyOf"]:
            _allow_removals(form)
        if _NULL not in value["anyOf"]:
            value["anyOf"].append(_NULL)
