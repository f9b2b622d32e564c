"""The stand-in for an array during a recording. It computes for real, and notes each op."""

from __future__ import annotations

import gc
import operator
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any

import numpy as np

from ...engine.dispatch import ArrayLike
from ...engine.internal.debugging import users_line
from ...engine.internal.storage import owner_of, snapshot
from ...engine.modes import Observer, current_mode
from ...ops import indexing
from ...ops.arithmetic import astype, cast, stop_gradient
from ...ops.functions import FUNCTIONS, UnsupportedError, as_operand, numpy_name
from ...ops.op import FLOAT64, OPS, UFUNCS, Array, Box, Op, Params, dtype_of, shape_of
from ...ops.shapes import broadcast_to
from ...ops.special import scipy_ufunc
from ...support.trees import tree_flatten, tree_map, tree_unflatten
from ..ir import GUARD, Program, Variable, constant

MAX_STEPS = 2_000_000
PYTHON_NUMBERS = (float, int, bool)
_ARGSORT = OPS["argsort"]


class Recorder(Observer):
    """The program so far, or the reason why there will be none."""

    def __init__(self) -> None:
        self.program = Program()
        self.fallback_reason: str | None = None
        self.alive = 0
        self._writes: dict[int, int] = {}
        self._numbers: dict[float | str, Variable] = {}  # the zeros go by their text, since 0.0 == -0.0

    def give_up(self, reason: str) -> None:
        """From here on the call just computes."""
        if self.fallback_reason is None:
            self.fallback_reason = f"{reason} ({users_line()})"

    def new_input(self, concrete: Array) -> Tracer:
        variable = Variable(shape_of(concrete), dtype_of(concrete), kind=type(concrete))
        self.program.inputs.append(variable)
        return Tracer(self, concrete, variable)

    def lift(self, concrete: Array) -> Tracer:
        return Tracer(self, concrete, constant(concrete))

    def record(self, op: Op, args: Sequence[Variable], params: Params, result: Array) -> Variable:
        if op is not broadcast_to and all(arg.constant is not None for arg in args):
            return constant(result)
        variable = Variable(shape_of(result), dtype_of(result), op, tuple(args), params, kind=type(result))
        self.program.steps.append(variable)
        if len(self.program.steps) > MAX_STEPS:
            self.give_up(f"it takes more than {MAX_STEPS:,} operations; work on arrays, or compile the loop's body")
        return variable

    def on_floats(self, op: Op, args: Sequence[Array]) -> Tracer | None:
        """The usual step of a scalar program, in a fraction of the time. Gives None for any other."""
        numbers, variables = [], []
        for arg in args:
            if type(arg) is Tracer and type(arg._array) is float and arg.recorder is self:
                numbers.append(arg._array)
                variables.append(arg.variable)
            elif type(arg) is float:
                numbers.append(arg)
                variables.append(
                    self._numbers.get(arg or repr(arg)) or self._numbers.setdefault(arg or repr(arg), constant(arg))
                )
            else:
                return None
        steps = self.program.steps
        if (
            op.composite
            or len(steps) >= MAX_STEPS
            or not (variables[0].constant is None or variables[-1].constant is None)
        ):
            return None
        try:
            result = op.scalar(*numbers)  # type: ignore[misc]
        except (ArithmeticError, ValueError):
            return None
        steps.append(Variable((), FLOAT64, op, tuple(variables), {}, None, float))
        return Tracer(self, result, steps[-1])

    def variable_of(self, x: Array) -> Variable:
        if type(x) is not Tracer or x.recorder is not self:
            return constant(concrete(x))
        if x.writes_seen != self.writes_to(x._array):
            self.give_up("it reads an array that it changed through another view; assign through the array itself")
        return x.variable

    def writes_to(self, array: Array, more: int = 0) -> int:
        """How often the memory under `array` has been written to."""
        if type(array) is not np.ndarray:
            return 0
        owner = id(owner_of(array))
        if more:
            self._writes[owner] = self._writes.get(owner, 0) + more
        return self._writes.get(owner, 0)


def active_recorder() -> Recorder | None:
    recorder = current_mode().observer
    return recorder if isinstance(recorder, Recorder) and recorder.fallback_reason is None else None


def concrete(x: Array) -> Array:
    return x._array if type(x) is Tracer else x


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        if type(self._array) is not np.ndarray:
            return compute(self, other)
        self._overwrite(compute(self, other))
        return self

    return method


