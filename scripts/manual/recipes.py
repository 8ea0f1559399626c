"""The reference of recipes, from their JSON Schema."""

import json
import re

from manual.markdown import NOTICE, table
from synthkit.recipe.json_schema import schema

SCHEMA = schema()
DEFINITIONS = SCHEMA["$defs"]
INTRODUCTION = f"""\
# Recipe reference

This page lists every key of a recipe, every [distribution](#distributions) and every [transform](#transforms).
If you are new to recipes, read [the guide](recipes.md) first.
{NOTICE}

A key that takes a **value** accepts a number or a distribution, and every draw must lie in the given range.
A number with no unit is a count, a share, a weight or a factor. Paths are relative to the recipe file that names them.
"""
WORDS = {"integer": "whole number", "string": "text", "boolean": "true or false"}
BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
UNITS = {
    "decibels per octave": "dB/octave",
    "decibels in for each decibel out": "dB/dB",
    "decibels": "dB",
    "db": "dB",
    "lufs": "LUFS",
    "seconds": "s",
    "hertz": "Hz",
    "hz": "Hz",
    "semitones": "semitones",
    "metres": "m",
    "frames\\.": "frames",
    "false alarms an hour": "1/h",
}
"""A number's unit is the first of these that its docstring names."""
STATED_DEFAULT = re.compile(r"(?:By default,?|Default:) (.*)\.$")


def bounds(node):
    limits = {key: f"{node[key]:,.10g}" for key in BOUNDS if key in node}
    if limits.keys() == {"minimum", "maximum"}:
        return f" from {limits['minimum']} to {limits['maximum']}"
    return " and".join(f" {BOUNDS[key]} {limit}" for key, limit in limits.items())


def takes(node, linked):
    """A schema in words. The definitions that it links to are added to `linked`."""
    if "anyOf" in node:
        forms = (takes(form, linked) for form in node["anyOf"] if form.get("type") != "null")
        return " or ".join(dict.fromkeys(forms)) + bounds(node)
    if name := node.get("$ref", "").rpartition("/")[2]:
        if name in ("Value", "Step"):
            return (
                "[step](#transforms)"
                if name == "Step"
                else "whole " * ("multipleOf" in node) + "value" + bounds(node)
            )
        linked.append(name)
        return f"[{title(name)}](#{title(name).lower()})"
    if "enum" in node or "const" in node:
        return ", ".join(f"`{each}`" for each in node.get("enum") or [node["const"]])
    if "prefixItems" in node:
        return f"[{', '.join(takes(item, linked) for item in node['prefixItems'])}]"
    if node.get("type") == "array":
        return f"list of {grouped(takes(node.get('items', {}), linked))}"
    if isinstance(values := node.get("additionalProperties"), dict):
        keys = takes(node["propertyNames"], linked) if "enum" in node.get("propertyNames", {}) else "keys"
        return f"mapping from {keys} to {grouped(takes(values, linked))}"
    kind = node.get("type", "anything")
    if isinstance(kind, list) and "minLength" not in node and "format" not in node:
        return "text or number"
    if node.get("format") == "path":
        return "path"
    return (
        "text" if isinstance(kind, list) else (WORDS | {"object": "mapping"}).get(kind, kind) + bounds(node)
    )


def grouped(words):
    return f"({words})" if " or " in words else words


def title(name):
    return name.removesuffix("Settings")


def prose(node):
    """A key that says nothing itself takes the first paragraph of its section's description."""
    name = node.get("anyOf", [node])[0].get("$ref", "").rpartition("/")[2]
    summary = DEFINITIONS.get(name, {}).get("description", "").partition("\n\n")[0]
    return " ".join((node.get("description") or summary).split())


def unit(key, taken, meaning):
    """A key such as `seconds` names its own."""
    if not re.search(r"\b(number|value)\b|`\d", taken):
        return ""
    named = [(re.search(rf"\b{words}(?!\w)", f"{meaning} {key}".lower()), UNITS[words]) for words in UNITS]
    return min((each for each in named if each[0]), key=lambda each: each[0].start(), default=(0, ""))[1]


def default(node):
    if "default" not in node:
        return "see its keys"
    if node["default"] in (None, [], {}):
        return "none"
    return "`" + re.sub(r'"|\.0\b', "", json.dumps(node["default"])) + "`"


def row(key, node, required, linked):
    """A docstring that ends with "By default ..." says what the code's default stands for."""
    taken, (meaning, *stated) = takes(node, linked), STATED_DEFAULT.split(prose(node))
    given = "required" if required else stated[0] if stated else default(node)
    return f"`{key}`", taken, unit(key, taken, meaning), given, meaning.strip()


def section(heading, description, keys, required, linked):
    rows = [row(key, node, key in required, linked) for key, node in keys.items()]
    opening = f"### {heading}\n\n{description}".strip()
    return f"{opening}\n\n" + table(("Key", "Takes", "Unit", "Default", "Meaning"), rows)


def linked_sections(names, done):
    """Each definition once, followed by those that it links to."""
    for name in names:
        if name not in done:
            done.add(name)
            node, linked = DEFINITIONS[name], []
            summary, _, details = node.get("description", "").partition("\n\n")
            keys = section(title(name), summary, node["properties"], node.get("x-required", ()), linked)
            yield f"{keys}\n{details}\n" if details else keys
            yield from linked_sections(linked, done)


def page():
    done, linked = set(), []
    yield from (INTRODUCTION, "## Keys\n", section("Recipe", prose(SCHEMA), SCHEMA["properties"], (), linked))
    yield from linked_sections(linked, done)

    kinds = DEFINITIONS["Value"]["anyOf"][1]["properties"]
    rows = [(f"`{name}`", takes(kind, linked), prose(kind)) for name, kind in kinds.items()]
    yield "## Distributions\n\nA distribution is a mapping with one key, as in `{uniform: [6, 30]}`.\n"
    yield table(("Key", "Takes", "Meaning"), rows)
    yield from linked_sections(linked, done)

    yield "## Transforms\n\nA step is a transform's name with its settings under it, or its name alone.\n"
    steps = DEFINITIONS["Step"]["anyOf"][1]["properties"]
    shared = {"p": steps["gain"]["anyOf"][0]["properties"]["p"]}
    yield section("Every transform", "", shared, (), linked)
    for name, step in steps.items():
        settings = step["anyOf"][0]
        own = {key: node for key, node in settings["properties"].items() if node != shared.get(key)}
        yield section(f"`{name}`", prose(step), own, settings.get("required", ()), linked)
    yield from linked_sections(linked, done)
