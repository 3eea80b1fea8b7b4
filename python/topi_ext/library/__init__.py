"""Running a compiled model. It needs NumPy, and neither TVM nor ONNX."""
