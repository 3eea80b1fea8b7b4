"""Schedules go by what a declaration states, never by names; and each rewrite does fire."""

import numpy as np
import pytest
import tvm
from layer_models import schedule_layer
from targets import TARGETS, assert_close, compile_for, through_tvm_tensors, unscheduled
from tvm import te, tirx
from tvm.target import Target

import topi_ext
from topi_ext.compute.arithmetic import clamp, real
from topi_ext.compute.sampling.pooling import Geometry, Sampling, Tap
from topi_ext.core.operator import OPERATORS
from topi_ext.runtime import build
from topi_ext.schedules.cpu import layers
from topi_ext.schedules.lowering import ir
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.examples import example_arrays

NAMES = [
    "features",
    "features_p2",
    "image",
    "out",
    "total",
    "total_l1",
    "row_weight",
    "corners",
    "gathered",
    "incoming",
]
AVX2 = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell", "num-cores": 2})


def scaled(tensor, name):
    return te.compute(tensor.shape, lambda *i: tensor[i] * 1.0625, name)


def through_stages(tensor, names):
    for name in names:
        tensor = scaled(tensor, name)
    return tensor


@pytest.mark.parametrize(
    ("name", "ratio"), [("roi_align", 2), ("roi_align", -1), ("roi_align_grad", 2)]
)
@pytest.mark.slow
def test_a_callers_stages_may_have_any_names(name, ratio):
    random, gain = np.random.default_rng(0), np.float32(1.0625)
    shapes = [(30, 9, 2, 3)] * name.endswith("grad") + [(2, 9, 9, 11)]
    arrays = [random.standard_normal(shape, "float32") for shape in shapes]
    arrays.append(random_boxes(30, (36, 44), images=2, size=(4, 30)))
    inputs = [te.placeholder(array.shape, name="col_weight") for array in arrays]
    first, rois = through_stages(inputs[0], NAMES), through_stages(inputs[-1], ["row_pixel"])
    out = getattr(topi_ext.compute, name)(first, *inputs[1:-1], rois, (2, 3), 0.25, ratio)
    func = te.create_prim_func([*inputs, through_stages(out, ["pooled", "out"])])
    kernel = tvm.compile(topi_ext.schedules.schedule(func, "llvm").mod, "llvm").jit()["main"]
    given = arrays[0] * gain ** len(NAMES), *arrays[1:-1], arrays[-1] * gain
    expected = reference(name, *given, (2, 3), 0.25, ratio) * gain**2
    result = np.empty_like(expected)
    through_tvm_tensors(kernel, tvm.cpu(), len(arrays), *arrays, result)
    assert_close([result], [expected])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_a_new_operators_tables_may_have_any_names_and_its_own_clamps(target, monkeypatch):
    monkeypatch.setitem(OPERATORS, "three_taps", None)

    def sampling(axis):
        pixel = axis.table("pixel", (2, 3), lambda k, i, t, s: (i + 9 * t + s - 3).astype("int32"))
        weight = axis.table("weight", (2, 3), lambda k, i, t, s: real((t + s) % 2))
        taps = [(t, s) for t in range(2) for s in range(3)]
        return Sampling(
            lambda k, i, _: [Tap(clamp(pixel(k, i, *n), 1, 8), weight(k, i, *n)) for n in taps]
        )

    class ThreeTaps(OPERATORS["roi_pool"]):
        name = "three_taps"

        def geometry(self, *inputs):
            boxes = self.read_boxes(inputs)
            return Geometry(boxes, *map(sampling, boxes.axes(self.bins)))

    operator = ThreeTaps((2, 2), layout="NHWC")
    arrays = example_arrays(operator, 8)
    expected = compile_for(unscheduled, operator, arrays)(*arrays)
    assert_close(compile_for(target, operator, arrays)(*arrays), expected)


def scheduled(name, *settings, dtype="float32", **keywords):
    operator = OPERATORS[name](*settings, **keywords)
    specs = operator.example_specs(64)
    specs = [specs[0]._replace(dtype=dtype), *specs[1:]]
    return build.scheduled_func(operator, operator.generalise(specs), AVX2)


def reads_per_sum(func, name):
    """How many loads of the buffer `name` each store to the total has."""
    stores = [s for s in ir.collect(func, tirx.BufferStore) if s.buffer.name == "total"]
    loads = [ir.collect(store.value, tvm.ir.TensorLoad) for store in stores]
    return {sum(load.source.name == name for load in found) for found in loads}


def test_two_samples_are_summed_as_three_taps_where_they_can_be():
    assert reads_per_sum(scheduled("roi_align", 7, 1, 2, layout="NHWC"), "data") >= {9, 16}


def test_small_adaptive_bins_are_unrolled():
    loops = ir.collect(scheduled("roi_align", 7, layout="NHWC"), tirx.For)
    steps = [at for at in loops if at.kind == tirx.ForKind.UNROLLED and at.loop_var.name == "b"]
    assert {int(at.extent) for at in steps} == {2, 3, 4}


def test_the_nchw_kernel_sorts_transposes_streams_speculates_and_trusts_its_tables():
    func = scheduled("roi_align", 7, 1, 2)
    allocated = {at.buffer.name for at in ir.collect(func, tirx.AllocBuffer)}
    assert allocated >= {"order", "checksum"}
    assert ir.collect(func, tirx.Shuffle) and "topi_ext_stream32(" in str(func).replace('", ', "(")
    sums = [s for s in ir.collect(func, tirx.BufferStore) if s.buffer.name == "total"]
    tested = [bool(ir.collect(store, tirx.Select)) for store in sums if ir.collect(store, tirx.Mul)]
    assert set(tested) == {True, False}
    assert not any("reinterpret" in str(store) for store in sums)


def test_bfloat16_is_converted_in_pairs():
    assert ir.collect(scheduled("roi_pool", 7, dtype="bfloat16", layout="NHWC"), tirx.Shuffle)


def test_the_backward_pass_turns_its_conditions_into_loop_bounds():
    func = scheduled("roi_align_grad", 7, 1, 2)
    sums = [s for s in ir.collect(func, tirx.BufferStore) if s.buffer.name == "gathered"]
    assert sums and not any(ir.conditions(store) for store in sums)
    extents = " ".join(str(at.extent) for at in ir.collect(func, tirx.For))
    assert "row_run_stop" in extents and "col_run_stop" in extents


def test_reorg_shuffles_and_nms_compares_in_vectors():
    assert ir.collect(scheduled("reorg", 2), tirx.Shuffle)
    kinds = {at.kind for at in ir.collect(scheduled("nms", 0.5), tirx.For)}
    assert tirx.ForKind.VECTORIZED in kinds


def test_an_error_in_a_layers_schedule_is_raised(monkeypatch):
    def fail(*_):
        raise ValueError("no such loop")

    monkeypatch.setattr(layers, "rowwise", fail)
    data = te.placeholder((64, 64))
    with pytest.raises(ValueError, match="no such loop"):
        schedule_layer(te.create_prim_func([data, through_stages(data, ["x"])]), AVX2)
