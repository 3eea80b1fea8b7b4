"""What the shared test body does not reach in the CUDA schedules, on the emulation."""

import itertools
import random
import re

import numpy as np
import pytest
import tvm
from sanitized import run_sanitized
from targets import CUDA, assert_close, compile_for, cuda_func, describe, on_emulated_cuda, variants
from tvm import te

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.schedules.cuda import pooling, reorg
from topi_ext.schedules.dispatch import rule_for
from topi_ext.schedules.kernel import Kernel
from topi_ext.testing import build_emulated, random_boxes
from topi_ext.testing.emulation import build_edited
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.nvcc import cuda_source
from topi_ext.testing.reference.registry import right_answer

pytestmark = pytest.mark.toolkit

Align, Pool, PsPool, Reorg = map(OPERATORS.get, ("roi_align", "roi_pool", "ps_roi_pool", "reorg"))
#: One of each form that the kernels take.
NESTS = [
    Align((9, 5), 0.25, 2, True, layout="NHWC"),
    Align((5, 9), 0.25, -1, True, dialect="openvino"),
    Pool((7, 3), 0.25, layout="NHWC"),
    PsPool((3, 4), 0.25, mode="bilinear", spatial_bins=2, dialect="openvino", layout="NHWC"),
    Reorg(2, dialect="focus", layout="NHWC"),
    Reorg(3),
]
BACKWARD = [
    OPERATORS["roi_pool_grad"]((7, 3), 0.25, layout="NHWC"),
    next(OPERATORS["multiscale_roi_align_grad"].variants()),
]


def pytest_generate_tests(metafunc):
    every = metafunc.config.getoption("exhaustive")
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", range(3 if every else 1))
    if "typed" in metafunc.fixturenames:
        pair = itertools.product if every else zip
        cases = list(pair(NESTS[::2], ("bfloat16", "float64", "float16")))
        ids = [f"{describe(operator)}-{dtype}" for operator, dtype in cases]
        metafunc.parametrize(("typed", "dtype"), cases, ids=ids)
    if "fixed" in metafunc.fixturenames:
        metafunc.parametrize(
            "fixed", NESTS + REGION_VARIANTS if every else NESTS[::5], ids=describe
        )
    if "sanitized_group" in metafunc.fixturenames:
        metafunc.parametrize("sanitized_group", range(len(SANITIZED) if every else 1))


def check(operator, arrays, target=on_emulated_cuda):
    assert_close(compile_for(target, operator, arrays)(*arrays), right_answer(operator, arrays))


@pytest.mark.parametrize("operator", NESTS, ids=describe)
@pytest.mark.slow
def test_any_tiles_from_the_space_are_right(operator, draw):
    arrays = example_arrays(operator, (44, 21, 136)[draw % 3])
    kernel = Kernel.of(operator.prim_func([Spec.of(array) for array in arrays]))
    rule, choose = rule_for(kernel, CUDA), random.Random(f"{operator} {draw}").choice
    config = type(rule.default(kernel, CUDA))(
        **{field: choose(values) for field, values in rule.space(kernel, CUDA).items()}
    )
    check(operator, arrays, lambda operator, specs: on_emulated_cuda(operator, specs, config))


@pytest.mark.slow
def test_shapes_known_at_compile_time(fixed):
    arrays = example_arrays(fixed, 8)
    specs = [Spec.of(array) for array in arrays]
    check(fixed, arrays, lambda operator, _: on_emulated_cuda(operator, specs))


@pytest.mark.slow
def test_dtypes(typed, dtype):
    check(typed, example_arrays(typed, 24, dtype))


def test_bfloat16_before_sm_80_is_moved_but_not_pooled():
    old = tvm.target.Target({"kind": "cuda", "arch": "sm_75"})

    def build(operator, specs):
        return build_emulated(topi_ext.schedules.schedule(operator.prim_func(specs), old).mod, old)

    check(NESTS[4], example_arrays(NESTS[4], 8, "bfloat16"), build)
    with pytest.raises(ValueError, match="need sm_80 or later, got sm_75"):
        check(NESTS[2], example_arrays(NESTS[2], 8, "bfloat16"), build)


def shifted(array, elements):
    """A copy that starts `elements` past a 16-byte boundary."""
    room = np.empty(array.size + 8, array.dtype)
    start = -room.ctypes.data % 16 // array.itemsize + elements
    room[start : start + array.size] = array.ravel()
    return room[start : start + array.size].reshape(array.shape)


