"""ONNX graphs, quantisation and bundles."""
