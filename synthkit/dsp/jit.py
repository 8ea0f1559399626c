"""The one way in which hot loops are compiled."""

import zlib
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from synthkit.runtime.cache_place import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
"""Nothing is called from C, and the wrapper for that takes time to compile."""


class _FilesByKey(IndexDataCacheFile):  # type: ignore[misc]
    """Numba numbers the files in turn, so processes that compile for other types or CPUs at once share a number."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(name := self._data_name(zlib.crc32(repr(key).encode())), data)
        self._save_index(self._load_index() | {key: name})


class _MendingCache(FunctionCache):  # type: ignore[misc]
    """What `cache=True` gives, but code whose file a power cut has left short or zeroed is compiled again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _FilesByKey(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first imports its whole compiler, which takes 0.3 s. Stored code needs only the runtime.
        rtsys.initialize(context)
        try:
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, context)
        except (EOFError, UnpicklingError):
            self.flush()
            return None


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL.

    There is no fastmath: results would then depend on the CPU's vector width, and labels with them.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled._cache = _MendingCache(function)
    except RuntimeError:  # Numba can write neither beside the package nor in the home folder
        numba.config.CACHE_DIR = str(cache_folder() / "compiled")
        compiled._cache = _MendingCache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel that is too small to bear the cost of a call.

    Unlike `njit`, this does not compile it anew for each constant that it is given.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
