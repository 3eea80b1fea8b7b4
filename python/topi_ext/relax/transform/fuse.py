"""Fusing a model's layers for a CPU.

A kernel that only moves elements (a slice, concat, transpose, pad or nearest resize) disappears
into the reads of those that follow it, and so does one that only converts bytes.
Elementwise kernels join the one before or after them.
"""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, relax, te, tirx

from topi_ext.core.roles import Role
from topi_ext.relax.kernels import as_buffer, bound_stages, is_fusible, kernel_call
from topi_ext.relax.transform.rewrite import kernel_name, operator_name
from topi_ext.schedules.cpu.attention import Attention
from topi_ext.schedules.cpu.banding import is_worth_chaining
from topi_ext.schedules.cpu.chain import layers_of
from topi_ext.schedules.formula import Formula, is_contiguous, volume
from topi_ext.schedules.lowering.ir import collect, constant
from topi_ext.schedules.stage import formulas

#: Bounds on what is merged into one formula, whose size can double with each step.
_MOST_MOVED, _MOST_JOINED, _MOST_TERMS, _MOST_COPIES = 8, 12, 400, 16
#: With fewer channels than this, gathering them costs less than a transpose of their own.
_FEW_CHANNELS = 8


@dataclasses.dataclass(eq=False)
class _Layer:
    """A kernel's stages, in terms of its caller's tensors and sizes."""

    names: list[str]
    stages: list[Formula]
    changed: bool = False

    @property
    def out(self) -> Formula:
        return self.stages[-1]

    @property
    def sources(self) -> list[Any]:
        own = {stage.buffer for stage in self.stages}
        return [*dict.fromkeys(b for stage in self.stages for b in stage.sources if b not in own)]

    @property
    def reduces(self) -> bool:
        return any(stage.steps for stage in self.stages)

    @property
    def is_view(self) -> bool:
        is_conversion = self.out.facts.role == Role.CONVERTED
        moved = [x for x in self.out.loads if x.indices] if is_conversion else self.out.moved
        if len(self.stages) > 1 or (self.out.facts.role and not is_conversion) or moved is None:
            return False
        return len(moved) <= _MOST_MOVED and len(collect(self.out.value, ir.Expr)) <= _MOST_TERMS

    def absorb(self, earlier: _Layer) -> None:
        self.names, self.stages = earlier.names + self.names, earlier.stages + self.stages
        self.changed = True


def FuseLayers(chains: bool) -> tvm.transform.Pass:
    """`chains` lets convolutions and pools share a kernel, and the steps of attention too."""

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        builder, parsed = relax.BlockBuilder(mod), {}
        for name, func in mod.functions_items():
            if isinstance(func, tirx.PrimFunc) and is_fusible(func):
                parsed[name] = func, formulas(func)
        for name, func in mod.functions_items():
            if isinstance(func, relax.Function):
                fuse = (
                    relax.DataflowBlock,
                    lambda block: _Block(builder, parsed, block).fused(chains),
                )
                builder.update_func(name, tvm_ffi.structural_map(func, fuse))
        return relax.transform.DeadCodeElimination()(builder.get())

    return tvm.transform.module_pass(transform, opt_level=0, name="FuseLayers")


