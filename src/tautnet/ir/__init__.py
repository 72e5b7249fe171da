"""The device-neutral intermediate representation: scalar expressions, logical tensors and the graph."""
