"""Hyperparameter search: the trials, executors and cross-validation that `sweep` and `fit` share."""
