"""A fingerprint of the user's code, so that work is not resumed once that code has changed."""

import dis
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_OURS_AND_PYTHONS = (f"{Path(__file__).parents[1]}{os.sep}", sysconfig.get_path("stdlib"), "<frozen ")


def fingerprint(code: object) -> str:
    """Identify a function, a class, a partial or a callable object, alike in every process.

    It covers the compiled code, the defaults, the closure, an object's attributes, and the globals that the code
    reads, and so on through all of the user's own code. Comments and the file's place do not count. An installed
    library counts only by name, but for the file that defines `code`. Files that the code opens are not seen.
    """
    file = _file_of(code if isinstance(code, type | FunctionType) else type(code))
    is_installed = _INSTALLED.search(file) and Path(file).is_file()
    return _digest((Path(file).read_bytes() if is_installed else None, code), {})[:32]


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    """`seen` ends cycles. It holds each value too, so that no other can get its id."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if type(value) is bytes:
        return hashlib.sha256(value).hexdigest()
    if id(value) not in seen:
        seen[id(value)] = value, "itself"
        digests = [_digest(part, seen) for part in _parts(value)]
        if isinstance(value, set | frozenset):
            digests.sort()
        text = repr((type(value).__name__, digests))
        seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    """The values that make this one what it is."""
    match value:
        case tuple() | list() | set() | frozenset():
            return list(value)
        case dict():
            return list(value.items())
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            return [value.__defaults__, value.__kwdefaults__, *_function_parts(value)]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case ModuleType():
            return [value.__name__]
        case type() if _is_library(value):
            return [value.__module__, value.__qualname__]
        case type():
            own = vars(value).items()
            return [value.__bases__, {k: v for k, v in own if k[:2] != "__" or isinstance(v, FunctionType)}]
        case BaseModel():
            return [type(value), {name: getattr(value, name) for name in type(value).model_fields}]
    with suppress(Exception):  # what cannot be pickled, such as a lock, is known only by its type
        return [type(value), *_state(value)]
    return [type(value)]


def _state(value: Any) -> list[Any]:
    if hasattr(value, "__wrapped__") and _is_library(type(value)):  # a static, cached or compiled function
        return [value.__wrapped__]
    if type(value).__module__.startswith("audiomentations."):  # `parameters` holds its last random draws
        return [{name: each for name, each in vars(value).items() if name != "parameters"}]
    if hasattr(value, "detach") and hasattr(value, "numpy"):  # a tensor's pickle holds its address
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.dtype.str, value.shape, value.tobytes()]
    pickled = value.__name__ if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
    if isinstance(pickled, str):
        return [pickled]
    return [list(each) if isinstance(each, Iterator) else each for each in pickled]


def _function_parts(function: FunctionType) -> Iterator[Any]:
    steps = list(_instructions(function.__code__))
    # A variable that the function sets is its working state, such as a model that it loads on first use.
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    assigned |= {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            yield None if name in assigned else cell.cell_contents
    if _is_library(function):
        yield from (function.__module__, function.__qualname__)
        return
    yield function.__code__
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    read = [step.argval for step in steps if step.opname == "LOAD_GLOBAL" and step.argval not in assigned]
    for name in read:
        yield (found := function.__globals__.get(name))
        if isinstance(found, ModuleType) and not _is_library(found):
            yield [vars(found).get(each) for each in attributes]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _file_of(code: type | FunctionType | ModuleType) -> str:
    if isinstance(code, FunctionType):
        return code.__code__.co_filename
    name = code.__name__ if isinstance(code, ModuleType) else code.__module__
    built_in = "<frozen >" if name in sys.builtin_module_names else ""
    return getattr(sys.modules.get(name), "__file__", None) or built_in


def _is_library(code: type | FunctionType | ModuleType) -> bool:
    file = _file_of(code)
    return bool(_INSTALLED.search(file)) or file.startswith(_OURS_AND_PYTHONS)
