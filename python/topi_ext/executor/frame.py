"""The tensors of one function of the host, and the memory that holds them.

A tensor of a known size in `main` lies in the arena. Any other has a block of the caller's heap,
which a slot of the function's frame refers to. The slot lets go of it after its last use.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tvm
from tvm import ir, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.executor import arena
from topi_ext.library import native
from topi_ext.schedules.lowering.addresses import at_offset, pointer
from topi_ext.schedules.lowering.ir import sequence, substitute

#: An arena is taken whole, so a larger tensor goes to the heap, which refuses it by name.
_LARGEST_PLANNED = 2**40


@dataclass(eq=False)
class Slot:
    """A `struct own_tensor`."""

    address: Expr
    #: The scope that lets go of it, and its last step that uses it.
    scope: Scope
    last: int


@dataclass(frozen=True, eq=False)
class Tensor:
    data: Expr
    #: None if only a run knows its rank. The slot then has its shape.
    shape: Sequence[Expr] | None
    dtype: str
    slot: Slot | None = None
    #: The parts of the arena in which it may lie.
    regions: frozenset[arena.Region] = frozenset()

    @property
    def item_bytes(self) -> int:
        return tvm.DataType(self.dtype).itemsize


@dataclass(eq=False)
class Scope:
    """A function's body, or an arm of a branch."""

    steps: list[Program] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)


def runtime(function: str, *arguments: Any, gives: Any = "int32") -> Expr:
    """A call of a function of `runtime/native/tensors.c`."""
    given = (as_index(x) if isinstance(x, int) else x for x in arguments)
    return tirx.call_extern(gives, f"own_{function}", *given)


class Frame:
    def __init__(self, has_arena: bool) -> None:
        #: The function's parameters. `tensors` holds its inputs, and then gets its results.
        self.params = [pointer(name, "uint8") for name in ("arena", "weights", "tensors")]
        self.arena, self.weights, self.tensors = self.params
        self._memory, self._slot_count = pointer("frame", "uint8"), 0
        self._regions: list[arena.Region] | None = [] if has_arena else None
        self._scopes, self._clock = [Scope([Program()])], 0

    @property
    def program(self) -> Program:
        return self._scopes[-1].steps[-1]

    def next_step(self) -> None:
        self._clock += 1
        self._scopes[-1].steps.append(Program())

    @contextlib.contextmanager
    def arm(self) -> Iterator[None]:
        self._scopes.append(Scope([Program()]))
        yield
        body = _statements(self._scopes.pop())
        self.program.add(body)

    def finish(self) -> tuple[tirx.Stmt, int]:
        """The function's body, and the size of its arena."""
        offsets, size = arena.plan(self._regions or ())
        body = _statements(self._scopes.pop())
        self._scopes.append(Scope([Program()]))
        self.program.add(
            tirx.Bind(self._memory, runtime("frame", self._slot_count, gives=self._memory.ty))
        )
        self.fail_if(tirx.isnullptr(self._memory))
        self.program.add(substitute(body, {x.offset: as_index(n) for x, n in offsets.items()}))
        self.do("end_frame", self._memory)
        return self.program.body, size

    # Calls

    def do(self, function: str, *arguments: Any) -> None:
        self.program.add(tirx.Evaluate(runtime(function, *arguments)))

    def fail_if(self, condition: Expr) -> None:
        """Whatever has failed has said why. The runtime frees what the run holds."""
        with self.program.when(condition):
            self.program.add(tirx.Evaluate(tirx.tvm_throw_last_error()))

    def read(self, function: str, *arguments: Any) -> Expr:
        return self.program.bind(function, runtime(function, *arguments, gives="int64"))

    # Tensors

    def new_slots(self, count: int) -> Expr:
        """The address of the first."""
        self._slot_count += count
        return nth_slot(self._memory, self._slot_count - count)

    def allocate(self, shape: Sequence[Expr], dtype: str) -> Tensor:
        tensor, sizes = Tensor(None, shape, dtype), [*map(constant, shape)]
        size = math.prod(math.inf if n is None else n for n in sizes) * tensor.item_bytes
        if self._regions is not None and size < _LARGEST_PLANNED:
            self._regions.append(region := arena.Region(int(size), self._clock, self._clock))
            data = at_offset(self.arena, region.offset)
            return replace(tensor, data=data, regions=frozenset([region]))
        address = self.new_slots(1)
        self._describe(address, _null(), _null(), shape)
        self.fail_if(runtime("reserve", address, tensor.item_bytes) != 0)
        return replace(self.held_in(address, dtype, -1), shape=shape)

    def held_in(
        self, address: Expr, dtype: str, rank: int, regions: frozenset[arena.Region] = frozenset()
    ) -> Tensor:
        """The tensor that a slot has just been given. A `rank` of -1 is unknown."""
        scope, data = self._scopes[-1], pointer("data", "uint8")
        scope.slots.append(slot := Slot(address, scope, len(scope.steps) - 1))
        self.program.add(tirx.Bind(data, runtime("data", address, gives=data.ty)))
        shape = None if rank < 0 else [self.read("size", address, axis) for axis in range(rank)]
        return Tensor(data, shape, dtype, slot, regions)

    def put(self, address: Expr, tensor: Tensor) -> None:
        """Give a slot a reference of its own to `tensor`."""
        self.use(tensor)
        owner = tensor.slot.address if tensor.slot else _null()
        if tensor.shape is None:
            self.do("alias", address, owner)
        else:
            self._describe(address, tensor.data, owner, tensor.shape)

    def use(self, tensor: Tensor) -> Expr:
        """Its address, which holds to the end of this step."""
        if slot := tensor.slot:
            slot.last = len(slot.scope.steps) - 1
        for region in tensor.regions:
            region.last = self._clock
        return tensor.data

    def _describe(self, address: Expr, data: Expr, owner: Expr, shape: Sequence[Expr]) -> None:
        if len(shape) > native.MOST_RANK:
            raise ValueError(f"a tensor may have {native.MOST_RANK} axes at most, got {len(shape)}")
        self.do("point", address, data, owner, len(shape))
        for axis, size in enumerate(shape):
            self.do("set_size", address, axis, size)


def nth_slot(first: Expr, number: int) -> Expr:
    return at_offset(first, as_index(number * ctypes.sizeof(native.Tensor)))


def _null() -> Expr:
    kind = ir.PointerType(ir.PrimType("uint8"), "global")
    return tirx.call_intrin(kind, "tirx.reinterpret", tirx.const(0, "uint64"))


def _statements(scope: Scope) -> tirx.Stmt:
    for slot in scope.slots:
        scope.steps[slot.last].add(tirx.Evaluate(runtime("drop", slot.address)))
    return sequence([step.body for step in scope.steps])
