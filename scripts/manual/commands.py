"""The reference of the commands, from what `--help` shows."""

from pathlib import Path
from typing import get_args, get_type_hints

import typer

from manual.markdown import NOTICE, escaped, link, one_line, table
from synthkit.cli import app

INTRODUCTION = f"""\
# Command reference

`synthkit COMMAND --help` shows the same text in a terminal. Every command is also a [Python function](api.md).
{NOTICE}
"""
PLACEHOLDERS = {Path: "PATH", int: "N", float: "NUMBER"}


def parts(annotation):
    """The types and literal values in an annotation such as `list[Path] | None`."""
    return [part for each in get_args(annotation) for part in parts(each)] or [annotation]


def described(command):
    """Each parameter, with its placeholder and its choices. Typer's own wording differs between its versions."""
    annotations = get_type_hints(command.callback)
    for each in command.params:
        if not each.hidden:
            found = parts(annotations[each.name])
            kind = each.name.upper() if is_argument(each) else PLACEHOLDERS.get(found[0], "TEXT")
            yield each, each.metavar or kind, [part for part in found if isinstance(part, str)]


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def usage(name, command):
    words = [f"synthkit {name}"]
    for each, value, _ in described(command):
        if is_argument(each):
            words.append(value if each.required else f"[{value.strip('[]')}]")
        elif each.required:
            words.append(f"{min(each.opts, key=len)} {value}")
    return " ".join(words) + " [OPTIONS]" * any(not each.required for each in command.params)


def row(parameter, value, choices):
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    spelling = value if is_argument(parameter) else names if parameter.is_flag else f"{names} {value}"
    unset = parameter.default is None or parameter.default is False
    default = "required" if parameter.required else "" if unset else f"`{parameter.default}`"
    listed = f" One of {', '.join(f'`{each}`' for each in choices)}." * bool(choices)
    return f"`{spelling}`", default, escaped(one_line(parameter.help)) + listed


def parameters(command):
    rows = [row(*each) for each in described(command)]
    return [table(("Argument or option", "Default", "Meaning"), rows)] if rows else []


def paragraphs(text):
    """Click keeps the lines of a paragraph that starts with a backspace."""
    for each in filter(None, (text or "").split("\n\n")):
        kept = each.lstrip().startswith("\b")
        yield (
            f"```text\n{each.strip().lstrip(chr(8) + chr(10))}\n```\n"
            if kept
            else escaped(one_line(each)) + "\n"
        )


def page():
    program = typer.main.get_command(app)
    rows = [
        (link(f"`{name}`"), escaped(one_line(command.help.partition("\n\n")[0])))
        for name, command in program.commands.items()
    ]
    yield from (INTRODUCTION, table(("Command", "Purpose"), rows))
    yield from ("These options go before the name of the command.\n", *parameters(program))
    for name, command in program.commands.items():
        yield from (f"## `{name}`\n", f"```text\n{usage(name, command)}\n```\n", *paragraphs(command.help))
        yield from (*parameters(command), *paragraphs(command.epilog))
