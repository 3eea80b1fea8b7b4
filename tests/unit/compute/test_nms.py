"""NMS and proposals: the input contract, and what the shared test body leaves out."""

import functools
import math
import re

import numpy as np
import pytest
import tvm
from crowds import Crowd
from targets import CUDA, TARGETS, assert_close, compile_for, cuda_func, describe, unscheduled
from tvm import te, tirx

import topi_ext
from topi_ext.compute.detection.nms import BatchedNms, MulticlassNms
from topi_ext.compute.detection.proposal import Proposal
from topi_ext.core.operator import OPERATORS
from topi_ext.runtime import build, host
from topi_ext.schedules.lowering.ir import collect
from topi_ext.testing import nvcc, random_boxes, reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.boxes import turned
from topi_ext.testing.reference.registry import right_answer

BOX = [0, 0, 10, 1]
PROPOSAL = next(Proposal.variants())


def kept(result):
    return result[0][: result[1]].tolist()


@pytest.mark.parametrize(
    ("other", "threshold", "dialect", "expected"),
    [
        ([0, 0, 5, 1], 0.5, "torchvision", [0, 1]),
        ([0, 0, 5, 1], 0.499, "torchvision", [0]),
        # In float32 a tenth is a little more than the Python number.
        ([0, 0, 1, 1], 0.1, "torchvision", [0]),
        ([0, 0, 1, 1], 0.1, "onnx", [0, 1]),
        ([10, 0, 20, 1], 0, "onnx", [0, 1]),
        ([10, 1, 0, 0], 0.5, "torchvision", [0, 1]),
        ([10, 1, 0, 0], 0.5, "onnx", [0]),
    ],
)
def test_dialects(other, threshold, dialect, expected):
    assert kept(topi_ext.nms([BOX, other], [-1, -2], threshold, dialect=dialect)) == expected


def test_order_of_scores():
    scores = [-0.0, -math.inf, 0.0, 1e-45, math.inf, -1e-45, 0.0]
    assert kept(topi_ext.nms([BOX] * 7, scores, 1)) == [4, 3, 0, 2, 6, 5, 1]
    assert kept(topi_ext.nms([BOX] * 7, scores, 1, score_threshold=-0.0)) == [4, 3]


def test_one_kernel_serves_every_count_and_threshold(monkeypatch):
    topi_ext.nms([BOX], [1], 0.5)
    monkeypatch.setattr(build, "build_module", None)
    for count in (0, 1, 7, 8, 9, 127, 128, 129, 1025):
        crowd, settings = Crowd(count, count), {"score_threshold": -count / 999}
        arguments = crowd.boxes, crowd.scores, count % 10 / 10
        assert_close(topi_ext.nms(*arguments, **settings), reference("nms", *arguments, **settings))
    assert kept(topi_ext.nms([], [], 0.5)) == []


def test_many_boxes_need_no_matrix():
    # A bit for each pair would be 11 GB.
    boxes = np.tile(np.float32([BOX, [0, 5, 10, 6]]), (150_000, 1))
    scores = np.arange(len(boxes), dtype="float32")
    assert kept(topi_ext.nms(boxes, scores, 0.5)) == [299_999, 299_998]


