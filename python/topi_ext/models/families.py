"""The families of detectors: how each takes a photograph, and what its outputs mean."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.library.signature import Port
from topi_ext.relax.frontend.function import Network
from topi_ext.relax.graph import indexing, reductions, regions, shapes
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, shape_of

#: From a network's outputs and a threshold: the corners, scores and labels of what passes it.
Reader = Callable[[GraphBuilder, Sequence[Value], float], Sequence[Value]]

_IMAGENET_MEAN = tuple(255 * x for x in (0.485, 0.456, 0.406))
_IMAGENET_SCALE = tuple(1 / 255 / x for x in (0.229, 0.224, 0.225))
#: COCO's 91 numbers and "no object". DETR's successors have a sigmoid, and no such class.
_DETR_LOGITS = 92
_MOST_CLASSES = 10**6
_UNSUPPORTED = {"segment": "masks", "pose": "keypoints", "obb": "rotated boxes"}


class Family(NamedTuple):
    """The fields that `Detect` has too mean what they do there."""

    read: Reader
    score: float
    iou: float | None = None
    max_detections: int | None = None
    channels: str = "rgb"
    mean: Any = 0.0
    scale: Any = 1 / 255
    resize: str = "stretch"
    #: A letterbox's colour, and whether the image is in its middle or at its top left.
    fill: Any = 114.0
    is_centred: bool = True
    antialias: bool = False
    #: Boxes run from 0 to 1, and not in the input's pixels.
    is_relative: bool = True
    #: Boxes are cut to the image.
    clips: bool = False
    #: For an input of any size: the most that the image's shorter and longer sides become.
    sides: tuple[int, int] | None = None
    #: The network resizes an image of any size itself.
    resizes: bool = False


def _passing(graph: GraphBuilder, scores: Value, least: float) -> Value:
    return shapes.squeeze(
        graph, indexing.nonzero(graph, apply(graph, "greater", scores, least)), [0]
    )


def _only(graph: GraphBuilder, outputs: Sequence[Value], count: int) -> list[Value]:
    """Each output's matrix for the one image."""
    if len(outputs) != count or any(rank_of(x) != 3 for x in outputs):
        raise ValueError(f"this family has {count} outputs of three axes")
    return [shapes.squeeze(graph, x, [0]) for x in outputs]


def _best_class(
    graph: GraphBuilder, boxes: Value, classes: Value, least: float, axis: int = 0
) -> list[Value]:
    """Of matrices with an entry for each box along `axis`: its centre and sides, and its scores."""
    best = reductions.reduce(graph, classes, "max", [1 - axis], False)
    kept = _passing(graph, best, least)
    boxes, classes = (
        shapes.transpose(graph, indexing.gather(graph, x, kept, axis), [axis, 1 - axis])
        for x in (boxes, classes)
    )
    labels = shapes.squeeze(graph, indexing.arg_reduce(graph, classes, "max", 1, False), [1])
    return [regions.to_corners(graph, boxes), indexing.gather(graph, best, kept, 0), labels]


def _listed(graph: GraphBuilder, least: float, *found: Value) -> list[Value]:
    kept = _passing(graph, found[1], least)
    return [indexing.gather(graph, x, kept, 0) for x in found]


