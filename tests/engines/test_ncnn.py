"""ncnn files, against ncnn."""

import collections

import numpy as np
import pytest
from model_files import check, seed_weights

import topi_ext
from topi_ext.models.reference import judge_of

IMAGE = "Input: > x 0=14 1=11 2=8"


def written(folder, layers, **seeding):
    """Each layer is `Type: inputs > outputs settings`. A blob with several readers gets a Split."""
    parsed = []
    for layer in layers:
        kind, rest = layer.split(":", 1)
        inputs, words = (part.split() for part in rest.split(">"))
        parsed.append((kind, inputs, *([x for x in words if ("=" in x) == n] for n in (0, 1))))
    readers, lines = collections.Counter(x for layer in parsed for x in layer[1]), []
    copies = {x: [f"{x}_{k}" for k in range(n)] for x, n in readers.items() if n > 1}
    for kind, inputs, outputs, settings in parsed:
        own = [copies[x].pop() if x in copies else x for x in inputs]
        lines.append([kind, len(inputs), len(outputs), *own, *outputs, *settings])
        lines += [["Split", 1, readers[x], x, *copies[x]] for x in outputs if x in copies]
    text = [" ".join(map(str, [x[0], f"layer{n}", *x[1:]])) for n, x in enumerate(lines)]
    header = ["7767517", f"{len(lines)} {sum(x[2] for x in lines)}"]
    (path := folder / "net.param").write_text("\r\n".join(header + text))
    return seed_weights(path, **seeding)


def each(kind, *settings, inputs="x"):
    return [
        f"{kind}: {inputs} > {kind}{len(inputs)}_{inputs[0]}{n} {x}" for n, x in enumerate(settings)
    ]


