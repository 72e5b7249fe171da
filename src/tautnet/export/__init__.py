"""Taking a model elsewhere: to any ONNX runtime, or to Keras. See docs/export.md."""
