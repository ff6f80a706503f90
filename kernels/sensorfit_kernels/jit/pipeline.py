"""Numba's compiler, with less work.

Numba optimises every function and makes machine code of it, and then does both again inside each caller. Here a kernel
that only other kernels call is left to the outermost of them. With the passes that no kernel needs left out, and
the garbage collector paused, a kind compiles in 0.6 of the time.
"""

import builtins
import gc
from typing import Any

from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables

from sensorfit_kernels.jit.scalars import REPLACED


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Numba would build its passes for each mere declaration too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _Inner(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """In place of the code generator's, which would write into machine code."""


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceBuiltins(FunctionPass):  # type: ignore[misc]
    _name = "replace_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for each in block.find_insts(ir.Assign):
                if isinstance(each.value, ir.Global) and each.value.value is getattr(builtins, each.value.name, None):
                    each.value.value = REPLACED.get(each.value.name, each.value.value)
        return True


class Pipeline(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state, (pipeline,) = self.state, super().define_pipelines()
        library = _Inner if state.flags.no_cpython_wrapper else _Library
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
        pipeline.add_pass_after(_ReplaceBuiltins, InlineInlinables)
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """The garbage collector would take a seventh of the time, and find little."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()
