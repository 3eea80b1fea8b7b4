"""Ultralytics' own pipeline, with our session in place of onnxruntime's."""

import subprocess
import sys

import exporters
import pytest
from processes import printed_by

SCRIPT = """
import sys, numpy as np, onnxruntime, topi_ext
from ultralytics import YOLO
image = (np.load(sys.argv[2])[1].transpose(1, 2, 0)[..., ::-1] * 255).round().astype("uint8")
def boxes():
    detector = YOLO(sys.argv[1], task="detect")
    (result,) = detector(image, verbose=False, device="cpu", conf=0.1)
    return result.boxes.data.numpy(), result.names, type(detector.predictor.model.session)
theirs, their_names, _ = boxes()
onnxruntime.InferenceSession = topi_ext.InferenceSession
ours, names, kind = boxes()
np.testing.assert_allclose(ours, theirs, atol=0.05)
print(len(ours) > 0, names == their_names, kind is topi_ext.InferenceSession)
"""


@pytest.mark.long
def test_it_finds_the_same_boxes(tmp_path):
    subprocess.run([sys.executable, exporters.__file__, "yolo11n", tmp_path], check=True)
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}
    # On other images than the exporter's, the seeded weights give many tied scores of 1.
    arguments = [tmp_path / "yolo11n.onnx", tmp_path / "yolo11n.npy"]
    printed = printed_by(SCRIPT, arguments=arguments, **offline)
    assert printed[-3:] == ["True"] * 3
