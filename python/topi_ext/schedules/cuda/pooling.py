"""The CUDA schedule of every region operator: one kernel, and no global workspace.

A block takes one box, a tile of its bins and a tile of the channels. It computes that much of the
geometry into shared memory, and then each thread pools a few channels of one bin at a time.
Neighbouring threads take what is neighbouring in the output: channels in NHWC, bins in NCHW.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx
from tvm.ir import TensorLoad
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, unravel
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.bins import BinPooler
from topi_ext.schedules.cuda.launch import (
    GRID_LIMIT,
    STATIC_SHARED_BYTES,
    WARP,
    Block,
    along,
    even_tile,
    launch,
    strided,
)
from topi_ext.schedules.cuda.patch import Patch
from topi_ext.schedules.cuda.stages import replace_stages
from topi_ext.schedules.cuda.tables import SharedTables, bytes_per_bin
from topi_ext.schedules.cuda.vectors import (
    is_widened,
    vector_versions,
    vector_width,
)
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.lowering.clamps import trust_tables
from topi_ext.schedules.lowering.ir import collect
from topi_ext.schedules.rule import Rule

#: For each axis's tables. Both together leave room for several blocks on a multiprocessor.
_SHARED_BYTES = 12 * 1024
#: In NCHW, as many as 80 registers hold beside their addresses.
_LOADS_IN_FLIGHT = 16
#: Past this many, blocks take several boxes each. Every block searches the list for its end.
_MOST_BLOCKS = 8192


@dataclass(frozen=True)
class Config:
    """Upper bounds. Each is lowered to split its extent evenly."""

    threads: int
    #: The channels and the bins of one box that a block pools.
    channels: int
    bins: int
    #: The accumulators of a thread: 16-byte vectors of channels in NHWC, and else channels.
    depth: int
    #: For each thread. Fewer let more blocks run at once, until they spill.
    registers: int = 128
    #: In NCHW, the bytes of shared memory in which to stage the pixels that the bins read.
    patch: int = 0


def default(kernel: Kernel, target: Target) -> Config:
    """With 256 channels and 7x7 bins a box makes four blocks, so 100 boxes fill an H100."""
    if kernel.layout == "NCHW":
        # An adaptive average works out the weights past its table, which 80 registers cannot hold.
        adaptive = bool(kernel.on_both_axes(Role.WEIGHT, "tabulated"))
        registers = 128 if adaptive or kernel[Role.TOTAL].dtype == "float64" else 80
        # A bin that loops holds its bounds and weights in registers too.
        most = 4 if adaptive else 2 if kernel[Role.TOTAL].has_varying_length else 8
        depth = min(max(_LOADS_IN_FLIGHT // _taps(kernel), 2), most)
        return Config(256, channels=64, bins=256, depth=depth, registers=registers, patch=32 * 1024)
    # A step of a loop has few loads, so it needs more accumulators to keep as many in flight.
    return Config(
        threads=128, channels=128, bins=32, depth=2 if kernel[Role.TOTAL].has_varying_length else 1
    )


def _taps(kernel: Kernel) -> int:
    """The pixels that one step of a bin reads."""
    loads, first_map = (
        collect(kernel[Role.TOTAL].value, TensorLoad),
        kernel.having(Role.FEATURES)[0],
    )
    return sum(load.source.same_as(first_map.buffer) for load in loads)


def space(kernel: Kernel, target: Target) -> dict[str, Any]:
    limits = {"threads": (64, 128, 256), "registers": (64, 80, 128)}
    if kernel.layout == "NCHW":
        tiles = {"channels": (16, 32, 64, 128), "bins": (64, 256), "depth": (1, 2, 4, 8, 16)}
        return {**limits, **tiles, "patch": (0, 16 * 1024, 32 * 1024, 44 * 1024)}
    return {**limits, "channels": (32, 64, 128, 256), "bins": (16, 32, 64, 256), "depth": (1, 2, 4)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    if is_widened(kernel[Role.OUT].dtype, target):
        raise ValueError(f"bfloat16 features need sm_80 or later, got {target.attrs['arch']}")
    kernel = Kernel.of(trust_tables(kernel.func))
    maps = {data for stage in kernel.having(Role.FEATURES) for data in stage.sources}
    tensors, program = {*maps, kernel[Role.OUT].buffer}, Program()
    for vector in vector_versions(program, kernel.func, tensors, _vector(kernel, target)):
        _Pooling(program, kernel, config, vector).run()
    stages = [stage for stage in kernel.stages if stage.facts.role]
    return at_any_address(replace_stages(kernel, stages, program.body))


def _vector(kernel: Kernel, target: Target) -> int:
    """How many channels make one access. They must be neighbours in the map."""
    groups = getattr(kernel.operator, "groups", None)
    if kernel.layout == "NCHW" or (groups is not None and groups.per == "bin"):
        return 1
    return vector_width(kernel[Role.TOTAL].shape[1], kernel[Role.OUT].dtype, target)


def _bin_tile(kernel: Kernel, most: int) -> dict[str, int]:
    """Whole rows of bins where they fit, which are contiguous in the output."""
    rows, cols = kernel[Role.TOTAL].shape[2:]
    room = {axis: _SHARED_BYTES // bytes_per_bin(kernel, axis) for axis in ("row", "col")}
    cols = even_tile(cols, min(most, room["col"]))
    return {"row": even_tile(rows, min(most // cols, room["row"])), "col": cols}


def _channel_tile(vectors: Any, most: int, depth: int) -> tuple[int, int]:
    """How many threads share a bin, and how many vectors each takes."""
    if isinstance(vectors, int):
        most = even_tile(vectors, max(most, ceil_div(vectors, GRID_LIMIT)))
    width = ceil_div(most, depth)
    return width, ceil_div(most, width)


class _Pooling:
    """The kernel that takes `vector` channels in one access."""

    def __init__(self, program: Program, kernel: Kernel, config: Config, vector: int) -> None:
        self.program, self.kernel, self.config, self.vector = program, kernel, config, vector
        self.boxes, self.channels, self.rows, self.cols = kernel[Role.TOTAL].shape
        self.vectors, self.bins = self.channels // vector, _bin_tile(kernel, config.bins)
        most = max(config.channels // vector, 1)
        self.width, self.depth = _channel_tile(self.vectors, most, config.depth)
        #: A thread's item is one bin, and one of the `width` parts of the tile's channels.
        self.items = self.bins["row"] * self.bins["col"] * self.width
        self.tables = SharedTables(kernel, self.bins)

    def run(self) -> None:
        program, bins, tables = self.program, self.bins, self.tables
        threads = ceil_div(even_tile(self.items, self.config.threads), WARP) * WARP
        grid = (self.boxes, ceil_div(self.rows, bins["row"]), ceil_div(self.cols, bins["col"]))
        tasks = as_index(self.boxes) * grid[1] * grid[2]
        channel_tiles = ceil_div(self.vectors, self.width * self.depth)
        with (
            program.when(as_index(self.boxes) * as_index(self.channels) > 0),
            # Channels vary slowest, so that the blocks in flight share them in the L2 cache.
            along(program, "blockIdx.y", channel_tiles) as channel_tile,
            launch(program, tasks, threads, self.config.registers, _MOST_BLOCKS) as block,
        ):
            tables.prepare(block)
            with block.tasks(tasks) as task:
                box, tile_row, tile_col = unravel(task, grid)
                origin = {"row": tile_row * bins["row"], "col": tile_col * bins["col"]}
                patch = self._patch(block)
                tables.fill(block, box, origin)
                if patch:
                    fitting = self._pool_staged(block, patch, box, origin, channel_tile)
                    with program.when(fitting == 0):
                        self._pool_in_place(block, box, origin, channel_tile)
                else:
                    self._pool_in_place(block, box, origin, channel_tile)
                block.barrier()

    def _patch(self, block: Block) -> Patch | None:
        # The bins of a position-sensitive operator share no pixels.
        if self.kernel.layout != "NCHW" or getattr(self.kernel.operator, "groups", None):
            return None
        size = min(self.config.patch, STATIC_SHARED_BYTES - self.tables.bytes)
        return Patch(block, self.kernel, size, self.depth) if size else None

    def _pool_in_place(
        self, block: Block, box: Expr, origin: Mapping[str, Expr], channel_tile: Expr
    ) -> None:
        program, depth, vector = self.program, self.depth, self.vector
        pooler = BinPooler(program, self.kernel, self.tables.readers(origin), depth, vector)
        with strided(program, "item", self.items, block.thread, block.threads) as item:
            row, col, part = self._place(item, origin)

            def first(n: Expr) -> Expr:
                # Past the end, the last vector is pooled again. A test would serialise the loads.
                number = (channel_tile * depth + n) * self.width + part
                return te.min(number, self.vectors - 1) * vector

            with program.when(tirx.all(row < self.rows, col < self.cols)):
                pooler.pool(box, row, col, first)

    def _pool_staged(
        self, block: Block, patch: Patch, box: Expr, origin: Mapping[str, Expr], channel_tile: Expr
    ) -> Expr:
        """Gives how many channels of the patch fit at once. If none do, it has pooled nothing."""
        program, depth, readers = self.program, self.depth, self.tables.readers(origin)
        spans = [
            (origin[axis], te.min(size - origin[axis], self.bins[axis]))
            for axis, size in (("row", self.rows), ("col", self.cols))
        ]
        fitting = patch.measure(box, readers, spans)
        start = channel_tile * (self.width * depth)
        stop = te.min(start + self.width * depth, self.channels)
        with patch.rounds(start, stop, fitting) as (first, count, maps):
            pooler = BinPooler(program, self.kernel, readers, depth, 1, maps)
            with block.strided("item", ceil_div(count, depth) * (self.items // self.width)) as item:
                row, col, part = self._place(item, origin)

                def channel(n: Expr) -> Expr:
                    return first + te.min(part * depth + n, count - 1)

                with program.when(tirx.all(row < self.rows, col < self.cols)):
                    pooler.pool(box, row, col, channel)
        return fitting

    def _place(self, item: Expr, origin: Mapping[str, Expr]) -> tuple[Expr, Expr, Expr]:
        """The row and the column of an item's bin, and its part of the channels."""
        bins = self.bins["row"], self.bins["col"]
        if self.kernel.layout == "NHWC":
            row, col, part = unravel(item, (*bins, self.width))
        else:
            part, row, col = unravel(item, (self.width, *bins))
        return origin["row"] + row, origin["col"] + col, part


RULE = Rule(default, space, apply)
