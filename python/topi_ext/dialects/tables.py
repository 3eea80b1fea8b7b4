"""The dialect tables. docs/dialects.md gives the arithmetic behind each field."""

from dataclasses import dataclass
from typing import Literal

from topi_ext.dialects.editing import Table

NUDGE = 0.00001


@dataclass(frozen=True)
class RoiPoolDialect:
    #: How a scaled box end becomes a pixel: ties away from zero, or floor(v + 0.5).
    rounding: Literal["away", "half_up"] = "away"
    #: The arithmetic in which bin edges are found. The last two multiply by 1/bins, and move each
    #: edge inwards by `NUDGE`: after rounding the product, or in a fused multiply-add.
    edges: Literal["float32", "float64", "integer", "nudged", "nudged_fma"] = "float32"
    modes: tuple[str, ...] = ("max",)
    #: Box rows are (index, y1, x1, y2, x2).
    y_first: bool = False
    #: Image index -1 makes padding of that row and of all later ones.
    ends_list: bool = False


@dataclass(frozen=True)
class RoiAlignDialect:
    #: What `aligned` does to a box end: x*s - 0.5, (x + 0.5)*s - 0.5, or x*s.
    shift: Literal["after_scale", "around_scale", "none"] = "after_scale"
    #: What max mode maximises; None where the engine has no such mode.
    maximum: Literal["sample", "sample_or_zero", "corner"] | None = "sample"
    #: Bins are cut to the map before sampling, and no sample counts as outside.
    cuts_bins: bool = False
    ends_list: bool = False
    #: A bin's size is the box's times 1/bins, which can lift it just past a whole number.
    reciprocal: bool = False

    @property
    def modes(self) -> tuple[str, ...]:
        return ("avg", "max") if self.maximum else ("avg",)


@dataclass(frozen=True)
class PsRoiPoolDialect:
    #: The box's far end: away(x2*s), away(x2 + 1)*s, or (away(x2) + 1)*s.
    far_end: Literal["round_scaled", "round_next", "next_of_rounded"]
    modes: tuple[str, ...] = ("avg",)
    ends_list: bool = False


@dataclass(frozen=True)
class RoiAlignRotatedDialect:
    #: Angles are in degrees, and not in radians.
    degrees: bool = False
    #: `aligned=False` is accepted.
    has_unaligned: bool = False
    #: The distance between samples is rounded before it is multiplied by a sample's number.
    rounds_step: bool = False
    #: With a fixed sampling ratio a negative side mirrors the crop. Otherwise it gives zeros.
    mirrors: bool = False


@dataclass(frozen=True)
class RotatedOverlapDialect:
    #: Angles are in degrees, and not in radians.
    degrees: bool = False
    #: A positive angle turns a box clockwise on screen, where y points down.
    clockwise: bool = True
    #: A box of less area than this overlaps nothing. Nor does one whose area is not positive.
    least_area: float = 0.0
    #: NMS drops a box whose IoU equals the threshold.
    drops_equal: bool = False
    #: The IoU is compared with the threshold in float64, and not with its nearest float32.
    double_threshold: bool = False
    #: Boxes are compared as Gaussians, by ProbIoU, and in NMS a dropped box still drops others.
    gaussian: bool = False


@dataclass(frozen=True)
class GridSampleDialect:
    #: A nearest sample is rounded to a pixel before it is reflected, and not after.
    rounds_first: bool = False
    #: A coordinate that is not finite counts as -1. Otherwise its sample is NaN.
    mends_grid: bool = False


@dataclass(frozen=True)
class DeformConvDialect:
    #: Samples above the first row or left of the first column are 0, and do not fade out.
    cuts_near_edge: bool = False
    #: The last row and column hold for one more pixel, and do not fade out.
    holds_far_edge: bool = False


@dataclass(frozen=True)
class CropAndResizeDialect:
    #: The pixel that is nearest to a sample halfway between two.
    ties: Literal["up", "even"]


@dataclass(frozen=True)
class PasteMasksDialect:
    #: The box grows with the padding and is cut to whole pixels, and the mask is resized to that.
    #: Otherwise the mask is sampled at the pixels' centres, and fades out past its edge.
    whole_pixels: bool
    #: The defaults of these two settings.
    padding: int = 0
    threshold: float | None = None


