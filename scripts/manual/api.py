"""The reference of the Python API, from the docstrings. The source is parsed, so this needs no PyTorch."""

import re
from pathlib import Path

import griffe

import synthkit
from manual.markdown import NOTICE, escaped, link, one_line, table
from synthkit.augment import TRANSFORMS

MODULES = (
    "augment",
    "augment.timeline",
    "datasets",
    "distributions",
    "experiments.benchmark",
    "formats",
    "learn",
    "learn.batch_augment",
    "metrics",
    "models",
    "postprocessing",
    "recipe",
    "rooms",
)
INTRODUCTION = f"""\
# Python API reference

The examples assume `import synthkit as sk` and `import numpy as np`. A module with two dots in its name, such as
`synthkit.experiments.benchmark`, needs its own import. [Python](python.md) gives an overview.
{NOTICE}
"""
WIDTH = 88


def public_members(module):
    """A module lists them in `__all__` or, if it loads them lazily, in its stub. Otherwise they are its own."""
    if module.exports:
        names = map(str, module.exports)
    elif (stub := module.filepath.with_suffix(".pyi")).exists():
        names = re.findall(r"\bas (\w+)", stub.read_text("utf-8"))
    else:
        names = (name for name, each in module.members.items() if not each.is_alias and is_shown(each))
    found = {name: definition(module[name]) for name in sorted(names, key=str.lower)}
    return {name: each for name, each in found.items() if not each.is_module}


def definition(member):
    """A module hides the function of the same name that its package exports."""
    member = member.final_target if member.is_alias else member
    shadows = member.is_module and member.parent.parent and member.name in member.members
    return definition(member[member.name]) if shadows else member


def is_shown(member):
    return bool(member.docstring) and (not member.name.startswith("_") or member.name == "__call__")


def argument(parameter):
    stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
    annotation = f": {parameter.annotation}" if parameter.annotation else ""
    default = "" if stars or parameter.default is None else f" = {parameter.default}"
    return f"{stars}{parameter.name}{annotation}{default}"


def signature(name, parameters, returns=None):
    parts = []
    for each in (each for each in parameters if each.name not in ("self", "cls")):
        if each.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        parts.append(argument(each))
    ending = f") -> {returns}" if returns else ")"
    line = f"{name}({', '.join(parts)}{ending}"
    if len(line) > WIDTH:
        line = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + ending
    return f"```python\n{line}\n```\n"


def prose(text):
    """The site's Markdown needs an empty line before a list."""
    return re.sub(r"(?m)^([^-\s].*\n)(?=- )", r"\1\n", escaped(text)) + "\n"


def example(text):
    words, prompt, code = text.partition(">>>")
    return prose(words.strip()) * bool(words.strip()) + f"```pycon\n{prompt}{code}\n```\n" * bool(code)


def described(member):
    """Its docstring, a section at a time."""
    if not member.docstring:
        return
    whole = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}
    for section in member.docstring.parse("google", **whole):
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield prose(value)
        elif kind == "admonition":
            yield example(value.description)
        elif kind in ("parameters", "attributes"):
            rows = [(f"`{each.name}`", escaped(one_line(each.description))) for each in value]
            yield table((kind[:-1].capitalize(), "Meaning"), rows)
        elif kind in ("returns", "yields", "raises", "warns"):
            for each in value:
                error = f" `{each.annotation}`" * (kind in ("raises", "warns"))
                yield f"**{kind.capitalize()}**{error}: {escaped(one_line(each.description))}\n"
        else:
            raise ValueError(f"{member.path}: the reference cannot show a section of {kind}")


def is_settings(member):
    return member.is_class and any(base.name == "Settings" for base in member.mro())


def fields(kind, names):
    """Those with a docstring or a type, unless the class's docstring or a public base class explains them."""
    bases = [base for base in kind.mro() if base.path not in names and base.name != "Settings"]
    members = {name: each for base in (*reversed(bases), kind) for name, each in base.members.items()}
    explained = set(re.findall(r"^\s+(\w+):", kind.docstring.value if kind.docstring else "", re.MULTILINE))
    for name, each in members.items():
        if each.is_alias or not each.is_attribute or name.startswith("_") or name in explained:
            continue
        if each.docstring or (each.annotation and "property" not in each.labels):
            annotation = f"`{each.annotation}`".replace(" | ", " or ") if each.annotation else ""
            yield f"`{name}`", annotation, escaped(one_line(each.docstring and each.docstring.value))


def class_entry(name, kind, names):
    if "__init__" in kind.members and name.startswith("sk."):
        yield signature(name, kind["__init__"].parameters)
    if base := next((base for base in kind.mro() if base.path in names), None):
        yield f"A subclass of {link(f'`{names[base.path]}`')}.\n"
    yield from described(kind)
    if rows := list(fields(kind, names)):
        yield table(("Setting" if is_settings(kind) else "Attribute", "Type", "Meaning"), rows)
    for step, transform in TRANSFORMS.items():
        if kind.path == f"{transform.__module__}.{transform.__name__}":
            yield f"The recipe reference gives {link('its defaults and ranges', step, 'reference.md')}.\n"
    for method in kind.members.values():
        if not method.is_alias and method.is_function and is_shown(method):
            yield f"#### `{kind.name}.{method.name}`\n"
            yield signature(method.name, method.parameters, method.returns)
            yield from described(method)


def result_classes(package, functions):
    """The package's own classes that these functions return."""
    for function in functions:
        parts = function.returns.iterate(flat=True) if isinstance(function.returns, griffe.Expr) else ()
        for path in (each.canonical_path for each in parts if isinstance(each, griffe.ExprName)):
            if (
                path.startswith("synthkit.")
                and (found := definition(package.modules_collection[path])).is_class
            ):
                yield found


def page():
    source = Path(synthkit.__file__).parent.parent
    package = griffe.load("synthkit", search_paths=[source], allow_inspection=False)
    modules = {"sk": package} | {f"sk.{name}": package[name] for name in MODULES}
    members = {prefix: public_members(module) for prefix, module in modules.items()}
    # What has several names is described under its first.
    names = {}
    for prefix, found in members.items():
        for name, member in found.items():
            names.setdefault(member.path, f"{prefix}.{name}")

    yield INTRODUCTION
    for prefix, found in members.items():
        yield f"## `{modules[prefix].path}`\n"
        yield from list(described(modules[prefix]))[:1]
        yield ", ".join(link(f"`{name}`", names[member.path]) for name, member in found.items()) + "\n"
        for name, member in found.items():
            if (name := f"{prefix}.{name}") != names[member.path]:
                continue
            yield f"### `{name}`\n"
            if member.is_class:
                yield from class_entry(name, member, names)
                continue
            if member.is_function:
                yield signature(name, member.parameters, member.returns)
            elif member.value and len(str(member.value)) < 3 * WIDTH:
                yield f"```python\n{name} = {member.value}\n```\n"
            yield from described(member)

    functions = [each for found in members.values() for each in found.values() if each.is_function]
    results = {each.path: each for each in result_classes(package, functions) if each.path not in names}
    yield "## Other results\n\nThe functions above also return these classes, which you do not need to import.\n"
    for kind in sorted(results.values(), key=lambda each: each.name):
        yield from (f"### `{kind.name}`\n", *class_entry(kind.name, kind, names))
