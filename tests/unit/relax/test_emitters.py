"""The emitters."""

import inspect
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from relax_models import fast, kernels, like, module, plain
from targets import assert_close
from tvm import relax, te
from tvm.relax.frontend import nn

import topi_ext
from topi_ext import relax as ours
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.core.spec import Input
from topi_ext.schedules.kernel import Kernel
from topi_ext.testing import reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.boxes import awkward_boxes, random_boxes
from topi_ext.testing.reference.registry import right_answer

MAP, ROIS = ((2, 8, 12, 16), "float32"), (("boxes", 5), "float32")


def features(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def align(data, rois):
    return ours.roi_align(data, rois, 2, 0.25, 2, True)


def aligned(data, rois):
    return [reference("roi_align", data, rois, 2, 0.25, 2, True)]


@pytest.mark.parametrize("name", sorted(OPERATORS))
@pytest.mark.slow
@pytest.mark.long
def test_every_operator_is_right_with_symbolic_extents(name):
    operator = next(OPERATORS[name].variants())
    arrays = example_arrays(operator, 3)
    types = [
        ([dim or n for dim, n in zip(expected.dims, array.shape, strict=True)], array.dtype.name)
        for expected, array in zip(operator.inputs, arrays, strict=True)
    ]
    emitter = getattr(ours, name)

    def call(*tensors):
        keywords = {
            k: value for k, value in operator.keywords(tensors).items() if value is not None
        }
        return emitter(*operator.arguments(tensors), **keywords)

    mod = module(call, *types)
    assert relax.analysis.check_well_formed(mod)
    (func,) = kernels(mod).values()
    assert Kernel.find(func).operator == operator
    assert not {"target", "tirx.is_scheduled"} & set(func.attrs.keys())
    # Gradients and pyramids take long to schedule, and the shared tests cover their schedules.
    slow = name.endswith("_grad") or name.startswith("multiscale")
    for compiled in (plain,) if slow else (plain, fast):
        assert_close(compiled(mod)(*arrays), right_answer(operator, arrays))


@pytest.mark.parametrize("name", ["roi_align", "ps_roi_pool", "multiscale_roi_align", "reorg"])
def test_an_emitter_takes_the_array_functions_arguments(name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(getattr(ours, name)) == parameters(getattr(topi_ext, name))[:-1]
    assert name in dir(ours) and f"topi_ext.{name}" in getattr(ours, name).__doc__


def test_a_new_operator_with_two_outputs_gets_an_emitter(monkeypatch):
    @dataclass(frozen=True)
    class Spread(Operator):
        by: float = 1.0
        inputs = (Input("values", ("count",), "floats"),)

        def outputs(self, values):
            return values, values

        def declare(self, values):
            return [
                te.compute(values.shape, lambda i: values[i] - self.by, name="low"),
                te.compute(values.shape, lambda i: values[i] + self.by, name="high"),
            ]

        @classmethod
        def variants(cls):
            yield cls()

    Spread.name = "spread"
    monkeypatch.setitem(OPERATORS, "spread", Spread)
    assert str(inspect.signature(ours.spread)) == "(values, by=1.0)"
    run = plain(module(lambda x: ours.spread(by=2, values=x), (("n",), "int32")))
    assert [x.tolist() for x in run(np.int32([1, 5]))] == [[-1, 3], [3, 7]]


@pytest.mark.slow
def test_one_nn_module_serves_every_size_and_answers_bad_rows_with_zeros():
    class Head(nn.Module):
        def forward(self, data, rois):
            return nn.relu(align(data, rois))

    spec = {
        "data": nn.spec.Tensor(["n", 8, "h", "w"], "float32"),
        "rois": nn.spec.Tensor(["k", 5], "float32"),
    }
    mod, _ = Head().export_tvm({"forward": spec})
    mod["main"] = mod["forward"].with_attr("global_symbol", "main")
    del mod["forward"]
    run = fast(mod)
    for images, height, width, count in (1, 5, 9, 0), (2, 12, 7, 1), (3, 20, 31, 50):
        data = features(images, 8, height, width)
        rois = random_boxes(count, (4 * height, 4 * width), images=images)
        assert_close(run(data, rois), np.maximum(aligned(data, rois), 0))
    rois[:4, 0], rois[4, 2] = [3, 1e6, -1, np.nan], np.inf
    (result,) = run(data, rois)
    assert not result[:5].any() and result[5].any()


@pytest.mark.slow
def test_the_count_of_boxes_may_depend_on_the_data():
    def body(data, rois, keep):
        rows = relax.TensorType([te.var("kept", "int64")], "int64")
        kept = relax.BlockBuilder.current().match_cast(relax.op.unique(keep), rows)
        chosen = relax.op.take(rois, kept, axis=0)
        return relax.op.nn.relu(align(data, chosen))

    run = fast(module(body, MAP, ROIS, ((6,), "int64")))
    data, rois = features(*MAP[0]), random_boxes(9, (48, 64), images=2)
    for keep in [7, 1, 1, 4, 7, 4], [2] * 6:
        expected = np.maximum(aligned(data, rois[np.unique(keep)]), 0)
        assert_close(run(data, rois, np.int64(keep)), expected)


@pytest.mark.slow
def test_computed_extents_and_unknown_ranks():
    def body(data, rois):
        return align(ours.reorg(data, 2, dialect="focus"), relax.op.concat([rois, rois]))

    data, rois = features(2, 2, 24, 32), awkward_boxes(12, 16, 0.25, images=2)
    expected = aligned(reference("reorg", data, 2, dialect="focus"), np.concatenate([rois, rois]))
    run = fast(module(body, (("n", 2, "h", "w"), "float32"), ROIS))
    assert_close(run(data, rois), expected)
    with pytest.raises(RuntimeError, match="mismatch"):
        run(features(2, 2, 25, 32), rois)

    run = fast(module(align, (None, "float32"), (None, "float32")))
    assert_close(run(data, rois), aligned(data, rois))
    with pytest.raises(RuntimeError, match="mismatch"):
        run(data, rois[:, :4])


def test_symbolic_channels_must_divide():
    run = fast(module(lambda data: ours.reorg(data, 2), ((1, "c", 2, 2), "float32")))
    data = features(1, 8, 2, 2)
    assert_close(run(data), [reference("reorg", data, 2)])
    with pytest.raises(RuntimeError, match="mismatch"):
        run(data[:, :7])


@pytest.mark.parametrize(
    ("dtype", "box_dtype", "count"),
    [("float16", "float64", 1), (ml_dtypes.bfloat16, "int64", 7), ("float64", "float16", 0)],
)
@pytest.mark.slow
def test_other_dtypes_at_fixed_sizes(dtype, box_dtype, count):
    data = features(1, 8, 12, 16, dtype=dtype)
    rois = random_boxes(count, (48, 64)).astype(box_dtype)
    mod = module(lambda x, r: (align(x, r), ours.reorg(x, 2)), *like(data, rois))
    for run in plain(mod), fast(mod):
        assert_close(run(data, rois), [*aligned(data, rois), reference("reorg", data, 2)])


def test_constant_boxes():
    rois, data = [[1, 4, 4, 30, 20]], features(*MAP[0])
    assert_close(plain(module(lambda x: align(x, rois), MAP))(data), aligned(data, rois))


@pytest.mark.parametrize(
    ("types", "error", "message"),
    [
        ((MAP, (("k", 4), "float32")), ValueError, "lacks the image index column"),
        ((((8, 12, 16), "float32"), ROIS), ValueError, "data must have 4 dimensions"),
        (((MAP[0], "int32"), ROIS), TypeError, "data must be one of float16"),
        (((MAP[0], None), ROIS), TypeError, "data must be a tensor of known dtype"),
    ],
)
def test_bad_tensors_are_named(types, error, message):
    with pytest.raises(error, match=message):
        module(align, *types)


def test_arrays_are_turned_away():
    data, rois = features(*MAP[0]), np.zeros((1, 5))
    with pytest.raises(ValueError, match=r"for arrays, call topi_ext\.roi_align"):
        align(data, rois)
    with pytest.raises(TypeError, match="data must be a Relax expression"):
        module(lambda r: align(data, r), ROIS)


@pytest.mark.slow
def test_relays_names_give_tvms_numbers():
    def body(data, rois):
        size = {"pooled_size": (3, 2), "spatial_scale": 0.25}
        return (
            ours.relay.roi_align(data=data, rois=rois, **size),
            ours.relay.roi_align(data, rois, (3, 2), 0.25, 2, "NCHW", "max"),
            ours.relay.roi_pool(data=data, rois=rois, **size),
            ours.relay.yolo_reorg(data=data, stride=2),
        )

    def stock(data, rois):
        return (
            relax.op.vision.roi_align(data, rois, (3, 2), 0.25),
            relax.op.vision.roi_align(data, rois, (3, 2), 0.25, sample_ratio=2, mode="max"),
            relax.op.vision.roi_pool(data, rois, (3, 2), 0.25),
        )

    data, rois = features(*MAP[0]), random_boxes(9, (48, 64), images=2)
    rois[0, 1] = -2  # A negative tie, on which TVM's rounding is its own.
    expected = plain(module(stock, *like(data, rois)))(data, rois)
    expected.append(reference("reorg", data, 2, dialect="darknet"))
    assert_close(plain(module(body, *like(data, rois)))(data, rois), expected)
