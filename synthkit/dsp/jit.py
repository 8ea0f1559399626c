"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from synthkit.cache_place import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL.

    There is no fastmath: results would then depend on the CPU's vector width, and labels with them.
    """
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy")
    try:
        return cast(Function, compiler(function))
    except RuntimeError:  # Numba can write neither beside the package nor in the home folder
        numba.config.CACHE_DIR = str(cache_folder() / "compiled")
        return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """Compile a part of a kernel that is too small to bear the cost of a call.

    Unlike `njit`, this does not compile it anew for each constant that it is given.
    """
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))
