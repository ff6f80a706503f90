"""Many arrays behind one pointer, for kernels.

Numba passes a tuple of arrays field by field, so a call with two dozen of them copies some two hundred words, and is
slow to compile too. A handle is the address of a table that says where each array lies. Inside a kernel it has the
tuple's attributes. All 2-D arrays have one width, which the handle carries, so that where a kernel opens it with a
constant the loops over a row unroll.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils
from numba.core.types import Type
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from sensorfit_kernels.estimator import Indices
from sensorfit_kernels.jit.vectors import intrinsic, types

_WORD = ir.IntType(64)


def _leaves(arrays: tuple[Any, ...]) -> Iterator[Any]:
    for array in arrays:
        yield from _leaves(array) if isinstance(array, tuple) else [array]


def table_of(arrays: tuple[Any, ...]) -> Indices:
    """The address and length of each array, which must be C-contiguous. The table does not keep them alive."""
    return np.array([(array.ctypes.data, len(array)) for array in _leaves(arrays)], np.int64).reshape(-1)


def _numba_type(annotation: Any) -> Any:
    if hasattr(annotation, "_fields"):
        return types.NamedTuple([_numba_type(each) for each in annotation.__annotations__.values()], annotation)
    dtype, dimensions = annotation.__metadata__
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C")


class _HandleType(Type):
    def __init__(self, arrays: type) -> None:
        self.members = _numba_type(arrays)
        super().__init__(arrays.__name__)


@register_model(_HandleType)
class _HandleModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, [("table", types.CPointer(types.int64)), ("width", types.int64)])


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = _HandleType

    def generic_resolve(self, handle: Any, name: str) -> Any:
        return dict(zip(handle.members.fields, handle.members, strict=True)).get(name)


def _count_arrays(kind: Any) -> int:
    return 1 if isinstance(kind, types.Array) else sum(map(_count_arrays, kind))


@lower_getattr_generic(_HandleType)  # type: ignore[untyped-decorator]
def _member(context: Any, builder: Any, handle_type: Any, value: Any, name: str) -> Any:
    handle = cgutils.create_struct_proxy(handle_type)(context, builder, value)
    members, place = handle_type.members.types, handle_type.members.fields.index(name)
    words = count(2 * _count_arrays(members[:place]))

    def next_word() -> Any:
        word = builder.load(builder.gep(handle.table, [_WORD(next(words))]))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    def build(kind: Any) -> Any:
        if not isinstance(kind, types.Array):
            return context.make_tuple(builder, kind, [build(each) for each in kind])
        array = context.make_array(kind)(context, builder)
        size = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        data, shape, strides = builder.inttoptr(next_word(), array.data.type), [next_word()], [size]
        if kind.ndim == 2:
            shape, strides = [*shape, handle.width], [builder.mul(size, handle.width), size]
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()

    return build(members[place])


def opener(arrays: type) -> Callable[..., Any]:
    """`open(table, width)` for kernels, given a NamedTuple whose arrays are `Annotated` with a dtype and dimensions."""
    handle_type = _HandleType(arrays)

    @intrinsic
    def open_handle(_: Any, table: Any, width: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            handle = cgutils.create_struct_proxy(handle_type)(context, builder)
            handle.table, handle.width = context.make_array(table)(context, builder, arguments[0]).data, arguments[1]
            return handle._getvalue()

        return handle_type(table, types.int64), generate

    return open_handle
