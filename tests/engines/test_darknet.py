"""Darknet files, against OpenCV 4."""

import numpy as np
import pytest
import tvm
from model_files import check, seed_weights

import topi_ext
from topi_ext import cli
from topi_ext.models.formats import imported


def conv(filters, size=3, activation="leaky", **more):
    keys = {"filters": filters, "size": size, "stride": 1, "pad": 1, "activation": activation}
    keys |= {"batch_normalize": 1} if activation not in ("linear", "logistic") else {}
    return section("convolutional", **keys | more)


def section(kind, **keys):
    return f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


NET = section("net", width=64, height=96, channels=3)
ANCHORS = {"anchors": "4,6, 9,7, 12,20, 30,25", "num": 4, "classes": 3}
V2 = [
    *(conv(8, stride=2), section("maxpool", size=2, stride=2), conv(8)),
    *(section("maxpool", size=2, stride=2), conv(12), section("route", layers=-3)),
    *(section("reorg", stride=2), section("route", layers="-1,-3"), conv(32, 1, "linear")),
    section("region", **ANCHORS, softmax=1, coords=4),
]
V4 = [
    *(conv(16, stride=2, activation="mish"), section("route", layers=-1, groups=2, group_id=1)),
    *(conv(8, groups=8), section("dropout", probability=0.1), section("shortcut", **{"from": -3})),
    *(section("maxpool", size=2, stride=2), section("maxpool", size=2, stride=1)),
    *(section("maxpool", size=5, stride=1), section("route", layers="-1,5")),
    *(conv(16, 1, "linear"), section("yolo", **ANCHORS, mask="2,3", scale_x_y=1.1)),
    *(section("route", layers=-3), section("upsample", stride=2), conv(8, activation="swish")),
    *(conv(16, 1, "logistic"), section("yolo", **ANCHORS, mask="0,1", scale_x_y=2, new_coords=1)),
]


def written(folder, layers, **seeding):
    (path := folder / "net.cfg").write_text("\n".join([NET, *layers]))
    return seed_weights(path, **seeding)


def test_yolov2_with_the_older_header(tmp_path):
    model = check(written(tmp_path, V2, version=(0, 1)))
    assert [port.shape for port in model.get_outputs()] == [[1, 12 * 8 * 4, 8]]


def test_later_yolos_at_any_size(tmp_path):
    sizes = (1, 3, 96, 64), (2, 3, 32, 48)
    feeds = ({"data": np.random.default_rng(0).random(x, "float32")} for x in sizes)
    model = check(written(tmp_path, V4), {"data": ["N", 3, "H", "W"]}, *feeds)
    with pytest.raises(ValueError, match="must divide the image's side of 33"):
        model.run(None, {"data": np.zeros((1, 3, 33, 48), "float32")})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_that_was_edited_by_hand_is_the_same_network(tmp_path, encoding):
    clean = written(tmp_path, V4)
    text = clean.read_text().replace("=", " =\t").replace("size", "learning_rate=.1\n size")
    text = "# caf\xe9\n; old\n" + text.replace("leaky", "leaky  # as before").replace("\n", " \r\n")
    (edited := tmp_path / "edited.CFG").write_bytes(text.encode(encoding))
    first, second = (imported(x, None, tmp_path / "net.weights").mod for x in (clean, edited))
    tvm.ir.assert_structural_equal(first, second)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[dropout]", "[connected]", "connected: layers of this type are not supported"),
        ("classes=3", "classes=4", r"layer 10, \[yolo\] on line \d+: .* filters=18, not 16"),
        ("layers=-1,5", "layers=-1,50", "layer 8, .*layers must list some of the 8 layers"),
        ("activation=mish", "activation=plse", "layer 0, .*activation"),
        ("groups=8", "xnor=1", "layer 2, .*xnor=1 is not supported"),
        ("filters=8", "filters=eight", "filters must be whole numbers, got 'eight'"),
        ("width=64", "width", "line 2 of .* is no .section."),
        ("[net]", "[yolo]", "must start with .net."),
        ("size=3", "size=5", "layer .*(another network|filters)"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, old, new, message):
    path = written(tmp_path, V4)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:-4], r"layer 14, \[convolutional\] .* cut short"),
        (lambda x: x + bytes(8), r"8 bytes after the weights of layer 14, \[convolutional\]"),
        (lambda x: b"", "the header of the weights"),
    ],
)
def test_weights_of_the_wrong_length_name_a_layer(tmp_path, change, message):
    weights = written(tmp_path, V4).with_suffix(".weights")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(tmp_path / "net.cfg")


def test_the_command_checks_with_opencv_and_names_it_if_it_is_too_new(
    tmp_path, capsys, monkeypatch
):
    path, other = written(tmp_path, V2), tmp_path / "trained.bin"
    path.with_suffix(".weights").rename(other)
    words = ["compile", str(path), "-o", str(tmp_path / "net.so"), "--abi", "c", "--check"]
    assert cli.main(words) == 1
    assert "give weights= or --weights" in capsys.readouterr().err
    assert cli.main([*words, "--weights", str(other)]) == 0
    assert "agrees with OpenCV" in capsys.readouterr().out
    monkeypatch.delattr("cv2.dnn.readNetFromDarknet")
    assert cli.main([*words, "--weights", str(other)]) == 1
    assert 'pip install "opencv-python-headless<5"' in capsys.readouterr().err
