"""A model for `precision="bfloat16"`, with the results that rounding its operands must give."""

import ml_dtypes
import numpy as np
from graphs import model, onnxruntimes

BODY = """
    dense = Conv<pads=[1,1,1,1]>(x, w) grouped = Conv<group=2>(odd, g)
    transposed = ConvTranspose<strides=[2,2]>(x, t) pairs = MatMul(a, b)
    depthwise = Conv<group=17>(x, d) boxes = MatMul(a, four) counted = Conv(x, whole)
    picked = MatMul(eye, b)"""
INPUTS = "float[1,17,9,7] x, float[1,18,4,4] odd, float[2,5,33] a, float[2,33,9] b"
NARROWED, KEPT = "dense, grouped, transposed, pairs", "depthwise, boxes, counted, picked"


def _drawn(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, "float32") for name, shape in shapes.items()}


def _rounded(arrays):
    return {name: np.float32(x.astype(ml_dtypes.bfloat16)) for name, x in arrays.items()}


FEEDS = _drawn(x=(1, 17, 9, 7), odd=(1, 18, 4, 4), a=(2, 5, 33), b=(2, 33, 9))
WEIGHTS = _drawn(w=(20, 17, 3, 3), g=(16, 9, 1, 1), t=(17, 8, 2, 2), d=(17, 1, 3, 3), four=(33, 4))
WEIGHTS["whole"] = np.float32(np.arange(8 * 17).reshape(8, 17, 1, 1) % 7)
WEIGHTS["eye"] = np.float32([np.eye(33)] * 2)
MODEL = model(INPUTS, BODY, f"{NARROWED}, {KEPT}", **WEIGHTS)


def expected():
    narrowed = onnxruntimes(model(INPUTS, BODY, NARROWED, **_rounded(WEIGHTS)), _rounded(FEEDS))
    return [*narrowed, *onnxruntimes(model(INPUTS, BODY, KEPT, **WEIGHTS), FEEDS)]
