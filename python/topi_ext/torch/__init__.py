"""A drop-in for the region operators of `torchvision.ops`, with gradients."""

from topi_ext.extras import require

require("torch", "torch")
require("torchvision", "torch")

from topi_ext.torch.accelerate import accelerate  # noqa: E402
from topi_ext.torch.detector import compile_detector  # noqa: E402
from topi_ext.torch.detector_import import import_detector  # noqa: E402
from topi_ext.torch.functions import (  # noqa: E402
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align_rotated,
    roi_pool,
)
from topi_ext.torch.modules import (  # noqa: E402
    DeformConv2d,
    MultiScaleRoIAlign,
    PSRoIAlign,
    PSRoIPool,
    RoIAlign,
    RoIPool,
)
from topi_ext.torch.points import deform_conv2d, deformable_attention, grid_sample  # noqa: E402
from topi_ext.torch.suppression import batched_nms, nms  # noqa: E402

__all__ = [
    "DeformConv2d",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "accelerate",
    "batched_nms",
    "compile_detector",
    "deform_conv2d",
    "deformable_attention",
    "grid_sample",
    "import_detector",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]
