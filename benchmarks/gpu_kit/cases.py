"""What the kit holds. Each case is a name, a function that packs it, and that one's arguments."""

import dataclasses
import random

import numpy as np

import topi_ext.compute  # noqa: F401 (registers the operators)
from topi_ext.bench import points
from topi_ext.bench.workloads import CORNERS, WORKLOADS
from topi_ext.compute.sampling.gradient import gradient_of
from topi_ext.core.checks import LAYOUTS, to_layout
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.models.reference import Reference
from topi_ext.relax import from_onnx
from topi_ext.runtime.call import at_run_time
from topi_ext.schedules.dispatch import rule_for
from topi_ext.schedules.kernel import Kernel
from topi_ext.testing import random_boxes, small_models
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

IMAGE = (800, 1088)
#: The boxes and the classes of each list that is timed.
LISTS = {"nms_100": (100, 0), "nms_5000": (5000, 0), "nms_30000": (30_000, 0)}
LISTS |= {"batched_nms_5000": (5000, 80)}
POINTS = ("flow_warp", "deform_conv", "attention_decoder")


def checks():
    """Every variant in both layouts, and each operator's first in the other dtypes."""
    for kind in OPERATORS.values():
        for turn, variant in enumerate(kind.variants()):
            layouts = LAYOUTS if hasattr(variant, "layout") else ()
            operators = [dataclasses.replace(variant, layout=name) for name in layouts] or [variant]
            cases = [(operator, "float32") for operator in operators]
            if turn == 0 and variant.inputs[0].kind == "map" and "quantized" not in kind.name:
                cases += [(operators[-1], dtype) for dtype in ("float16", "bfloat16", "float64")]
            for operator, dtype in cases:
                settings = (str(value).replace(" ", "") for value in operator.settings().values())
                name = "-".join([operator.name, *settings, dtype])
                yield name, pack_check, (operator, (8, 3)[turn % 2], dtype)


