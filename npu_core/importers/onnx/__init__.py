"""The reader of ONNX files, and their operators. It needs the `onnx` extra."""
