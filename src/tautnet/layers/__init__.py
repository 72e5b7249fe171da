"""Layers, activations, losses and initializers, written over the operations of `ir.ops.Ops`."""
