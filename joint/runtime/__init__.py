"""Inference with torch or ONNX Runtime, behind the `Runtime` protocol."""
