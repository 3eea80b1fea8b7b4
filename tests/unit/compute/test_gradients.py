"""The gradients, beyond what the shared test body asks of every operator."""

import numpy as np
import pytest
import tvm
from relax_models import CUDA, build, like, module
from targets import TARGETS, assert_close, compile_for, describe, unscheduled
from tvm import relax, te

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.runtime import host, threads
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

SETTINGS = ((3, 5), 0.25, 2, True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def align_grad(grad, data, rois):
    return topi_ext.roi_align_grad(grad, data, rois, *SETTINGS)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_many_boxes_on_many_images_of_a_map_whose_bands_wrap_round(target):
    operator = OPERATORS["ps_roi_pool_grad"]((2, 1), layout="NHWC")
    for images, height, width in (35, 3, 3), (1, 1100, 2), (1, 2, 1100):
        rois = random_boxes(100, (height, width), images=images, size=(1, 900))
        rois[:3] = [[np.nan, 0, 0, 2, 2], [images, 0, 0, 2, 2], [0, -1e9, -1e9, 1e9, 1e9]]
        arrays = [normal(100, 2, 1, 2), normal(images, height, width, 4), rois]
        arrays[0][:2] = np.nan  # Nothing of a dead row may reach the result.
        if images > 1:
            run = compile_for(target, operator, arrays)
        assert_close(run(*arrays), right_answer(operator, arrays))
    (result,) = run(arrays[0][:0], arrays[1], rois[:0])
    assert not result.any()


@pytest.mark.parametrize(
    ("operator", "dtype"),
    [
        (OPERATORS["roi_pool_grad"](3, 0.25, dialect="openvino"), "float16"),
        (
            OPERATORS["roi_pool_grad"](3, mode="bilinear", dialect="openvino", layout="NHWC"),
            "float64",
        ),
        (
            OPERATORS["ps_roi_pool_grad"](3, mode="bilinear", spatial_bins=(2, 3), dialect="dldt"),
            "bfloat16",
        ),
        (OPERATORS["reorg_grad"](3, dialect="focus"), "float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else describe(value),
)
@pytest.mark.slow
def test_other_modes_and_dtypes(operator, dtype):
    arrays = example_arrays(operator, 9, dtype)
    result = getattr(topi_ext, operator.name)(*arrays, **operator.settings())
    assert_close([result], right_answer(operator, arrays))


def test_the_first_of_equal_maxima_takes_the_gradient_with_no_schedule():
    operator, data = OPERATORS["roi_pool_grad"](1), np.float32([[[[0, 1, 5], [5, 5, 2]]]])
    arrays = [np.full((1, 1, 1, 1), 3, "float32"), data, np.float32([[0, 0, 0, 2, 1]])]
    (result,) = compile_for(unscheduled, operator, arrays)(*arrays)
    assert result.ravel().tolist() == [0, 0, 3, 0, 0, 0]


def test_every_thread_count_gives_the_same_bits():
    rois = random_boxes(3000, (400, 300), size=(8, 200))
    arrays = normal(3000, 3, 3, 5), normal(1, 3, 100, 75), rois
    results = set()
    for count in (1, 2, host.cores()) * 2:
        with threads.limit(count):
            results.add(align_grad(*arrays).tobytes())
    assert len(results) == 1


def test_work_follows_the_boxes_area():
    """As boxes x map this would be 10**12 steps, and would not end."""
    count = 250_000
    rois = random_boxes(count, (8000, 8000), size=(4, 16))
    result = align_grad(np.ones((count, 3, 3, 5), "float32"), normal(1, 3, 2000, 2000), rois)
    np.testing.assert_allclose(result.sum(dtype="float64"), count * 45, 1e-5)


def test_a_map_that_is_not_read_needs_no_channels():
    grad, data, rois = example_arrays(OPERATORS["roi_align_grad"](*SETTINGS), 3)
    assert np.array_equal(align_grad(grad, data[:, :0], rois), align_grad(grad, data, rois))
    with pytest.raises(ValueError, match="grad must have the result's shape"):
        topi_ext.roi_pool_grad(grad, data[:, :0], rois, (3, 5))


def test_refusals():
    grad, data, rois = example_arrays(OPERATORS["roi_align_grad"](*SETTINGS), 3)
    with pytest.raises(ValueError, match="no gradient in mode max"):
        topi_ext.roi_align_grad(grad, data, rois, *SETTINGS, mode="max")
    with pytest.raises(ValueError, match=r"result's shape, \(\d+, 3, 3, 5\); got \(1, 3, 3, 5\)"):
        align_grad(grad[:1], data, rois)
    with pytest.raises(TypeError, match="result's dtype, float32; got float64"):
        align_grad(grad.astype("float64"), data, rois)
    with pytest.raises(ValueError, match="grad must have the result's shape"):
        topi_ext.reorg_grad(normal(1, 16, 2, 3), normal(1, 4, 4, 4), 2)
    rois[4, 2] = np.nan
    with pytest.raises(ValueError, match="row 4 of rois"):
        align_grad(grad, data, rois)


def test_topi_style():
    arrays = example_arrays(OPERATORS["roi_pool_grad"](2, 0.25), 3)
    tensors = [te.placeholder(array.shape, name=f"x{n}") for n, array in enumerate(arrays)]
    out = topi_ext.compute.roi_pool_grad(*tensors, 2, spatial_scale=0.25)
    sch = topi_ext.schedules.schedule(te.create_prim_func([*tensors, out]), host.cpu_target())
    result = np.full_like(arrays[1], np.nan)
    tvm.compile(sch.mod, host.cpu_target()).jit()["main"](*arrays, result)
    assert_close([result], [reference("roi_pool_grad", *arrays, 2, 0.25)])


def squares(x):
    return relax.op.sum(relax.op.multiply(x, x))


@pytest.mark.slow
def test_relax_differentiates_through_two_operators():
    data, rois = normal(1, 1, 12, 16), random_boxes(5, (24, 32), size=(6, 20))

    def loss(data, rois):
        blocks = topi_ext.relax.reorg(data, 2, dialect="focus")
        return squares(topi_ext.relax.ps_roi_pool(blocks, rois, 2, 0.25))

    mod = module(loss, *like(data), (("boxes", 5), "float32"))
    mod = topi_ext.relax.Gradient("main")(mod)
    machine = relax.VirtualMachine(build(mod), tvm.cpu())
    inputs = [tvm.runtime.tensor(array) for array in (data, rois)]
    value, (of_data, of_rois) = machine["main_adjoint"](*inputs)

    blocks = reference("reorg", data, 2, dialect="focus")
    pooled = reference("ps_roi_pool", blocks, rois, 2, 0.25)
    of_blocks = reference("ps_roi_pool_grad", 2 * pooled, blocks, rois, 2, 0.25)
    expected = reference("reorg_grad", of_blocks, data, 2, dialect="focus")
    assert_close([of_data.numpy(), of_rois.numpy()], [expected, np.zeros_like(rois)])
    assert value.numpy() == machine["main"](*inputs).numpy() == pytest.approx((pooled**2).sum())
    build(mod, CUDA)


def test_relax_says_which_mode_has_no_gradient():
    mod = module(
        lambda data, rois: squares(topi_ext.relax.roi_align(data, rois, 2, mode="max")),
        *like(normal(1, 1, 4, 4), normal(1, 5)),
    )
    with pytest.raises(ValueError, match="roi_align has no gradient in mode max"):
        topi_ext.relax.Gradient("main")(mod)
