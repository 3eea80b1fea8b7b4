"""Programs from torch.export, against torch and torchvision themselves."""

import inspect

import numpy as np
import pytest
import torch
from relax_models import CUDA, build, fast, kernels, plain
from targets import assert_close
from torch import nn
from torchvision import ops
from tvm.relax.frontend import torch as stock

from topi_ext.relax import from_exported_program, reorg
from topi_ext.runtime import _compat
from topi_ext.testing import nvcc
from topi_ext.testing.reference.boxes import awkward_boxes, random_boxes

ANY = torch.export.Dim.DYNAMIC


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, data, rois):
        return self.function(data, rois)


def features(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32")


def export(model, *arrays, dynamic=None):
    inputs = tuple(map(torch.from_numpy, arrays))
    return torch.export.export(model.eval(), inputs, dynamic_shapes=dynamic)


def eager(model, *arrays):
    with torch.no_grad():
        results = model(*map(torch.from_numpy, arrays))
    return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize(("scale", "compiled"), [(1 / 4, fast), (1 / 16, plain)])
def test_the_four_operators_at_every_size(scale, compiled):
    model = Calls(
        lambda data, rois: (
            ops.roi_align(data, rois, (2, 3), scale, 2, aligned=True),
            ops.roi_align(data, rois, (2, 3), scale),
            ops.roi_pool(data, rois, (2, 3), scale),
            ops.ps_roi_pool(data, rois, (2, 3), scale),
            ops.ps_roi_align(data, rois, (2, 3), scale, 2),
        )
    )
    example = features(2, 12, 9, 11), random_boxes(7, (99, 99))
    dynamic = {0: ANY, 2: ANY, 3: ANY}, {0: ANY}
    run = compiled(from_exported_program(export(model, *example, dynamic=dynamic)))
    for images, height, width, count in (1, 7, 9, 0), (1, 7, 9, 1), (3, 14, 19, 99):
        data = features(images, 12, height, width)
        rois = awkward_boxes(height, width, scale, images=images)[:-3][:count]
        expected = eager(model, data, rois)
        assert_close(run(data, rois), expected)
    # torchvision would crash on these.
    rois[:3, 0] = 3, 1e6, -1
    for result in expected:
        result[:3] = 0
    assert_close(run(data, rois), expected)


def test_the_half_pixel_comes_off_after_scaling_and_tvm_is_left_as_it_was():
    ramp = (10 * np.arange(8)[:, None] + np.arange(8)).astype("float32")[None, None]
    arrays = ramp, np.float32([[0, 4, 4, 20, 20]])
    program = export(Calls(lambda x, rois: ops.roi_align(x, rois, 2, 0.25, 2, True)), *arrays)
    (result,) = plain(from_exported_program(program))(*arrays)
    assert result.ravel().tolist() == [16.5, 18.5, 36.5, 38.5]
    assert plain(stock.from_exported_program(program))(*arrays)[0].ravel()[0] == 20.625


def test_boxes_as_a_list_for_each_image():
    model = Calls(lambda x, boxes: ops.roi_align(x, [boxes[:2], boxes[2:]], 2, 0.25))
    arrays = features(2, 8, 12, 16), random_boxes(5, (48, 64))[:, 1:].copy()
    run = fast(from_exported_program(export(model, *arrays)))
    assert_close(run(*arrays), eager(model, *arrays))


def test_the_arguments_are_tvms_and_the_callers_conversions_win():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(from_exported_program) == parameters(stock.from_exported_program)
    arrays = features(1, 8, 12, 16), random_boxes(5, (48, 64))
    program = export(Calls(lambda x, rois: ops.roi_align(x, rois, 2)), *arrays)
    mine = {"roi_align.default": lambda node, importer: importer.env[node.args[0]]}
    assert list(kernels(from_exported_program(program))) == ["roi_align"]
    assert not kernels(from_exported_program(program, custom_convert_map=mine))


def test_what_cannot_be_imported_is_named():
    model = Calls(lambda x, rois: torch.ops.torchvision.roi_pool(x, rois, 1.0, 2, 2)[1])
    with pytest.raises(ValueError, match="output 1 of torchvision::roi_pool is not supported"):
        from_exported_program(export(model, features(1, 8, 12, 16), random_boxes(5, (12, 16))))
    with pytest.raises(TypeError, match=r"what torch\.export\.export returns, got Calls"):
        from_exported_program(model)


def backbone(channels):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, channels, 3, 1, 1)
    )


class FastRcnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.hidden = backbone(16), nn.Linear(16 * 7 * 7, 32)
        self.classes, self.deltas = nn.Linear(32, 5), nn.Linear(32, 20)

    def forward(self, images, rois):
        pooled = ops.roi_pool(self.body(images).relu(), rois, 7, 1 / 4)
        hidden = self.hidden(pooled.flatten(1)).relu()
        return self.classes(hidden).softmax(1), self.deltas(hidden)


class MaskRcnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = backbone(16)
        self.head = nn.Sequential(
            *(nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU()),
            *(nn.ConvTranspose2d(16, 8, 2, 2), nn.ReLU()),
            *(nn.Conv2d(8, 5, 1), nn.Sigmoid()),
        )

    def forward(self, images, rois):
        return self.head(ops.roi_align(self.body(images), rois, 14, 1 / 4, 2, aligned=True))


class Rfcn(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.scores = backbone(16), nn.Conv2d(16, 5 * 3 * 3, 1)

    def forward(self, images, rois):
        scores = self.scores(self.body(images).relu())
        return ops.ps_roi_pool(scores, rois, 3, 1 / 4).mean((2, 3)).softmax(1)


@torch.library.custom_op("darknet::passthrough", mutates_args=())
def passthrough(x: torch.Tensor) -> torch.Tensor:
    """Darknet's reorg of stride 2, which torch lacks."""
    n, c, h, w = x.shape
    blocks = x.reshape(n, c // 4, h, 2, w, 2).permute(0, 3, 5, 1, 2, 4)
    return blocks.reshape(n, c * 4, h // 2, w // 2).clone()


@passthrough.register_fake
def _(x):
    n, c, h, w = x.shape
    return x.new_empty(n, c * 4, h // 2, w // 2)


class Yolo(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.squeeze = backbone(16), nn.Conv2d(16, 8, 1)
        self.deep = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 16, 3, 1, 1), nn.LeakyReLU(0.1))
        self.head = nn.Conv2d(4 * 8 + 16, 25, 1)

    def forward(self, images):
        fine = self.body(images)
        return self.head(torch.cat([passthrough(self.squeeze(fine)), self.deep(fine)], 1))


@pytest.fixture(
    scope="module",
    params=[
        (FastRcnn, "roi_pool"),
        (MaskRcnn, "roi_align"),
        (Rfcn, "ps_roi_pool"),
        (Yolo, "reorg"),
    ],
    ids=lambda param: param[0].__name__,
)
def network(request):
    """A model, its inputs, its Relax module, and the operator that it is built around."""
    kind, operator = request.param
    torch.manual_seed(0)
    model, arrays, dynamic = kind(), [features(2, 3, 48, 64)], [None]
    if kind is not Yolo:
        arrays.append(random_boxes(9, (48, 64), images=2, size=(8, 48)))
        dynamic.append({0: ANY})
    mine = {"passthrough.default": lambda node, importer: reorg(importer.env[node.args[0]], 2)}
    mod = from_exported_program(export(model, *arrays, dynamic=dynamic), custom_convert_map=mine)
    return model, arrays, mod, operator


def test_a_network_matches_torch(network):
    model, (images, *rois), mod, operator = network
    assert {name.name_hint for name in mod.get_global_vars()} == {"main", operator}
    run = fast(mod)
    for count in 9, 1, 0:
        arrays = images, *(rows[:count] for rows in rois)
        assert_close(run(*arrays), eager(model, *arrays))


@pytest.mark.toolkit
def test_a_network_passes_nvcc(network):
    *_, mod, operator = network
    with nvcc.keeping_source():
        compiled = nvcc.compile_source(build(mod, CUDA))
    assert any(name.startswith(operator) for name in compiled)
    assert any("conv2d" in name for name in compiled)


@pytest.mark.parametrize("name", [n for n in _compat.PRIVATE_NAMES if ".torch." in n])
def test_tvm_has(name):
    assert _compat.find(name) is not None
