"""A compiled loop as self-contained machine code, with an entry point that Python can call."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from tachiomdb.kernels.jit.compiler import I8, I32, I64, compiling, emit_call

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_POINTER = cgutils.voidptr_t
# Where NumPy 2's public C structures keep their fields, after Python's own header.
_HEADER = object.__basicsize__
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + at for at in (-8, 0, 8, 16, 40, 48))
_KIND, _BYTE_ORDER, _ITEM_SIZE = (_HEADER + at for at in (8, 10, 24))
_C_CONTIGUOUS = 1
_SWAPPED = ord(np.dtype(np.int32).newbyteorder().byteorder)


def _field_types(annotated: Any) -> list[Any]:
    """The numba types of a function's parameters or a named tuple's fields."""
    hints = get_type_hints(annotated, include_extras=True)
    return [_numba_type(hint) for name, hint in hints.items() if name != "return"]


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        _, dtype, rank = get_args(hint)
        return types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C")
    if hint is np.ndarray:
        raise TypeError("an array that Python hands to a kernel needs a type from arrays.py")
    return _SCALARS.get(hint) or types.BaseTuple.from_types(_field_types(hint), hint)


class _Entry:
    """Emits a function from a tuple of Python objects to a result, or to NULL and an exception."""

    def __init__(self, context: Any, module: Any, name: str) -> None:
        self._function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER]), name)
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self._context, self._python = context, context.get_python_api(self._builder)

    def _fail_if(self, condition: Any, exception: str = "", message: str = "") -> None:
        with self._builder.if_then(condition, likely=False):
            if exception:
                self._python.err_set_string(f"tachiomdb_{exception}", message)
            self._builder.ret(_POINTER(None))

    def _read(self, address: Any, offset: int, kind: Any) -> Any:
        builder = self._builder
        return builder.load(builder.bitcast(builder.gep(address, [I64(offset)]), kind.as_pointer()))

    def _check_array(self, kind: Any, source: Any) -> None:
        builder, read, wanted = self._builder, self._read, as_dtype(kind.dtype)
        refusal = "TypeError", f"a kernel expected {kind}"
        given = read(source, _TYPE, _POINTER)
        ndarray = self._python.get_c_object("tachiomdb_ndarray")
        is_array = emit_call(builder, "PyType_IsSubtype", I32, given, ndarray)
        self._fail_if(cgutils.is_null(builder, is_array), *refusal)
        dtype = read(source, _DTYPE, _POINTER)
        unlike = builder.icmp_signed("==", read(dtype, _BYTE_ORDER, I8), I8(_SWAPPED))
        for found, expected in (
            (read(source, _RANK, I32), kind.ndim),
            (builder.and_(read(source, _FLAGS, I32), I32(_C_CONTIGUOUS)), _C_CONTIGUOUS),
            (read(dtype, _KIND, I8), ord(wanted.kind)),
            (read(dtype, _ITEM_SIZE, I64), wanted.itemsize),
        ):
            unlike = builder.or_(unlike, builder.icmp_signed("!=", found, found.type(expected)))
        self._fail_if(unlike, *refusal)

    def _array(self, kind: Any, source: Any) -> Any:
        """The caller's tuple keeps it alive."""
        self._check_array(kind, source)
        shape, size = self._read(source, _SHAPE, _POINTER), I64(as_dtype(kind.dtype).itemsize)
        lengths, strides = [self._read(shape, 8 * axis, I64) for axis in range(kind.ndim)], [size]
        for length in lengths[:0:-1]:
            strides.insert(0, self._builder.mul(strides[0], length))
        array = self._context.make_array(kind)(self._context, self._builder)
        data = self._read(source, _DATA, array.data.type)
        populate_array(array, data, lengths, strides, size, meminfo=None)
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

    def _boxed(self, kind: Any, value: Any) -> Any:
        python = self._python
        if isinstance(kind, types.BaseTuple):
            boxed = python.tuple_new(len(kind))
            self._fail_if(cgutils.is_null(self._builder, boxed))
            for position, item in enumerate(cgutils.unpack_tuple(self._builder, value)):
                python.tuple_setitem(boxed, position, self._boxed(kind[position], item))
            return boxed
        boxes = {types.int64: python.long_from_longlong, types.float64: python.float_from_double}
        return python.make_none() if kind == types.none else boxes[types.unliteral(kind)](value)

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
        builder.ret(self._boxed(returned, result))


@compiling()
def machine_code(module_name: str, name: str, entry: str, keep_gil: bool) -> bytes:
    """An object file whose function `entry` runs the named loop."""
    loop = getattr(import_module(module_name), name)
    signature = tuple(_field_types(loop.py_func))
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
    # A tuple of arrays is passed as hundreds of words, few of which any one function uses.
    passes.add_dead_arg_elimination_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)
