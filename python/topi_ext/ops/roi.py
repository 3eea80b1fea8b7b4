"""The array functions of the region operators and reorg."""

from collections.abc import Sequence

from topi_ext.compute.roi.deformable_ps_roi_pool import DeformablePsRoiPool
from topi_ext.compute.roi.multiscale_roi_align import MultiscaleRoiAlign
from topi_ext.compute.roi.ps_roi_align import PsRoiAlign
from topi_ext.compute.roi.ps_roi_pool import PsRoiPool
from topi_ext.compute.roi.quantized_roi_align import QuantizedRoiAlign
from topi_ext.compute.roi.reorg import Reorg
from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.compute.roi.roi_pool import RoiPool
from topi_ext.core.checks import Size
from topi_ext.runtime.call import Array, call, configure


def roi_pool(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "max",
    dialect: str = "torchvision",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """Divide each box into bins, and take the largest pixel of each.

    Args:
        data: features, (N, C, H, W) or (N, H, W, C) as `layout` says.
        rois: (K, 5) rows of image index, x1, y1, x2, y2. A negative index gives a row of zeros.
        pooled_size: the number of bins, as an int or (height, width).
        spatial_scale: the factor from box coordinates to the pixels of `data`.
        mode: "max", or "bilinear" for OpenVINO's crop and resize of normalised boxes.
        dialect: the engine whose numbers to give; see `topi_ext.dialects.names`.
        layout: "NCHW" or "NHWC", of `data` and the result alike.
        out: an array to write the result to.

    Returns:
        (K, C, height, width) in `layout`, of the kind, dtype and device of `data`.

    >>> import numpy as np
    >>> roi_pool(np.arange(16.0).reshape(1, 1, 4, 4), [[0, 0, 0, 3, 3]], 2).ravel().tolist()
    [5.0, 7.0, 13.0, 15.0]
    """
    operator = configure(
        RoiPool, pooled_size, spatial_scale, mode=mode, dialect=dialect, layout=layout
    )
    return call(operator, (data, rois), out)


def roi_align(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    dialect: str = "torchvision",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """Divide each box into bins, and average a grid of interpolated samples in each.

    The other arguments and the result are those of `roi_pool`.

    Args:
        sampling_ratio: samples along each side of a bin; if not positive, about one a pixel.
        aligned: place pixel centres at halves, and let a box be smaller than a pixel.
        mode: "avg", or "max" for the dialect's maximum over the samples.

    >>> import numpy as np
    >>> data = np.arange(16.0).reshape(1, 1, 4, 4)
    >>> roi_align(data, [[0, 0, 0, 16, 16]], 2, 0.25, 2, aligned=True).ravel().tolist()
    [2.5, 4.5, 10.5, 12.5]
    """
    operator = configure(
        RoiAlign,
        pooled_size,
        spatial_scale,
        sampling_ratio,
        aligned,
        mode=mode,
        dialect=dialect,
        layout=layout,
    )
    return call(operator, (data, rois), out)


def quantized_roi_align(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    zero_point: int = 0,
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """torchvision's `roi_align` of uint8, int8 or int32 features, in which `zero_point` means 0.

    The result has the same dtype, zero point and scale, with halves rounded to even. The boxes are
    floats. Each zero point has a kernel of its own.

    >>> import numpy as np
    >>> data = np.uint8([[[[10, 20], [30, 41]]]])
    >>> quantized_roi_align(data, [[0, 0, 0, 1, 1], [0, 8, 8, 9, 9]], 1, zero_point=5).ravel()
    array([25,  5], dtype=uint8)
    """
    settings = pooled_size, spatial_scale, sampling_ratio, aligned
    operator = configure(QuantizedRoiAlign, *settings, zero_point=zero_point, layout=layout)
    return call(operator, (data, rois), out)


def ps_roi_pool(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "avg",
    spatial_bins: Size = (1, 1),
    dialect: str = "torchvision",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """Position-sensitive pooling: output (c, i, j) averages channel (c*height + i)*width + j.

    The result has C / (height * width) channels. The other arguments are those of `roi_pool`.

    Args:
        mode: "avg", or "bilinear" for OpenVINO's mean of resized parts of a normalised box.
        spatial_bins: in bilinear mode, the parts of a box. Their number then divides C.

    >>> import numpy as np
    >>> data = np.arange(4.0).reshape(1, 4, 1, 1) * np.ones((5, 5))
    >>> ps_roi_pool(data, [[0, 0, 0, 4, 4]], 2).ravel().tolist()
    [0.0, 1.0, 2.0, 3.0]
    """
    operator = configure(
        PsRoiPool,
        pooled_size,
        spatial_scale,
        mode=mode,
        spatial_bins=spatial_bins,
        dialect=dialect,
        layout=layout,
    )
    return call(operator, (data, rois), out)


def ps_roi_align(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """torchvision's aligned `roi_align`, with the channels of `ps_roi_pool`."""
    operator = configure(PsRoiAlign, pooled_size, spatial_scale, sampling_ratio, layout=layout)
    return call(operator, (data, rois), out)


def multiscale_roi_align(
    features: Sequence[Array],
    rois: Array,
    pooled_size: Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_size: float = 224,
    canonical_level: int = 4,
    dialect: str = "torchvision",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """`roi_align` of each box from the pyramid level that torchvision would pick for it.

    Args:
        features: a list of maps, finest first, alike in images, channels and dtype.
        spatial_scales: the scale of each map, such as (1/4, 1/8, 1/16, 1/32).
        canonical_size: the side of a box that is pooled at `canonical_level`.
        canonical_level: a level n has scale 2**-n. Each doubling of a box moves it up one.
    """
    operator = configure(
        MultiscaleRoiAlign,
        pooled_size,
        spatial_scales,
        sampling_ratio,
        aligned,
        canonical_size=canonical_size,
        canonical_level=canonical_level,
        dialect=dialect,
        layout=layout,
    )
    return call(operator, (*pyramid(features), rois), out)


def reorg(
    data: Array, stride: int, *, dialect: str = "darknet", layout: str = "NCHW", out: Array = None
) -> Array:
    """Move each `stride` x `stride` block of pixels into channels, in the dialect's order.

    (N, C, H, W) becomes (N, C * stride**2, H / stride, W / stride), of the same dtype.

    >>> import numpy as np
    >>> reorg(np.arange(8).reshape(1, 2, 2, 2), 2, dialect="space_to_depth").ravel().tolist()
    [0, 4, 1, 5, 2, 6, 3, 7]
    """
    return call(configure(Reorg, stride, dialect=dialect, layout=layout), (data,), out)


def pyramid(features: Sequence[Array]) -> Sequence[Array]:
    if not isinstance(features, list | tuple):
        raise TypeError(f"features must be a list of maps, got {type(features).__name__}")
    return features


def deformable_ps_roi_pool(
    data: Array,
    rois: Array,
    offsets: Array,
    pooled_size: int,
    spatial_scale: float = 1.0,
    *,
    spatial_bins: Size = (1, 1),
    trans_std: float = 1.0,
    dialect: str = "openvino",
    out: Array = None,
) -> Array:
    """Position-sensitive pooling whose bins are moved by `offsets`.

    Args:
        data: (N, C * P * P, H, W), where P is `pooled_size`.
        rois: (K, 5) rows of image index, x1, y1, x2, y2.
        offsets: (K, 2 * T, S, S), x first, in shares of the box. T divides C. Zeros move nothing.
        spatial_bins: the samples of a bin, down and across.
        trans_std: what the offsets are multiplied by.

    Returns:
        (K, C, P, P) float32: the mean of each bin's samples that lie on the map.
    """
    operator = configure(
        DeformablePsRoiPool,
        pooled_size,
        spatial_scale,
        spatial_bins=spatial_bins,
        trans_std=trans_std,
        dialect=dialect,
    )
    return call(
        operator,
        (
            data,
            rois,
            offsets,
        ),
        out,
    )
