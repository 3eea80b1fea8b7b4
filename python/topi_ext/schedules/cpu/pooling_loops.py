"""The CPU loop nests of the region operators: a vector of channels shares a bin's geometry."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from topi_ext.core.checks import to_nchw
from topi_ext.core.roles import Role
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.tables import schedule_tables
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.bfloat16 import lower_pairs, mark_in_pairs
from topi_ext.schedules.lowering.box_versions import lower_box_versions, mark_bins
from topi_ext.schedules.lowering.clamps import trust_tables
from topi_ext.schedules.lowering.flat import flatten, split_overlapping
from topi_ext.schedules.lowering.ordering import lower_order, mark_ordered
from topi_ext.schedules.lowering.speculation import lower_speculation, mark_speculation
from topi_ext.schedules.lowering.streaming import lower_streams, mark_stream
from topi_ext.schedules.lowering.transpose import lower_transposes, mark_transpose

Loop: TypeAlias = s_tir.schedule.LoopRV


@dataclass(frozen=True)
class Config:
    #: Channels pooled at once, each vector of them in an accumulator of its own.
    lanes: int
    #: NCHW: repack the whole map and share out boxes, rather than share out blocks of channels.
    repack_whole: bool = False
    #: Visit the boxes in map order.
    ordered: bool = True
    #: On x86, an output of this many MiB or more is written past the cache. 0 is never.
    stream_mib: int = 8
    #: Adaptive average: sums of up to this many pixels a side are unrolled.
    unrolled: int = 4
    #: NHWC: with many boxes, pool from a copy of each block of channels of at most this many KiB.
    copy_kib: int = 0


class PoolingSchedule:
    """One schedule in the making. Each public method is a different way to finish it."""

    def __init__(self, kernel: Kernel, target: Target, config: Config) -> None:
        self.kernel, self.config = kernel, config
        _, self.channels, *self.bins = kernel[Role.TOTAL].shape
        self.lanes = max(min(config.lanes, self.channels), 1) if self._static else 1
        self.vector = machine.vector_lanes(target, kernel[Role.TOTAL].dtype)
        self.vector_bytes = machine.vector_lanes(target, "uint8")
        self.item_bytes = tvm.DataType(kernel[Role.OUT].dtype).itemsize
        self.may_stream = (
            config.stream_mib > 0 and machine.is_x86(target) and self.lanes % self.vector == 0
        )
        self.sch = s_tir.Schedule(kernel.func)

    def channels_last(self) -> tirx.PrimFunc:
        """NHWC: the map is read, and the output written, where they lie."""
        box, block, lane, row, col = self._start(Role.FEATURES, Role.POOLED)
        self.sch.reorder(box, row, col, block, lane)
        self.sch.parallel(box)
        self._pool_channels_last(box, row, block, lane)
        if self.kernel[Role.OUT].dtype == "bfloat16" and self.lanes % self.vector == 0:
            mark_in_pairs(self.sch, box, self.lanes)
        return lower_pairs(self._lower())

    def blocks_copied(self) -> tirx.PrimFunc:
        """NHWC: copy a block of channels, and pool every box from the copy.

        Where it lies, a block falls in too few of the cache's sets to stay there.
        """
        box, block, lane, row, col = self._start(Role.POOLED)
        self.sch.reorder(block, box, row, col, lane)
        self.sch.parallel(block)
        self._pool_channels_last(box, row, col, lane)
        for features in self._features():
            self.sch.compute_at(features, block, preserve_unit_loops=True)
            self.sch.vectorize(self.sch.get_loops(features)[-1])
        return self._lower()

    def gathered(self) -> tirx.PrimFunc:
        """NCHW: gather from the planes where they lie. For a few boxes, or one channel."""
        box, block, lane, row, col = self._start(Role.FEATURES, Role.POOLED)
        self.sch.reorder(block, box, row, col, lane)
        self.sch.parallel(box if self._static and self.channels <= self.lanes else block)
        self._total_at(col, lane)
        mark_speculation(self.sch, row, self.kernel)
        return self._lower()

    def repacked(self) -> tirx.PrimFunc:
        """NCHW: repack channels into vectors, pool a box into a tile, and transpose it out."""
        box, block, lane, row, col = self._start()
        sch = self.sch
        outer, inner = (box, block) if self.config.repack_whole else (block, box)
        sch.reorder(outer, inner, lane, row, col)
        sch.parallel(outer)
        self._order(box)
        if self.may_stream:
            # Short bursts of stores drain while the next planes are transposed.
            plane_bytes = math.prod(self.bins) * self.item_bytes
            burst = max(self.vector_bytes // math.gcd(self.vector_bytes, plane_bytes), 4)
            planes, lane = sch.split(lane, [None, math.gcd(self.lanes, burst)])
            self._stream_at(planes, depth=3)
        mark_transpose(sch, lane, self.vector)

        pooled = self.kernel[Role.POOLED].in_schedule(sch)
        sch.transform_layout(pooled, ("write", 0), lambda k, c, i, j: (k, i, j, c))
        sch.compute_at(pooled, inner, preserve_unit_loops=True)
        lane, row, col = sch.get_loops(pooled)[-3:]
        sch.reorder(row, col, lane)
        self._total_at(col, lane)
        self._box_at(row)
        if self.config.repack_whole:
            self._repack_whole()
        else:
            self._repack_at(block)
        return self._lower()

    def bin_by_bin(self) -> tirx.PrimFunc:
        """Position-sensitive NCHW: repack one bin's channels, and pool that bin of every box."""
        box, block, lane, row, col = self._start(Role.POOLED)
        self.sch.reorder(row, col, block, box, lane)
        self.sch.parallel(self.sch.fuse(row, col))
        self._total_at(box, lane)
        mark_speculation(self.sch, box, self.kernel)
        self._repack_at(block)
        return self._lower()

    @property
    def _static(self) -> bool:
        return isinstance(self.channels, int)

    def _start(self, *inline: Role) -> tuple[Loop, ...]:
        """The output's loops over box, block of channels, channel in it, row and column."""
        for stage in self.kernel.having(*inline):
            self.sch.compute_inline(stage.in_schedule(self.sch))
        schedule_tables(self.sch, self.kernel.tables)
        self.sch = s_tir.Schedule(trust_tables(self.sch.mod["main"]))
        loops = self.sch.get_loops(self.kernel[Role.OUT].in_schedule(self.sch))
        box, channel, row, col = to_nchw(loops, self.kernel.layout)
        return box, *split_overlapping(self.sch, channel, self.lanes), row, col

    def _features(self) -> list[s_tir.schedule.SBlockRV]:
        return [stage.in_schedule(self.sch) for stage in self.kernel.having(Role.FEATURES)]

    def _box_at(self, rows: Loop) -> None:
        """`rows` is the outermost loop over one box's bins."""
        mark_speculation(self.sch, rows, self.kernel)
        mark_bins(self.sch, rows)

    def _order(self, box: Loop) -> None:
        if self.config.ordered:
            mark_ordered(self.sch, box)

    def _stream_at(self, loop: Loop, depth: int) -> None:
        copy = self.sch.cache_write(self.kernel[Role.OUT].in_schedule(self.sch), 0, "global")
        self.sch.reverse_compute_at(copy, loop, preserve_unit_loops=True)
        mark_stream(self.sch, self.sch.get_loops(copy)[-depth], self.vector_bytes)

    def _total_at(self, loop: Loop, consumer_lane: Loop) -> None:
        """Sum one bin's channels in registers. (The scope "local" would put them on the heap.)"""
        sch = self.sch
        total = self.kernel[Role.TOTAL].in_schedule(sch, outer=True)
        sch.compute_at(total, loop, preserve_unit_loops=True)
        _, lane, *bin_loops = sch.get_loops(total)[-4:]
        sch.reorder(*bin_loops, lane)
        sch.vectorize(lane)
        sch.vectorize(consumer_lane)

    def _repack_at(self, loop: Loop) -> None:
        for features in self._features():
            self.sch.compute_at(features, loop, preserve_unit_loops=True)
            y, x, lane = self.sch.get_loops(features)[-3:]
            self.sch.reorder(lane, y, x)
            mark_transpose(self.sch, lane, self.vector)

    def _pool_channels_last(self, box: Any, row: Any, vector: Any, lane: Any) -> None:
        """Place the stages of an NHWC nest, in which each step of `vector` stores one vector."""
        self._order(box)
        if self.may_stream and self.channels % self.lanes == 0:
            self._stream_at(vector, depth=1)
        self._total_at(vector, lane)
        self._box_at(row)

    def _repack_whole(self) -> None:
        for features in self._features():
            *outer, x, channel = self.sch.get_loops(features)
            block, lane = split_overlapping(self.sch, channel, self.lanes)
            self.sch.reorder(block, lane, x)
            self.sch.parallel(self.sch.fuse(*outer))
            mark_transpose(self.sch, lane, self.vector)

    def _lower(self) -> tirx.PrimFunc:
        if self.kernel[Role.TOTAL].has_varying_length:
            inner = self.kernel[Role.TOTAL].in_schedule(self.sch)
            self.sch.decompose_reduction(inner, self.sch.get_loops(inner)[0])
        func = lower_speculation(flatten(self.sch), self.kernel, self.vector)
        func = lower_box_versions(func, self.kernel, self.config.unrolled)
        func = lower_order(func, self.kernel)
        size = math.prod(self.kernel[Role.OUT].shape, start=tirx.const(self.item_bytes, "int64"))
        return lower_streams(lower_transposes(func), size >= self.config.stream_mib * 2**20)
