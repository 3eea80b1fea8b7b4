"""The operators as `te.compute` declarations, free of hardware.

Each takes the arguments of the array function of its name, with `te.Tensor`s for arrays.
"""

from typing import TYPE_CHECKING

from topi_ext.compute.detection.box_iou_rotated import box_iou_rotated as box_iou_rotated
from topi_ext.compute.detection.detection_output import detection_output as detection_output
from topi_ext.compute.detection.matrix_nms import matrix_nms as matrix_nms
from topi_ext.compute.detection.nms import batched_nms as batched_nms
from topi_ext.compute.detection.nms import multiclass_nms as multiclass_nms
from topi_ext.compute.detection.nms import nms as nms
from topi_ext.compute.detection.nms_rotated import nms_rotated as nms_rotated
from topi_ext.compute.detection.prior_box import prior_box as prior_box
from topi_ext.compute.detection.proposal import proposal as proposal
from topi_ext.compute.detection.soft_nms import soft_nms as soft_nms
from topi_ext.compute.detection.yolo_decode import yolo_decode as yolo_decode
from topi_ext.compute.points.deform_conv2d import deform_conv2d as deform_conv2d
from topi_ext.compute.points.deform_conv2d_grad import deform_conv2d_grad as deform_conv2d_grad
from topi_ext.compute.points.deformable_attention import (
    deformable_attention as deformable_attention,
)
from topi_ext.compute.points.deformable_attention import (
    deformable_attention_grad as deformable_attention_grad,
)
from topi_ext.compute.points.grid_sample import grid_sample as grid_sample
from topi_ext.compute.points.grid_sample import grid_sample_grad as grid_sample_grad
from topi_ext.compute.roi.crop_and_resize import crop_and_resize as crop_and_resize
from topi_ext.compute.roi.deformable_ps_roi_pool import (
    deformable_ps_roi_pool as deformable_ps_roi_pool,
)
from topi_ext.compute.roi.multiscale_roi_align import multiscale_roi_align as multiscale_roi_align
from topi_ext.compute.roi.multiscale_roi_align import (
    multiscale_roi_align_grad as multiscale_roi_align_grad,
)
from topi_ext.compute.roi.paste_masks import paste_masks as paste_masks
from topi_ext.compute.roi.ps_roi_align import ps_roi_align as ps_roi_align
from topi_ext.compute.roi.ps_roi_align import ps_roi_align_grad as ps_roi_align_grad
from topi_ext.compute.roi.ps_roi_pool import ps_roi_pool as ps_roi_pool
from topi_ext.compute.roi.ps_roi_pool import ps_roi_pool_grad as ps_roi_pool_grad
from topi_ext.compute.roi.quantized_roi_align import quantized_roi_align as quantized_roi_align
from topi_ext.compute.roi.reorg import reorg as reorg
from topi_ext.compute.roi.reorg import reorg_grad as reorg_grad
from topi_ext.compute.roi.roi_align import roi_align as roi_align
from topi_ext.compute.roi.roi_align import roi_align_grad as roi_align_grad
from topi_ext.compute.roi.roi_align_rotated import roi_align_rotated as roi_align_rotated
from topi_ext.compute.roi.roi_align_rotated import roi_align_rotated_grad as roi_align_rotated_grad
from topi_ext.compute.roi.roi_pool import roi_pool as roi_pool
from topi_ext.compute.roi.roi_pool import roi_pool_grad as roi_pool_grad
from topi_ext.core.operator import operators_among

# Type checkers cannot work this out, and go by the `as` above.
if not TYPE_CHECKING:
    __all__ = operators_among(globals())
