"""The references under the names and argument orders of `tvm.topi.testing`.

`a_np` is (N, C, H, W) and `rois_np` is (K, 5): image index, x1, y1, x2, y2. The result has the
dtype of `a_np`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topi_ext.testing.reference.geometry import Size
from topi_ext.testing.reference.registry import reference

__all__ = [
    "ps_roi_align_nchw_python",
    "ps_roi_pool_nchw_python",
    "reorg_python",
    "roi_align_nchw_python",
    "roi_pool_nchw_python",
]

_TVM_MODES: dict[object, str] = {b"avg": "avg", 0: "avg", b"max": "max", 1: "max"}


def roi_pool_nchw_python(
    a_np: np.ndarray,
    rois_np: ArrayLike,
    pooled_size: Size,
    spatial_scale: float,
    *,
    mode: str = "max",
    dialect: str = "tvm_python",
) -> np.ndarray:
    """(K, C, Ph, Pw) maxima; by default equal to those of TVM's function of this name."""
    return reference(
        "roi_pool", a_np, rois_np, pooled_size, spatial_scale, mode=mode, dialect=dialect
    )


def roi_align_nchw_python(
    a_np: np.ndarray,
    rois_np: ArrayLike,
    pooled_size: Size,
    spatial_scale: float,
    sample_ratio: int = -1,
    mode: str | bytes | int = "avg",
    aligned: bool = False,
    *,
    dialect: str = "torchvision",
) -> np.ndarray:
    """(K, C, Ph, Pw) means or maxima of bilinear samples.

    `aligned` shifts the boxes by half a pixel, which TVM's function does not: for its numbers,
    pass `dialect="tvm"`.
    """
    settings = (pooled_size, spatial_scale, sample_ratio, aligned)
    return reference(
        "roi_align", a_np, rois_np, *settings, mode=_TVM_MODES.get(mode, mode), dialect=dialect
    )


def ps_roi_pool_nchw_python(
    a_np: np.ndarray,
    rois_np: ArrayLike,
    pooled_size: Size,
    spatial_scale: float,
    *,
    mode: str = "avg",
    spatial_bins: Size = (1, 1),
    dialect: str = "torchvision",
) -> np.ndarray:
    """(K, C / (Ph*Pw), Ph, Pw) position-sensitive means; C / (By*Bx) channels if bilinear."""
    options: dict[str, Any] = {"mode": mode, "spatial_bins": spatial_bins, "dialect": dialect}
    return reference("ps_roi_pool", a_np, rois_np, pooled_size, spatial_scale, **options)


def ps_roi_align_nchw_python(
    a_np: np.ndarray,
    rois_np: ArrayLike,
    pooled_size: Size,
    spatial_scale: float,
    sample_ratio: int = -1,
    *,
    dialect: str = "torchvision",
) -> np.ndarray:
    """(K, C / (Ph*Pw), Ph, Pw) position-sensitive means of bilinear samples."""
    if dialect != "torchvision":
        raise ValueError(f"unknown dialect {dialect!r}; ps_roi_align has only torchvision's")
    return reference("ps_roi_align", a_np, rois_np, pooled_size, spatial_scale, sample_ratio)


def reorg_python(a_np: np.ndarray, stride: int, *, dialect: str = "darknet") -> np.ndarray:
    """(N, C*stride², H/stride, W/stride); by default in the order of TVM's function."""
    return reference("reorg", a_np, stride, dialect=dialect)
