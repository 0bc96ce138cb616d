"""Eight float64 values in vector registers, for kernels that treat eight cases at once.

Eight values fill one cache line, and one instruction serves them all. numba does not vectorise so
short a loop, so `_Lanes` gives it LLVM's own vector type, which LLVM lowers to whatever the
processor has. `load` and `store` take an array (rows, 8), or (rows,) where all lanes are alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from morl_envs._support.arrays import Floats
from morl_envs._support.compiled import internal

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LanesType = type("_LanesType", (types.Type,), {"__module__": __name__})
_Lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic that is `emit(builder, *arguments)`; an array arrives as a pointer to a row."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            arguments = []
            for i, kind in enumerate(kinds):
                argument = builder.extract_value(packed[0], i)
                if isinstance(kind, types.Array):
                    argument = context.make_array(kind)(context, builder, argument).data
                    if kind.ndim == 2:
                        argument = builder.bitcast(argument, _VECTOR.as_pointer())
                elif isinstance(kind, types.Integer):
                    argument = context.cast(builder, argument, kind, types.intp)
                arguments.append(argument)
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _emit_load(builder: Any, rows: Any, i: Any) -> Any:
    row = builder.load(builder.gep(rows, [i]), align=8)
    return row if row.type == _VECTOR else _emit_spread(builder, row)


def _emit_store(builder: Any, rows: Any, i: Any, lanes: Any) -> None:
    if rows.type.pointee != _VECTOR:
        lanes = builder.extract_element(lanes, ir.IntType(32)(0))
    builder.store(lanes, builder.gep(rows, [i]), align=8)


def _emit_spread(builder: Any, scalar: Any) -> Any:
    lane = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_where_above(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


def _emit_any_above(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _emit_call(name: str, builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}.v{LANES}f64", (), kind), [x])


def _emit_add_scaled(builder: Any, total: Any, scale: Any, x: Any) -> Any:
    fused = ("contract",)
    product = builder.fmul(_emit_spread(builder, scale), x, flags=fused)
    return builder.fadd(total, product, flags=fused)


def _emit_prefetch(builder: Any, rows: Any, i: Any) -> None:
    address, word = (
        builder.bitcast(builder.gep(rows, [i]), ir.IntType(8).as_pointer()),
        ir.IntType(32),
    )
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, word(0), word(3), word(1)])


spread = _operation(_Lanes, _emit_spread)
where_above = _operation(_Lanes, _emit_where_above)
any_above = _operation(types.boolean, _emit_any_above)
prefetch = _operation(types.void, _emit_prefetch)
larger = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, x, y, x, y))
smaller = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, y, x, x, y))
add = _operation(_Lanes, lambda b, x, y: b.fadd(x, y))
subtract = _operation(_Lanes, lambda b, x, y: b.fsub(x, y))
multiply = _operation(_Lanes, lambda b, x, y: b.fmul(x, y))
root = _operation(_Lanes, partial(_emit_call, "sqrt"))
magnitude = _operation(_Lanes, partial(_emit_call, "fabs"))
load = _operation(_Lanes, _emit_load)
store = _operation(types.void, _emit_store)
add_scaled = _operation(_Lanes, _emit_add_scaled)


@internal
def lanes_array(rows: int, width: int = LANES) -> Floats:
    """Zeros (rows, width), which start on a cache line."""
    buffer = np.zeros(rows * width + LANES)
    skip = (LANES - np.int64(buffer.ctypes.data) // 8 % LANES) % LANES
    return buffer[skip : skip + rows * width].reshape(rows, width)


@intrinsic  # type: ignore[untyped-decorator]
def read_only(_: Any, array: Any) -> Any:
    """The array typed as a model's are, so that a kernel is compiled once for both."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, array, arguments[0])
        return arguments[0]

    return array.copy(readonly=True)(array), generate
