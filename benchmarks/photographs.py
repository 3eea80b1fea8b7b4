"""Times a 1080p frame to boxes: with `detect`, as the bare network, and through Ultralytics.

python benchmarks/photographs.py yolo11n.onnx photo.jpg
"""

import argparse
import os
import time
import timeit

import numpy as np
from PIL import Image

import topi_ext

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
ROUNDS = 25


def main() -> None:
    import ultralytics  # It reads the environment as it is imported.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an ONNX export of Ultralytics, of a fixed size")
    parser.add_argument("photograph")
    arguments = parser.parse_args()
    rgb = np.array(Image.open(arguments.photograph).convert("RGB").resize((1920, 1080)))
    bgr, theirs = rgb[..., ::-1].copy(), ultralytics.YOLO(arguments.model, task="detect")
    detector, bare = (topi_ext.compile_model(arguments.model, detect=x) for x in (True, False))
    feeds = {x.name: np.random.default_rng(0).random(x.shape, "float32") for x in bare.get_inputs()}
    calls = {
        "detect": lambda: detector.run(None, {"image": rgb}),
        "bare network": lambda: bare.run(None, feeds),
        "Ultralytics with onnxruntime": lambda: theirs.predict(bgr, verbose=False),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.3)  # Thread pools spin after a call.
            times[name] += timeit.repeat(call, number=1, repeat=7)[2:]
    for name, own in times.items():
        print(f"{name:30} {1000 * np.median(own):.1f} ms")


if __name__ == "__main__":
    main()
