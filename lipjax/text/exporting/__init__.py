"""A text model as an ONNX graph, which repeats its integer arithmetic exactly."""
