"""Turning a Relax module, whose kernels are scheduled, into a host function that calls them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tvm
from tvm import ir, relax, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.core.spec import as_index
from topi_ext.executor import kernels
from topi_ext.executor.frame import Frame, Tensor, nth_slot, runtime
from topi_ext.executor.weights import Weights
from topi_ext.relax.transform.rewrite import operator_name
from topi_ext.schedules.lowering.addresses import at_offset
from topi_ext.schedules.lowering.ir import is_buffer, same, substitute

#: What a Relax variable holds: a `Tensor`, a tuple of values, a list of sizes, or a number.
Value = Any
#: Any calling convention but the default keeps TVM from giving a function its packed interface.
_UNPACKED = 1


class Step(NamedTuple):
    """A call of a kernel, for a profile."""

    kernel: str
    #: Of its tensors, the last of which it writes. A size that varies is None.
    shapes: list[tuple[int | None, ...]]


@dataclass
class Host:
    """`own_host`, as `runtime/native/model.h` declares it, and all that it needs."""

    functions: dict[ir.GlobalVar, tirx.PrimFunc] = field(default_factory=dict)
    weights: Weights = field(default_factory=Weights)
    arena_bytes: int = 0
    steps: list[Step] = field(default_factory=list)
    #: Whether `main` gave a tuple, which it does even for some single outputs.
    gives_tuple: bool = False

    @staticmethod
    def of(mod: tvm.IRModule) -> "Host":
        """`mod` comes from `relax.pipeline.to_kernel_calls`."""
        host = Host(gives_tuple=isinstance(mod["main"].ret_ty, relax.TupleType))
        main, host.arena_bytes = _Function(host, mod, {}, has_arena=True).lower(mod["main"])
        exported = {"global_symbol": "own_host", "calling_conv": _UNPACKED}
        host.functions[ir.GlobalVar("own_host")] = main.with_attrs(exported)
        host.weights.finish()
        return host


class _Function:
    def __init__(
        self, host: Host, mod: tvm.IRModule, lowered: dict[str, ir.GlobalVar], *, has_arena: bool
    ) -> None:
        self.host, self.mod, self.lowered = host, mod, lowered
        self.frame = Frame(has_arena)
        self.values: dict[ir.Var, Value] = {}
        self.sizes: dict[ir.Var, Expr] = {}

    def lower(self, func: relax.Function) -> tuple[tirx.PrimFunc, int]:
        frame, kinds = self.frame, [param.ty for param in func.params]
        inputs = self._received(frame.tensors, relax.TupleType(kinds), frozenset())
        self.values |= zip(func.params, self._matched(inputs, kinds, "the model"), strict=True)
        self._give(nth_slot(frame.tensors, len(inputs)), func.body)
        body, arena_bytes = frame.finish()
        return kernels.private_function(frame.params, body), arena_bytes

    def _give(self, slots: Expr, body: relax.SeqExpr) -> frozenset[Any]:
        """Run a body, and put its tensors in the slots. Gives the regions that they may lie in."""
        for binding in (binding for block in body.blocks for binding in block.bindings):
            self.frame.next_step()
            value = self._value(binding.value)
            if isinstance(binding, relax.MatchCast):
                (value,) = self._matched([value], [binding.var.ty], "a tensor")
            self.values[binding.var] = value
        self.frame.next_step()
        results = [*_leaves(self._value(body.body))]
        for number, tensor in enumerate(results):
            self.frame.put(nth_slot(slots, number), tensor)
        return frozenset().union(*(tensor.regions for tensor in results))

    def _received(self, slots: Expr, kind: Any, regions: frozenset[Any]) -> Value:
        """The tensors in some slots, as a value of this type."""
        numbers = iter(range(_count(kind)))

        def value(kind: Any) -> Value:
            if isinstance(kind, relax.TupleType):
                return tuple(map(value, kind.fields))
            address = nth_slot(slots, next(numbers))
            return self.frame.held_in(address, str(kind.dtype), kind.ndim, regions)

        return value(kind)

    # Expressions

    def _value(self, expr: ir.Expr) -> Value:
        if ir.is_prim_expr(expr):
            return self.values[expr] if expr in self.values else self._size(expr)
        if isinstance(expr, ir.Var):
            return self.values[expr]
        if isinstance(expr, ir.GenericConst):
            array = expr.value.numpy()
            data = at_offset(self.frame.weights, as_index(self.host.weights.offset_of(array)))
            return Tensor(data, [*map(as_index, array.shape)], str(expr.ty.dtype))
        if isinstance(expr, relax.ShapeExpr):
            return [*map(self._size, expr.values)]
        if isinstance(expr, relax.Tuple):
            return tuple(map(self._value, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            return self._value(expr.tuple_value)[expr.index]
        if isinstance(expr, relax.If):
            return self._branch(expr)
        if isinstance(expr.op, ir.GlobalVar):
            is_kernel = isinstance(self.mod[expr.op], tirx.PrimFunc)
            call = self._call_kernel if is_kernel else self._call_function
            return call(expr, [*map(self._value, expr.args)])
        return self._builtin(expr)

    def _size(self, size: Expr) -> Expr:
        return substitute(size, self.sizes)

    def _builtin(self, call: ir.Call) -> Value:
        name = str(getattr(call.op, "global_symbol", operator_name(call))).removeprefix(
            "vm.builtin."
        )
        first = self._value(call.args[0])
        if name == "builtin.alloc_tensor":
            return self.frame.allocate(first, str(call.ty.dtype))
        if name == "reshape":
            return replace(first, shape=self._value(call.args[1]))
        if name == "copy" and isinstance(call.ty, relax.ShapeType):
            # Through memory, or TVM writes a long size out in every later one, many times over.
            program = self.frame.program
            return [program.bind("size", program.let(size)) for size in first]
        if name == "copy":
            return first
        if name == "tuple_getitem":
            return first[int(call.args[1])]
        if name == "shape_of":
            return list(first.shape)
        if name == "tensor_to_shape":
            data = self.frame.use(first)
            return [self.frame.read("element", data, n) for n in range(int(*first.shape))]
        raise NotImplementedError(f"the executor has no rule for {name}")

    def _branch(self, choice: relax.If) -> Value:
        frame, condition = self.frame, self._value(choice.cond)
        slots, regions, outside = frame.new_slots(_count(choice.ty)), frozenset[Any](), self.sizes
        is_true = runtime("is_true", frame.use(condition), condition.item_bytes) != 0
        for is_first, arm in ((True, choice.true_branch), (False, choice.false_branch)):
            self.sizes = dict(outside)
            with (
                frame.program.when(is_true) if is_first else frame.program.otherwise(),
                frame.arm(),
            ):
                regions |= self._give(slots, arm)
        self.sizes = outside
        return self._received(slots, choice.ty, regions)

    def _call_function(self, call: ir.Call, arguments: Sequence[Tensor]) -> Value:
        frame, name = self.frame, call.op.name_hint
        if name not in self.lowered:
            self.lowered[name] = ir.GlobalVar(f"function.{name}")
            callee = _Function(self.host, self.mod, self.lowered, has_arena=False)
            self.host.functions[self.lowered[name]], _ = callee.lower(self.mod[name])
        slots = frame.new_slots(len(arguments) + _count(call.ty))
        for number, tensor in enumerate(arguments):
            frame.put(nth_slot(slots, number), tensor)
        given = [frame.arena, frame.weights, slots]
        frame.fail_if(ir.Call(self.lowered[name], given, ret_ty=kernels.STATUS) != 0)
        regions = frozenset[Any]().union(*(tensor.regions for tensor in arguments))
        return self._received(nth_slot(slots, len(arguments)), call.ty, regions)

    def _call_kernel(self, call: ir.Call, arguments: Sequence[Value]) -> tuple[()]:
        frame, name, func = self.frame, call.op.name_hint, self.mod[call.op]
        if name not in self.lowered:
            self.lowered[name] = ir.GlobalVar(f"kernel.{name}")
            self.host.functions[self.lowered[name]] = kernels.by_pointer(func)
        pairs = list(zip(func.params, arguments, strict=True))
        tensors = [(param, x) for param, x in pairs if is_buffer(param)]
        sizes = {param: x for param, x in pairs if not is_buffer(param)}
        self._match_sizes([(x.shape, param.shape) for param, x in tensors], sizes, name)
        given = [frame.use(x) if is_buffer(param) else x for param, x in pairs]
        given += [sizes[size].astype(size.ty.dtype) for size in kernels.unstated_sizes(func)]
        frame.fail_if(ir.Call(self.lowered[name], given, ret_ty=kernels.STATUS) != 0)
        elements = math.prod(tensors[-1][1].shape, start=as_index(1))
        frame.do("step_done", len(self.host.steps), elements)
        self.host.steps.append(Step(name, [tuple(map(constant, x.shape)) for _, x in tensors]))
        return ()

    # Shapes

    def _matched(self, values: Sequence[Value], kinds: Sequence[Any], place: str) -> list[Value]:
        """The values, with the shapes of these types, whose new sizes get their names here."""
        stated = [_stated_shape(kind) for kind in kinds]
        values = [*map(self._with_rank, values, kinds)]
        shapes = [x.shape if isinstance(x, Tensor) else x for x in values]
        pairs = zip(shapes, stated, strict=True)
        self._match_sizes([pair for pair in pairs if pair[1] is not None], self.sizes, place)
        return [
            replace(x, shape=[*map(self._size, own)]) if own and isinstance(x, Tensor) else x
            for x, own in zip(values, stated, strict=True)
        ]

    def _with_rank(self, value: Value, kind: Any) -> Value:
        if not isinstance(value, Tensor) or value.shape is not None or kind.ndim < 0:
            return value
        frame, address = self.frame, value.slot and value.slot.address
        frame.use(value)
        frame.fail_if(runtime("expect", frame.read("rank", address), kind.ndim, "a rank") != 0)
        return replace(value, shape=[frame.read("size", address, n) for n in range(kind.ndim)])

    def _match_sizes(
        self, shapes: Sequence[tuple[Any, Any]], known: dict[ir.Var, Expr], place: str
    ) -> None:
        """For pairs of a shape and its formula: add new sizes to `known`, and check the others."""
        pairs = [pair for shape in shapes for pair in zip(*shape, strict=True)]
        for size, formula in pairs:
            if isinstance(formula, ir.Var) and formula not in known:
                known[formula] = size
        for size, formula in pairs:
            if not same(size, wanted := as_index(substitute(formula, known))):
                self.frame.fail_if(runtime("expect", size, wanted, place) != 0)


def _stated_shape(kind: Any) -> list[Expr] | None:
    shape = kind.shape if isinstance(kind, relax.TensorType) else kind
    values = getattr(shape, "values", None)
    return None if values is None else list(values)


def _count(kind: Any) -> int:
    return sum(map(_count, kind.fields)) if isinstance(kind, relax.TupleType) else 1


def _leaves(value: Value) -> Iterator[Tensor]:
    if isinstance(value, tuple):
        for field_ in value:
            yield from _leaves(field_)
    else:
        yield value