@pytest.mark.parametrize("operator", [NESTS[2], NESTS[4]], ids=describe)
def test_misaligned_tensors_take_the_scalar_kernel(operator):
    data, *rest = example_arrays(operator, 8)
    (expected,) = right_answer(operator, [data, *rest])
    kernel = on_emulated_cuda(operator, [Spec.of(array) for array in (data, *rest)])
    for data_shift, out_shift in itertools.product((0, 1), (0, 2)):
        out = shifted(np.full_like(expected, np.nan), out_shift)
        kernel(shifted(data, data_shift), *rest, out)
        assert_close([out], [expected])


@pytest.mark.parametrize(
    "operator",
    [Pool((2, 4096), 0.25), Pool((4096, 1), 0.25, layout="NHWC"), Align((2, 13), 0.25, 256)],
    ids=describe,
)
@pytest.mark.slow
def test_the_largest_settings_fit_shared_memory(operator):
    data, rois = example_arrays(operator, 1)
    check(operator, [data, rois[:2]])


@pytest.mark.parametrize("operator", [NESTS[1], NESTS[5]], ids=describe)
@pytest.mark.slow
def test_blocks_take_several_tasks_past_the_grids_limit(operator, monkeypatch):
    monkeypatch.setattr(pooling, "_MOST_BLOCKS", 5)
    monkeypatch.setattr(pooling, "GRID_LIMIT", 1)
    monkeypatch.setattr(reorg, "GRID_LIMIT", 1)
    check(operator, example_arrays(operator, 3))


@pytest.mark.parametrize("shape", [(1, 1, 1, 4), (1, 0, 5, 4)])
@pytest.mark.slow
def test_fixed_maps_of_one_pixel_or_none(shape):
    operator, data = NESTS[0], np.ones(shape, "float32")
    arrays = [data, np.float32([[0, 0, 0, 4, 4]])]
    out = np.full((1, 9, 5, 4), np.nan, "float32")
    on_emulated_cuda(operator, [*map(Spec.of, arrays)])(*arrays, out)
    np.testing.assert_allclose(out, data.any(), atol=1e-6)


def test_an_early_end_of_a_long_list():
    operator = Pool(1, 0.25, dialect="openvino")
    data, rois = example_arrays(operator, 1)
    rois = np.tile(rois[:1], (150, 1))
    rois[[70, 133], 0] = -1
    check(operator, [data, rois])


@pytest.mark.parametrize("operator", [NESTS[2], NESTS[4]], ids=describe)
def test_channels_known_only_at_run_time(operator):
    def build(operator, specs):
        data = Spec((*specs[0].shape[:3], te.var("channels", "int64")), "float32")
        return on_emulated_cuda(operator, [data, *specs[1:]])

    check(operator, example_arrays(operator, 134), build)


def test_other_stages_are_left_to_the_caller():
    arrays = example_arrays(Pool(3), 4)
    data, rois = (te.placeholder(array.shape) for array in arrays)
    pooled = topi_ext.compute.roi_pool(data, rois, 3)
    doubled = te.compute(pooled.shape, lambda *index: pooled[index] * 2, name="doubled")
    sch = topi_ext.schedules.cuda.schedule_roi_pool(
        te.create_prim_func([data, rois, doubled]), CUDA
    )
    sch.bind(sch.get_loops(sch.get_sblock("doubled"))[0], "blockIdx.x")
    (expected,) = right_answer(Pool(3), arrays)
    out = np.full_like(expected, np.nan)
    build_emulated(sch.mod, CUDA)(*arrays, out)
    assert_close([out], [2 * expected])


def in_four_orders(operator, specs):
    return build_emulated(cuda_func(operator, specs), CUDA, orders=4)


@pytest.mark.slow
@pytest.mark.parametrize("operator", BACKWARD, ids=describe)
def test_backward_is_four_launches_at_most_and_repeatable(operator):
    arrays = example_arrays(operator, 5)
    source = cuda_source(cuda_func(operator, operator.generalise([*map(Spec.of, arrays)])), CUDA)
    assert len(re.findall(r"__global__.*\{", source)) <= 4 and "atomic" not in source
    check(operator, arrays, in_four_orders)


