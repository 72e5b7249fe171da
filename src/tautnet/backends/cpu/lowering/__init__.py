"""Lowering of a graph's nodes to kernel calls."""
