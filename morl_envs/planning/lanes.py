"""Eight float64 values in vector registers, for kernels that treat eight preferences at once.

A state's eight values fill one cache line, and a successor costs one vector multiply-add. numba
does not vectorise so short a loop, so `_Lanes` gives it LLVM's own vector type, which LLVM lowers
to whatever the processor has. After editing this file, touch kernels.py to renew numba's cache.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LanesType = type("_LanesType", (types.Type,), {"__module__": __name__})
_Lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic that is `emit(builder, *arguments)`; an array arrives as a pointer to lanes."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            arguments = []
            for i, kind in enumerate(kinds):
                argument = builder.extract_value(packed[0], i)
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, builder, argument).data
                    argument = builder.bitcast(data, _VECTOR.as_pointer())
                elif isinstance(kind, types.Integer):
                    argument = context.cast(builder, argument, kind, types.intp)
                arguments.append(argument)
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _emit_spread(builder: Any, scalar: Any) -> Any:
    lane = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_where_above(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


def _emit_any_above(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _emit_prefetch(builder: Any, rows: Any, i: Any) -> None:
    address, word = (
        builder.bitcast(builder.gep(rows, [i]), ir.IntType(8).as_pointer()),
        ir.IntType(32),
    )
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, word(0), word(3), word(1)])


_FUSED = ("contract",)
spread = _operation(_Lanes, _emit_spread)
where_above = _operation(_Lanes, _emit_where_above)
any_above = _operation(types.boolean, _emit_any_above)
prefetch = _operation(types.void, _emit_prefetch)
larger = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, x, y, x, y))
smaller = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, y, x, x, y))
subtract = _operation(_Lanes, lambda b, x, y: b.fsub(x, y))
load = _operation(_Lanes, lambda b, rows, i: b.load(b.gep(rows, [i]), align=8))
store = _operation(types.void, lambda b, rows, i, x: b.store(x, b.gep(rows, [i]), align=8))
add_scaled = _operation(
    _Lanes,
    lambda b, total, scale, x: b.fadd(
        total, b.fmul(_emit_spread(b, scale), x, flags=_FUSED), flags=_FUSED
    ),
)


@intrinsic  # type: ignore[untyped-decorator]
def read_only(_: Any, array: Any) -> Any:
    """The array typed as a model's are, so that a kernel is compiled once for both."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, array, arguments[0])
        return arguments[0]

    return array.copy(readonly=True)(array), generate
