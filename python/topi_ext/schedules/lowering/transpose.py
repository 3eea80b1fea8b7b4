"""Copies between channel planes and channel vectors, transposed in registers."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import tvm
from tvm import s_tir, te, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import bfloat16, ir
from topi_ext.schedules.lowering.bfloat16 import lanes_of, vector

_TRANSPOSE = "topi_ext.transpose"
#: Elements that are shuffled together. Four floats are the most that x86 permutes cheaply.
_QUAD = 4


def mark_transpose(sch: s_tir.Schedule, lane: s_tir.schedule.LoopRV, width: int) -> None:
    """Mark a copy's loop over channels. The loops inside it must walk consecutive pixels."""
    sch.annotate(lane, _TRANSPOSE, width)


def lower_transposes(func: tirx.PrimFunc) -> tirx.PrimFunc:
    return ir.rewrite_marked(func, _TRANSPOSE, _lower)


@dataclass(frozen=True)
class Side:
    """The lines of a matrix, each contiguous, counted from the start of a buffer."""

    buffer: tirx.Buffer
    base: Expr
    stride: Expr
    #: Of a source of integers: subtracted from each once it is a float.
    zero_point: Expr = None

    @property
    def dtype(self) -> str:
        return str(self.buffer.dtype)

    def at(self, line: Expr, offset: Expr, lanes: int) -> list[Expr]:
        start = self.base + line * self.stride + offset
        last = tirx.Ramp(start, tirx.const(1, start.ty), lanes) if lanes > 1 else start
        return [*[as_index(0)] * (len(self.buffer.shape) - 1), last]


def _lower(outer: tirx.For) -> tirx.Stmt:
    plain = ir.with_body(outer, outer.body, without=_TRANSPOSE)
    loops = ir.perfect_nest(outer)
    store = loops[-1].body
    if len(loops) == 1 or int(outer.extent) == 1:
        return plain
    (load,) = ir.collect(store.value, tvm.ir.TensorLoad)
    origin = {at.loop_var: as_index(0) for at in loops}

    def stride(access: Expr, along: tirx.For) -> Expr:
        moved = ir.substitute(access.indices[0], {**origin, along.loop_var: as_index(1)})
        return ir.simplify(moved - ir.substitute(access.indices[0], origin))

    def side(access: Expr, buffer: tirx.Buffer, along: tirx.For) -> Side:
        return Side(buffer, ir.substitute(access.indices[0], origin), stride(access, along))

    pixels = loops[1].extent if len(loops) == 2 else ir.simplify(loops[1].extent * loops[2].extent)
    if constant(stride(load, loops[-1])) == 1:
        source, target = side(load, load.source, outer), side(store, store.buffer, loops[-1])
        lines, length = outer.extent, pixels
    else:
        source, target = side(load, load.source, loops[-1]), side(store, store.buffer, outer)
        lines, length = pixels, outer.extent
    if isinstance(store.value, tirx.Sub):
        source = replace(source, zero_point=store.value.b)
    program, width = Program(), int(outer.annotations[_TRANSPOSE])
    transpose_if_large(program, source, target, lines, length, width)
    with program.otherwise():
        program.add(plain)
    return program.body


def transpose_if_large(
    program: Program, source: Side, target: Side, lines: Expr, length: Expr, width: int
) -> None:
    """Copy the source's `lines`, in vectors of `width`.

    It ends in a `when`. The caller's `otherwise` must copy a matrix that is smaller than a tile.
    """
    tall, wide = _tile_side(lines, width, target), _tile_side(length, _QUAD, source)
    with (
        program.when(tirx.all(lines >= tall, length >= wide)),
        _cover(program, length, wide) as offset,
        _cover(program, lines, tall) as line,
    ):
        _Tile(program, source, target, line, offset, tall, wide, width).transpose()