@dataclass(frozen=True)
class ReorgDialect:
    #: The digits of the output channel, most significant first.
    order: tuple[Literal["c", "dy", "dx"], ...]
    #: Each image is viewed as (C/q^2, H*q, W*q) before it is permuted.
    reshapes: bool = False


@dataclass(frozen=True)
class NmsDialect:
    #: A CPU compares the IoU with the threshold in float64, and a GPU with its nearest float32.
    #: Otherwise the threshold is rounded to the boxes' dtype.
    double_threshold: bool = False
    #: The threshold must be from 0 to 1.
    unit_threshold: bool = False
    #: Either diagonal gives the box. Otherwise an inverted box overlaps nothing.
    sorts_corners: bool = False
    #: Both ends belong to a box, so that its width is x2 - x1 + 1.
    counts_pixels: bool = False
    #: With `counts_pixels`: boxes overlap if they are less than a pixel apart.
    overlaps_gaps: bool = False


@dataclass(frozen=True)
class ProposalDialect:
    nms: NmsDialect
    #: An anchor's area over its ratio is rounded down, before its root is taken.
    floors_area: bool = False
    #: A decoded box's far end is its last pixel, and not the one after.
    inclusive: bool = False
    #: A box that is too small scores -1, not 0, and grows by the least size. A box whose cell lies
    #: outside the image scores -1 too.
    demotes: bool = False
    #: Unused rows repeat the kept boxes in turn, and are not padding.
    repeats: bool = False
    #: A box that is too small takes no part.
    drops_small: bool = False


@dataclass(frozen=True)
class PriorBoxDialect:
    #: A ratio that is 1, or that was listed or flipped before, gives no box.
    skips_repeats: bool = False
    #: Without a step, centres are in the middle of their cells whatever the offset.
    offset_needs_step: bool = False


@dataclass(frozen=True)
class DetectionOutputDialect:
    #: The best boxes come class by class. Otherwise they come best first.
    by_class: bool = False


@dataclass(frozen=True)
class YoloDialect:
    #: A score is 1 / (1 + exp(-o) * (1 + exp(-c))), and not the product of two sigmoids.
    nested_score: bool = False


@dataclass(frozen=True)
class SoftNmsDialect:
    methods: tuple[str, ...] = ("gaussian",)
    #: The Gaussian is exp(-iou**2 / (spread * sigma)).
    spread: int = 2
    #: Either diagonal gives a box, and an empty box overlaps nothing.
    sorts_corners: bool = True
    #: A score must exceed the threshold, from the start. Otherwise one that falls below it goes.
    filters_first: bool = True
    #: Of equal scores, which is first: the lower "index"; or the first in a list in which each
    #: best box swaps with the front, and which is "sorted" at the start or has its gaps "refilled".
    ties: str = "index"
    #: The IoU threshold drops boxes even with a Gaussian, and not only with a sigma of 0.
    always_drops: bool = False
    #: An IoU that equals the threshold drops a box.
    drops_equal: bool = False


ROI_POOL = Table(
    {
        "torchvision": RoiPoolDialect(),
        "onnx": RoiPoolDialect(),
        "ncnn": RoiPoolDialect(),
        "mindspore": RoiPoolDialect(y_first=True),
        "openvino": RoiPoolDialect(edges="integer", modes=("max", "bilinear"), ends_list=True),
        "tvm": RoiPoolDialect(rounding="half_up"),
        "tvm_python": RoiPoolDialect(rounding="half_up", edges="float64"),
        "relay": RoiPoolDialect(edges="nudged"),
        "relay_fma": RoiPoolDialect(edges="nudged_fma"),
    }
)

ROI_ALIGN = Table(
    {
        "torchvision": RoiAlignDialect(),
        "onnx": RoiAlignDialect(maximum="corner"),
        "openvino": RoiAlignDialect(maximum="sample_or_zero", ends_list=True),
        "openvino_half_pixel": RoiAlignDialect("around_scale", "sample_or_zero", ends_list=True),
        "ncnn": RoiAlignDialect(maximum=None),
        "ncnn_v0": RoiAlignDialect(maximum=None, cuts_bins=True),
        "tvm": RoiAlignDialect(shift="none"),
        "relay": RoiAlignDialect(shift="none", reciprocal=True),
    }
)

