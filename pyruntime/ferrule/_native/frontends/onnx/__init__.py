"""The front end for ONNX. It needs the `onnx` package, and imports no torch."""
