"""Models in ONNX: the columns, the networks and their blend, as one graph."""
