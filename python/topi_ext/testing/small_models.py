"""Two very small detectors in ONNX, with seeded weights, built as exporters build them."""

from typing import Any

import numpy as np

from topi_ext.extras import require

#: Of the input, `images`. Height and width may be any multiples of 16.
SHAPE = (1, 3, 32, 48)
_CLASSES = 3


class _Graph:
    def __init__(self) -> None:
        self._onnx, self._random = require("onnx", "onnx"), np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node. An input is a name, or else a constant."""
        names = [f"v{len(self._nodes)}_{n}" for n in range(outputs)]
        given = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(self._onnx.helper.make_node(operator, given, names, **attributes))
        return names if outputs > 1 else names[0]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        self._constants.append(
            self._onnx.numpy_helper.from_array(array, f"c{len(self._constants)}")
        )
        return self._constants[-1].name

    def weights(self, *shape: int) -> np.ndarray:
        return self._random.normal(0, (3 / np.prod(shape[1:])) ** 0.5, shape)

    def conv(
        self, x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> str:
        weight, bias = (
            self.weights(outputs, inputs // groups, size, size),
            self.weights(outputs) / 9,
        )
        return self(
            "Conv", x, weight, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups
        )

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))

    def corners(self, centres: str, sides: str) -> str:
        half = self("Mul", sides, 0.5)
        return self("Concat", self("Sub", centres, half), self("Add", centres, half), axis=-1)

    def cell_centres(self, features: str, stride: float) -> str:
        """(cells, 2): x and y in the image, from the map's size at run time."""
        size = self("Cast", self("Shape", features, start=2), to=1)
        y, x = (self("Range", 0.5, self("Gather", size, n), 1.0) for n in (0, 1))
        plane = self("Shape", features, start=2)
        grids = self("Expand", x, plane), self("Expand", self("Unsqueeze", y, [1]), plane)
        columns = (self("Reshape", grid, [-1, 1]) for grid in grids)
        return self("Mul", self("Concat", *columns, axis=1), stride)

    def by_cell(self, features: str, channels: int) -> str:
        return self("Reshape", self("Transpose", features, perm=[0, 2, 3, 1]), [-1, channels])

    def kept(self, boxes: str, scores: str, most: int, floor: float) -> tuple[str, str]:
        """The box and the class of each that NMS keeps. `scores` is (boxes, classes)."""
        by_class = self("Unsqueeze", self("Transpose", scores), [0])
        rows = self(
            "NonMaxSuppression", self("Unsqueeze", boxes, [0]), by_class, [most], [0.5], [floor]
        )
        return self("Gather", rows, 2, axis=1), self("Gather", rows, 1, axis=1)

    def detections(self, boxes: str, scores: str, floor: float) -> Any:
        """The model, whose outputs are boxes, scores and labels."""
        helper, (rows, labels) = self._onnx.helper, self.kept(boxes, scores, 5, floor)
        pairs = self("Concat", *(self("Unsqueeze", x, [1]) for x in (rows, labels)), axis=1)
        results = self("Gather", boxes, rows), self("GatherND", scores, pairs), labels
        image = helper.make_tensor_value_info("images", 1, [1, 3, "height", "width"])
        outputs = [*map(helper.make_empty_tensor_value_info, results)]
        graph = helper.make_graph(self._nodes, "detector", [image], outputs, self._constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def yolo() -> Any:
    """A stem, a split block, SPP, an upsampling neck, a decoded head and NMS."""
    g = _Graph()
    stem = g.silu(g.conv("images", 3, 8, 3, 2))
    kept, worked = g("Split", g.silu(g.conv(stem, 8, 16, 3, 2)), [8, 8], outputs=2, axis=1)
    residual = g("Add", worked, g.silu(g.conv(worked, 8, 8, 3)))
    fine = g.silu(g.conv(g("Concat", kept, worked, residual, axis=1), 24, 16))
    coarse = g.silu(g.conv(fine, 16, 16, 3, 2, groups=16))
    pooled = g("MaxPool", coarse, kernel_shape=[5, 5], pads=[2] * 4)
    coarse = g.silu(g.conv(g("Concat", coarse, pooled, axis=1), 32, 16))
    neck = g("Concat", g("Resize", coarse, "", [1.0, 1.0, 2.0, 2.0]), fine, axis=1)
    head = g.conv(neck, 32, 16 + _CLASSES)
    bins, logits = g("Split", g.by_cell(head, 16 + _CLASSES), [16, _CLASSES], outputs=2, axis=1)
    sides = g("MatMul", g("Softmax", g("Reshape", bins, [-1, 2, 8])), np.arange(8.0) * 3)
    return g.detections(g.corners(g.cell_centres(head, 4.0), sides), g("Sigmoid", logits), 0.3)


def two_stage() -> Any:
    """Proposals by top k and NMS; ROI align; a box head; NMS."""
    g = _Graph()
    features = g("Relu", g.conv(g("Relu", g.conv("images", 3, 8, 3, 2)), 8, 16, 3, 2))
    rpn = g.by_cell(g.conv(g("Relu", g.conv(features, 16, 16, 3)), 16, 3), 3)
    objectness, growth = g("Split", rpn, [1, 2], outputs=2, axis=1)
    anchors = g.corners(g.cell_centres(features, 4.0), g("Mul", g("Exp", g("Tanh", growth)), 12.0))
    best, places = g("TopK", g("Sigmoid", objectness), [16], outputs=2, axis=0)
    proposals = g("Clip", g("Gather", anchors, g("Squeeze", places, [1])), 0.0)
    rows, images = g.kept(proposals, best, 8, 0.0)
    rois = g("Gather", proposals, rows)
    bins: dict[str, Any] = {
        "output_height": 3,
        "output_width": 3,
        "sampling_ratio": 2,
        "spatial_scale": 0.25,
    }
    pooled = g("Flatten", g("RoiAlign", features, rois, images, **bins))
    hidden = g("Relu", g("Gemm", pooled, g.weights(24, 144), transB=1))
    logits, shifts = (g("Gemm", hidden, g.weights(n, 24), transB=1) for n in (_CLASSES, 4))
    return g.detections(g("Add", rois, shifts), g("Softmax", logits), 0.1)


DETECTORS = {"yolo": yolo, "two_stage": two_stage}


def picture(shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    return np.random.default_rng(1).random(shape, "float32")
