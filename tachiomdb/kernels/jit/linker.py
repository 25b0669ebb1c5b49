"""A compiled loop as self-contained machine code, with an entry point that Python can call."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, get_type_hints

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from tachiomdb.kernels.jit.compiler import I32, I64, compiling, emit_call

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_POINTER = cgutils.voidptr_t
# CPython's Py_buffer: data, owner, bytes, item size, read-only, rank, format, shape, strides.
_BUFFER = ir.LiteralStructType(
    [_POINTER, _POINTER, I64, I64, I32, I32, _POINTER, *[I64.as_pointer()] * 4]
)
_C_CONTIGUOUS = 0x38


def _field_types(annotated: Any, values: Sequence[Any]) -> list[Any]:
    """The numba types of a function's parameters or a named tuple's fields."""
    hints = [hint for name, hint in get_type_hints(annotated).items() if name != "return"]
    return [_numba_type(hint, value) for hint, value in zip(hints, values, strict=True)]


def _numba_type(hint: Any, value: Any) -> Any:
    if hint is np.ndarray:
        return types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    return _SCALARS.get(hint) or types.BaseTuple.from_types(_field_types(hint, value), hint)


class _Entry:
    """Emits a function from a tuple of Python objects to a result, or to NULL and an exception."""

    def __init__(self, context: Any, module: Any, name: str) -> None:
        self._function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER]), name)
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self._context, self._python = context, context.get_python_api(self._builder)
        self._buffer = self._builder.alloca(_BUFFER)

    def _fail_if(self, condition: Any, exception: str = "", message: str = "") -> None:
        with self._builder.if_then(condition, likely=False):
            if exception:
                self._python.err_set_string(f"tachiomdb_{exception}", message)
            self._builder.ret(_POINTER(None))

    def _array(self, kind: Any, source: Any) -> Any:
        context, builder, buffer = self._context, self._builder, self._buffer
        status = emit_call(builder, "PyObject_GetBuffer", I32, source, buffer, I32(_C_CONTIGUOUS))
        self._fail_if(cgutils.is_not_null(builder, status))
        data, _, _, size, _, rank, _, shape, *_ = cgutils.unpack_tuple(
            builder, builder.load(buffer)
        )
        expected = I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        other_rank = builder.icmp_signed("!=", rank, I32(kind.ndim))
        unlike = builder.or_(other_rank, builder.icmp_signed("!=", size, expected))
        self._fail_if(unlike, "TypeError", f"a kernel expected {kind}")
        lengths = [builder.load(builder.gep(shape, [I64(axis)])) for axis in range(kind.ndim)]
        # The caller's tuple keeps the array alive, so the view can go at once.
        emit_call(builder, "PyBuffer_Release", ir.VoidType(), buffer)
        strides = [expected]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(data, array.data.type)
        populate_array(array, data, lengths, strides, expected, meminfo=None)
        return array._getvalue()

    def _fields(self, kinds: Sequence[Any], source: Any) -> list[Any]:
        values = []
        for position, kind in enumerate(kinds):
            item = self._python.tuple_getitem(source, position)
            self._fail_if(cgutils.is_null(self._builder, item))
            values.append(self._value(kind, item))
        return values

    def _value(self, kind: Any, source: Any) -> Any:
        if isinstance(kind, types.Array):
            return self._array(kind, source)
        if isinstance(kind, types.BaseTuple):
            return self._context.make_tuple(self._builder, kind, self._fields(kind, source))
        if kind == types.float64:
            return self._python.float_as_double(source)
        if kind == types.int64:
            return self._python.long_as_longlong(source)
        return cgutils.is_not_null(self._builder, self._python.object_istrue(source))

    def emit(self, compiled: Any, keep_gil: bool) -> None:
        context, builder, python = self._context, self._builder, self._python
        kinds, returned = compiled.signature.args, compiled.signature.return_type
        values = self._fields(kinds, self._function.args[0])
        self._fail_if(python.c_api_error())
        callee = context.declare_function(builder.module, compiled.fndesc)
        thread = None if keep_gil else python.save_thread()
        status, result = context.call_conv.call_function(builder, callee, returned, kinds, values)
        if thread is not None:
            python.restore_thread(thread)
        self._fail_if(status.is_error, "IndexError", "a kernel failed a bounds check")
        boxes = {types.int64: python.long_from_longlong, types.float64: python.float_from_double}
        builder.ret(python.make_none() if returned == types.none else boxes[returned](result))


@compiling()
def machine_code(
    module_name: str, name: str, arguments: Sequence[Any], entry: str, keep_gil: bool
) -> bytes:
    """An object file whose function `entry` runs the named loop on such arguments."""
    loop = getattr(import_module(module_name), name)
    signature = tuple(_field_types(loop.py_func, arguments))
    loop.compile(signature)
    compiled = loop.overloads[signature]
    context = compiled.target_context
    source = context.create_module(entry)
    _Entry(context, source, entry).emit(compiled, keep_gil)
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(source)))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry and "llvm." not in symbol.name:
            symbol.linkage = "internal"
    triple, processor, features = context.codegen().magic_tuple()
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(processor, features, opt=3, jit=True)
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)
