"""A photograph in and boxes out, against OpenCV's and Pillow's resizing and plain NumPy."""

import json
import subprocess
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import onnx
import pytest
from graphs import onnxruntimes
from model_files import seed_weights
from onnx import helper, numpy_helper
from PIL import Image
from quantizer import quantized
from relax_models import CUDA, load

import topi_ext
from topi_ext import Detect, cli
from topi_ext.models import families
from topi_ext.models.formats import imported
from topi_ext.testing.emulation.models import emulated_model
from topi_ext.testing.reference.nms import batched_nms

NAMES = {0: "cat", 1: 'a "b" */ ??/', 2: "caf\u00e9"}
YOLO = {"author": "Ultralytics", "task": "detect", "names": repr(NAMES)}
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SIZES = [(75, 100), (131, 47), (48, 64), (1, 1), (2, 900), (19, 23)]


def photograph(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def network(inputs, body, outputs, metadata=(), **constants):
    graph = onnx.parser.parse_graph(f"net ({inputs}) => ({outputs}) {{ {body} }}")
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), n) for n, x in constants.items()
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, dict(metadata))
    return model


def yolo(shape="1,3,48,64", **metadata):
    """A box in each cell of 8 x 8 pixels."""
    body = """a = Conv<strides=[8, 8]>(x, w) b = Sigmoid(a) c = Reshape(b, flat) y = Mul(c, gain)"""
    weights = np.random.default_rng(0).normal(0, 0.2, (7, 3, 8, 8)).astype("float32")
    gain = np.float32([64, 48, 40, 40, 1, 1, 1])[:, None]
    weights -= weights.mean((1, 2, 3), keepdims=True)
    given = {"w": weights, "flat": [1, 7, -1], "gain": gain}
    return network(f"float[{shape}] x", body, "float[1,7,n] y", YOLO | metadata, **given)


def fixed(*outputs, **metadata):
    """It gives these arrays, whatever the image."""
    kinds = (f"{x.dtype.name.replace('32', '')}{list(x.shape)} y{n}" for n, x in enumerate(outputs))
    body = " ".join(f"y{n} = Identity(c{n})" for n in range(len(outputs)))
    given = {f"c{n}": x for n, x in enumerate(outputs)}
    return network("float[1,3,40,80] x", body, ", ".join(kinds), metadata, **given)


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def found(model, image):
    return model.run(None, {"image": image})


