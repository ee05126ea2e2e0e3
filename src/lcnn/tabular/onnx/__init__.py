"""Export of fitted tabular models as ONNX graphs."""
