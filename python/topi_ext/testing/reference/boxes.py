"""Boxes to test and to time with, as float32 rows of (image index, x1, y1, x2, y2)."""

import numpy as np
from numpy.typing import ArrayLike


def random_boxes(
    count: int,
    image_size: tuple[int, int],
    *,
    images: int = 1,
    size: tuple[float, float] = (16, 112),
    seed: int = 0,
) -> np.ndarray:
    """`count` boxes like a detector's, each wholly inside one of `images` (height, width) images.

    The square root of the area is log-uniform within `size`, and the aspect ratio log-uniform in
    [0.5, 2]. A side longer than the image's is cut to it. Image indices come in no order.
    """
    if not 0 < size[0] <= size[1]:
        raise ValueError(f"size must be (smallest, largest), both positive; got {size}")
    rng = np.random.default_rng(seed)
    side = np.exp(rng.uniform(np.log(size[0]), np.log(size[1]), count))
    stretch = np.sqrt(2 ** rng.uniform(-1, 1, count))
    limits = np.array(image_size[::-1])
    extents = np.minimum(np.column_stack([side * stretch, side / stretch]), limits)
    corners = rng.uniform(size=(count, 2)) * (limits - extents)
    rows = np.column_stack([rng.integers(images, size=count), corners, corners + extents])
    return rows.astype(np.float32)


def turned(rois: np.ndarray, angles: ArrayLike) -> np.ndarray:
    """The same boxes as rows of image index, cx, cy, width, height and angle."""
    near, far = rois[:, 1:3], rois[:, 3:]
    columns = rois[:, 0], (near + far) / 2, far - near, np.resize(np.asarray(angles), len(rois))
    return np.column_stack(columns).astype(np.float32)


def awkward_boxes(height: int, width: int, spatial_scale: float, *, images: int = 1) -> np.ndarray:
    """Finite boxes on which implementations part ways, for a `height` x `width` feature map.

    The images take turns. The last three rows are padding with index -2, padding with index -1,
    and an ordinary box, which is zero in the dialects where -1 ends the list.
    """
    h, w = height, width
    ordinary = (0.2 * w, 0.15 * h, 0.8 * w, 0.7 * h)
    on_map = [
        ordinary,
        # The whole map, in both conventions, and several times the map.
        (0, 0, w, h),
        (0, 0, w - 1, h - 1),
        (-2 * w, -1.5 * h, 3 * w, 2.5 * h),
        # Empty: a point, and a line each way.
        (2, 1, 2, 1),
        (2, 0, 2, h - 1),
        (0, 1, w - 1, 1),
        # Inverted: both axes, then each.
        (0.8 * w, 0.9 * h, 0.1 * w, 0.2 * h),
        (0.8 * w, 0.2 * h, 0.1 * w, 0.9 * h),
        (0.1 * w, 0.9 * h, 0.8 * w, 0.2 * h),
        # Outside: far, then within the pixel of margin that roi_align clamps.
        (w + 3, h + 2, w + 9, h + 7),
        (-9, -8, -3, -2),
        (-1, -1, 0, 0),
        (w, h, w + 1, h + 1),
        # Crossing the left, top, right and bottom edge.
        (-3.3, 0.2 * h, 0.4 * w, 0.7 * h),
        (0.2 * w, -2.7, 0.7 * w, 0.6 * h),
        (0.6 * w, 0.1 * h, w + 3.4, 0.8 * h),
        (0.3 * w, 0.5 * h, 0.9 * w, h + 2.6),
        # Ties, which round differently to even, upwards and away from zero.
        (0.5, 1.5, 4.5, 3.5),
        (2.5, 0.5, 5.5, 2.5),
        (-0.5, -1.5, 2.5, 3.5),
        (-2.5, -0.5, 3, 2),
        (-4, -3, -0.5, -0.5),
        # Smaller than a pixel; thin; the last pixel.
        (1.3, 1.6, 1.45, 1.7),
        (1.1, 0.3, 1.2, h - 0.6),
        (w - 1, h - 1, w, h),
    ]
    # With seven bins, rounding takes the last edge of these sizes a pixel past the exact one: in
    # float32 for 57 and 114, in float64 for 29 and 58, and for 12 if the division is a
    # multiplication by 1/7. That pixel is the only one of the box on the map.
    on_map += [(-n, -n, -1, -1) for n in (12, 29, 57, 58, 114)]
    # ps_roi_pool's OpenVINO family rounds before it scales.
    in_image = [(0.5, 1.5, 6.5, 8.5), (-1.5, -2.5, 7.5, 4.5), (-3, -3, -0.5, -0.5)]

    live = np.vstack([np.array(on_map) / spatial_scale, in_image])
    last_rows = np.array([ordinary] * 3) / spatial_scale
    indices = [*(np.arange(len(live)) % images), -2, -1, 0]
    return np.column_stack([indices, np.vstack([live, last_rows])]).astype(np.float32)
