"""The decorator that compiles a kernel: without the GIL, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba

from sensorfit_kernels.jit.caching import KernelCache
from sensorfit_kernels.jit.pipeline import Pipeline

Function = TypeVar("Function", bound=Callable[..., Any])

REORDER = {"reassoc", "contract", "nsz", "arcp"}
"""The `fastmath` flags that let sums vectorise. The others let LLVM delete checks for NaN and infinity."""


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Function | None = None, /, **options: Any) -> Function | Callable[[Function], Function]:
    """Compile with Numba, as `@kernel` or with options of `numba.njit`, as `@kernel(fastmath=REORDER)`."""
    if function is None:
        return lambda function: cast(Function, cast(Any, kernel)(function, **options))
    # A flag that is not given is inherited from whichever caller compiles a function first.
    flags = {"nogil": True, "error_model": "numpy", "fastmath": False, "forceinline": False, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(pipeline_class=Pipeline, **flags | options)(function)
    if not options.get("no_cpython_wrapper"):
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)
