"""The grid search behind `sweep`."""
