"""ONNX export. It needs the `onnx` extra."""
