"""What is fitted, as NumPy weights, with its file and its ONNX graph."""
