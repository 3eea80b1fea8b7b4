"""NMS and proposals against torchvision, onnxruntime and OpenVINO, on every target."""

import functools

import numpy as np
import pytest
import torch
import torchvision
from crowds import Crowd, crowds, thresholds
from hypothesis import example, given
from hypothesis import strategies as st
from openvino import opset4
from scenes import seeded
from single_nodes import run_in_onnxruntime, run_in_openvino
from targets import TARGETS, compile_for

from topi_ext.compute.detection.nms import BatchedNms, MulticlassNms, Nms
from topi_ext.compute.detection.proposal import Proposal
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

everywhere = pytest.mark.parametrize("target", [pytest.param(None, id="reference"), *TARGETS])


@functools.cache
def kernel(target, operator):
    if target is None:
        return lambda *arrays: right_answer(operator, arrays)
    return compile_for(target, operator, example_arrays(operator, 1))


def assert_keeps(result, expected):
    padded, count = result
    np.testing.assert_array_equal(padded[:count], expected, strict=True)
    assert (padded[count:] == -1).all()


@everywhere
@seeded(80)
@given(crowd=crowds, threshold=thresholds | st.just(-0.5))
@example(crowd=Crowd(0, 0), threshold=0.5)
@example(crowd=Crowd(1500, 1), threshold=0.1)
def test_nms(target, crowd, threshold):
    theirs = torchvision.ops.nms(*map(torch.from_numpy, (crowd.boxes, crowd.scores)), threshold)
    limits = Nms(threshold).limits("float32", "float32")
    assert_keeps(kernel(target, Nms())(crowd.boxes, crowd.scores, limits), theirs.numpy())


@everywhere
@seeded(60)
@given(crowd=crowds, threshold=thresholds)
@example(crowd=Crowd(0, 0), threshold=0.5)
def test_batched_nms(target, crowd, threshold):
    arrays = crowd.boxes, crowd.scores, crowd.classes
    theirs = torchvision.ops.batched_nms(*map(torch.from_numpy, arrays), threshold)
    limits = Nms(threshold).limits("float32", "float32")
    assert_keeps(kernel(target, BatchedNms())(*arrays, limits), theirs.numpy())


@everywhere
@pytest.mark.parametrize("box_format", ["corners", "center"])
@seeded(40)
@given(
    crowd=crowds,
    threshold=thresholds,
    floor=st.sampled_from([None, -0.5, 0, 0.25, 9]),
    most=st.sampled_from([2**63 - 1, 5, 1, 0]),
)
@example(crowd=Crowd(0, 0), threshold=0.5, floor=None, most=5)
@example(crowd=Crowd(300, 1), threshold=0.1, floor=None, most=300)
def test_onnx_nms(target, box_format, crowd, threshold, floor, most):
    given = [np.int64([most]), *(np.float32([x]) for x in (threshold, floor) if x is not None)]
    theirs = run_in_onnxruntime(
        "NonMaxSuppression", [*crowd.batch(), *given], center_point_box=int(box_format == "center")
    )
    limits = np.float32([threshold, np.nan if floor is None else floor, most])
    run = kernel(target, MulticlassNms(box_format=box_format))
    assert_keeps(run(*crowd.batch(), limits), theirs)


@everywhere
@pytest.mark.parametrize(
    "operator",
    [Proposal(rpn_min_size=1), Proposal((1, 2.5), (0.3, 1.7), 5, 0.0, 30, 20, 5)],
    ids=["relay", "small"],
)
@seeded(12)
@given(height=st.integers(4, 14), width=st.integers(5, 20), seed=st.integers(0, 2**16))
def test_proposal(target, operator, height, width, seed):
    random, anchors = np.random.default_rng(seed), operator.anchors
    # OpenVINO leaves the order of equal scores open, so none are equal. Its im_info is shared.
    scores = random.permutation(4 * anchors * height * width).reshape(2, -1, height, width)
    scores = np.float32((scores + 1) / scores.size)
    deltas = np.float32(random.normal(0, 0.3, (2, 4 * anchors, height, width)))
    stride = operator.feature_stride
    info = np.float32([height * stride - 2, width * stride - 1, 1.0 if stride > 5 else 1.25])
    settings = {
        "base_size": np.uint32(stride),
        "feat_stride": np.uint32(stride),
        "scale": list(operator.scales),
        "ratio": list(operator.ratios),
        "nms_thresh": operator.threshold or 1e-30,  # Its Python API refuses 0.
        "pre_nms_topn": np.uint32(operator.rpn_pre_nms_top_n),
        "post_nms_topn": np.uint32(operator.rpn_post_nms_top_n),
        "min_size": np.uint32(operator.rpn_min_size),
    }
    theirs = run_in_openvino(opset4.proposal, [scores, deltas, info], settings)
    # It marks only the first unused row of an image.
    theirs = theirs.reshape(2, -1, 5)
    theirs[..., 0][np.cumsum(theirs[..., 0] < 0, axis=1) > 0] = -1
    (ours,) = kernel(target, operator)(scores, deltas, np.stack([info, info]))
    theirs = theirs.reshape(-1, 5)
    # Small boxes all score 0, so they come last in an order that OpenVINO leaves open.
    for rois in (ours, theirs):
        small = (rois[:, 3:] - rois[:, 1:3] + 1 < operator.rpn_min_size * info[2]).any(axis=1)
        rois[small] = -1, 0, 0, 0, 0
    assert (ours[:, 0] == 1).any()
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-3, strict=True)
