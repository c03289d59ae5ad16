"""A fitted model as one torch module, or as an ONNX file."""
