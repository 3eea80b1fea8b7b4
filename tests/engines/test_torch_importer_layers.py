"""Layers that TVM's importer of torch programs gets wrong by itself."""

import numpy as np
import pytest
import torch
import torchvision
from relax_models import fast, plain
from torch.nn import functional

from topi_ext.relax import from_exported_program

X = torch.randn(1, 3, 6, 7, generator=torch.Generator().manual_seed(0))
GRID = torch.rand(1, 5, 4, 2, generator=torch.Generator().manual_seed(0)) * 2.6 - 1.3
LAYERS = {
    "grid": lambda x: functional.grid_sample(x, GRID, align_corners=False),
    "grid, nearest": lambda x: functional.grid_sample(x, GRID, "nearest", "border", True),
    "grid, cubic": lambda x: functional.grid_sample(x, GRID, "bicubic", "reflection", False),
    "linear by 0.7": lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear"),
    "linear to one": lambda x: functional.interpolate(x, (1, 9), mode="bilinear"),
    "corners": lambda x: functional.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
    "cubic by 1.6": lambda x: functional.interpolate(x, scale_factor=1.6, mode="bicubic"),
    "nearest by 1.7": lambda x: functional.interpolate(x, scale_factor=1.7),
    "nearest to a size": lambda x: functional.interpolate(x, (4, 11)),
    "alpha": lambda x: torch.sub(torch.add(x, x * x, alpha=2), 3, alpha=0.5),
    "true division": lambda x: (x + torch.arange(7) / 2).round(),
    "negative indices": lambda x: x[:, :, torch.tensor([-1, 0])],
    "indices apart": lambda x: x[:, torch.tensor([[-1], [0]]), :, torch.tensor([2, -3, 1])],
    "layer norm far from zero": lambda x: functional.layer_norm(x + 100, (7,)),
}


def imported(layer):
    module = type("Layer", (torch.nn.Module,), {"forward": lambda _, x: layer(x)})()
    return from_exported_program(torch.export.export(module, (X,)))


@pytest.mark.parametrize("name", LAYERS)
def test_gives_torchs_numbers(name):
    (result,) = fast(imported(LAYERS[name]))(X.numpy())
    np.testing.assert_allclose(result, LAYERS[name](X).numpy(), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: functional.interpolate(x, (3, 3), mode="bilinear", antialias=True), "antialias"),
        (lambda x: functional.avg_pool2d(x, 2, divisor_override=3), "divisor_override"),
    ],
)
def test_refusals(layer, message):
    with pytest.raises(ValueError, match=message):
        imported(layer)


@pytest.mark.parametrize("build", [fast, plain])
def test_results_outlive_later_layers_that_could_reuse_their_memory(build):
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 10, 10], [20, 0, 30, 10.0]] * 2)

    def layers(x):
        kept = [torchvision.ops.nms(boxes, x[0, 0, :, n], 0.5) for n in range(4)]
        return *kept, *(x[:, :, torch.tensor([n, -1])] for n in range(3))

    for actual, expected in zip(build(imported(layers))(X.numpy()), layers(X), strict=True):
        np.testing.assert_array_equal(actual, expected.numpy())