class _Block:
    def __init__(
        self, builder: relax.BlockBuilder, parsed: dict[Any, Any], block: relax.DataflowBlock
    ) -> None:
        self._builder, self._bindings = builder, list(block.bindings)
        #: A buffer stands for each Relax tensor.
        self._buffers: dict[ir.Expr, Any] = {}
        self._layers: dict[Any, _Layer] = {}
        #: What must exist in memory, as something other than a layer reads it.
        self._pinned: set[Any] = set()
        for binding in self._bindings:
            layer = self._layer(binding, parsed)
            if layer:
                self._layers[layer.out.buffer] = layer
            used = [] if layer else collect(binding.value, relax.DataflowVar)
            used += [] if isinstance(binding.var, relax.DataflowVar) else [binding.var]
            self._pinned |= {self._buffers[var] for var in used if var in self._buffers}

    def fused(self, chains: bool) -> relax.DataflowBlock:
        self._inline_views()
        for layer in [layer for layer in self._layers.values() if layer.reduces]:
            self._take_epilogue(layer)
        for layer in reversed(list(self._layers.values())):
            self._join_reader(layer)
        for layer in list(self._layers.values()) if chains else ():
            self._chain(layer)
        tensors = {buffer: tensor for tensor, buffer in self._buffers.items()}
        bindings = []
        for binding in self._bindings:
            buffer = self._buffers.get(binding.var)
            kept = self._layers.get(buffer)
            if kept and kept.changed:
                bindings.append(relax.VarBinding(binding.var, self._call(kept, tensors)))
            elif buffer not in self._gone:
                bindings.append(binding)
        return relax.DataflowBlock(bindings)

    def _buffer(self, tensor: ir.Expr) -> Any:
        if tensor not in self._buffers:
            self._buffers[tensor] = as_buffer(tensor)
        return self._buffers[tensor]

    def _layer(self, binding: relax.Binding, parsed: dict[Any, Any]) -> _Layer | None:
        call = binding.value
        if not isinstance(binding, relax.VarBinding) or operator_name(call) != "call_tir":
            return None
        func, stages = parsed.get(call.args[0], (None, None))
        arguments = [*call.args[1].fields, binding.var]
        bound = stages and bound_stages(func, stages, arguments, self._buffer)
        if not bound:
            return None
        layer = _Layer([kernel_name(call)], bound)
        # An operand that it never reads may be dropped, and must then leave the call.
        tensors = {self._buffer(x) for x in arguments[:-1] if not ir.is_prim_expr(x)}
        layer.changed = tensors != {*layer.sources}
        return layer

    def _inline_views(self) -> None:
        views: dict[Any, Formula] = {}
        for layer in self._layers.values():
            kept: list[Formula] = []
            for place, stage in enumerate(layer.stages):
                found = [views[buffer] for buffer in stage.sources if buffer in views]
                found = [view for view in found if _may_read_through(layer, stage, view)]
                if found and _has_window(stage):
                    # A schedule reads the window from plain indices, so each view stays a stage.
                    own, found = map(list, zip(*map(_as_stage, found), strict=True))
                    kept += own
                if found:
                    layer.stages[place], layer.changed = stage.inlining(found), True
            layer.stages[:0] = kept
            if layer.is_view:
                views[layer.out.buffer] = layer.out
        self._readers: dict[Any, set[_Layer]] = collections.defaultdict(set)
        self._gone: set[Any] = set()
        for buffer, layer in reversed(list(self._layers.items())):
            if buffer in self._pinned or self._readers[buffer]:
                for source in layer.sources:
                    self._readers[source].add(layer)
            else:
                self._gone.add(self._layers.pop(buffer).out.buffer)

    def _merge(self, earlier: _Layer, later: _Layer) -> None:
        for source in earlier.sources:
            self._readers[source] = self._readers[source] - {earlier} | {later}
        self._gone.add(self._layers.pop(earlier.out.buffer).out.buffer)
        later.absorb(earlier)

    def _take_epilogue(self, head: _Layer) -> None:
        """Merge the longest run of elementwise layers of which only the last is read elsewhere."""
        order = {layer: place for place, layer in enumerate(self._layers.values())}
        run, best = [head], 1
        while len(run) < _MOST_JOINED and run[-1].out.buffer not in self._pinned:
            buffers = [layer.out.buffer for layer in run]
            waiting = {reader for buffer in buffers for reader in self._readers[buffer]} - {*run}
            if not waiting:
                break
            following = min(waiting, key=order.__getitem__)
            made = [*buffers, *(stage.buffer for stage in following.stages)]
            if not all(_is_elementwise(stage, made) for stage in following.stages):
                break
            run.append(following)
            if _copies(run) > _MOST_COPIES:
                break
            if all(self._readers[buffer] <= {*run} for buffer in buffers):
                best = len(run)
        for layer in reversed(run[: best - 1]):
            self._merge(layer, run[best - 1])

    def _join_reader(self, layer: _Layer) -> None:
        buffer = layer.out.buffer
        readers = self._readers[buffer]
        if layer.reduces or layer.out.facts.role or buffer in self._pinned or len(readers) != 1:
            return
        (reader,) = readers
        reading = [stage for stage in reader.stages if buffer in stage.sources]
        if len(reader.names) + len(layer.names) > _MOST_JOINED or len(layer.stages) > _MOST_JOINED:
            return
        # It would be computed again for each read, and out of order if the reads are transposed.
        if all(_is_elementwise(stage, [buffer]) for stage in reading):
            self._merge(layer, reader)

    def _chain(self, layer: _Layer) -> None:
        if not (second := self._only_reader(layer)):
            return
        layers = layers_of(layer.stages + second.stages)
        if layers and is_worth_chaining(layers):
            self._merge(layer, second)
        elif third := self._only_reader(second):
            steps = Attention.of(layer.stages + second.stages + third.stages)
            if steps and steps.pays:
                self._merge(layer, second)
                self._merge(second, third)

    def _only_reader(self, layer: _Layer) -> _Layer | None:
        """If it has one, and both reduce."""
        buffer = layer.out.buffer
        if buffer in self._gone or buffer in self._pinned or len(self._readers[buffer]) != 1:
            return None
        (reader,) = self._readers[buffer]
        return reader if layer.reduces and reader.reduces else None

    def _call(self, layer: _Layer, tensors: dict[Any, ir.Expr]) -> ir.Expr:
        def declare(*inputs: te.Tensor) -> te.Tensor:
            declared = dict(zip(layer.sources, inputs, strict=True))
            for stage in layer.stages:
                declared[stage.buffer] = stage.declare(declared)
            return declared[layer.out.buffer]

        name = "_".join(["fused"] * (len(layer.names) > 1) + layer.names[:_MOST_JOINED])
        arguments = [tensors[buffer] for buffer in layer.sources]
        return self._builder.normalize(kernel_call(self._builder, name, declare, arguments))