def transpose_elements(
    program: Program, source: Side, target: Side, lines: Expr, length: Expr
) -> None:
    """The same copy, an element at a time."""
    with program.grid([lines, length]) as (line, n):
        value = tirx.BufferLoad(source.buffer, source.at(line, n, 1))
        program.store(target.buffer, target.at(n, line, 1), value.astype(target.dtype))


def _tile_side(extent: Expr, size: int, side: Side) -> int:
    """`size` elements, or as many pairs of them where `side` is bfloat16 and has that many."""
    known = constant(extent) or 2 * size
    return 2 * size if side.dtype == "bfloat16" and known >= 2 * size else min(known, size)


@contextlib.contextmanager
def _cover(program: Program, extent: Expr, size: int) -> Iterator[Expr]:
    """The start of each tile of `size` over `extent`. The last steps back to stay whole."""
    with program.loop("tile", (extent + size - 1) // size) as n:
        yield te.min(n * size, extent - size)


@dataclass
class _Tile:
    """Transposes `tall` lines of `wide` elements. Loads place quads; shuffles stay in them."""

    program: Program
    source: Side
    target: Side
    line: Expr
    offset: Expr
    tall: int
    wide: int
    width: int

    def transpose(self) -> None:
        if self.tall > self.width:
            even, odd = (self._rows(range(n, self.tall, 2)) for n in (0, 1))
            rows = [self._name(row) for row in map(bfloat16.join_pairs, even, odd)]
            columns = [bfloat16.from_pairs(column) for column in self._columns(rows)]
        else:
            columns = self._columns(self._rows(range(self.tall)))
            if self.wide > _QUAD:
                columns = [half for pairs in columns for half in bfloat16.split_pairs(pairs)]
        for n, value in enumerate(columns[: self.wide]):
            if lanes_of(value) > self.tall:
                value = tirx.Shuffle([value], list(range(self.tall)))
            value = value.astype(vector(self.target.dtype, self.tall))
            place = self.target.at(self.offset + n, self.line, self.tall)
            self.program.add(tirx.BufferStore(self.target.buffer, value, place))

    def _name(self, value: Expr) -> Expr:
        name = tirx.Var("lanes", value.ty)
        self.program.add(tirx.Bind(name, value))
        return name

    def _load(self, line: int) -> Expr:
        place = self.source.at(self.line + line, self.offset, self.wide)
        value = tirx.BufferLoad(self.source.buffer, place)
        if self.source.dtype == "bfloat16":
            return bfloat16.as_pairs(value) if self.wide > _QUAD else bfloat16.widen(value)
        if self.source.dtype not in ("float32", "float64"):
            value = value.astype(vector("float32", self.wide))
        return value if self.source.zero_point is None else value - self.source.zero_point

    def _rows(self, lines: range) -> list[Expr]:
        """Four vectors. Quad q of vector r is line 4q + r, padded where the tile is too small."""
        quads, have = range(-(-len(lines) // _QUAD)), min(self.wide, _QUAD)
        spread = [q * have + min(n, have - 1) for q in quads for n in range(_QUAD)]
        copies = -(-_QUAD // have)  # TVM's shuffle cannot give more lanes than it takes.
        rows = (
            [self._load(lines[min(q * _QUAD + r, len(lines) - 1)]) for q in quads]
            for r in range(_QUAD)
        )
        return [self._name(tirx.Shuffle(loads * copies, spread)) for loads in rows]

    def _columns(self, rows: Sequence[Expr]) -> list[Expr]:
        size = lanes_of(rows[0])

        def in_quads(a: Expr, b: Expr, pattern: Sequence[int]) -> Expr:
            starts = range(0, size, _QUAD)
            picks = [q + n % _QUAD + n // _QUAD * size for q in starts for n in pattern]
            return self._name(tirx.Shuffle([a, b], picks))

        halves = [
            [in_quads(rows[r], rows[r + 1], pattern) for r in (0, 2)]
            for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))
        ]
        return [in_quads(a, b, p) for a, b in halves for p in ((0, 1, 4, 5), (2, 3, 6, 7))]