PS_ROI_POOL = Table(
    {
        "torchvision": PsRoiPoolDialect("round_scaled"),
        "openvino": PsRoiPoolDialect("round_next", ("avg", "bilinear"), ends_list=True),
        "ncnn": PsRoiPoolDialect("round_next"),
        "dldt": PsRoiPoolDialect("next_of_rounded", ("avg", "bilinear"), ends_list=True),
    }
)

ROI_ALIGN_ROTATED = Table(
    {
        "detectron2": RoiAlignRotatedDialect(degrees=True),
        "mmcv": RoiAlignRotatedDialect(has_unaligned=True),
        "openvino": RoiAlignRotatedDialect(rounds_step=True, mirrors=True),
    }
)

ROTATED_OVERLAP = Table(
    {
        "detectron2": RotatedOverlapDialect(
            degrees=True, clockwise=False, least_area=1e-14, drops_equal=True, double_threshold=True
        ),
        "mmcv": RotatedOverlapDialect(least_area=1e-14, drops_equal=True),
        "openvino": RotatedOverlapDialect(),
        "ultralytics": RotatedOverlapDialect(gaussian=True),
    }
)

GRID_SAMPLE = Table(
    {
        "torch": GridSampleDialect(),
        "onnx": GridSampleDialect(rounds_first=True, mends_grid=True),
        "openvino": GridSampleDialect(rounds_first=True),
        "tvm": GridSampleDialect(),
    }
)

DEFORM_CONV = Table(
    {
        "torchvision": DeformConvDialect(),
        "onnx": DeformConvDialect(),
        "openvino": DeformConvDialect(cuts_near_edge=True, holds_far_edge=True),
        "tvm": DeformConvDialect(cuts_near_edge=True),
    }
)

CROP_AND_RESIZE = Table(
    {"tensorflow": CropAndResizeDialect("up"), "tvm": CropAndResizeDialect("even")}
)

PASTE_MASKS = Table(
    {
        "torchvision": PasteMasksDialect(whole_pixels=True, padding=1),
        "detectron2": PasteMasksDialect(whole_pixels=False, threshold=0.5),
    }
)

REORG = Table(
    {
        "darknet": ReorgDialect(("dy", "dx", "c"), reshapes=True),
        "pixel_unshuffle": ReorgDialect(("c", "dy", "dx")),
        "space_to_depth": ReorgDialect(("dy", "dx", "c")),
        "focus": ReorgDialect(("dx", "dy", "c")),
    }
)

NMS = Table(
    {
        "torchvision": NmsDialect(double_threshold=True),
        "onnx": NmsDialect(sorts_corners=True, unit_threshold=True),
    }
)

PRIOR_BOX = Table({"openvino": PriorBoxDialect(True, True), "ncnn": PriorBoxDialect()})

DETECTION_OUTPUT = Table(
    {"openvino": DetectionOutputDialect(by_class=True), "ncnn": DetectionOutputDialect()}
)

YOLO = Table({"darknet": YoloDialect(), "ncnn": YoloDialect(nested_score=True)})

SOFT_NMS = Table(
    {
        "mmcv": SoftNmsDialect(("linear", "gaussian", "naive"), 1, False, False, "refilled"),
        "tensorflow": SoftNmsDialect(),
        "openvino": SoftNmsDialect(drops_equal=True),
        "tvm": SoftNmsDialect(ties="sorted", always_drops=True, drops_equal=True),
    }
)

#: These engines agree.
MATRIX_NMS = Table(dict.fromkeys(("openvino", "paddle")))
DEFORMABLE_PS_ROI_POOL = Table(dict.fromkeys(("openvino",)))

PROPOSAL = Table(
    {
        "openvino": ProposalDialect(NmsDialect(counts_pixels=True)),
        "ncnn": ProposalDialect(NmsDialect(), drops_small=True),
        "relay": ProposalDialect(
            NmsDialect(counts_pixels=True, overlaps_gaps=True),
            floors_area=True,
            inclusive=True,
            demotes=True,
            repeats=True,
        ),
    }
)
