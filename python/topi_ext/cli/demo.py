"""topi-ext demo"""

import argparse
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench import stock
from topi_ext.cli import options
from topi_ext.extras import require
from topi_ext.testing.reference.boxes import random_boxes
from topi_ext.testing.reference.registry import reference

#: On scikit-image's astronaut: the face, the mission patch, the shuttle and the helmet.
_BOXES = [(165, 55, 290, 185), (125, 340, 215, 430), (350, 0, 470, 290), (275, 340, 511, 511)]
_SETTINGS: dict[str, dict[str, Any]] = {
    "roi_align": {"pooled_size": 28, "spatial_scale": 1.0, "aligned": True},
    "roi_pool": {"pooled_size": 28, "spatial_scale": 1.0},
}
_TIMED_BOXES = 100
_MOST_DRAWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        type=Path,
        metavar="IMAGE",
        help="default: NASA's portrait of an astronaut",
    )
    parser.add_argument(
        "--box",
        nargs=4,
        type=float,
        action="append",
        metavar=("X1", "Y1", "X2", "Y2"),
        help="a region, in pixels; may be repeated",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("topi-ext-demo.png"),
        help="the picture to write (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    # As matplotlib would, but before the name is checked.
    output = arguments.output
    if not output.suffix:
        output = output.with_name(f"{output.name.rstrip('.')}.png")
    options.check_distinct(output, arguments.image)
    require("matplotlib", "demo")
    photo = _load(arguments.image)
    height, width = photo.shape[:2]
    boxes = arguments.box or np.multiply(_BOXES, [width / 512, height / 512] * 2)
    rois = np.insert(np.asarray(boxes, "float32"), 0, 0, axis=1)
    data = np.ascontiguousarray(photo.transpose(2, 0, 1)[None], "float32")
    print(f"{width} x {height} pixels, {len(rois)} boxes, pooled to 28 x 28")

    crops = {}
    for name, settings in _SETTINGS.items():
        crops[name] = getattr(topi_ext, name)(data, rois, **settings)
        error = np.abs(crops[name] - reference(name, data, rois, **settings)).max()
        if not error <= 1e-4:
            raise ValueError(f"{name} is {error:.2g} away from its reference")
        print(f"{name:10} matches its reference (largest error {error:.1g})")

    # Stock TVM's time grows with a box's size, so the user's boxes are not what it is timed on.
    side = min(height, width, 512)
    proposals = random_boxes(_TIMED_BOXES, (height, width), size=(side / 16, side / 2))
    print(f"on {_TIMED_BOXES} random boxes:")
    for name, settings in _SETTINGS.items():
        function = getattr(topi_ext, name)
        ours = _milliseconds(lambda f=function, s=settings: f(data, proposals, **s))
        theirs = _milliseconds(stock.build(name, data, proposals, **settings))
        print(f"{name:10} {ours:7.2f} ms, stock TVM {theirs:7.1f} ms: {theirs / ours:.0f}x")
    _draw(photo, rois[:_MOST_DRAWN], crops, output)
    print(f"wrote {output}")


def _load(path: Path | None) -> np.ndarray:
    """(height, width, 3), from 0 to 1."""
    if path is None:
        return require("skimage.data", "demo").astronaut() / np.float32(255)
    cv2 = require("cv2", "demo")
    encoded = np.fromfile(path, np.uint8)
    try:
        pixels = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        raise ValueError(f"cannot read the image file {path}: {error.err}") from None
    if pixels is None:
        raise ValueError(f"cannot identify image file {path}")
    pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels[..., 2::-1]
    if pixels.dtype == np.uint8:
        return pixels / np.float32(255)
    # Deeper pixels seldom fill their type's range.
    finite = np.nan_to_num(pixels.astype("float32"), posinf=0, neginf=0)
    return cv2.normalize(finite, None, 0, 1, cv2.NORM_MINMAX).clip(0, 1)


def _milliseconds(call: Callable[..., Any]) -> float:
    return float(np.median(timeit.repeat(call, number=1, repeat=5))) * 1e3


def _draw(photo: np.ndarray, rois: np.ndarray, crops: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    figure = Figure((5 + 2.2 * len(rois), 5), layout="constrained")
    grid = figure.add_gridspec(len(crops), 1 + len(rois), width_ratios=[2.3] + [1] * len(rois))
    overview = figure.add_subplot(grid[:, 0], xticks=[], yticks=[])
    overview.imshow(photo)
    overview.autoscale(False)
    for k, (_, x1, y1, x2, y2) in enumerate(rois):
        overview.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=f"C{k}", lw=2.5))
        for row, (name, pooled) in enumerate(crops.items()):
            axes = figure.add_subplot(grid[row, 1 + k], xticks=[], yticks=[], title=name)
            axes.imshow(pooled[k].transpose(1, 2, 0).clip(0, 1), interpolation="nearest")
            axes.spines[:].set(color=f"C{k}", linewidth=3)
    figure.savefig(path, format=path.suffix[1:])
