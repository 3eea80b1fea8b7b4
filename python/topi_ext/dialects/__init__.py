"""Each engine's rules as data. A new dialect is one row in one of these tables."""

from topi_ext.dialects import tables
from topi_ext.dialects.editing import Table

__all__ = ["names"]


def names(operator: str) -> tuple[str, ...]:
    """The values that `operator` accepts as its `dialect`.

    >>> names("ps_roi_pool")
    ('torchvision', 'openvino', 'ncnn', 'dldt')
    """
    if operator not in _TABLES:
        raise ValueError(f"{operator!r} has no dialects; these do: {', '.join(_TABLES)}")
    return tuple(_TABLES[operator])


_TABLES: dict[str, Table] = {
    "roi_pool": tables.ROI_POOL,
    "roi_align": tables.ROI_ALIGN,
    "multiscale_roi_align": tables.ROI_ALIGN,
    "ps_roi_pool": tables.PS_ROI_POOL,
    "roi_align_rotated": tables.ROI_ALIGN_ROTATED,
    "box_iou_rotated": tables.ROTATED_OVERLAP,
    "nms_rotated": tables.ROTATED_OVERLAP,
    "grid_sample": tables.GRID_SAMPLE,
    "deform_conv2d": tables.DEFORM_CONV,
    "crop_and_resize": tables.CROP_AND_RESIZE,
    "paste_masks": tables.PASTE_MASKS,
    "reorg": tables.REORG,
    "nms": tables.NMS,
    "batched_nms": tables.NMS,
    "multiclass_nms": tables.NMS,
    "proposal": tables.PROPOSAL,
    "prior_box": tables.PRIOR_BOX,
    "detection_output": tables.DETECTION_OUTPUT,
    "yolo_decode": tables.YOLO,
    "soft_nms": tables.SOFT_NMS,
    "matrix_nms": tables.MATRIX_NMS,
    "deformable_ps_roi_pool": tables.DEFORMABLE_PS_ROI_POOL,
}