@pytest.mark.slow
def test_backward_lists_more_boxes_than_a_page_holds():
    operator = OPERATORS["roi_align_grad"](2, 1.0, 1, layout="NHWC")
    rois = random_boxes(1100, (18, 5), size=(1, 6))
    grad = np.random.default_rng(0).standard_normal((1100, 2, 2, 1), "float32")
    check(operator, [grad, np.zeros((1, 18, 5, 1), "float32"), rois], in_four_orders)


@pytest.mark.slow
@pytest.mark.parametrize("operator", [Align(3, 1.0, 2), Pool(3)], ids=describe)
def test_a_patch_is_staged_where_it_fits(operator):
    """The boxes' channels take one round, several, and none. Only the first two read the patch."""
    data = np.random.default_rng(0).standard_normal((1, 37, 64, 64), "float32")
    arrays = [data, np.float32([[0, 3, 4, 9, 9], [0, 9, 20, 29, 40], [0, 0, 0, 63, 63]])]
    check(operator, arrays, in_four_orders)
    spoiled = with_fault(r"(patch\w*\[.*\] = )(data)", r"\1 1 + \2")
    (out,), (expected,) = (
        compile_for(spoiled, operator, arrays)(*arrays),
        right_answer(operator, arrays),
    )
    np.testing.assert_allclose(out, expected + np.reshape([1, 1, 0], (3, 1, 1, 1)), atol=1e-4)


def with_fault(pattern, replacement):
    def edit(source):
        source, count = re.subn(pattern, replacement, source)
        assert count
        return source

    return lambda operator, specs: build_edited(cuda_func(operator, specs), CUDA, edit)


def test_a_kernel_without_its_barriers_is_caught():
    operator = Pool(7, 0.25, mode="bilinear", dialect="openvino")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(operator, example_arrays(operator, 64), with_fault(r"__syncthreads\(\);", ""))


def test_a_loosened_bound_is_caught():
    loosened = with_fault(r"(threadIdx\.x\) < \(int64_t\))7\)", r"\g<1>8)")
    with pytest.raises(RuntimeError, match=r"bounds|outside"):
        check(Pool(7, 0.25), example_arrays(Pool(7, 0.25), 4), loosened)


#: An odd step takes both layouts in turn.
REGION_VARIANTS = [v for v in variants() if v.pattern == "pooling"][::7]
EVERY_PATTERN = [*NESTS[1:5], *BACKWARD, *OPERATORS["batched_nms"].variants()]
EVERY_OPERATOR = [*NESTS, *REGION_VARIANTS, *[v for v in variants() if v.pattern != "pooling"][::3]]
EVERY_OPERATOR += [v for v in variants() if v.pattern == "nms" and v not in EVERY_OPERATOR]
#: In groups that each fit a process's time limit.
SANITIZED = [EVERY_PATTERN, *(EVERY_OPERATOR[n::6] for n in range(6))]


def hostile_boxes():
    values = [0, -1, 7.5, 1e9, -1e9, 2**31, 3e38, -3e38, 1e-42, np.inf, -np.inf, np.nan]
    rows = np.random.default_rng(0).choice(values, (150, 5), p=[0.3] + [0.7 / 11] * 11)
    rows[:120, 0] = np.arange(120) % 2
    return rows.astype("float32")


def pool_hostile_boxes(group):
    def build(operator, specs):
        return build_emulated(cuda_func(operator, specs), CUDA, sanitize=True)

    for operator in SANITIZED[group]:
        print(operator, flush=True)
        arrays = example_arrays(operator, 4)
        if operator.name == "crop_and_resize":
            arrays[1:] = hostile_boxes()[:, 1:].copy(), np.resize(arrays[2], 150)
        elif operator.pattern == "pooling":
            arrays[-1] = hostile_boxes()
        elif operator.pattern == "pooling_backward":
            arrays[0] = np.resize(arrays[0], (150, *arrays[0].shape[1:]))
            arrays[-1] = hostile_boxes()
        elif operator.name.endswith("nms"):
            arrays[0] = np.resize(hostile_boxes(), arrays[0].shape)
        for out in compile_for(build, operator, arrays)(*arrays):
            assert np.isfinite(out).all(), operator


@pytest.mark.slow
@pytest.mark.long
def test_hostile_boxes_under_the_address_sanitizer(sanitized_group):
    outcome = run_sanitized(pool_hostile_boxes, sanitized_group)
    assert outcome.clean, outcome.output