def pack_check(kit, operator, channels, dtype):
    arrays = example_arrays(operator, channels, dtype)
    if max(array.size for array in (*arrays, *right_answer(operator, arrays))) > 50_000:
        arrays = example_arrays(operator, channels // 2, dtype)  # Random numbers do not compress.
    return {
        "kind": "check",
        "operator": operator.to_json(),
        "kernels": [kit.kernel(operator, [Spec.of(array) for array in arrays])],
        "inputs": [kit.array(array) for array in arrays],
        "expected": [kit.array(np.asarray(array)) for array in right_answer(operator, arrays)],
    }


def calls():
    """The host code, on a small problem for each kind of kernel."""
    for check in ("two_streams", "graph", "new_thread", "overhead"):
        for name in ("tiny", "tiny_backward", "nms_100"):
            yield f"{check}-{name}", pack_scene, (check, name, "NCHW", 0)
    yield "training-tiny", pack_training, ()


def pack_training(kit):
    backward = pack_scene(kit, "training", "tiny_backward", "NCHW", 0)
    forward = pack_scene(kit, "training", "tiny", "NCHW", 0)
    return {**backward, "kernels": backward["kernels"] + forward["kernels"]}


def models():
    """Whole detectors, with onnxruntime's detections."""
    for name in small_models.DETECTORS:
        yield f"model-{name}", pack_model, (name,)


def pack_model(kit, name):
    proto, images = small_models.DETECTORS[name](), small_models.picture()
    return {
        "kind": "model",
        "kernels": [kit.model(from_onnx(proto))],
        "inputs": [kit.array(images)],
        "expected": [*map(kit.array, Reference(proto).run({"images": images}))],
    }


def timings(spread):
    """The default tiles first, so that a run that is cut short has measured those."""
    trained = [f"{name}_backward" for name, work in WORKLOADS.items() if work.boxes]
    tuned = [*WORKLOADS, "pyramid", "align_box_backward", "nms_5000"]
    every = dict.fromkeys([*tuned, *trained, "pyramid_backward", *LISTS, *POINTS, *CORNERS])
    for draw in range(1 + spread):
        for name in tuned if draw else every:
            for layout in LAYOUTS[:1] if name in (*LISTS, *POINTS) else LAYOUTS:
                label = f"{name}-{layout}-{f'tiles{draw}' if draw else 'default'}"
                yield label, pack_scene, ("timing", name, layout, draw)


def pack_scene(kit, kind, name, layout, draw):
    operator, inputs = scene(name, layout, kit.rehearses)
    served, given = at_run_time(operator, inputs) if name in LISTS else (operator, inputs)
    specs = [Spec.of(array) for array in given]
    kernel = Kernel.of(served.prim_func(served.generalise(specs)))
    rule = rule_for(kernel, kit.target)
    tiles = rule.default(kernel, kit.target)
    if draw:
        choose = random.Random(f"{name} {layout} {draw}").choice
        space = rule.space(kernel, kit.target)
        tiles = dataclasses.replace(tiles, **{field: choose(space[field]) for field in space})
    return {
        "kind": kind,
        "operator": operator.to_json(),
        "kernels": [kit.kernel(served, specs, tiles if draw else None)],
        "workload": name,
        "layout": layout,
        "tiles": dataclasses.asdict(tiles),
        "default": not draw,
        "inputs": [x._asdict() if isinstance(x, Spec) else kit.array(x) for x in inputs],
    }


def scene(name, layout, small):
    """An operator and its inputs. A Spec stands for random numbers that the worker will draw."""
    if name.endswith("_backward"):
        operator, inputs = scene(name.removesuffix("_backward"), layout, small)
        return gradient_of(operator), [*operator.outputs(*map(Spec.of, inputs)), *inputs]
    if name in LISTS:
        count, classes = LISTS[name]
        count, draw = min(count, 150) if small else count, np.random.default_rng(0)
        # Whole corners and distinct scores leave torchvision's answer no room to differ.
        boxes = random_boxes(count, IMAGE, size=(32, 512))[:, 1:].round()
        inputs = [boxes, draw.permutation(count).astype("float32")]
        inputs += [draw.integers(classes, size=count)] if classes else []
        return OPERATORS["batched_nms" if classes else "nms"](0.7), inputs
    if name in POINTS:
        return point_scene(name, small)
    if name == "pyramid":
        strides, channels = (4, 8, 16, 32), 2 if small else 256
        shapes = [(1, channels, IMAGE[0] // n, IMAGE[1] // n) for n in strides]
        rois = [random_boxes(9 if small else 1000, IMAGE, size=(32, 512))]
        operator = OPERATORS["multiscale_roi_align"](7, [1 / n for n in strides], 2, layout=layout)
    else:
        work = (WORKLOADS | CORNERS)[name]
        operator = OPERATORS[work.operator](**work.settings, layout=layout)
        images, channels, *plane = work.shape
        rois = dataclasses.replace(work, shape=(images, 0, *plane)).arrays()[1:]
        if small:
            channels, rois = 4 * getattr(operator, "channel_groups", 1), [r[:9] for r in rois]
        shapes = [(images, channels, *plane)]
    return operator, [*(Spec(to_layout(shape, layout), "float32") for shape in shapes), *rois]


def point_scene(name, small):
    channels = 4 if small else 256
    if name == "flow_warp":
        data, grid = points.warp_arrays()
        return OPERATORS["grid_sample"](), [
            Spec((1, channels // 4, *data.shape[2:]), "float32"),
            grid,
        ]
    if name == "deform_conv":
        shapes = [
            (1, channels, 50, 84),
            (1, 18, 50, 84),
            (channels, channels, 3, 3),
            (1, 9, 50, 84),
        ]
        operator = OPERATORS["deform_conv2d"](padding=1, has_mask=True)
        return operator, [Spec(shape, "float32") for shape in shapes]
    value, *samples = points.attention_arrays(points.DECODER, 3 if small else 300)
    return OPERATORS["deformable_attention"](), [Spec.of(value), np.array(points.DECODER), *samples]
