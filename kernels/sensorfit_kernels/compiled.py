"""The decorator that compiles a kernel: without the GIL, and cached on disk."""

import hashlib
import os
import re
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

REORDER = {"reassoc", "contract", "nsz", "arcp"}
"""The `fastmath` flags that let sums vectorise. The others let LLVM delete checks for NaN and infinity."""

_KERNEL_IMPORT = re.compile(r"^from sensorfit_kernels\.([\w.]+) import", re.MULTILINE)
_PACKAGE = Path(__file__).parent
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("sensorfit"))
_CONFIGURING = threading.Lock()  # the cache folder is one setting for all threads


@cache
def _fingerprint(source: Path) -> str:
    """A hash of a source file and of the kernel modules that it imports, however indirectly."""
    text = source.read_text(encoding="utf-8")
    imported = (_PACKAGE.joinpath(*name.split(".")).with_suffix(".py") for name in _KERNEL_IMPORT.findall(text))
    parts = [text, *(_fingerprint(path) for path in imported if path != source and path.exists())]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Function | None = None, /, **options: Any) -> Function | Callable[[Function], Function]:
    """Compile with Numba, as `@kernel` or with options of `numba.njit`, as `@kernel(fastmath=REORDER)`.

    Numba's cache notices edits to a kernel's own file only, so each fingerprint gets a cache folder of its own.
    """
    if function is None:
        return lambda function: cast(Function, cast(Any, kernel)(function, **options))
    # A flag that is not given is inherited from whichever caller compiles a function first.
    flags = {"nogil": True, "error_model": "numpy", "fastmath": False, "forceinline": False, "no_cfunc_wrapper": True}
    folder = _CACHE / _fingerprint(Path(function.__code__.co_filename))
    with _CONFIGURING:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            return cast(Function, numba.njit(cache=True, **flags | options)(function))
        except RuntimeError:  # no folder is writable
            return cast(Function, numba.njit(**flags | options)(function))
        finally:
            numba.config.CACHE_DIR = usual
