"""`InferenceSession`, beside onnxruntime's."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import assert_same, model
from processes import printed_by

import topi_ext

FEEDS = {"x": np.float32([[1, 0, -2], [0, 5, 0]]), "k": np.float16([2])}


def proto(gain=1):
    inputs = "float[batch,3] x, float16[1] k, float[3] w"
    outputs = "float[batch,3] y, int64[2,found] where, float16[1] half"
    body = "y = Mul(x, w) where = NonZero(y) half = Neg(k)"
    result = model(inputs, body, outputs, w=np.float32([1, 2, 3]) * gain)
    result.producer_name, result.model_version, result.doc_string = "someone", 7, "täxt"
    onnx.helper.set_model_props(result, {"names": "{0: 'cat'}"})
    return result


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("session") / "model.onnx"
    onnx.save(proto(), path)
    return path


def test_it_answers_as_onnxruntimes_does(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    ours = topi_ext.InferenceSession(path.read_bytes(), options, providers=providers)
    theirs = onnxruntime.InferenceSession(path, options, providers=providers[1:])
    for listing in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        mine, wanted = (
            [(x.name, x.type, x.shape) for x in getattr(session, listing)()]
            for session in (ours, theirs)
        )
        assert mine == wanted
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == theirs.get_providers()
    for names, feeds in ((None, FEEDS), (["half", "y"], {**FEEDS, "w": np.float32([0, 1, 0])})):
        assert_same(ours.run(names, feeds, onnxruntime.RunOptions()), theirs.run(names, feeds))


def test_a_second_session_starts_without_a_compiler(path):
    topi_ext.InferenceSession(str(path))
    script = """
    import sys, topi_ext
    session = topi_ext.InferenceSession(sys.argv[1])
    print(*session.run(["y"], {"x": [[1, 1, 1]], "k": [1]})[0][0])
    print(*{"tvm", "tvm_ffi", "onnx", "onnxruntime", "torch"} & {*sys.modules})
    """
    assert printed_by(script, arguments=[path]) == ["1.0", "2.0", "3.0"]


def test_changed_weights_and_a_damaged_cache_compile_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPI_EXT_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "model.onnx"
    onnx.save(proto(), path, save_as_external_data=True, location="weights", size_threshold=0)

    def first():
        return topi_ext.InferenceSession(path).run(["y"], FEEDS)[0][0, 0]

    assert first() == 1
    np.float32([4, 5, 6]).tofile(tmp_path / "weights")
    assert first() == 4
    for library in tmp_path.glob("cache/models/*.so"):
        library.write_bytes(library.read_bytes()[:9000])
    assert first() == 4
    with pytest.raises(ValueError, match="give its path"):
        topi_ext.InferenceSession(path.read_bytes())


def test_what_it_does_not_support_is_named(path):
    options, stopped = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.enable_profiling = stopped.terminate = True
    with pytest.raises(ValueError, match="does not support enable_profiling"):
        topi_ext.InferenceSession(path, options)
    with pytest.raises(ValueError, match=r"only with CPUExecutionProvider, got .*CUDA"):
        topi_ext.InferenceSession(path, providers=["CUDAExecutionProvider"])
    with pytest.raises(ValueError, match="cannot read these bytes as an ONNX model"):
        topi_ext.InferenceSession(b"")
    with pytest.raises(FileNotFoundError):
        topi_ext.InferenceSession(path.with_name("missing.onnx"))
    session = topi_ext.InferenceSession(path)
    with pytest.raises(AttributeError, match="does not support io_binding"):
        session.io_binding()
    with pytest.raises(RuntimeError, match="terminate"):
        session.run(None, FEEDS, stopped)