PRODUCTS = [
    *each(
        "Convolution",
        "0=5 1=3 11=2 2=2 12=1 3=2 13=1 4=1 14=0 15=2 16=1 5=1 6=240 9=2 -23310=1,0.1",
        "0=4 1=3 3=2 4=-233 6=288 9=3 10=0.0,0.5",
        "0=4 1=3 3=2 4=-234 6=288 9=6 -23310=2,0.2,0.5",
        "0=4 1=3 4=1 18=0.5 6=288 9=5",
    ),
    *each("ConvolutionDepthWise", "0=8 1=3 4=1 5=1 6=72 7=8 9=1", "0=4 1=1 6=16 7=2 9=4"),
    *each(
        "Deconvolution", "0=3 1=3 3=2 4=1 18=1 5=1 6=216", "0=3 1=4 3=2 4=-233 20=28 21=22 6=384"
    ),
    *each("DeconvolutionDepthWise", "0=8 1=2 3=2 6=32 7=8", "0=4 1=3 6=144 7=2 9=1"),
    *each("InnerProduct", "0=6 1=1 2=7392 9=1"),
]
ELEMENTWISE = [
    *(each(kind, "")[0] for kind in ("Sigmoid", "TanH", "Swish", "Mish", "HardSigmoid", "ELU")),
    *(each(kind, "0=8")[0] for kind in ("Bias", "PReLU")),
    *each("BatchNorm", "0=8 1=0.001"),
    *each("Scale", "0=8 1=1"),
    *each("ReLU", "", "0=0.1"),
    *each("HardSwish", "0=1.666667e-01"),
    *each("Clip", "0=0.2 1=0.6"),
    *each("Dropout", "0=0.5"),
    *each("GELU", "0=1"),
    *each("UnaryOp", "0=1", "0=4", "0=5", "0=7"),
    *each("BinaryOp", *(f"0={n} 1=1 2=0.75" for n in range(10)), "0=0 1=1 2=2"),
    *each("Eltwise", "0=0", "0=1 -23301=2,0.5,-2.0", "0=2", inputs="x x"),
    *each("Softmax", "", "0=2 1=1"),
    *each("LRN", "0=0 1=3 2=0.5", "0=1 1=3 2=0.5"),
    *each("Reduction", "0=3 1=0 -23303=2,1,2 4=1 5=1", "0=4 1=0 -23303=1,0 5=1"),
    *("Pooling: x > means 0=1 4=1", "MemoryData: > row 0=14", "MemoryData: > plane 0=11 1=8"),
    *(each("BinaryOp", "0=1", inputs=f"{x} x")[0] for x in ("means", "row", "plane")),
]
MOVES = [
    *each("Permute", *(f"0={n}" for n in range(1, 6))),
    *each("Reshape", "0=-1", "0=0 1=-1", "0=7 1=2 11=-1 2=4", '6="*(0w,2),//(0c,2),-1"'),
    *each("Crop", "0=1 1=2 2=3 3=5 4=-233 5=2 7=1", "-23309=2,1,-5 -23310=2,-233,-1 -23311=2,0,2"),
    *each("Padding", "0=1 1=2 2=3 3=0 5=0.5", "0=1 1=2 2=3 3=1 4=1", "0=1 2=2 4=2"),
    *each("ShuffleChannel", "0=2", "0=2 1=1"),
    *each(
        "Pooling", "1=3 2=2", "0=1 1=3 2=2 3=1", "0=1 1=2 11=3 2=2 3=1 5=1 6=1", "0=1 1=3 2=2 5=2"
    ),
    *each(
        "Interp",
        "0=1 1=2.0 2=2.0",
        "0=1 1=3.0 2=1.7",
        "0=1 3=33 4=9",
        "0=2 1=2.0 2=1.5",
        "0=2 3=7 4=20 6=1",
        "0=3 1=2.0 2=2.0",
    ),
    *each("PixelShuffle", "0=2", "0=2 1=1"),
    *each("Concat", "0=-1", "0=0", inputs="x x"),
    *each("MatMul", "0=1", inputs="x x"),
    *("Slice: x > a b c -23300=3,2,-233,-233 1=1", "Slice: x > d e -23302=1,-3"),
    *("Crop: x > even 3=-233 4=10 5=-233", "Flatten: x > flat", "Crop: x a > like 0=0 1=1 2=0"),
    *each("Reorg", "0=2", "0=2 1=1", inputs="even"),
]
SSD = [
    *(IMAGE, "Pooling: x > map 1=2 2=2"),
    "PriorBox: map x > priors -23300=1,4.0 -23301=1,7.0 -23302=1,2.0 9=-233 10=-233 13=0.5",
    *("Convolution: map > a 0=16 1=1 6=128", "Permute: a > b 0=3", "Flatten: b > deltas"),
    *("Convolution: map > c 0=12 1=1 6=96", "Permute: c > d 0=3", "Reshape: d > e 0=3 1=-1"),
    *("Softmax: e > f 0=1 1=1", "Flatten: f > scores"),
    "DetectionOutput: deltas scores priors > found 0=3 1=0.45 2=60 3=25 4=0.3",
]
YOLO = [
    *(IMAGE, "Convolution: x > a 0=14 1=1 5=1 6=112", "Convolution: x > b 0=14 1=3 3=2 6=1008"),
    "Yolov3DetectionOutput: b a > v3 0=2 1=2 2=0.3 -23304=8,9.0,12.0,20.0,9.0,30.0,30.0,40.0,20.0 "
    "-23305=4,1073741824,1077936128,0.0,1.0 -23306=2,16.8,8.0",
    "YoloDetectionOutput: a > v2 0=2 1=2 2=0.4 -23304=4,1.5,2.0,3.0,2.5",
]
TWO_STAGE = [
    *(IMAGE, "Input: > im_info 0=3", "Convolution: x > scores 0=18 1=1 6=144 9=4"),
    *("Convolution: x > deltas 0=36 1=1 6=288", "Proposal: scores deltas im_info > rois 3=12 5=40"),
    *("ROIPooling: x rois > a 0=2 1=4 2=0.0625", "InnerProduct: a > b 0=5 2=320"),
    "PSROIPooling: x rois > c 0=2 1=2 3=2",
    *each("ROIAlign", "0=2 1=3 2=0.05 3=2 4=1 5=1", "0=2 1=3 2=0.05 3=2", inputs="x rois"),
]


