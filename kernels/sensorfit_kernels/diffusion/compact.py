"""Decorators for kernels that only one entry calls.

Numba optimises each function by itself, and again inside each caller. Left alone, LLVM unrolls every short loop and
inlines every call at each level, which takes several times as long to compile and runs slower. So all but the entry
are optimised for size, and only those marked `inline` are inlined.
"""

from typing import Any

from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER


class _Lower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")
        if not self.flags.forceinline:
            self.function.attributes.add("noinline")
            self.function.attributes.add("cold")  # so that a caller's loop keeps its values in registers


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "compact_lowering"
    lowering_class = _Lower


class _Compiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(_Lowering if each is NativeLowering else each, name) for each, name in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


routine = kernel(**INNER, pipeline_class=_Compiler)
inline = kernel(**INNER, pipeline_class=_Compiler, forceinline=True, fastmath={"contract"})
entry = kernel(_nrt=False)
