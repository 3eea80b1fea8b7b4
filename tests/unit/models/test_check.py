"""`--check`: right outputs pass, and outputs that are spoiled in many ways do not."""

import numpy as np
import onnx
import pytest
from graphs import model
from PIL import Image

from topi_ext.cli import main
from topi_ext.library.signature import Port
from topi_ext.models import samples
from topi_ext.models.reference import Reference

RANDOM = np.random.default_rng(0)


def changed(array, index, change):
    array = array.copy()
    array[index] = change(array[index])
    return array


#: Boxes in pixels over the faint scores of an image with nothing in it.
HEAD = np.concatenate(
    [RANDOM.uniform(0, 640, (1, 4, 8400)), RANDOM.random((1, 80, 8400)) ** 9 / 100], 1
).astype("f")
SPOILED_HEADS = {
    "scores zeroed": lambda y: changed(y, np.s_[:, 4:], lambda x: 0),
    "classes reversed": lambda y: changed(y, np.s_[:, 4:], lambda x: x[:, ::-1]),
    "one class lost": lambda y: changed(y, np.s_[:, 50], lambda x: 0),
    "scores 2% high": lambda y: changed(y, np.s_[:, 4:], lambda x: x * 1.02),
    "x and y swapped": lambda y: y[:, [1, 0, *range(2, 84)]],
    "half a pixel off": lambda y: changed(y, np.s_[:, 0], lambda x: x + 0.5),
    "anchors rolled": lambda y: np.roll(y, 1, 2),
    "one value": lambda y: changed(y, (0, 9, 77), lambda x: x + 0.01),
    "one NaN": lambda y: changed(y, (0, 2, 5), lambda x: np.nan),
    "transposed": lambda y: y.transpose(0, 2, 1),
    "one anchor short": lambda y: y[..., 1:],
    "float64": lambda y: y.astype(float),
}


@pytest.fixture(scope="module")
def head():
    return Reference(model("float[1,84,8400] x", "y = Identity(x)"))


@pytest.mark.parametrize("how", SPOILED_HEADS)
def test_a_spoiled_head_fails(head, how):
    assert head.disagreement({"x": HEAD}, [SPOILED_HEADS[how](HEAD)])


def test_a_head_passes_within_rounding(head):
    noise = RANDOM.uniform(-1, 1, HEAD.shape).astype("f")
    assert head.disagreement({"x": HEAD}, [HEAD * (1 + 1e-4 * noise)]) is None
    faint = changed(HEAD, np.s_[:, 4:], lambda x: x * 1e-6)
    assert head.disagreement({"x": faint}, [faint + 2e-7 * noise]) is None


def test_the_tolerance_follows_the_models_dtype():
    half = Reference(model("float[1,84,8400] x", "h = Cast<to=10>(x) y = Cast<to=1>(h)"))
    assert half.disagreement({"x": HEAD}, [HEAD * np.float32(1.002)]) is None
    assert half.disagreement({"x": HEAD}, [SPOILED_HEADS["classes reversed"](HEAD)])


@pytest.fixture(scope="module", params=["three outputs", "one batched output"])
def detector(request):
    """A reference, and a function from boxes and scores to its feeds."""
    body = """kept = NonMaxSuppression(boxes, scores, most, half, half)
        i = Gather<axis=1>(kept, two) b = Gather<axis=1>(boxes, i)
        s = Gather<axis=2>(scores, i) l = Mod(i, two)"""
    if request.param == "three outputs":
        body, outputs = body + " B = Squeeze(b, zero) S = Reshape(s, last)", "B, S, l"
    else:
        body += """ c = Transpose<perm=[0,2,1]>(s) f = Cast<to=1>(l) g = Unsqueeze(f, ends)
            y = Concat<axis=2>(b, c, g)"""
        outputs = "y"
    constants = {
        "most": [99],
        "half": np.float32([0.5]),
        "two": 2,
        "zero": [0],
        "last": [-1],
        "ends": [0, 2],
    }
    reference = Reference(
        model("float[1,n,4] boxes, float[1,1,n] scores", body, outputs, **constants)
    )
    return reference, lambda boxes, scores: {
        "boxes": np.float32([boxes]),
        "scores": np.float32([[scores]]),
    }


APART = [[n * 100, 0, n * 100 + 60, 90] for n in range(4)]
#: Its overlap with the first box is 0.5, to within rounding.
HALF_OVER = [0, 0, 60, 45.001]
#: The true boxes and scores, and those from which the outputs that are judged come.
AT_A_THRESHOLD = {
    "a score is lost": ((APART, [0.9, 0.8, 0.50001, 0.1]), (APART, [0.9, 0.8, 0.49999, 0.1])),
    "a score is gained": ((APART, [0.9, 0.8, 0.49999, 0.1]), (APART, [0.9, 0.8, 0.50001, 0.1])),
    "the only one is lost": ((APART, [0.50001, 0, 0, 0]), (APART, [0.49999, 0, 0, 0])),
    "a tie swaps": ((APART, [0.9, 0.80001, 0.8, 0.1]), (APART, [0.9, 0.8, 0.80001, 0.1])),
    "an overlap": (
        ([APART[0], HALF_OVER], [0.9, 0.8]),
        ([APART[0], [0, 0, 60, 44.999]], [0.9, 0.8]),
    ),
}
TRUE = APART, [0.9, 0.8, 0.7, 0.1]
NOT_AT_A_THRESHOLD = {
    "one of two is lost": ((APART, [0.9, 0.8, 0, 0]), (APART, [0.9, 0, 0, 0])),
    "the last is lost": (TRUE, (APART, [0.9, 0.8, 0, 0])),
    "all are lost": (TRUE, (APART, [0, 0, 0, 0])),
    "one is gained": (TRUE, (APART, [0.9, 0.8, 0.7, 0.6])),
    "one is found in nothing": ((APART, [0, 0, 0, 0]), (APART, [0.50001, 0, 0, 0])),
    "a score is off": (TRUE, (APART, [0.9, 0.8, 0.695, 0.1])),
    "boxes are a pixel off": (TRUE, (np.add(APART, 1), TRUE[1])),
    "labels are off": (TRUE, ([APART[3], *APART[:3]], [0.1, 0.9, 0.8, 0.7])),
    "the wrong one is excused": ((APART, [0.9, 0.8, 0.50001, 0]), (APART, [0.9, 0, 0.50001, 0])),
}