def input_of(shape, family, **settings):
    """A function that gives the network's own input, which leaves the detector as scores."""
    body = """a = Reshape(x, flat) y1 = Mul(a, tiny) y2 = Add(y1, one) n = Shape(a) m = Squeeze(n)
        y3 = Range(zero, m, step) s = Concat<axis=0>(n, four) y0 = ConstantOfShape(s)"""
    numbers = {"zero": 0, "step": 1, "four": [4], "tiny": np.float32(0.1), "one": np.float32(0.5)}
    outputs = "float[k,4] y0, float[k] y2, int64[k] y3"
    metadata = settings.pop("metadata", ())
    proto = network(f"float[{shape}] x", body, outputs, metadata, flat=[-1], **numbers)
    own = families.FAMILIES
    reading = own[family]._replace(read=own["torchvision"].read, max_detections=None, iou=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(own, family, reading._replace(sides=reading.sides and (24, 40)))
        model = topi_ext.compile_model(proto, detect=Detect(0, family=family, **settings))

    def run(image):
        _, scores, places = found(model, image)
        return (scores[np.argsort(places)] - 0.5) * 10

    return run


def letterboxed(image, room, stride=None):
    gain = min(a / b for a, b in zip(room, image.shape, strict=False))
    inner = np.array([max(round(n * gain), 1) for n in image.shape[:2]])
    padding = (room - inner) % stride if stride else room - inner
    widths = [(n // 2, n - n // 2) for n in padding]
    padded = np.pad(cv2.resize(image, inner[::-1]), [*widths, (0, 0)], constant_values=114)
    return padded, inner, padding // 2


def assert_pixels(actual, image, scale, mean=0):
    """Within one level of 255, by which the libraries' fixed-point arithmetic differs."""
    levels = np.moveaxis(actual.reshape(3, *image.shape[:2]), 0, -1) / scale + mean
    assert np.abs(levels - image).max() < 1.01


@pytest.mark.parametrize("stride", [None, 8])
def test_a_letterbox_is_opencvs(stride):
    metadata = {"imgsz": "[24, 32]", "stride": "8"}
    run = input_of("b,3,h,w" if stride else "1,3,24,32", "ultralytics", metadata=metadata)
    for size in [*SIZES, (5, 64), (7, 64)]:
        image = photograph(*size)
        assert_pixels(run(image), letterboxed(image, (24, 32), stride)[0], 1 / 255)


def test_detr_is_resized_as_pillow_does_it():
    run = input_of("1,3,h,w", "detr", channels="bgr")
    for size, resized in zip(
        SIZES, [(24, 32), (40, 14), (24, 32), (24, 24), (1, 40), (24, 29)], strict=True
    ):
        image = Image.fromarray(photograph(*size))
        expected = np.asarray(image.resize(resized[::-1], Image.BILINEAR))[..., ::-1]
        assert_pixels(run(np.asarray(image)), expected, 1 / 255 / DEVIATION, 255 * MEAN)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    onnx.save(yolo(), folder / "yolo.onnx")
    options = ["--detect", "--score", "0.7", "--iou", "0.4", "--abi", "c", "--check"]
    assert (
        cli.main(["compile", f"{folder}/yolo.onnx", *options, "-o", f"{folder}/detector.so"]) == 0
    )
    return folder


#: Of blocks, which every way of resizing leaves the same.
BLOCKS = photograph(30, 64).repeat(2, 0).repeat(2, 1)


def assert_yolos_boxes(actual, proto, dtype="float32"):
    """`actual` is for BLOCKS, with a score of 0.7 and an IoU of 0.4."""
    padded, _, (top, left) = letterboxed(BLOCKS, (48, 64))
    given = {"x": (np.float32(padded.transpose(2, 0, 1)[None]) / 255).astype(dtype)}
    rows = onnxruntimes(proto, given)[0][0].T
    boxes, scores, labels = corners(rows[:, :4]), rows[:, 4:].max(1), rows[:, 4:].argmax(1)
    kept, count = batched_nms(boxes, scores, labels, 0.4, score_threshold=0.7)
    assert 2 < count < (scores > 0.7).sum()
    boxes = ((boxes - [left, top] * 2) * 2).clip(0, [128, 60] * 2)
    for ours, theirs in zip(actual, (boxes, scores, labels), strict=True):
        np.testing.assert_allclose(ours, theirs[kept[:count]], atol=1e-3)


def test_boxes_come_in_the_photographs_pixels(folder):
    model = topi_ext.load_model(folder / "detector.so")
    assert_yolos_boxes(found(model, BLOCKS), yolo())
    assert [x.shape for x in found(model, np.full((1, 1, 3), 9, np.uint8))] == [(0, 4), (0,), (0,)]
    with pytest.raises(ValueError, match="is empty"):
        found(model, BLOCKS[:0])


def test_a_network_that_takes_float16():
    graph = (proto := yolo()).graph
    graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    graph.node[0].input[0] = "wide"
    graph.node.insert(0, onnx.parser.parse_node("wide = Cast<to=1>(x)"))
    model = topi_ext.compile_model(proto, detect=Detect(0.7, 0.4))
    assert_yolos_boxes(found(model, BLOCKS), proto, "float16")


def test_a_network_in_int8():
    sample = {"x": np.float32(photograph(48, 64).transpose(2, 0, 1)[None]) / 255}
    proto = quantized(yolo(), "qdq", [sample], op_types_to_quantize=["Conv"])
    assert_yolos_boxes(found(topi_ext.compile_model(proto, detect=Detect(0.7, 0.4)), BLOCKS), proto)


@pytest.mark.toolkit
def test_the_steps_run_on_an_emulated_gpu():
    mod = imported(yolo(), None, None, detect=Detect(0.7, 0.4)).mod
    assert_yolos_boxes(load(emulated_model(mod, CUDA))(BLOCKS), yolo())


def test_darknet_finds_what_opencv_does(tmp_path):
    head = "[yolo]\nmask=0,1\nanchors=9,12,20,14\nclasses=3\nnum=2"
    layer = "[convolutional]\nfilters=16\nsize=8\nstride=8\nactivation=linear"
    (path := tmp_path / "net.cfg").write_text(
        f"[net]\nwidth=64\nheight=64\nchannels=3\n{layer}\n{head}"
    )
    image = photograph(64, 64).repeat(8, 0).repeat(16, 1)
    model = topi_ext.compile_model(seed_weights(path), detect=Detect(score=0.21))
    engine = cv2.dnn.DetectionModel(str(path), str(path.with_suffix(".weights")))
    engine.setInputParams(1 / 255, (64, 64))
    labels, scores, _ = engine.detect(image, 0.21, 0.45)
    _, our_scores, our_labels = found(model, image)
    pairs = [
        {*zip(a.tolist(), b.round(3).tolist(), strict=True)}
        for a, b in ((labels, scores), (our_labels, our_scores))
    ]
    # OpenCV cuts its boxes to whole pixels of the image before NMS.
    assert len(pairs[0] & pairs[1]) > 0.9 * max(map(len, pairs)) > 9


BOXES = np.float32([[0.5, 0.5, 0.2, 0.4], [0.1, 0.2, 0.4, 0.2], [0.5, 0.5, 0.2, 0.4]])
LOGITS = np.full((3, 92), -20, "float32")
LOGITS[[0, 0, 1, 1, 2], [5, 91, 7, 91, 91]] = 1, 0, 2, 0, 3
RELATIVE = corners(BOXES) * [200, 50, 200, 50]
SIX = np.float32([[[8, 10, 16, 20, 0.4, 2], [4, 0, 90, 30, 0.6, 1], [0, 0, 0, 0, 0, 0]]])
#: Its boxes are BOXES only if the mask has 40 x 80 ones.
MASKED = network(
    "float[1,3,40,80] x, int64[1,h,w] pixel_mask",
    """a = Cast<to=1>(pixel_mask) b = ReduceSum(a) c = Div(b, area)
    y0 = Identity(logits) y1 = Mul(boxes, c)""",
    "float[1,3,92] y0, float[1,3,4] y1",
    area=np.float32(40 * 80),
    logits=LOGITS[None],
    boxes=BOXES[None],
)


def rt_detr(top_ks, *columns):
    """Ultralytics' is known by its sampling, and its two forms by their count of TopK."""
    proto = fixed(np.column_stack([BOXES, *np.float32(columns)])[None], **YOLO)
    nodes = ["unused = GridSample(x, grid)", *(f"v{n}, i{n} = TopK(x, k)" for n in range(top_ks))]
    proto.graph.node.extend(map(onnx.parser.parse_node, nodes))
    constants = {"grid": np.zeros((1, 1, 1, 2), "f"), "k": np.int64([1])}
    proto.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    return proto


#: A centre, sides, an objectness and two classes. NMS drops the second, and the last is too weak.
OBJECTS = np.hstack(
    [
        [[20, 20, 8, 4]] * 3 + [[60, 20, 8, 4]],
        [[0.9, 0, 0.5], [0.8, 0, 0.5], [0.5, 1, 0], [0.4, 0.6, 0]],
    ],
    dtype="float32",
)[None]
V5 = {"stride": "32", "names": "['a', 'b']"}
#: A model, its settings, and the boxes, scores and labels for an image of 50 x 200.
FAMILIES = {
    "detr": (fixed(LOGITS[None], BOXES[None]), {}, (RELATIVE[[1, 0]], [0.8808, 0.7311], [7, 5])),
    "mask": (MASKED, {}, (RELATIVE[[1, 0]], [0.8808, 0.7311], [7, 5])),
    "rt-detr": (rt_detr(2, [0.3, 0.9, 0.2], [1, 2, 0]), {}, (RELATIVE[[1, 0]], [0.9, 0.3], [2, 1])),
    "raw rt-detr of two classes": (
        rt_detr(1, [0.3, 0.1, 0.2], [0, 0.9, 0]),
        {},
        (RELATIVE[[1, 0]], [0.9, 0.3], [1, 0]),
    ),
    "sigmoid": (
        fixed(BOXES[None], LOGITS[None]),
        {"family": "rt_detr", "max_detections": 2},
        (RELATIVE[[2, 1]], [0.9526, 0.8808], [91, 7]),
    ),
    "nms": (fixed(SIX, **YOLO), {}, ([[10, 0, 200, 50], [20, 0, 40, 25]], [0.6, 0.4], [1, 2])),
    "yolov5": (fixed(OBJECTS, **V5), {}, ([[40, 20, 60, 30]] * 2, [0.5, 0.45], [0, 1])),
    "torchvision": (
        fixed(SIX[0, :, :4], np.int64([3, 4, 5]), SIX[0, :, 4]),
        {"score": 0.5},
        ([[10, 0, 200, 50]], [0.6], [4]),
    ),
}


@pytest.mark.parametrize(("proto", "settings", "expected"), FAMILIES.values(), ids=FAMILIES)
def test_each_familys_outputs(proto, settings, expected):
    model = topi_ext.compile_model(proto, detect=Detect(**settings))
    for ours, theirs in zip(found(model, photograph(50, 200)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    ("proto", "settings", "message"),
    [
        (yolo(task="segment"), {}, "gives masks"),
        (fixed(OBJECTS, np.zeros((1, 2, 4, 4), "f"), **V5), {}, "gives masks"),
        (fixed(OBJECTS, np.zeros((1, 2, 4, 4), "f")), {"family": "yolov5"}, "gives masks"),
        (yolo(task="pose"), {}, "gives keypoints"),
        (yolo(task="pose"), {"family": "ultralytics"}, "gives keypoints"),
        (yolo(names="{'a': 0}"), {}, "the labels as its keys"),
        (fixed(np.zeros((1, 6, 9), "f"), model_type="YOLO", labels="a"), {}, "rotated boxes"),
        (yolo(author=""), {}, "set family to one of"),
        (fixed(LOGITS[None, :, :80], BOXES[None]), {}, "set family to 'detr'"),
        (yolo("1,3,h,w"), {}, "at which size"),
        (yolo("2,3,48,64"), {}, r"shape \(1, 3, height, width\)"),
        (yolo(names="{0: 'a"), {}, "'names' in the model's metadata"),
        (yolo(), {"family": "detr"}, "this family has 2 outputs"),
        (yolo(), {"family": "ssd"}, "family must be one of"),
        (yolo(), {"score": 25}, "score must be a number from 0 to 1"),
        (yolo(), {"mean": (1, 2)}, "mean must be one number or three"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_unknown_is_refused(proto, settings, message):
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(proto, detect=Detect(**settings))


def test_names_keep_their_labels():
    assert families.names_of({"names": "{3: 'dog', '1': 'cat'}"}) == ["0", "cat", "2", "dog"]


def test_the_command_reads_photographs_as_people_have_them(folder, tmp_path, capsys):
    grey, photos = photograph(48, 64)[..., 0], tmp_path / "photos"
    photos.mkdir()
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    image.save(photos / "7.png")
    image.convert("RGBA").save(photos / "alpha.png")
    image.convert("RGB").convert("CMYK").save(photos / "cmyk.tiff")
    image.rotate(90, expand=True).save(photos / "turned.png", exif=turned)
    Image.fromarray(grey * np.uint16(257)).save(photos / "deep.png")
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    library, results = str(folder / "detector.so"), tmp_path / "found.json"
    assert (
        cli.main(
            ["detect", library, str(photos), "-o", f"{tmp_path}/drawn", "--json", str(results)]
        )
        == 1
    )
    printed, records = capsys.readouterr(), json.loads(results.read_text())
    assert "broken.jpg" in printed.err
    assert all(x["category_name"] == NAMES[x["category_id"]] in printed.out for x in records)
    by_image = [
        [x["bbox"] for x in records if x["image_id"] == n]
        for n in (7, "alpha", "cmyk", "turned", "deep")
    ]
    assert by_image[0] and by_image == by_image[:1] * 5
    drawn = np.asarray(Image.open(tmp_path / "drawn/turned.png"))
    assert drawn.shape == (48, 64, 3) and (drawn[..., 0] != drawn[..., 1]).any()
    for words, message in [
        (["-o", str(photos)], "would overwrite"),
        (["--json", str(photos / "7.png")], "a .json file"),
        (["--score", "0"], "compiled in"),
    ]:
        assert cli.main(["detect", library, str(photos), *words]) == 1
        assert message in capsys.readouterr().err


def test_the_command_draws_what_pillow_cannot_write_and_refuses_an_unknown_range(
    folder, tmp_path, capsys
):
    image, command = Image.fromarray(photograph(48, 64)), ["detect", f"{folder}/detector.so"]
    image.save(tmp_path / "a.psd", "PNG")
    image.save(tmp_path / "no photograph.pdf")
    for given in (tmp_path / "a.psd", tmp_path):
        assert cli.main([*command, str(given), "-o", f"{tmp_path}/drawn/"]) == 0
        assert [x.name for x in (tmp_path / "drawn").iterdir()] == ["a.psd.png"]
    for mode in "IF":
        image.convert(mode).save(tmp_path / "wide.tiff")
        assert cli.main([*command, f"{tmp_path}/wide.tiff"]) == 1
        assert "its white is unknown" in capsys.readouterr().err


def test_a_command_that_is_stopped_at_once_keeps_earlier_results(folder, tmp_path):
    (results := tmp_path / "found.json").write_text("[1]")
    stop = mock.patch("topi_ext.cli.detect.open_photograph", side_effect=KeyboardInterrupt)
    with stop as opened:
        assert cli.main(["detect", f"{folder}/detector.so", "a.jpg", "--json", str(results)])
    assert opened.called and results.read_text() == "[1]"


def test_the_c_example_prints_named_boxes(folder):
    source = Path(__file__).parents[2] / "examples/photograph.c"
    Image.fromarray(image := photograph(48, 64)).save(folder / "image.ppm")
    build = ["cc", "-std=c99", "-Wall", "-Werror", "-I.", source, "./detector.so", "-o", "program"]
    subprocess.run(build, cwd=folder, check=True)
    lines = subprocess.check_output(["./program", "image.ppm"], cwd=folder, encoding="utf-8")
    boxes, _, labels = found(topi_ext.load_model(folder / "detector.so"), image)
    assert {*labels} == {*NAMES} and len(source.read_text().splitlines()) < 50
    for line, box, label in zip(lines.splitlines(), boxes, labels, strict=True):
        assert NAMES[label] in line
        np.testing.assert_allclose(np.float32(line.split()[-4:]), box, atol=0.501)
