"""onnxruntime's quantizer, in each form that users ask of it."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization as q

_UNSIGNED = {"activation_type": q.QuantType.QUInt8}
# Without that option it writes no QLinearWhere, and fails.
_OPERATORS = {
    "quant_format": q.QuantFormat.QOperator,
    "extra_options": {"ForceQuantizeNoInputCheck": True},
}
_STATIC = {
    "qdq": {**_UNSIGNED, "per_channel": True},
    "signed": {},
    "qlinear": {**_UNSIGNED, "per_channel": True, **_OPERATORS},
    "signed qlinear": _OPERATORS,
    "unsigned weights": {**_UNSIGNED, "weight_type": q.QuantType.QUInt8},
    "16 bits": {
        "activation_type": q.QuantType.QUInt16,
        "extra_options": {"UseQDQContribOps": True},
    },
}
FORMS = (*_STATIC, "dynamic")


def quantized(proto, form, samples, **options):
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(proto, source)
        if form == "dynamic":
            q.quantize_dynamic(source, result, weight_type=q.QuantType.QUInt8)
        else:
            feeds = iter(samples)
            reader = SimpleNamespace(get_next=lambda: next(feeds, None))
            q.quantize_static(source, result, reader, **_STATIC[form], **options)
        return onnx.load(result)