def _ultralytics(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    (matrix,) = _only(graph, outputs, 1)
    boxes, classes = shapes.split(graph, matrix, 0, [4, shape_of(matrix)[0] - 4])
    return _best_class(graph, boxes, classes, least, axis=1)


def _ultralytics_nms(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    (rows,) = _only(graph, outputs, 1)
    boxes, *columns = shapes.split(graph, rows, 1, [4, 1, 1])
    return _listed(graph, least, boxes, *(shapes.squeeze(graph, x, [1]) for x in columns))


def _ultralytics_detr(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    boxes, scores, labels = _ultralytics_nms(graph, outputs, least)
    return [regions.to_corners(graph, boxes), scores, labels]


def _raw_detr(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    (rows,) = _only(graph, outputs, 1)
    boxes, classes = shapes.split(graph, rows, 1, [4, shape_of(rows)[1] - 4])
    return _best_class(graph, boxes, classes, least)


def _yolov5(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    """A score is the objectness times a class's. Older files give their raw heads as well."""
    if [*map(rank_of, outputs[1:])] == [4]:
        raise _unsupported("masks")
    (rows,) = _only(graph, outputs[:1], 1)
    kept = _passing(graph, indexing.gather(graph, rows, np.array(4), 1), least)
    widths = [4, 1, shape_of(rows)[1] - 5]
    boxes, objects, classes = shapes.split(graph, indexing.gather(graph, rows, kept, 0), 1, widths)
    return _best_class(graph, boxes, apply(graph, "multiply", classes, objects), least)


def _darknet(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    rows = shapes.concat(graph, _only(graph, outputs, len(outputs)), 0)
    boxes, _, classes = shapes.split(graph, rows, 1, [4, 1, shape_of(rows)[1] - 5])
    return _best_class(graph, boxes, classes, least)


def _queries(graph: GraphBuilder, outputs: Sequence[Value]) -> list[Value]:
    """The logits and the boxes, which come in that order unless their shapes say otherwise."""
    first, second = _only(graph, outputs[:2], 2)
    return [first, second] if shape_of(second)[1] == 4 else [second, first]


def _detr(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    logits, boxes = _queries(graph, outputs)
    chances = reductions.softmax(graph, logits, 1)
    classes, _ = shapes.split(graph, chances, 1, [shape_of(logits)[1] - 1, 1])
    return _best_class(graph, boxes, classes, least)


def _sigmoid_detr(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    """A query may give several classes."""
    logits, boxes = _queries(graph, outputs)
    scores = apply(graph, "sigmoid", logits)
    places = indexing.nonzero(graph, apply(graph, "greater", scores, least))
    queries, labels = (indexing.gather(graph, places, np.array(n), 0) for n in (0, 1))
    corners = regions.to_corners(graph, indexing.gather(graph, boxes, queries, 0))
    return [corners, indexing.advanced_index(graph, scores, {0: queries, 1: labels}), labels]


def _torchvision(graph: GraphBuilder, outputs: Sequence[Value], least: float) -> list[Value]:
    if [*map(rank_of, outputs)] != [2, 1, 1]:
        raise ValueError("this family has boxes, and then labels and scores in either order")
    scores, labels = sorted(outputs[1:], key=lambda x: "int" in dtype_of(x))
    return _listed(graph, least, outputs[0], convert(graph, scores, "float32"), labels)


_IN_PIXELS: dict[str, Any] = {"resize": "letterbox", "is_relative": False, "clips": True}
_LIKE_DETR: dict[str, Any] = {"mean": _IMAGENET_MEAN, "scale": _IMAGENET_SCALE, "antialias": True}
FAMILIES = {
    "ultralytics": Family(_ultralytics, 0.25, 0.7, 300, **_IN_PIXELS),
    "ultralytics_nms": Family(_ultralytics_nms, 0.25, None, 300, **_IN_PIXELS),
    "ultralytics_rt_detr": Family(_ultralytics_detr, 0.25, None, 300),
    "ultralytics_rt_detr_raw": Family(_raw_detr, 0.25, None, 300),
    "yolov5": Family(_yolov5, 0.25, 0.45, 1000, **_IN_PIXELS),
    "darknet": Family(_darknet, 0.25, 0.45, fill=127.5, clips=True),
    "detr": Family(_detr, 0.5, sides=(800, 1333), **_LIKE_DETR),
    "deformable_detr": Family(_sigmoid_detr, 0.5, None, 100, sides=(800, 1333), **_LIKE_DETR),
    "rt_detr": Family(_sigmoid_detr, 0.5, None, 300, antialias=True),
    "torchvision": Family(
        _torchvision, 0.0, fill=_IMAGENET_MEAN, is_centred=False, resizes=True, **_IN_PIXELS
    ),
}


def literal(metadata: Mapping[str, str], key: str, *kinds: type) -> Any:
    """Ultralytics writes its metadata as Python's literals. None if there is no such entry."""
    if key not in metadata:
        return None
    try:
        value = ast.literal_eval(metadata[key])
    except (SyntaxError, ValueError, TypeError, RecursionError):
        value = None
    if not isinstance(value, kinds):
        raise ValueError(f"{key!r} in the model's metadata is no {kinds[0].__name__}")
    return value


def names_of(metadata: Mapping[str, str]) -> list[str]:
    if (names := literal(metadata, "names", dict, list)) is None:
        return metadata.get("labels", "").split()
    names = names if isinstance(names, dict) else dict(enumerate(names))
    if not all(str(n).isdecimal() and int(n) < _MOST_CLASSES for n in names):
        raise ValueError("'names' in the model's metadata must have the labels as its keys")
    names = {int(n): name for n, name in names.items()}
    return [str(names.get(n, n)) for n in range(max(names, default=-1) + 1)]


def by_metadata(network: Network, outputs: Callable[[], Sequence[Port]]) -> str | None:
    """The family that the file states. `outputs` imports the network, so it is called at need."""
    metadata = network.metadata
    if metadata.get("format") == "darknet":
        return "darknet"
    if (task := metadata.get("task", "detect")) != "detect":
        raise _unsupported(_UNSUPPORTED.get(task, f"the results of the task {task!r}"))
    is_ultralytics = metadata.get("author") == "Ultralytics" or metadata.get("model_type") == "YOLO"
    if not is_ultralytics and not {"stride", "names"} <= metadata.keys():
        return None
    first, *others = (list(port.shape or ()) for port in outputs())
    if [*map(len, others)] == [4]:
        raise _unsupported("masks")
    if len(first) != 3:
        return None
    if is_ultralytics:
        return None if others else _of_ultralytics(network, *first[1:])
    return "yolov5" if first[2] == 5 + len(names_of(metadata)) else None


def by_outputs(ports: Sequence[Port]) -> str:
    sizes = [list(port.shape or ()) for port in ports]
    ranks, labels = [*map(len, sizes)], sum("int" in str(port.dtype) for port in ports)
    if ranks[:3] == [2, 1, 1] and sizes[0][1] == 4 and labels == 1:
        if ranks[3:]:
            raise _unsupported("masks" if ranks[3] == 4 else "keypoints")
        return "torchvision"
    if ranks[:2] == [3, 3] and 4 in (widths := {size[2] for size in sizes[:2]}):
        if ranks[2:3] == [4]:
            raise _unsupported("masks")
        if _DETR_LOGITS in widths:
            return "detr"
        raise ValueError(
            "the model gives logits and boxes, and does not say how it scores and normalises: "
            "set family to 'detr', 'deformable_detr' or 'rt_detr'"
        )
    raise ValueError(
        f"the file does not say what its outputs of shapes {sizes} mean: set family to one of "
        f"{', '.join(FAMILIES)}, and channels, mean and scale where they are not that family's"
    )


def _of_ultralytics(network: Network, rows: Any, columns: Any) -> str:
    """Its OpenVINO files do not state their task, but the columns after the classes show it."""
    if "GridSample" in network.kinds:
        # One TopK picks the queries. Newer files have another, which picks the detections.
        is_raw = network.kinds.count("TopK") < 2
        return "ultralytics_rt_detr_raw" if is_raw else "ultralytics_rt_detr"
    if columns == 6:
        return "ultralytics_nms"
    extra = (rows or math.inf) - 4 - len(names_of(network.metadata))
    if extra and "task" not in network.metadata:
        raise _unsupported("rotated boxes" if extra == 1 or columns == 7 else "keypoints")
    return "ultralytics"


def _unsupported(what: str) -> ValueError:
    return ValueError(f"the model gives {what}, and detect is for upright boxes alone")