def _has_window(stage: Formula) -> bool:
    """Whether it is the im2col matrix of several taps, or reduces a window of a map."""
    if stage.facts.role == Role.LHS:
        return len(stage.shape) == 6 and volume(stage.shape[3:5]) > 1
    return len(stage.shape) == 4 and len(stage.steps) == 2


def _as_stage(view: Formula) -> tuple[Formula, Formula]:
    """The view with a buffer of its own, and the formula that reads it from there."""
    buffer = tirx.decl_buffer(view.buffer.shape, view.dtype, "view")
    reader = dataclasses.replace(Formula.copy(buffer), buffer=view.buffer)
    return dataclasses.replace(view, buffer=buffer), reader


def _copies(run: list[_Layer]) -> int:
    """How often the first layer's result stands in the last one's formula, once all are inlined."""
    counts = {run[0].out.buffer: 1}
    for stage in (stage for layer in run[1:] for stage in layer.stages):
        counts[stage.buffer] = sum(counts.get(load.source, 0) for load in stage.loads)
    return counts[run[-1].out.buffer]


def _is_elementwise(stage: Formula, buffers: list[Any]) -> bool:
    read = (buffer for buffer in buffers if buffer in stage.sources)
    return not stage.steps and not stage.facts.role and all(map(stage.reads_in_place, read))


def _may_read_through(layer: _Layer, stage: Formula, view: Formula) -> bool:
    """A kernel that reads an element many times is better served by a copy than by a gather."""
    if stage.facts.role == Role.PRODUCT:
        return False
    if stage.facts.role == Role.PICKED:
        return view.moved is not None and all(is_contiguous(x, view.axes[-1]) for x in view.loads)
    if not layer.reduces or not view.axes:
        return len(stage.loads) * len(view.loads) <= _MOST_TERMS // 4
    if volume(view.shape[-1:]) < _FEW_CHANNELS and stage.facts.role:
        return True
    return (
        all(is_contiguous(load, view.axes[-1]) for load in view.loads)
        and constant(view.shape[-1]) != 1
    )
