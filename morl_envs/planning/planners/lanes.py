"""Eight float64 values in one vector register, so that a kernel treats eight cases at once.

Eight values fill one cache line, and one instruction serves them all. numba does not vectorise so
short a loop, so `Lanes` gives it LLVM's own vector type, with the operators +, -, * and /.

`load` gives lanes from an array (rows, 8), and a plain float from an array (rows,). The other
functions take either, so one kernel serves both eight preferences and a single one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from morl_envs._support.arrays import Floats

LANES = 8

_VECTOR, _WORD = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)
_LanesType = type("_LanesType", (types.Type,), {"__module__": __name__})
_Lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned(*shape: int) -> Floats:
    """An uninitialised array that starts on a cache line."""
    buffer = np.empty(math.prod(shape) + LANES)
    skip = -buffer.__array_interface__["data"][0] // 8 % LANES
    return buffer[skip : skip - LANES].reshape(shape)


def in_blocks(rows: Floats) -> Floats:
    """(n, k) as (blocks, k, 8), a row in each lane. The last row fills any lanes left over."""
    lanes = np.minimum(np.arange(-(-len(rows) // LANES) * LANES), len(rows) - 1)
    return np.ascontiguousarray(rows[lanes.reshape(-1, LANES)].transpose(0, 2, 1))


def _is_wide(kind: Any) -> bool:
    return bool(kind == _Lanes or getattr(kind, "ndim", 0) == 2)


def _operand(context: Any, builder: Any, value: Any, kind: Any, wide: bool) -> Any:
    """An array as a pointer to its rows, an index as it is, and a float in every lane if `wide`."""
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, value).data
        return builder.bitcast(data, _VECTOR.as_pointer()) if wide else data
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.intp)
    if wide and kind != _Lanes:
        lane = builder.insert_element(_VECTOR(None), value, _WORD(0))
        return builder.shuffle_vector(lane, lane, ir.VectorType(_WORD, LANES)(None))
    return value


def _function(emit: Callable[..., Any], result: Any = None) -> Any:
    """The function that `emit(builder, *operands)` compiles. By default its result is like them."""

    def typer(_: Any, *kinds: Any) -> Any:
        wide = any(map(_is_wide, kinds))

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            given = [(builder.extract_value(packed[0], i), kind) for i, kind in enumerate(kinds)]
            value = emit(builder, *(_operand(context, builder, *one, wide) for one in given))
            return context.get_dummy_value() if result is types.void else value

        returned = result or (_Lanes if wide else types.float64)
        return returned(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values, signature.args, strict=True)
        operands = [_operand(context, builder, *one, wide=True) for one in given]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    type_callable(symbol)(lambda _: lambda x, y: _Lanes if _Lanes in (x, y) else None)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Float), (types.Float, _Lanes)):
        lower_builtin(symbol, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _where_above(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


def _any_above(builder: Any, left: Any, right: Any) -> Any:
    width = LANES if left.type == _VECTOR else 1
    bits = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(width))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _greatest(builder: Any, x: Any) -> Any:
    if x.type != _VECTOR:
        return x
    top, *others = (builder.extract_element(x, _WORD(lane)) for lane in range(LANES))
    for other in others:
        top = _where_above(builder, other, top, other, top)
    return top


def _prefetch(builder: Any, rows: Any, i: Any) -> None:
    address = builder.bitcast(builder.gep(rows, [i]), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, _WORD(0), _WORD(3), _WORD(1)])


load = _function(lambda b, rows, i: b.load(b.gep(rows, [i]), align=8))
store = _function(lambda b, rows, i, x: b.store(x, b.gep(rows, [i]), align=8), types.void)
prefetch = _function(_prefetch, types.void)
filled = _function(lambda b, rows, x: x)
"""`filled(rows, x)` is the float x in the form that `load(rows, i)` has."""
where_above = _function(_where_above)
larger = _function(lambda b, x, y: _where_above(b, x, y, x, y))
smaller = _function(lambda b, x, y: _where_above(b, y, x, x, y))
magnitude = _function(lambda b, x: _where_above(b, x, b.fneg(x), x, b.fneg(x)))
any_above = _function(_any_above, types.boolean)
greatest = _function(_greatest, types.float64)
