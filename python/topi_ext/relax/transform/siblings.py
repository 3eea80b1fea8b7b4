"""Merging narrow convolutions of one map, as a detector's heads are, so that they fill vectors."""

import collections
import functools
from typing import NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, relax

from topi_ext.compute.nn.indexing import strided
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.relax.kernels import constant, kernel_call
from topi_ext.relax.transform.exactness import looks_trained
from topi_ext.relax.transform.rewrite import dtype, is_plain, operator_name, sizes


class _Sibling(NamedTuple):
    #: A convolution, and the binding that adds its bias.
    conv: ir.Call
    biased: relax.VarBinding

    @property
    def weight(self) -> np.ndarray:
        return np.from_dlpack(self.conv.args[1].value)


def MergeSiblings() -> tvm.transform.Pass:
    """Each then is a slice of the merged one, which its readers take as a view."""

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        builder = relax.BlockBuilder(mod)
        for name, func in mod.functions_items():
            if isinstance(func, relax.Function):
                merge = relax.DataflowBlock, functools.partial(_merged, builder)
                builder.update_func(name, tvm_ffi.structural_map(func, merge))
        return relax.transform.DeadCodeElimination()(builder.get())

    return tvm.transform.module_pass(transform, opt_level=0, name="MergeSiblings")


def _merged(builder: relax.BlockBuilder, block: relax.DataflowBlock) -> relax.DataflowBlock:
    replaced: dict[ir.Var, list[relax.VarBinding]] = collections.defaultdict(list)
    for family in _families(block):
        conv, first = family[0].conv, family[0].biased.var
        weight = constant(np.vstack([x.weight for x in family]))
        biases = [x.biased.value.args[1].value.numpy().ravel() for x in family]
        bias = constant(np.concatenate(biases).reshape(1, -1, 1, 1))
        sums = _binding(builder, ir.Call(conv.op, [conv.args[0], weight], conv.attrs))
        whole, start = _binding(builder, relax.op.add(sums.var, bias)), 0
        replaced[first] += [sums, whole]
        for var, own in ((x.biased.var, len(x.weight)) for x in family):
            cut = {"starts": [0, start, 0, 0], "steps": [1] * 4, "shape": list(var.ty.shape)}
            part = kernel_call(builder, "slice", functools.partial(strided, **cut), [whole.var])
            replaced[var].append(relax.VarBinding(var, builder.normalize(part)))
            start += own
    return relax.DataflowBlock([x for old in block.bindings for x in replaced.get(old.var, [old])])


def _binding(builder: relax.BlockBuilder, call: ir.Call) -> relax.VarBinding:
    call = builder.normalize(call)
    return relax.VarBinding(relax.DataflowVar("merged", call.ty), call)


def _families(block: relax.DataflowBlock) -> list[list[_Sibling]]:
    convs, families = {}, collections.defaultdict(list)
    for binding in (x for x in block.bindings if isinstance(x, relax.VarBinding)):
        call = binding.value
        if _is_narrow(call):
            convs[binding.var] = call
        elif operator_name(call) == "add" and call.args[0] in convs:
            sibling, bias = _Sibling(convs[call.args[0]], binding), call.args[1]
            outputs, *window = sibling.weight.shape
            shapes = [1, outputs, 1, 1], [outputs, 1, 1]
            if isinstance(bias, ir.GenericConst) and sizes(bias) in shapes:
                settings = tvm_ffi.StructuralKey(sibling.conv.attrs)
                families[(sibling.conv.args[0], settings, *window)].append(sibling)
    return [family for family in families.values() if len(family) > 1]


def _is_narrow(call: ir.Expr) -> bool:
    if operator_name(call) != "nn.conv2d" or not is_plain(call) or call.attrs.groups != 1:
        return False
    weight, layouts = call.args[1], (call.attrs.out_layout, call.attrs.kernel_layout)
    if not isinstance(weight, ir.GenericConst) or layouts != ("NCHW", "OIHW"):
        return False
    if {dtype(call), dtype(weight)} != {"float32"} or int(weight.ty.shape[0]) >= PANEL:
        return False
    # Among trained weights, a filter that must be exact would no longer be noticed.
    return sizes(weight)[2:] != [3, 3] or looks_trained(np.from_dlpack(weight.value))
