"""Training through the operators that sample at points, and importing them."""

import copy

import numpy as np
import onnx
import pytest
import torch
from relax_models import build, load, plain
from torch import nn
from torch.testing import assert_close
from torchvision import ops

import topi_ext.torch as ours
from topi_ext.bench.baselines import onnxruntime_runner
from topi_ext.relax import FuseKernels, from_exported_program, from_onnx
from topi_ext.testing.attention import exported, spelled_out

LEVELS = [(4, 3), (2, 2)]
ROIS = torch.tensor([[0, 2.2, 1.7, 5, 3, 25], [1, 1, 3, 2.5, 9, -100]])


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


#: Each function of tensors, and the shapes of those.
CALLS = {
    "grid_sample": (
        lambda x, grid: ours.grid_sample(x, grid, "bicubic"),
        [(2, 3, 4, 5), (2, 3, 2, 2)],
    ),
    "deformable_attention": (
        lambda value, *rest: ours.deformable_attention(value, LEVELS, *rest),
        [(2, 16, 2, 3), (2, 3, 2, 2, 2, 2), (2, 3, 2, 2, 2)],
    ),
    "roi_align_rotated": (lambda x: ours.roi_align_rotated(x, ROIS, (2, 3)), [(2, 3, 4, 5)]),
    "deform_conv2d": (
        lambda *x: ours.deform_conv2d(*x[:4], padding=1, mask=x[4]),
        [(2, 4, 3, 4), (2, 16, 4, 5), (6, 2, 2, 2), (6,), (2, 8, 4, 5)],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(name):
    function, shapes = CALLS[name]
    inputs = [(normal(*shape, dtype=torch.float64) * 0.6).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_close(
        *(torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (compiled, function))
    )


@pytest.mark.parametrize(
    "order",
    [torch.channels_last, torch.contiguous_format],
    ids=str,
)
def test_an_accelerated_deformable_convolution_trains_as_torchvisions(order):
    torch.manual_seed(0)
    layer = ops.DeformConv2d(8, 20, 3, stride=2, padding=1, groups=2)
    fast = ours.accelerate(copy.deepcopy(layer))
    assert type(fast) is ours.DeformConv2d
    inputs = [
        normal(2, 8, 9, 11).contiguous(memory_format=order),
        normal(2, 36, 5, 6),
        normal(2, 18, 5, 6),
    ]

    def step(module):
        result = module(*(x.requires_grad_() for x in inputs))
        return result, *torch.autograd.grad(result.sin().sum(), [*inputs, *module.parameters()])

    results = step(torch.jit.script(fast))
    assert results[0].is_contiguous(memory_format=order) and results[1].is_contiguous(
        memory_format=order
    )
    assert_close(results, step(layer), rtol=1e-4, atol=1e-4)


@pytest.mark.long
def test_export_into_relax():
    class Everything(nn.Module):
        def forward(self, data, offset, weight, grid, value, locations, weights):
            return (
                ops.deform_conv2d(data, offset, weight),
                ours.deform_conv2d(data, offset, weight, dialect="tvm"),
                ours.grid_sample(data, grid, "nearest"),
                ours.roi_align_rotated(data, ROIS, 2, 1.0, 1),
                ours.deformable_attention(value, LEVELS, locations, weights),
            )

    shapes = [
        (2, 3, 4, 5),
        (2, 8, 3, 4),
        (2, 3, 2, 2),
        (2, 3, 2, 2),
        *CALLS["deformable_attention"][1],
    ]
    inputs = tuple(normal(*shape) for shape in shapes)
    results = plain(from_exported_program(torch.export.export(Everything(), inputs)))(*inputs)
    assert_close(
        [*map(torch.from_numpy, results)], list(Everything()(*inputs)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(("points", "dynamic"), [(None, False), ((3, 1), True)])
def test_spelled_out_attention_becomes_one_kernel(points, dynamic):
    def arrays(images):
        samples = (images, 5, 2, *([4] if points else [2, 2]))
        shapes = {"value": (images, 16, 2, 3), "locations": (*samples, 2), "weights": samples}
        return {name: normal(*shape).numpy() * 0.4 + 0.5 for name, shape in shapes.items()}

    axes = {name: {0: "images"} for name in arrays(1) if dynamic}
    model = exported(
        lambda value, *rest: spelled_out(value, LEVELS, *rest, points), arrays(2), dynamic_axes=axes
    )
    mod = from_onnx(onnx.load_from_string(model))
    kernels = {name.name_hint: func for name, func in FuseKernels("llvm")(mod).functions_items()}
    assert not any("grid_sample" in name for name in kernels)
    # With a fixed batch the heads are found, and the values are read where they lie.
    assert int(kernels["deformable_attention"].params[0].shape[2]) == (1 if dynamic else 2)
    feed = arrays(3 if dynamic else 2)
    (result,) = load(build(mod))(*feed.values())
    np.testing.assert_allclose(result, onnxruntime_runner(model, feed, 1)(), atol=1e-5)


@pytest.mark.parametrize("change", ["border", "other axis", "weights by channel"])
def test_other_sums_of_samples_are_not_taken_for_attention(change):
    def function(data, grid, weights):
        padding = "border" if change == "border" else "zeros"
        samples = nn.functional.grid_sample(data, grid, padding_mode=padding, align_corners=False)
        return (samples * weights).sum(2 if change == "other axis" else 3)

    shapes = {
        "data": (2, 3, 4, 5),
        "grid": (2, 4, 4, 2),
        "weights": (2, 3 if "by" in change else 1, 4, 4),
    }
    model = exported(function, {name: normal(*shape).numpy() for name, shape in shapes.items()})
    names = {name.name_hint for name in from_onnx(onnx.load_from_string(model)).functions}
    assert "grid_sample" in names and "deformable_attention" not in names
