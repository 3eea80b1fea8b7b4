"""`compile_model`, `load_model` and the commands on top of them."""

import json
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper
from relax_models import onnx_model

import topi_ext
from topi_ext.cli import main

RELEASED = Path(__file__).parents[2] / "support/released"
WEIGHT = np.random.default_rng(0).standard_normal((4, 3, 1, 1), "float32")
X = np.random.default_rng(1).standard_normal((2, 3, 5, 6), "float32")
Y = np.einsum("oi,nihw->nohw", WEIGHT[..., 0, 0], X)


def proto(gain=1):
    node = helper.make_node("Conv", ["input.1", "weight"], ["y"])
    return onnx_model([node], {"input.1": (("n", 3, None, None), "float32")}, weight=WEIGHT * gain)


@pytest.fixture(scope="module")
def model():
    return topi_ext.compile_model(proto())


def test_saves_and_loads_also_over_an_earlier_file(model, tmp_path):
    for gain, compiled in ((1, model), (2, topi_ext.compile_model(proto(2)))):
        compiled.save(tmp_path / "model.so")
        loaded = topi_ext.load_model(tmp_path / "model.so")
        assert [port.name for port in loaded.get_inputs()] == ["input.1"]
        np.testing.assert_allclose(
            loaded.run(["y"], {"input.1": X[..., ::-1]})[0], Y[..., ::-1] * gain, atol=1e-5
        )
    whole = (tmp_path / "model.so").read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"text"):
        (tmp_path / "cut.so").write_bytes(content)
        with pytest.raises(ValueError, match="cut short"):
            topi_ext.load_model(tmp_path / "cut.so")


@pytest.mark.parametrize(
    ("names", "feeds", "error", "message"),
    [
        (None, {"x": X}, ValueError, r"inputs are \['input.1'\], got \['x'\]"),
        (None, [X], TypeError, "must be a dict"),
        (None, {"input.1": np.float64(X)}, TypeError, "must be float32, got float64"),
        (None, {"input.1": X[0]}, ValueError, r"must have shape \(n, 3, .*got \(3, 5, 6\)"),
        (None, {"input.1": X[:, :2]}, ValueError, "must have shape"),
        (["z"], {"input.1": X}, ValueError, r"a list from \['y'\]"),
    ],
)
def test_checks_the_feeds(model, names, feeds, error, message):
    with pytest.raises(error, match=message):
        model.run(names, feeds)


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(proto(), path, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_allclose(
        topi_ext.compile_model(path).run(None, {"input.1": X})[0], Y, atol=1e-5
    )
    (tmp_path / "weights").write_bytes(b"1234")
    with pytest.raises(ValueError, match="weight"):
        topi_ext.compile_model(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match=r"cannot read .*weights"):
        topi_ext.compile_model(path)


def test_oversized_files(tmp_path):
    path, huge = tmp_path / "model.onnx", proto()
    huge.graph.initializer[0].dims[0] = 2**40
    onnx.save(huge, path)
    with pytest.raises(MemoryError, match="compiling"):
        topi_ext.compile_model(path)
    with path.open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ValueError, match="over 2 GiB"):
        topi_ext.compile_model(path)


def test_ever_new_sizes_do_not_take_ever_more_memory():
    model = topi_ext.compile_model(
        onnx_model([helper.make_node("Neg", ["x"], ["y"])], {"x": (("n",), "float32")})
    )
    before = psutil.Process().memory_info().rss
    for size in range(2**20, 2**20 + 200 * 2048, 2048):
        model.run(None, {"x": np.ones(size, "float32")})
    assert psutil.Process().memory_info().rss - before < 2**27


def test_a_library_of_the_first_release_runs():
    """It holds x86-64 objects, compiled from `proto()`."""
    loaded = topi_ext.load_model(RELEASED / "model_by_0.1.tar")
    (port,) = loaded.get_inputs()
    np.testing.assert_allclose(loaded.run(None, {port.name: X})[0], Y, atol=1e-5)


def test_a_released_library_with_a_signature_runs():
    """It holds x86-64 objects. Never write it again: it stands for those that users keep."""
    loaded = topi_ext.load_model(RELEASED / "model_by_b64c2f2.tar")
    assert loaded.get_inputs() == [("input.1", ["n", 3], "float32")]
    assert loaded.get_outputs() == [("y", ["n", 3], "float32")]
    (y,) = loaded.run(["y"], {"input.1": [[1, 1, 1], [2, 0, -1]]})
    assert y.tolist() == [[1, 2, 3], [2, 0, -3]]


def test_check_passes_and_can_fail(tmp_path, monkeypatch, capsys):
    onnx.save(proto(), tmp_path / "model.onnx")
    command = ["compile", str(tmp_path / "model.onnx"), "--check", "-o"]
    assert main([*command, str(tmp_path / "a.so")]) == 0
    assert "agrees with onnxruntime: y (1, 4, 320, 320)" in capsys.readouterr().out
    monkeypatch.setattr(
        "topi_ext.cli.compile.compile_model", lambda *_, **__: topi_ext.compile_model(proto(1.02))
    )
    assert main([*command, str(tmp_path / "b.so")]) == 1
    assert "y differs by up to" in capsys.readouterr().err and not (tmp_path / "b.so").exists()


@pytest.mark.slow
def test_bench_times_and_profiles_a_model(tmp_path, capsys):
    onnx.save(proto(), tmp_path / "model.onnx")
    assert main(["bench", str(tmp_path / "model.onnx"), "--threads=1", "--rounds=1", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert [row["contender"] for row in result["times"]][:2] == ["topi-ext", "onnxruntime"]
    assert any(row["gflops"] for row in result["kernels"] if "conv2d" in row["name"])
