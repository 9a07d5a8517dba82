"""ONNX files. Only these modules need the `onnx` extra, and they are imported when it is used."""
