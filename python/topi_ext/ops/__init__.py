"""The operators as functions on arrays. `topi_ext` offers each under the same name."""

from typing import TYPE_CHECKING

from topi_ext.core.operator import operators_among
from topi_ext.ops.crops import crop_and_resize as crop_and_resize
from topi_ext.ops.crops import paste_masks as paste_masks
from topi_ext.ops.decay import matrix_nms as matrix_nms
from topi_ext.ops.decay import soft_nms as soft_nms
from topi_ext.ops.detection import batched_nms as batched_nms
from topi_ext.ops.detection import multiclass_nms as multiclass_nms
from topi_ext.ops.detection import nms as nms
from topi_ext.ops.detection import proposal as proposal
from topi_ext.ops.gradients import multiscale_roi_align_grad as multiscale_roi_align_grad
from topi_ext.ops.gradients import ps_roi_align_grad as ps_roi_align_grad
from topi_ext.ops.gradients import ps_roi_pool_grad as ps_roi_pool_grad
from topi_ext.ops.gradients import reorg_grad as reorg_grad
from topi_ext.ops.gradients import roi_align_grad as roi_align_grad
from topi_ext.ops.gradients import roi_pool_grad as roi_pool_grad
from topi_ext.ops.heads import detection_output as detection_output
from topi_ext.ops.heads import prior_box as prior_box
from topi_ext.ops.heads import yolo_decode as yolo_decode
from topi_ext.ops.points import deform_conv2d as deform_conv2d
from topi_ext.ops.points import deform_conv2d_grad as deform_conv2d_grad
from topi_ext.ops.points import deformable_attention as deformable_attention
from topi_ext.ops.points import deformable_attention_grad as deformable_attention_grad
from topi_ext.ops.points import grid_sample as grid_sample
from topi_ext.ops.points import grid_sample_grad as grid_sample_grad
from topi_ext.ops.roi import deformable_ps_roi_pool as deformable_ps_roi_pool
from topi_ext.ops.roi import multiscale_roi_align as multiscale_roi_align
from topi_ext.ops.roi import ps_roi_align as ps_roi_align
from topi_ext.ops.roi import ps_roi_pool as ps_roi_pool
from topi_ext.ops.roi import quantized_roi_align as quantized_roi_align
from topi_ext.ops.roi import reorg as reorg
from topi_ext.ops.roi import roi_align as roi_align
from topi_ext.ops.roi import roi_pool as roi_pool
from topi_ext.ops.rotated import box_iou_rotated as box_iou_rotated
from topi_ext.ops.rotated import nms_rotated as nms_rotated
from topi_ext.ops.rotated import roi_align_rotated as roi_align_rotated
from topi_ext.ops.rotated import roi_align_rotated_grad as roi_align_rotated_grad

# Type checkers cannot work this out, and go by the `as` above.
if not TYPE_CHECKING:
    __all__ = operators_among(globals())