@pytest.mark.parametrize("stored", ["float32", "float16", "table"])
def test_products(tmp_path, stored):
    layers = PRODUCTS if stored == "float32" else ["Convolution: x > y 0=5 1=1 6=5"]
    check(
        written(
            tmp_path,
            [IMAGE if stored == "float32" else "Input: > x 0=3 1=4 2=1", *layers],
            stored=stored,
        )
    )


@pytest.mark.parametrize("layers", [ELEMENTWISE, MOVES], ids=["elementwise", "moves"])
def test_layers_without_products(tmp_path, layers):
    check(
        written(tmp_path, [IMAGE, *layers]), {"x": [1 if layers is ELEMENTWISE else 2, 8, 11, 14]}
    )


@pytest.mark.parametrize("stored", ["int8", "float32"])
def test_int8_layers_give_ncnns_integers(tmp_path, stored):
    layers = [
        *(IMAGE, "Convolution: x > a 0=12 1=3 4=1 5=1 6=864 8=102 9=1"),
        # With a multiple of 8 channels ncnn would rescale by an approximate reciprocal.
        "ConvolutionDepthWise: a > b 0=12 1=3 3=2 5=1 6=108 7=12 8=1",
        "InnerProduct: b > y 0=5 1=1 2=1800 8=2",
    ]
    path = written(tmp_path, layers, stored=stored)
    feeds = {"x": np.random.default_rng(0).normal(0, 2, (1, 8, 11, 14)).astype("float32")}
    model = check(path, None, feeds)
    np.testing.assert_allclose(model.run(None, feeds), judge_of(path).run(feeds), 1e-4, 1e-4)


@pytest.mark.parametrize("layers", [SSD, YOLO], ids=["ssd", "yolo"])
def test_one_stage_heads(tmp_path, layers):
    check(written(tmp_path, layers))


def test_each_proposal_becomes_an_entry_of_the_batch(tmp_path):
    feeds = {"im_info": np.float32([[176, 224, 1.5]])}
    model = check(written(tmp_path, TWO_STAGE, gain=0.5), None, feeds)
    assert [port.name for port in model.get_outputs()][:3] == ["rois", "b", "c"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Softmax", "YoloV5Focus", r"YoloV5Focus: layers of this type are not supported \(layer"),
        ("0=14 1=11 2=8", "", "does not state the shape of 'x'"),
        ("0=12 1=1 6=96", "0=12 1=1 6=192", "Convolution 'layer.*cut short"),
        ("0=12 1=1 6=96", "0=12 1=1 6=97", "97 weights do not make 12 filters"),
        ("0=1 1=1", "0=1", "ncnn refuses it too"),
        ("-23300=1,4.0", "-23300=2,4.0", "a damaged layer"),
        ("7767517", "7767", "must start with the line 7767517"),
        ("e f", "g f", "no layer before it gives the blob 'g'"),
    ],
)
def test_a_wrong_layer_is_named(tmp_path, old, new, message):
    path = written(tmp_path, SSD)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(path)


def test_weights_that_are_left_over_name_the_last_layer(tmp_path):
    weights = written(tmp_path, SSD).with_suffix(".bin")
    weights.write_bytes(weights.read_bytes() + bytes(4))
    with pytest.raises(ValueError, match=r"4 bytes after the weights of Convolution 'layer\d+'"):
        topi_ext.compile_model(tmp_path / "net.param")
    with pytest.raises(ValueError, match=r"holds only weights: give the .param or .xml file"):
        topi_ext.compile_model(weights)