def test_result_is_of_the_inputs_kind():
    arrays = (tvm.runtime.tensor(np.float32(x)) for x in ([BOX, BOX], [1, 2]))
    keep, count = topi_ext.nms(*arrays, 0.5)
    assert (keep.numpy().tolist(), count.numpy().tolist()) == ([1, -1], 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("operator", [BatchedNms(top_k=50, dialect="onnx"), PROPOSAL], ids=describe)
@pytest.mark.slow
def test_kernels_drop_what_is_not_a_number(target, operator):
    arrays = example_arrays(operator, 24)
    run, random = compile_for(target, operator, arrays), np.random.default_rng(0)
    clean = run(*arrays)
    for array in arrays[:2]:
        spots = random.random(array.shape) < 0.05
        array[spots] = random.choice([np.nan, np.inf, -np.inf], spots.sum())
    assert_close(run(*arrays), right_answer(operator, arrays))
    assert not np.array_equal(run(*arrays)[0], clean[0])
    empty = [a[:0] if operator.name != "proposal" else a[..., :0] for a in arrays[:-1]]
    assert (run(*empty, arrays[-1])[0] <= 0).all()
    assert_close(run(*empty, arrays[-1]), right_answer(operator, [*empty, arrays[-1]]))


@pytest.mark.parametrize("shape", [(0, 3, 5), (2, 0, 5), (2, 3, 0)], ids=str)
def test_empty_batches(shape):
    boxes = np.zeros((shape[0], shape[2], 4))
    selected, count = topi_ext.multiclass_nms(boxes, np.zeros(shape), 0.5, max_output=2)
    assert count == 0 and selected.tolist() == [[-1] * 3] * (shape[0] * shape[1] * 2)


@pytest.mark.parametrize("operator", [*BatchedNms.variants(), MulticlassNms()], ids=describe)
def test_declaration_is_right_without_a_schedule(operator):
    arrays = example_arrays(operator, 5)
    run = compile_for(unscheduled, operator, arrays)
    assert_close(run(*arrays), right_answer(operator, arrays))


@pytest.mark.toolkit
@pytest.mark.slow
def test_nvcc_keeps_the_division_exact():
    func = cuda_func(PROPOSAL, PROPOSAL.generalise(PROPOSAL.example_specs(1)))
    kernels = nvcc.compile_source(nvcc.cuda_source(func, CUDA)).values()
    assert set(re.findall(r"div\.(\w+)[.\w]*f32", "".join(k.ptx for k in kernels))) == {"rn"}


def test_topi_style():
    boxes, scores, crowd = te.placeholder((33, 4)), te.placeholder((33,)), Crowd(33, 1)
    func = te.create_prim_func([boxes, scores, *topi_ext.compute.nms(boxes, scores, 0.1)])
    sch = topi_ext.schedules.cpu.schedule_nms(func, host.cpu_target())
    assert any(at.kind == tirx.ForKind.VECTORIZED for at in collect(sch.mod["main"], tirx.For))
    result = np.empty(33, "int64"), np.empty((), "int64")
    tvm.compile(sch.mod, host.cpu_target()).jit()["main"](crowd.boxes, crowd.scores, *result)
    assert_close(result, reference("nms", crowd.boxes, crowd.scores, 0.1))


def test_proposals_feed_the_roi_operators():
    scores, deltas = np.float32([0, 0.9]).reshape(1, 2, 1, 1), np.zeros((1, 4, 1, 1))
    rois = topi_ext.proposal(scores, deltas, [[99, 12, 1]], [1], [1], rpn_post_nms_top_n=2)
    assert rois.tolist() == [[0, 0, 0, 11, 16], [-1, 0, 0, 0, 0]]
    assert reference("roi_pool", np.ones((1, 1, 20, 20)), rois, 1).ravel().tolist() == [1, 0]


nms, propose = topi_ext.nms, functools.partial(topi_ext.proposal, scales=[1], ratios=[1])
MAPS = np.zeros((1, 2, 3, 3)), np.zeros((1, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nms([BOX, [0, math.inf, 1, 1]], [1, 1], 0.5), ValueError, r"boxes\[1\] is"),
        (lambda: nms([BOX, BOX], [1, math.nan], 0.5), ValueError, r"scores\[1\] is nan"),
        (lambda: nms([[0, *BOX]], [1], 0.5), ValueError, r"shape \(boxes, 4\), got \(1, 5\)"),
        (lambda: nms([BOX], [1, 2], 0.5), ValueError, r"scores must have shape \(1\)"),
        (lambda: nms([BOX], [1], None), TypeError, "iou_threshold must be a number"),
        (lambda: nms([BOX], [1], math.nan), ValueError, "iou_threshold must be finite"),
        (lambda: nms([BOX], [1], 2, dialect="onnx"), ValueError, "from 0 to 1"),
        (lambda: nms([BOX], [1], 0.5, dialect="caffe"), ValueError, "torchvision, onnx"),
        (lambda: nms([BOX], [1], 0.5, max_output=2**63), ValueError, "max_output must be from"),
        (lambda: nms([BOX], [1], 0.5, top_k=0), ValueError, "top_k must be from 1"),
        (lambda: topi_ext.batched_nms([BOX], [1], [0.5], 0.5), TypeError, "idxs must hold int"),
        (lambda: topi_ext.multiclass_nms([BOX], [1], 0.5), ValueError, "images, boxes, 4"),
        (lambda: topi_ext.proposal(*MAPS, [[9, 9, 1]]), ValueError, r"shape \(1, 24, 3, 3\)"),
        (lambda: propose(*MAPS, [9, 9, 1]), ValueError, r"im_info must have shape \(1, 3\)"),
        (lambda: propose(*MAPS, [[9, 0, 1]]), ValueError, r"im_info\[0\] is"),
        (lambda: propose(MAPS[0], MAPS[1] + math.inf, [[9, 9, 1]]), ValueError, "bbox_pred"),
        (lambda: propose(*MAPS, [[9, 9, 1]], ratios=[]), ValueError, "ratios must list"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_float64_is_compared_in_float64():
    scores = 1 / (1 + np.exp(-np.float64([18, 20, 1])))
    boxes = np.float64([[0, 0, 9, 9], [0, 1, 9, 9], [20, 20, 30, 30]])
    assert topi_ext.nms(boxes, scores, 0.5)[0].tolist() == [1, 2, -1]
    assert topi_ext.nms(boxes, scores, 0.5, score_threshold=scores[0])[0].tolist() == [1, -1, -1]
    on_a_map = np.float64([[0, 0, 0.6, 0.6], [0, 0.19, 0.6, 0.79]]) + [500000, 5400000.1] * 2
    for given in (on_a_map, on_a_map.tolist()):
        assert topi_ext.nms(given, [0.5, 0.9], 0.5)[0].tolist() == [1, -1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_float64_kernels(target):
    operator, random = OPERATORS["batched_nms"](0.3, top_k=50), np.random.default_rng(0)
    corners = random.random((300, 2)) * 4 + 1e8
    scores = random.integers(-3, 3, 300) * (1 + random.integers(9, size=300) * 1e-12)
    arrays = np.hstack([corners, corners + 1]), scores, random.integers(2, size=300)
    keep, count = compile_for(target, operator, arrays)(*arrays)
    assert 9 < count < 50 and keep.tolist() == right_answer(operator, arrays)[0].tolist()


@pytest.mark.parametrize("spread", [300, 3000])
@pytest.mark.slow
def test_long_sparse_lists_go_through_the_index(spread):
    """Mixed sizes, with empty and inverted boxes, copies, and one box that is very far away."""
    random = np.random.default_rng(spread)
    corners = random.integers(0, spread, (6000, 2))
    sides = np.exp(random.uniform(0, 4.5, corners.shape)).round() - 2
    boxes = np.float32(np.hstack([corners, corners + sides]))
    boxes[:300], boxes[300] = boxes[-300:], [1e30, 1e30, 2e30, 2e30]
    scores = random.integers(0, 999, len(boxes)).astype("float32")
    for threshold in 0, 0.25, 0.7:
        assert_close(nms(boxes, scores, threshold), reference("nms", boxes, scores, threshold))


@pytest.mark.slow
def test_long_lists_of_rotated_boxes_go_through_the_index():
    boxes = turned(random_boxes(4000, (1500, 1500), size=(8, 60)), np.arange(4000) * 7.3)[:, 1:]
    scores = -np.arange(len(boxes), dtype="float32")
    drops, expected = topi_ext.box_iou_rotated(boxes, boxes) >= 0.125, []
    for box in range(len(boxes)):
        expected += [box] * (not drops[expected, box].any())
    assert kept(topi_ext.nms_rotated(boxes, scores, 0.125)) == expected