class Tracer(ArrayLike):
    """`_array` is the real array or number. Outside its own recording, a Tracer acts as just that."""

    __slots__ = ("_array", "parent", "recorder", "variable", "writes_seen")

    def __init__(self, recorder: Recorder, data: Array, variable: Variable) -> None:
        self._level, self._array, self.recorder, self.variable = -1, data, recorder, variable
        self.writes_seen = recorder.writes_to(data) if type(data) is np.ndarray else 0
        self.parent: tuple[Tracer, indexing.Key] | None = None
        recorder.alive += 1

    def __del__(self) -> None:
        self.recorder.alive -= 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._array)  # so that isinstance checks take the branch that they take in a plain run

    def _apply(self, op: Op, args: Sequence[Array], params: Params) -> Array:
        recorder = active_recorder()
        if op.scalar is not None and recorder is self.recorder and (quick := recorder.on_floats(op, args)) is not None:
            return quick
        if recorder is not None and op is stop_gradient:
            return self
        if recorder is not None and op.composite:
            return op.forward(*args, **params)
        inputs = [concrete(arg) for arg in args]
        if op.elementwise and op is not astype and all(type(each) in PYTHON_NUMBERS for each in inputs):
            with np.errstate(all="ignore"):
                result = op.forward(*inputs, **params)
            result = result if dtype_of(result).kind == "b" else np.asarray(result).item()
        else:
            result = op.forward(*inputs, **params)
        if recorder is None:
            return result
        if op is indexing.numbers:
            recorder.give_up("the shape of an array depends on the data; select with np.where(mask, a, b)")
            return result
        tracer = Tracer(recorder, result, recorder.record(op, list(map(recorder.variable_of, args)), params, result))
        if op is indexing.subscript:
            tracer.parent = self, params["key"]
        return tracer

    def _renamed(self, data: Array) -> Array:
        """The same numbers, held as `data`."""
        recorder = active_recorder()
        if recorder is None:
            return data
        variable = recorder.variable_of(self)
        if type(data) is not variable.kind:
            variable = recorder.record(astype, [variable], {"dtype": variable.dtype}, data)
        return Tracer(recorder, data, variable)

    def _snapshot(self) -> Array:
        return self._renamed(snapshot(self._array)) if type(self._array) is np.ndarray else self

    def _as_scalar(self) -> Array:
        return self if type(self._array) is float else self._renamed(float(self._array))

    def _constant(self, array: Array) -> Array:
        recorder = active_recorder()
        return array if recorder is None else recorder.lift(array)

    # Writing

    def _overwrite(self, new: Array) -> None:
        if isinstance(new, Box) and new._level >= 0:
            raise UnsupportedError(
                "Cannot write a Value into a plain array: the gradient would be lost. "
                "Write `a = a + v`, or start from ag.zeros(shape)."
            )
        recorder = active_recorder()
        if recorder is None:
            np.copyto(self._array, concrete(new))
            return
        if self.recorder is not recorder:
            recorder.give_up("it writes into an array that is not an argument; pass it as one, or keep it in a Value")
        if np.can_cast(dtype_of(new), self.dtype, "same_kind"):
            new = broadcast_to(cast(new, self.dtype, copy=False), shape=self.shape)
        variable = recorder.variable_of(new)
        np.copyto(self._array, concrete(new))
        writes, written = recorder.writes_to(self._array, more=1), self
        while True:
            written.variable, written.writes_seen = variable, writes
            if written.parent is None:
                return
            written, key = written.parent
            variable = recorder.record(indexing.replace, [written.variable, variable], {"key": key}, written._array)

    def __setitem__(self, key: Any, part: Any) -> None:
        part = as_operand(part)
        if isinstance(part, ArrayLike) and part._level >= 0:
            part = part._leave()
        if active_recorder() is None:
            self._array[tree_map(concrete, key)] = concrete(part)
        else:
            self._overwrite(indexing.setitem(self, key, part))

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)

    # NumPy calls that are not ops

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Box) and each._level >= 0 for each in inputs):
            return NotImplemented
        (out, *more) = kwargs.get("out", (None,))
        if type(out) is Tracer and not more and method == "__call__" and kwargs.keys() <= {"out", "where"}:
            with np.errstate(all="ignore" if "where" in kwargs else None):
                result = ufunc(*inputs)
            out._overwrite(np.where(kwargs["where"], result, out) if "where" in kwargs else result)
            return out
        if (method == "__call__" and kwargs) or (not (ufunc in UFUNCS or scipy_ufunc(ufunc)) and method == "__call__"):
            return _numpy_call(f"np.{ufunc.__name__}", ufunc, inputs, kwargs)
        try:
            result = super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        except UnsupportedError:
            return _numpy_call(f"np.{ufunc.__name__}.{method}", getattr(ufunc, method), inputs, kwargs)
        if type(result) is Tracer and type(result._array) is float:
            return astype(result, dtype=FLOAT64)  # unlike an operator, a ufunc gives a NumPy scalar
        return result

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: Params) -> Any:
        if any(issubclass(kind, Box) and kind is not Tracer for kind in types):
            return NotImplemented
        if type(out := kwargs.get("out")) is Tracer:
            out._overwrite(function(*args, **{key: given for key, given in kwargs.items() if key != "out"}))
            return out
        lowering = FUNCTIONS.get(function)
        if (recorder := active_recorder()) is not None and lowering is not None:
            if lowering.writes:
                if type(args[0]) is Tracer:
                    return lowering(args, kwargs)
            elif kwargs.get("out") is None:
                # NumPy itself says what is an error here, and of what type and dtype the result is.
                real_args, real_kwargs = tree_map(concrete, (tuple(args), kwargs))
                real = None if lowering.calls_back else function(*real_args, **real_kwargs)
                steps, before = recorder.program.steps, len(recorder.program.steps)
                with suppress(UnsupportedError), np.errstate(all="ignore"):
                    lowered = _conformed(lowering(args, kwargs), real)
                    if not (is_real(real) and any(step.op is _ARGSORT for step in steps[before:])):
                        return lowered
                    del steps[before:]  # only a gradient needs the order; NumPy sorts the numbers much faster
        return _numpy_call(numpy_name(function), function, args, kwargs)

    # Leaving the recording

    def _decided(self) -> Array:
        """The real value, which each replay must then find here too."""
        recorder = active_recorder()
        if recorder is not None and self.size == 1:
            recorder.record(GUARD, [recorder.variable_of(self)], {"value": np.array(self._array)}, True)
        return self._array

    def __bool__(self) -> bool:
        return bool((self if self.dtype.kind == "b" else self != 0)._decided() if active_recorder() else self._array)

    def __index__(self) -> int:
        index = operator.index(self._array)
        self._decided()
        return index

    def __int__(self) -> int:
        return int(self._decided() if self.dtype.kind != "f" else self._leave())

    def _leave(self) -> Array:
        recorder = active_recorder()
        if recorder is not None and (type(self._array) is np.ndarray or self.variable.constant is None):
            recorder.give_up(
                "it needs an array's plain numbers, as .item(), float(), np.asarray(), print() and indexing an "
                "array that is not an argument all do; do that outside, or pass the indexed array in"
            )
        return self._array

    _numbers = _leave

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._leave(), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._array, name):
            raise AttributeError(f"{type(self._array).__name__!r} object has no attribute {name!r}")
        return getattr(self._leave(), name)

    def __hash__(self) -> int:
        return hash(self._leave())

    def __repr__(self) -> str:
        return repr(self._leave())

    def __str__(self) -> str:
        return str(self._leave())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return concrete, (self._leave(),)

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        """Unlike np.copy, it leaves a scalar a scalar."""
        return np.copy(self, *args, **kwargs) if type(self._array) is np.ndarray else self

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__