@pytest.mark.parametrize("how", [*AT_A_THRESHOLD, *NOT_AT_A_THRESHOLD])
def test_a_detection_may_differ_only_at_a_threshold(detector, how):
    reference, feeds = detector
    true, other = {**AT_A_THRESHOLD, **NOT_AT_A_THRESHOLD}[how]
    fault = reference.disagreement(feeds(*true), reference.run(feeds(*other)))
    assert (fault is None) == (how in AT_A_THRESHOLD), fault


@pytest.mark.parametrize("order", [[2, 1, 0], [0, 0, 1, 2], [0, 1, 1]], ids=str)
def test_rows_may_not_move_or_repeat(detector, order):
    reference, feeds = detector
    right = reference.run(feeds(*TRUE))
    assert reference.disagreement(feeds(*TRUE), right) is None
    assert reference.disagreement(feeds(*TRUE), [x.take(order, x.ndim // 3) for x in right])


def test_a_label_map_may_differ_only_at_a_tie():
    reference = Reference(model("float[2,3] x", "y = ArgMax<keepdims=0>(x)"))
    feeds = {"x": np.float32([[1, 1, 5], [1.000001, 2, 1]])}
    assert reference.disagreement(feeds, [np.int64([0, 1, 0])]) is None
    assert reference.disagreement(feeds, [np.int64([1, 0, 0])])


def test_made_up_inputs_suit_their_dtypes():
    ports = [
        Port("image", ["n", "h", "w", 3], "uint8"),
        Port("sizes", ["n", 2], "int64"),
        Port("pixel_mask", ["n", "h", "w"], "int64"),
        Port("keep", [30], "bool"),
        Port("half", [1, "c", 8, 8], "float16"),
    ]
    feeds = next(samples.completed(ports, {}))
    assert [feeds[port.name].dtype.name for port in ports] == [port.dtype for port in ports]
    assert feeds["image"].shape == (1, 320, 320, 3) and np.ptp(feeds["image"]) > 200
    assert feeds["sizes"].tolist() == [[320, 320]] and feeds["pixel_mask"].all()
    assert 0 < feeds["keep"].mean() < 1 and feeds["half"].shape[1] == 3


def checked(folder, proto, *options):
    onnx.save(proto, folder / "m.onnx")
    return main(
        [
            "compile",
            str(folder / "m.onnx"),
            "-o",
            str(folder / "m.so"),
            "--check",
            *map(str, options),
        ]
    )


@pytest.mark.parametrize(
    ("inputs", "body", "options", "shape"),
    [
        ("float[1,3,8,8] x", "y = Relu(x)", ["--shape", "x=1,3,64,64"], (1, 3, 64, 64)),
        ("float[1,3,8,8] x, int64[4] s", "y = Resize(x, , , s)", [], (1, 3, 8, 8)),
        ("float[1,3,8,6] x, int64[2] s", "y = ConstantOfShape(s)", [], (8, 6)),
        ("float[5,7] x, int64[1] i", "y = Gather(x, i)", [], (1, 7)),
    ],
)
def test_the_command_finds_inputs_that_the_model_takes(
    inputs, body, options, shape, tmp_path, capsys
):
    assert checked(tmp_path, model(inputs, body), *options) == 0
    assert f"agrees with onnxruntime: y {shape}" in capsys.readouterr().out


def test_a_folder_without_inputs_is_refused_before_the_model_is_compiled(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    uncompilable = model("float[2,2] x", "y = Det(x)")
    assert checked(tmp_path, uncompilable, "--inputs", tmp_path / "empty") == 1
    assert "holds no photograph" in capsys.readouterr().err


def test_the_command_takes_arrays_and_photographs(tmp_path, capsys):
    proto, folder = model("float[1,3,8,12] x", "y = Relu(x)"), tmp_path / "photos"
    folder.mkdir()
    (folder / "notes.txt").write_text("not a photograph")
    Image.new("RGB", (40, 30), (255, 0, 51)).save(folder / "a.png")
    Image.new("CMYK", (5, 9)).save(folder / "b.JPG")
    Image.new("I;16", (7, 7), 0x3300).save(folder / "c.tif")
    np.savez(tmp_path / "feeds.npz", x=np.ones((1, 3, 8, 12), "f"))
    assert checked(tmp_path, proto, "--inputs", folder, tmp_path / "feeds.npz") == 0
    assert "on 4 inputs" in capsys.readouterr().out
    found = samples.given_samples(
        [Port("x", [1, 3, 8, 12], "float32")], samples.sample_files(folder)
    )
    colours = [feeds["x"][0, :, 0, 0] for _, feeds in found]
    np.testing.assert_allclose(colours, [[1, 0, 0.2], [1, 1, 1], [0.2] * 3], atol=1e-6)
    (tmp_path / "m.so").unlink()
    assert checked(tmp_path, proto, "--inputs", folder / "notes.txt") == 1
    assert "as a photograph" in capsys.readouterr().err and not (tmp_path / "m.so").exists()
