"""`min`, `max` and `int` of numbers, written straight into a kernel.

Numba's own are functions that it compiles for each mix of types, at the cost of a small kernel each time.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba.extending import lower_builtin, type_callable

from sensorfit_kernels.jit.vectors import types

_NUMBERS: Any = types.Number, types.Boolean


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., None]:
    def extreme() -> None:
        pass

    @type_callable(extreme)  # type: ignore[untyped-decorator]
    def _(context: Any) -> Any:
        def typer(first: Any, second: Any, third: Any = None) -> Any:
            given = [types.unliteral(each) for each in (first, second, third) if each is not None]
            return context.unify_types(*given) if all(isinstance(each, _NUMBERS) for each in given) else None

        return typer

    @lower_builtin(extreme, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = signature.return_type
        compare = context.get_function(beats, types.boolean(kind, kind))
        values = (context.cast(builder, *pair, kind) for pair in zip(arguments, signature.args, strict=True))
        return reduce(lambda best, value: builder.select(compare(builder, (value, best)), value, best), values)

    return extreme


def _integer() -> None:
    pass


type_callable(_integer)(lambda _: lambda value: value if isinstance(value, types.Integer) else types.intp)
lower_builtin(_integer, types.Any)(
    lambda context, builder, signature, arguments: context.cast(
        builder, *arguments, *signature.args, signature.return_type
    )
)

REPLACED = {"min": _extreme(operator.lt), "max": _extreme(operator.gt), "int": _integer}