def _conformed(result: Any, real: Any) -> Any:
    if isinstance(real, (list, tuple)):
        parts = map(_conformed, result, real)
        return type(real)(*parts) if hasattr(real, "_fields") else type(real)(parts)
    if type(result) is not Tracer or real is None:
        return result
    if result.dtype != dtype_of(real):
        result = cast(result, dtype_of(real))
    return result if type(concrete(result)) is type(real) else result._renamed(real)


def _numpy_call(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Params) -> Any:
    """Run a function that is not an op. If it just gives one new array, replays call it too."""
    leaves, structure = tree_flatten((tuple(args), kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, (Tracer, np.ndarray))]
    operands = [leaves[place] for place in places]
    fixed = [None if isinstance(leaf, (Tracer, np.ndarray)) else leaf for leaf in leaves]

    def forward(*arrays: Array) -> Any:
        filled = list(fixed)
        for place, array in zip(places, arrays):
            filled[place] = array
        given, keywords = tree_unflatten(structure, filled)
        return function(*given, **keywords)

    recorder = active_recorder()
    variables = [] if recorder is None else [recorder.variable_of(operand) for operand in operands]
    arrays = [concrete(operand) for operand in operands]
    result = forward(*arrays)
    if recorder is None:
        return result
    if not any(np.may_share_memory(result, a) for a in arrays if type(result) is np.ndarray) and is_real(result):
        return Tracer(recorder, result, recorder.record(Op(name, forward), variables, {}, result))
    recorder.give_up(f"{name} writes into a plain array, or gives no single new one; write `a = a + b`, not `a += b`")
    return result


def is_real(x: Any) -> bool:
    """Whether `x` is an array or a NumPy scalar that compiled code can hold."""
    return (type(x) is np.ndarray or issubclass(type(x), np.generic)) and x.dtype.kind in "fiub" and x.dtype.isnative


def replace_escaped() -> None:
    """Put the real arrays in the place of stand-ins that a recorded call stored in lists, dicts and attributes."""
    escaped = [item for item in gc.get_objects() if type(item) is Tracer]
    for holder in gc.get_referrers(*escaped):
        entries = holder if isinstance(holder, (list, deque, dict)) else getattr(holder, "__dict__", None)
        if type(holder) is CellType:
            holder.cell_contents = concrete(holder.cell_contents)
        elif holder is not escaped and type(holder) is not Tracer and isinstance(entries, (list, deque, dict)):
            for key, item in list(entries.items() if isinstance(entries, dict) else enumerate(entries)):
                if type(item) is Tracer:
                    entries[key] = item._array
