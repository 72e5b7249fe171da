"""What a model does on held-out rows: permutation importance, predictions and target leakage."""
