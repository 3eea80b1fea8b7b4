"""Keeping a quantized model in 8 bits.

Whatever the file, it arrives as Relax's `quantize` and `dequantize` around float operators, and as
int32 products of bytes less their zero points. Each file here rewrites one kind of operator between
them. What none takes stays in float32, with the conversions fused into its reads and its store.
"""

import functools
from collections.abc import Sequence

import tvm
from tvm import ir

from topi_ext.compute.nn.matmul import Arithmetic
from topi_ext.relax.transform.quantized import conversions, moves, products, sums, tables
from topi_ext.relax.transform.rewrite import Graph, Rule, dtype, operator_name, rewrite_pass
from topi_ext.schedules.lowering.ir import collect


def Quantize(offered: Sequence[Arithmetic]) -> tvm.transform.Pass:
    """`offered` are the target's ways to multiply."""

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        if not any(map(_is_quantized, collect([*mod.functions.values()], ir.Call))):
            return mod
        rules = moves.move_bytes, tables.tabulate, sums.sum_exactly, products.Products(offered)
        # The second step counts a result's readers, which are settled only after the first.
        steps = [
            rewrite_pass(functools.partial(_first, own), "Quantize")
            for own in (rules, (tables.compose, conversions.lower))
        ]
        return tvm.transform.Sequential(steps)(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="Quantize")


def _is_quantized(call: ir.Call) -> bool:
    name = operator_name(call)
    return name in ("quantize", "dequantize") or (name in products.NAMES and dtype(call) == "int32")


def _first(rules: Sequence[Rule], graph: Graph, call: ir.Expr) -> ir.Expr | None:
    results = (rule(graph, call) for rule in rules) if operator_name(call) else ()
    return next((result for result in results if result is not None), None)
