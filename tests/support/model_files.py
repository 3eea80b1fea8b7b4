"""Files of Darknet, ncnn and OpenVINO with seeded weights, and their check against the engine.

As a script, it checks each .cfg and .param file that it is given, with seeded weights.
"""

import contextlib
import math
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import topi_ext
from topi_ext.models import formats, samples
from topi_ext.models.reference import judge_of
from topi_ext.relax.frontend.ncnn.layer import Layer
from topi_ext.relax.frontend.weights import Weights

TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38, "table": 1}


def seed_weights(path, shapes=None, stored="float32", version=(0, 2), gain=1.2):
    """Writes the second file, with whatever the reader asks for. The engine judges the order."""
    random, chunks, waiting = np.random.default_rng(0), [], []
    second = path.with_suffix(formats.FORMATS[path.suffix].weights)
    second.write_bytes(b"")

    def take(_, dtype, *shape):
        if waiting:
            values = waiting.pop(0)
        elif np.dtype(dtype).kind != "f":
            values = np.resize([*version, 0] if shape == (3,) else 0, shape)
        elif len(shape) == 4:
            values = random.normal(0, gain / math.sqrt(math.prod(shape[1:])), shape)
        elif len(shape) == 2:  # Darknet's scales, means and variances.
            values = random.uniform([[0.6], [-0.1], [0.8]], [[1.1], [0.1], [1.4]], shape)
        else:
            values = random.uniform(-0.2, 0.2, shape)
        chunks.append(np.asarray(values).astype(dtype))
        return chunks[-1]

    def tagged(layer, count, real=Layer.tagged):
        values = random.normal(0, gain * math.sqrt(layer.get(0, 1) / count), count)
        kind = stored if stored != "int8" or layer.get(8, 0) else "float32"
        steps = np.rint(values * 100).clip(-127, 127)
        parts = {"int8": [steps], "table": [np.arange(-128, 128) / 100, steps + 128]}
        waiting.extend([[TAGS[kind]], *parts.get(kind, [values])])
        result = real(layer, count)
        if layer.get(8, 0):  # Any bias, and then the scales of the weights and of the input.
            is_grouped, bias = "Depth" in layer.line.kind, 1 if "Inner" in layer.line.kind else 5
            scales = layer.get(7, 1) if is_grouped else layer.get(0, 0)
            waiting.extend([random.uniform(-0.2, 0.2, layer.get(0, 0))] * layer.get(bias, 0))
            waiting.extend(
                [random.uniform(80, 120, scales), *[[31.7]] * (1 + layer.get(8, 0) // 100)]
            )
        return result

    def plain(layer, count, real=Layer.plain):
        if layer.line.kind in ("BatchNorm", "Scale"):
            waiting.append(random.uniform(0.5, 1, count))
        return real(layer, count)

    with contextlib.ExitStack() as patches:
        for owner, function in ((Weights, take), (Layer, tagged), (Layer, plain)):
            patches.enter_context(mock.patch.object(owner, function.__name__, function))
        formats.imported(path, shapes, None)
    second.write_bytes(b"".join(chunk.tobytes() for chunk in chunks))
    return path


def check(path, shapes=None, *feeds):
    """The model gives its engine's results, for each of `feeds` with its other inputs made up."""
    model, judge = topi_ext.compile_model(path, shapes), judge_of(path)
    for given in feeds or [{}]:
        own = next(samples.completed(model.get_inputs(), given))
        outputs = model.run(None, own)
        assert all(x.size and np.isfinite(x).all() for x in outputs), "the check would say little"
        assert (fault := judge.disagreement(own, outputs)) is None, fault
    return model


if __name__ == "__main__":
    for given in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, given.name)).write_bytes(given.read_bytes())
            stated = formats.Files(formats.FORMATS[given.suffix].name, copy, copy).network().inputs
            sizes = {name: [1, 3, 320, 416] for name in stated if name != "im_info"}
            info = {"im_info": np.float32([[320, 416, 1]])} if "im_info" in stated else {}
            # SSD finds nothing unless its scores differ enough.
            gain = 1.48 if "DetectionOutput" in given.read_text() else 1
            model = check(seed_weights(copy, sizes, gain=gain), sizes, info)
            print(given.name, "matches:", [port.shape for port in model.get_outputs()])
