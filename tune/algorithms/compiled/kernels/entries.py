"""Give every kernel a second entry point, the same for all signatures, so that compiled code can call any.

An entry takes a row of addresses: of itself, of the place for the result, and of each argument.
"""

from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, compiler, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

ENTRY = ir.FunctionType(ir.IntType(32), [cgutils.voidptr_t, cgutils.voidptr_t.as_pointer()])


class _LowerWithEntry(lowering.Lower):
    def create_cfunc_wrapper(self) -> None:
        """Numba calls this for its own C wrapper, so the entry is cached with the kernel as that would be."""
        context, description = self.context, self.fndesc
        module = context.create_module("entry")
        kernel_type = context.call_conv.get_function_type(description.restype, description.argtypes)
        kernel = ir.Function(module, kernel_type, description.llvm_func_name)
        entry = ir.Function(module, ENTRY, description.llvm_cfunc_wrapper_name)
        builder, (exception, row) = ir.IRBuilder(entry.append_basic_block()), entry.args

        def address(column: int, pointer_type: ir.Type) -> Any:
            return builder.bitcast(builder.load(cgutils.gep(builder, row, column)), pointer_type)

        values = [
            context.unpack_value(builder, kind, address(column, context.get_data_type(kind).as_pointer()))
            for column, kind in enumerate(description.argtypes, 2)
        ]
        outcomes = address(1, kernel_type.args[0]), builder.bitcast(exception, kernel_type.args[1])
        arguments = context.get_arg_packer(description.argtypes).as_arguments(builder, values)
        builder.ret(builder.call(kernel, [*outcomes, *arguments], attrs=("noinline",)))
        self.library.add_ir_module(module)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "tune_lowering"
    lowering_class: Any = _LowerWithEntry


class CompilerWithEntries(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, text)
            for step, text in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


@cache
def entry_of(kernel: Any) -> int:
    """The address of a loaded kernel's entry."""
    (compiled,) = kernel.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def publish(kernel: Any) -> None:
    """Let kernels that are loaded later call this one, as `jit.linked` does."""
    (compiled,) = kernel.overloads.values()
    binding.add_symbol(
        symbol_of(kernel), compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    )


def symbol_of(kernel: Any) -> str:
    return f"{kernel.py_func.__module__}.{kernel.py_func.__name__}"
